//! A buffer with queue pairs of its own.

use std::time::Instant;

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::transport::address::PortAddress;
use fabric_check_core::transport::addressing::{self, TrafficSettings, VerbsAddress};
use fabric_check_core::transport::completions::CompletionTracker;

use super::memory::{Memory, Region};
use super::queue::{Origin, Queues};
use crate::sys::transport::{CallError, MemoryError, RdmaConnection, Transfer, other_transport};

pub(super) struct Connection {
    pub queues: Queues,
    pub memory: Memory,
    pub origin: Origin,
    pub address: VerbsAddress,
    pub tuning: TrafficSettings,
}

impl RdmaConnection for Connection {
    fn handles(&self, seed: u64) -> ConnectionInfo {
        let Region { address, remote_key, .. } = self.memory.region();
        ConnectionInfo { queue_pairs: self.queues.numbers(), buffer: address, key: remote_key.into(), seed }
    }

    fn connect(&mut self, seed: u64, contact: &PortAddress, peer: &ConnectionInfo) -> Result<(), TestError> {
        let PortAddress::Verbs(address) = contact else { return Err(other_transport()) };
        let path = addressing::path(&self.address, address).map_err(TestError::Failed)?;
        match self.queues.connect(self.origin, &path, seed, peer, &self.tuning) {
            Err(CallError { errno: libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH, .. }) => {
                Err(TestError::Failed(Fault::NoRoute))
            }
            connected => Ok(connected?),
        }
    }

    fn queues(&self) -> usize {
        self.queues.len()
    }

    fn ledger(&self) -> &CompletionTracker {
        &self.queues.ledger
    }

    fn post(
        &mut self,
        queue: usize,
        count: u32,
        transfer: Transfer,
        peer: &ConnectionInfo,
    ) -> Result<(), TestError> {
        Ok(self.queues.post(queue, count, transfer, self.memory.region(), peer)?)
    }

    fn complete(&mut self, deadline: Instant, silence: Fault) -> Result<usize, TestError> {
        self.queues.complete(deadline, silence)
    }

    fn abandon(&mut self) {
        self.queues.abandon(Instant::now() + self.tuning.give_up_after);
    }

    fn listening(&self) -> bool {
        self.queues.all_ready_to_send()
    }

    fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), MemoryError> {
        self.memory.buffer.store(offset, bytes)
    }

    fn load(&self, offset: usize, bytes: &mut [u8]) -> Result<(), MemoryError> {
        self.memory.buffer.load(offset, bytes)
    }
}
