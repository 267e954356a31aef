//! Whose fault it is when host memory fails.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::check::plan::host::MAX_ROUNDS;
use crate::check::plan::record::record_outcomes;
use crate::check::plan::round::Purpose;
use crate::fixtures::{
    PASS, SILENCE, cluster, dead, each, examine, faulty, run, subnet, summary, uncable, unplug, with_history,
};
use crate::model::fabric::LinkState;
use crate::model::link::Link;
use crate::model::node::Node;
use crate::model::outcome::{Fault, TestError, TestOutcome};
use crate::model::port::Usage;
use crate::model::port_problem::PortProblem;
use crate::report::{Report, Verdict};

fn blame(nodes: Vec<Node>, fabric: impl FnMut(Link) -> TestOutcome) -> Vec<String> {
    summary(&examine(nodes, fabric))
}

#[test]
fn a_healthy_step_has_no_findings() {
    for size in [1, 2, 3, 50] {
        assert_eq!(blame(cluster(size, 2), dead(&[])), [""; 0]);
    }
}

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
fn past_the_cap_the_fault_is_the_fabrics() {
    let found = blame(cluster(12, 1), dead(&[(1, 0), (5, 0), (9, 0)]));
    assert_eq!(found, each(&[2, 6, 10], "0 RailUnreachable Fail Fabric"));
}

#[test]
fn two_nodes_cannot_tell_who_is_at_fault() {
    let found = blame(with_history(cluster(2, 2)), dead(&[(1, 1)]));
    assert_eq!(found, each(&[1, 2], "1 RailUnreachable Fail Unknown"));
}

/// Each node's second port becomes one that the job may or may not need.
fn with_doubtful_port(mut nodes: Vec<Node>, role: Role) -> Vec<Node> {
    nodes.iter_mut().for_each(|node| (node.ports[1].usage, node.ports[1].role) = (Usage::Possible, role));
    nodes
}

#[test]
fn a_rail_that_is_dead_everywhere_fails_unless_it_may_be_none() {
    let (everywhere, refusal) = ([(0, 1), (1, 1), (2, 1)], each(&[1, 2, 3], "1 RailUnreachable Fail Fabric"));
    let doubtful = || with_doubtful_port(cluster(3, 2), Role::Rail);
    assert_eq!(blame(cluster(3, 2), dead(&everywhere)), refusal);
    assert_eq!(blame(doubtful(), dead(&everywhere)), each(&[1, 2, 3], "1 PortUnproven Warn Unknown"));
    assert_eq!(blame(with_history(doubtful()), dead(&everywhere)), refusal);
    let only_rail = blame(cluster(3, 1), dead(&[(0, 0), (1, 0)]));
    assert_eq!(only_rail, each(&[1, 2, 3], "0 RailUnreachable Fail Fabric"));
}

#[test]
fn a_port_that_a_list_sweeps_in_does_not_stand_in_for_rails_without_links() {
    let mut nodes = with_doubtful_port(cluster(2, 2), Role::Storage);
    for node in &mut nodes {
        unplug(&mut node.ports[0]);
        node.has_fallback_port = true;
    }
    let expected = [each(&[1, 2], "0 PortDown Warn Fabric"), each(&[1, 2], "- NotChecked Warn Unknown")];
    assert_eq!(blame(nodes, dead(&[])), expected.concat());
}

#[test]
fn a_doubtful_port_that_cannot_be_driven_anywhere_is_a_note() {
    let mut nodes = with_doubtful_port(cluster(2, 2), Role::Storage);
    nodes.iter_mut().for_each(|node| node.ports[1].problem = Some(PortProblem::Unfinished("EINVAL".into())));
    assert_eq!(blame(nodes, dead(&[])), each(&[1, 2], "1 PortUnsupported Info Unknown"));
}

#[test]
fn a_doubtful_rail_whose_worker_is_lost_is_no_pass() {
    let mut nodes = with_doubtful_port(cluster(2, 2), Role::Rail);
    nodes.iter_mut().for_each(|node| node.ports[1].problem = Some(PortProblem::Unfinished("crashed".into())));
    assert_eq!(blame(nodes, dead(&[])), each(&[1, 2], "1 NotChecked Warn Unknown"));
}

#[test]
fn a_cut_between_two_switches_blames_no_node() {
    let islands = |link: Link| match (link.from.node < 3, link.to.node < 3) {
        (true, true) | (false, false) => PASS,
        _ => Err(TestError::Failed(Fault::NoAnswer)),
    };
    assert_eq!(blame(cluster(6, 1), islands), each(&[1, 3, 4, 6], "0 PairUnreachable Fail Fabric"));
}

#[test]
fn a_node_alone_on_its_leaf_or_subnet_is_not_drained() {
    let mut nodes = cluster(8, 1);
    (0..8).for_each(|node| nodes[node].leaf = Some(if node == 1 { "a" } else { "b" }.into()));
    assert_eq!(blame(nodes.clone(), dead(&[(1, 0)])), ["n2/0 RailUnreachable Fail Fabric"]);
    nodes[6].leaf = Some("a".into());
    assert_eq!(blame(nodes.clone(), dead(&[(1, 0)])), ["n2/0 RailUnreachable Fail Node!"]);
    nodes[1].ports[0].network = subnet(9);
    assert_eq!(blame(nodes, dead(&[(1, 0)])), ["n2/0 RailUnreachable Fail Fabric"]);
}

#[test]
fn only_some_faults_point_at_the_node() {
    let found = |fault| blame(cluster(3, 1), faulty(&[(2, 0)], fault));
    assert_eq!(found(Fault::Corrupt), ["n3/0 PayloadCorrupt Fail Node!"]);
    assert_eq!(found(Fault::LargeLost), ["n3/0 PathMtu Fail Fabric"]);
    assert_eq!(found(Fault::UnderLoad), ["n3/0 RailLossy Fail Fabric"]);
    assert_eq!(found(Fault::NoPartition), ["n3/0 NoSharedPartition Fail Fabric"]);
}

#[test]
fn a_port_that_dies_under_load_is_blamed_as_a_dead_one() {
    for (size, dying) in (3..8).flat_map(|size| (0..size).map(move |node| (size, node))) {
        let mut faults = [Fault::UnderLoad; 2].into_iter();
        let found = blame(cluster(size, 1), |link| match link.from.node == dying || link.to.node == dying {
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
    let mut first = true;
    let hiccup = |_| if std::mem::take(&mut first) { Err(TestError::Failed(Fault::NoAnswer)) } else { PASS };
    assert_eq!(blame(cluster(3, 1), hiccup), each(&[1, 2], "0 RailUnstable Warn Unknown"));
}

#[test]
fn a_wrong_byte_fails_even_if_it_does_not_repeat() {
    for (size, named) in [(1, &[1][..]), (3, &[1, 2])] {
        let mut first = true;
        let once = |_| if std::mem::take(&mut first) { Err(TestError::Failed(Fault::Corrupt)) } else { PASS };
        assert_eq!(blame(cluster(size, 1), once), each(named, "0 PayloadCorrupt Fail Unknown"));
    }
}

#[test]
fn a_wrong_byte_fails_on_a_port_that_is_no_known_rail() {
    let found = |size| blame(cluster(size, 2), faulty(&[(0, 1)], Fault::Corrupt));
    assert_eq!(found(1), ["n1/1 PayloadCorrupt Fail Unknown"]);
    assert_eq!(found(2), each(&[1, 2], "1 PayloadCorrupt Fail Unknown"));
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
            if (link.from.node, link.to.node) == (from, to) {
                Err(TestError::Failed(Fault::NoAnswer))
            } else {
                PASS
            }
        };
        let pair = [from.min(to) + 1, from.max(to) + 1];
        assert_eq!(blame(cluster(size, 1), one_way), each(&pair, "0 PairUnreachable Fail Fabric"));
    }
}

#[test]
fn a_node_that_lacks_a_port_is_pointed_out_only_among_its_like() {
    let mut nodes = cluster(3, 2);
    nodes[1].ports.pop();
    assert_eq!(blame(nodes.clone(), dead(&[])), ["n2/1 PortMissing Warn Unknown"]);
    nodes[1].ports[0].pci = Some("another kind of node".into());
    assert_eq!(blame(nodes, dead(&[])), [""; 0]);
}

#[test]
fn a_failure_is_not_established_before_its_retry() {
    let mut evidence = Evidence::new(cluster(3, 1));
    let fabric = dead(&[(1, 0)]);
    evidence.record_round(next_round(&evidence).into_iter().map(|link| (link, fabric(link))));
    assert_eq!(summary(&evidence), each(&[1, 2, 3], "0 NotChecked Warn Unknown"));
}

#[test]
fn a_down_port_is_judged_by_what_is_expected_of_it() {
    let down = |mut nodes: Vec<Node>, which: &[usize]| {
        which.iter().for_each(|&node| unplug(&mut nodes[node].ports[1]));
        blame(nodes, dead(&[]))
    };
    assert_eq!(down(with_history(cluster(3, 2)), &[1]), ["n2/1 PortDown Fail Node!"]);
    assert_eq!(down(with_history(cluster(1, 2)), &[0]), ["n1/1 PortDown Fail Node!"]);
    assert_eq!(down(with_history(cluster(2, 2)), &[0, 1]), each(&[1, 2], "1 PortDown Fail Fabric"));
    assert_eq!(down(cluster(3, 2), &[1]), ["n2/1 PortDown Fail Unknown"]);
    assert_eq!(down(cluster(2, 2), &[1]), ["n2/1 PortDown Fail Unknown"]);
    assert_eq!(down(cluster(4, 2), &[1, 2]), each(&[2, 3], "1 PortDown Fail Unknown"));
    assert_eq!(down(cluster(4, 2), &[1, 2, 3]), each(&[2, 3, 4], "1 PortDown Fail Fabric"));
    assert_eq!(down(cluster(3, 2), &[0, 1, 2]), each(&[1, 2, 3], "1 PortDown Warn Fabric"));
}

#[test]
fn a_port_that_looks_uncabled_is_judged_by_like_nodes() {
    let uncabled = |mut nodes: Vec<Node>, which: &[usize]| {
        which.iter().for_each(|&node| uncable(&mut nodes[node].ports[1]));
        blame(nodes, dead(&[]))
    };
    assert_eq!(uncabled(cluster(3, 2), &[0, 1, 2]), [""; 0]);
    assert_eq!(uncabled(cluster(3, 2), &[1]), ["n2/1 PortDown Fail Unknown"]);
    assert_eq!(uncabled(cluster(2, 2), &[1]), ["n2/1 PortDown Fail Unknown"]);
    assert_eq!(uncabled(cluster(3, 2), &[1, 2]), each(&[2, 3], "1 PortUnproven Warn Unknown"));
    for (size, role) in [(2, Role::Rail), (3, Role::Storage)] {
        assert_eq!(
            uncabled(with_doubtful_port(cluster(size, 2), role), &[1]),
            ["n2/1 PortUnproven Warn Unknown"]
        );
    }
}

#[test]
fn a_port_without_a_subnet_manager_is_the_fabrics() {
    let mut nodes = with_history(cluster(3, 1));
    nodes[0].ports[0].state = LinkState::Waiting;
    assert_eq!(blame(nodes, dead(&[])), ["n1/0 PortInactive Fail Fabric"]);

    let mut nodes = cluster(3, 2);
    nodes.iter_mut().for_each(|node| node.ports[1].state = LinkState::Waiting);
    assert_eq!(blame(nodes, dead(&[])), each(&[1, 2, 3], "1 PortInactive Fail Fabric"));
}

#[test]
fn the_jobs_trouble_refuses_only_when_no_port_is_left() {
    let troubled = |rails, hard| {
        let mut nodes = cluster(3, rails);
        nodes[0].ports[0].problem = Some(PortProblem::Memlock { soft: 65536, hard });
        blame(nodes, dead(&[]))
    };
    assert_eq!(troubled(1, None), ["n1/0 MemlockLimit Fail Job"]);
    assert_eq!(troubled(1, Some(65536)), ["n1/0 MemlockLimit Fail Site"]);
    assert_eq!(troubled(2, None), ["n1/0 MemlockLimit Warn Job"]);
}

#[test]
fn what_was_not_tested_is_never_a_pass() {
    assert_eq!(blame(cluster(2, 0), dead(&[])), each(&[1, 2], "- NoRdmaDevice Warn Unknown"));

    let mut nodes = cluster(2, 1);
    nodes[1].ports[0].problem = Some(PortProblem::Unfinished("crashed".into()));
    assert_eq!(blame(nodes, dead(&[])), ["n2/0 NotChecked Warn Unknown", "n1/- NotChecked Warn Unknown"]);

    let mut nodes = cluster(1, 1);
    unplug(&mut nodes[0].ports[0]);
    assert_eq!(blame(nodes, dead(&[])), ["n1/0 PortDown Warn Unknown", "n1/- NoWorkingPort Fail Unknown"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(1000) })]

    #[test]
    fn a_healthy_port_is_never_up_for_draining(
        size in 1..24usize,
        broken in prop::collection::vec((0..24usize, 0..2usize), 0..12),
        lost in prop::collection::vec(prop::bool::weighted(0.15), 1..40),
    ) {
        let fabric = dead(&broken);
        let mut lost = lost.iter().cycle();
        let evidence = examine(with_history(cluster(size, 2)), |link| match lost.next() {
            Some(true) => Err(TestError::Untested("lost".into())),
            _ => fabric(link),
        });
        prop_assert!(evidence.rounds <= MAX_ROUNDS);
        let judgement = assess(&evidence, 2);
        for referral in judgement.confirm_requests.iter().filter(|referral| referral.may_drain) {
            prop_assert!(broken.contains(&(referral.suspect.port_ref.node, referral.suspect.port_ref.port)));
        }
        for &(node, rail) in broken.iter().filter(|port| port.0 < size) {
            let name = Some(format!("n{}", node + 1));
            prop_assert!(judgement.findings.iter().any(|found| found.node == name && found.rail == Some(rail)));
        }
    }

    #[test]
    fn a_split_fabric_never_passes_and_drains_no_node_that_has_company(
        islands in prop::collection::vec(0..3usize, 4..12),
    ) {
        let evidence = examine(cluster(islands.len(), 1), |link| {
            if islands[link.from.node] == islands[link.to.node] { PASS } else { Err(TestError::Failed(Fault::NoAnswer)) }
        });
        let judgement = assess(&evidence, 2);
        for referral in judgement.confirm_requests.iter().filter(|referral| referral.may_drain) {
            let own = islands[referral.suspect.port_ref.node];
            prop_assert_eq!(islands.iter().filter(|&&island| island == own).count(), 1);
        }
        let whole = islands.iter().all(|&island| island == islands[0]);
        prop_assert_eq!(Report::of(&evidence, judgement.findings).verdict <= Verdict::Warn, whole);
    }

    #[test]
    fn one_dead_port_among_three_nodes_or_more_is_named(size in 3..40usize, place: usize, rail in 0..2usize) {
        let node = place % size;
        let expected = format!("n{}/{rail} RailUnreachable Fail Node!", node + 1);
        prop_assert_eq!(blame(cluster(size, 2), dead(&[(node, rail)])), [expected]);
    }
}
