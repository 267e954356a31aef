//! How the nodes of a step refer to a port, and to the memory that is tested through it.

use serde::{Deserialize, Serialize};

use super::gpu::GpuNicPair;
use super::layout::Distance;
use super::node::Node;
use super::port::{Port, Slot};

/// One port of one node, as an index into the step's nodes and an index into that node's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortRef {
    pub node: usize,
    pub port: usize,
}

impl PortRef {
    /// Stands for a port that the node should have but lacks. [`Self::of`] panics on it.
    pub fn absent(node: usize) -> Self {
        Self { node, port: usize::MAX }
    }

    pub fn of(self, nodes: &[Node]) -> &Port {
        &nodes[self.node].ports[self.port]
    }

    pub fn host(self) -> PortMemory {
        PortMemory { port_ref: self, memory: MemoryKind::Host }
    }

    /// The memory of each GPU that is paired with this port, registered by the preferred path.
    pub fn gpu_memories(self, nodes: &[Node]) -> impl Iterator<Item = PortMemory> {
        let pairs = nodes[self.node].gpus.pairs.iter().enumerate();
        pairs.filter(move |(_, pair)| pair.port == self.port).map(move |(index, _)| PortMemory {
            port_ref: self,
            memory: MemoryKind::Gpu { pair: index, choice: PathChoice::Preferred },
        })
    }
}

/// Selects one of the working ways to register a GPU's memory. The job would use the preferred one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum PathChoice {
    Preferred,
    Fallback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum MemoryKind {
    Host,
    /// `pair` is an index into the node's GPU and NIC pairs.
    Gpu {
        pair: usize,
        choice: PathChoice,
    },
}

/// A port together with the memory that is tested through it. Each of these has a worker of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortMemory {
    pub port_ref: PortRef,
    pub memory: MemoryKind,
}

/// Names a worker within its node, by the index of its port and by its memory.
pub type WorkerId = (usize, MemoryKind);

impl PortMemory {
    pub fn at(node: usize, (port, memory): WorkerId) -> Self {
        Self { port_ref: PortRef { node, port }, memory }
    }

    pub fn worker_id(self) -> WorkerId {
        (self.port_ref.port, self.memory)
    }

    pub fn is_host(self) -> bool {
        self.memory == MemoryKind::Host
    }

    /// The same GPU's memory, registered by the fallback path.
    pub fn other_path(self) -> Self {
        match self.memory {
            MemoryKind::Host => self,
            MemoryKind::Gpu { pair, .. } => {
                Self { memory: MemoryKind::Gpu { pair, choice: PathChoice::Fallback }, ..self }
            }
        }
    }

    pub fn pair(self, nodes: &[Node]) -> Option<&GpuNicPair> {
        match self.memory {
            MemoryKind::Host => None,
            MemoryKind::Gpu { pair, .. } => nodes[self.port_ref.node].gpus.pairs.get(pair),
        }
    }

    pub fn pair_kind(self, nodes: &[Node]) -> Option<PairKind<'_>> {
        let pair = self.pair(nodes)?;
        let port = self.port_ref.of(nodes);
        let slots = (pair.distance != Distance::Switch).then(|| (port.slot(), pair.gpu.as_str()));
        Some(PairKind { nic_model: port.model, gpu_model: pair.model, distance: pair.distance, slots })
    }
}

/// If GPUDirect works on one GPU and NIC pair, it should work on every pair of the same kind.
#[derive(PartialEq, Eq, Hash)]
pub struct PairKind<'a> {
    nic_model: u32,
    gpu_model: u32,
    distance: Distance,
    /// The NIC's slot and the GPU's address count unless the two share a PCIe switch, because GPUDirect then
    /// depends on the bridges between them.
    slots: Option<(Slot<'a>, &'a str)>,
}
