//! How the nodes of a step refer to a port, and to the memory behind it.

use serde::{Deserialize, Serialize};

use super::Node;
use super::port::Port;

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
