//! What a node knows of its GPUs and of their paths to its ports.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::layout::{Distance, Vendor};

/// A GPU and a port that should reach each other's memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuNicPair {
    /// A position among the node's ports.
    pub port: usize,
    /// The GPU's PCI address.
    pub gpu: String,
    pub vendor: Vendor,
    pub model: u32,
    pub distance: Distance,
    /// In gigabits a second.
    pub capacity: Option<f32>,
    /// GPUDirect is expected here by the configuration, or by the node's history.
    pub expected: bool,
}

/// A way to register GPU memory with a NIC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuPath {
    Peermem,
    /// By address, in whichever way the provider chooses.
    Libfabric,
    Dmabuf,
}

impl fmt::Display for GpuPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Peermem => "peer memory",
            Self::Libfabric => "libfabric",
            Self::Dmabuf => "dma-buf",
        })
    }
}

/// How far a worker got with a lane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GpuAccess {
    /// `both` if the other path registers too.
    Ready {
        path: GpuPath,
        both: bool,
    },
    /// Neither path registers. It holds their errors.
    Refused(String),
    /// The same, but a newer library might have had dma-buf. That says nothing about the node.
    Outdated(String),
    /// The transport's library was built without this kind of GPU.
    NoSupport(String),
    /// The runtime shows `visible` GPUs, and this is none of them.
    NotAllocated {
        visible: usize,
    },
    /// The GPU is in use, full or exclusive.
    Skipped(String),
    NoRuntime(String),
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
    /// A port's nearest GPU comes first among its lanes.
    pub pairs: Vec<GpuNicPair>,
    pub no_gpu_reason: Option<NoGpuReason>,
    /// How many Slurm has given to the task, if it counts them.
    pub granted: Option<usize>,
    /// The most that the node's PCI bus could supply, partitions counted.
    pub installed: usize,
    /// The job's settings that forbid a path.
    pub ruled_out: Vec<(GpuPath, String)>,
}
