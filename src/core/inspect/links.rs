//! Rates, MTUs, bonds, GIDs and partitions.

use super::{InspectInput, PortView};
use crate::model::fabric::LinkState;
use crate::model::finding::{Code, Finding, Owner};
use crate::model::layout::Role;
use crate::topology::capacity::nominal_rate;
use crate::transport::addressing::FULL_MEMBER;

pub(super) fn findings(node: &InspectInput<'_>) -> Vec<Finding> {
    let mut findings: Vec<_> = node.rails().filter_map(|rail| below_floor(node, rail)).collect();
    // Positive numbers sort as their bits do.
    for (rail, own, usual) in node.odd_rails(|rail| Some(nominal_rate(rail.nic)?.to_bits())) {
        if own < usual && below_floor(node, rail).is_none() {
            let [own, usual] = [own, usual].map(f32::from_bits);
            let message = format!("the link runs at {own} Gb/s, and the node's other rails at {usual}");
            findings.push(rail.warning(Code::LinkRateLow, message));
        }
    }
    for (rail, own, usual) in node.odd_rails(|rail| rail.facts.mtu().filter(|_| rail.nic.live())) {
        let message = format!("its RDMA MTU is {own}, and that of the node's other rails is {usual}");
        findings.push(rail.warning(Code::MtuMismatch, message));
    }
    for port in node.ports().filter(|port| port.nic.state == LinkState::Active) {
        findings.extend([bond(port), partitions(port), gids(port)].into_iter().flatten());
    }
    findings
}

fn below_floor(node: &InspectInput<'_>, rail: PortView<'_>) -> Option<Finding> {
    let (own, floor) = nominal_rate(rail.nic).zip(node.config.rails.min_rate).filter(|it| it.0 < it.1)?;
    Some(
        rail.warning(
            Code::LinkRateLow,
            format!("the link runs at {own} Gb/s, and rails.min_rate is {floor}"),
        ),
    )
}

fn bond(port: PortView<'_>) -> Option<Finding> {
    let down = port.facts.bond_members_down.join(" and ");
    (!down.is_empty()).then(|| port.warning(Code::BondDegraded, format!("its bond has lost {down}")))
}

fn partitions(port: PortView<'_>) -> Option<Finding> {
    let table = &port.facts.partitions;
    if table.is_empty() || table.iter().any(|&key| key > FULL_MEMBER) {
        return None;
    }
    let message = "the port is a full member of no partition, so it cannot reach others like it";
    // A storage client is meant to reach only its servers.
    let finding = Finding { owner: Owner::Fabric, ..port.warning(Code::NoSharedPartition, message) };
    (port.role == Role::Rail).then_some(finding)
}

/// That is enough on a fabric without routers.
fn gids(port: PortView<'_>) -> Option<Finding> {
    let table = &port.facts.gids;
    let is_routable = table.iter().any(|gid| gid.roce_v2 && !gid.value.is_unicast_link_local());
    (!table.is_empty() && !is_routable)
        .then(|| port.clue(Code::RailUnreachable, "the port has no RoCE v2 address that a router would pass"))
}
