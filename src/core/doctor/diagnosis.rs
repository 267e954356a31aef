//! The doctor's result, and the three kinds of finding that its rules give.

use std::fmt;

use fabric_check_contract::settings::Release;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::needs::LibraryNeeds;
use super::offers::Bootstrap;
use super::software::FileIdentity;
use crate::model::finding::{Code, Finding, Owner, Severity};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub findings: Vec<Finding>,
    /// The job's files whose builds should be the same on every node, each with its name.
    pub libraries: Vec<(String, FileIdentity)>,
    /// The NCCL, RCCL and NVSHMEM that the application will load.
    pub releases: Vec<LoadedRelease>,
    /// The libraries' versions and features, for a person to read.
    pub remarks: Vec<String>,
    pub bootstrap: Bootstrap,
    pub needs: Vec<LibraryNeeds>,
    /// The release of the UCX that has answered.
    pub ucx_release: Option<Release>,
    /// A file in the job's container that chooses NVSHMEM's devices, which `degrade` cannot outrank.
    pub nvshmem_file_in_container: Option<String>,
}

/// A communication library that the application will load.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct LoadedRelease {
    /// `NCCL`, `RCCL` or `NVSHMEM`.
    pub name: String,
    /// The release, such as `2.27.7`. It is null if the file does not say.
    pub release: Option<String>,
    /// The file, after symbolic links. In a container, this is the path inside it.
    pub path: String,
}

impl fmt::Display for LoadedRelease {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let release = self.release.as_ref().map_or(String::new(), |release| format!(" {release}"));
        let folder = self.path.rsplit_once('/').map_or("", |(folder, _)| folder);
        write!(formatter, "{}{release} from {folder}", self.name)
    }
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
