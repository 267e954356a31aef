//! The doctor's result, and the three kinds of finding that its rules give.

use fabric_check_contract::settings::Release;
use serde::{Deserialize, Serialize};

use super::offers::Bootstrap;
use super::software::FileIdentity;
use crate::model::finding::{Code, Finding, Owner, Severity};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub findings: Vec<Finding>,
    /// The job's files whose builds should be the same on every node, each with its name.
    pub libraries: Vec<(String, FileIdentity)>,
    /// The libraries' versions and features, for a person to read.
    pub remarks: Vec<String>,
    pub bootstrap: Bootstrap,
    /// The release of the UCX that has answered.
    pub ucx_release: Option<Release>,
    /// The release of the NVSHMEM that the job loads. `degrade` has to do more for a new one.
    pub nvshmem_release: Option<Release>,
}

impl Diagnosis {
    pub fn unfinished() -> Self {
        Self { findings: vec![note("the job's software was not inspected in time")], ..Self::default() }
    }
}

/// The finding refuses the job if the job is certain to fail, and is otherwise a warning.
pub(super) fn fail_if(is_certain: bool, code: Code, message: impl AsRef<str>) -> Finding {
    Finding::new(code, if is_certain { Severity::Fail } else { Severity::Warn }, Owner::Job, message)
}

pub(super) fn warning(code: Code, message: impl AsRef<str>) -> Finding {
    fail_if(false, code, message)
}

/// A note says what was not inspected.
pub(super) fn note(message: impl AsRef<str>) -> Finding {
    Finding::new(Code::NotInspected, Severity::Info, Owner::Unknown, message)
}
