//! Plans a check's rounds: first those that prove that data arrives, and then the measurements.
//!
//! Every node plans from the same evidence, so all arrive at the same round with no further message.

mod gpu;
pub mod host;
pub mod mesh;
pub mod record;
mod rematch;
pub mod round;
pub mod speed;
pub mod sweep;

pub(super) use self::gpu::host_partner;
use self::round::{Purpose, Round};
use super::evidence::Evidence;
use super::round::link_test::Sampling;
use crate::model::finding::{Finding, Severity};
use crate::model::link::Link;
use crate::model::port_ref::PortMemory;

/// The next round that can prove a port or find a fault, or `None` when nothing is left to learn.
pub fn next_proof(evidence: &Evidence) -> Option<Round> {
    if evidence.is_proof_unfinished {
        return None;
    }
    // Rails are corrected after the first ring. But nodes with different hardware may have no rail in
    // common, and so no ring, until they have been matched.
    let mut round = rematch_round(evidence, 1)
        .or_else(|| rails_round(evidence))
        .or_else(|| rematch_round(evidence, 0))
        .or_else(|| Round::of(Purpose::Gpus, Sampling::Concurrent, gpu::next_round(evidence)))?;
    let limits_latency =
        |end: PortMemory| evidence.nodes[end.port_ref.node].speed_limits.max_latency.is_some();
    for test in &mut round.tests {
        if test.sampling == Sampling::Concurrent && test.link.is_host() {
            test.ping = limits_latency(test.link.from) || limits_latency(test.link.to);
        }
    }
    Some(round)
}

fn rematch_round(evidence: &Evidence, after_rounds: usize) -> Option<Round> {
    if evidence.rematched || evidence.rounds != after_rounds {
        return None;
    }
    Round::of(Purpose::Rematch, Sampling::None, in_host_memory(rematch::links(evidence)))
}

fn rails_round(evidence: &Evidence) -> Option<Round> {
    let gpu_links = if evidence.rounds == 0 { gpu::first_rings(evidence) } else { Vec::new() };
    let links = in_host_memory(host::next_round(evidence)).chain(gpu_links);
    let round = Round::of(Purpose::Rails, Sampling::Concurrent, links)?;
    Some(if evidence.rounds == 0 { Round { flows: sweep::plan(evidence), ..round } } else { round })
}

/// After a quick check has failed, speed matters only if the job may still start on the other rails.
pub fn is_worth_measuring(evidence: &Evidence, findings: &[Finding]) -> bool {
    evidence.full || evidence.may_degrade || findings.iter().all(|finding| finding.severity != Severity::Fail)
}

/// The next round that maps the fabric or measures a rail alone.
pub fn next_measurement(evidence: &Evidence) -> Option<Round> {
    if evidence.out_of_time {
        return None;
    }
    let maps_fabric = evidence.full && !evidence.sweep.has_any_dead_path();
    let mesh_links = if maps_fabric { mesh::next_round(evidence) } else { Vec::new() };
    Round::of(Purpose::Mesh, Sampling::None, in_host_memory(mesh_links))
        .or_else(|| speed::next_round(evidence))
}

fn in_host_memory(links: Vec<Link>) -> impl Iterator<Item = Link<PortMemory>> {
    links.into_iter().map(Link::in_host_memory)
}
