//! What a node knows of its RDMA ports.

use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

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
    InfiniBand { prefix: u64, manager: u16 },
    Ip { base: IpAddr, bits: u8 },
}

impl Network {
    /// InfiniBand's default prefix and link-local addresses are the same on fabrics that never meet.
    pub fn is_anonymous(self) -> bool {
        match self {
            Self::InfiniBand { prefix, .. } => prefix == 0xfe80 << 48,
            Self::Ip { base: IpAddr::V4(base), .. } => base.is_link_local(),
            Self::Ip { base: IpAddr::V6(base), .. } => base.is_unicast_link_local(),
        }
    }
}

/// Why a port cannot be tested, apart from its link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trouble {
    /// In bytes; a hard limit of `None` is unlimited.
    Memlock {
        soft: u64,
        hard: Option<u64>,
    },
    /// A setting asks for a GID or a partition that the port lacks.
    BadSetting(String),
    CannotOpen(String),
    /// The port has no reliable connections, or no address.
    Unsupported(String),
    /// The check itself broke: a lost worker, or resources that ran out.
    Unfinished(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub id: PortId,
    pub pci: Option<String>,
    pub virtual_function: bool,
    /// A rail by the configuration, or by the node's history.
    pub known: bool,
    pub state: LinkState,
    pub network: Option<Network>,
    pub trouble: Option<Trouble>,
}

/// Where a port sits in its node. Like nodes agree on this, and need not agree on device names.
pub type Slot<'a> = (&'a str, u8);

impl Port {
    pub fn new(id: PortId, pci: Option<String>) -> Self {
        let state = LinkState::Unknown;
        Self { id, pci, virtual_function: false, known: false, state, network: None, trouble: None }
    }

    pub fn usable(&self) -> bool {
        self.state == LinkState::Active && self.trouble.is_none()
    }

    pub fn slot(&self) -> Slot<'_> {
        (self.pci.as_deref().unwrap_or(&self.id.device), self.id.number)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// Its leaf switch, where Slurm's topology shows one.
    pub leaf: Option<String>,
    pub ports: Vec<Port>,
}

/// One port of one node, by their positions in the gathered facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Seat {
    pub node: usize,
    pub port: usize,
}

impl Seat {
    pub fn of(self, nodes: &[Node]) -> &Port {
        &nodes[self.node].ports[self.port]
    }
}
