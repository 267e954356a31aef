//! The name of a port, and the link and network that it is on.

use std::fmt;
use std::mem::Discriminant;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// A port's name within its node. It prints as `mlx5_0`, or as `mlx5_0:2` for a port other than the first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortId {
    pub device: String,
    pub number: u8,
}

impl fmt::Display for PortId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            1 => out.write_str(&self.device),
            number => write!(out, "{}:{number}", self.device),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkState {
    Active,
    /// The link is up, and no subnet manager has configured it.
    Waiting,
    Down,
    /// The node's history lists this port, but the node does not have it.
    Missing,
    Unknown,
}

impl LinkState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Active => "active",
            Self::Waiting => "waiting",
            Self::Down | Self::Missing => "down",
            Self::Unknown => "unknown",
        }
    }

    /// Communication libraries skip an inactive port.
    pub fn is_inactive(self) -> bool {
        matches!(self, Self::Down | Self::Waiting)
    }

    /// Converts an `ibv_port_state`, which is also the number in sysfs.
    pub fn from_code(code: u32) -> Self {
        match code {
            1 => Self::Down,
            2 | 3 => Self::Waiting,
            4 | 5 => Self::Active,
            _ => Self::Unknown,
        }
    }
}

/// Ports on one network should reach each other with no router.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Network {
    InfiniBand {
        prefix: u64,
        /// The subnet manager's LID.
        sm_lid: u16,
    },
    Ip {
        base: IpAddr,
        bits: u8,
    },
    /// The addresses of Slingshot and EFA show no subnets.
    Flat,
}

impl Network {
    /// InfiniBand's default prefix and link-local addresses are the same on fabrics that never meet.
    pub fn is_default_subnet(self) -> bool {
        match self {
            Self::InfiniBand { prefix, .. } => prefix == 0xfe80 << 48,
            Self::Ip { base: IpAddr::V4(base), .. } => base.is_link_local(),
            Self::Ip { base: IpAddr::V6(base), .. } => base.is_unicast_link_local(),
            Self::Flat => true,
        }
    }

    /// Ports of different kinds are never one rail.
    pub fn kind(self) -> Discriminant<Self> {
        std::mem::discriminant(&self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LinkLayer {
    Unknown,
    Ethernet,
    Efa,
    Slingshot,
    InfiniBand,
}
