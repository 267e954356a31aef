//! Findings: their stable codes, owners and remedies.

use serde::{Deserialize, Serialize};

use super::node::port::PortId;
use super::text::printable;
use crate::settings::catalogue::{self, Entry};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    RailUnreachable,
    PayloadCorrupt,
    PathMtu,
    RailLossy,
    NoSharedPartition,
    PairUnreachable,
    RailUnstable,
    PortDown,
    PortMissing,
    PortInactive,
    PortFlapping,
    PortErrors,
    MtuMismatch,
    SharedSubnet,
    PortUnproven,
    PortUnsupported,
    NoWorkingPort,
    MemlockLimit,
    AddressSetting,
    DeviceUnusable,
    GpudirectUnavailable,
    GpudirectFailed,
    GpuPayloadCorrupt,
    GpudirectPathBroken,
    GpudirectRuledOut,
    GpuSkipped,
    RailSlow,
    BandwidthBelowFloor,
    LatencyAboveLimit,
    RailCrossed,
    FabricRailOnly,
    FabricPartial,
    UpkeepFailed,
    TopologySetting,
    LinkRateLow,
    BondDegraded,
    PcieDegraded,
    PcieErrors,
    AcsRedirect,
    IommuTranslating,
    GpuBarSmall,
    FirmwareOld,
    FirmwareDiffers,
    DriverDiffers,
    DriverMissing,
    DeviceMisnamed,
    ProviderMissing,
    QosMismatch,
    CongestionControlOff,
    GdrcopyDevice,
    CommandNotFound,
    LibraryMissing,
    SymbolMissing,
    LibrariesMixed,
    LibrariesDiffer,
    LibraryCrashed,
    LibraryHung,
    LibfabricProviderMissing,
    LibfabricProviderUnusable,
    LibfabricNoGpuMemory,
    LibfabricTooOld,
    UcxNoTransport,
    UcxNoGpuMemory,
    UcxFailover,
    DeviceSelection,
    PluginMissing,
    PluginBroken,
    IbgdaUnready,
    PmiMismatch,
    GpuBinding,
    ShmUnusable,
    NotInspected,
    NoRdmaDevice,
    NotChecked,
    TransportMissing,
    NodeSilent,
    CheckUnfinished,
    BadConfiguration,
    Interrupted,
}

impl Code {
    /// A test holds the codes and the catalogue to one order.
    fn entry(self) -> &'static Entry {
        &catalogue::entries()[self as usize]
    }

    /// Whether the finding says that something could not be checked, rather than what a check showed.
    pub fn is_unchecked(self) -> bool {
        self.entry().is_unchecked
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warn,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Node,
    Job,
    Fabric,
    Site,
    Unknown,
}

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
            remedy: code.entry().remedy.into(),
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
    pub fn is_silenced(&self, silence: &[String]) -> bool {
        self.severity != Severity::Fail && silence.iter().any(|code| code == self.code.entry().code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_exactly_the_codes() {
        let error = serde_json::from_str::<Code>("\"?\"").unwrap_err().to_string();
        let codes: Vec<_> = error.split('`').skip(3).step_by(2).collect();
        assert_eq!(catalogue::entries().iter().map(|entry| entry.code).collect::<Vec<_>>(), codes);
    }

    #[test]
    fn a_failure_is_never_silenced() {
        let silenced = |severity| {
            Finding::new(Code::RailLossy, severity, Owner::Fabric, "").is_silenced(&["rail-lossy".into()])
        };
        assert_eq!([Severity::Info, Severity::Warn, Severity::Fail].map(silenced), [true, true, false]);
    }
}
