//! What a node knows of its RDMA ports.

use std::fmt;
use std::mem::Discriminant;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::usage::Usage;
use crate::pure::topology::Role;
use crate::pure::transport::Transport;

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
    /// The node's history has this port, and the node does not.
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

    /// No library takes such a port.
    pub fn is_inactive(self) -> bool {
        matches!(self, Self::Down | Self::Waiting)
    }

    /// From the number that both verbs and sysfs give.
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
        manager: u16,
    },
    Ip {
        base: IpAddr,
        bits: u8,
    },
    /// Slingshot or EFA, whose addresses show no subnets.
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

/// Why a port cannot be tested, apart from its link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PortProblem {
    /// In bytes; a hard limit of `None` is unlimited.
    Memlock {
        soft: u64,
        hard: Option<u64>,
    },
    /// A setting asks for a GID or a partition that the port lacks.
    BadSetting(String),
    CannotOpen(String),
    /// The kernel has the device, and `/dev/infiniband` lacks its file.
    NoDeviceFile,
    /// The libfabric that the environment leads to is missing or too old, or lacks the provider.
    NoProvider(String),
    /// The provider is there, and will not open the device for this process.
    NoAccess(String),
    /// Its transport cannot drive it, or it has no address.
    Unsupported(String),
    /// The check itself broke: a lost worker, or resources that ran out.
    Unfinished(String),
}

/// One port of a NIC, as its node offers it for a check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub id: PortId,
    /// Of a card that is gone, and whose name the kernel has given to another.
    #[serde(skip)]
    pub former_name: Option<String>,
    pub pci: Option<String>,
    pub virtual_function: bool,
    pub role: Role,
    pub usage: Usage,
    /// NCCL would take it, so NCCL's GID and partition hold for it.
    pub follows_nccl: bool,
    /// How many rails come before it on the node and are left out by the job's lists.
    pub unselected_before: usize,
    pub transport: Transport,
    /// The card's PCI vendor and device.
    pub model: u32,
    /// The gigabits a second that its link and its PCIe path can carry.
    pub capacity: Option<f32>,
    /// A rail by the configuration, or by the node's history.
    pub expected: bool,
    /// It has carried a check, and the history does not say that it was a rail then.
    #[serde(skip)]
    pub role_in_history_unknown: bool,
    pub state: LinkState,
    pub network: Option<Network>,
    /// In bytes.
    pub mtu: Option<u16>,
    /// Its interface answers ARP for the node's other addresses, as Linux does by default.
    pub answers_arp_for_others: bool,
    pub problem: Option<PortProblem>,
}

/// Where a port sits in its node. Like nodes agree on this, and need not agree on device names.
pub type Slot<'a> = (&'a str, u8);

impl Port {
    pub fn new(id: PortId, pci: Option<String>) -> Self {
        Self {
            id,
            former_name: None,
            pci,
            virtual_function: false,
            role: Role::Rail,
            usage: Usage::Rail,
            follows_nccl: true,
            unselected_before: 0,
            transport: Transport::Verbs,
            model: 0,
            capacity: None,
            expected: false,
            role_in_history_unknown: false,
            state: LinkState::Unknown,
            network: None,
            mtu: None,
            answers_arp_for_others: false,
            problem: None,
        }
    }

    pub fn usable(&self) -> bool {
        self.state == LinkState::Active && self.problem.is_none()
    }

    /// The job cannot do without it, so it fails even if it works on no node.
    pub fn is_needed(&self) -> bool {
        self.expected || self.usage >= Usage::Rail
    }

    /// What a job's list would call its device.
    pub fn listed_name(&self) -> &str {
        self.former_name.as_ref().unwrap_or(&self.id.device)
    }

    pub fn slot(&self) -> Slot<'_> {
        (self.pci.as_deref().unwrap_or(&self.id.device), self.id.number)
    }
}
