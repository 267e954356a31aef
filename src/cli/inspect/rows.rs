//! What `inspect` shows, in the shape of its JSON.

use fabric_check_core::inspect::InspectInput;
use fabric_check_core::inspect::baseline::Counters;
use fabric_check_core::inspect::facts::{Card, Module, Provider, Qos};
use fabric_check_core::model::fabric::{LinkLayer, PortId};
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
    /// In seconds.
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
        let link =
            card.function.as_ref().and_then(|it| it.path.last()).map(|hop| hop.link).unwrap_or_default();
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

/// As lspci writes it.
fn model(id: u32) -> Option<String> {
    (id != 0).then(|| format!("{:04x}:{:04x}", id >> 16, id & 0xffff))
}

impl Inspection {
    /// There is no node to show if the configuration is broken.
    pub fn new(findings: Findings, node: Option<InspectInput<'_>>) -> Self {
        let (ports, gpus, modules, unread_bridges) = Default::default();
        let bare = Self { findings, ports, gpus, modules, baseline_age: None, unread_bridges };
        match node {
            Some(node) => bare.showing(&node),
            None => bare,
        }
    }

    fn showing(self, node: &InspectInput<'_>) -> Self {
        let InspectInput { hardware, layout, readings: condition, .. } = node;
        let ports = node.all_ports().zip(&layout.ports).map(|(view, placed)| (view.nic, placed, view));
        let ports = ports.map(|(port, placed, view)| PortRow {
            id: placed.id.clone(),
            role: placed.role,
            reason: placed.reason,
            gpu: placed.gpu.clone(),
            distance: layout.pairs.iter().find(|pair| pair.port == port.id).map(|pair| pair.distance),
            gid_index: view.gid_index(node.traffic).ok().flatten(),
            state: port.state.name(),
            link_layer: port.layer,
            rate_gbps: capacity::nominal_rate(port),
            capacity_gbps: placed.capacity.map(f32::round),
            pci: placed.pci.clone(),
            model: model(placed.model),
            numa: port.function.as_ref().and_then(|function| function.numa),
            bond: port.bond.clone(),
            card: CardRow::of(&view.facts.card),
            mtu: view.facts.mtu(),
            partitions: view.facts.partitions.iter().map(|key| format!("{key:#06x}")).collect(),
            provider: view.facts.provider.clone(),
            qos: view.facts.qos.clone(),
        });
        let gpus =
            hardware.gpus.iter().zip(&layout.gpus).zip(&condition.gpus).map(|((gpu, placed), card)| {
                let pairs = layout.pairs.iter().filter(|pair| pair.gpu == placed.pci).map(|pair| PairRow {
                    id: pair.port.clone(),
                    distance: pair.distance,
                    capacity_gbps: pair.capacity.map(f32::round),
                });
                GpuRow {
                    pci: placed.pci.clone(),
                    vendor: placed.vendor,
                    model: model(placed.model),
                    numa: gpu.function.numa,
                    device_nodes: placed.device_nodes.clone(),
                    ports: pairs.collect(),
                    card: CardRow::of(card),
                    bar_bytes: card.bar_bytes,
                }
            });
        Self {
            ports: ports.collect(),
            gpus: gpus.collect(),
            modules: condition.modules.clone(),
            baseline_age: condition.valid_baseline().map(|(_, age)| age),
            unread_bridges: node.unread_bridges(),
            ..self
        }
    }
}
