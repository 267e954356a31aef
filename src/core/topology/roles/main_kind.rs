//! Step 3: which kind of NIC the node's rails are.
//!
//! A kind stays the main one when it loses all its links. Otherwise a storage port would pass as the rail of a node
//! whose compute fabric is down. So the best kind with a link is compared with the best kind without one, by what
//! both still show: their PCIe switches, their link layers and their cards' PCIe links.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use crate::model::fabric::LinkLayer;
use crate::topology::capacity;
use crate::topology::hardware::{Gpu, Hardware, Nic};

/// Storage comes on one Ethernet port or on a pair, beside the port that has the default route.
const MAX_FRONT_END_PORTS: usize = 2;

/// A model on a link layer. Speed is no part of it: rails are bought as a set, so a slow one is still a rail.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NicKind<'a> {
    layer: LinkLayer,
    software: bool,
    model: u32,
    product: Option<&'a str>,
}

impl<'a> NicKind<'a> {
    pub fn of(port: &'a Nic) -> Self {
        let product = port.product.as_deref().filter(|_| port.model() == 0);
        Self { layer: port.layer, software: port.software, model: port.model(), product }
    }
}

pub fn main_kind<'a>(hardware: &Hardware, candidates: &[&'a Nic]) -> Option<NicKind<'a>> {
    let mut ports_by_kind: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &port in candidates {
        ports_by_kind.entry(NicKind::of(port)).or_default().push(port);
    }
    let scores =
        ports_by_kind.iter().filter_map(|(&kind, ports)| Score::new(kind, ports, candidates, hardware));
    let (up, down): (Vec<_>, Vec<_>) = scores.partition(|score| score.has_link);

    let has_gpus = !hardware.gpus.is_empty();
    let best = |scores: Vec<Score<'a>>| scores.into_iter().max_by(|a, b| compare(a, b, has_gpus));
    let main = match (best(up), best(down)) {
        (Some(up), Some(down)) if outranks_without_link(&down, &up, has_gpus) => down,
        (up, down) => up.or(down)?,
    };
    Some(main.kind)
}

/// The facts by which kinds are ranked. Bandwidths are in Gb/s, and zero if unknown.
struct Score<'a> {
    kind: NicKind<'a>,
    /// Some port of this kind has a link.
    has_link: bool,
    /// The number of GPUs that share a PCIe switch with a port of this kind.
    gpus: usize,
    fastest_port: f32,
    total_bandwidth: f32,
    /// The sum over the cards' own PCIe links, which is known even with no cable.
    pcie_bandwidth: f32,
    ports_without_default_route: usize,
}

impl<'a> Score<'a> {
    /// Returns `None` for a kind that was never cabled: its ports have no link, and none is the first on its card.
    fn new(kind: NicKind<'a>, ports: &[&Nic], candidates: &[&Nic], hardware: &Hardware) -> Option<Self> {
        let has_link = ports.iter().any(|port| port.has_link());
        let is_cabled =
            |port: &&Nic| if has_link { port.has_link() } else { port.is_first_on_card(candidates) };
        let cabled: Vec<_> = ports.iter().copied().filter(is_cabled).collect();
        if cabled.is_empty() {
            return None;
        }
        let shares_switch = |gpu: &&Gpu| ports.iter().any(|port| hardware.share_switch(gpu, port));
        let speeds = || cabled.iter().copied().filter_map(capacity::as_designed);
        let cards = ports.iter().copied().filter(|port| port.is_first_on_card(ports));
        Some(Self {
            kind,
            has_link,
            gpus: hardware.gpus.iter().filter(shares_switch).count(),
            fastest_port: speeds().fold(0.0, f32::max),
            total_bandwidth: speeds().sum(),
            pcie_bandwidth: cards.filter_map(capacity::of_card).sum(),
            ports_without_default_route: cabled.iter().filter(|port| !port.default_route).count(),
        })
    }

    /// A few Ethernet ports beside an HPC fabric are the front end, unless they are faster and the node has GPUs.
    fn is_front_end_beside(&self, other: &Self, has_gpus: bool) -> bool {
        self.kind.layer == LinkLayer::Ethernet
            && matches!(other.kind.layer, LinkLayer::InfiniBand | LinkLayer::Slingshot | LinkLayer::Efa)
            && !other.kind.software
            && self.ports_without_default_route <= MAX_FRONT_END_PORTS
            && (!has_gpus || self.fastest_port <= other.fastest_port || other.fastest_port == 0.0)
    }
}

/// Ranks two kinds that both have a link, or that both have none. The greater is the likelier to be the rails.
fn compare(a: &Score<'_>, b: &Score<'_>, has_gpus: bool) -> Ordering {
    let hardware_first = b.kind.software.cmp(&a.kind.software);
    hardware_first
        .then(a.gpus.cmp(&b.gpus))
        .then(front_end_last(a, b, has_gpus))
        .then(a.total_bandwidth.total_cmp(&b.total_bandwidth))
        .then(a.ports_without_default_route.cmp(&b.ports_without_default_route))
        .then(a.kind.cmp(&b.kind))
}

/// Whether the kind that is `down` is the compute fabric all the same. A tie goes to the kind that is `up`.
fn outranks_without_link(down: &Score<'_>, up: &Score<'_>, has_gpus: bool) -> bool {
    // Boards come with small NICs that nobody cables, wherever there was room, even under a GPU's switch.
    let gpus_of_down = if down.pcie_bandwidth >= up.pcie_bandwidth { down.gpus } else { 0 };
    // Nobody sets up Soft-RoCE by accident.
    let bandwidth_of_up = if up.kind.software { f32::INFINITY } else { up.pcie_bandwidth };
    gpus_of_down
        .cmp(&up.gpus)
        .then(front_end_last(down, up, has_gpus))
        .then(down.pcie_bandwidth.total_cmp(&bandwidth_of_up))
        .is_gt()
}

fn front_end_last(a: &Score<'_>, b: &Score<'_>, has_gpus: bool) -> Ordering {
    b.is_front_end_beside(a, has_gpus).cmp(&a.is_front_end_beside(b, has_gpus))
}
