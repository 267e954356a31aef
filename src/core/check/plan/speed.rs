//! Plans which rails are measured alone, and in what order.
//!
//! A series is measured around a ring. Each link that falls short is then measured again, and each of
//! its ends with a third node, which shows whether an end or the path between them is slow.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::round::{Purpose, Round};
use crate::check::comment::annotated_memory;
use crate::check::evidence::{Evidence, SpeedSeries};
use crate::check::round::flow_plan::FlowPlan;
use crate::check::round::link_test::{LinkTest, MAX_CONNECTIONS, Sampling};
use crate::check::shortcut::empty_if;
use crate::check::speed::{SpeedTable, all_series, capacity_at, series_members};
use crate::check::test_result::TestResult;
use crate::model::finding::FaultKind;
use crate::model::link::{Link, ring};
use crate::model::node::SpeedLimits;
use crate::model::port_ref::PortMemory;

/// The share of its expected rate under which a concurrent sample looks slow. With eight rails running
/// at once, healthy ones have read a third of their rate.
const CONCURRENT_SHARE: f32 = 0.3;
/// Under this many Gb/s a short sample is only a few messages, and one pause of the scheduler decides it.
const NOISY_BELOW_GBPS: f32 = 1.0;
/// This takes the place of [`CONCURRENT_SHARE`] for such samples.
const NOISY_SHARE: f32 = 0.1;
/// Other work can only lower a figure, so a link that falls short gets this many tries.
const MAX_TRIES: usize = 4;
/// How far along the ring a healthy third node is looked for.
const THIRD_NODE_SEARCH: usize = 8;

pub(super) fn next_round(evidence: &Evidence) -> Option<Round> {
    all_series(evidence).find_map(|series| {
        let links = pending_links(evidence, series);
        (!links.is_empty()).then(|| Round {
            purpose: Purpose::Speed(series),
            tests: in_waves(links),
            flows: FlowPlan::default(),
        })
    })
}

/// The links of a series that are to be measured next.
pub fn pending_links(evidence: &Evidence, series: SpeedSeries) -> Vec<Link<PortMemory>> {
    let rounds = evidence.speed_results.get(&series).map_or(0, Vec::len);
    if rounds >= MAX_TRIES || evidence.sweep.has_dead_path(series.rail) {
        return Vec::new();
    }
    let members = series_members(evidence, series);
    if members.len() < evidence.nodes.len().min(2) {
        return Vec::new();
    }
    let mut links = match rounds {
        0 if evidence.full || was_slow(evidence, &members) || looks_slow(evidence, series, &members) => {
            ring(&members, 1).collect()
        }
        0 => Vec::new(),
        1 => with_third_nodes(&SpeedTable::alone(evidence, series), &members),
        _ => suspect_links(&SpeedTable::alone(evidence, series)).into_iter().collect(),
    };
    // In a GPU series, two neighbours may both lack the GPU. The host series covers their link.
    links.retain(|link| link.is_host() == series.gpu.is_none());
    links
}

/// Whether a node's Slurm comment calls one of the members slow. Only a measurement can clear that comment.
fn was_slow(evidence: &Evidence, members: &[PortMemory]) -> bool {
    members.iter().any(|&member| {
        let node = member.port_ref.node;
        let Some(annotation) = &evidence.nodes[node].annotation else { return false };
        // Comparing the fallback paths makes a GPU match whichever path it works by.
        annotation.fault_kind == FaultKind::Speed
            && annotated_memory(evidence, node, annotation)
                .is_some_and(|slow| slow.other_path() == member.other_path())
    })
}

/// Whether the samples that were taken with every rail running call for a measurement.
fn looks_slow(evidence: &Evidence, series: SpeedSeries, members: &[PortMemory]) -> bool {
    let samples = || members.iter().flat_map(|&member| concurrent_samples(evidence, series, member));
    let slow_links = empty_if(are_clearly_fast(evidence, samples()), || {
        slow_concurrent_links(evidence, &SpeedTable::new(evidence, samples()), series)
    });
    !slow_links.is_empty()
}

fn concurrent_samples(
    evidence: &Evidence,
    series: SpeedSeries,
    member: PortMemory,
) -> impl Iterator<Item = TestResult<PortMemory>> {
    let host_tests = series.gpu.is_none().then(|| evidence.tests(member.port_ref)).into_iter().flatten();
    let gpu_tests = (!member.is_host()).then(|| evidence.gpu.tests(member)).into_iter().flatten();
    host_tests
        .map(|test| TestResult { link: test.link.in_host_memory(), outcome: test.outcome.clone() })
        .chain(gpu_tests.cloned())
}

/// A cheap test that spares a healthy step the table. Every sample is within the limits of both its
/// nodes, and even the slowest would do beside the fastest sample and the highest capacity.
fn are_clearly_fast(evidence: &Evidence, tests: impl Iterator<Item = TestResult<PortMemory>>) -> bool {
    let mut slowest = f32::INFINITY;
    let mut highest_expected = 0f32;
    for TestResult { link, outcome } in tests {
        let Ok(sample) = outcome else { continue };
        for end in [link.from, link.to] {
            let SpeedLimits { min_gbps, max_latency, .. } = evidence.nodes[end.port_ref.node].speed_limits;
            // Latency is measured only in host memory.
            let meets_latency = |limit| sample.latency.map_or(!link.is_host(), |latency| latency <= limit);
            let meets_limits =
                min_gbps.is_none_or(|floor| sample.gbps >= floor) && max_latency.is_none_or(meets_latency);
            if !meets_limits {
                return false;
            }
        }
        slowest = slowest.min(sample.gbps);
        highest_expected =
            highest_expected.max(sample.gbps).max(capacity_at(evidence, link.from).unwrap_or(0.0));
    }
    slowest >= CONCURRENT_SHARE * highest_expected
}

fn slow_concurrent_links(
    evidence: &Evidence,
    table: &SpeedTable<'_>,
    series: SpeedSeries,
) -> Vec<Link<PortMemory>> {
    let is_noisy = table
        .links()
        .all(|link| table.best_sample(link).gbps.max(table.capacity(link).unwrap_or(0.0)) < NOISY_BELOW_GBPS);
    let share = if is_noisy { NOISY_SHARE } else { CONCURRENT_SHARE };
    let gpus_on_port = |end: PortMemory| end.port_ref.gpu_memories(&evidence.nodes).count();
    let is_slow = |&link: &Link<PortMemory>| {
        // The rings of all GPUs on one port run at once, and divide its bandwidth.
        let rings = if series.gpu.is_some() { gpus_on_port(link.from).max(gpus_on_port(link.to)) } else { 1 };
        let mut limits = table.limits(link);
        limits.fraction = limits.fraction.min(share / rings as f32);
        table.shortfall_within(link, limits).is_some() || table.lacks_latency(link)
    };
    table.links().filter(is_slow).collect()
}

fn suspect_links(table: &SpeedTable<'_>) -> BTreeSet<Link<PortMemory>> {
    table.links().filter(|&link| table.shortfall(link).is_some() || table.lacks_latency(link)).collect()
}

/// Each suspect link again, and each of its ends with a third node.
fn with_third_nodes(table: &SpeedTable<'_>, members: &[PortMemory]) -> Vec<Link<PortMemory>> {
    let suspect_links = suspect_links(table);
    let suspects: HashSet<_> = suspect_links.iter().flat_map(|link| [link.from, link.to]).collect();
    let mut connections: HashMap<PortMemory, usize> = HashMap::new();
    let mut links = suspect_links.clone();
    for link in suspect_links {
        let start = members.binary_search(&link.to).unwrap_or(0);
        let third = (1..=THIRD_NODE_SEARCH.min(members.len()))
            .map(|offset| members[(start + offset) % members.len()])
            .filter(|&other| !link.touches(other))
            .filter(|other| connections.get(other).is_none_or(|&held| held < MAX_CONNECTIONS))
            .min_by_key(|other| (suspects.contains(other), other.is_host()));
        if let Some(third) = third {
            *connections.entry(third).or_default() += 2;
            links.extend([Link { to: third, ..link }, Link { from: third, ..link }]);
        }
    }
    links.into_iter().collect()
}

/// Puts each link in the first wave in which both its nodes are idle. A ring takes two waves, or three
/// if its length is odd.
pub fn in_waves(links: Vec<Link<PortMemory>>) -> Vec<LinkTest> {
    let mut busy = HashSet::new();
    let mut tests = Vec::with_capacity(links.len());
    for link in links {
        let nodes = [link.from.port_ref.node, link.to.port_ref.node];
        let mut wave = 0;
        while nodes.iter().any(|&node| busy.contains(&(node, wave))) {
            wave += 1;
        }
        busy.extend(nodes.map(|node| (node, wave)));
        tests.push(LinkTest { link, sampling: Sampling::Alone, ping: link.is_host(), wave });
    }
    tests
}
