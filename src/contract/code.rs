//! The stable codes of findings, and the severities and owners that they can have.

use serde::{Deserialize, Serialize};

use crate::catalogue::{self, Entry};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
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
    pub fn remedy(self) -> &'static str {
        self.entry().remedy
    }

    fn entry(self) -> &'static Entry {
        &catalogue::entries()[self as usize]
    }

    /// Whether the finding says that something could not be checked, rather than what a check showed.
    pub fn is_unchecked(self) -> bool {
        self.entry().is_unchecked
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Info,
    Warn,
    Fail,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Owner {
    Node,
    Job,
    Fabric,
    Site,
    Unknown,
}
