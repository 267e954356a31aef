//! What must hold of all the rules together. The tests of one rule are in its own file, or beside it.

use proptest::prelude::*;

use super::assess;
use super::test_support::*;
use crate::check::plan::host::MAX_ROUNDS;
use crate::model::outcome::TestError;
use crate::report::{Report, Verdict};

#[test]
fn a_healthy_step_has_no_findings() {
    for size in [1, 2, 3, 50] {
        assert_eq!(blame(cluster(size, 2), dead(&[])), NO_FINDINGS);
    }
}

proptest! {
    #![proptest_config(crate::fixtures::seeded(1, ProptestConfig::with_cases(1000)))]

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
        let assessment = assess(&evidence, 2);
        for request in assessment.confirm_requests.iter().filter(|request| request.may_drain) {
            prop_assert!(broken.contains(&(request.suspect.port_ref.node, request.suspect.port_ref.port)));
        }
        for &(node, rail) in broken.iter().filter(|&&(node, _)| node < size) {
            let name = Some(format!("n{}", node + 1));
            let mut findings = assessment.findings.iter();
            prop_assert!(findings.any(|found| found.node == name && found.rail == Some(rail)));
        }
    }

    #[test]
    fn a_split_fabric_never_passes_and_drains_no_node_that_reaches_another(
        islands in prop::collection::vec(0..3usize, 4..12),
    ) {
        let evidence = examine(cluster(islands.len(), 1), |link| {
            if islands[link.from.node] == islands[link.to.node] { PASS } else { SILENCE }
        });
        let assessment = assess(&evidence, 2);
        for request in assessment.confirm_requests.iter().filter(|request| request.may_drain) {
            let own = islands[request.suspect.port_ref.node];
            prop_assert_eq!(islands.iter().filter(|&&island| island == own).count(), 1);
        }
        let whole = islands.iter().all(|&island| island == islands[0]);
        prop_assert_eq!(Report::of(&evidence, assessment.findings).verdict <= Verdict::Warn, whole);
    }

    #[test]
    fn one_dead_port_among_three_nodes_or_more_is_named(
        size in 3..40usize,
        position: usize,
        rail in 0..2usize,
    ) {
        let node = position % size;
        let expected = format!("n{}/{rail} RailUnreachable Fail Node!", node + 1);
        prop_assert_eq!(blame(cluster(size, 2), dead(&[(node, rail)])), [expected]);
    }
}
