//! What a transport supplies to the link test. `verbs` and `libfabric` each implement `OpenPort` and
//! `RdmaConnection`.

use std::time::Instant;

use fabric_check_core::check::round::flows::{Attestation, FlowOffer, FlowPeer, Trace};
use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::fabric::Network;
use fabric_check_core::model::operation::{ByOperation, OperationOutcome};
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::transport::address::PortAddress;
use fabric_check_core::transport::completions::CompletionTracker;

use super::buffer::Buffer;
use super::error::MemoryError;

/// The most work requests that a send queue has in flight. At most half as many are posted at once.
pub(super) const SEND_QUEUE_DEPTH: u32 = 64;

/// A port that is open for one round.
pub trait OpenPort {
    fn address(&self) -> PortAddress;
    fn network(&self) -> Network;
    fn is_active(&self) -> bool;
    /// Returns what has happened to the port since it was opened.
    fn take_events(&mut self) -> PortEvents;
    /// Registers the buffer and deregisters it again, to learn whether the NIC accepts its kind of memory.
    /// `meanwhile` is called while the buffer is registered.
    fn try_register(&mut self, buffer: Buffer, meanwhile: &mut dyn FnMut()) -> Result<(), MemoryError>;
    fn create_connection(&mut self, buffer: Buffer) -> Result<Box<dyn RdmaConnection>, MemoryError>;
    /// Makes the peers' writes visible in the port's buffers, and returns for each whether that worked.
    /// `connections` are all of the port's own, in the order in which they were created.
    fn flush(&mut self, connections: &[ConnectionInfo]) -> Vec<bool>;
    /// Makes up to `count` flows for the path sweep. The error says why there is none.
    fn create_flows(&self, _count: usize) -> Result<Box<dyn PathSweep>, String> {
        Err("the transport chooses its own paths".into())
    }
}

/// A port's flows, which outlive the port. Each method carries out the `FlowCommand` of its name.
pub trait PathSweep {
    fn offer(&self) -> FlowOffer;
    /// Carries out a `Create` that comes after the first.
    fn renew(&mut self, count: usize) -> Result<FlowOffer, String>;
    fn connect(&mut self, peers: &[(usize, FlowPeer)], attempt: u8) -> Vec<Result<(), TestError>>;
    fn send(&mut self, flows: &[usize], attempt: u8) -> Vec<Result<(), TestError>>;
    fn attest(&mut self) -> Attestation;
    fn trace(&self, flow: usize) -> Trace;
}

/// A memory region, and the send queues that connect it to one peer's.
pub trait RdmaConnection: Send {
    /// Returns what the peer needs in order to connect.
    fn connection_info(&self, seed: u64) -> ConnectionInfo;
    fn connect(&mut self, seed: u64, peer_port: &PortAddress, peer: &ConnectionInfo)
    -> Result<(), TestError>;
    /// verbs has a send queue for each queue pair, and libfabric has only one.
    fn queue_count(&self) -> usize;
    fn tracker(&self) -> &CompletionTracker;
    /// Posts `count` work requests that each perform the transfer.
    fn post(
        &mut self,
        queue: usize,
        count: u32,
        transfer: Transfer,
        peer: &ConnectionInfo,
    ) -> Result<(), TestError>;
    /// Polls until work requests complete, and returns their queue. A peer that does not reply means different
    /// things at different stages of the test, so the caller names the fault to report for that.
    fn wait_for_completion(&mut self, deadline: Instant, no_reply_fault: Fault) -> Result<usize, TestError>;
    /// Sends the operations besides write and read, once the link has passed and is idle. Their failure is not the link's.
    fn try_operations(&mut self, _seed: u64, _peer: &ConnectionInfo, _deadline: Instant) {}
    /// Returns how those operations ended, or on the receiving side what has arrived. Without the flush, bytes that
    /// differ may only be late.
    fn verify_operations(
        &mut self,
        seed: u64,
        peer_seed: u64,
        is_flushed: bool,
    ) -> ByOperation<OperationOutcome>;
    /// Cancels the work requests that are still outstanding after an error.
    fn cancel_outstanding(&mut self);
    /// Whether this side has been able to reply to its peer. If not, the peer's failure proves nothing.
    fn was_responsive(&self) -> bool;
    /// Lets incoming data land, on a transport where the NIC does not do that alone.
    fn progress(&mut self) {}
    /// Copies bytes into the local buffer.
    fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), MemoryError>;
    /// Copies bytes out of the local buffer.
    fn load(&self, offset: usize, bytes: &mut [u8]) -> Result<(), MemoryError>;
}

#[derive(Default)]
pub struct PortEvents {
    pub link_drops: u64,
    /// A link drop, a reset, a new address or a new subnet manager can each break a healthy connection.
    pub any_change: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opcode {
    Write,
    Read,
}

/// One RDMA write or read. The offsets count from the start of each side's buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub opcode: Opcode,
    pub local_offset: usize,
    pub remote_offset: usize,
    pub length: u32,
}
