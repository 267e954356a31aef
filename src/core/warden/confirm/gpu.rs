//! Confirms a failure in GPU memory.

use fabric_check_contract::fault_label::FaultLabel;

use super::case::GpuCase;
use super::retest::{Conclusion, Retest};
use crate::model::drain::DrainBlocker;
use crate::model::gpu::GpuAccess;
use crate::model::outcome::{Fault, TestError, TestOutcome, as_test_of_gpu_memory, fault_of};

/// A failure is confirmed if the port passes from host memory, and the GPU's memory cannot be registered,
/// corrupts data, or fails however it is registered.
pub(super) fn conclude(retest: &Retest, case: &GpuCase) -> Conclusion {
    match retest.outcome(case.host_link()) {
        Ok(_) => {}
        Err(TestError::Untested(why)) => return Conclusion::Unconfirmed(why),
        Err(TestError::Failed(_)) => return Conclusion::Unconfirmed("host memory fails too".into()),
    }
    match retest.gpu_access.get(&case.suspect) {
        Some(GpuAccess::Ready { both, .. }) => conclude_from_transfers(retest, case, *both),
        Some(GpuAccess::RegistrationFailed(errors)) => Conclusion::Confirmed {
            label: FaultLabel::GpuDirect,
            evidence: format!("its memory cannot be registered: {errors}"),
            blocker: blocker(retest, case, true),
        },
        Some(
            GpuAccess::Skipped(why)
            | GpuAccess::NoRuntime(why)
            | GpuAccess::NoSupport(why)
            | GpuAccess::LibraryTooOld(why)
            | GpuAccess::NotInGpu(why)
            | GpuAccess::Unfinished(why),
        ) => Conclusion::Unconfirmed(why.clone()),
        Some(GpuAccess::NotAllocated { .. }) | None => {
            Conclusion::Unconfirmed("the GPU is not visible outside the job".into())
        }
    }
}

/// A path is one way of registering GPU memory: dma-buf, or the peer-memory module. Each path is tested in
/// both directions.
fn conclude_from_transfers(retest: &Retest, case: &GpuCase, has_both_paths: bool) -> Conclusion {
    let gpu_memories = [case.suspect].into_iter().chain(has_both_paths.then(|| case.suspect.other_path()));
    let paths: Vec<[TestOutcome; 2]> = gpu_memories
        .map(|gpu| case.both_directions(gpu).map(|link| as_test_of_gpu_memory(retest.outcome(link))))
        .collect();
    let outcomes = paths.as_flattened();
    let untested = outcomes.iter().find_map(|outcome| match outcome {
        Err(TestError::Untested(why)) => Some(why),
        _ => None,
    });
    let every_path_fails = untested.is_none() && paths.iter().all(|path| path.iter().any(Result::is_err));
    match (outcomes.iter().filter_map(fault_of).min(), untested) {
        (Some(fault), _) if fault == Fault::Corrupt || every_path_fails => Conclusion::Confirmed {
            label: FaultLabel::GpuDirect,
            evidence: format!("host memory passes, GPU memory fails: {}", fault.describe()),
            blocker: blocker(retest, case, fails_consistently(&paths)).or_else(|| {
                let faults: Vec<_> = outcomes.iter().filter_map(fault_of).collect();
                [case.suspect.port_ref, case.partner]
                    .into_iter()
                    .find_map(|port| retest.upset_at(port, &faults))
            }),
        },
        (_, Some(why)) => Conclusion::Unconfirmed(why.clone()),
        (Some(_), None) => Conclusion::Unconfirmed(
            "the GPU's memory works with one of dma-buf and the peer-memory module".into(),
        ),
        (None, None) => Conclusion::NotReproduced,
    }
}

/// Either one path corrupts data in both directions, or every transfer fails in a way that points at the node.
fn fails_consistently(paths: &[[TestOutcome; 2]]) -> bool {
    let corrupts = |outcome: &TestOutcome| fault_of(outcome) == Some(Fault::Corrupt);
    let points_at_node = |outcome: &TestOutcome| fault_of(outcome).is_some_and(Fault::points_at_node);
    paths.iter().any(|path| path.iter().all(corrupts)) || paths.as_flattened().iter().all(points_at_node)
}

fn blocker(retest: &Retest, case: &GpuCase, is_consistent: bool) -> Option<DrainBlocker> {
    let ports = [&case.suspect].into_iter().chain(&case.witnesses).map(|gpu| gpu.port_ref);
    if !is_gpudirect_expected(retest, case) {
        Some(DrainBlocker::GpuDirectNotExpected)
    } else if fails_on_witnesses(retest, case) {
        Some(DrainBlocker::GpuDirectFailsOnWitnesses)
    } else if let Some(blocker) = retest.disturbance_at(ports.chain([case.partner])) {
        Some(blocker)
    } else if !is_consistent {
        Some(DrainBlocker::GpuFailureInconsistent)
    } else if !case.may_drain {
        Some(DrainBlocker::MayBeSiteWide)
    } else {
        None
    }
}

/// The configuration or the node's history expects GPUDirect, or it has just worked elsewhere.
fn is_gpudirect_expected(retest: &Retest, case: &GpuCase) -> bool {
    works_on_same_hardware(retest, case) || case.suspect.pair(&retest.nodes).is_some_and(|pair| pair.expected)
}

pub(super) fn works_on_same_hardware(retest: &Retest, case: &GpuCase) -> bool {
    let hardware = case.suspect.pair_kind(&retest.nodes);
    case.witness_link().is_some_and(|link| retest.outcome(link).is_ok())
        && case.witnesses.iter().all(|witness| witness.pair_kind(&retest.nodes) == hardware)
}

fn fails_on_witnesses(retest: &Retest, case: &GpuCase) -> bool {
    let cannot_register =
        |witness| matches!(retest.gpu_access.get(witness), Some(GpuAccess::RegistrationFailed(_)));
    case.witness_link().is_some_and(|link| fault_of(&as_test_of_gpu_memory(retest.outcome(link))).is_some())
        || case.witnesses.iter().any(cannot_register)
}

#[cfg(test)]
mod tests {
    use DrainBlocker::*;

    use super::*;
    use crate::fixtures::{BOTH_PATHS, PASS, SILENCE, cluster, gpu, with_gpus};
    use crate::model::gpu::GpuPath;
    use crate::model::layout::Distance;
    use crate::model::link::Link;
    use crate::model::port_ref::{PortMemory, PortRef};
    use crate::warden::confirm::Disturbance;

    const CORRUPT: TestOutcome = Err(TestError::Failed(Fault::Corrupt));

    fn case() -> GpuCase {
        GpuCase {
            rail: 0,
            suspect: gpu(0, 0),
            partner: PortRef { node: 1, port: 0 },
            witnesses: vec![gpu(1, 0), gpu(2, 0)],
            may_drain: true,
        }
    }

    /// The suspect's two paths have the given outcomes, and every other link passes.
    fn conclusion_of(
        case: &GpuCase,
        [preferred, fallback]: [TestOutcome; 2],
        change: impl FnOnce(&mut Retest),
    ) -> Conclusion {
        let outcome = |link: Link<PortMemory>| {
            if link.touches(case.suspect) {
                preferred.clone()
            } else if link.touches(case.suspect.other_path()) {
                fallback.clone()
            } else {
                PASS
            }
        };
        let mut retest = Retest {
            gpu_access: (0..3).map(|node| (gpu(node, 0), BOTH_PATHS)).collect(),
            outcomes: case.links().map(|link| (link, outcome(link))).collect(),
            ..Retest::among(with_gpus(cluster(3, 1)))
        };
        change(&mut retest);
        conclude(&retest, case)
    }

    fn blocker_of(case: &GpuCase, change: impl FnOnce(&mut Retest)) -> Option<DrainBlocker> {
        match conclusion_of(case, [SILENCE, SILENCE], change) {
            Conclusion::Confirmed { blocker, .. } => blocker,
            other => panic!("{other:?}"),
        }
    }

    fn set_outcome(retest: &mut Retest, link: Link<PortMemory>, outcome: TestOutcome) {
        retest.outcomes.insert(0, (link, outcome));
    }

    #[test]
    fn a_failure_on_every_path_or_a_wrong_byte_drains() {
        let drains = |paths, access: GpuAccess| {
            let conclusion = conclusion_of(&case(), paths, |retest| {
                retest.gpu_access.insert(gpu(0, 0), access);
            });
            matches!(conclusion, Conclusion::Confirmed { blocker: None, .. })
        };
        let untested = || Err(TestError::Untested("not connected".into()));
        assert!(drains([SILENCE, SILENCE], BOTH_PATHS));
        assert!(drains([SILENCE, untested()], GpuAccess::Ready { path: GpuPath::Peermem, both: false }));
        assert!(drains([untested(), untested()], GpuAccess::RegistrationFailed("EFAULT".into())));
        assert!(drains([PASS, CORRUPT], BOTH_PATHS));
        assert!(!drains([SILENCE, PASS], BOTH_PATHS));
        assert!(!drains([SILENCE, untested()], BOTH_PATHS));
        for access in [
            GpuAccess::Skipped("full".into()),
            GpuAccess::LibraryTooOld("too old".into()),
            GpuAccess::NoSupport("no CUDA".into()),
            GpuAccess::Unfinished("crashed".into()),
            GpuAccess::NotAllocated { visible: 0 },
        ] {
            assert!(!drains([untested(), untested()], access));
        }
        assert_eq!(conclusion_of(&case(), [PASS, PASS], |_| {}), Conclusion::NotReproduced);
    }

    #[test]
    fn a_dead_path_confirms_nothing_about_the_gpu() {
        let dead_path = || Err(TestError::Failed(Fault::SomeQueuePairsSilent));
        for paths in [[dead_path(), dead_path()], [SILENCE, dead_path()]] {
            assert!(matches!(conclusion_of(&case(), paths, |_| {}), Conclusion::Unconfirmed(_)));
        }
    }

    #[test]
    fn a_drop_or_a_flood_at_either_end_only_annotates() {
        for port in [case().suspect.port_ref, case().partner] {
            assert_eq!(blocker_of(&case(), |retest| retest.dropped = [port].into()), Some(LinkJustCameBack));
            assert_eq!(blocker_of(&case(), |retest| retest.flooded = [port].into()), Some(PortFlooded));
        }
    }

    #[test]
    fn a_node_that_never_had_gpudirect_drains_only_if_it_works_on_two_nodes_with_the_same_hardware() {
        let case = case();
        let one_witness = GpuCase { witnesses: vec![gpu(1, 0)], ..case.clone() };
        assert_eq!(blocker_of(&one_witness, |retest| retest.nodes[0].gpus.pairs[0].expected = true), None);
        for blocker in [
            blocker_of(&one_witness, |_| {}),
            blocker_of(&case, |retest| set_outcome(retest, case.witness_link().unwrap(), SILENCE)),
            blocker_of(&case, |retest| retest.nodes[2].gpus.pairs[0].model += 1),
            blocker_of(&case, |retest| retest.nodes[1].ports[0].model += 1),
            blocker_of(&case, |retest| retest.nodes[0].gpus.pairs[0].distance = Distance::Remote),
        ] {
            assert_eq!(blocker, Some(GpuDirectNotExpected));
        }
    }

    #[test]
    fn a_port_that_fails_from_host_memory_too_confirms_nothing_about_the_gpu() {
        let fail_in_host_memory = |retest: &mut Retest| set_outcome(retest, case().host_link(), SILENCE);
        let conclusion = conclusion_of(&case(), [SILENCE, SILENCE], fail_in_host_memory);
        assert!(matches!(conclusion, Conclusion::Unconfirmed(_)), "{conclusion:?}");
    }

    #[test]
    fn each_other_rule_alone_blocks_a_drain() {
        let case = case();
        let congested = Err(TestError::Failed(Fault::FailsUnderLoad));
        let [outbound, inbound] = case.both_directions(case.suspect);
        let fail_witnesses = |retest: &mut Retest| {
            retest.nodes[0].gpus.pairs[0].expected = true;
            set_outcome(retest, case.witness_link().unwrap(), SILENCE);
        };
        for (expected, blocker) in [
            (GpuDirectFailsOnWitnesses, blocker_of(&case, fail_witnesses)),
            (
                PortHeldByUser,
                blocker_of(&case, |retest| retest.disturbances[1] = Some(Disturbance::PortHeld)),
            ),
            (GpuFailureInconsistent, blocker_of(&case, |retest| set_outcome(retest, outbound, PASS))),
            (GpuFailureInconsistent, blocker_of(&case, |retest| set_outcome(retest, inbound, congested))),
            (MayBeSiteWide, blocker_of(&GpuCase { may_drain: false, ..case.clone() }, |_| {})),
        ] {
            assert_eq!(blocker, Some(expected));
        }
    }
}
