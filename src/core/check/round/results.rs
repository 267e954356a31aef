//! What the results of one round prove about each link and port.

use std::collections::BTreeMap;
use std::time::Duration;

use super::flow_plan::FlowResults;
use super::link_test::{ConnectionId, LinkTest, assign_connections};
use super::messages::{Verification, WorkerLost, WorkerResults, worker_result};
use crate::model::error_counters::{ErrorCounters, shows_other_traffic};
use crate::model::link::Link;
use crate::model::operation::{ByOperation, Operation, OperationFault, OperationOutcome};
use crate::model::outcome::{Fault, PerfSample, TestError, TestOutcome};
use crate::model::port_ref::{PortMemory, PortRef};

/// Every node's results for each phase of a round, in node order.
#[derive(Default)]
pub struct RoundResults {
    pub connected: Vec<WorkerResults<Result<(), TestError>>>,
    /// The outer list has one entry for each wave.
    pub transferred: Vec<Vec<WorkerResults<Option<TestOutcome>>>>,
    pub verified: Vec<WorkerResults<Verification>>,
    pub flows: FlowResults,
    /// How long this node took from the round's start to the end of its last wave. The flows send after that.
    pub time_for_links: Duration,
}

pub struct LinkOperations {
    pub link: Link<PortMemory>,
    pub sent: ByOperation<OperationOutcome>,
    pub received: ByOperation<OperationOutcome>,
    /// The link has passed its write and its read.
    pub has_passed: bool,
    /// Neither port's link or address has changed during the round.
    pub is_steady: bool,
}

/// The traffic that a round itself has moved through one port.
#[derive(Default)]
struct OwnTraffic {
    bytes: u64,
    links: u64,
}

fn untested(why: &str) -> TestOutcome {
    Err(TestError::Untested(why.into()))
}

impl RoundResults {
    pub fn outcomes(&self, tests: &[LinkTest]) -> Vec<(Link<PortMemory>, TestOutcome)> {
        let outcome = |(test, ends): (&LinkTest, _)| (test.link, self.outcome(test.wave, ends));
        let mut outcomes: Vec<_> = assign_connections(tests).map(outcome).collect();
        self.mark_other_traffic(&mut outcomes, tests);
        outcomes
    }

    /// What both ends say of each link's operations.
    pub fn operations<'a>(&'a self, tests: &'a [LinkTest]) -> impl Iterator<Item = LinkOperations> + 'a {
        assign_connections(tests).filter_map(|(test, ends)| {
            let [sender, receiver] = ends.map(|end| worker_result(&self.verified, end).ok());
            let (sender, receiver) = sender.zip(receiver)?;
            Some(LinkOperations {
                link: test.link,
                sent: **sender.operations.as_ref()?,
                received: **receiver.operations.as_ref()?,
                has_passed: self.outcome(test.wave, ends).is_ok(),
                is_steady: sender.steady && receiver.steady,
            })
        })
    }

    /// Compares each port's byte counter with what the round itself has moved through the port.
    fn mark_other_traffic(&self, outcomes: &mut [(Link<PortMemory>, TestOutcome)], tests: &[LinkTest]) {
        let mut by_port: BTreeMap<PortRef, OwnTraffic> = BTreeMap::new();
        for (link, outcome) in &*outcomes {
            let Ok(PerfSample { load: Some(load), .. }) = outcome else { continue };
            for end in [link.from, link.to] {
                let own = by_port.entry(end.port_ref).or_default();
                own.bytes = own.bytes.saturating_add(load.bytes);
                own.links += 1;
            }
        }
        if by_port.is_empty() {
            return;
        }
        let had_other_traffic = |connection @ (end, _): ConnectionId| {
            let own = by_port.get(&end.port_ref)?;
            let port_bytes = worker_result(&self.verified, connection).ok()?.port_bytes?;
            shows_other_traffic(port_bytes, own.bytes, own.links)
        };
        for ((_, outcome), (_, ends)) in outcomes.iter_mut().zip(assign_connections(tests)) {
            if let Ok(PerfSample { load: Some(load), .. }) = outcome {
                load.other_traffic = match ends.map(had_other_traffic) {
                    [Some(true), _] | [_, Some(true)] => Some(true),
                    [sender, receiver] => sender.and(receiver),
                };
            }
        }
    }

    /// A failure counts only if both ends, having heard of it, confirm that they were still up. So a message that
    /// is dropped or late leaves a link untested, and never fails it.
    fn outcome(&self, wave: usize, [from, to]: [ConnectionId; 2]) -> TestOutcome {
        let sender = worker_result(&self.verified, from)?;
        let receiver = worker_result(&self.verified, to)?;
        if !sender.port_active || !receiver.port_active {
            return untested("a port went down during the test");
        }
        match self.reported_outcome(wave, [from, to], sender, receiver) {
            Err(TestError::Failed(fault))
                if fault != Fault::Corrupt && !(sender.steady && receiver.steady) =>
            {
                untested("a port's link or address changed during the test")
            }
            outcome => outcome,
        }
    }

    fn reported_outcome(
        &self,
        wave: usize,
        [from, to]: [ConnectionId; 2],
        sender: &Verification,
        receiver: &Verification,
    ) -> TestOutcome {
        worker_result(&self.connected, from)?.clone()?;
        worker_result(&self.connected, to)?.clone()?;
        let verified = [sender.payload_intact, receiver.payload_intact];
        match worker_result(&self.transferred[wave], from)? {
            None => untested("nothing was sent"),
            Some(Ok(_)) if verified.contains(&Some(false)) => Err(TestError::Failed(Fault::Corrupt)),
            Some(Ok(_)) if verified.contains(&None) => untested("what arrived could not be read back"),
            // A completion error still counts: a NIC that cannot reach its own memory reports that, and its
            // queue pair then goes to the error state.
            Some(Err(TestError::Failed(fault)))
                if !receiver.responsive && !matches!(fault, Fault::CompletionStatus(_)) =>
            {
                untested("the partner had stopped listening")
            }
            Some(outcome) => outcome.clone(),
        }
    }

    fn verified_by_worker(
        &self,
    ) -> impl Iterator<Item = (PortMemory, &Result<Vec<Verification>, WorkerLost>)> {
        self.verified.iter().enumerate().flat_map(|(node, workers)| {
            workers.iter().map(move |(worker, result)| (PortMemory::at(node, *worker), result))
        })
    }

    pub fn verifications(&self) -> impl Iterator<Item = (PortRef, &Verification)> {
        self.verified_by_worker().flat_map(|(worker, result)| {
            result.iter().flatten().map(move |verification| (worker.port_ref, verification))
        })
    }

    /// The ports whose worker in host memory has confirmed that they stayed up and unchanged.
    pub fn steady_ports(&self) -> impl Iterator<Item = PortRef> {
        self.verified_by_worker().filter_map(|(worker, result)| {
            let verification = result.as_ref().ok()?.first()?;
            (worker.is_host() && verification.port_active && verification.steady).then_some(worker.port_ref)
        })
    }

    pub fn error_counters(&self) -> BTreeMap<PortRef, ErrorCounters> {
        let mut by_port: BTreeMap<_, ErrorCounters> = BTreeMap::new();
        for (port, verification) in self.verifications() {
            if let Some(counters) = &verification.error_counters {
                *by_port.entry(port).or_default() += **counters;
            }
        }
        // Some NICs count the retries of an unanswered operation as lost packets.
        for (port, verification) in self.verifications() {
            if let Some((counters, outcomes)) = by_port.get_mut(&port).zip(verification.operations.as_ref()) {
                let sent = Operation::ON_THE_WIRE.map(|operation| outcomes[operation]);
                if sent.contains(&OperationOutcome::Failed(OperationFault::NoAnswer)) {
                    counters.lost_packets = 0;
                }
            }
        }
        by_port
    }

    pub fn lost_workers(&self) -> impl Iterator<Item = (PortMemory, &WorkerLost)> {
        self.verified_by_worker().filter_map(|(worker, result)| Some((worker, result.as_ref().err()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PASS, SILENCE, UP};
    use crate::model::port_ref::{MemoryKind, WorkerId};

    const WORKER: WorkerId = (0, MemoryKind::Host);

    fn outcome(transferred: TestOutcome, partner: Result<Verification, WorkerLost>) -> TestOutcome {
        fn one<T>(result: T) -> WorkerResults<T> {
            WorkerResults::from_iter([(WORKER, Ok(vec![result]))])
        }
        let partner = WorkerResults::from_iter([(WORKER, partner.map(|result| vec![result]))]);
        let results = RoundResults {
            connected: vec![one(Ok(())), one(Ok(()))],
            transferred: vec![vec![one(Some(transferred)), one(None)]],
            verified: vec![one(UP), partner],
            ..RoundResults::default()
        };
        results.outcome(0, [0, 1].map(|node| (PortMemory::at(node, WORKER), 0)))
    }

    #[test]
    fn a_pass_needs_the_receivers_verification() {
        assert_eq!(outcome(PASS, Ok(UP)), PASS);
        let garbled = Verification { payload_intact: Some(false), ..UP };
        assert_eq!(outcome(PASS, Ok(garbled)), Err(TestError::Failed(Fault::Corrupt)));
        for partner in [Ok(Verification { payload_intact: None, ..UP }), Err(WorkerLost::Hung)] {
            assert!(matches!(outcome(PASS, partner), Err(TestError::Untested(_))));
        }
    }

    #[test]
    fn a_failure_needs_the_partner_to_attest_that_it_was_up() {
        assert_eq!(outcome(SILENCE, Ok(UP)), SILENCE);
        let gone =
            [Ok(Verification { responsive: false, ..UP }), Ok(Verification { port_active: false, ..UP })];
        for partner in gone.into_iter().chain([Err(WorkerLost::Hung)]) {
            assert!(matches!(outcome(SILENCE, partner), Err(TestError::Untested(_))));
        }
    }

    #[test]
    fn the_retries_of_an_unanswered_operation_are_not_packet_loss() {
        let lost = |outcome| {
            let error_counters =
                Some(Box::new(ErrorCounters { lost_packets: 7, ..ErrorCounters::default() }));
            let operations = Some(Box::new(ByOperation::from_fn(|_| outcome)));
            let verified = [(WORKER, Ok(vec![Verification { error_counters, operations, ..UP }]))];
            let verified = vec![WorkerResults::from_iter(verified)];
            let results = RoundResults { verified, ..RoundResults::default() };
            results.error_counters()[&PortRef { node: 0, port: 0 }].lost_packets
        };
        assert_eq!(
            [OperationOutcome::Passed, OperationOutcome::Failed(OperationFault::NoAnswer)].map(lost),
            [7, 0]
        );
    }

    #[test]
    fn a_refusal_by_the_partners_nic_counts_though_it_ends_the_connection() {
        let refusal = Err(TestError::Failed(Fault::CompletionStatus(11)));
        assert_eq!(outcome(refusal.clone(), Ok(Verification { responsive: false, ..UP })), refusal);
    }

    #[test]
    fn a_failure_does_not_count_while_a_port_is_being_changed_and_a_pass_does() {
        let changed = Ok(Verification { steady: false, ..UP });
        assert!(matches!(outcome(SILENCE, changed.clone()), Err(TestError::Untested(_))));
        assert_eq!(outcome(PASS, changed), PASS);
    }
}
