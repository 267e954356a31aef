//! Connects a port's flows to their partners.

use std::collections::BTreeMap;
use std::time::Instant;

use fabric_check_contract::budget::Budget;
use fabric_check_core::check::round::flows::FlowPeer;
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::transport::addressing::{self, TrafficSettings, VerbsAddress};

use super::queue_pair::{LocalPort, Pairing, QueuePair};
use crate::sys::transport::stalls::map_around_stalls;

pub(super) type Outcome = Result<(), TestError>;

/// The port's side of every flow.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub local: LocalPort,
    pub address: VerbsAddress,
    pub settings: TrafficSettings,
}

/// Each attempt starts far from the last one's sequence numbers, so that a stray packet of that one is not accepted.
fn first_sequence_seed(seed: u32, attempt: u8) -> u64 {
    u64::from(seed) + (u64::from(attempt) << 16)
}

pub(super) fn not_connected() -> TestError {
    TestError::Untested("not connected".into())
}

/// What the threads of one `connect` share.
pub(super) struct Connector<'a> {
    pub queue_pairs: &'a [QueuePair],
    /// The flows that have been out of the reset state are the keys.
    pub used: &'a BTreeMap<usize, Option<FlowPeer>>,
    pub endpoint: &'a Endpoint,
    pub seed: u32,
    pub attempt: u8,
    pub deadline: Instant,
}

impl Connector<'_> {
    /// A partner whose address does not resolve blocks for seconds. That is paid once for all its flows, and
    /// alongside the other partners.
    pub fn connect_all(&self, peers: &[(usize, FlowPeer)]) -> BTreeMap<usize, Outcome> {
        let mut by_partner = BTreeMap::<_, Vec<_>>::new();
        for (index, peer) in peers {
            by_partner.entry(peer.address.gid).or_default().push((*index, peer));
        }
        let outcomes = map_around_stalls(by_partner.into_values().collect(), |it| self.connect_partner(&it));
        outcomes.into_iter().flatten().collect()
    }

    fn connect_partner(&self, flows: &[(usize, &FlowPeer)]) -> Vec<(usize, Outcome)> {
        let no_route = Err(TestError::Failed(Fault::NoRoute));
        let mut last = Ok(());
        let connect = |&(index, peer): &(usize, &FlowPeer)| {
            if last != no_route {
                last = self.connect(index, peer);
            }
            (index, last.clone())
        };
        flows.iter().map(connect).collect()
    }

    fn connect(&self, index: usize, peer: &FlowPeer) -> Outcome {
        let Endpoint { local, address, settings } = self.endpoint;
        let out_of_time = || TestError::Untested("there was no time to connect the flow".into());
        let queue_pair = self.queue_pairs.get(index).ok_or_else(not_connected)?;
        let route = addressing::choose_route(address, &peer.address).map_err(TestError::Failed)?;
        let now = Instant::now();
        if now > self.deadline {
            return Err(out_of_time());
        }
        if self.used.contains_key(&index) {
            queue_pair.reset()?;
        }
        let pairing = Pairing {
            own_seed: first_sequence_seed(self.seed, self.attempt),
            peer_seed: first_sequence_seed(peer.seed, self.attempt),
            peer_qp_num: peer.qp_num,
            flow_label: peer.label,
        };
        let resolved_by =
            now + Budget::address_resolution_timeout(settings.give_up_after, settings.command_timeout);
        match queue_pair.connect(*local, &route, &pairing, settings, resolved_by.min(self.deadline)) {
            // The address has not had all its tries.
            Err(TestError::Failed(Fault::NoRoute)) if self.deadline < resolved_by => Err(out_of_time()),
            outcome => outcome,
        }
    }
}
