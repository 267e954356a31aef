//! Rules about link rates, MTUs, bonds, GIDs and partitions.

use super::input::{InspectInput, Outlier, PortView};
use crate::model::fabric::{LinkLayer, LinkState};
use crate::model::finding::{Code, Finding, Owner};
use crate::model::layout::Role;
use crate::topology::capacity::nominal_rate;
use crate::transport::addressing::PKEY_FULL_MEMBER;

pub(super) fn findings(node: &InspectInput<'_>) -> Vec<Finding> {
    let mut findings: Vec<_> = node.rails().filter_map(|rail| below_min_rate(node, rail)).collect();
    // Positive floating-point numbers sort as their bits do.
    for Outlier { rail, own, usual } in node.outliers(|rail| Some(nominal_rate(rail.nic)?.to_bits())) {
        if own < usual && below_min_rate(node, rail).is_none() {
            let own = f32::from_bits(own);
            let usual = f32::from_bits(usual);
            let message = format!("the link runs at {own} Gb/s, and the node's other rails at {usual}");
            findings.push(rail.warning(Code::LinkRateLow, message));
        }
    }
    for Outlier { rail, own, usual } in node.outliers(|rail| rail.facts.mtu().filter(|_| rail.nic.has_link()))
    {
        let message = format!("its RDMA MTU is {own}, and that of the node's other rails is {usual}");
        findings.push(rail.warning(Code::MtuMismatch, message));
    }
    for port in node.ports().filter(|port| port.nic.state == LinkState::Active) {
        findings.extend(degraded_bond(port));
        findings.extend(no_full_membership(port));
        findings.extend(lost_address(node, port).or_else(|| no_routable_gid(port)));
    }
    findings
}

fn below_min_rate(node: &InspectInput<'_>, rail: PortView<'_>) -> Option<Finding> {
    let rate = nominal_rate(rail.nic)?;
    let min_rate = node.config.rails.min_rate?;
    let message = format!("the link runs at {rate} Gb/s, and rails.min_rate is {min_rate}");
    (rate < min_rate).then(|| rail.warning(Code::LinkRateLow, message))
}

fn degraded_bond(port: PortView<'_>) -> Option<Finding> {
    let down = port.facts.bond_members_down.join(" and ");
    (!down.is_empty()).then(|| port.warning(Code::BondDegraded, format!("its bond has lost {down}")))
}

fn no_full_membership(port: PortView<'_>) -> Option<Finding> {
    let pkeys = &port.facts.pkeys;
    // A storage client is meant to reach only its servers.
    if port.role != Role::Rail || pkeys.is_empty() || pkeys.iter().any(|&pkey| pkey > PKEY_FULL_MEMBER) {
        return None;
    }
    let message = "the port is a full member of no partition, so it cannot reach other limited members";
    Some(Finding { owner: Owner::Fabric, ..port.warning(Code::NoSharedPartition, message) })
}

/// A fabric may run on link-local addresses alone, but then all of its rails do.
fn lost_address(node: &InspectInput<'_>, port: PortView<'_>) -> Option<Finding> {
    let is_roce_rail = |port: PortView<'_>| port.role == Role::Rail && port.nic.layer == LinkLayer::Ethernet;
    let has_address = |port: PortView<'_>| port.facts.gids.iter().any(|gid| !gid.is_link_local());
    let lacks_address = is_roce_rail(port) && !port.facts.gids.is_empty() && !has_address(port);
    (lacks_address && node.rails().any(|other| is_roce_rail(other) && has_address(other))).then(|| {
        port.warning(
            Code::AddressMissing,
            "the port has only a link-local address, unlike the node's other rails",
        )
    })
}

/// This is only a clue, since RoCE v1 or a link-local address is enough on a fabric without routers.
fn no_routable_gid(port: PortView<'_>) -> Option<Finding> {
    let gids = &port.facts.gids;
    let is_routable = gids.iter().any(|gid| gid.roce_v2 && !gid.is_link_local());
    (port.nic.layer == LinkLayer::Ethernet && !gids.is_empty() && !is_routable)
        .then(|| port.clue(Code::RailUnreachable, "the port has no RoCE v2 address that a router would pass"))
}
