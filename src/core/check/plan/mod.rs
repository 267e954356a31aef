//! The order of a check's rounds: first the proof that data arrives, and then the measurements.

pub mod gpu;
pub mod host;
pub mod mesh;
pub mod record;
pub mod rematch;
pub mod round;
pub mod speed;

use self::round::{Purpose, Round};
use super::evidence::Evidence;
use super::round::link_test::Sampling;
use crate::model::finding::{Finding, Severity};
use crate::model::link::Link;
use crate::model::port_ref::PortMemory;

fn in_host_memory(links: Vec<Link>) -> impl Iterator<Item = Link<PortMemory>> {
    links.into_iter().map(Link::in_host_memory)
}

pub fn next_proof(evidence: &Evidence) -> Option<Round> {
    let rematch_after = |rounds| {
        let is_due = evidence.rounds == rounds && !evidence.rematched;
        let links = if is_due { rematch::links(evidence) } else { Vec::new() };
        Round::of(Purpose::Rematch, Sampling::None, in_host_memory(links))
    };
    let rails = || {
        let gpus = if evidence.rounds == 0 { gpu::first_rings(evidence) } else { Vec::new() };
        Round::of(
            Purpose::Rails,
            Sampling::Concurrent,
            in_host_memory(host::next_round(evidence)).chain(gpus),
        )
    };
    let gpus = || Round::of(Purpose::Gpus, Sampling::Concurrent, gpu::next_round(evidence));
    // Unlike nodes may have no rail in common, and so no ring, until they have been matched.
    let mut round = rematch_after(1).or_else(rails).or_else(|| rematch_after(0)).or_else(gpus)?;
    for trial in round.tests.iter_mut().filter(|it| it.sampling == Sampling::Concurrent && it.link.is_host())
    {
        let bounded =
            |place: PortMemory| evidence.nodes[place.port_ref.node].speed_limits.max_latency.is_some();
        trial.ping = bounded(trial.link.from) || bounded(trial.link.to);
    }
    Some(round)
}

/// A quick check that has failed has said all that matters, unless the job will use the other rails.
pub fn is_worth_measuring(evidence: &Evidence, findings: &[Finding]) -> bool {
    evidence.full || evidence.may_degrade || findings.iter().all(|finding| finding.severity != Severity::Fail)
}

pub fn next_measurement(evidence: &Evidence) -> Option<Round> {
    if evidence.out_of_time {
        return None;
    }
    let cells = if evidence.full { mesh::next_round(evidence) } else { Vec::new() };
    Round::of(Purpose::Mesh, Sampling::None, in_host_memory(cells)).or_else(|| {
        let (series, trials) = speed::next_round(evidence)?;
        Some(Round { purpose: Purpose::Speed(series), tests: trials })
    })
}
