//! The reliable-connection queue pairs of one connection, which share a completion queue.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use fabric_check_contract::budget::Budget;
use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::transport::addressing::{Route, TrafficSettings};
use fabric_check_core::transport::completions::CompletionTracker;

use super::bindings::*;
use super::completion_queue::{CompletionQueue, WorkCompletion};
use super::device::Device;
use super::memory_region::RegionInfo;
use super::queue_pair::{LocalPort, Pairing, QueuePair};
use crate::sys::transport::error::{CallError, deadline_passed};
use crate::sys::transport::polling::{SPIN_TIME, back_off};
use crate::sys::transport::traits::{Opcode, SEND_QUEUE_DEPTH, Transfer};

const MAX_BATCH: usize = SEND_QUEUE_DEPTH as usize / 2;
/// The work requests whose ids have this bit are not the link's own. The tracker does not count them, and their
/// completions are set aside.
pub(super) const UNTRACKED: u64 = 1 << 63;
pub(super) const MAX_POLL_SLEEP: Duration = Duration::from_millis(10);

pub(super) struct QueuePairs {
    handles: Vec<QueuePair>,
    completion_queue: CompletionQueue,
    /// Whether every queue pair can carry a byte of data inside a work request.
    can_inline: bool,
    pub tracker: CompletionTracker,
    set_aside: Vec<WorkCompletion>,
}

impl QueuePairs {
    pub fn create(device: &Arc<Device>, count: u8) -> Result<Self, CallError> {
        // Every work request needs an entry, since after an error the unsignalled ones complete too.
        let entries = c_int::from(count) * (SEND_QUEUE_DEPTH.cast_signed() + 1);
        let completion_queue = CompletionQueue::create(device, entries)?;
        let create_qp = |max_inline_data| {
            let capacity = ibv_qp_cap {
                max_send_wr: SEND_QUEUE_DEPTH,
                max_recv_wr: 1,
                max_send_sge: 1,
                max_recv_sge: 1,
                max_inline_data,
            };
            // SAFETY: the completion queue is in a later field, and so outlives the queue pair.
            unsafe { QueuePair::create(device, &completion_queue, capacity) }
        };
        // A device that has no inline data may refuse to create a queue pair that asks for some.
        let handles: Vec<_> =
            (0..count).map(|_| create_qp(1).or_else(|_| create_qp(0))).collect::<Result<_, _>>()?;
        let can_inline = handles.iter().all(|qp| qp.capacity.max_inline_data > 0);
        Ok(Self {
            handles,
            completion_queue,
            can_inline,
            tracker: CompletionTracker::new(count.into()),
            set_aside: Vec::new(),
        })
    }

    pub fn qp_numbers(&self) -> Vec<u32> {
        self.handles.iter().map(QueuePair::number).collect()
    }

    pub fn count(&self) -> usize {
        self.handles.len()
    }

    pub fn get_mut(&mut self, index: usize) -> Option<&mut QueuePair> {
        self.handles.get_mut(index)
    }

    /// Returns the completion of an untracked work request, if it has come. The link's own must all have completed.
    pub fn untracked_completion(&mut self, wr_id: u64) -> Option<WorkCompletion> {
        while let Ok(Some(_)) = self.poll() {}
        self.set_aside.iter().copied().find(|completion| completion.wr_id == wr_id)
    }

    pub fn connect(
        &mut self,
        local: LocalPort,
        route: &Route,
        seed: u64,
        peer: &ConnectionInfo,
        settings: &TrafficSettings,
    ) -> Result<(), TestError> {
        self.handles.truncate(peer.qp_nums.len());
        let deadline = Instant::now()
            + Budget::address_resolution_timeout(settings.give_up_after, settings.command_timeout);
        self.handles.iter().zip(&peer.qp_nums).try_for_each(|(qp, &peer_qp_num)| {
            let pairing = Pairing { own_seed: seed, peer_seed: peer.seed, peer_qp_num, flow_label: 0 };
            qp.connect(local, route, &pairing, settings, deadline)
        })
    }

    pub fn all_ready_to_send(&self) -> bool {
        self.handles.iter().all(QueuePair::is_ready_to_send)
    }

    /// Posts a chain of `count` equal work requests with one doorbell, and signals only the last.
    pub fn post(
        &mut self,
        qp_index: usize,
        count: u32,
        transfer: Transfer,
        region: RegionInfo,
        peer: &ConnectionInfo,
    ) -> Result<(), CallError> {
        let mut sge = ibv_sge {
            addr: region.address + transfer.local_offset as u64,
            length: transfer.length,
            lkey: region.lkey,
        };
        let mut template = ibv_send_wr {
            sg_list: &raw mut sge,
            num_sge: 1,
            opcode: match transfer.opcode {
                Opcode::Write => IBV_WR_RDMA_WRITE,
                Opcode::Read => IBV_WR_RDMA_READ,
            },
            ..Default::default()
        };
        template.wr.rdma.remote_addr = peer.remote_addr.wrapping_add(transfer.remote_offset as u64);
        template.wr.rdma.rkey =
            peer.rkey.try_into().map_err(|_| CallError { call: "ibv_post_send", errno: libc::EINVAL })?;
        // As in `ib_write_lat`, a ping is sent inline, so that it does not wait for the NIC to fetch it.
        let is_ping = region.is_in_host && transfer.opcode == Opcode::Write && transfer.length == 1;
        let flags = if is_ping && self.can_inline { IBV_SEND_INLINE } else { 0 };

        // The chain is linked from its last work request back to its first.
        let mut requests = [template; MAX_BATCH];
        let mut head: *mut ibv_send_wr = ptr::null_mut();
        let first = self.tracker.next_sequence(qp_index);
        for (request, sequence) in requests[..count as usize].iter_mut().zip(first..first + count).rev() {
            request.wr_id = pack_wr_id(qp_index, sequence);
            request.send_flags = if head.is_null() { flags | IBV_SEND_SIGNALED } else { flags };
            request.next = head;
            head = request;
        }
        // SAFETY: the chain lives through the call. A ping's byte, which the CPU may read, is inside the buffer.
        unsafe { self.handles[qp_index].post_send(head)? };
        self.tracker.post(qp_index, count);
        Ok(())
    }

    /// Returns the index of the queue pair that has the next successful completion.
    pub fn wait_for_completion(
        &mut self,
        deadline: Instant,
        no_reply_fault: Fault,
    ) -> Result<usize, TestError> {
        let start = Instant::now();
        loop {
            // The time is read first, so that a worker that was descheduled still gets a last poll.
            let now = Instant::now();
            match self.poll()? {
                Some((qp_index, IBV_WC_SUCCESS)) => return Ok(qp_index),
                Some((_, IBV_WC_RETRY_EXC_ERR)) => return Err(TestError::Failed(no_reply_fault)),
                // Soft-RoCE ends a storm of retransmissions with this status, even between healthy ports.
                Some((_, IBV_WC_REM_INV_REQ_ERR)) if no_reply_fault == Fault::FailsUnderLoad => {
                    return Err(TestError::Failed(no_reply_fault));
                }
                Some((_, status)) => return Err(TestError::Failed(Fault::CompletionStatus(status))),
                None if now > deadline => return Err(deadline_passed()),
                None => back_off(now - start, MAX_POLL_SLEEP),
            }
        }
    }

    /// Moves each queue pair to the error state, collects the work requests that this flushes, and destroys
    /// the queue pairs.
    pub fn drain_and_destroy(&mut self, deadline: Instant) {
        for qp in &self.handles {
            // If the call fails, the queue pair keeps its work requests, and the tracker shows them as missing.
            let _ = qp.move_to_error();
        }
        while self.tracker.outstanding() > 0 {
            let is_late = Instant::now() > deadline;
            match self.poll() {
                Ok(Some(_)) => {}
                Ok(None) if !is_late => thread::sleep(SPIN_TIME),
                _ => break,
            }
        }
        self.handles.clear();
    }

    /// Records the next completion in the tracker, and returns its queue pair's index and its status.
    fn poll(&mut self) -> Result<Option<(usize, ibv_wc_status)>, CallError> {
        while let Some(completion @ WorkCompletion { wr_id, status, .. }) = self.completion_queue.poll()? {
            if wr_id & UNTRACKED == 0 {
                let (qp_index, sequence) = unpack_wr_id(wr_id);
                self.tracker.complete(qp_index, sequence, status == IBV_WC_SUCCESS);
                return Ok(Some((qp_index, status)));
            }
            self.set_aside.push(completion);
        }
        Ok(None)
    }
}

fn pack_wr_id(qp_index: usize, sequence: u32) -> u64 {
    (qp_index as u64) << 32 | u64::from(sequence)
}

fn unpack_wr_id(wr_id: u64) -> (usize, u32) {
    ((wr_id >> 32) as usize, (wr_id & 0xffff_ffff) as u32)
}
