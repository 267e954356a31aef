//! One connection's share of the endpoint: its memory region, its peer, and its work requests.

use std::collections::VecDeque;
use std::mem;

use super::abi::VoidPtr;
use super::context_pool::ContextPool;
use super::endpoint::{Endpoint, Operation};
use super::error::OperationError;
use super::memory_region::MemoryRegion;
use super::work_request::{MessageKind, WorkRequest};
use crate::sys::transport::buffer::Buffer;
use crate::sys::transport::layout::PAYLOAD_PARTS;
use crate::sys::transport::traits::{Opcode, SEND_QUEUE_DEPTH, Transfer};

#[derive(Clone, Copy)]
pub(super) struct Peer {
    /// The entry of the peer's endpoint in our address vector.
    pub fi_addr: u64,
    pub buffer: u64,
    /// The key of the peer's memory region, or without RMA the index of its connection on its endpoint.
    pub key: u64,
}

pub(super) struct ConnectionState {
    pub region: MemoryRegion,
    pub buffer: Buffer,
    pub peer: Option<Peer>,
    /// `delivered` and `failed` count the transfers that have completed and are not yet in the tracker.
    pub delivered: u32,
    pub failed: u32,
    pub first_error: Option<OperationError>,
    /// The provider has refused a receive or a read response, so the peer may have waited in vain.
    pub failed_to_respond: bool,
    index: u64,
    rma: bool,
    contexts: ContextPool<WorkRequest>,
    // The backlogs hold what the provider has had no room for. Each connection has its own two, so that a
    // peer that cannot be reached holds up nothing else.
    send_backlog: VecDeque<WorkRequest>,
    receive_backlog: VecDeque<WorkRequest>,
    parts_received: [bool; PAYLOAD_PARTS.len()],
    awaits_read_response: bool,
}

#[derive(Clone, Copy)]
enum Backlog {
    Receive,
    Send,
}

impl ConnectionState {
    pub fn new(index: u64, region: MemoryRegion, buffer: Buffer, rma: bool) -> Self {
        let receive_backlog: VecDeque<_> = if rma {
            VecDeque::new()
        } else {
            MessageKind::all_receives().map(WorkRequest::Receive).collect()
        };
        Self {
            region,
            buffer,
            peer: None,
            delivered: 0,
            failed: 0,
            first_error: None,
            failed_to_respond: false,
            index,
            rma,
            contexts: ContextPool::new(
                SEND_QUEUE_DEPTH as usize + receive_backlog.len() + PAYLOAD_PARTS.len(),
            ),
            send_backlog: VecDeque::with_capacity(SEND_QUEUE_DEPTH as usize),
            receive_backlog,
            parts_received: [false; PAYLOAD_PARTS.len()],
            awaits_read_response: false,
        }
    }

    /// Returns what the peer is to use as [`Peer::key`].
    pub fn key(&self) -> u64 {
        if self.rma { self.region.key() } else { self.index }
    }

    pub fn has_operations_in_flight(&self) -> bool {
        self.contexts.any_in_use()
    }

    pub fn has_whole_payload(&self) -> bool {
        self.parts_received.iter().all(|&received| received)
    }

    pub fn enqueue(&mut self, count: u32, transfer: Transfer) {
        let request = if self.rma { WorkRequest::Rma(transfer) } else { WorkRequest::tagged_send(transfer) };
        self.awaits_read_response =
            matches!(request, WorkRequest::Send { kind: MessageKind::ReadRequest(_), .. });
        self.send_backlog.extend((0..count).map(|_| request));
    }

    /// Fails the sends that have not yet been posted to the provider.
    pub fn cancel_send_backlog(&mut self) {
        while let Some(request) = self.send_backlog.pop_front() {
            self.record_result(request, Err(OperationError::Completion { errno: libc::ECANCELED }));
        }
    }

    /// Posts as much of the backlogs as the provider has room for.
    ///
    /// # Safety
    /// `self` is not dropped until the endpoint has been closed.
    pub unsafe fn post_backlogs(&mut self, endpoint: &mut Endpoint) {
        for backlog in [Backlog::Receive, Backlog::Send] {
            while let Some(&request) = self.backlog(backlog).front()
                && let Some(operation) = self.operation(request)
                && let Some(context) = self.contexts.acquire(request)
            {
                let (offset, length) = request.local_range();
                // SAFETY: the buffer and the context are part of `self`, which the caller keeps.
                let posted =
                    unsafe { endpoint.post(operation, self.region.segment(offset, length), context) };
                if let Err(error) = posted {
                    self.contexts.release(context);
                    if error.errno == libc::EAGAIN {
                        break;
                    }
                    self.failed_to_respond |=
                        matches!(request, WorkRequest::Receive(_) | WorkRequest::ReadResponse(_));
                    self.record_result(request, Err(OperationError::Refused(error)));
                }
                self.backlog(backlog).pop_front();
            }
        }
    }

    /// Records a completion if its context belongs to this connection, and returns whether it does.
    pub fn complete(&mut self, context: VoidPtr, result: Result<(), OperationError>) -> bool {
        let Some(request) = self.contexts.release(context) else { return false };
        self.record_result(request, result);
        true
    }

    fn backlog(&mut self, backlog: Backlog) -> &mut VecDeque<WorkRequest> {
        match backlog {
            Backlog::Receive => &mut self.receive_backlog,
            Backlog::Send => &mut self.send_backlog,
        }
    }

    /// Returns `None` if the request needs a peer, and the connection has none yet.
    fn operation(&self, request: WorkRequest) -> Option<Operation> {
        let send = |kind: MessageKind| {
            self.peer.map(|peer| Operation::Send { to: peer.fi_addr, tag: kind.tag(peer.key) })
        };
        match request {
            WorkRequest::Receive(kind) => Some(Operation::Receive { tag: kind.tag(self.index) }),
            WorkRequest::Send { kind, .. } => send(kind),
            WorkRequest::ReadResponse(part) => send(MessageKind::Payload(part)),
            WorkRequest::Rma(transfer) => {
                let Peer { fi_addr, buffer, key } = self.peer?;
                let address = buffer.wrapping_add(transfer.remote_offset as u64);
                Some(match transfer.opcode {
                    Opcode::Write => Operation::Write { to: fi_addr, address, key },
                    Opcode::Read => Operation::Read { from: fi_addr, address, key },
                })
            }
        }
    }

    fn record_result(&mut self, request: WorkRequest, result: Result<(), OperationError>) {
        let completes_a_transfer = match (request, result) {
            // An emulated read is complete only when its response arrives.
            (WorkRequest::Send { kind: MessageKind::ReadRequest(_), .. }, Ok(())) => false,
            // A response belongs to the peer's transfer.
            (WorkRequest::ReadResponse(_), _) => false,
            (WorkRequest::Rma(_) | WorkRequest::Send { .. }, _) => true,
            (WorkRequest::Receive(MessageKind::Payload(part)), _) => {
                self.parts_received[part] = result.is_ok();
                mem::take(&mut self.awaits_read_response)
            }
            (WorkRequest::Receive(MessageKind::ReadRequest(part)), Ok(())) => {
                self.send_backlog.push_back(WorkRequest::ReadResponse(part));
                false
            }
            (WorkRequest::Receive(MessageKind::Scratch), Ok(())) => {
                self.receive_backlog.push_back(request);
                false
            }
            (WorkRequest::Receive(_), Err(_)) => false,
        };
        if !completes_a_transfer {
            return;
        }
        match result {
            Ok(()) => self.delivered += 1,
            Err(error) => {
                self.failed += 1;
                self.first_error.get_or_insert(error);
            }
        }
    }
}
