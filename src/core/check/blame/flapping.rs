//! Decides what it means when a link went down during the test. A link that dropped once, came back and
//! passed is a warning. Any other fails the node, if the port is known to be a rail.

use super::port_finding::{PortFinding, failed_ports, supersede};
use super::rail_view::RailView;
use crate::check::confirm_request::ConfirmMethod;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::port_ref::PortRef;
use crate::wording::count;

/// A dropped link explains more than a transfer that did not finish, so it replaces any finding short
/// of a failure.
pub fn apply(rail: &RailView<'_>, findings: &mut Vec<PortFinding>) {
    let failed = failed_ports(findings);
    let flapped = rail.ports.iter().copied().filter(|&port| {
        rail.evidence.has_flapped(port) && rail.evidence.port(port).is_usable() && !failed.contains(&port)
    });
    let mut found: Vec<_> = flapped.map(|port| blame_flap(rail, port)).collect();
    // Two cables do not drop once at the same moment. A switch that restarts drops them all.
    if found.iter().filter(|found| !found.is_failure()).count() > 1 {
        for PortFinding { finding, .. } in found.iter_mut().filter(|found| !found.is_failure()) {
            finding.owner = Owner::Fabric;
            finding.remedy = "several links dropped at once: have the switch that they share checked".into();
        }
    }
    supersede(findings, found);
}

fn blame_flap(rail: &RailView<'_>, port: PortRef) -> PortFinding {
    let evidence = rail.evidence;
    let drops = evidence.error_counters(port).link_drops;
    let is_known_rail = evidence.port(port).expected || evidence.is_proven(port) || rail.proven_count >= 2;
    let has_recovered = drops == 1 && evidence.is_proven(port) && !evidence.left_down.contains(&port);
    let severity = if is_known_rail && !has_recovered { Severity::Fail } else { Severity::Warn };
    let times = count(usize::try_from(drops).unwrap_or(usize::MAX), "time");
    let finding = if has_recovered {
        Finding::new(
            Code::PortFlapping,
            severity,
            Owner::Node,
            "the link went down during the check, came back and passed",
        )
        .with_remedy("if that happens again, have the cable and the switch port checked")
    } else {
        Finding::new(
            Code::PortFlapping,
            severity,
            Owner::Node,
            format!("the link went down during the test; {times}"),
        )
    };
    rail.finding_on(port, finding).confirmed_by(ConfirmMethod::LinkState)
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;
    use crate::model::port_ref::PortRef;

    #[test]
    fn a_link_that_drops_only_warns_if_it_drops_once_and_comes_back() {
        let found = |drops, stays_down: bool| {
            let port = PortRef { node: 1, port: 0 };
            let mut evidence = examine(cluster(3, 1), |_| PASS);
            evidence.counters_by_port.entry(port).or_default().link_drops = drops;
            evidence.left_down.extend(stays_down.then_some(port));
            summary(&evidence)
        };
        assert_eq!(found(1, false), ["n2/0 PortFlapping Warn Node!"]);
        assert_eq!(found(1, true), ["n2/0 PortFlapping Fail Node!"]);
        assert_eq!(found(2, false), ["n2/0 PortFlapping Fail Node!"]);
    }

    #[test]
    fn links_that_drop_together_count_against_no_node() {
        let mut evidence = examine(cluster(6, 1), |_| PASS);
        for node in 0..2 {
            evidence.counters_by_port.entry(PortRef { node, port: 0 }).or_default().link_drops = 1;
        }
        assert_eq!(summary(&evidence), each(&[1, 2], "0 PortFlapping Warn Fabric"));
    }
}
