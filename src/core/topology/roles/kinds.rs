//! Which kind of NIC the node's rails are. A kind does not lose that place by losing its links.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use crate::model::fabric::LinkLayer;
use crate::topology::capacity;
use crate::topology::hardware::{Gpu, Hardware, Nic};

/// Storage comes on one Ethernet port or on a pair, beside the one that carries the default route.
const MAX_FRONT_END_PORTS: usize = 2;

/// Rails are bought as a set of one model, so a slow one is still a rail.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind<'a> {
    layer: LinkLayer,
    software: bool,
    model: u32,
    product: Option<&'a str>,
}

impl<'a> Kind<'a> {
    pub fn of(port: &'a Nic) -> Self {
        let product = port.product.as_deref().filter(|_| port.model() == 0);
        Self { layer: port.layer, software: port.software, model: port.model(), product }
    }
}

/// What speaks for one kind. Bandwidths are in Gb/s, and zero if unknown.
struct Merit<'a> {
    kind: Kind<'a>,
    is_live: bool,
    /// Those with which it shares a PCIe switch.
    gpus: usize,
    fastest: f32,
    bandwidth: f32,
    of_cards: f32,
    unrouted: usize,
}

/// A card's first port is cabled before its others.
pub fn leads_card(port: &Nic, among: &[&Nic]) -> bool {
    among.iter().find(|it| it.card() == port.card()).is_some_and(|it| it.id == port.id)
}

impl<'a> Merit<'a> {
    /// `None` for ports that have no link and all come after others on their cards.
    fn of(kind: Kind<'a>, all: &[&'a Nic], candidates: &[&Nic], hardware: &Hardware) -> Option<Self> {
        let is_live = all.iter().any(|port| port.live());
        let counts = |port: &&Nic| if is_live { port.live() } else { leads_card(port, candidates) };
        let ports: Vec<_> = all.iter().copied().filter(counts).collect();
        let is_served = |gpu: &&Gpu| all.iter().any(|port| hardware.share_switch(gpu, port));
        let speeds = || ports.iter().copied().filter_map(capacity::by_design);
        let cards = all.iter().copied().filter(|port| leads_card(port, all));
        (!ports.is_empty()).then(|| Self {
            kind,
            is_live,
            gpus: hardware.gpus.iter().filter(is_served).count(),
            fastest: speeds().fold(0.0, f32::max),
            bandwidth: speeds().sum(),
            of_cards: cards.filter_map(capacity::of_card).sum(),
            unrouted: ports.iter().filter(|port| !port.default_route).count(),
        })
    }

    /// A little Ethernet beside a fabric that is made for jobs. Only GPUs would need it if it is faster.
    fn is_front_end_of(&self, other: &Self, has_gpus: bool) -> bool {
        self.kind.layer == LinkLayer::Ethernet
            && matches!(other.kind.layer, LinkLayer::InfiniBand | LinkLayer::Slingshot | LinkLayer::Efa)
            && !other.kind.software
            && self.unrouted <= MAX_FRONT_END_PORTS
            && (!has_gpus || self.fastest <= other.fastest || other.fastest == 0.0)
    }

    fn compare(&self, other: &Self, has_gpus: bool) -> Ordering {
        let by_layer = other.is_front_end_of(self, has_gpus).cmp(&self.is_front_end_of(other, has_gpus));
        if self.is_live == other.is_live {
            let rank = |it: &Self| (!it.kind.software, it.gpus);
            let by_speed = self.bandwidth.total_cmp(&other.bandwidth);
            let last = (self.unrouted, self.kind).cmp(&(other.unrouted, other.kind));
            return rank(self).cmp(&rank(other)).then(by_layer).then(by_speed).then(last);
        }
        // Boards come with small NICs that nobody cables, wherever there was room for them.
        let gpus =
            |it: &Self, rival: &Self| if it.is_live || it.of_cards >= rival.of_cards { it.gpus } else { 0 };
        // Nobody sets up Soft-RoCE by accident.
        let cards = |it: &Self| if it.is_live && it.kind.software { f32::INFINITY } else { it.of_cards };
        let by_cards = cards(self).total_cmp(&cards(other));
        gpus(self, other)
            .cmp(&gpus(other, self))
            .then(by_layer)
            .then(by_cards)
            .then(self.is_live.cmp(&other.is_live))
    }
}

pub fn main_kind<'a>(hardware: &Hardware, candidates: &[&'a Nic]) -> Option<Kind<'a>> {
    let mut kinds: BTreeMap<_, Vec<_>> = BTreeMap::new();
    candidates.iter().for_each(|&port| kinds.entry(Kind::of(port)).or_default().push(port));
    let merits = kinds.iter().filter_map(|(&kind, ports)| Merit::of(kind, ports, candidates, hardware));
    let (live, dead): (Vec<_>, Vec<_>) = merits.partition(|merit| merit.is_live);
    let compare = |a: &Merit<'_>, b: &Merit<'_>| a.compare(b, !hardware.gpus.is_empty());
    let finalists = [live, dead].into_iter().filter_map(|merits| merits.into_iter().max_by(compare));
    finalists.max_by(compare).map(|best| best.kind)
}
