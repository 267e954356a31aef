//! The tests of the rules in `gpudirect.rs`.

use proptest::prelude::*;

use super::test_support::NO_FINDINGS;
use crate::check::evidence::Evidence;
use crate::check::round::link_test::LinkTest;
use crate::fixtures::{
    PASS, SILENCE, cluster, dead, dead_gpus, each, examine, examine_fully, examine_with, faulty_gpus, gpu,
    gpu_nic_pair, opened, report_of, run, summary, with_gpus,
};
use crate::model::gpu::{GpuAccess, GpuPath, NoGpuReason, NodeGpus};
use crate::model::link::Link;
use crate::model::node::Node;
use crate::model::outcome::{Fault, TestError, TestOutcome};
use crate::model::port_ref::{MemoryKind, PathChoice, PortMemory};
use crate::report::Status;

const PEER_MEMORY_ONLY: GpuAccess = GpuAccess::Ready { path: GpuPath::Peermem, both: false };

fn refused() -> GpuAccess {
    GpuAccess::RegistrationFailed("EFAULT".into())
}

fn gpu_cluster(nodes: usize) -> Vec<Node> {
    with_gpus(cluster(nodes, 2))
}

/// Checks a healthy fabric, on which rail 1's GPU opens with `access` on the nodes in `which`.
fn examine_with_access(nodes: Vec<Node>, which: &[usize], access: &GpuAccess) -> Evidence {
    let mut evidence = opened(nodes);
    which.iter().for_each(|&node| evidence.gpu.access.insert(gpu(node, 1), access.clone()));
    run(evidence, |_| PASS)
}

fn failing(fails: impl Fn(Link<PortMemory>) -> bool) -> impl Fn(LinkTest) -> TestOutcome {
    move |test| if fails(test.link) { SILENCE } else { PASS }
}

#[test]
fn healthy_gpus_take_no_round_of_their_own() {
    for nodes in [1, 2, 9] {
        let evidence = examine_with(gpu_cluster(nodes), |_| PASS);
        assert_eq!((summary(&evidence).len(), evidence.rounds, evidence.gpu.rounds), (0, 1, 0));
        assert!(
            report_of(&evidence).nodes.iter().all(|node| node.rails[1].gpu.result.status == Status::Pass)
        );
    }
}

#[test]
fn the_end_at_fault_is_found_even_between_two_nodes() {
    for nodes in [2, 3, 9] {
        let evidence = examine_with(gpu_cluster(nodes), dead_gpus(&[(1, 1)]));
        assert_eq!(summary(&evidence), ["n2/1 GpudirectFailed Fail Node!"]);
    }
}

#[test]
fn a_gpu_that_only_cannot_receive_is_named_with_the_direction() {
    let cannot_receive = failing(|link| link.to.port_ref == gpu(1, 1).port_ref && !link.to.is_host());
    let findings = report_of(&examine_with(gpu_cluster(3), cannot_receive)).findings;
    assert_eq!((findings.len(), findings[0].node.as_deref()), (1, Some("n2")));
    assert!(findings[0].message.contains("receiving from a partner's host memory"), "{findings:?}");
}

#[test]
fn a_dead_rail_is_not_called_gpudirect() {
    let evidence = examine(gpu_cluster(3), dead(&[(1, 1)]));
    assert_eq!(summary(&evidence), ["n2/1 RailUnreachable Fail Node!"]);
    let statuses = report_of(&evidence).nodes.into_iter().map(|node| node.rails[1].gpu.result.status);
    assert_eq!(statuses.collect::<Vec<_>>(), [Status::Pass, Status::Skipped, Status::Pass]);
}

#[test]
fn a_gpu_that_registers_by_neither_path_fails_only_where_gpudirect_is_expected() {
    assert_eq!(
        summary(&examine_with_access(gpu_cluster(3), &[1], &refused())),
        ["n2/1 GpudirectUnavailable Fail Node!"]
    );

    let everywhere = |nodes| {
        let mut evidence = opened(nodes);
        evidence.gpu.access.values_mut().for_each(|access| *access = refused());
        summary(&run(evidence, |_| PASS)).into_iter().filter(|line| line.contains("/1 ")).collect::<Vec<_>>()
    };
    assert_eq!(everywhere(gpu_cluster(3)), each(&[1, 2, 3], "1 GpudirectUnavailable Warn Site"));
    let mut expected = gpu_cluster(3);
    expected.iter_mut().for_each(|node| node.gpus.pairs[1].expected = true);
    assert_eq!(everywhere(expected), each(&[1, 2, 3], "1 GpudirectUnavailable Fail Site"));

    let mut other_model = gpu_cluster(3);
    other_model[1].gpus.pairs[1].model += 1;
    assert_eq!(
        summary(&examine_with_access(other_model, &[1], &refused())),
        ["n2/1 GpudirectUnavailable Warn Site"]
    );
}

#[test]
fn a_wrong_byte_fails_even_where_nothing_is_expected() {
    let evidence = examine_with(gpu_cluster(3), faulty_gpus(&[(1, 1)], Fault::Corrupt));
    assert_eq!(summary(&evidence), ["n2/1 GpuPayloadCorrupt Fail Node!"]);
    let alone = examine_with(gpu_cluster(1), faulty_gpus(&[(0, 1)], Fault::Corrupt));
    assert_eq!(summary(&alone), ["n1/1 GpuPayloadCorrupt Fail Unknown"]);
}

#[test]
fn a_wrong_byte_that_does_not_repeat_still_fails() {
    let mut first = true;
    let once = |test: LinkTest| {
        let hit = test.link.from == gpu(0, 1) && std::mem::take(&mut first);
        if hit { Err(TestError::Failed(Fault::Corrupt)) } else { PASS }
    };
    assert_eq!(
        summary(&examine_with(gpu_cluster(3), once)),
        each(&[1, 2], "1 GpuPayloadCorrupt Fail Unknown")
    );
}

#[test]
fn a_path_that_registers_and_carries_nothing_gives_way_to_the_other() {
    let evidence = examine_with(gpu_cluster(3), failing(|link| link.touches(gpu(1, 1))));
    assert_eq!(summary(&evidence), ["n2/1 GpudirectPathBroken Warn Unknown"]);
    assert_eq!(report_of(&evidence).nodes[1].rails[1].gpu.path, Some(GpuPath::Peermem));
}

#[test]
fn only_the_full_depth_tries_the_second_path_of_a_working_gpu() {
    let second_dead = || failing(|link| link.touches(gpu(1, 1).other_path()));
    assert_eq!(summary(&examine_with(gpu_cluster(3), second_dead())), NO_FINDINGS);
    let evidence = examine_fully(gpu_cluster(3), second_dead());
    assert_eq!(summary(&evidence), ["n2/1 GpudirectPathBroken Warn Unknown"]);
    let paths = &report_of(&evidence).nodes[0].rails[1].gpu.paths;
    assert_eq!(paths.values().collect::<Vec<_>>(), [&Status::Pass; 2]);
}

#[test]
fn the_jobs_settings_matter_only_if_they_rule_out_the_only_path() {
    let with = |path| {
        let mut nodes = gpu_cluster(3);
        nodes.iter_mut().for_each(|node| node.gpus.disabled_paths = vec![(path, "X=0".into())]);
        summary(&examine_with_access(nodes, &[1], &PEER_MEMORY_ONLY))
    };
    assert_eq!(with(GpuPath::Dmabuf), NO_FINDINGS);
    assert_eq!(with(GpuPath::Peermem), ["n2/1 GpudirectRuledOut Warn Job"]);
}

#[test]
fn a_gpu_that_was_not_tested_is_never_a_silent_pass() {
    for (access, expected) in [
        (GpuAccess::Skipped("full".into()), "n2/1 GpuSkipped Warn Job"),
        (GpuAccess::LibraryTooOld("libibverbs".into()), "n2/1 GpudirectUnavailable Warn Job"),
        (GpuAccess::NotInGpu("moved".into()), "n2/1 GpudirectUnavailable Warn Site"),
        (GpuAccess::NoRuntime("none".into()), "n2/1 NotChecked Warn Unknown"),
        (GpuAccess::Unfinished("crashed".into()), "n2/1 NotChecked Warn Unknown"),
        (GpuAccess::NotAllocated { visible: 1 }, "n2/- NotChecked Warn Unknown"),
    ] {
        // The other node's GPU is left with no GPU as its partner, and is tested against host memory.
        let evidence = examine_with_access(gpu_cluster(2), &[1], &access);
        assert_eq!(summary(&evidence), [expected]);
        let statuses = report_of(&evidence).nodes.into_iter().map(|node| node.rails[1].gpu.result.status);
        assert_eq!(statuses.collect::<Vec<_>>(), [Status::Pass, Status::Skipped]);
    }
}

#[test]
fn a_gpu_that_the_job_lacks_is_no_finding() {
    let mut nodes = gpu_cluster(3);
    nodes[1].gpus.allocated = Some(1);
    nodes[2].gpus = NodeGpus { no_gpu_reason: Some(NoGpuReason::NoneAllocated), ..NodeGpus::default() };
    assert_eq!(
        summary(&examine_with_access(nodes, &[1], &GpuAccess::NotAllocated { visible: 1 })),
        NO_FINDINGS
    );
}

#[test]
fn every_gpu_of_a_shared_port_is_tested() {
    let mut nodes = gpu_cluster(3);
    nodes.iter_mut().for_each(|node| node.gpus.pairs.push(gpu_nic_pair(0, 2)));
    let third = PortMemory::at(1, (0, MemoryKind::Gpu { pair: 2, choice: PathChoice::Preferred }));
    let evidence =
        examine_with(nodes, failing(|link| link.touches(third) || link.touches(third.other_path())));
    assert_eq!(summary(&evidence), ["n2/0 GpudirectFailed Fail Node!"]);
    let rail = &report_of(&evidence).nodes[1].rails[0];
    assert_eq!(
        (rail.gpu.pci.as_deref(), rail.other_gpus[0].result.status),
        (Some("0000:82:00.0"), Status::Pass)
    );
}

#[test]
fn two_gpus_that_fail_only_with_each_other_fail_and_drain_no_node() {
    let pair = failing(|link| link == Link { from: gpu(0, 1), to: gpu(1, 1) });
    let evidence = examine_with(gpu_cluster(3), pair);
    assert_eq!(summary(&evidence), each(&[1, 2], "1 GpudirectFailed Fail Unknown"));
    assert_eq!(super::assess(&evidence, 2).confirm_requests, []);
}

#[test]
fn a_single_failure_in_host_memory_does_not_excuse_a_wrong_byte() {
    let mut faults = [Some(Fault::NoAnswer), Some(Fault::Corrupt)];
    let fabric = |test: LinkTest| {
        let hit = test.link.from.port_ref == gpu(0, 1).port_ref;
        faults[usize::from(!test.link.is_host())]
            .take_if(|_| hit)
            .map_or(PASS, |fault| Err(TestError::Failed(fault)))
    };
    assert!(
        summary(&examine_with(gpu_cluster(3), fabric))
            .contains(&"n1/1 GpuPayloadCorrupt Fail Unknown".into())
    );
}

#[test]
fn a_broken_path_is_named_whatever_happens_on_the_other() {
    let broken = failing(|link| link.touches(gpu(1, 1)));
    let message = |evidence| report_of(&evidence).findings.remove(0).message;
    let stuck = |test: LinkTest| {
        if test.link.touches(gpu(1, 1).other_path()) {
            Err(TestError::Untested("stuck".into()))
        } else {
            broken(test)
        }
    };
    assert!(message(examine_with(gpu_cluster(3), stuck)).contains("GPU memory fails via dma-buf"));

    let mut nodes = gpu_cluster(3);
    nodes[1].gpus.disabled_paths = vec![(GpuPath::Peermem, "X=0".into())];
    assert!(message(examine_with(nodes, broken)).contains("which X=0 rules out; via dma-buf"));
}

proptest! {
    #![proptest_config(crate::fixtures::seeded(3, ProptestConfig::default()))]

    #[test]
    fn exactly_the_broken_gpus_are_named(
        nodes in 1..12_usize,
        broken in prop::collection::btree_set((0..12_usize, 0..2_usize), 0..6),
    ) {
        let broken: Vec<_> = broken.into_iter().filter(|&(node, _)| node < nodes).collect();
        let evidence = examine_with(gpu_cluster(nodes), dead_gpus(&broken));
        let findings = report_of(&evidence).findings;
        let mut named: Vec<_> = findings.into_iter().map(|found| (found.node, found.rail)).collect();
        let mut expected: Vec<_> =
            broken.iter().map(|&(node, rail)| (Some(format!("n{}", node + 1)), Some(rail))).collect();
        named.sort();
        expected.sort();
        prop_assert_eq!(named, expected);
    }
}

#[test]
fn a_dead_path_never_counts_against_gpudirect() {
    let found = |fault| summary(&examine_with(gpu_cluster(3), faulty_gpus(&[(1, 1)], fault)));
    assert!(found(Fault::NoAnswer).iter().any(|finding| finding.contains("GpudirectFailed")));
    assert_eq!(found(Fault::SomeQueuePairsSilent), ["n2/1 NotChecked Warn Unknown"]);
}
