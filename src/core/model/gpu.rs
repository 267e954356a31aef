//! What a node knows of its GPUs and of their paths to its ports.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::layout::{Distance, Vendor};

/// A GPU, and a port that should be able to read and write that GPU's memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuNicPair {
    /// The port's index in `Node::ports`.
    pub port: usize,
    /// The GPU's PCI address.
    pub gpu: String,
    pub vendor: Vendor,
    /// The GPU's PCI vendor and device IDs.
    pub model: u32,
    pub distance: Distance,
    /// The Gb/s of payload that the path between the two can carry, if that is known.
    pub capacity: Option<f32>,
    /// The configuration or the node's history says that GPUDirect should work on this pair.
    pub expected: bool,
}

/// A way to register GPU memory with a NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GpuPath {
    /// The memory is registered by address, through the kernel's peer memory module.
    Peermem,
    /// The memory is registered by address, in whichever way the libfabric provider chooses.
    Libfabric,
    /// The memory is exported and registered as a dma-buf.
    Dmabuf,
    /// The dma-buf is registered for the data direct function of a ConnectX-8.
    #[serde(rename = "data-direct")]
    DataDirect,
}

impl fmt::Display for GpuPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Peermem => "peer memory",
            Self::Libfabric => "libfabric",
            Self::Dmabuf => "dma-buf",
            Self::DataDirect => "data direct",
        })
    }
}

/// The result of a worker's attempt to register a GPU's memory with a NIC.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GpuAccess {
    /// The memory registers by `path`. `both` says that the other path registers too.
    Ready { path: GpuPath, both: bool },
    /// Neither path registers. The text has their errors.
    RegistrationFailed(String),
    /// Neither path registers, but the library is too old for dma-buf, so this is no evidence against the node.
    LibraryTooOld(String),
    /// The memory registers only in a way that may leave it in host memory, which proves nothing about GPUDirect.
    NotInGpu(String),
    /// The transport's library was built without this kind of GPU.
    NoSupport(String),
    /// The runtime shows `visible` GPUs, and this GPU is not among them.
    NotAllocated { visible: usize },
    /// The GPU is in use, out of memory or in exclusive mode.
    Skipped(String),
    /// The GPU's runtime cannot be loaded or started.
    NoRuntime(String),
    /// The check itself broke before it had an answer.
    Unfinished(String),
}

/// Why a node tests no GPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NoGpuReason {
    NoneAllocated,
    SiteHasNone,
    OnSockets,
    NotSelected,
}

impl NoGpuReason {
    pub fn describe(self) -> &'static str {
        match self {
            Self::NoneAllocated => "the step has no GPUs",
            Self::SiteHasNone => "the site has no GPUDirect",
            Self::OnSockets => "the transport has no GPUDirect",
            Self::NotSelected => "no GPU goes with the ports that the job selects",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeGpus {
    /// Among the pairs of one port, the pair with its nearest GPU comes first.
    pub pairs: Vec<GpuNicPair>,
    pub no_gpu_reason: Option<NoGpuReason>,
    /// How many GPUs Slurm has given to the task, if Slurm counts them.
    pub allocated: Option<usize>,
    /// The most GPUs that the node's PCI bus could supply, with each partition of a GPU counted as one.
    pub installed: usize,
    /// Each path that the job disables, with the setting that disables it.
    pub disabled_paths: Vec<(GpuPath, String)>,
    /// Why the node's data direct functions cannot be tested, if the job would use them.
    pub data_direct_error: Option<String>,
}
