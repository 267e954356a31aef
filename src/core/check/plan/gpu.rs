//! Plans the tests in GPU memory.

use std::collections::BTreeSet;

use crate::check::evidence::Evidence;
use crate::check::gpu_evidence::{GpuEvidence, GpuPathStatus};
use crate::check::shortcut::empty_if;
use crate::check::test_result::TestResult;
use crate::model::link::{Link, ring};
use crate::model::outcome::Fault;
use crate::model::port_ref::{PortMemory, PortRef};

/// One round tests a GPU against host memory, one settles a single failure, and one tries the other
/// path or the pair of GPUs again.
const MAX_ROUNDS: usize = 3;
/// How many ports along the rail are looked at when an unreliable partner must be replaced.
const SUBSTITUTE_SEARCH: usize = 4;

/// The rings that run beside the first ring in host memory. Where a port serves several GPUs, its rail
/// has a ring for each.
pub fn first_rings(evidence: &Evidence) -> Vec<Link<PortMemory>> {
    let mut links = Vec::new();
    for rail in &evidence.rails {
        let mut rings: Vec<Vec<PortMemory>> = Vec::new();
        for &port in rail.iter().filter(|&&port| evidence.port(port).is_usable()) {
            let registered =
                port.gpu_memories(&evidence.nodes).filter(|&gpu| evidence.gpu.path(gpu).is_some());
            for (position, gpu) in registered.enumerate() {
                rings.resize(rings.len().max(position + 1), Vec::new());
                rings[position].push(gpu);
            }
        }
        // A GPU with no counterpart on another node is tested against host memory in the next round.
        rings.retain(|members| members.len() > 1 || evidence.nodes.len() == 1);
        links.extend(rings.iter().flat_map(|members| ring(members, 1)));
    }
    links
}

/// The links that tell which GPU is at fault, each with a control in host memory between the same ports.
/// The list is empty when every GPU is settled.
pub fn next_round(evidence: &Evidence) -> Vec<Link<PortMemory>> {
    if evidence.gpu.rounds >= MAX_ROUNDS {
        return Vec::new();
    }
    empty_if(!evidence.full && evidence.gpu.has_only_passes(), || {
        let gpus = evidence.rails.iter().flatten().flat_map(|port| port.gpu_memories(&evidence.nodes));
        let mut links: BTreeSet<_> = gpus.flat_map(|gpu| links_to_settle(evidence, gpu)).collect();
        let controls: Vec<_> = links.iter().map(|&link| control_for(link)).collect();
        links.extend(controls);
        links.into_iter().collect()
    })
}

/// Both directions of a link share one control.
fn control_for(link: Link<PortMemory>) -> Link<PortMemory> {
    link.port_refs().undirected().in_host_memory()
}

fn links_to_settle(evidence: &Evidence, preferred: PortMemory) -> Vec<Link<PortMemory>> {
    let mut links = Vec::new();
    let has_only_silences =
        || evidence.gpu.tests(preferred).filter_map(TestResult::fault).all(Fault::is_silence);
    if evidence.gpu.path(preferred).is_none()
        || (evidence.is_excused_by_dead_path(preferred.port_ref) && has_only_silences())
    {
        return links;
    }
    let Some(partner) = host_partner(evidence, preferred.port_ref) else { return links };
    let tries_fallback = evidence.full || evidence.gpu.status(preferred) != GpuPathStatus::Works;
    let fallback = evidence.gpu.fallback(preferred).filter(|_| tries_fallback);
    for gpu in [preferred].into_iter().chain(fallback) {
        if needs_test_with_host(evidence, gpu) {
            let link = Link { from: gpu, to: partner.host() };
            links.extend([link, link.reversed()]);
        }
    }
    let failed = evidence.gpu.failures_with_gpus(preferred).map(|(link, _)| link);
    links.extend(failed.filter(|&link| needs_second_try(&evidence.gpu, link)));
    links
}

fn needs_test_with_host(evidence: &Evidence, gpu: PortMemory) -> bool {
    let gpus = &evidence.gpu;
    // A fallback path is not opened until its first test.
    let failed_to_open = gpus.access.get(&gpu).is_some() && gpus.path(gpu).is_none();
    if failed_to_open {
        return false;
    }
    match gpus.status(gpu) {
        GpuPathStatus::Undecided => true,
        GpuPathStatus::Works => {
            gpus.tests_with_hosts(gpu).next().is_none()
                && gpus
                    .failures_with_gpus(gpu)
                    .any(|(link, _)| evidence.is_proven(link.partner_of(gpu).port_ref))
        }
        GpuPathStatus::Broken(_) => false,
    }
}

/// A link between two working GPUs that has failed once, and has never passed, is tried again.
fn needs_second_try(gpus: &GpuEvidence, link: Link<PortMemory>) -> bool {
    gpus.both_pass_with_hosts(link)
        && gpus.failure_count(link) == 1
        && gpus.outcomes(link).all(Result::is_err)
}

/// The port against whose host memory this port's GPUs are tested.
///
/// The first choice is a reliable port with which this one has passed, and of two such the one that it
/// sends to. If all of those are unreliable, a reliable port that is just as near takes over.
pub fn host_partner(evidence: &Evidence, port: PortRef) -> Option<PortRef> {
    if !evidence.is_proven(port) {
        return None;
    }
    let is_unreliable = |partner| {
        evidence.has_flapped(partner) || evidence.tests_between(port, partner).any(|test| !test.passed())
    };
    let best = evidence
        .tests(port)
        .filter(|test| test.passed() && evidence.is_proven(test.link.partner_of(port)))
        .min_by_key(|test| (is_unreliable(test.link.partner_of(port)), test.link.from != port))?
        .link
        .partner_of(port);
    if !is_unreliable(best) {
        return Some(best);
    }
    let substitute = next_on_rail(evidence, port).into_iter().find(|&other| {
        evidence.is_proven(other)
            && !is_unreliable(other)
            && evidence.distance(port, other) <= evidence.distance(port, best)
    });
    Some(substitute.unwrap_or(best))
}

/// The few ports that follow this one around its rail's ring.
fn next_on_rail(evidence: &Evidence, port: PortRef) -> Vec<PortRef> {
    let Some(rail) = evidence.rail_of(port) else { return Vec::new() };
    let ports = &evidence.rails[rail];
    let next = ports.partition_point(|&other| other <= port);
    ports.iter().copied().cycle().skip(next).take(SUBSTITUTE_SEARCH.min(ports.len() - 1)).collect()
}
