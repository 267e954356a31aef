//! What the answers of one round prove about each link and port.

use std::collections::BTreeMap;

use super::link_test::{ConnectionId, LinkTest, assign_connections};
use super::messages::{Attestation, WorkerResults, worker_result};
use crate::model::error_counters::{ErrorCounters, shows_other_traffic};
use crate::model::link::Link;
use crate::model::outcome::{Fault, PerfSample, TestError, TestOutcome};
use crate::model::port_ref::{PortMemory, PortRef};

/// Every node's answers to the all-gathers that follow the offers.
pub struct RoundResults {
    pub connected: Vec<WorkerResults<Result<(), TestError>>>,
    /// By wave.
    pub sent: Vec<Vec<WorkerResults<Option<TestOutcome>>>>,
    pub attested: Vec<WorkerResults<Attestation>>,
}

fn untested(why: &str) -> TestOutcome {
    Err(TestError::Untested(why.into()))
}

impl RoundResults {
    pub fn outcomes(&self, trials: &[LinkTest]) -> Vec<(Link<PortMemory>, TestOutcome)> {
        let outcome = |(trial, ends): (&LinkTest, _)| (trial.link, self.outcome(trial.wave, ends));
        let mut outcomes: Vec<_> = assign_connections(trials).map(outcome).collect();
        self.mark_crowded(&mut outcomes, trials);
        outcomes
    }

    /// Compares each port's counters with what the round itself has moved through it.
    fn mark_crowded(&self, outcomes: &mut [(Link<PortMemory>, TestOutcome)], trials: &[LinkTest]) {
        let mut own: BTreeMap<PortRef, (u64, u64)> = BTreeMap::new();
        for (link, load) in outcomes.iter().filter_map(|it| Some((it.0, it.1.as_ref().ok()?.load?))) {
            for place in [link.from, link.to] {
                let (bytes, links) = own.entry(place.port_ref).or_default();
                (*bytes, *links) = (bytes.saturating_add(load.bytes), *links + 1);
            }
        }
        if own.is_empty() {
            return;
        }
        let is_crowded = |end: ConnectionId| {
            let &(bytes, links) = own.get(&end.0.port_ref)?;
            Some(shows_other_traffic(worker_result(&self.attested, end).ok()?.port_bytes?, bytes, links))
        };
        for ((_, outcome), (_, ends)) in outcomes.iter_mut().zip(assign_connections(trials)) {
            if let Ok(PerfSample { load: Some(load), .. }) = outcome {
                let both = ends.map(is_crowded);
                load.other_traffic =
                    if both.contains(&Some(true)) { Some(true) } else { both[0].and(both[1]) };
            }
        }
    }

    /// A failure counts only if both ends, having heard of it, attest that they were still up.
    /// So a message that is dropped or late leaves a link untested, and never fails it.
    fn outcome(&self, wave: usize, [from, to]: [ConnectionId; 2]) -> TestOutcome {
        let (near, far) = (worker_result(&self.attested, from)?, worker_result(&self.attested, to)?);
        if !near.port_active || !far.port_active {
            return untested("a port went down during the test");
        }
        match self.as_told(wave, [from, to], near, far) {
            Err(TestError::Failed(fault)) if fault != Fault::Corrupt && !(near.steady && far.steady) => {
                untested("a port's link or address changed during the test")
            }
            outcome => outcome,
        }
    }

    fn as_told(
        &self,
        wave: usize,
        [from, to]: [ConnectionId; 2],
        near: &Attestation,
        far: &Attestation,
    ) -> TestOutcome {
        worker_result(&self.connected, from)?.clone()?;
        worker_result(&self.connected, to)?.clone()?;
        let verified = [near.verified, far.verified];
        match worker_result(&self.sent[wave], from)? {
            None => untested("nothing was sent"),
            Some(Ok(_)) if verified.contains(&Some(false)) => Err(TestError::Failed(Fault::Corrupt)),
            Some(Ok(_)) if verified.contains(&None) => untested("what arrived could not be read back"),
            // A NIC that cannot reach its own memory says so, and then stops listening.
            Some(Err(TestError::Failed(fault))) if !far.listening && !matches!(fault, Fault::Rejected(_)) => {
                untested("the partner had stopped listening")
            }
            Some(outcome) => outcome.clone(),
        }
    }

    pub fn attestations(&self) -> impl Iterator<Item = (PortRef, &Attestation)> {
        self.attested.iter().enumerate().flat_map(|(node, answers)| {
            let words =
                answers.iter().flat_map(|(at, words)| words.iter().flatten().map(|word| (at.0, word)));
            words.map(move |(port, word)| (PortRef { node, port }, word))
        })
    }

    pub fn error_counters(&self) -> BTreeMap<PortRef, ErrorCounters> {
        let mut strains: BTreeMap<_, ErrorCounters> = BTreeMap::new();
        for (seat, strain) in
            self.attestations().filter_map(|(seat, word)| Some((seat, **word.error_counters.as_ref()?)))
        {
            *strains.entry(seat).or_default() += strain;
        }
        strains
    }

    /// The places whose worker was lost, with how.
    pub fn lost_workers(&self) -> impl Iterator<Item = (PortMemory, &String)> {
        self.attested.iter().enumerate().flat_map(|(node, answers)| {
            answers
                .iter()
                .filter_map(move |(at, word)| Some((PortMemory::at(node, *at), word.as_ref().err()?)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PASS, SILENCE, UP};
    use crate::model::port_ref::{MemoryKind, WorkerId};

    const STATION: WorkerId = (0, MemoryKind::Host);

    fn outcome(sent: TestOutcome, partner: Result<Attestation, &str>) -> TestOutcome {
        fn one<T>(word: T) -> WorkerResults<T> {
            WorkerResults::from_iter([(STATION, Ok(vec![word]))])
        }
        let partner =
            WorkerResults::from_iter([(STATION, partner.map(|word| vec![word]).map_err(String::from))]);
        let transcript = RoundResults {
            connected: vec![one(Ok(())), one(Ok(()))],
            sent: vec![vec![one(Some(sent)), one(None)]],
            attested: vec![one(UP), partner],
        };
        transcript.outcome(0, [0, 1].map(|node| (PortMemory::at(node, STATION), 0)))
    }

    #[test]
    fn a_pass_needs_the_receivers_verification() {
        assert_eq!(outcome(PASS, Ok(UP)), PASS);
        let garbled = Attestation { verified: Some(false), ..UP };
        assert_eq!(outcome(PASS, Ok(garbled)), Err(TestError::Failed(Fault::Corrupt)));
        for partner in [Ok(Attestation { verified: None, ..UP }), Err("crashed")] {
            assert!(matches!(outcome(PASS, partner), Err(TestError::Untested(_))));
        }
    }

    #[test]
    fn a_failure_needs_the_partners_word_that_it_was_up() {
        assert_eq!(outcome(SILENCE, Ok(UP)), SILENCE);
        let gone = [Ok(Attestation { listening: false, ..UP }), Ok(Attestation { port_active: false, ..UP })];
        for partner in gone.into_iter().chain([Err("crashed")]) {
            assert!(matches!(outcome(SILENCE, partner), Err(TestError::Untested(_))));
        }
    }

    #[test]
    fn a_refusal_by_the_partners_nic_counts_though_it_ends_the_connection() {
        let refusal = Err(TestError::Failed(Fault::Rejected(11)));
        assert_eq!(outcome(refusal.clone(), Ok(Attestation { listening: false, ..UP })), refusal);
    }

    #[test]
    fn a_failure_does_not_count_while_a_port_is_being_changed_and_a_pass_does() {
        let changed = Ok(Attestation { steady: false, ..UP });
        assert!(matches!(outcome(SILENCE, changed.clone()), Err(TestError::Untested(_))));
        assert_eq!(outcome(PASS, changed), PASS);
    }
}
