//! Decides what to warn of on a port whose transfers pass: link errors, lost packets, an odd MTU or ARP
//! flux. Probes and wardens apply the same tests, each to what they have seen themselves.

use std::collections::BTreeSet;

use super::port_finding::PortFinding;
use super::rail_view::RailView;
use crate::check::confirm_request::ConfirmMethod;
use crate::inspect::commonest;
use crate::model::error_counters::ErrorCounters;
use crate::model::fabric::Network;
use crate::model::finding::{Code, FaultKind, Finding, Owner, Severity};
use crate::model::node::Node;
use crate::model::port_ref::PortRef;

/// A port is warned of the first of these that it shows.
const KINDS: [FaultKind; 4] = [FaultKind::Errors, FaultKind::Loss, FaultKind::Mtu, FaultKind::SharedSubnet];

/// A port that has a finding already needs no lesser one.
pub(super) fn apply(rail: &RailView<'_>, findings: &mut Vec<PortFinding>) {
    let with_finding: BTreeSet<_> = findings.iter().map(PortFinding::port).collect();
    let usual_mtu = commonest(rail.ports.iter().filter_map(|&port| rail.evidence.port(port).mtu));
    let ports = rail.proven_ports().filter(|port| !with_finding.contains(port));
    findings.extend(ports.filter_map(|port| warning(rail, port, usual_mtu)));
}

fn warning(rail: &RailView<'_>, port: PortRef, usual_mtu: Option<u16>) -> Option<PortFinding> {
    let evidence = rail.evidence;
    let counters = evidence.error_counters(port);
    // A partner that dies, or whose link drops, also leaves gaps in the packet sequence. So does a dead path, which the
    // port's GPUs or another job may have met.
    let is_loss_explained =
        evidence.tests(port).any(|test| !test.passed()) || evidence.sweep.is_live_beside_dead_path(port);
    let (kind, message) = KINDS
        .into_iter()
        .filter(|&kind| kind != FaultKind::Loss || !is_loss_explained)
        .find_map(|kind| Some((kind, describe_symptom(kind, &evidence.nodes, port, counters, usual_mtu)?)))?;
    let (code, owner) = match kind {
        FaultKind::Errors => (Code::PortErrors, Owner::Node),
        FaultKind::Loss => (Code::RailLossy, Owner::Fabric),
        FaultKind::Mtu if rail.proven_count > 2 => (Code::MtuMismatch, Owner::Node),
        FaultKind::Mtu => (Code::MtuMismatch, Owner::Unknown),
        _ => (Code::SharedSubnet, Owner::Site),
    };
    let partners: BTreeSet<_> = evidence
        .tests(port)
        .map(|test| test.link.partner_of(port))
        .filter(|&partner| partner.node != port.node && evidence.is_proven(partner))
        .collect();
    let confirm = ConfirmMethod::Traffic(partners.into_iter().take(2).collect());
    Some(rail.finding_on(port, Finding::new(code, Severity::Warn, owner, message)).confirmed_by(confirm))
}

/// Describes the port's symptom of this kind, if it has one. `usual_mtu` is that of the rail's other ports.
pub fn describe_symptom(
    kind: FaultKind,
    nodes: &[Node],
    port: PortRef,
    counters: ErrorCounters,
    usual_mtu: Option<u16>,
) -> Option<String> {
    let facts = port.of(nodes);
    match kind {
        FaultKind::Errors if counters.has_errors() => {
            Some(format!("the link's error counters grew during the test; by {}", counters.link_errors))
        }
        FaultKind::Loss if counters.is_lossy() => Some(format!(
            "transfers pass, and packets are lost and sent again; {} gaps in {} packets of all jobs on this port",
            counters.lost_packets, counters.packets
        )),
        FaultKind::Mtu => {
            let own = facts.mtu?;
            let usual = usual_mtu?;
            (own != usual)
                .then(|| format!("its RDMA MTU is {own}, and that of others on this rail is {usual}"))
        }
        FaultKind::SharedSubnet if facts.answers_arp_for_others => {
            let is_ipv4 = matches!(facts.network, Some(Network::Ip { base, .. }) if base.is_ipv4());
            let in_subnet = nodes[port.node].ports.iter().filter(|other| other.network == facts.network);
            (is_ipv4 && in_subnet.count() > 1)
                .then(|| "shares its subnet with another port of the node, and answers ARP for it too".into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;
    use crate::fixtures::with_dead_flows;
    use crate::model::port_ref::PortRef;

    #[test]
    fn a_dead_path_explains_the_packets_that_a_port_has_lost() {
        let found = |pairs: &[[u32; 2]]| {
            let mut evidence = with_dead_flows(4, pairs);
            evidence.counters_by_port.entry(PortRef { node: 1, port: 0 }).or_default().lost_packets = 100;
            summary(&evidence)
        };
        assert_eq!(found(&[]), ["n2/0 RailLossy Warn Fabric"]);
        assert_eq!(found(&[[0, 2]]), ["-/0 PathDead Fail Fabric"]);
    }

    #[test]
    fn a_port_is_warned_of_link_errors_before_its_odd_mtu() {
        let mut nodes = cluster(3, 1);
        for (node, mtu) in nodes.iter_mut().zip([4096, 1024, 4096]) {
            node.ports[0].mtu = Some(mtu);
        }
        let mut evidence = examine(nodes, |_| PASS);
        assert_eq!(summary(&evidence), ["n2/0 MtuMismatch Warn Node"]);
        evidence.counters_by_port.entry(PortRef { node: 1, port: 0 }).or_default().link_errors = 100;
        assert_eq!(summary(&evidence), ["n2/0 PortErrors Warn Node"]);
    }

    #[test]
    fn ports_in_one_subnet_are_warned_of_only_if_they_answer_arp_for_each_other() {
        let mut nodes = cluster(1, 2);
        nodes[0].ports[1].network = subnet(0);
        assert_eq!(blame(nodes.clone(), |_| PASS), NO_FINDINGS);
        nodes[0].ports[1].answers_arp_for_others = true;
        assert_eq!(blame(nodes, |_| PASS), ["n1/1 SharedSubnet Warn Site"]);
    }
}
