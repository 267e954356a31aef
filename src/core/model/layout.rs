//! A node's layout as the topology rules see it: each port's role, and the GPU and NIC pairs to test.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fabric::PortId;

/// What a port is for.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    /// The port carries jobs' traffic between nodes.
    Rail,
    /// The port serves the management or front-end network.
    Management,
    /// The port is not in use.
    Unused,
    /// The port manages the node's NVLink switches.
    NvlinkManagement,
    /// The port serves the storage network.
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

/// How far a port is from a GPU. The nearest sorts first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Distance {
    /// The two are under one PCIe switch.
    Switch,
    /// The two are on one NUMA node, or their NUMA nodes are unknown.
    Numa,
    /// The two are on different NUMA nodes.
    Remote,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LayoutPort {
    pub id: PortId,
    pub pci: Option<String>,
    pub role: Role,
    /// Why the port has that role, in words.
    pub reason: &'static str,
    /// The port is assumed to be a rail only because nothing shows that it has another role.
    pub is_assumed_rail: bool,
    /// The PCI function's IDs as `vendor << 16 | device`, or 0 if they are unknown.
    pub model: u32,
    /// The Gb/s of payload that the link and the PCIe path can carry. A software device has no such figure.
    pub capacity: Option<f32>,
    /// The PCI address of the nearest GPU. Only a rail has one.
    pub gpu: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LayoutGpu {
    pub pci: String,
    pub vendor: Vendor,
    pub model: u32,
    /// The base names of the device files that a process holds open while it uses this GPU, and no other.
    pub device_nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LayoutPair {
    pub port: PortId,
    pub gpu: String,
    pub distance: Distance,
    /// The Gb/s of payload to and from GPU memory. It is known only under a PCIe switch, since CPUs differ too
    /// much in what they forward.
    pub capacity: Option<f32>,
}

/// Ports and GPUs are in PCI order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub ports: Vec<LayoutPort>,
    pub gpus: Vec<LayoutGpu>,
    /// Every rail is paired with its nearest GPU, and every GPU with its nearest rail. Among the pairs of
    /// one port, the pair with its nearest GPU comes first.
    pub pairs: Vec<LayoutPair>,
}
