//! Findings: their stable codes, owners and remedies.

pub use fabric_check_contract::code::{Code, Owner, Severity};
use serde::{Deserialize, Serialize};

use super::fabric::PortId;
use crate::wording::printable;

/// The kind of thing that a warden is asked to confirm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    Failure,
    Speed,
    Errors,
    Loss,
    Mtu,
    SharedSubnet,
    /// What an inspection has found.
    Setting,
}

/// One thing that is wrong or went unchecked. The findings give the verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub owner: Owner,
    pub node: Option<String>,
    /// A host list, in place of `node`, for a finding that several share.
    pub nodes: Option<String>,
    pub rail: Option<usize>,
    pub device: Option<String>,
    pub port: Option<u8>,
    /// The PCI address of the GPU, where the finding is about its memory.
    pub gpu: Option<String>,
    pub message: String,
    pub remedy: String,
    /// What the node's inspection offers as the cause.
    pub why: Option<String>,
    /// What the node's warden did about it, or why it did nothing.
    pub done: Option<String>,
}

impl Finding {
    pub fn new(code: Code, severity: Severity, owner: Owner, message: impl AsRef<str>) -> Self {
        Self {
            code,
            severity,
            owner,
            node: None,
            nodes: None,
            rail: None,
            device: None,
            port: None,
            gpu: None,
            message: printable(message.as_ref()),
            remedy: code.remedy().into(),
            why: None,
            done: None,
        }
    }

    /// For a code that says that something went unchecked.
    pub fn unchecked(code: Code, message: impl AsRef<str>) -> Self {
        let owner = if code == Code::BadConfiguration { Owner::Site } else { Owner::Unknown };
        Self::new(code, Severity::Warn, owner, message)
    }

    pub fn on(self, node: &str) -> Self {
        Self { node: Some(printable(node)), ..self }
    }

    pub fn fault_kind(&self) -> FaultKind {
        match self.code {
            Code::RailSlow | Code::BandwidthBelowFloor | Code::LatencyAboveLimit => FaultKind::Speed,
            Code::PortErrors => FaultKind::Errors,
            Code::RailLossy if self.severity != Severity::Fail => FaultKind::Loss,
            Code::MtuMismatch => FaultKind::Mtu,
            Code::SharedSubnet => FaultKind::SharedSubnet,
            _ => FaultKind::Failure,
        }
    }

    /// The message, after its port if it has one.
    pub fn message_with_port(&self) -> String {
        self.port_id().map_or_else(|| self.message.clone(), |port| format!("{port}: {}", self.message))
    }

    pub fn port_id(&self) -> Option<PortId> {
        Some(PortId { device: self.device.clone()?, number: self.port? })
    }

    pub fn hosts(&self) -> Option<&str> {
        self.node.as_deref().or(self.nodes.as_deref())
    }

    pub fn with_remedy(self, remedy: &str) -> Self {
        Self { remedy: printable(remedy), ..self }
    }

    /// `silence` is the site's list of codes.
    pub fn is_silenced(&self, silence: &[Code]) -> bool {
        self.severity != Severity::Fail && silence.contains(&self.code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_never_silenced() {
        let silenced = |severity| {
            Finding::new(Code::RailLossy, severity, Owner::Fabric, "").is_silenced(&[Code::RailLossy])
        };
        assert_eq!([Severity::Info, Severity::Warn, Severity::Fail].map(silenced), [true, true, false]);
    }
}
