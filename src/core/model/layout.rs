//! What the rules make of a node: each port's role, and the pairs to test.

use serde::{Deserialize, Serialize};

use super::fabric::PortId;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Rail,
    Management,
    Unused,
    NvlinkManagement,
    Storage,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Vendor {
    Amd,
    Nvidia,
}

/// From a port to a GPU, nearest first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Distance {
    /// Under one PCIe switch.
    Switch,
    /// On one NUMA node, or on unknown ones.
    Numa,
    /// On another NUMA node.
    Remote,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlacedPort {
    pub id: PortId,
    pub pci: Option<String>,
    pub role: Role,
    /// Why it has that role, in words.
    pub reason: &'static str,
    /// It is taken for a rail only for lack of a sign that it is none.
    pub is_doubtful: bool,
    /// `vendor << 16 | device` of its PCI function; 0 if unknown.
    pub model: u32,
    /// Gb/s of payload that its port and its PCIe path can carry. Unknown for a software device.
    pub capacity: Option<f32>,
    /// Its nearest GPU. Only rails have one.
    pub gpu: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlacedGpu {
    pub pci: String,
    pub vendor: Vendor,
    pub model: u32,
    /// The base names of the files that a process holds open while it uses this very GPU.
    pub device_nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pair {
    pub port: PortId,
    pub gpu: String,
    pub distance: Distance,
    /// Gb/s of payload to and from GPU memory. Known only under a switch: CPUs differ too much.
    pub capacity: Option<f32>,
}

/// Ports and GPUs are in PCI order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub ports: Vec<PlacedPort>,
    pub gpus: Vec<PlacedGpu>,
    /// Every rail with its nearest GPU, and every GPU with its nearest rail. A port's own GPU comes
    /// first among its pairs.
    pub pairs: Vec<Pair>,
}
