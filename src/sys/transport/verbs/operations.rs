//! Write with immediate, send and fetch-and-add on one side of a link.
//!
//! An error ends its queue pair, so each operation has one to itself, and the first is left for a control. Each of them
//! has carried a write by then, so a dead path does not pass for a missing operation.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::operation::OperationOutcome::{Failed, Passed, Skipped};
use fabric_check_core::model::operation::{
    ByOperation, Operation, OperationFault, OperationOutcome, SkipReason,
};
use fabric_check_core::transport::operations::{addend, immediate, is_old_value, is_sum};
use fabric_check_core::transport::payload::pattern;

use super::bindings::*;
use super::completion_queue::WorkCompletion;
use super::memory_region::RegionInfo;
use super::queue_pairs::{MAX_POLL_SLEEP, QueuePairs, UNTRACKED};
use crate::sys::transport::buffer::Buffer;
use crate::sys::transport::layout::{COUNTER, IMMEDIATE_PAYLOAD, SCRATCH_OFFSET, SEND_PAYLOAD};
use crate::sys::transport::polling::back_off;

const UNFINISHED: OperationOutcome = Skipped(SkipReason::Unfinished);
const CONTROL_QUEUE: usize = 0;
/// A NIC may acknowledge a packet before it writes the completion. One whose data have arrived is awaited for this many
/// milliseconds.
const LATE_COMPLETION_MS: usize = 500;

/// A work request that is sent, or a receive that is posted, on the queue pair with this index.
#[derive(Clone, Copy)]
enum Request {
    Send(usize),
    Receive(usize),
}

impl Request {
    fn id(self) -> u64 {
        UNTRACKED
            | match self {
                Self::Send(queue) => 2 * queue as u64,
                Self::Receive(queue) => 2 * queue as u64 + 1,
            }
    }
}

fn queue_of(operation: Operation) -> usize {
    match operation {
        Operation::AtomicAccess => CONTROL_QUEUE,
        Operation::WriteImmediate => 1,
        Operation::Send => 2,
        Operation::FetchAdd => 3,
    }
}

/// Where the operation's bytes are, at both ends.
fn bytes_of(operation: Operation) -> Range<usize> {
    match operation {
        Operation::WriteImmediate => IMMEDIATE_PAYLOAD,
        Operation::Send => SEND_PAYLOAD,
        Operation::AtomicAccess | Operation::FetchAdd => COUNTER,
    }
}

pub(super) struct Operations {
    /// The outcomes that are settled before any traffic: by the NIC, its driver, or a receive that cannot be posted.
    settled: ByOperation<Option<OperationOutcome>>,
    /// How each operation ended, if this side has sent them.
    sent: Option<ByOperation<OperationOutcome>>,
}

impl Operations {
    pub fn new(has_atomics: Option<bool>, atomic_access_refused: Option<i32>) -> Self {
        let settled =
            ByOperation::from_fn(|operation| match (operation, has_atomics, atomic_access_refused) {
                (Operation::AtomicAccess, _, None) => Some(Passed),
                (Operation::AtomicAccess, _, Some(errno)) => {
                    Some(Failed(OperationFault::AtomicAccessRefused(errno)))
                }
                (Operation::FetchAdd, Some(false), _) => Some(Failed(OperationFault::NoAtomics)),
                (Operation::FetchAdd, _, Some(_)) => Some(Skipped(SkipReason::NoAtomicAccess)),
                (Operation::FetchAdd, None, _) => Some(UNFINISHED),
                _ => None,
            });
        Self { settled, sent: None }
    }

    pub fn takes_atomics(&self) -> bool {
        self.settled[Operation::FetchAdd].is_none()
    }

    pub fn allow_atomics(&self, queue_pairs: &mut QueuePairs) {
        if let Some(queue_pair) = queue_pairs.get_mut(queue_of(Operation::FetchAdd)) {
            queue_pair.takes_atomics = self.takes_atomics();
        }
    }

    /// This comes before the nodes tell each other that they are connected, so no sender meets an empty receive queue.
    pub fn post_receives(&mut self, queue_pairs: &mut QueuePairs, region: RegionInfo) {
        for operation in [Operation::WriteImmediate, Operation::Send] {
            let queue = queue_of(operation);
            let buffer = scatter_entry(region, bytes_of(operation));
            let posted =
                queue_pairs.get_mut(queue).map(|it| it.post_receive(Request::Receive(queue).id(), buffer));
            if !matches!(posted, Some(Ok(()))) {
                self.settled[operation] = Some(UNFINISHED);
            }
        }
    }

    /// The operations all wait at once. A failure counts only if a plain write is still answered afterwards.
    pub fn send(
        &mut self,
        queue_pairs: &mut QueuePairs,
        region: RegionInfo,
        seed: u64,
        peer: &ConnectionInfo,
        deadline: Instant,
    ) {
        let mut sender = Sender { queue_pairs, region, peer, deadline };
        let not_posted = ByOperation::from_fn(|operation| match self.settled[operation] {
            None if operation == Operation::FetchAdd && !peer.takes_atomics => {
                Some(Skipped(SkipReason::PartnerCannot))
            }
            None => sender.post_operation(operation, seed).err(),
            settled => settled,
        });
        let mut sent = ByOperation::from_fn(|operation| {
            not_posted[operation].unwrap_or_else(|| sender.wait(queue_of(operation)))
        });
        let mut failed = Vec::from(Operation::ON_THE_WIRE);
        failed.retain(|&operation| not_posted[operation].is_none() && matches!(sent[operation], Failed(_)));
        if !failed.is_empty() && !sender.is_write_answered() {
            failed.into_iter().for_each(|operation| sent[operation] = Skipped(SkipReason::LinkDisturbed));
        }
        self.sent = Some(sent);
    }

    pub fn verify(
        &self,
        queue_pairs: &mut QueuePairs,
        buffer: &Buffer,
        [own_seed, peer_seed]: [u64; 2],
        is_flushed: bool,
    ) -> ByOperation<OperationOutcome> {
        // Only the bytes that are read after a completion are sure to be whole.
        let had_completed = ByOperation::from_fn(|operation| {
            queue_pairs.untracked_completion(Request::Receive(queue_of(operation)).id()).is_some()
        });
        let mut held = vec![0; COUNTER.end];
        let is_read = buffer.load(0, &mut held).is_ok();
        let bytes = Bytes {
            held,
            own: pattern(own_seed, COUNTER.end),
            peers: pattern(peer_seed, COUNTER.end),
            peer_seed,
        };
        ByOperation::from_fn(|operation| {
            let by_bytes = match (self.settled[operation], self.sent.map(|sent| sent[operation])) {
                (Some(settled), _) => return settled,
                (None, Some(Passed)) if operation == Operation::FetchAdd => bytes.judge_reply(),
                (None, Some(sent)) => return sent,
                (None, None) if operation == Operation::FetchAdd => bytes.judge_counter(),
                (None, None) => bytes.judge_message(operation, queue_pairs),
            };
            let may_be_late =
                !is_flushed || (by_bytes == Failed(OperationFault::WrongBytes) && !had_completed[operation]);
            if by_bytes == Passed || (is_read && !may_be_late) { by_bytes } else { UNFINISHED }
        })
    }
}

fn scatter_entry(region: RegionInfo, bytes: Range<usize>) -> ibv_sge {
    let length = bytes.len().try_into().unwrap_or(0);
    ibv_sge { addr: region.address + bytes.start as u64, length, lkey: region.lkey }
}

struct Sender<'a> {
    queue_pairs: &'a mut QueuePairs,
    region: RegionInfo,
    peer: &'a ConnectionInfo,
    deadline: Instant,
}

impl Sender<'_> {
    fn post_operation(&mut self, operation: Operation, seed: u64) -> Result<(), OperationOutcome> {
        let bytes = bytes_of(operation);
        let mut request = self.write_to(bytes.start)?;
        match operation {
            Operation::WriteImmediate => {
                request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
                request.__bindgen_anon_1.imm_data = immediate(seed).to_be();
            }
            Operation::Send => request.opcode = IBV_WR_SEND,
            Operation::AtomicAccess | Operation::FetchAdd => {
                request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
                request.wr.atomic.remote_addr = self.peer.remote_addr.wrapping_add(bytes.start as u64);
                request.wr.atomic.compare_add = addend(seed);
                request.wr.atomic.rkey = self.remote_key()?;
            }
        }
        self.post(queue_of(operation), request, bytes)
    }

    fn is_write_answered(&mut self) -> bool {
        let bytes = SCRATCH_OFFSET..SCRATCH_OFFSET + 1;
        let posted = self.write_to(bytes.start).and_then(|write| self.post(CONTROL_QUEUE, write, bytes));
        posted.is_ok() && self.wait(CONTROL_QUEUE) == Passed
    }

    fn remote_key(&self) -> Result<u32, OperationOutcome> {
        self.peer.rkey.try_into().map_err(|_| UNFINISHED)
    }

    fn write_to(&self, offset: usize) -> Result<ibv_send_wr, OperationOutcome> {
        let mut request = ibv_send_wr { opcode: IBV_WR_RDMA_WRITE, ..Default::default() };
        request.wr.rdma.remote_addr = self.peer.remote_addr.wrapping_add(offset as u64);
        request.wr.rdma.rkey = self.remote_key()?;
        Ok(request)
    }

    fn post(
        &mut self,
        queue: usize,
        request: ibv_send_wr,
        bytes: Range<usize>,
    ) -> Result<(), OperationOutcome> {
        let mut entry = scatter_entry(self.region, bytes);
        let mut request = ibv_send_wr {
            wr_id: Request::Send(queue).id(),
            sg_list: &raw mut entry,
            num_sge: 1,
            send_flags: IBV_SEND_SIGNALED,
            ..request
        };
        let queue_pair = self.queue_pairs.get_mut(queue).ok_or(UNFINISHED)?;
        // SAFETY: the request and its entry live through the call, and no data are inline.
        let posted = unsafe { queue_pair.post_send(&mut request) };
        posted.map_err(|error| {
            if error.is_shortage() { UNFINISHED } else { Failed(OperationFault::NotPosted(error.errno)) }
        })
    }

    fn wait(&mut self, queue: usize) -> OperationOutcome {
        let start = Instant::now();
        loop {
            // The time is read first, so that a worker that was descheduled still gets a last poll.
            let now = Instant::now();
            match self.queue_pairs.untracked_completion(Request::Send(queue).id()).map(|done| done.status) {
                Some(IBV_WC_SUCCESS) => return Passed,
                Some(IBV_WC_RETRY_EXC_ERR) => return Failed(OperationFault::NoAnswer),
                // Something else had ended the queue pair.
                Some(IBV_WC_WR_FLUSH_ERR) => return UNFINISHED,
                Some(status) => return Failed(OperationFault::CompletionStatus(status)),
                None if now > self.deadline => return UNFINISHED,
                None => back_off(now - start, MAX_POLL_SLEEP),
            }
        }
    }
}

/// The start of the source area as it is now, and as it was at each end before the operations.
struct Bytes {
    held: Vec<u8>,
    own: Vec<u8>,
    peers: Vec<u8>,
    peer_seed: u64,
}

fn counter(bytes: &[u8]) -> [u8; 8] {
    bytes[COUNTER].try_into().unwrap_or_default()
}

impl Bytes {
    fn judge_reply(&self) -> OperationOutcome {
        if is_old_value(counter(&self.peers), counter(&self.held)) {
            Passed
        } else {
            Failed(OperationFault::WrongCount)
        }
    }

    fn judge_counter(&self) -> OperationOutcome {
        let is_right = is_sum(counter(&self.own), addend(self.peer_seed), counter(&self.held));
        if is_right { Passed } else { Failed(OperationFault::WrongCount) }
    }

    fn judge_message(&self, operation: Operation, queue_pairs: &mut QueuePairs) -> OperationOutcome {
        let bytes = bytes_of(operation);
        let held = &self.held[bytes.clone()];
        let id = Request::Receive(queue_of(operation)).id();
        let mut pauses = 0..if *held == self.own[bytes.clone()] { 0 } else { LATE_COMPLETION_MS };
        while queue_pairs.untracked_completion(id).is_none() && pauses.next().is_some() {
            thread::sleep(Duration::from_millis(1));
        }
        let Some(WorkCompletion { status: IBV_WC_SUCCESS, length, immediate: received, .. }) =
            queue_pairs.untracked_completion(id)
        else {
            return Failed(OperationFault::NotDelivered);
        };
        let is_as_sent = match operation {
            Operation::WriteImmediate => received == Some(immediate(self.peer_seed)),
            _ => length as usize == bytes.len(),
        };
        if is_as_sent && *held == self.peers[bytes] { Passed } else { Failed(OperationFault::WrongBytes) }
    }
}
