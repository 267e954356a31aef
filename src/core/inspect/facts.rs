//! A node's settings and counters, as read with no traffic. `None` and an empty list mean unknown.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::baseline::{Baseline, Counters, LIFETIME, SCHEMA};
use crate::model::cable::PortCable;
use crate::topology::pci::PciFunction;
use crate::transport::gid::Gid;

/// RoCE's headers take up to this many bytes of a frame.
const ROCE_HEADER_BYTES: u32 = 96;
/// RoCE takes this DSCP by convention.
const USUAL_DSCP: u8 = 26;

/// The ports and GPUs are in the hardware's order.
#[derive(Clone, Debug, Default)]
pub struct NodeReadings {
    pub ports: Vec<PortFacts>,
    pub gpus: Vec<Card>,
    /// The kernel modules that matter to every port or GPU.
    pub modules: Vec<Module>,
    /// The PCI addresses of the InfiniBand cards that have no RDMA device.
    pub cards_without_rdma_device: Vec<String>,
    /// The ACS control register of each bridge between a GPU and its NIC, or zero if the bridge has none.
    pub acs: BTreeMap<String, u16>,
    /// Virtual machines, and CPUs other than x86, need their IOMMU and ACS.
    pub needs_iommu_and_acs: bool,
    /// The node has ConnectX-8's direct DMA path to its GPUs.
    pub has_direct_dma: bool,
    pub gdrcopy: Option<Gdrcopy>,
    /// The counters as they are at this reading.
    pub now: Baseline,
    /// The counters as they were last saved.
    pub baseline: Option<Baseline>,
    /// Every card answered in time.
    pub is_complete: bool,
}

/// A NIC or a GPU.
#[derive(Clone, Debug, Default)]
pub struct Card {
    /// The function as sysfs shows it, whatever a topology file says.
    pub function: Option<PciFunction>,
    pub firmware: Option<String>,
    pub driver: Option<Module>,
    /// The type of the card's IOMMU group.
    pub iommu: Option<String>,
    /// The size of the BAR through which NICs reach a GPU's memory.
    pub bar_bytes: Option<u64>,
    pub counters: Counters,
    /// The kernel lists this GPU, which no longer answers on the bus.
    pub is_lost: bool,
}

#[derive(Clone, Debug, Default)]
pub struct PortFacts {
    pub card: Card,
    /// The MTU of a RoCE port's network interface.
    pub interface_mtu: Option<u32>,
    pub gids: Vec<Gid>,
    /// The start of an InfiniBand port's P_Key table.
    pub pkeys: Vec<u16>,
    pub bond_members_down: Vec<String>,
    pub lacks_device_file: bool,
    pub provider: Option<Provider>,
    pub qos: Qos,
    pub cable: PortCable,
}

impl PortFacts {
    /// Gives the largest RDMA MTU that fits the interface's.
    pub fn mtu(&self) -> Option<u32> {
        let room = self.interface_mtu?.checked_sub(ROCE_HEADER_BYTES)?;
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

/// A libibverbs provider.
#[derive(Clone, Debug, Serialize)]
pub struct Provider {
    pub name: String,
    /// This is `None` if the loader would not find the provider.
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

/// The part of [`Qos`] on which rails of one kind should agree. `Off` sorts last, so it wins a tie for the commonest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PfcSetup {
    On { priorities: Vec<u8>, dscp: Option<u8> },
    Off,
}

impl fmt::Display for PfcSetup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::On { priorities, dscp } = self else { return f.write_str("no PFC") };
        let priorities: Vec<_> = priorities.iter().map(u8::to_string).collect();
        write!(f, "PFC on priority {}", priorities.join(","))?;
        dscp.map_or(Ok(()), |dscp| write!(f, " for DSCP {dscp}"))
    }
}

impl Qos {
    pub fn pfc_setup(&self) -> Option<PfcSetup> {
        let priorities = self.pfc.clone()?;
        Some(if priorities.is_empty() {
            PfcSetup::Off
        } else {
            PfcSetup::On { priorities, dscp: self.lossless_dscp() }
        })
    }

    pub(super) fn is_lossless(&self, dscp: u8) -> bool {
        self.dscp.get(&dscp).zip(self.pfc.as_ref()).is_some_and(|(priority, pfc)| pfc.contains(priority))
    }

    pub(super) fn lossless_dscp(&self) -> Option<u8> {
        [USUAL_DSCP].iter().chain(self.dscp.keys()).copied().find(|&dscp| self.is_lossless(dscp))
    }
}

/// The major numbers of the `gdrdrv` driver and of `/dev/gdrdrv`.
#[derive(Clone, Copy, Debug)]
pub struct Gdrcopy {
    pub driver: u64,
    pub file: Option<u64>,
}

impl NodeReadings {
    pub fn lacks_module(&self, name: &str) -> bool {
        self.modules.iter().any(|module| module.name == name && module.state == ModuleState::Absent)
    }

    /// Gives the saved baseline with its age in seconds, if it is of this boot.
    pub fn valid_baseline(&self) -> Option<(&Baseline, u64)> {
        let saved =
            self.baseline.as_ref().filter(|saved| saved.schema == SCHEMA && saved.boot == self.now.boot)?;
        Some((saved, self.now.at.checked_sub(saved.at)?))
    }

    /// A file that a later version wrote is left as it is.
    pub fn needs_new_baseline(&self) -> bool {
        self.is_complete
            && self.now.counters.values().any(|counters| !counters.is_empty())
            && self.baseline.as_ref().is_none_or(|saved| saved.schema <= SCHEMA)
            && self.valid_baseline().is_none_or(|(_, age)| age >= LIFETIME)
    }
}
