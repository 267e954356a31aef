//! The switches above a rail's leaves, and the path that a packet takes through them.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A fat tree. With two levels, uplink `u` of every leaf leads to spine `u`. With three, it leads to spine `u` of the
/// leaf's pod, and each of those spines has `cores` uplinks of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tree {
    pub uplinks: usize,
    pub pods: Option<Pods>,
    /// The switches hash both directions of a flow alike, so that it tries one path and not two.
    pub is_symmetric: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pods {
    pub leaves: usize,
    pub cores: usize,
}

/// One cable between two switches, which passes nothing although both its ends are up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeadCable {
    OfLeaf { leaf: usize, uplink: usize },
    OfPod { pod: usize, spine: usize, core: usize },
}

/// A packet between two nodes of one rail.
#[derive(Clone, Copy)]
pub struct Packet {
    pub nodes: [usize; 2],
    pub leaves: [usize; 2],
    /// InfiniBand has none.
    pub label: Option<u64>,
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Packet {
    pub fn answer(self) -> Self {
        let ([from, to], [near, far]) = (self.nodes, self.leaves);
        Self { nodes: [to, from], leaves: [far, near], ..self }
    }
}

impl Tree {
    pub const fn two_levels(uplinks: usize) -> Self {
        Self { uplinks, pods: None, is_symmetric: false }
    }

    /// How many switches the packet passes before it is lost, or `None` if it arrives.
    pub fn lost_after(self, packet: Packet, dead: DeadCable) -> Option<usize> {
        let Packet { mut nodes, leaves, label } = packet;
        let choice = match label {
            // As with OpenSM's ftree, consecutive LIDs take consecutive paths.
            None => nodes[1],
            Some(label) => {
                if self.is_symmetric {
                    nodes.sort_unstable();
                }
                hash((nodes, label)) as usize
            }
        };
        let spine = choice % self.uplinks;
        let pods = leaves.map(|leaf| self.pods.map_or(0, |pods| leaf / pods.leaves));
        let core = self.pods.map_or(0, |pods| choice / self.uplinks % pods.cores);
        let end = match dead {
            DeadCable::OfLeaf { leaf, uplink } if uplink == spine && leaves[0] != leaves[1] => {
                return leaves
                    .iter()
                    .position(|&own| own == leaf)
                    .map(|end| [1, self.switches(packet) - 1][end]);
            }
            DeadCable::OfPod { pod, spine: dead_spine, core: dead_core }
                if (dead_spine, dead_core) == (spine, core) && pods[0] != pods[1] =>
            {
                pods.iter().position(|&own| own == pod)?
            }
            _ => return None,
        };
        Some(2 + end)
    }

    /// How many switches lie between the packet's nodes.
    pub fn switches(self, packet: Packet) -> usize {
        let [near, far] = packet.leaves;
        match self.pods {
            _ if near == far => 1,
            Some(pods) if near / pods.leaves != far / pods.leaves => 5,
            _ => 3,
        }
    }

    /// A reliable connection needs both directions.
    pub fn breaks(self, packet: Packet, dead: DeadCable) -> bool {
        [packet, packet.answer()].into_iter().any(|packet| self.lost_after(packet, dead).is_some())
    }
}
