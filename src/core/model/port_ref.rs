//! How the nodes of a step refer to a port, and to the memory behind it.

use serde::{Deserialize, Serialize};

use super::gpu::GpuNicPair;
use super::layout::Distance;
use super::node::Node;
use super::port::{Port, Slot};

/// One port of one node, by their positions in the gathered facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortRef {
    pub node: usize,
    pub port: usize,
}

impl PortRef {
    /// Stands for a port that the node should have, and has not.
    pub fn absent(node: usize) -> Self {
        Self { node, port: usize::MAX }
    }

    pub fn of(self, nodes: &[Node]) -> &Port {
        &nodes[self.node].ports[self.port]
    }

    pub fn host(self) -> PortMemory {
        PortMemory { port_ref: self, memory: MemoryKind::Host }
    }
}

/// Of the ways to register a GPU's memory that work, the one that the job would take, or the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum PathChoice {
    Preferred,
    Fallback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum MemoryKind {
    Host,
    /// `lane` is a position among the node's lanes.
    Gpu {
        pair: usize,
        choice: PathChoice,
    },
}

/// A port with the memory behind it. Each has a worker of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortMemory {
    pub port_ref: PortRef,
    pub memory: MemoryKind,
}

/// A place within its node.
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

    /// The same GPU, registered the other way.
    pub fn other_path(self) -> Self {
        match self.memory {
            MemoryKind::Host => self,
            MemoryKind::Gpu { pair: lane, .. } => {
                Self { memory: MemoryKind::Gpu { pair: lane, choice: PathChoice::Fallback }, ..self }
            }
        }
    }
}

/// GPUDirect that works on a lane should work on every lane of the same kind.
#[derive(PartialEq, Eq, Hash)]
pub struct PairKind<'a> {
    nic: u32,
    gpu: u32,
    distance: Distance,
    /// Beyond one PCIe switch, it depends on the very bridges between the two.
    slots: Option<(Slot<'a>, &'a str)>,
}

impl PortRef {
    /// One place for each GPU that is paired with this port.
    pub fn gpu_memories(self, nodes: &[Node]) -> impl Iterator<Item = PortMemory> {
        let lanes = nodes[self.node].gpus.pairs.iter().enumerate();
        let own = lanes.filter(move |(_, lane)| lane.port == self.port);
        own.map(move |(lane, _)| PortMemory {
            port_ref: self,
            memory: MemoryKind::Gpu { pair: lane, choice: PathChoice::Preferred },
        })
    }
}

impl PortMemory {
    pub fn pair(self, nodes: &[Node]) -> Option<&GpuNicPair> {
        match self.memory {
            MemoryKind::Host => None,
            MemoryKind::Gpu { pair: lane, .. } => nodes[self.port_ref.node].gpus.pairs.get(lane),
        }
    }

    pub fn pair_kind(self, nodes: &[Node]) -> Option<PairKind<'_>> {
        let (lane, port) = (self.pair(nodes)?, self.port_ref.of(nodes));
        let slots = (lane.distance != Distance::Switch).then(|| (port.slot(), lane.gpu.as_str()));
        Some(PairKind { nic: port.model, gpu: lane.model, distance: lane.distance, slots })
    }
}
