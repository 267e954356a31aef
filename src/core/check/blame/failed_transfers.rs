//! Decides whose fault it is when transfers in host memory fail on a port that is up and open.
//!
//! A node is blamed only if its port passes with no partner, and fails with two nearby witnesses that
//! work. Any weaker evidence blames the fabric, or leaves the owner unknown.

use std::cmp::Reverse;

use super::port_finding::PortFinding;
use super::rail_view::RailView;
use crate::check::confirm_request::ConfirmMethod;
use crate::check::shortcut::empty_if;
use crate::check::subnets;
use crate::check::test_result::TestResult;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::link::Link;
use crate::model::outcome::Fault;
use crate::model::port_ref::PortRef;
use crate::wording::{count, host_list};

pub fn apply(rail: &RailView<'_>, findings: &mut Vec<PortFinding>) {
    findings.extend(empty_if(rail.hosts_all_passed(), || find(rail)));
}

fn find(rail: &RailView<'_>) -> Vec<PortFinding> {
    let evidence = rail.evidence;
    let is_needed = rail.usable_ports().any(|port| evidence.port(port).is_needed());
    let is_split = is_split(rail);
    let blame = |port| {
        let worst_fault = evidence.failures(port).map(|(_, fault)| fault).min();
        match worst_fault {
            None if evidence.is_proven(port) => None,
            None => never_tested(rail, port),
            Some(_) if !rail.retries_are_done() => {
                Some(unchecked(rail, port, "a transfer failed, and its retry did not finish"))
            }
            Some(_) if evidence.is_proven(port) => fails_with_some(rail, port),
            Some(fault) if rail.proven_count > 0 => Some(fails_with_all(rail, port, fault, is_split)),
            Some(fault) => Some(whole_rail_fails(rail, port, fault, is_needed)),
        }
    };
    rail.usable_ports().filter_map(blame).collect()
}

/// Whether two proven ports cannot reach each other. If so, a port that fails with two witnesses may
/// just be in another part of the fabric.
fn is_split(rail: &RailView<'_>) -> bool {
    let evidence = rail.evidence;
    let never_passed = |port, other| !evidence.tests_between(port, other).any(TestResult::passed);
    rail.proven_ports()
        .any(|port| evidence.witnesses(port).into_iter().any(|other| never_passed(port, other)))
}

fn never_tested(rail: &RailView<'_>, port: PortRef) -> Option<PortFinding> {
    let evidence = rail.evidence;
    if let Some(why) = evidence.tests(port).filter_map(TestResult::why_untested).last() {
        return Some(unchecked(rail, port, &format!("the test did not finish: {why}")));
    }
    // The port had no partner. If a would-be partner has a finding of its own, that finding says more.
    let has_own_finding = |other: PortRef| {
        let facts = evidence.port(other);
        facts.is_needed()
            || facts.problem.is_some()
            || rail.nic_layout(other.node) == rail.nic_layout(port.node)
    };
    if rail.ports.iter().any(|&other| other != port && has_own_finding(other)) {
        return None;
    }
    let message = "not tested: no other node of the step has an active port on this rail";
    Some(rail.finding_on(port, Finding::new(Code::PortUnproven, Severity::Warn, Owner::Unknown, message)))
}

/// With verbs, a failure is seven lost packets in a row. One is normal, and is not reported. It delays a single
/// connection, and so at most one transfer each way.
fn may_be_one_lost_packet(rail: &RailView<'_>, port: PortRef) -> bool {
    let failed: Vec<_> = rail.evidence.tests(port).filter(|test| test.fault().is_some()).collect();
    let is_one_connection = match failed[..] {
        [_] => true,
        [first, second] => first.link == Link { from: second.link.to, to: second.link.from },
        _ => false,
    };
    is_one_connection
        && rail.evidence.port(port).transport.is_slow_to_resend()
        && rail.evidence.failures(port).all(|(_, fault)| fault.is_silence())
}

/// The port works with some partner. Its failures count only where the other port works too, because a
/// partner that passes with no one takes the blame itself.
fn fails_with_some(rail: &RailView<'_>, port: PortRef) -> Option<PortFinding> {
    let evidence = rail.evidence;
    let witnesses: Vec<_> = evidence.witnesses(port).into_iter().collect();
    let (_, first_fault) = evidence.failures(port).find(|(partner, _)| witnesses.contains(partner))?;
    let symptom = first_fault.describe();
    let worst_link = witnesses
        .iter()
        .flat_map(|&witness| [Link { from: port, to: witness }, Link { from: witness, to: port }])
        .min_by_key(|&link| Reverse(evidence.failures_since_pass(link)))?;
    let partner = worst_link.partner_of(port);
    let partner_name = evidence.node_name(partner);
    Some(match evidence.failures_since_pass(worst_link) {
        0 if may_be_one_lost_packet(rail, port) => return None,
        0 => {
            let message =
                format!("failed with {} once, and then passed: {symptom}", node_names(rail, &witnesses));
            rail.finding_on(port, Finding::new(Code::RailUnstable, Severity::Warn, Owner::Unknown, message))
        }
        1 => unchecked(
            rail,
            port,
            &format!("a transfer with {partner_name} failed, and could not be repeated"),
        ),
        _ => {
            let message = format!("{symptom}, between ports that work otherwise; fails with {partner_name}");
            let finding = Finding::new(Code::PairUnreachable, Severity::Fail, Owner::Fabric, message);
            rail.finding_on(port, finding).confirmed_by(ConfirmMethod::Traffic(vec![partner]))
        }
    })
}

/// The port has passed with no partner, on a rail where other ports have.
fn fails_with_all(rail: &RailView<'_>, port: PortRef, fault: Fault, is_split: bool) -> PortFinding {
    let evidence = rail.evidence;
    let mut witnesses: Vec<_> = evidence.witnesses(port).into_iter().collect();
    if witnesses.is_empty() || evidence.failures(port).count() < 2 {
        return unchecked(rail, port, "a transfer failed, and could not be repeated with a working partner");
    }
    // Only the last failure counts: a port that dies under load fails that way first, and is dead afterwards.
    let points_at_node = |witness| {
        let last_failure = evidence.failures(port).filter(|&(partner, _)| partner == witness).last();
        last_failure.is_some_and(|(_, fault)| fault.points_at_node())
    };
    witnesses.sort_by_key(|&witness| (evidence.distance(port, witness), !points_at_node(witness)));
    witnesses.truncate(2);
    let distances: Vec<_> = witnesses.iter().map(|&witness| evidence.distance(port, witness)).collect();
    let all_three = || witnesses.iter().copied().chain([port]);
    if fault != Fault::Corrupt && all_three().any(|port| subnets::has_arp_flux(&evidence.nodes, port)) {
        return rail.finding_on(port, arp_flux(fault)).confirmed_by(ConfirmMethod::Traffic(witnesses));
    }
    let is_routed = subnets::each_has_its_own(&evidence.nodes, all_three());
    let location = &evidence.nodes[port.node].location;
    let elsewhere = match location.is_known() {
        true => format!(" outside its {location}"),
        false => " on other leaf switches".into(),
    };
    // Where many paths are dead, all queue pairs of a later link can be silent by chance.
    let has_been_answered = evidence.failures(port).any(|(_, fault)| fault == Fault::SomeQueuePairsSilent);
    let (owner, caveat) = if witnesses.len() < 2 {
        (Owner::Unknown, "")
    } else if !is_routed && distances.iter().any(|distance| distance.other_subnet) {
        (Owner::Fabric, " on another subnet")
    } else if distances.iter().all(|distance| distance.other_location) {
        (Owner::Fabric, elsewhere.as_str())
    } else if distances.iter().all(|distance| distance.other_switch) {
        (Owner::Fabric, " on other switches")
    } else if is_split {
        (Owner::Fabric, " in one part of a split fabric")
    } else if witnesses.iter().copied().all(points_at_node) && !has_been_answered {
        (Owner::Node, "")
    } else {
        (Owner::Fabric, "")
    };
    let witness_names = node_names(rail, &witnesses);
    let message = format!("{}; tried with {witness_names}{caveat}, where the rail works", fault.describe());
    let finding = Finding::new(code_for(fault), Severity::Fail, owner, message);
    rail.finding_on(port, finding).confirmed_by(ConfirmMethod::Traffic(witnesses))
}

fn arp_flux(fault: Fault) -> Finding {
    let message = format!(
        "{}; several ports share its subnet and answer ARP for each other, which can cause that",
        fault.describe()
    );
    Finding::new(code_for(fault), Severity::Fail, Owner::Site, message).with_remedy(
        "have arp_ignore=1 and arp_announce=2 set on the rails' interfaces; if the port still fails, a check then names its node",
    )
}

/// No transfer has passed anywhere on this rail, so nothing tells one port from another.
fn whole_rail_fails(rail: &RailView<'_>, port: PortRef, fault: Fault, is_needed: bool) -> PortFinding {
    let symptom = fault.describe();
    if !is_needed && rail.evidence.has_proven_rail(port.node) {
        let message = format!("no transfer passes, but the job may not need this port: {symptom}");
        return rail
            .finding_on(port, Finding::new(Code::PortUnproven, Severity::Warn, Owner::Unknown, message));
    }
    let (owner, extent) = match rail.usable_count {
        1 => (Owner::Unknown, "even by loopback".into()),
        2 => (Owner::Unknown, "and no third node can show which end is at fault".into()),
        nodes => (Owner::Fabric, format!("on all {}", count(nodes, "node"))),
    };
    let partner = rail.evidence.failures(port).map(|(partner, _)| partner).find(|&partner| partner != port);
    let finding = Finding::new(code_for(fault), Severity::Fail, owner, format!("{symptom}, {extent}"));
    rail.finding_on(port, finding).confirmed_by(ConfirmMethod::Traffic(partner.into_iter().collect()))
}

fn unchecked(rail: &RailView<'_>, port: PortRef, message: &str) -> PortFinding {
    rail.finding_on(port, Finding::unchecked(Code::NotChecked, message))
}

fn code_for(fault: Fault) -> Code {
    match fault {
        Fault::Corrupt => Code::PayloadCorrupt,
        Fault::NoAnswer
        | Fault::NoRoute
        | Fault::OtherAddressFamily
        | Fault::CompletionStatus(_)
        | Fault::Errno(_) => Code::RailUnreachable,
        Fault::NoPartition => Code::NoSharedPartition,
        Fault::LargePacketsLost => Code::PathMtu,
        Fault::FailsUnderLoad | Fault::SomeQueuePairsSilent => Code::RailLossy,
    }
}

fn node_names(rail: &RailView<'_>, ports: &[PortRef]) -> String {
    host_list(ports.iter().map(|&port| rail.evidence.node_name(port)))
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;
    use crate::check::evidence::Evidence;
    use crate::check::plan::host::next_round;
    use crate::check::plan::record::record_outcomes;
    use crate::check::plan::round::Purpose;
    use crate::fixtures::leaf;
    use crate::fixtures::{flatten, give_arp_flux, route_each_port, run};
    use crate::model::layout::Role;
    use crate::model::link::Link;
    use crate::model::outcome::{Fault, TestError};

    #[test]
    fn a_dead_port_is_blamed_and_its_neighbours_are_not() {
        assert_eq!(blame(cluster(3, 2), dead(&[(1, 1)])), ["n2/1 RailUnreachable Fail Node!"]);
    }

    #[test]
    fn two_dead_ports_are_found_wherever_they_sit() {
        for second in 1..4 {
            let found = blame(cluster(4, 1), dead(&[(0, 0), (second, 0)]));
            assert_eq!(found, each(&[1, second + 1], "0 RailUnreachable Fail Node!"));
        }
    }

    #[test]
    fn two_nodes_cannot_tell_who_is_at_fault() {
        let found = blame(with_history(cluster(2, 2)), dead(&[(1, 1)]));
        assert_eq!(found, each(&[1, 2], "1 RailUnreachable Fail Unknown"));
    }

    #[test]
    fn a_rail_that_is_dead_everywhere_fails_unless_the_job_may_not_need_it() {
        let everywhere = [(0, 1), (1, 1), (2, 1)];
        let refusal = each(&[1, 2, 3], "1 RailUnreachable Fail Fabric");
        let optional = || with_optional_port(cluster(3, 2), Role::Rail);
        assert_eq!(blame(cluster(3, 2), dead(&everywhere)), refusal);
        assert_eq!(blame(optional(), dead(&everywhere)), each(&[1, 2, 3], "1 PortUnproven Warn Unknown"));
        assert_eq!(blame(with_history(optional()), dead(&everywhere)), refusal);
        let only_rail = blame(cluster(3, 1), dead(&[(0, 0), (1, 0)]));
        assert_eq!(only_rail, each(&[1, 2, 3], "0 RailUnreachable Fail Fabric"));
    }

    #[test]
    fn a_cut_between_two_switches_blames_no_node() {
        let islands = |link: Link| if (link.from.node < 3) == (link.to.node < 3) { PASS } else { SILENCE };
        assert_eq!(blame(cluster(6, 1), islands), each(&[1, 3, 4, 6], "0 PairUnreachable Fail Fabric"));
    }

    #[test]
    fn a_node_alone_on_its_leaf_or_subnet_is_not_drained() {
        let mut nodes = cluster(8, 1);
        (0..8).for_each(|node| nodes[node].location = leaf(if node == 1 { "a" } else { "b" }));
        assert_eq!(blame(nodes.clone(), dead(&[(1, 0)])), ["n2/0 RailUnreachable Fail Fabric"]);
        nodes[6].location = leaf("a");
        assert_eq!(blame(nodes.clone(), dead(&[(1, 0)])), ["n2/0 RailUnreachable Fail Node!"]);
        nodes[1].ports[0].network = subnet(9);
        assert_eq!(blame(nodes, dead(&[(1, 0)])), ["n2/0 RailUnreachable Fail Fabric"]);
    }

    #[test]
    fn a_subnet_for_each_port_is_no_excuse_unless_a_whole_leaf_fails() {
        let mut nodes = route_each_port(cluster(8, 2));
        assert_eq!(blame(nodes.clone(), dead(&[(1, 1)])), ["n2/1 RailUnreachable Fail Node!"]);
        (0..8).for_each(|node| nodes[node].location = leaf(&format!("leaf{}", node / 2)));
        assert_eq!(blame(nodes.clone(), dead(&[(1, 1)])), ["n2/1 RailUnreachable Fail Node!"]);
        assert_eq!(blame(nodes, dead(&[(0, 1), (1, 1)])), each(&[1, 2], "1 RailUnreachable Fail Fabric"));
    }

    #[test]
    fn a_silent_port_is_the_sites_where_ports_answer_arp_for_each_other() {
        let mut nodes = flatten(cluster(3, 2));
        let failures = |nodes| blame(nodes, dead(&[(1, 1)])).into_iter().filter(|line| line.contains("Fail"));
        assert!(failures(nodes.clone()).eq(["n2/1 RailUnreachable Fail Node!"]));
        nodes.iter_mut().for_each(give_arp_flux);
        assert!(failures(nodes).eq(["n2/1 RailUnreachable Fail Site"]));
    }

    #[test]
    fn only_some_faults_point_at_the_node() {
        let found = |fault| blame(cluster(3, 1), faulty(&[(2, 0)], fault));
        assert_eq!(found(Fault::Corrupt), ["n3/0 PayloadCorrupt Fail Node!"]);
        assert_eq!(found(Fault::LargePacketsLost), ["n3/0 PathMtu Fail Fabric"]);
        assert_eq!(found(Fault::FailsUnderLoad), ["n3/0 RailLossy Fail Fabric"]);
        assert_eq!(found(Fault::NoPartition), ["n3/0 NoSharedPartition Fail Fabric"]);
    }

    #[test]
    fn a_port_that_has_answered_on_some_queue_pair_is_not_blamed() {
        let mut faults = [Fault::SomeQueuePairsSilent].into_iter();
        let found = blame(cluster(3, 1), |link| match link.from.node == 2 || link.to.node == 2 {
            true => Err(TestError::Failed(faults.next().unwrap_or(Fault::NoAnswer))),
            false => PASS,
        });
        assert_eq!(found, ["n3/0 RailUnreachable Fail Fabric"]);
    }

    #[test]
    fn a_port_that_dies_under_load_is_blamed_as_a_dead_one() {
        for (size, dying) in (3..8).flat_map(|size| (0..size).map(move |node| (size, node))) {
            let mut faults = [Fault::FailsUnderLoad; 2].into_iter();
            let found =
                blame(cluster(size, 1), |link| match link.from.node == dying || link.to.node == dying {
                    true => Err(TestError::Failed(faults.next().unwrap_or(Fault::NoAnswer))),
                    false => PASS,
                });
            assert_eq!(found, each(&[dying + 1], "0 RailUnreachable Fail Node!"));
        }
    }

    #[test]
    fn an_earlier_pass_does_not_excuse_a_link_that_has_died_since() {
        let mut evidence = examine(cluster(3, 1), dead(&[]));
        let link = next_round(&Evidence::new(cluster(3, 1)))[0];
        record_outcomes(&mut evidence, Purpose::Gpus, vec![(link.in_host_memory(), SILENCE)]);
        assert_eq!(summary(&run(evidence, |_| SILENCE)), each(&[1, 2], "0 PairUnreachable Fail Fabric"));
    }

    #[test]
    fn a_failure_that_does_not_repeat_only_warns() {
        assert_eq!(
            blame(cluster(3, 1), fails_once(Fault::NoAnswer)),
            each(&[1, 2], "0 RailUnstable Warn Unknown")
        );
    }

    #[test]
    fn one_silence_is_no_sign_of_a_bad_link_where_one_lost_packet_causes_it() {
        let over = |provider: &str| {
            let mut nodes = cluster(3, 1);
            nodes.iter_mut().for_each(|node| node.ports[0].transport = provider.into());
            nodes
        };
        let unstable = each(&[1, 2], "0 RailUnstable Warn Unknown");
        assert_eq!(blame(over("libfabric:verbs"), fails_once(Fault::NoAnswer)), NO_FINDINGS);
        assert_eq!(blame(over("libfabric:verbs"), fails_once(Fault::Errno(5))), unstable);
        assert_eq!(blame(over("libfabric:tcp"), fails_once(Fault::NoAnswer)), unstable);
        let mut silences = [Fault::NoAnswer; 2].into_iter();
        let twice_on_n2 =
            |link: Link| match [link.from.node, link.to.node].contains(&1).then(|| silences.next()) {
                Some(Some(fault)) => Err(TestError::Failed(fault)),
                _ => PASS,
            };
        assert_eq!(blame(over("libfabric:verbs"), twice_on_n2), each(&[2], "0 RailUnstable Warn Unknown"));
        assert_eq!(
            blame(over("libfabric:verbs"), dead(&[(1, 0)])),
            each(&[2], "0 RailUnreachable Fail Node!")
        );
    }

    #[test]
    fn a_failure_whose_retry_is_lost_is_not_a_pass() {
        let found = |fault| {
            let mut outcomes = [Err(TestError::Failed(fault)), PASS, PASS].into_iter();
            blame(cluster(3, 1), |_| outcomes.next().unwrap_or(Err(TestError::Untested("lost".into()))))
        };
        assert_eq!(found(Fault::NoAnswer), each(&[1, 2], "0 NotChecked Warn Unknown"));
        assert_eq!(found(Fault::Corrupt), each(&[1, 2], "0 PayloadCorrupt Fail Unknown"));
    }

    #[test]
    fn a_link_that_fails_one_way_is_found_whichever_way() {
        for (size, from, to) in [(2, 0, 1), (2, 1, 0), (4, 1, 2), (4, 3, 0)] {
            let one_way = |link: Link| {
                if (link.from.node, link.to.node) == (from, to) { SILENCE } else { PASS }
            };
            let pair = [from.min(to) + 1, from.max(to) + 1];
            assert_eq!(blame(cluster(size, 1), one_way), each(&pair, "0 PairUnreachable Fail Fabric"));
        }
    }

    #[test]
    fn a_failure_is_not_established_before_its_retry() {
        let mut evidence = Evidence::new(cluster(3, 1));
        let fabric = dead(&[(1, 0)]);
        evidence.record_round(next_round(&evidence).into_iter().map(|link| (link, fabric(link))));
        assert_eq!(summary(&evidence), each(&[1, 2, 3], "0 NotChecked Warn Unknown"));
    }
}
