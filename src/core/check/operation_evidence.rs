//! What the tries of each operation have shown, for each port and memory.
//!
//! An operation is proven where it arrives. In a ring, a port that fails one spoils a try of each neighbour, so a
//! failure goes to the end that has never passed that operation.

use std::collections::BTreeMap;

use strum::VariantArray;

use super::round::maps::ByPortMemory;
use super::round::results::LinkOperations;
use crate::model::link::Link;
use crate::model::operation::OperationOutcome::{Failed, Passed, Skipped};
use crate::model::operation::{ByOperation, Operation, OperationFault, OperationOutcome, SkipReason};
use crate::model::port_ref::PortMemory;

#[derive(Debug, Default)]
pub struct OperationEvidence {
    tallies: ByPortMemory<ByOperation<Tally>>,
    /// Each failed try is listed under both of its ends.
    failures: BTreeMap<(PortMemory, Operation), Vec<FailedTry>>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    has_arrived: bool,
    has_sent: bool,
    refusal: Option<OperationFault>,
    skipped: Option<SkipReason>,
}

#[derive(Clone, Copy, Debug)]
struct FailedTry {
    link: Link<PortMemory>,
    fault: OperationFault,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OperationStatus {
    Works,
    Skipped(SkipReason),
    /// The NIC or its driver refuses the operation, or it has failed at least twice and has never arrived.
    AlwaysFails(OperationFault),
    FailsWith(PortMemory, OperationFault),
}

impl OperationEvidence {
    pub fn record(&mut self, tried: &LinkOperations) {
        let link = tried.link;
        for &operation in Operation::VARIANTS {
            // An end knows these by itself, whatever became of its link.
            for (end, own) in [(link.from, tried.sent[operation]), (link.to, tried.received[operation])] {
                let tally = self.tally(end, operation);
                match own {
                    Passed if operation == Operation::AtomicAccess => tally.has_arrived = true,
                    Failed(fault) if fault.is_refusal() => tally.refusal = Some(fault),
                    Skipped(reason @ (SkipReason::Libfabric | SkipReason::NoAtomicAccess)) => {
                        tally.skipped = Some(reason);
                    }
                    _ => {}
                }
            }
        }
        for operation in Operation::ON_THE_WIRE {
            match outcome_of(tried, operation) {
                Passed => {
                    self.tally(link.from, operation).has_sent = true;
                    self.tally(link.to, operation).has_arrived = true;
                }
                Failed(fault) => {
                    for end in link.distinct_ends() {
                        self.failures.entry((end, operation)).or_default().push(FailedTry { link, fault });
                    }
                }
                Skipped(reason) => _ = self.tally(link.to, operation).skipped.get_or_insert(reason),
            }
        }
    }

    /// Returns `None` if the memory has had no link in a round that tries the operations.
    pub fn statuses(&self, memory: PortMemory) -> Option<ByOperation<OperationStatus>> {
        let tallies = self.tallies.get(&memory)?;
        Some(ByOperation::from_fn(|operation| self.status(memory, operation, tallies[operation])))
    }

    fn status(&self, memory: PortMemory, operation: Operation, tally: Tally) -> OperationStatus {
        let failures = self.failures.get(&(memory, operation)).map_or(&[][..], Vec::as_slice);
        let own = failures.iter().filter(|failed| self.is_at_fault(memory, operation, failed));
        match (own.clone().min_by_key(|failed| failed.fault), tally.refusal) {
            (_, Some(refusal)) if !tally.has_arrived => OperationStatus::AlwaysFails(refusal),
            (Some(worst), _) if !tally.has_arrived && own.count() > 1 => {
                OperationStatus::AlwaysFails(worst.fault)
            }
            (Some(worst), _) => OperationStatus::FailsWith(worst.link.partner_of(memory), worst.fault),
            (None, _) if tally.has_arrived => OperationStatus::Works,
            (None, _) => OperationStatus::Skipped(tally.skipped.unwrap_or(SkipReason::PartnerCannot)),
        }
    }

    /// If both ends have passed other tries, the failure goes to the one whose memory was the target.
    fn is_at_fault(
        &self,
        memory: PortMemory,
        operation: Operation,
        &FailedTry { link, fault }: &FailedTry,
    ) -> bool {
        let has_passed = |end| {
            self.tallies.get(&end).is_some_and(|all| all[operation].has_arrived || all[operation].has_sent)
        };
        match (has_passed(link.from), has_passed(link.to)) {
            _ if fault.is_the_senders() => memory == link.from,
            (false, false) => true,
            (false, true) => memory == link.from,
            (true, _) => memory == link.to,
        }
    }

    fn tally(&mut self, memory: PortMemory, operation: Operation) -> &mut Tally {
        &mut self.tallies.get_or(memory, || ByOperation::from_fn(|_| Tally::default()))[operation]
    }
}

/// A pass needs the sender's completion and the receiver's own look at what has arrived.
fn outcome_of(tried: &LinkOperations, operation: Operation) -> OperationOutcome {
    let outcome = match (tried.sent[operation], tried.received[operation]) {
        _ if !tried.has_passed => Skipped(SkipReason::LinkNotProven),
        (Failed(fault), _) if fault.is_refusal() => Skipped(SkipReason::PartnerCannot),
        (Skipped(SkipReason::NoAtomicAccess), _) => Skipped(SkipReason::PartnerCannot),
        (Skipped(reason), _) | (_, Skipped(reason)) => Skipped(reason),
        (Failed(fault), _) => Failed(fault),
        (Passed, received) => received,
    };
    match outcome {
        Failed(fault) if fault != OperationFault::WrongBytes && !tried.is_steady => {
            Skipped(SkipReason::LinkDisturbed)
        }
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use OperationFault::{NoAnswer, NoAtomics, NotDelivered, WrongCount};
    use OperationStatus::{AlwaysFails, FailsWith, Works};

    use super::*;
    use crate::model::link::ring;
    use crate::model::port_ref::PortRef;

    const PARTNER_CANNOT: OperationStatus = OperationStatus::Skipped(SkipReason::PartnerCannot);

    fn host(node: usize) -> PortMemory {
        PortRef { node, port: 0 }.host()
    }

    /// The status of fetch-and-add on each of three nodes. `change` is given each link's sender and receiver.
    fn in_a_ring(change: impl Fn([usize; 2], &mut LinkOperations)) -> [OperationStatus; 3] {
        let mut evidence = OperationEvidence::default();
        for link in ring(&[0, 1, 2].map(host), 1) {
            let passed = ByOperation::from_fn(|_| Passed);
            let mut tried =
                LinkOperations { link, sent: passed, received: passed, has_passed: true, is_steady: true };
            change([link.from.port_ref.node, link.to.port_ref.node], &mut tried);
            evidence.record(&tried);
        }
        [0, 1, 2].map(|node| evidence.statuses(host(node)).unwrap()[Operation::FetchAdd])
    }

    fn silence(tried: &mut LinkOperations) {
        tried.sent[Operation::FetchAdd] = Failed(NoAnswer);
        tried.received[Operation::FetchAdd] = Failed(NotDelivered);
    }

    #[test]
    fn a_pass_needs_the_receivers_own_look() {
        assert_eq!(in_a_ring(|_, _| {}), [Works; 3]);
        let miscounts = in_a_ring(|_, tried| tried.received[Operation::FetchAdd] = Failed(WrongCount));
        assert_eq!(miscounts, [AlwaysFails(WrongCount); 3]);
    }

    #[test]
    fn a_port_that_fails_both_ways_leaves_its_neighbours_unblamed() {
        let statuses = in_a_ring(|ends, tried| {
            if ends.contains(&1) {
                silence(tried);
            }
        });
        assert_eq!(statuses, [Works, AlwaysFails(NoAnswer), PARTNER_CANNOT]);
    }

    #[test]
    fn one_failure_is_not_called_lasting() {
        let statuses = in_a_ring(|ends, tried| {
            if ends == [0, 1] {
                silence(tried);
            }
        });
        assert_eq!(statuses, [Works, FailsWith(host(0), NoAnswer), Works]);
    }

    #[test]
    fn a_nic_without_atomics_fails_alone() {
        let statuses = in_a_ring(|ends, tried| match ends {
            [0, 1] => {
                tried.sent[Operation::FetchAdd] = Skipped(SkipReason::PartnerCannot);
                tried.received[Operation::FetchAdd] = Failed(NoAtomics);
            }
            [1, 2] => {
                silence(tried);
                tried.sent[Operation::FetchAdd] = Failed(NoAtomics);
            }
            _ => {}
        });
        assert_eq!(statuses, [Works, AlwaysFails(NoAtomics), PARTNER_CANNOT]);
    }

    #[test]
    fn a_link_that_fails_or_changes_shows_nothing_about_an_operation() {
        let statuses = |has_passed, is_steady| {
            in_a_ring(|_, tried| {
                silence(tried);
                (tried.has_passed, tried.is_steady) = (has_passed, is_steady);
            })
        };
        assert_eq!(statuses(true, true), [AlwaysFails(NoAnswer); 3]);
        assert_eq!(statuses(false, true), [OperationStatus::Skipped(SkipReason::LinkNotProven); 3]);
        assert_eq!(statuses(true, false), [OperationStatus::Skipped(SkipReason::LinkDisturbed); 3]);
    }
}
