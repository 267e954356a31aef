//! How a port or a node has fared, in one word.

use super::nodes::{RailReport, Status};
use crate::model::finding::{Code, Finding, Severity};

/// The worst mark sorts first. The name of each variant is also its class in `page.css`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum Mark {
    Fail,
    GpuFail,
    DeadPath,
    Skipped,
    Warn,
    Recovered,
    HostOnly,
    Pass,
    Absent,
}

impl Mark {
    pub const LEGEND_ORDER: [Self; 9] = [
        Self::Pass,
        Self::HostOnly,
        Self::Recovered,
        Self::Warn,
        Self::Skipped,
        Self::DeadPath,
        Self::GpuFail,
        Self::Fail,
        Self::Absent,
    ];

    pub fn is_failure(self) -> bool {
        self <= Self::DeadPath
    }

    pub fn is_fault(self) -> bool {
        self.is_failure() || self == Self::Warn
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Fail => "FAIL",
            Self::GpuFail => "GPU!",
            Self::DeadPath => "PATH",
            Self::Skipped => "?",
            Self::Recovered => "was",
            Self::Warn => "warn",
            Self::HostOnly => "host",
            Self::Pass => "ok",
            Self::Absent => "-",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Fail => "failed",
            Self::GpuFail => "failed in GPU memory",
            Self::DeadPath => "works, but a path to it is dead",
            Self::Skipped => "not checked",
            Self::Recovered => "failed in an earlier report, and has passed since",
            Self::Warn => "passed with a warning",
            Self::HostOnly => "passed in host memory, its GPU not checked",
            Self::Pass => "passed",
            Self::Absent => "no port, or no finding",
        }
    }

    pub fn of_rail(rail: &RailReport) -> Self {
        match (rail.host.status, rail.gpu.result.status) {
            (Status::Fail, _) => Self::Fail,
            (_, Status::Fail) => Self::GpuFail,
            (Status::Skipped, _) => Self::Skipped,
            (_, Status::Skipped) if rail.gpu.pci.is_some() => Self::HostOnly,
            _ => Self::Pass,
        }
    }

    pub fn of_finding(finding: &Finding) -> Self {
        if finding.code.is_unchecked() && finding.gpu.is_none() {
            return Self::Skipped;
        }
        match finding.severity {
            Severity::Fail if finding.gpu.is_some() => Self::GpuFail,
            Severity::Fail if finding.code == Code::PathDead => Self::DeadPath,
            Severity::Fail => Self::Fail,
            Severity::Warn => Self::Warn,
            Severity::Info => Self::Absent,
        }
    }
}
