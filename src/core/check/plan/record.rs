//! Adds the results of a round to the evidence.

use std::collections::BTreeSet;

use super::rematch::rematch;
use super::round::{Purpose, Round};
use crate::check::evidence::Evidence;
use crate::check::round::messages::{Offers, Opened};
use crate::check::round::results::RoundResults;
use crate::check::sweep_evidence::take_dead_ports;
use crate::check::test_result::TestResult;
use crate::model::link::Link;
use crate::model::outcome::TestOutcome;
use crate::model::port_ref::{PortMemory, PortRef};

/// Records everything that the nodes have reported in a round.
pub fn record_results(evidence: &mut Evidence, round: &Round, offers: &[Offers], mut results: RoundResults) {
    // A worker that breaks during a measurement spoils that measurement only. Its port stays proven.
    if !round.is_measurement() {
        evidence.record_offers(offers);
        for (memory, why) in results.lost_workers() {
            evidence.record_lost_worker(memory, &why.to_string());
        }
    }
    let mut dropped = BTreeSet::new();
    for (port, growth) in results.error_counters() {
        dropped.extend((growth.link_drops > 0).then_some(port));
        *evidence.counters_by_port.entry(port).or_default() += growth;
    }
    for (port, verification) in results.verifications() {
        if verification.port_active {
            evidence.left_down.remove(&port);
        } else {
            evidence.left_down.insert(port);
            dropped.insert(port);
        }
    }
    if round.is_measurement() {
        dropped.extend(offered_without_link(offers));
        let dropped = Vec::from_iter(dropped);
        if evidence.link_waits.allow(&dropped) {
            // With nothing recorded, the same round is planned again after the wait.
            evidence.dropped_in_measurement = dropped;
            return;
        }
    }
    results.operations(&round.tests).for_each(|tried| evidence.operations.record(&tried));
    let mut outcomes = results.outcomes(&round.tests);
    outcomes.extend(take_dead_ports(&round.flows, &mut results.flows));
    if !round.flows.is_empty() {
        evidence.sweep.record(round.flows.clone(), results.flows);
    }
    record_outcomes(evidence, round.purpose, outcomes);
}

fn offered_without_link(offers: &[Offers]) -> impl Iterator<Item = PortRef> {
    offers.iter().enumerate().flat_map(|(node, offers)| {
        let down = offers
            .iter()
            .filter(|(_, offer)| matches!(&offer.opened, Opened::Port(port) if port.state.is_inactive()));
        down.map(move |(&(port, _), _)| PortRef { node, port })
    })
}

pub fn record_outcomes(
    evidence: &mut Evidence,
    purpose: Purpose,
    outcomes: Vec<(Link<PortMemory>, TestOutcome)>,
) {
    let host_outcomes = outcomes
        .iter()
        .filter(|(link, _)| link.is_host())
        .map(|(link, outcome)| (link.port_refs(), outcome.clone()));
    match purpose {
        Purpose::Rails => {
            evidence.gpu.record(&outcomes);
            evidence.record_round(host_outcomes);
        }
        Purpose::Gpus => {
            evidence.gpu.record(&outcomes);
            evidence.gpu.rounds += 1;
            evidence.record_host_outcomes(host_outcomes);
        }
        Purpose::Rematch => {
            if let Some(corrected) = rematch(evidence, &host_outcomes.collect()) {
                evidence.replace_rails(corrected.rails, corrected.crossed);
            }
            evidence.rematched = true;
        }
        Purpose::Mesh => {
            for (link, outcome) in host_outcomes {
                evidence.mesh.entry(link).or_default().push(outcome);
            }
        }
        Purpose::Speed(series) => {
            let tests = outcomes.into_iter().map(|(link, outcome)| TestResult { link, outcome });
            evidence.speed_results.entry(series).or_default().push(tests.collect());
        }
    }
}
