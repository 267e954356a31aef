//! A node's condition, as read with no traffic. `None` and an empty list mean unknown.

use std::collections::BTreeMap;

use serde::Serialize;

use super::baseline::{Baseline, Counters};
use crate::topology::pci::Function;
use crate::transport::addressing::Gid;

/// Its ports and GPUs are in the hardware's order.
#[derive(Clone, Debug, Default)]
pub struct NodeReadings {
    pub ports: Vec<PortFacts>,
    pub gpus: Vec<Card>,
    /// The modules that matter to every port or GPU.
    pub modules: Vec<Module>,
    /// InfiniBand cards that have no RDMA device.
    pub idle_cards: Vec<String>,
    /// The ACS control word of each bridge between a GPU and its NIC; zero if it has none.
    pub acs: BTreeMap<String, u16>,
    /// Virtual machines, and CPUs other than x86, need their IOMMU and ACS.
    pub isolates_by_design: bool,
    pub has_direct_dma: bool,
    pub gdrcopy: Option<Gdrcopy>,
    pub now: Baseline,
    pub baseline: Option<Baseline>,
    /// Every card answered in time.
    pub is_complete: bool,
}

/// A NIC or a GPU.
#[derive(Clone, Debug, Default)]
pub struct Card {
    /// As sysfs has it, whatever a topology file says.
    pub function: Option<Function>,
    pub firmware: Option<String>,
    pub driver: Option<Module>,
    /// The type of its IOMMU group.
    pub iommu: Option<String>,
    /// A GPU's window for its peers.
    pub bar_bytes: Option<u64>,
    pub counters: Counters,
}

#[derive(Clone, Debug, Default)]
pub struct PortFacts {
    pub card: Card,
    /// Of a RoCE port's interface.
    pub interface_mtu: Option<u32>,
    pub gids: Vec<Gid>,
    /// The start of an InfiniBand port's P_Key table.
    pub partitions: Vec<u16>,
    pub bond_members_down: Vec<String>,
    pub lacks_device_file: bool,
    pub provider: Option<Provider>,
    pub qos: Qos,
}

impl PortFacts {
    /// RoCE's headers take up to 96 bytes of a frame.
    pub fn mtu(&self) -> Option<u32> {
        let room = self.interface_mtu?.checked_sub(96)?;
        [4096, 2048, 1024, 512, 256].into_iter().find(|&mtu| mtu <= room)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Module {
    pub name: String,
    pub state: ModuleState,
    pub version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ModuleState {
    BuiltIn,
    Loaded,
    Absent,
}

#[derive(Clone, Debug, Serialize)]
pub struct Provider {
    pub name: String,
    /// `None` if the loader would not find it.
    pub path: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Qos {
    /// The priorities that are lossless.
    pub pfc: Option<Vec<u8>>,
    /// Each DSCP's priority.
    pub dscp: BTreeMap<u8, u8>,
    /// The priorities that have no congestion control.
    pub without_ecn: Vec<u8>,
    /// The driver puts this traffic class in place of the job's.
    pub forced_class: Option<u8>,
}

/// The numbers of `gdrdrv` and of its file.
#[derive(Clone, Copy, Debug)]
pub struct Gdrcopy {
    pub driver: u64,
    pub file: Option<u64>,
}

impl NodeReadings {
    pub fn lacks_module(&self, name: &str) -> bool {
        self.modules.iter().any(|module| module.name == name && module.state == ModuleState::Absent)
    }
}
