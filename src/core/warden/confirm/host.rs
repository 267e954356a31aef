//! Confirms a port's fault in transfers between host memory.

use fabric_check_contract::fault_label::FaultLabel;

use super::case::HostCase;
use super::retest::{Conclusion, Retest};
use super::witnesses;
use crate::check::blame::degradation;
use crate::model::drain::DrainBlocker;
use crate::model::finding::FaultKind;
use crate::model::layout::Role;
use crate::model::link::Link;
use crate::model::outcome::{Fault, TestError, fault_of};
use crate::model::port_ref::PortRef;
use crate::warden::drain_reason::CONFIRMED_WITH;
use crate::warden::drainer::PairFailure;
use crate::wording::host_list;

/// A failure is confirmed if the suspect fails with every witness.
pub(super) fn conclude(retest: &Retest, case: &HostCase) -> Conclusion {
    let mut faults = Vec::new();
    for link in case.suspect_links() {
        match retest.outcome(link.in_host_memory()) {
            Ok(_) => {}
            Err(TestError::Untested(why)) => return Conclusion::Unconfirmed(why),
            Err(TestError::Failed(fault)) => faults.push(fault),
        }
    }
    let Some(fault) = faults.iter().min() else { return conclude_degradation(retest, case) };
    if case.fault_kind != FaultKind::Failure {
        return Conclusion::Unconfirmed("a transfer failed in the retest".into());
    }
    if faults.len() < case.witnesses.len() {
        return Conclusion::Unconfirmed("the port passed the retest with one of two other nodes".into());
    }
    let names = host_list(case.witnesses.iter().map(|witness| retest.nodes[witness.node].name.as_str()));
    let blocker = blocker(retest, case, &faults);
    let (label, tested) = match case.witnesses.len() {
        0 => (fault.label(), "confirmed with itself".into()),
        1 if fault.points_at_node() => (FaultLabel::Suspect, format!("tried only with {names}")),
        _ if blocker == Some(DrainBlocker::ArpFlux) => {
            (FaultLabel::SharedSubnet, format!("tried with {names}"))
        }
        _ => (fault.label(), format!("{CONFIRMED_WITH}{names}")),
    };
    Conclusion::Confirmed { label, evidence: format!("{}; {tested}", fault.describe()), blocker }
}

/// Gives the failure of a retest between two nodes, if it would count against the suspect with two more like it.
pub(super) fn pair_failure(retest: &Retest, case: &HostCase) -> Option<PairFailure> {
    let [partner] = case.witnesses[..] else { return None };
    let fault = |link: Link| fault_of(&retest.outcome(link.in_host_memory()));
    let faults: Vec<_> = case.suspect_links().into_iter().map(fault).collect::<Option<_>>()?;
    let counts = case.suspect.of(&retest.nodes).role == Role::Rail
        && witnesses::doubt(retest, case.suspect, &case.witnesses).is_none()
        && [case.suspect, partner].into_iter().all(|port| port_blocker(retest, port, &faults).is_none())
        && case.may_drain;
    counts.then_some(PairFailure {
        partner: retest.nodes[partner.node].name.clone(),
        label: faults.iter().min()?.label(),
        has_location: retest.nodes[case.suspect.node].location.is_known()
            || retest.switches.contains_key(&case.suspect),
    })
}

fn blocker(retest: &Retest, case: &HostCase, faults: &[Fault]) -> Option<DrainBlocker> {
    witnesses::blocker(retest, case.suspect, &case.witnesses, case.witness_link())
        .or_else(|| port_blocker(retest, case.suspect, faults))
        .or((!case.may_drain).then_some(DrainBlocker::MayBeFabric))
}

/// What the port itself shows against a drain.
fn port_blocker(retest: &Retest, port: PortRef, faults: &[Fault]) -> Option<DrainBlocker> {
    if reaches_another_node(retest, port) {
        Some(DrainBlocker::ReachesAnotherNode)
    } else if !faults.iter().all(|fault| fault.points_at_node()) {
        Some(DrainBlocker::MayBeFabric)
    } else {
        retest.upset_at(port, faults)
    }
}

/// Even a tiny transfer shows that the port is alive.
fn reaches_another_node(retest: &Retest, port: PortRef) -> bool {
    retest.outcomes.iter().any(|(link, outcome)| {
        link.touches(port.host())
            && link.from.port_ref.node != link.to.port_ref.node
            && (outcome.is_ok() || fault_of(outcome).is_some_and(Fault::shows_a_live_port))
    })
}

/// A port whose transfers pass may still have errors, packet loss, an odd MTU or a shared subnet.
fn conclude_degradation(retest: &Retest, case: &HostCase) -> Conclusion {
    let counters = retest.error_counters.get(&case.suspect).copied().unwrap_or_default();
    let own_mtu = case.suspect.of(&retest.nodes).mtu;
    let mut witness_mtus = case.witnesses.iter().filter_map(|witness| witness.of(&retest.nodes).mtu);
    let other_mtu = witness_mtus.find(|&mtu| Some(mtu) != own_mtu);
    let Some(evidence) =
        degradation::describe_symptom(case.fault_kind, &retest.nodes, case.suspect, counters, other_mtu)
    else {
        return Conclusion::NotReproduced;
    };
    let label = match case.fault_kind {
        FaultKind::Errors => FaultLabel::Errors,
        FaultKind::Loss => FaultLabel::Lossy,
        FaultKind::Mtu => FaultLabel::Mtu,
        _ => FaultLabel::SharedSubnet,
    };
    Conclusion::Confirmed { label, evidence, blocker: Some(DrainBlocker::TransfersSucceed) }
}

#[cfg(test)]
mod tests {
    use DrainBlocker::*;

    use super::*;
    use crate::fixtures::{PASS, SILENCE, cluster, dead, faulty, give_arp_flux, route_each_port, subnet};
    use crate::model::fabric::Network;
    use crate::model::outcome::TestOutcome;
    use crate::warden::confirm::Disturbance;

    fn port(node: usize, port: usize) -> PortRef {
        PortRef { node, port }
    }

    fn case() -> HostCase {
        HostCase {
            rail: 0,
            suspect: port(0, 0),
            fault_kind: FaultKind::Failure,
            witnesses: vec![port(1, 0), port(2, 0)],
            other_rail: None,
            may_drain: true,
        }
    }

    fn retest_on(case: &HostCase, fabric: impl Fn(Link) -> TestOutcome) -> Retest {
        let outcomes = case.links().map(|link| (link, fabric(link.port_refs()))).collect();
        Retest { outcomes, ..Retest::among(cluster(3, 2)) }
    }

    /// The suspect's port is dead, unless `change` says otherwise.
    fn blocker_of(case: &HostCase, change: impl FnOnce(&mut Retest)) -> Option<DrainBlocker> {
        let mut retest = retest_on(case, dead(&[(0, 0)]));
        change(&mut retest);
        match conclude(&retest, case) {
            Conclusion::Confirmed { blocker, .. } => blocker,
            other => panic!("{other:?}"),
        }
    }

    fn blocker_on(fabric: impl Fn(Link) -> TestOutcome) -> Option<DrainBlocker> {
        blocker_of(&case(), |retest| *retest = retest_on(&case(), fabric))
    }

    #[test]
    fn two_failures_and_a_pass_between_the_witnesses_drain() {
        assert_eq!(blocker_of(&case(), |_| {}), None);
    }

    #[test]
    fn a_pass_or_an_unfinished_test_confirms_nothing() {
        let case = case();
        assert_eq!(conclude(&retest_on(&case, dead(&[])), &case), Conclusion::NotReproduced);
        assert!(matches!(conclude(&retest_on(&case, dead(&[(1, 0)])), &case), Conclusion::Unconfirmed(_)));
        let late = |_| Err(TestError::Untested("late".into()));
        assert_eq!(conclude(&retest_on(&case, late), &case), Conclusion::Unconfirmed("late".into()));
    }

    #[test]
    fn each_rule_alone_blocks_a_drain() {
        let case = case();
        let reply = Link { from: port(1, 0), to: port(0, 0) }.in_host_memory();
        let second_cannot_send =
            |link: Link| if link.from.node == 2 { SILENCE } else { dead(&[(0, 0)])(link) };
        let table_full = Some(Disturbance::NeighbourTableFull);
        for (expected, blocker) in [
            (WitnessesFail, blocker_on(dead(&[(0, 0), (1, 0)]))),
            (WitnessesFail, blocker_on(second_cannot_send)),
            (MayBeFabric, blocker_on(faulty(&[(0, 0)], Fault::NoPartition))),
            (ReachesAnotherNode, blocker_on(faulty(&[(0, 0)], Fault::LargePacketsLost))),
            (ReachesAnotherNode, blocker_on(faulty(&[(0, 0)], Fault::SomeQueuePairsSilent))),
            (ReachesAnotherNode, blocker_of(&case, |retest| retest.outcomes.push((reply, PASS)))),
            (WitnessOnOtherSubnet, blocker_of(&case, |retest| retest.nodes[2].ports[0].network = subnet(7))),
            (NotARail, blocker_of(&case, |retest| retest.nodes[0].ports[0].role = Role::Management)),
            (WitnessOnOtherRail, blocker_of(&case, |retest| retest.nodes[1].ports[0].role = Role::Storage)),
            (
                NoWitnessOnLeaf,
                blocker_of(&case, |retest| retest.nodes[0].location = crate::fixtures::leaf("alone")),
            ),
            (
                PortHeldByUser,
                blocker_of(&case, |retest| retest.disturbances[2] = Some(Disturbance::PortHeld)),
            ),
            (NeighbourTableFull, blocker_of(&case, |retest| retest.disturbances[0] = table_full)),
            (LinkJustCameBack, blocker_of(&case, |retest| retest.dropped = [port(0, 0)].into())),
            (PortFlooded, blocker_of(&case, |retest| retest.flooded = [port(0, 0)].into())),
            (
                RetestOverSockets,
                blocker_of(&case, |retest| retest.nodes[0].ports[0].transport = "libfabric:tcp".into()),
            ),
            (ArpFlux, blocker_of(&case, |retest| give_arp_flux(&mut retest.nodes[0]))),
            (ArpFlux, blocker_of(&case, |retest| give_arp_flux(&mut retest.nodes[2]))),
            (MayBeFabric, blocker_of(&HostCase { may_drain: false, ..case.clone() }, |_| {})),
            (TooFewWitnesses, blocker_of(&HostCase { witnesses: vec![port(1, 0)], ..case.clone() }, |_| {})),
        ] {
            assert_eq!(blocker, Some(expected));
        }
    }

    #[test]
    fn a_recorded_switch_needs_a_witness_on_it_and_no_other_node_that_fails_there() {
        let blocker_with = |switches: &[(PortRef, &str)]| {
            blocker_of(&case(), |retest| {
                retest.outcomes.push((Link { from: port(2, 1), to: port(1, 1) }.in_host_memory(), SILENCE));
                retest.switches = switches.iter().map(|&(port, switch)| (port, switch.into())).collect();
            })
        };
        let [own, far, near] = [(port(0, 0), "a"), (port(1, 0), "b"), (port(2, 0), "a")];
        assert_eq!(
            [blocker_with(&[own, far, near, (port(2, 1), "b")]), blocker_with(&[own, far])],
            [None; 2]
        );
        assert_eq!(blocker_with(&[own, far, (port(2, 0), "c")]), Some(NoWitnessOnLeaf));
        assert_eq!(blocker_with(&[own, far, near, (port(2, 1), "a")]), Some(SharedSwitch));
    }

    #[test]
    fn a_pair_that_fails_one_way_is_confirmed_from_either_end() {
        let one_way =
            |link: Link| if link.from.node == 0 { Err(TestError::Failed(Fault::NoAnswer)) } else { PASS };
        for (suspect, witness) in [(0, 1), (1, 0)] {
            let case = HostCase { suspect: port(suspect, 0), witnesses: vec![port(witness, 0)], ..case() };
            let conclusion = conclude(&retest_on(&case, one_way), &case);
            assert!(matches!(conclusion, Conclusion::Confirmed { blocker: Some(_), .. }), "{conclusion:?}");
        }
    }

    #[test]
    fn a_default_subnet_needs_a_shared_leaf_or_the_one_fabric_setting() {
        let link_local = Network::Ip { base: "fe80::".parse().unwrap(), bits: 64 };
        let infiniband = |prefix| Network::InfiniBand { prefix, sm_lid: 1 };
        let blocker_in = |network, leaf: Option<&str>, one_fabric| {
            blocker_of(&case(), |retest| {
                retest.policy.one_fabric = one_fabric;
                for node in &mut retest.nodes {
                    node.ports[0].network = Some(network);
                    node.location = leaf.map(crate::fixtures::leaf).unwrap_or_default();
                }
            })
        };
        for network in [link_local, infiniband(0xfe80_0000_0000_0000)] {
            assert_eq!(blocker_in(network, None, false), Some(WitnessOnOtherFabric));
            assert_eq!(blocker_in(network, Some("leaf"), false), None);
            assert_eq!(blocker_in(network, None, true), None);
        }
        assert_eq!(blocker_in(infiniband(0xfe80_0000_0000_0001), None, false), None);
    }

    #[test]
    fn a_path_record_between_the_suspect_and_a_witness_shows_one_fabric() {
        let blocker_with = |from, to| {
            blocker_of(&case(), |retest| {
                for node in &mut retest.nodes {
                    node.ports[0].network = Some(Network::InfiniBand { prefix: 0xfe80 << 48, sm_lid: 1 });
                }
                retest.path_records.insert(Link { from, to });
            })
        };
        assert_eq!(blocker_with(port(1, 0), port(0, 0)), None);
        assert_eq!(blocker_with(port(0, 0), port(1, 0)), None);
        assert_eq!(blocker_with(port(1, 0), port(2, 0)), Some(WitnessOnOtherFabric));
        assert_eq!(blocker_with(port(1, 0), port(0, 1)), Some(WitnessOnOtherFabric));
    }

    #[test]
    fn routed_ports_need_the_same_slot_and_a_sign_of_one_fabric() {
        let routed = |retest: &mut Retest| retest.nodes = route_each_port(retest.nodes.clone());
        let with_other_rail =
            HostCase { other_rail: Some(Link { from: port(0, 1), to: port(1, 1) }), ..case() };
        let across_rails = HostCase { witnesses: vec![port(1, 1), port(2, 1)], ..with_other_rail.clone() };
        assert_eq!(blocker_of(&with_other_rail, routed), None);
        assert_eq!(blocker_of(&case(), routed), Some(WitnessOnOtherFabric));
        assert_eq!(blocker_of(&across_rails, routed), Some(WitnessOnOtherRail));
    }

    #[test]
    fn a_pair_is_suspect_and_counts_only_if_nothing_passed_and_nothing_disturbed_it() {
        let pair = HostCase { witnesses: vec![port(1, 0)], ..case() };
        let mut retest = retest_on(&pair, dead(&[(0, 0)]));
        assert!(matches!(conclude(&retest, &pair), Conclusion::Confirmed { label: FaultLabel::Suspect, .. }));
        assert_eq!(pair_failure(&retest, &pair).unwrap().partner, "n2");
        retest.disturbances[1] = Some(Disturbance::PortHeld);
        let one_way = retest_on(&pair, |link| if link.from.node == 0 { SILENCE } else { PASS });
        assert!(pair_failure(&retest, &pair).is_none() && pair_failure(&one_way, &pair).is_none());
    }

    #[test]
    fn witnesses_from_another_rail_with_the_same_subnet_prove_nothing() {
        let across_rails = HostCase { witnesses: vec![port(1, 1), port(2, 1)], ..case() };
        let use_one_subnet = |retest: &mut Retest| {
            for port in retest.nodes.iter_mut().flat_map(|node| &mut node.ports) {
                port.network = subnet(0);
            }
        };
        let move_a_witness = |retest: &mut Retest| retest.nodes[1].ports[0].pci = Some("elsewhere".into());
        assert_eq!(blocker_of(&across_rails, use_one_subnet), Some(WitnessOnOtherRail));
        assert_eq!(blocker_of(&case(), use_one_subnet), None);
        assert_eq!(blocker_of(&case(), move_a_witness), None);
    }
}
