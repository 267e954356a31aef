//! What a node knows of its RDMA ports.

use serde::{Deserialize, Serialize};

use super::fabric::{LinkState, Network, PortId};
use super::layout::Role;
use super::port_problem::PortProblem;
use super::transport::Transport;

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

/// How sure it is that the job needs a port. The least comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Usage {
    /// It has no link, and is taken as never cabled unless it is a rail on like nodes.
    Idle,
    /// It may serve another network: a doubtful rail, a port that a prefix or a `^` sweeps in, or a named device
    /// without a link.
    Possible,
    Rail,
    /// One of the job's lists has its whole name.
    Named,
}
