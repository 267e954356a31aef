//! Adding the results of a round to the evidence.

use super::rematch::rematch;
use super::round::{Purpose, Round};
use crate::check::evidence::Evidence;
use crate::check::round::messages::Offers;
use crate::check::round::results::RoundResults;
use crate::check::test_result::TestResult;
use crate::model::link::Link;
use crate::model::outcome::TestOutcome;
use crate::model::port_ref::PortMemory;

/// Takes all that the nodes have said in a round.
pub fn record_results(evidence: &mut Evidence, round: &Round, offers: &[Offers], transcript: &RoundResults) {
    // What befalls a measurement is told with it, and takes back nothing that was proved.
    if !round.is_measurement() {
        evidence.record_offers(offers);
        transcript.lost_workers().for_each(|(place, how)| evidence.lose_worker(place, how));
    }
    for (seat, strain) in transcript.error_counters() {
        *evidence.counters_by_port.entry(seat).or_default() += strain;
    }
    for (seat, word) in transcript.attestations() {
        let _ =
            if word.port_active { evidence.left_down.remove(&seat) } else { evidence.left_down.insert(seat) };
    }
    record_outcomes(evidence, round.purpose, transcript.outcomes(&round.tests));
}

pub fn record_outcomes(
    evidence: &mut Evidence,
    purpose: Purpose,
    outcomes: Vec<(Link<PortMemory>, TestOutcome)>,
) {
    let in_host = outcomes.iter().filter(|entry| entry.0.is_host());
    let in_host = in_host.map(|(link, outcome)| (link.port_refs(), outcome.clone()));
    match purpose {
        Purpose::Rails => {
            evidence.gpu.record(&outcomes);
            evidence.record_round(in_host);
        }
        Purpose::Gpus => {
            evidence.gpu.record(&outcomes);
            evidence.gpu.rounds += 1;
            in_host.for_each(|(link, outcome)| evidence.add(TestResult { link, outcome }));
        }
        Purpose::Rematch => {
            if let Some(corrected) = rematch(evidence, &in_host.collect()) {
                evidence.start_over(corrected.rails, corrected.crossed);
            }
            evidence.rematched = true;
        }
        Purpose::Mesh => {
            in_host.for_each(|(link, outcome)| evidence.mesh.entry(link).or_default().push(outcome))
        }
        Purpose::Speed(series) => {
            let tests = outcomes.into_iter().map(|(link, outcome)| TestResult { link, outcome });
            evidence.speed_results.entry(series).or_default().push(tests.collect());
        }
    }
}
