//! Compares a link's speed with three thresholds: the site's own limits, the same rail on nodes with the
//! same hardware, and what its ports and PCIe paths can carry.
//!
//! Only a rail that was measured alone can be called slow. Samples that were taken with every rail
//! running only pick the rails to measure. A figure that other work on the nodes explains says nothing of the rail.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::evidence::{Evidence, SpeedSeries};
use super::test_result::TestResult;
use crate::model::link::Link;
use crate::model::node::SpeedLimits;
use crate::model::outcome::{BackgroundLoad, PerfSample};
use crate::model::port::Slot;
use crate::model::port_ref::{PairKind, PortMemory, PortRef};
use crate::model::transport::Transport;

/// A median is sought only among this many links in the middle of a class, which keeps its cost the
/// same for any number of nodes. Enough are left when any one port's links are taken out.
const MEDIAN_WINDOW: usize = 33;
/// The wait for a CPU that a worker reports if its kernel does not count that time.
const UNCOUNTED_WAIT: f32 = 1.0;

/// Each rail in host memory, and then with each of its ports' nearest GPUs.
pub(super) fn all_series(evidence: &Evidence) -> impl Iterator<Item = SpeedSeries> {
    evidence.rails.iter().enumerate().flat_map(|(rail, ports)| {
        let most_gpus = ports.iter().map(|&port| nearest_gpus(evidence, port).count()).max().unwrap_or(0);
        [None].into_iter().chain((0..most_gpus).map(Some)).map(move |gpu| SpeedSeries { rail, gpu })
    })
}

/// The ends of a series' ring. A port that lacks the series' GPU takes part with its host memory.
pub(super) fn series_members(evidence: &Evidence, series: SpeedSeries) -> Vec<PortMemory> {
    let member = |port: PortRef| {
        series.gpu.and_then(|position| nearest_gpus(evidence, port).nth(position)).unwrap_or(port.host())
    };
    evidence.working_ports(series.rail).map(member).collect()
}

/// The port's nearest GPUs that work. A GPU that is farther away is not meant to keep up with the port.
fn nearest_gpus(evidence: &Evidence, port: PortRef) -> impl Iterator<Item = PortMemory> {
    let distance = |gpu: PortMemory| gpu.pair(&evidence.nodes).map(|pair| pair.distance);
    let least_distance = port.gpu_memories(&evidence.nodes).next().and_then(distance);
    let nearest = port.gpu_memories(&evidence.nodes).filter(move |&gpu| distance(gpu) <= least_distance);
    nearest.filter_map(|gpu| evidence.gpu.working(gpu))
}

/// The threshold that a link misses. The site's limits are looked at first, since they fail the check.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortfall {
    /// `speed.min_bandwidth`, in Gb/s.
    Floor(f32),
    /// `speed.max_latency`, in microseconds.
    Latency(f32),
    /// The median of links with the same hardware, in Gb/s.
    Peers(f32),
    /// What the ports and PCIe paths can carry, in Gb/s.
    Capacity(f32),
}

/// The Gb/s that can pass between the fabric and this memory, if that is known.
pub(super) fn capacity_at(evidence: &Evidence, end: PortMemory) -> Option<f32> {
    end.pair(&evidence.nodes).map_or(evidence.port(end.port_ref).capacity, |pair| pair.capacity)
}

fn had_other_traffic(sample: PerfSample) -> bool {
    sample.load.is_some_and(|load| load.other_traffic == Some(true))
}

/// The share of a sample that other work may have taken. Other traffic may have taken all of it.
pub fn busy_share(sample: PerfSample) -> f32 {
    if had_other_traffic(sample) { 1.0 } else { sample.load.map_or(0.0, cpu_wait_share) }
}

fn cpu_wait_share(load: BackgroundLoad) -> f32 {
    if load.cpu_wait_share == UNCOUNTED_WAIT { 0.0 } else { load.cpu_wait_share.min(1.0) }
}

/// The most that a link could have done if it had not lost `busy_share` of its time.
pub fn gbps_if_idle(gbps: f32, busy_share: f32) -> f32 {
    if busy_share < 1.0 { gbps / (1.0 - busy_share) } else { f32::INFINITY }
}

#[derive(PartialEq, Eq, Hash)]
struct EndHardware<'a> {
    nic_model: u32,
    slot: Slot<'a>,
    gpu: Option<PairKind<'a>>,
}

/// The hardware of a link's sender and of its receiver. Links of one class should be equally fast.
type LinkClass<'a> = [EndHardware<'a>; 2];

/// The best that each link of a series has done.
pub struct SpeedTable<'a> {
    evidence: &'a Evidence,
    best: BTreeMap<Link<PortMemory>, PerfSample>,
    tries: BTreeMap<Link<PortMemory>, Vec<PerfSample>>,
    /// Each class has its slowest link first.
    by_class: HashMap<LinkClass<'a>, Vec<Link<PortMemory>>>,
    by_end: HashMap<PortMemory, BTreeSet<Link<PortMemory>>>,
}

impl<'a> SpeedTable<'a> {
    pub fn new(evidence: &'a Evidence, tests: impl IntoIterator<Item = TestResult<PortMemory>>) -> Self {
        let mut best_by_link: BTreeMap<_, PerfSample> = BTreeMap::new();
        let mut tries: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for TestResult { link, outcome } in tests {
            let Ok(sample) = outcome else { continue };
            tries.entry(link).or_default().push(sample);
            let best = best_by_link.entry(link).or_insert(sample);
            if sample.gbps > best.gbps {
                (best.gbps, best.load) = (sample.gbps, sample.load);
            }
            best.latency = best.latency.into_iter().chain(sample.latency).reduce(f32::min);
        }
        let mut links: Vec<_> = best_by_link.keys().copied().collect();
        links.sort_by(|one, other| best_by_link[one].gbps.total_cmp(&best_by_link[other].gbps));
        let mut table =
            Self { evidence, best: best_by_link, tries, by_class: HashMap::new(), by_end: HashMap::new() };
        for link in links {
            table.by_class.entry(table.class(link)).or_default().push(link);
            for end in [link.from, link.to] {
                table.by_end.entry(end).or_default().insert(link);
            }
        }
        table
    }

    /// The table of every round in which the series was measured alone.
    pub fn alone(evidence: &'a Evidence, series: SpeedSeries) -> Self {
        let rounds = evidence.speed_results.get(&series).into_iter().flatten();
        Self::new(evidence, rounds.flatten().cloned())
    }

    fn class(&self, link: Link<PortMemory>) -> LinkClass<'a> {
        let nodes = &self.evidence.nodes;
        [link.from, link.to].map(|end| {
            let port = end.port_ref.of(nodes);
            EndHardware { nic_model: port.model, slot: port.slot(), gpu: end.pair_kind(nodes) }
        })
    }

    pub fn links(&self) -> impl Iterator<Item = Link<PortMemory>> {
        self.best.keys().copied()
    }

    pub fn links_of(&self, end: PortMemory) -> impl Iterator<Item = Link<PortMemory>> + Clone {
        self.by_end.get(&end).into_iter().flatten().copied()
    }

    pub fn best_sample(&self, link: Link<PortMemory>) -> PerfSample {
        self.best.get(&link).copied().unwrap_or_default()
    }

    /// Whether other traffic shared one of the link's ports in any try.
    pub fn had_other_traffic(&self, link: Link<PortMemory>) -> bool {
        self.tries.get(&link).into_iter().flatten().any(|&sample| had_other_traffic(sample))
    }

    pub fn try_count(&self, link: Link<PortMemory>) -> usize {
        self.tries.get(&link).map_or(0, Vec::len)
    }

    /// How many tries of the link fall short by more than other work on its nodes explains.
    pub fn unexplained_shortfalls(&self, link: Link<PortMemory>) -> usize {
        let receiver_wait = self.receiver_wait_share(link);
        let if_idle = |&sample: &PerfSample| {
            let share = busy_share(sample).max(receiver_wait);
            let latency = sample.latency.map(|latency| latency * (1.0 - share));
            PerfSample { gbps: gbps_if_idle(sample.gbps, share), latency, ..sample }
        };
        let tries = self.tries.get(&link).into_iter().flatten().map(if_idle);
        tries.filter(|&sample| self.shortfall_of(sample, link, self.limits(link)).is_some()).count()
    }

    /// libfabric needs the receiver's CPU too. Only senders time their waits, so the receiver's own sends stand in.
    fn receiver_wait_share(&self, link: Link<PortMemory>) -> f32 {
        if self.evidence.port(link.to.port_ref).transport == Transport::Verbs {
            return 0.0;
        }
        let sends = self.links_of(link.to).filter(|other| other.from == link.to);
        let loads = sends.flat_map(|send| &self.tries[&send]).filter_map(|sample| sample.load);
        loads.map(cpu_wait_share).fold(0.0, f32::max)
    }

    /// The median Gb/s of the link's class. A slow port slows all of its own links, so each end's links
    /// are left out in turn, and the higher median counts.
    fn peer_median(&self, link: Link<PortMemory>) -> Option<f32> {
        let class = self.by_class.get(&self.class(link))?;
        let without_each_end =
            [link.from, link.to].map(|end| self.median(class, |other| !other.touches(end)));
        let highest = without_each_end.into_iter().flatten().reduce(f32::max);
        highest.or_else(|| self.median(class, |other| other != link))
    }

    fn median(&self, class: &[Link<PortMemory>], keep: impl Fn(Link<PortMemory>) -> bool) -> Option<f32> {
        let window = class.iter().skip(class.len().saturating_sub(MEDIAN_WINDOW) / 2).take(MEDIAN_WINDOW);
        let kept: Vec<_> = window.filter(|&&link| keep(link)).collect();
        let middle = kept.len().checked_sub(1)? / 2;
        Some(self.best[kept[middle]].gbps)
    }

    /// A link's capacity is known only if that of both ends is.
    pub(super) fn capacity(&self, link: Link<PortMemory>) -> Option<f32> {
        Some(capacity_at(self.evidence, link.from)?.min(capacity_at(self.evidence, link.to)?))
    }

    /// Where the two nodes have different limits, the less strict one applies. A floor that only one
    /// node has applies only if the other end could carry it.
    pub fn limits(&self, link: Link<PortMemory>) -> SpeedLimits {
        let sender = self.evidence.nodes[link.from.port_ref.node].speed_limits;
        let receiver = self.evidence.nodes[link.to.port_ref.node].speed_limits;
        let can_carry = |end, floor| capacity_at(self.evidence, end).is_none_or(|capacity| capacity >= floor);
        let min_gbps = match (sender.min_gbps, receiver.min_gbps) {
            (Some(one), Some(other)) => Some(one.min(other)),
            (Some(floor), None) => can_carry(link.to, floor).then_some(floor),
            (None, Some(floor)) => can_carry(link.from, floor).then_some(floor),
            (None, None) => None,
        };
        let max_latency = sender.max_latency.into_iter().chain(receiver.max_latency).reduce(f32::max);
        SpeedLimits { fraction: sender.fraction.min(receiver.fraction), min_gbps, max_latency }
    }

    pub fn shortfall(&self, link: Link<PortMemory>) -> Option<Shortfall> {
        self.shortfall_within(link, self.limits(link))
    }

    pub(super) fn shortfall_within(&self, link: Link<PortMemory>, limits: SpeedLimits) -> Option<Shortfall> {
        self.shortfall_of(*self.best.get(&link)?, link, limits)
    }

    fn shortfall_of(
        &self,
        sample: PerfSample,
        link: Link<PortMemory>,
        limits: SpeedLimits,
    ) -> Option<Shortfall> {
        let PerfSample { gbps, latency, .. } = sample;
        let is_far_below = |&expected: &f32| gbps < limits.fraction * expected;
        let floor = limits.min_gbps.filter(|&floor| gbps < floor).map(Shortfall::Floor);
        floor
            .or(limits.max_latency.filter(|&limit| latency > Some(limit)).map(Shortfall::Latency))
            .or_else(|| self.peer_median(link).filter(is_far_below).map(Shortfall::Peers))
            .or_else(|| self.capacity(link).filter(is_far_below).map(Shortfall::Capacity))
    }

    /// Whether the site limits the link's latency, and no try has measured it.
    pub fn lacks_latency(&self, link: Link<PortMemory>) -> bool {
        link.is_host() && self.limits(link).max_latency.is_some() && self.best_sample(link).latency.is_none()
    }
}
