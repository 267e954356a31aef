//! The libraries that have a list of devices, and their releases.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Looks up one of the job's settings.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    Nccl,
    Ucx,
    Nvshmem,
    Mori,
}

/// The major, minor and patch numbers of a library's release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Release(pub u32, pub u32, pub u32);

impl Library {
    pub const ALL: [Self; 4] = [Self::Nccl, Self::Ucx, Self::Nvshmem, Self::Mori];

    /// The library that has a setting of this name.
    pub fn of_setting(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|library| name.starts_with(library.prefix()))
    }

    /// The variable that holds its list of devices.
    pub fn variable(self) -> &'static str {
        match self {
            Self::Nccl => "NCCL_IB_HCA",
            Self::Ucx => "UCX_NET_DEVICES",
            Self::Nvshmem => "NVSHMEM_HCA_LIST",
            Self::Mori => "MORI_RDMA_DEVICES",
        }
    }

    /// The start of the names of all the library's variables.
    pub fn prefix(self) -> &'static str {
        self.variable().split_inclusive('_').next().unwrap_or_default()
    }

    pub fn name(self) -> &'static str {
        self.prefix().trim_end_matches('_')
    }
}

impl Release {
    pub const OLDEST: Self = Self(0, 0, 0);
    pub const NEWEST: Self = Self(u32::MAX, 0, 0);

    /// Reads `2.27.7` or `1.22`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split('.').map(|number| number.parse().ok());
        Some(Self(numbers.next()??, numbers.next()??, numbers.next().flatten().unwrap_or(0)))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(major, minor, 0) => write!(out, "{major}.{minor}"),
            Self(major, minor, patch) => write!(out, "{major}.{minor}.{patch}"),
        }
    }
}
