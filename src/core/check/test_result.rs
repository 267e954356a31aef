//! The result of one test of one link, and the store that finds results by either end of their link.

use std::fmt::Debug;

use smallvec::SmallVec;

use super::round::maps::ByPortMemory;
use crate::model::link::Link;
use crate::model::node::Node;
use crate::model::outcome::{Fault, TestError, TestOutcome, fault_of};
use crate::model::port_ref::{PortMemory, PortRef};

#[derive(Clone, Debug)]
pub struct TestResult<End = PortRef> {
    pub link: Link<End>,
    pub outcome: TestOutcome,
}

impl<End> TestResult<End> {
    pub fn passed(&self) -> bool {
        self.outcome.is_ok()
    }

    pub fn fault(&self) -> Option<Fault> {
        fault_of(&self.outcome)
    }

    pub fn is_corrupt(&self) -> bool {
        self.fault() == Some(Fault::Corrupt)
    }

    pub fn why_untested(&self) -> Option<&str> {
        match &self.outcome {
            Err(TestError::Untested(why)) => Some(why),
            _ => None,
        }
    }
}

/// Test results in the order of their arrival. The store holds no rule about what they prove.
#[derive(Debug)]
pub(super) struct ResultStore<End: LinkEnd> {
    results: Vec<TestResult<End>>,
    index: End::Index,
    /// How many of `results` have failed or are untested.
    not_passed: usize,
}

impl<End: LinkEnd> Default for ResultStore<End> {
    fn default() -> Self {
        Self { results: Vec::new(), index: End::Index::default(), not_passed: 0 }
    }
}

impl ResultStore<PortRef> {
    pub fn for_ports_of(nodes: &[Node]) -> Self {
        let index = nodes.iter().map(|node| vec![Positions::new(); node.ports.len()]).collect();
        Self { index, ..Self::default() }
    }
}

impl<End: LinkEnd> ResultStore<End> {
    pub fn add(&mut self, result: TestResult<End>) {
        self.not_passed += usize::from(!result.passed());
        for end in result.link.distinct_ends() {
            end.positions_mut(&mut self.index).push(self.results.len());
        }
        self.results.push(result);
    }

    /// Forgets every result except those in which data arrived changed.
    pub fn keep_only_corruption(&mut self) {
        End::clear(&mut self.index);
        self.not_passed = 0;
        for result in std::mem::take(&mut self.results) {
            if result.is_corrupt() {
                self.add(result);
            }
        }
    }

    pub fn has_corruption(&self) -> bool {
        self.results.iter().any(TestResult::is_corrupt)
    }

    /// An empty store counts as all passed.
    pub fn all_passed(&self) -> bool {
        self.not_passed == 0
    }

    pub fn has_tested(&self, end: End) -> bool {
        !end.positions(&self.index).is_empty()
    }

    /// Every test in which `end` sent or received.
    pub fn tests(&self, end: End) -> impl Iterator<Item = &TestResult<End>> + Clone {
        end.positions(&self.index).iter().map(|&position| &self.results[position])
    }

    /// The outcome of every test of `link`, in that direction only.
    pub fn outcomes(&self, link: Link<End>) -> impl Iterator<Item = &TestOutcome> + Clone {
        self.tests(link.from).filter(move |test| test.link == link).map(|test| &test.outcome)
    }
}

/// Where one end's results are in the store. A healthy ring leaves two, which need no allocation.
type Positions = SmallVec<[usize; 2]>;

/// One end of a link, with the index that suits its kind. A step can have 32,768 ports, for which a
/// tree or a hash map would take several times the memory and most of the time.
pub(super) trait LinkEnd: Copy + PartialEq {
    type Index: Debug + Default;

    fn positions(self, index: &Self::Index) -> &[usize];
    fn positions_mut(self, index: &mut Self::Index) -> &mut Positions;
    fn clear(index: &mut Self::Index);
}

/// Every port is tested in host memory, so the index has an entry for each, by node and then by port.
impl LinkEnd for PortRef {
    type Index = Vec<Vec<Positions>>;

    fn positions(self, index: &Self::Index) -> &[usize] {
        &index[self.node][self.port]
    }

    fn positions_mut(self, index: &mut Self::Index) -> &mut Positions {
        &mut index[self.node][self.port]
    }

    fn clear(index: &mut Self::Index) {
        index.iter_mut().flatten().for_each(Positions::clear);
    }
}

/// Most GPUs are tested by one path only, and many steps have none, so entries are made on first use.
impl LinkEnd for PortMemory {
    type Index = ByPortMemory<Positions>;

    fn positions(self, index: &Self::Index) -> &[usize] {
        index.get(&self).map_or(&[], Positions::as_slice)
    }

    fn positions_mut(self, index: &mut Self::Index) -> &mut Positions {
        index.get_or(self, Positions::new)
    }

    fn clear(index: &mut Self::Index) {
        *index = ByPortMemory::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PASS, SILENCE, cluster, gpu};

    const CORRUPT: TestOutcome = Err(TestError::Failed(Fault::Corrupt));

    fn exercise<End: LinkEnd>(mut store: ResultStore<End>, [first, second, third]: [End; 3]) {
        let link = Link { from: first, to: second };
        store.add(TestResult { link, outcome: PASS });
        store.add(TestResult { link: Link { from: third, to: third }, outcome: PASS });
        assert!(store.all_passed());
        assert_eq!(store.tests(third).count(), 1, "a loopback is one test");

        store.add(TestResult { link: link.reversed(), outcome: SILENCE });
        store.add(TestResult { link, outcome: CORRUPT });
        assert_eq!(store.tests(second).count(), 3);
        assert_eq!(store.outcomes(link).collect::<Vec<_>>(), [&PASS, &CORRUPT]);

        store.keep_only_corruption();
        assert_eq!(store.tests(second).map(|test| &test.outcome).collect::<Vec<_>>(), [&CORRUPT]);
        assert!(!store.all_passed() && !store.has_tested(third));
    }

    #[test]
    fn host_and_gpu_results_are_found_by_either_end() {
        exercise(ResultStore::for_ports_of(&cluster(3, 1)), [0, 1, 2].map(|node| PortRef { node, port: 0 }));
        exercise(ResultStore::default(), [gpu(0, 0), gpu(1, 0).port_ref.host(), gpu(2, 0)]);
    }
}
