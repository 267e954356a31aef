//! Whether a rail is slow: against the same rail on like nodes, against what its port and PCIe path can
//! carry, and against the site's own bounds.
//!
//! Only figures that were measured alone are judged. The others pick the rails to measure.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::evidence::{Evidence, SpeedSeries};
use super::test_result::TestResult;
use crate::model::link::Link;
use crate::model::node::SpeedLimits;
use crate::model::outcome::PerfSample;
use crate::model::port::Slot;
use crate::model::port_ref::{PairKind, PortMemory, PortRef};

/// Among this many links in the middle of a class, enough leave out any one port.
const MIDDLE: usize = 33;

impl SpeedSeries {
    pub fn all(evidence: &Evidence) -> impl Iterator<Item = Self> {
        evidence.rails.iter().enumerate().flat_map(|(rail, seats)| {
            let most = seats.iter().map(|&seat| nearest_gpus(evidence, seat).count()).max().unwrap_or(0);
            [None].into_iter().chain((0..most).map(Some)).map(move |gpu| Self { rail, gpu })
        })
    }

    /// A port without such a GPU lends its host memory.
    pub fn members(self, evidence: &Evidence) -> Vec<PortMemory> {
        let member = |seat: PortRef| {
            self.gpu.and_then(|it| nearest_gpus(evidence, seat).nth(it)).unwrap_or(seat.host())
        };
        evidence.working_ports(self.rail).map(member).collect()
    }

    pub fn includes(self, link: Link<PortMemory>) -> bool {
        self.gpu.is_some() != link.is_host()
    }
}

/// Those that work. A GPU that is farther from the port than its own is not meant to keep up with it.
fn nearest_gpus(evidence: &Evidence, seat: PortRef) -> impl Iterator<Item = PortMemory> {
    let distance = |place: PortMemory| place.pair(&evidence.nodes).map(|lane| lane.distance);
    let own = seat.gpu_memories(&evidence.nodes).next().and_then(distance);
    let near = seat.gpu_memories(&evidence.nodes).filter(move |&place| distance(place) <= own);
    near.filter_map(|place| evidence.gpu.working(place))
}

/// The bar that a link misses. The site's come first, since they fail the check.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortfall {
    Floor(f32),
    Latency(f32),
    Peers(f32),
    Capacity(f32),
}

pub(super) fn capacity_at(evidence: &Evidence, place: PortMemory) -> Option<f32> {
    place.pair(&evidence.nodes).map_or(evidence.port(place.port_ref).capacity, |lane| lane.capacity)
}

fn had_other_traffic(pace: PerfSample) -> bool {
    pace.load.is_some_and(|load| load.other_traffic == Some(true))
}

/// Links of one class have like hardware at both ends.
type Class<'a> = [(u32, Slot<'a>, Option<PairKind<'a>>); 2];

/// The best that each link of a series has done.
pub struct SpeedTable<'a> {
    pub(super) evidence: &'a Evidence,
    best: BTreeMap<Link<PortMemory>, PerfSample>,
    /// Slowest first.
    classes: HashMap<Class<'a>, Vec<Link<PortMemory>>>,
    by_place: HashMap<PortMemory, BTreeSet<Link<PortMemory>>>,
}

impl<'a> SpeedTable<'a> {
    pub fn new(evidence: &'a Evidence, tests: impl IntoIterator<Item = TestResult<PortMemory>>) -> Self {
        let mut best: BTreeMap<_, PerfSample> = BTreeMap::new();
        for (link, pace) in tests.into_iter().filter_map(|test| Some((test.link, test.outcome.ok()?))) {
            let entry = best.entry(link).or_insert(pace);
            entry.gbps = entry.gbps.max(pace.gbps);
            entry.load = if had_other_traffic(*entry) { pace.load } else { entry.load };
            entry.latency = entry.latency.into_iter().chain(pace.latency).reduce(f32::min);
        }
        let mut links: Vec<_> = best.keys().copied().collect();
        links.sort_by(|a, b| best[a].gbps.total_cmp(&best[b].gbps));
        let mut table = Self { evidence, best, classes: HashMap::new(), by_place: HashMap::new() };
        for link in links {
            table.classes.entry(table.class(link)).or_default().push(link);
            for place in [link.from, link.to] {
                table.by_place.entry(place).or_default().insert(link);
            }
        }
        table
    }

    pub fn alone(evidence: &'a Evidence, series: SpeedSeries) -> Self {
        Self::new(evidence, evidence.speed_results.get(&series).into_iter().flatten().flatten().cloned())
    }

    fn class(&self, link: Link<PortMemory>) -> Class<'a> {
        let nodes = &self.evidence.nodes;
        [link.from, link.to]
            .map(|at| (at.port_ref.of(nodes).model, at.port_ref.of(nodes).slot(), at.pair_kind(nodes)))
    }

    pub fn links(&self) -> impl Iterator<Item = Link<PortMemory>> {
        self.best.keys().copied()
    }

    pub fn links_of(&self, place: PortMemory) -> impl Iterator<Item = Link<PortMemory>> + Clone {
        self.by_place.get(&place).into_iter().flatten().copied()
    }

    pub fn best_sample(&self, link: Link<PortMemory>) -> PerfSample {
        self.best.get(&link).copied().unwrap_or_default()
    }

    /// Other traffic shared one of its ports in every try.
    pub fn had_other_traffic(&self, link: Link<PortMemory>) -> bool {
        had_other_traffic(self.best_sample(link))
    }

    /// The median of like links. A slow port slows all of its own, so each end's are left out in turn.
    fn peers(&self, link: Link<PortMemory>) -> Option<f32> {
        let class = self.classes.get(&self.class(link))?;
        let middle = class.iter().skip(class.len().saturating_sub(MIDDLE) / 2).take(MIDDLE);
        let median = |keep: &dyn Fn(Link<PortMemory>) -> bool| {
            let kept: Vec<_> = middle.clone().filter(|&&other| keep(other)).collect();
            Some(self.best[*kept.get(kept.len().checked_sub(1)? / 2)?].gbps)
        };
        let without = [link.from, link.to].map(|end| median(&|other| !other.touches(end)));
        without.into_iter().flatten().reduce(f32::max).or_else(|| median(&|other| other != link))
    }

    /// Unknown unless it is known at both ends.
    pub(super) fn capacity(&self, link: Link<PortMemory>) -> Option<f32> {
        Some(capacity_at(self.evidence, link.from)?.min(capacity_at(self.evidence, link.to)?))
    }

    /// Between unlike nodes the laxer bound holds, and no floor holds that the partner could not carry.
    pub fn limits(&self, link: Link<PortMemory>) -> SpeedLimits {
        let [near, far] =
            [link.from, link.to].map(|place| self.evidence.nodes[place.port_ref.node].speed_limits);
        let carried = |partner| {
            move |&floor: &f32| capacity_at(self.evidence, partner).is_none_or(|most| most >= floor)
        };
        let min_gbps = match (near.min_gbps, far.min_gbps) {
            (Some(near), Some(far)) => Some(near.min(far)),
            (near, far) => near.filter(carried(link.to)).or(far.filter(carried(link.from))),
        };
        let max_latency = near.max_latency.into_iter().chain(far.max_latency).reduce(f32::max);
        SpeedLimits { fraction: near.fraction.min(far.fraction), min_gbps, max_latency }
    }

    pub fn shortfall(&self, link: Link<PortMemory>) -> Option<Shortfall> {
        self.shortfall_within(link, self.limits(link))
    }

    pub(super) fn shortfall_within(&self, link: Link<PortMemory>, bounds: SpeedLimits) -> Option<Shortfall> {
        let PerfSample { gbps, latency, .. } = *self.best.get(&link)?;
        let far_below = |&rate: &f32| gbps < bounds.fraction * rate;
        let floor = bounds.min_gbps.filter(|&floor| gbps < floor).map(Shortfall::Floor);
        floor
            .or(bounds.max_latency.filter(|&ceiling| latency > Some(ceiling)).map(Shortfall::Latency))
            .or_else(|| self.peers(link).filter(far_below).map(Shortfall::Peers))
            .or_else(|| self.capacity(link).filter(far_below).map(Shortfall::Capacity))
    }

    /// The site bounds the link's latency, and there is no figure for it.
    pub fn lacks_latency(&self, link: Link<PortMemory>) -> bool {
        link.is_host() && self.limits(link).max_latency.is_some() && self.best_sample(link).latency.is_none()
    }
}
