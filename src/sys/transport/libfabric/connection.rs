//! One side of a link over the port's shared endpoint.

use std::mem;
use std::time::{Duration, Instant};

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::operation::{ByOperation, OperationOutcome, SkipReason};
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::transport::address::{LibfabricAddress, PortAddress};
use fabric_check_core::transport::completions::CompletionTracker;

use super::connection_state::Peer;
use super::error::{OperationError, test_error};
use super::progress_engine::SharedEngine;
use super::progress_thread::{MAX_POLL_SLEEP, ProgressStarter};
use crate::sys::transport::error::{MemoryError, deadline_passed, transport_mismatch};
use crate::sys::transport::polling::back_off;
use crate::sys::transport::traits::{RdmaConnection, Transfer};

pub(super) struct LibfabricConnection {
    engine: SharedEngine,
    /// The position of this connection's state in the engine.
    index: usize,
    address: LibfabricAddress,
    /// Most providers retry for minutes or for ever, so this timeout stands in for a retry limit.
    reply_timeout: Duration,
    tracker: CompletionTracker,
    progress_starter: ProgressStarter,
}

impl LibfabricConnection {
    pub fn new(
        engine: SharedEngine,
        index: usize,
        address: LibfabricAddress,
        reply_timeout: Duration,
        progress_starter: ProgressStarter,
    ) -> Self {
        Self { engine, index, address, reply_timeout, tracker: CompletionTracker::new(1), progress_starter }
    }
}

fn still_retrying(retry_time: Duration) -> TestError {
    let seconds = retry_time.as_secs();
    TestError::Untested(format!(
        "no answer yet, and `timeout` leaves less than the {seconds} s for which Slingshot retries"
    ))
}

impl RdmaConnection for LibfabricConnection {
    fn connection_info(&self, seed: u64) -> ConnectionInfo {
        let engine = self.engine.lock();
        let state = &engine.connections[self.index];
        let buffer = if engine.caps.virtual_addresses { state.buffer.address() } else { 0 };
        ConnectionInfo {
            qp_nums: Vec::new(),
            remote_addr: buffer,
            rkey: state.key(),
            seed,
            takes_atomics: false,
        }
    }

    fn connect(
        &mut self,
        _seed: u64,
        peer_port: &PortAddress,
        peer: &ConnectionInfo,
    ) -> Result<(), TestError> {
        let peer_address = match peer_port {
            PortAddress::Libfabric(address) if address.can_talk_to(&self.address) => address,
            _ => return Err(transport_mismatch()),
        };
        let mut engine = self.engine.lock();
        let fi_addr = engine.insert_address(&peer_address.name).map_err(|error| {
            test_error(&engine.caps.transport, OperationError::Refused(error), Fault::NoRoute)
        })?;
        engine.connections[self.index].peer =
            Some(Peer { fi_addr, buffer: peer.remote_addr, key: peer.rkey });
        engine.poll();
        self.progress_starter.start();
        Ok(())
    }

    fn queue_count(&self) -> usize {
        1
    }

    fn tracker(&self) -> &CompletionTracker {
        &self.tracker
    }

    fn post(
        &mut self,
        _queue: usize,
        count: u32,
        transfer: Transfer,
        _peer: &ConnectionInfo,
    ) -> Result<(), TestError> {
        let mut engine = self.engine.lock();
        engine.connections[self.index].enqueue(count, transfer);
        engine.post_backlogs(self.index);
        self.tracker.post(0, count);
        Ok(())
    }

    fn wait_for_completion(&mut self, deadline: Instant, no_reply_fault: Fault) -> Result<usize, TestError> {
        let start = Instant::now();
        let mut stalls_seen = self.engine.lock().stalls();
        let mut polling_since = start;
        loop {
            // The time is read first, so that a worker that was descheduled still gets a last poll.
            let now = Instant::now();
            let mut engine = self.engine.lock();
            engine.poll();
            let state = &mut engine.connections[self.index];
            let delivered = mem::take(&mut state.delivered);
            let first_error = state.first_error;
            self.tracker.complete_oldest(0, delivered, true);
            // Time in which this process did not poll is no evidence against the peer.
            if engine.stalls() != stalls_seen {
                stalls_seen = engine.stalls();
                polling_since = Instant::now();
            }

            if let Some(error) = engine.endpoint_error {
                return Err(error.into());
            }
            if let Some(error) = first_error {
                return Err(test_error(&engine.caps.transport, error, no_reply_fault));
            }
            if delivered > 0 {
                return Ok(0);
            }
            if now > polling_since + self.reply_timeout {
                return Err(TestError::Failed(no_reply_fault));
            }
            if now > deadline {
                return Err(engine.caps.transport.retries_for().map_or_else(deadline_passed, still_retrying));
            }
            drop(engine);
            back_off(now - start, MAX_POLL_SLEEP);
        }
    }

    fn verify_operations(&mut self, _: u64, _: u64, _: bool) -> ByOperation<OperationOutcome> {
        ByOperation::from_fn(|_| OperationOutcome::Skipped(SkipReason::Libfabric))
    }

    /// Only the backlog can be cancelled. The provider keeps what was posted until the endpoint is closed.
    fn cancel_outstanding(&mut self) {
        let mut engine = self.engine.lock();
        let state = &mut engine.connections[self.index];
        state.cancel_send_backlog();
        self.tracker.complete_oldest(0, mem::take(&mut state.delivered), true);
        self.tracker.complete_oldest(0, mem::take(&mut state.failed), false);
    }

    fn was_responsive(&self) -> bool {
        let mut engine = self.engine.lock();
        engine.poll();
        engine.stalls() == 0
            && engine.endpoint_error.is_none()
            && !engine.connections[self.index].failed_to_respond
    }

    fn progress(&mut self) {
        self.engine.lock().poll();
    }

    fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), MemoryError> {
        self.engine.lock().connections[self.index].buffer.store(offset, bytes)
    }

    fn load(&self, offset: usize, bytes: &mut [u8]) -> Result<(), MemoryError> {
        self.engine.lock().connections[self.index].buffer.load(offset, bytes)
    }
}
