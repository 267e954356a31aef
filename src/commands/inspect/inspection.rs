//! What `inspect` shows, in the shape of its JSON.

use serde::Serialize;

use crate::pure::finding::Finding;
use crate::pure::port::{LinkState, PortId};
use crate::pure::report::{Report, Verdict};
use crate::pure::topology::hardware::{Hardware, Layer};
use crate::pure::topology::{Distance, Layout, Role, Vendor, capacity};

#[derive(Serialize)]
pub struct Inspection {
    schema: u32,
    pub verdict: Verdict,
    pub node: String,
    pub findings: Vec<Finding>,
    pub ports: Vec<PortRow>,
    pub gpus: Vec<GpuRow>,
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
    pub link_layer: Layer,
    pub rate_gbps: Option<f32>,
    capacity_gbps: Option<f32>,
    pub pci: Option<String>,
    model: Option<String>,
    pub numa: Option<u32>,
    bond: Vec<String>,
}

#[derive(Serialize)]
pub struct GpuRow {
    pub pci: String,
    pub vendor: Vendor,
    pub model: Option<String>,
    pub numa: Option<u32>,
    pub device_nodes: Vec<String>,
    pub ports: Vec<PairRow>,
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

fn state(state: LinkState) -> &'static str {
    match state {
        LinkState::Active => "active",
        LinkState::Waiting => "waiting",
        LinkState::Down | LinkState::Missing => "down",
        LinkState::Unknown => "unknown",
    }
}

impl Inspection {
    pub fn of_findings(node: &str, findings: Vec<Finding>) -> Self {
        let Report { verdict, findings, .. } =
            Report::of_findings(findings.into_iter().map(|finding| finding.on(node)).collect());
        Self { schema: 1, verdict, node: node.into(), findings, ports: Vec::new(), gpus: Vec::new() }
    }

    pub fn showing(self, hardware: &Hardware, layout: &Layout, gid_indexes: &[Option<u32>]) -> Self {
        let ports = hardware.ports.iter().zip(&layout.ports).zip(gid_indexes);
        let ports = ports.map(|((port, placed), &gid_index)| PortRow {
            id: placed.id.clone(),
            role: placed.role,
            reason: placed.reason,
            gpu: placed.gpu.clone(),
            distance: layout.pairs.iter().find(|pair| pair.port == port.id).map(|pair| pair.distance),
            gid_index,
            state: state(port.state),
            link_layer: port.layer,
            rate_gbps: capacity::nominal_rate(port),
            capacity_gbps: placed.capacity.map(f32::round),
            pci: placed.pci.clone(),
            model: model(placed.model),
            numa: port.function.as_ref().and_then(|function| function.numa),
            bond: port.bond.clone(),
        });
        let gpus = hardware.gpus.iter().zip(&layout.gpus).map(|(gpu, placed)| {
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
            }
        });
        Self { ports: ports.collect(), gpus: gpus.collect(), ..self }
    }
}
