//! Which rails are measured alone, and in what order.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::check::evidence::{Evidence, SpeedSeries};
use crate::check::round::link_test::{LinkTest, MAX_CONNECTIONS, Sampling};
use crate::check::shortcut::empty_if;
use crate::check::speed::{SpeedTable, capacity_at};
use crate::check::test_result::TestResult;
use crate::model::finding::FaultKind;
use crate::model::link::{Link, ring};
use crate::model::node::SpeedLimits;
use crate::model::port_ref::PortMemory;

/// With eight rails running at once, healthy ones have read a third of their rate.
const CONCURRENT_SHARE: f32 = 0.3;
/// Under this many Gb/s a short sample is a few messages, and one pause of the scheduler decides it.
const THIN_SAMPLE: f32 = 1.0;
const THIN_SHARE: f32 = 0.1;
/// Other work can only lower a figure, so a link that falls short gets this many tries.
const MAX_LOOKS: usize = 4;
/// How far along the ring a sound third node is looked for.
const REACH: usize = 8;

/// The next series to measure, with its trials.
pub fn next_round(evidence: &Evidence) -> Option<(SpeedSeries, Vec<LinkTest>)> {
    SpeedSeries::all(evidence).find_map(|series| {
        let links = links(evidence, series);
        (!links.is_empty()).then(|| (series, in_waves(links)))
    })
}

/// What is still to be measured of a series.
pub fn links(evidence: &Evidence, series: SpeedSeries) -> Vec<Link<PortMemory>> {
    let rounds = evidence.speed_results.get(&series).map_or(0, Vec::len);
    let members = if rounds < MAX_LOOKS { series.members(evidence) } else { Vec::new() };
    let links = match rounds {
        _ if members.len() < evidence.nodes.len().min(2) => Vec::new(),
        0 if evidence.full || was_slow(evidence, &members) || looks_slow(evidence, series, &members) => {
            ring(&members, 1).collect()
        }
        0 => Vec::new(),
        1 => second_look(&SpeedTable::alone(evidence, series), &members),
        _ => doubtful(&SpeedTable::alone(evidence, series)).into_iter().collect(),
    };
    links.into_iter().filter(|&link| series.includes(link)).collect()
}

/// By a node's comment, which only a measurement can outdate.
fn was_slow(evidence: &Evidence, members: &[PortMemory]) -> bool {
    members.iter().any(|&member| {
        let node = member.port_ref.node;
        let annotation = evidence.nodes[node].annotation.as_ref().filter(|it| it.concern == FaultKind::Speed);
        annotation
            .and_then(|it| it.port_memory(evidence, node))
            .is_some_and(|it| it.other_path() == member.other_path())
    })
}

/// By the samples that were taken with every rail running.
fn looks_slow(evidence: &Evidence, series: SpeedSeries, members: &[PortMemory]) -> bool {
    let samples = || members.iter().flat_map(|&place| samples(evidence, series, place));
    !empty_if(clears_every_bar(evidence, samples()), || {
        slow_links(&SpeedTable::new(evidence, samples()), series)
    })
    .is_empty()
}

fn samples(
    evidence: &Evidence,
    series: SpeedSeries,
    place: PortMemory,
) -> impl Iterator<Item = TestResult<PortMemory>> {
    let in_host = series.gpu.is_none().then(|| evidence.tests(place.port_ref)).into_iter().flatten();
    let in_host =
        in_host.map(|test| TestResult { link: test.link.in_host_memory(), outcome: test.outcome.clone() });
    in_host.chain((!place.is_host()).then(|| evidence.gpu.tests(place)).into_iter().flatten().cloned())
}

/// Even the slowest would do beside the fastest, on the best port, and within the bounds of either of its ends.
fn clears_every_bar(evidence: &Evidence, samples: impl Iterator<Item = TestResult<PortMemory>>) -> bool {
    let (mut slowest, mut bar) = (f32::INFINITY, 0f32);
    for (link, pace) in samples.filter_map(|test| Some((test.link, test.outcome.ok()?))) {
        let is_within = |place: PortMemory| {
            let SpeedLimits { min_gbps, max_latency, .. } = evidence.nodes[place.port_ref.node].speed_limits;
            let is_prompt = |ceiling| pace.latency.map_or(!link.is_host(), |latency| latency <= ceiling);
            min_gbps.is_none_or(|floor| pace.gbps >= floor) && max_latency.is_none_or(is_prompt)
        };
        if !is_within(link.from) || !is_within(link.to) {
            return false;
        }
        slowest = slowest.min(pace.gbps);
        bar = bar.max(pace.gbps).max(capacity_at(evidence, link.from).unwrap_or(0.0));
    }
    slowest >= CONCURRENT_SHARE * bar
}

fn slow_links(table: &SpeedTable<'_>, series: SpeedSeries) -> Vec<Link<PortMemory>> {
    let is_thin = table
        .links()
        .all(|link| table.best_sample(link).gbps.max(table.capacity(link).unwrap_or(0.0)) < THIN_SAMPLE);
    let share = if is_thin { THIN_SHARE } else { CONCURRENT_SHARE };
    let is_slow = |&link: &Link<PortMemory>| {
        let sharing = |place: PortMemory| place.port_ref.gpu_memories(&table.evidence.nodes).count();
        let sharing = if series.gpu.is_some() { sharing(link.from).max(sharing(link.to)) } else { 1 };
        let mut bounds = table.limits(link);
        bounds.fraction = bounds.fraction.min(share / sharing as f32);
        table.shortfall_within(link, bounds).is_some() || table.lacks_latency(link)
    };
    table.links().filter(is_slow).collect()
}

fn doubtful(table: &SpeedTable<'_>) -> BTreeSet<Link<PortMemory>> {
    table.links().filter(|&link| table.shortfall(link).is_some() || table.lacks_latency(link)).collect()
}

/// Each doubtful link again, and each of its ends with a third node.
fn second_look(table: &SpeedTable<'_>, members: &[PortMemory]) -> Vec<Link<PortMemory>> {
    let doubtful = doubtful(table);
    let suspects: HashSet<_> = doubtful.iter().flat_map(|link| [link.from, link.to]).collect();
    let (mut links, mut load) = (BTreeSet::new(), HashMap::<PortMemory, usize>::new());
    for &link in &doubtful {
        let start = members.binary_search(&link.to).unwrap_or(0);
        let later = (1..=REACH.min(members.len())).map(|step| members[(start + step) % members.len()]);
        let free =
            later.filter(|&it| !link.touches(it) && load.get(&it).is_none_or(|&held| held < MAX_CONNECTIONS));
        if let Some(third) = free.min_by_key(|other| (suspects.contains(other), other.is_host())) {
            *load.entry(third).or_default() += 2;
            links.extend([Link { to: third, ..link }, Link { from: third, ..link }]);
        }
    }
    links.extend(doubtful);
    links.into_iter().collect()
}

/// No node has two links in one wave. A ring takes two waves, or three if its length is odd.
pub fn in_waves(links: Vec<Link<PortMemory>>) -> Vec<LinkTest> {
    let mut busy = HashSet::new();
    let place = |link: Link<PortMemory>| {
        let nodes = [link.from.port_ref.node, link.to.port_ref.node];
        let wave = (0..).find(|&wave| nodes.iter().all(|&node| !busy.contains(&(node, wave)))).unwrap_or(0);
        busy.extend(nodes.map(|node| (node, wave)));
        LinkTest { link, sampling: Sampling::Alone, ping: link.is_host(), wave }
    };
    links.into_iter().map(place).collect()
}
