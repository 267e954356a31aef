//! What transfers in GPU memory have shown.
//!
//! A failure between two GPUs does not say which is at fault. So each is then tested against a partner's
//! host memory, in both directions, beside a control that uses host memory at both ends.
//!
//! A GPU's memory can be registered with its NIC by two paths, such as dma-buf and peer memory. Each path
//! is a [`PortMemory`] of its own, and the preferred one is the path that the job would take.

use std::collections::BTreeSet;

use super::round::maps::ByPortMemory;
use super::test_result::{ResultStore, TestResult};
use crate::model::gpu::{GpuAccess, GpuPath};
use crate::model::link::Link;
use crate::model::outcome::{Fault, TestError, TestOutcome, as_test_of_gpu_memory, fault_of};
use crate::model::port_ref::PortMemory;

#[derive(Debug, Default)]
pub struct GpuEvidence {
    /// How many rounds have been spent on GPUs alone.
    pub rounds: usize,
    pub access: ByPortMemory<GpuAccess>,
    results: ResultStore<PortMemory>,
}

/// What is known of one GPU, registered by one path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuPathStatus {
    Works,
    /// The path failed against host memory twice, or once with corrupt data.
    Broken(Fault),
    Undecided,
}

impl GpuEvidence {
    /// Takes a whole round, with its tests in host memory. A GPU's failure counts only if host memory
    /// does not explain it.
    pub fn record(&mut self, outcomes: &[(Link<PortMemory>, TestOutcome)]) {
        let host_failures = HostFailures::among(outcomes);
        for &(link, ref outcome) in outcomes.iter().filter(|(link, _)| !link.is_host()) {
            let outcome = match fault_of(outcome) {
                Some(fault) if host_failures.explain(link.port_refs(), fault) => {
                    Err(TestError::Untested("host memory fails too".into()))
                }
                _ => as_test_of_gpu_memory(outcome.clone()),
            };
            self.results.add(TestResult { link, outcome });
        }
    }

    pub(super) fn keep_only_corruption(&mut self) {
        self.results.keep_only_corruption();
    }

    pub(super) fn has_corruption(&self) -> bool {
        self.results.has_corruption()
    }

    /// Whether every GPU that the job holds has been tested, and has passed every time.
    pub fn has_only_passes(&self) -> bool {
        self.results.all_passed()
            && self.access.iter().all(|(gpu, access)| match access {
                GpuAccess::Ready { .. } => self.results.has_tested(gpu),
                _ => matches!(access, GpuAccess::NotAllocated { .. }),
            })
    }

    pub fn tests(&self, gpu: PortMemory) -> impl Iterator<Item = &TestResult<PortMemory>> + Clone {
        self.results.tests(gpu)
    }

    /// The outcome of every test of `link`, in that direction only.
    pub fn outcomes(&self, link: Link<PortMemory>) -> impl Iterator<Item = &TestOutcome> + Clone {
        self.results.outcomes(link)
    }

    pub fn failure_count(&self, link: Link<PortMemory>) -> usize {
        self.outcomes(link).filter_map(fault_of).count()
    }

    /// The GPU's tests against a partner's host memory.
    pub fn tests_with_hosts(&self, gpu: PortMemory) -> impl Iterator<Item = &TestResult<PortMemory>> {
        self.tests(gpu).filter(move |test| test.link.partner_of(gpu).is_host())
    }

    pub fn failures_with_hosts(&self, gpu: PortMemory) -> impl Iterator<Item = (Link<PortMemory>, Fault)> {
        self.tests_with_hosts(gpu).filter_map(|test| Some((test.link, test.fault()?)))
    }

    pub fn failures_with_gpus(&self, gpu: PortMemory) -> impl Iterator<Item = (Link<PortMemory>, Fault)> {
        let with_gpus = self.tests(gpu).filter(move |test| !test.link.partner_of(gpu).is_host());
        with_gpus.filter_map(|test| Some((test.link, test.fault()?)))
    }

    /// The path by which this memory is registered, if it is.
    pub fn path(&self, gpu: PortMemory) -> Option<GpuPath> {
        match self.access.get(&gpu)? {
            GpuAccess::Ready { path, .. } => Some(*path),
            _ => None,
        }
    }

    /// The same GPU by its other path, if both paths register.
    pub fn fallback(&self, preferred: PortMemory) -> Option<PortMemory> {
        matches!(self.access.get(&preferred), Some(GpuAccess::Ready { both: true, .. }))
            .then(|| preferred.other_path())
    }

    pub fn status(&self, gpu: PortMemory) -> GpuPathStatus {
        if self.results.all_passed() {
            return if self.results.has_tested(gpu) {
                GpuPathStatus::Works
            } else {
                GpuPathStatus::Undecided
            };
        }
        let lasting_faults: Vec<_> = self
            .failures_with_hosts(gpu)
            .filter(|&(link, fault)| fault == Fault::Corrupt || self.outcomes(link).all(Result::is_err))
            .map(|(_, fault)| fault)
            .collect();
        match lasting_faults.iter().min() {
            Some(&fault) if fault == Fault::Corrupt || lasting_faults.len() > 1 => {
                GpuPathStatus::Broken(fault)
            }
            None if self.tests(gpu).any(TestResult::passed) => GpuPathStatus::Works,
            _ => GpuPathStatus::Undecided,
        }
    }

    pub fn is_broken(&self, gpu: PortMemory) -> bool {
        matches!(self.status(gpu), GpuPathStatus::Broken(_))
    }

    /// The GPU by the first of its paths that works.
    pub fn working(&self, preferred: PortMemory) -> Option<PortMemory> {
        let mut paths = [preferred].into_iter().chain(self.fallback(preferred));
        paths.find(|&gpu| self.path(gpu).is_some() && self.status(gpu) == GpuPathStatus::Works)
    }

    /// Whether both GPUs of a link have passed against host memory, so that neither explains its failure.
    pub fn both_pass_with_hosts(&self, link: Link<PortMemory>) -> bool {
        [link.from, link.to].into_iter().all(|gpu| {
            self.status(gpu) == GpuPathStatus::Works && self.tests_with_hosts(gpu).any(TestResult::passed)
        })
    }
}

/// The links of one round that did not pass in host memory. Each is held in both directions.
#[derive(Default)]
struct HostFailures {
    not_passed: BTreeSet<Link>,
    corrupt: BTreeSet<Link>,
}

impl HostFailures {
    fn among(outcomes: &[(Link<PortMemory>, TestOutcome)]) -> Self {
        let mut failures = Self::default();
        for (link, outcome) in outcomes.iter().filter(|(link, outcome)| link.is_host() && outcome.is_err()) {
            let both_ways = [link.port_refs(), link.port_refs().reversed()];
            failures.not_passed.extend(both_ways);
            if fault_of(outcome) == Some(Fault::Corrupt) {
                failures.corrupt.extend(both_ways);
            }
        }
        failures
    }

    /// Corrupt data in GPU memory is explained only by corrupt data in host memory.
    fn explain(&self, link: Link, gpu_fault: Fault) -> bool {
        match gpu_fault {
            Fault::Corrupt => self.corrupt.contains(&link),
            _ => self.not_passed.contains(&link),
        }
    }
}
