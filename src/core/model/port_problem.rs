//! Why a port cannot be tested.

use fabric_check_contract::code::Owner;
use serde::{Deserialize, Serialize};

/// Why a port cannot be tested, whatever the state of its link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PortProblem {
    /// The locked-memory limit is too low. The limits are in bytes, and `None` is unlimited.
    Memlock {
        soft: u64,
        hard: Option<u64>,
    },
    BadSetting(AddressError),
    CannotOpen(String),
    /// The kernel has the device, but `/dev/infiniband` lacks its file.
    NoDeviceFile,
    /// The libfabric that the job would load is missing or too old, or lacks the provider.
    NoProvider(String),
    /// The provider is installed, but will not open the device for this process.
    NoAccess(String),
    /// The transport cannot drive the port, or the port has no address.
    Unsupported(String),
    /// The check itself broke, as when a worker dies or resources run out.
    Unfinished(String),
}

/// A setting that chooses a GID or a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
pub enum AddressSetting {
    #[strum(serialize = "traffic.gid_index")]
    SiteGidIndex,
    #[strum(serialize = "traffic.partition")]
    SitePartition,
    #[strum(serialize = "NCCL_IB_GID_INDEX")]
    NcclGidIndex,
    #[strum(serialize = "NCCL_IB_PKEY")]
    NcclPkeyIndex,
    #[strum(serialize = "UCX_IB_GID_INDEX")]
    UcxGidIndex,
    #[strum(serialize = "NVSHMEM_IB_GID_INDEX")]
    NvshmemGidIndex,
    #[strum(serialize = "MORI_IB_GID_INDEX")]
    MoriGidIndex,
}

impl AddressSetting {
    /// The site owns its configuration's keys, and the job owns its variables.
    pub fn owner(self) -> Owner {
        match self {
            Self::SiteGidIndex | Self::SitePartition => Owner::Site,
            Self::NcclGidIndex
            | Self::NcclPkeyIndex
            | Self::UcxGidIndex
            | Self::NvshmemGidIndex
            | Self::MoriGidIndex => Owner::Job,
        }
    }
}

/// A setting asks for a GID or a partition that the port lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum AddressError {
    #[error("{setting} is {index}, an empty GID slot; {usable} would work here")]
    EmptyGidSlot { setting: AddressSetting, index: u32, usable: u32 },
    #[error("{} is {index}, an empty slot of the P_Key table", AddressSetting::NcclPkeyIndex)]
    EmptyPkeySlot { index: usize },
    #[error("{} is {key:#06x}, which this port is not in", AddressSetting::SitePartition)]
    NotInPartition { key: u16 },
}

impl AddressError {
    pub fn setting(self) -> AddressSetting {
        match self {
            Self::EmptyGidSlot { setting, .. } => setting,
            Self::EmptyPkeySlot { .. } => AddressSetting::NcclPkeyIndex,
            Self::NotInPartition { .. } => AddressSetting::SitePartition,
        }
    }
}
