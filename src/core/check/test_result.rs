//! The result of one test of one link.

use smallvec::SmallVec;

use crate::model::link::Link;
use crate::model::outcome::{Fault, TestError, TestOutcome};
use crate::model::port_ref::PortRef;

#[derive(Clone, Debug)]
pub struct TestResult<T = PortRef> {
    pub link: Link<T>,
    pub outcome: TestOutcome,
}

impl<T> TestResult<T> {
    pub fn is_corrupt(&self) -> bool {
        self.outcome == Err(TestError::Failed(Fault::Corrupt))
    }
}

/// Those of one place's tests, in a list of all. A pass leaves two.
pub type Positions = SmallVec<[usize; 2]>;
