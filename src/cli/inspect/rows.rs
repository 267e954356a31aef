//! What `inspect` shows, in the shape of its JSON.

use fabric_check_core::inspect::InspectInput;
use fabric_check_core::inspect::baseline::Counters;
use fabric_check_core::inspect::facts::{Card, Module, Provider, Qos};
use fabric_check_core::model::cable::{Cable, PortIdentity};
use fabric_check_core::model::fabric::{LinkLayer, LinkState, PortId};
use fabric_check_core::model::layout::{Distance, Role, Vendor};
use fabric_check_core::topology::capacity;
use serde::Serialize;

use crate::cli::standalone::Findings;

#[derive(Serialize)]
pub struct Inspection {
    #[serde(flatten)]
    pub findings: Findings,
    pub ports: Vec<PortRow>,
    pub gpus: Vec<GpuRow>,
    pub modules: Vec<Module>,
    /// The age is in seconds.
    pub baseline_age: Option<u64>,
    pub unread_bridges: Vec<String>,
}

#[derive(Serialize)]
pub struct CardRow {
    pub firmware: Option<String>,
    pub driver: Option<Module>,
    pub pcie_gts: Option<f32>,
    pub pcie_width: Option<u8>,
    pub iommu: Option<String>,
    counters: Counters,
}

impl CardRow {
    fn of(card: &Card) -> Self {
        let link = card
            .function
            .as_ref()
            .and_then(|function| function.path.last())
            .map(|hop| hop.link)
            .unwrap_or_default();
        let Card { firmware, driver, iommu, counters, .. } = card.clone();
        Self { firmware, driver, pcie_gts: link.speed, pcie_width: link.width, iommu, counters }
    }
}

#[derive(Serialize)]
pub struct PortRow {
    #[serde(flatten, with = "PortName")]
    pub id: PortId,
    pub role: Role,
    pub reason: &'static str,
    pub gpu: Option<String>,
    pub distance: Option<Distance>,
    pub gid_index: Option<u32>,
    pub state: &'static str,
    #[serde(skip)]
    pub is_active: bool,
    pub link_layer: LinkLayer,
    pub rate_gbps: Option<f32>,
    capacity_gbps: Option<f32>,
    pub pci: Option<String>,
    model: Option<String>,
    pub numa: Option<u32>,
    bond: Vec<String>,
    #[serde(flatten)]
    pub card: CardRow,
    pub mtu: Option<u32>,
    partitions: Vec<String>,
    pub provider: Option<Provider>,
    pub qos: Qos,
    pub identity: Option<PortIdentity>,
    pub cable: Option<Cable>,
}

#[derive(Serialize)]
pub struct GpuRow {
    pub pci: String,
    pub vendor: Vendor,
    pub model: Option<String>,
    pub numa: Option<u32>,
    pub device_nodes: Vec<String>,
    pub ports: Vec<PairRow>,
    #[serde(flatten)]
    pub card: CardRow,
    pub bar_bytes: Option<u64>,
}

#[derive(Serialize)]
pub struct PairRow {
    #[serde(flatten, with = "PortName")]
    pub id: PortId,
    pub distance: Distance,
    capacity_gbps: Option<f32>,
}

#[derive(Serialize)]
#[serde(remote = "PortId")]
struct PortName {
    device: String,
    #[serde(rename = "port")]
    number: u8,
}

/// The vendor and device IDs, as `lspci -n` writes them.
fn model(id: u32) -> Option<String> {
    (id != 0).then(|| format!("{:04x}:{:04x}", id >> 16, id & 0xffff))
}

impl Inspection {
    /// There is no node to show if the configuration is broken.
    pub fn new(findings: Findings, node: Option<InspectInput<'_>>) -> Self {
        let node = node.as_ref();
        Self {
            findings,
            ports: node.map(port_rows).unwrap_or_default(),
            gpus: node.map(gpu_rows).unwrap_or_default(),
            modules: node.map(|node| node.readings.modules.clone()).unwrap_or_default(),
            baseline_age: node.and_then(|node| node.readings.valid_baseline()).map(|(_, age)| age),
            unread_bridges: node.map(InspectInput::unread_bridges).unwrap_or_default(),
        }
    }
}

fn port_rows(node: &InspectInput<'_>) -> Vec<PortRow> {
    let layout = node.layout;
    let rows = node.all_ports().zip(&layout.ports).map(|(port, in_layout)| PortRow {
        id: in_layout.id.clone(),
        role: in_layout.role,
        reason: in_layout.reason,
        gpu: in_layout.gpu.clone(),
        distance: layout.pairs.iter().find(|pair| pair.port == port.nic.id).map(|pair| pair.distance),
        gid_index: port.gid_index(node.traffic).ok().flatten(),
        state: port.nic.state.name(),
        is_active: port.nic.state == LinkState::Active,
        link_layer: port.nic.layer,
        rate_gbps: capacity::nominal_rate(port.nic),
        capacity_gbps: in_layout.capacity.map(f32::round),
        pci: in_layout.pci.clone(),
        model: model(in_layout.model),
        numa: port.nic.function.as_ref().and_then(|function| function.numa),
        bond: port.nic.bond.clone(),
        card: CardRow::of(&port.facts.card),
        mtu: port.facts.mtu(),
        partitions: port.facts.pkeys.iter().map(|key| format!("{key:#06x}")).collect(),
        provider: port.facts.provider.clone(),
        qos: port.facts.qos.clone(),
        identity: port.facts.cable.identity.clone(),
        cable: port.facts.cable.cable.clone(),
    });
    rows.collect()
}

fn gpu_rows(node: &InspectInput<'_>) -> Vec<GpuRow> {
    let gpus = node.hardware.gpus.iter().zip(&node.layout.gpus).zip(&node.readings.gpus);
    let rows = gpus.map(|((gpu, in_layout), card)| {
        let pairs = node.layout.pairs.iter().filter(|pair| pair.gpu == in_layout.pci).map(|pair| PairRow {
            id: pair.port.clone(),
            distance: pair.distance,
            capacity_gbps: pair.capacity.map(f32::round),
        });
        GpuRow {
            pci: in_layout.pci.clone(),
            vendor: in_layout.vendor,
            model: model(in_layout.model),
            numa: gpu.function.numa,
            device_nodes: in_layout.device_nodes.clone(),
            ports: pairs.collect(),
            card: CardRow::of(card),
            bar_bytes: card.bar_bytes,
        }
    });
    rows.collect()
}
