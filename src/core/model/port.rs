//! What a node knows of its RDMA ports.

use fabric_check_contract::settings::Library;
use serde::{Deserialize, Serialize};

use super::fabric::{LinkState, Network, PortId};
use super::gpu::GpuPath;
use super::layout::Role;
use super::port_problem::PortProblem;
use super::transport::Transport;

/// One port of a NIC, as its node describes it to the step's other nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub id: PortId,
    /// The device name that a missing card had, if the kernel has given that name to another card.
    #[serde(skip)]
    pub former_name: Option<String>,
    pub pci: Option<String>,
    pub virtual_function: bool,
    pub role: Role,
    pub usage: Usage,
    /// NCCL would use this port, so NCCL's InfiniBand settings apply to it.
    pub follows_nccl: bool,
    /// The library whose variables choose this port's RoCE GID, if the job sets any.
    #[serde(skip)]
    pub gid_library: Option<Library>,
    /// The job would reach GPU memory through the NIC's data direct function.
    pub data_direct: bool,
    /// How many of the rails before this port the job's device lists leave out.
    pub unselected_before: usize,
    pub transport: Transport,
    /// The card's PCI vendor and device IDs.
    pub model: u32,
    /// The Gb/s that the link and the PCIe path can carry.
    pub capacity: Option<f32>,
    /// The configuration or the node's history says that this port is a rail, which should work.
    pub expected: bool,
    /// The port has carried a check, but the history does not say whether it was a rail then.
    #[serde(skip)]
    pub role_in_history_unknown: bool,
    pub state: LinkState,
    pub network: Option<Network>,
    /// The MTU is in bytes.
    pub mtu: Option<u16>,
    /// The port's network interface answers ARP for the node's other addresses, as Linux does by default.
    pub answers_arp_for_others: bool,
    pub problem: Option<PortProblem>,
}

/// A port's PCI address, or its device name if it has none, and its number. Nodes with the same hardware
/// have the same slots, even if their device names differ.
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
            gid_library: None,
            data_direct: false,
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

    pub fn is_usable(&self) -> bool {
        self.state == LinkState::Active && self.problem.is_none()
    }

    /// Whether the job cannot do without this port, so that it fails the check even if it works on no node.
    pub fn is_needed(&self) -> bool {
        self.expected || self.usage >= Usage::Rail
    }

    /// The ways to register GPU memory, in the order in which a job would try them.
    pub fn gpu_paths(&self, preferred: GpuPath) -> Vec<GpuPath> {
        let data_direct = self.data_direct.then_some(GpuPath::DataDirect);
        data_direct.into_iter().chain(self.transport.gpu_paths(preferred).iter().copied()).collect()
    }

    /// The name that a job's device list would use for this port's device.
    pub fn listed_name(&self) -> &str {
        self.former_name.as_ref().unwrap_or(&self.id.device)
    }

    pub fn slot(&self) -> Slot<'_> {
        (self.pci.as_deref().unwrap_or(&self.id.device), self.id.number)
    }
}

/// How certain it is that the job needs a port. The least certain sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Usage {
    /// The port has no link. It counts as never cabled, unless it is a rail on nodes with the same hardware.
    Uncabled,
    /// The port may serve another network. It is only assumed to be a rail, or a device list selects it only
    /// by a prefix or a `^`, or a list names its device and it has no link.
    Possible,
    Rail,
    /// One of the job's device lists has the port's whole name.
    Named,
}
