//! Who tests with whom in GPU memory.

use std::collections::BTreeSet;

use crate::check::evidence::Evidence;
use crate::check::gpu_evidence::GpuPathStatus;
use crate::check::shortcut::empty_if;
use crate::model::link::{Link, ring};
use crate::model::outcome::fault_of;
use crate::model::port_ref::{PortMemory, PortRef};

/// Against host memory, once more to settle a single failure, and then the other path or the pair.
const MAX_ROUNDS: usize = 3;

/// Rings beside the host's first. Where a port serves several GPUs, its rail has a ring for each.
pub fn first_rings(evidence: &Evidence) -> Vec<Link<PortMemory>> {
    let mut links = Vec::new();
    for rail in &evidence.rails {
        let mut rings: Vec<Vec<PortMemory>> = Vec::new();
        for &seat in rail.iter().filter(|&&seat| evidence.port(seat).usable()) {
            let ready =
                seat.gpu_memories(&evidence.nodes).filter(|&place| evidence.gpu.path(place).is_some());
            for (index, place) in ready.enumerate() {
                rings.resize(rings.len().max(index + 1), Vec::new());
                rings[index].push(place);
            }
        }
        // A GPU with no counterpart on another node meets host memory in the next round.
        rings.retain(|members| members.len() > 1 || evidence.nodes.len() == 1);
        links.extend(rings.iter().flat_map(|members| ring(members, 1)));
    }
    links
}

/// The links that tell one end from the other, with their controls; none when all is settled.
pub fn next_round(evidence: &Evidence) -> Vec<Link<PortMemory>> {
    empty_if(!evidence.full && evidence.gpu.has_only_passes(), || open_questions(evidence))
}

fn open_questions(evidence: &Evidence) -> Vec<Link<PortMemory>> {
    let mut links = BTreeSet::new();
    let seats = evidence.rails.iter().flatten().filter(|_| evidence.gpu.rounds < MAX_ROUNDS);
    for first in seats.flat_map(|seat| seat.gpu_memories(&evidence.nodes)) {
        let Some(partner) = evidence.gpu.path(first).and_then(|_| host_partner(evidence, first.port_ref))
        else {
            continue;
        };
        let in_doubt = evidence.gpu.status(first) != GpuPathStatus::Works;
        let second = evidence.gpu.second(first).filter(|_| evidence.full || in_doubt);
        for place in [first].into_iter().chain(second).filter(|&place| needs_trial(evidence, place)) {
            let link = Link { from: place, to: partner.host() };
            links.extend([link, link.reversed()]);
        }
        let failed = evidence.gpu.failures_with_gpus(first).map(|failure| failure.0);
        links.extend(failed.filter(|&link| {
            is_unexplained(evidence, link)
                && evidence.gpu.outcomes(link).filter_map(fault_of).count() == 1
                && evidence.gpu.outcomes(link).all(Result::is_err)
        }));
    }
    let controls: Vec<_> = links.iter().map(|link| link.port_refs()).collect();
    let controls = controls.into_iter().map(|link| link.min(link.reversed()).in_host_memory());
    links.extend(controls);
    links.into_iter().collect()
}

/// A port with which this one has passed in host memory: if possible one that has had no trouble since,
/// and the one that it sends to. If all of those have had trouble, the next one as near that has not.
pub fn host_partner(evidence: &Evidence, seat: PortRef) -> Option<PortRef> {
    let passed = evidence.tests(seat).filter(|test| test.outcome.is_ok() && evidence.proven(seat));
    let partners =
        passed.map(|test| (test.link, test.link.partner_of(seat))).filter(|it| evidence.proven(it.1));
    let is_shaky = |partner| {
        evidence.error_counters(partner).link_drops > 0
            || evidence.tests_between(seat, partner).any(|it| it.outcome.is_err())
    };
    let (_, best) = partners.min_by_key(|&(link, partner)| (is_shaky(partner), link.from != seat))?;
    let stand_in = || {
        let (rail, at) =
            evidence.rails.iter().find_map(|rail| Some((rail, rail.binary_search(&seat).ok()?)))?;
        let mut near = rail.iter().copied().cycle().skip(at + 1).take((rail.len() - 1).min(4));
        near.find(|&it| {
            evidence.proven(it)
                && !is_shaky(it)
                && evidence.distance(seat, it) <= evidence.distance(seat, best)
        })
    };
    is_shaky(best).then(stand_in).flatten().or(Some(best))
}

fn needs_trial(evidence: &Evidence, place: PortMemory) -> bool {
    let gpu = &evidence.gpu;
    let can_open = gpu.path(place).is_some() || gpu.access.get(&place).is_none();
    let accused = || {
        gpu.tests_with_hosts(place).next().is_none()
            && gpu.failures_with_gpus(place).any(|(link, _)| evidence.proven(link.partner_of(place).port_ref))
    };
    can_open
        && match gpu.status(place) {
            GpuPathStatus::Undecided => true,
            GpuPathStatus::Works => accused(),
            GpuPathStatus::Broken(_) => false,
        }
}

/// Whether both ends of a failed link between GPUs have since passed against host memory.
pub fn is_unexplained(evidence: &Evidence, link: Link<PortMemory>) -> bool {
    [link.from, link.to].into_iter().all(|place| {
        evidence.gpu.status(place) == GpuPathStatus::Works
            && evidence.gpu.tests_with_hosts(place).any(|test| test.outcome.is_ok())
    })
}
