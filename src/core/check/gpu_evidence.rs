//! What transfers in GPU memory have shown.
//!
//! A failure between two GPUs does not say which is at fault. So each is then tried against a partner's
//! host memory, in both directions, beside a control that uses host memory at both ends.

use std::collections::BTreeSet;

use super::round::maps::ByPortMemory;
use super::test_result::{Positions, TestResult};
use crate::model::gpu::{GpuAccess, GpuPath};
use crate::model::link::Link;
use crate::model::outcome::{Fault, TestError, TestOutcome, fault_of};
use crate::model::port_ref::PortMemory;

#[derive(Debug, Default)]
pub struct GpuEvidence {
    /// How many rounds have been spent on GPUs alone.
    pub rounds: usize,
    pub access: ByPortMemory<GpuAccess>,
    tests: Vec<TestResult<PortMemory>>,
    by_place: ByPortMemory<Positions>,
    /// How many of `tests` have not passed.
    misses: usize,
}

/// Of one GPU, registered one way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuPathStatus {
    Works,
    /// It failed against host memory twice, or once with a wrong byte.
    Broken(Fault),
    Undecided,
}

impl GpuEvidence {
    /// Takes a whole round. A failure counts only if host memory did not fail between the same ports,
    /// and a wrong byte unless host memory had one too.
    pub fn record(&mut self, outcomes: &[(Link<PortMemory>, TestOutcome)]) {
        let spoilt = outcomes.iter().filter(|(link, outcome)| link.is_host() && outcome.is_err());
        let spoilt = spoilt.flat_map(|(link, outcome)| {
            [link.port_refs(), link.port_refs().reversed()].map(|it| (it, fault_of(outcome)))
        });
        let spoilt: BTreeSet<_> = spoilt.collect();
        let excuses = |link: Link<PortMemory>, fault| match fault {
            Fault::Corrupt => spoilt.contains(&(link.port_refs(), Some(fault))),
            _ => spoilt.range((link.port_refs(), None)..).next().is_some_and(|it| it.0 == link.port_refs()),
        };
        for (link, outcome) in outcomes.iter().filter(|(link, _)| !link.is_host()).cloned() {
            let outcome = match fault_of(&outcome) {
                Some(fault) if excuses(link, fault) => {
                    Err(TestError::Untested("host memory fails too".into()))
                }
                _ => outcome,
            };
            self.add(TestResult { link, outcome });
        }
    }

    fn add(&mut self, test: TestResult<PortMemory>) {
        self.misses += usize::from(test.outcome.is_err());
        for place in test.link.distinct_ends() {
            self.by_place.get_or(place, Positions::new).push(self.tests.len());
        }
        self.tests.push(test);
    }

    pub fn keep_only_wrong_bytes(&mut self) {
        (self.by_place, self.misses) = Default::default();
        std::mem::take(&mut self.tests)
            .into_iter()
            .filter(TestResult::is_corrupt)
            .for_each(|test| self.add(test));
    }

    /// Every GPU that the job holds has been tested, and has passed every time.
    pub fn has_only_passes(&self) -> bool {
        let is_settled = |(place, access): (PortMemory, &GpuAccess)| match access {
            GpuAccess::Ready { .. } => self.by_place.get(&place).is_some(),
            _ => matches!(access, GpuAccess::NotAllocated { .. }),
        };
        self.misses == 0 && self.access.iter().all(is_settled)
    }

    pub fn tests(&self, place: PortMemory) -> impl Iterator<Item = &TestResult<PortMemory>> + Clone {
        self.by_place.get(&place).into_iter().flatten().map(|&index| &self.tests[index])
    }

    pub fn outcomes(&self, link: Link<PortMemory>) -> impl Iterator<Item = &TestOutcome> + Clone {
        let gpu = if link.from.is_host() { link.to } else { link.from };
        self.tests(gpu).filter(move |test| test.link == link).map(|test| &test.outcome)
    }

    pub fn tests_with_hosts(
        &self,
        place: PortMemory,
    ) -> impl Iterator<Item = &TestResult<PortMemory>> + Clone {
        self.tests(place).filter(move |test| test.link.partner_of(place).is_host())
    }

    pub fn failures_with_gpus(&self, place: PortMemory) -> impl Iterator<Item = (Link<PortMemory>, Fault)> {
        let with_gpus = self.tests(place).filter(move |test| !test.link.partner_of(place).is_host());
        with_gpus.filter_map(|test| Some((test.link, fault_of(&test.outcome)?)))
    }

    pub fn path(&self, place: PortMemory) -> Option<GpuPath> {
        match self.access.get(&place)? {
            GpuAccess::Ready { path, .. } => Some(*path),
            _ => None,
        }
    }

    /// The lane's other place, if both paths register.
    pub fn second(&self, first: PortMemory) -> Option<PortMemory> {
        matches!(self.access.get(&first), Some(GpuAccess::Ready { both: true, .. }))
            .then(|| first.other_path())
    }

    pub fn status(&self, place: PortMemory) -> GpuPathStatus {
        if self.misses == 0 {
            return if self.by_place.get(&place).is_some() {
                GpuPathStatus::Works
            } else {
                GpuPathStatus::Undecided
            };
        }
        let failures = self.tests_with_hosts(place).filter_map(|it| Some((it.link, fault_of(&it.outcome)?)));
        let lasting = failures.filter(|&(link, fault)| {
            fault == Fault::Corrupt || self.outcomes(link).all(|outcome| outcome.is_err())
        });
        let faults: Vec<_> = lasting.map(|failure| failure.1).collect();
        match faults.iter().min() {
            Some(&fault) if fault == Fault::Corrupt || faults.len() > 1 => GpuPathStatus::Broken(fault),
            None if self.tests(place).any(|test| test.outcome.is_ok()) => GpuPathStatus::Works,
            _ => GpuPathStatus::Undecided,
        }
    }

    /// The place through which the lane works.
    pub fn working(&self, first: PortMemory) -> Option<PortMemory> {
        let works =
            |&place: &PortMemory| self.path(place).is_some() && self.status(place) == GpuPathStatus::Works;
        [first].into_iter().chain(self.second(first)).find(works)
    }
}
