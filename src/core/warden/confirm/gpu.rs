//! The wardens' repeat of a failure in GPU memory.

use fabric_check_contract::fault_label::FaultLabel;
use serde::{Deserialize, Serialize};

use super::{Conclusion, Confirmation};
use crate::model::gpu::GpuAccess;
use crate::model::link::Link;
use crate::model::outcome::{Fault, TestError, fault_of};
use crate::model::port_ref::{PortMemory, PortRef};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuCase {
    pub rail: u8,
    pub subject: PortMemory,
    /// Lends its host memory. On a single node it is the subject's own port.
    pub partner: PortRef,
    /// Like lanes of other nodes, to show that GPUDirect is to be expected.
    pub witnesses: Vec<PortMemory>,
    pub may_drain: bool,
}

impl GpuCase {
    fn control(&self) -> Link<PortMemory> {
        Link { from: self.subject.port_ref, to: self.partner }.in_host_memory()
    }

    fn both_ways(&self, place: PortMemory) -> [Link<PortMemory>; 2] {
        let link = Link { from: place, to: self.partner.host() };
        [link, link.reversed()]
    }

    fn witness_link(&self) -> Option<Link<PortMemory>> {
        Some(Link { from: *self.witnesses.first()?, to: *self.witnesses.get(1)? })
    }

    pub(super) fn links(&self) -> impl Iterator<Item = Link<PortMemory>> {
        let tests = [self.subject, self.subject.other_path()].map(|place| self.both_ways(place));
        tests.into_iter().flatten().chain([self.control()]).chain(self.witness_link())
    }

    pub(super) fn gpus(&self) -> impl Iterator<Item = PortMemory> {
        [self.subject].into_iter().chain(self.witnesses.iter().copied())
    }
}

impl Confirmation {
    pub fn conclude_gpu(&self, case: &GpuCase) -> Conclusion {
        let unconfirmed = |why: &str| Conclusion::Unconfirmed(why.into());
        match self.outcome(case.control()) {
            Ok(_) => {}
            Err(TestError::Untested(why)) => return unconfirmed(&why),
            Err(TestError::Failed(_)) => return unconfirmed("host memory fails too"),
        }
        let both = match self.access.get(&case.subject) {
            Some(GpuAccess::Ready { both, .. }) => *both,
            Some(GpuAccess::Refused(errors)) => {
                let evidence = format!("its memory cannot be registered: {errors}");
                return Conclusion::Confirmed {
                    label: FaultLabel::GpuDirect,
                    evidence,
                    doubt: self.gpu_doubt(case, true),
                };
            }
            Some(
                GpuAccess::Skipped(why)
                | GpuAccess::NoRuntime(why)
                | GpuAccess::NoSupport(why)
                | GpuAccess::Outdated(why)
                | GpuAccess::Unfinished(why),
            ) => {
                return unconfirmed(why);
            }
            Some(GpuAccess::NotAllocated { .. }) | None => {
                return unconfirmed("the warden cannot see this GPU");
            }
        };
        let places = [case.subject, case.subject.other_path()].into_iter().take(1 + usize::from(both));
        let paths: Vec<_> =
            places.map(|place| case.both_ways(place).map(|link| self.outcome(link))).collect();
        let faults = || paths.iter().flatten().filter_map(fault_of);
        let corrupts = paths.iter().any(|ways| ways.iter().all(|way| fault_of(way) == Some(Fault::Corrupt)));
        let untested = paths.iter().flatten().find_map(|outcome| match outcome {
            Err(TestError::Untested(why)) => Some(why),
            _ => None,
        });
        let one_works = paths.iter().any(|ways| ways.iter().all(Result::is_ok));
        match (faults().min(), untested) {
            (Some(fault), _) if fault == Fault::Corrupt || !one_works && untested.is_none() => {
                let fails_always =
                    paths.iter().flatten().all(|way| fault_of(way).is_some_and(Fault::points_at_node));
                let evidence = format!("host memory passes, GPU memory fails: {}", fault.describe());
                Conclusion::Confirmed {
                    label: FaultLabel::GpuDirect,
                    evidence,
                    doubt: self.gpu_doubt(case, corrupts || fails_always),
                }
            }
            (_, Some(why)) => unconfirmed(why),
            (Some(_), None) => unconfirmed("one way of registering its memory works"),
            (None, None) => Conclusion::Cleared,
        }
    }

    fn gpu_doubt(&self, case: &GpuCase, consistent: bool) -> Option<&'static str> {
        let kind = case.subject.pair_kind(&self.nodes);
        let works_on_like_nodes = case.witness_link().is_some_and(|link| self.outcome(link).is_ok())
            && case.witnesses.iter().all(|witness| witness.pair_kind(&self.nodes) == kind);
        let witnesses_fail = case.witness_link().is_some_and(|link| fault_of(&self.outcome(link)).is_some())
            || case.witnesses.iter().any(|it| matches!(self.access.get(it), Some(GpuAccess::Refused(_))));
        let mut nodes = case.gpus().map(|place| place.port_ref.node).chain([case.partner.node]);
        if !works_on_like_nodes && !case.subject.pair(&self.nodes).is_some_and(|lane| lane.expected) {
            Some("GPUDirect is not known to work on this node, or on two like it")
        } else if witnesses_fail {
            Some("GPUDirect fails on its witnesses too")
        } else if let Some(disturbance) = nodes.find_map(|node| self.disturbances[node]) {
            Some(disturbance.describe())
        } else if !consistent {
            Some("it does not fail every time, or only as a congested fabric would")
        } else if !case.may_drain {
            Some("the fault may be shared by many nodes")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{BOTH_PATHS, PASS, SILENCE, cluster, gpu, with_gpus};
    use crate::model::gpu::GpuPath;
    use crate::model::layout::Distance;
    use crate::model::outcome::TestOutcome;
    use crate::warden::confirm::Disturbance;

    const CORRUPT: TestOutcome = Err(TestError::Failed(Fault::Corrupt));

    fn case() -> GpuCase {
        let partner = PortRef { node: 1, port: 0 };
        GpuCase {
            rail: 0,
            subject: gpu(0, 0),
            partner,
            witnesses: vec![gpu(1, 0), gpu(2, 0)],
            may_drain: true,
        }
    }

    /// `first` and `second` are how the subject's two paths fare.
    fn conclude(
        case: &GpuCase,
        [first, second]: [TestOutcome; 2],
        change: impl FnOnce(&mut Confirmation),
    ) -> Conclusion {
        let outcome = |link: Link<PortMemory>| match (
            link.touches(case.subject),
            link.touches(case.subject.other_path()),
        ) {
            (true, _) => (link, first.clone()),
            (_, true) => (link, second.clone()),
            _ => (link, PASS),
        };
        let mut hearing = Confirmation {
            access: (0..3).map(|node| (gpu(node, 0), BOTH_PATHS)).collect(),
            outcomes: case.links().map(outcome).collect(),
            ..Confirmation::among(with_gpus(cluster(3, 1)))
        };
        change(&mut hearing);
        hearing.conclude_gpu(case)
    }

    fn doubt(case: &GpuCase, change: impl FnOnce(&mut Confirmation)) -> &'static str {
        match conclude(case, [SILENCE, SILENCE], change) {
            Conclusion::Confirmed { doubt, .. } => doubt.unwrap_or("none"),
            _ => "not confirmed",
        }
    }

    fn fail(hearing: &mut Confirmation, link: Link<PortMemory>, outcome: TestOutcome) {
        hearing.outcomes.insert(0, (link, outcome));
    }

    #[test]
    fn neither_path_or_a_wrong_byte_leaves_no_doubt() {
        let drains = |paths, access: GpuAccess| {
            let conclusion = conclude(&case(), paths, |it| drop(it.access.insert(gpu(0, 0), access)));
            matches!(conclusion, Conclusion::Confirmed { doubt: None, .. })
        };
        let lost = || Err(TestError::Untested("no ends".into()));
        assert!(drains([SILENCE, SILENCE], BOTH_PATHS));
        assert!(drains([SILENCE, lost()], GpuAccess::Ready { path: GpuPath::Peermem, both: false }));
        assert!(drains([lost(), lost()], GpuAccess::Refused("EFAULT".into())));
        assert!(drains([PASS, CORRUPT], BOTH_PATHS));
        assert!(!drains([SILENCE, PASS], BOTH_PATHS));
        assert!(!drains([SILENCE, lost()], BOTH_PATHS));
        for access in [
            GpuAccess::Skipped("full".into()),
            GpuAccess::Outdated("too old".into()),
            GpuAccess::NoSupport("no CUDA".into()),
            GpuAccess::Unfinished("crashed".into()),
            GpuAccess::NotAllocated { visible: 0 },
        ] {
            assert!(!drains([lost(), lost()], access));
        }
        assert_eq!(conclude(&case(), [PASS, PASS], |_| {}), Conclusion::Cleared);
    }

    #[test]
    fn a_node_that_never_had_gpudirect_is_drained_only_beside_two_like_nodes_that_have() {
        let (case, alone) = (case(), GpuCase { witnesses: vec![gpu(1, 0)], ..case() });
        assert_eq!(doubt(&alone, |it| it.nodes[0].gpus.pairs[0].expected = true), "none");
        for doubt in [
            doubt(&alone, |_| {}),
            doubt(&case, |it| fail(it, case.witness_link().unwrap(), SILENCE)),
            doubt(&case, |it| it.nodes[2].gpus.pairs[0].model += 1),
            doubt(&case, |it| it.nodes[1].ports[0].model += 1),
            doubt(&case, |it| it.nodes[0].gpus.pairs[0].distance = Distance::Remote),
        ] {
            assert!(doubt.contains("not known to work"), "{doubt}");
        }
    }

    #[test]
    fn each_other_rule_alone_forbids_a_drain() {
        let case = case();
        let congested = Err(TestError::Failed(Fault::UnderLoad));
        for (expected, doubt) in [
            (
                "witnesses too",
                doubt(&case, |it| {
                    it.nodes[0].gpus.pairs[0].expected = true;
                    fail(it, case.witness_link().unwrap(), SILENCE);
                }),
            ),
            ("not confirmed", doubt(&case, |it| fail(it, case.control(), SILENCE))),
            ("held the port", doubt(&case, |it| it.disturbances[1] = Some(Disturbance::PortHeld))),
            ("every time", doubt(&case, |it| fail(it, case.both_ways(case.subject)[0], PASS))),
            ("congested", doubt(&case, |it| fail(it, case.both_ways(case.subject)[1], congested))),
            ("shared", doubt(&GpuCase { may_drain: false, ..case.clone() }, |_| {})),
        ] {
            assert!(doubt.contains(expected), "{expected}: {doubt}");
        }
    }
}
