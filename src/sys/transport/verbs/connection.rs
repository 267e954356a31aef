//! One side of a link over verbs: a memory region with queue pairs of its own.

use std::time::Instant;

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::operation::{ByOperation, OperationOutcome};
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::transport::address::PortAddress;
use fabric_check_core::transport::addressing::{self, TrafficSettings, VerbsAddress};
use fabric_check_core::transport::completions::CompletionTracker;

use super::memory_region::{MemoryRegion, RegionInfo};
use super::operations::Operations;
use super::queue_pair::LocalPort;
use super::queue_pairs::QueuePairs;
use crate::sys::transport::error::{MemoryError, transport_mismatch};
use crate::sys::transport::traits::{RdmaConnection, Transfer};

pub(super) struct VerbsConnection {
    /// The queue pairs come first, so that they are destroyed before their memory is deregistered.
    pub queue_pairs: QueuePairs,
    pub region: MemoryRegion,
    pub local: LocalPort,
    pub address: VerbsAddress,
    pub settings: TrafficSettings,
    pub operations: Operations,
}

impl RdmaConnection for VerbsConnection {
    fn connection_info(&self, seed: u64) -> ConnectionInfo {
        let RegionInfo { address, rkey, .. } = self.region.info();
        ConnectionInfo {
            qp_nums: self.queue_pairs.qp_numbers(),
            remote_addr: address,
            rkey: rkey.into(),
            seed,
            takes_atomics: self.operations.takes_atomics(),
        }
    }

    fn connect(
        &mut self,
        seed: u64,
        peer_port: &PortAddress,
        peer: &ConnectionInfo,
    ) -> Result<(), TestError> {
        let PortAddress::Verbs(peer_address) = peer_port else { return Err(transport_mismatch()) };
        let route = addressing::choose_route(&self.address, peer_address).map_err(TestError::Failed)?;
        if self.settings.tries_operations {
            self.operations.allow_atomics(&mut self.queue_pairs);
        }
        self.queue_pairs.connect(self.local, &route, seed, peer, &self.settings)?;
        if self.settings.tries_operations {
            self.operations.post_receives(&mut self.queue_pairs, self.region.info());
        }
        Ok(())
    }

    fn queue_count(&self) -> usize {
        self.queue_pairs.count()
    }

    fn tracker(&self) -> &CompletionTracker {
        &self.queue_pairs.tracker
    }

    fn post(
        &mut self,
        queue: usize,
        count: u32,
        transfer: Transfer,
        peer: &ConnectionInfo,
    ) -> Result<(), TestError> {
        Ok(self.queue_pairs.post(queue, count, transfer, self.region.info(), peer)?)
    }

    fn wait_for_completion(&mut self, deadline: Instant, no_reply_fault: Fault) -> Result<usize, TestError> {
        self.queue_pairs.wait_for_completion(deadline, no_reply_fault)
    }

    fn try_operations(&mut self, seed: u64, peer: &ConnectionInfo, deadline: Instant) {
        self.operations.send(&mut self.queue_pairs, self.region.info(), seed, peer, deadline);
    }

    fn verify_operations(
        &mut self,
        seed: u64,
        peer_seed: u64,
        is_flushed: bool,
    ) -> ByOperation<OperationOutcome> {
        self.operations.verify(&mut self.queue_pairs, &self.region.buffer, [seed, peer_seed], is_flushed)
    }

    fn cancel_outstanding(&mut self) {
        self.queue_pairs.drain_and_destroy(Instant::now() + self.settings.give_up_after);
    }

    fn was_responsive(&self) -> bool {
        self.queue_pairs.all_ready_to_send()
    }

    fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), MemoryError> {
        self.region.buffer.store(offset, bytes)
    }

    fn load(&self, offset: usize, bytes: &mut [u8]) -> Result<(), MemoryError> {
        self.region.buffer.load(offset, bytes)
    }
}
