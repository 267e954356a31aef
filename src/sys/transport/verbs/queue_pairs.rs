//! The reliable-connection queue pairs of one connection, which share a completion queue.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use fabric_check_contract::budget::Budget;
use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::transport::addressing::{RETRY_COUNT, Route, TrafficSettings};
use fabric_check_core::transport::completions::CompletionTracker;

use super::bindings::*;
use super::completion_queue::{CompletionQueue, WorkCompletion};
use super::device::Device;
use super::handle::{Handle, check_status};
use super::memory_region::RegionInfo;
use crate::sys::transport::error::{CallError, deadline_passed};
use crate::sys::transport::polling::{SPIN_TIME, back_off};
use crate::sys::transport::traits::{Opcode, SEND_QUEUE_DEPTH, Transfer};

const MAX_BATCH: usize = SEND_QUEUE_DEPTH as usize / 2;
/// This keeps the retries from spinning if address resolution fails at once.
const RESOLUTION_PAUSE: Duration = Duration::from_millis(20);
const MAX_POLL_SLEEP: Duration = Duration::from_millis(10);

/// The states through which a new queue pair goes, each with the attributes that it takes.
const TRANSITIONS: [(&str, ibv_qp_state, ibv_qp_attr_mask); 3] = [
    ("ibv_modify_qp to INIT", IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
    (
        "ibv_modify_qp to RTR",
        IBV_QPS_RTR,
        IBV_QP_AV
            | IBV_QP_PATH_MTU
            | IBV_QP_DEST_QPN
            | IBV_QP_RQ_PSN
            | IBV_QP_MAX_DEST_RD_ATOMIC
            | IBV_QP_MIN_RNR_TIMER,
    ),
    (
        "ibv_modify_qp to RTS",
        IBV_QPS_RTS,
        IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    ),
];

pub(super) struct QueuePairs {
    handles: Vec<Handle<ibv_qp>>,
    completion_queue: CompletionQueue,
    device: Arc<Device>,
    /// Whether every queue pair can carry a byte of data inside a work request.
    can_inline: bool,
    pub tracker: CompletionTracker,
}

/// The port and the source GID from which a connection sends.
#[derive(Clone, Copy)]
pub(super) struct LocalPort {
    pub number: u8,
    pub gid_index: u8,
}

impl QueuePairs {
    pub fn create(device: &Arc<Device>, count: u8) -> Result<Self, CallError> {
        let api = &device.api;
        // Every work request needs an entry, since after an error the unsignalled ones complete too.
        let entries = c_int::from(count) * SEND_QUEUE_DEPTH.cast_signed();
        let completion_queue = CompletionQueue::create(device, entries)?;
        let mut can_inline = true;
        let mut create_qp = |max_inline_data| {
            let mut attributes = ibv_qp_init_attr {
                send_cq: completion_queue.as_ptr(),
                recv_cq: completion_queue.as_ptr(),
                cap: ibv_qp_cap {
                    max_send_wr: SEND_QUEUE_DEPTH,
                    max_recv_wr: 1,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data,
                },
                qp_type: IBV_QPT_RC,
                ..Default::default()
            };
            // SAFETY: the protection domain and the completion queue outlive the queue pair, and the two calls
            // are counterparts.
            let handle = unsafe {
                Handle::new(
                    "ibv_create_qp",
                    (api.ibv_create_qp)(device.protection_domain.as_ptr(), &mut attributes),
                    api.ibv_destroy_qp,
                )
            };
            can_inline &= attributes.cap.max_inline_data > 0;
            handle
        };
        // A device that has no inline data may refuse to create a queue pair that asks for some.
        let handles = (0..count).map(|_| create_qp(1).or_else(|_| create_qp(0))).collect::<Result<_, _>>()?;
        Ok(Self {
            handles,
            completion_queue,
            device: device.clone(),
            can_inline,
            tracker: CompletionTracker::new(count.into()),
        })
    }

    pub fn qp_numbers(&self) -> Vec<u32> {
        // SAFETY: each queue pair is live, and its number never changes.
        self.handles.iter().map(|qp| unsafe { (*qp.as_ptr()).qp_num }).collect()
    }

    pub fn count(&self) -> usize {
        self.handles.len()
    }

    /// Takes each queue pair to ready-to-send. On RoCE this blocks while the kernel finds the peer's MAC address,
    /// and that is tried again if it times out, as NCCL does.
    pub fn connect(
        &mut self,
        local: LocalPort,
        route: &Route,
        seed: u64,
        peer: &ConnectionInfo,
        settings: &TrafficSettings,
    ) -> Result<(), CallError> {
        self.handles.truncate(peer.qp_nums.len());
        let shared_attributes = ibv_qp_attr {
            pkey_index: route.pkey_index,
            port_num: local.number,
            qp_access_flags: IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
            ah_attr: address_vector(local, route, settings),
            path_mtu: route.mtu,
            rq_psn: initial_psn(peer.seed),
            max_dest_rd_atomic: 1,
            min_rnr_timer: 12,
            sq_psn: initial_psn(seed),
            timeout: settings.ack_timeout_exponent(),
            retry_cnt: RETRY_COUNT,
            rnr_retry: RETRY_COUNT,
            max_rd_atomic: 1,
            ..Default::default()
        };
        let deadline = Instant::now()
            + Budget::address_resolution_timeout(settings.give_up_after, settings.command_timeout);
        for (qp, &dest_qp_num) in self.handles.iter().zip(&peer.qp_nums) {
            for (call, qp_state, mask) in TRANSITIONS {
                retry_timeouts(deadline, || {
                    let mut attributes = ibv_qp_attr { qp_state, dest_qp_num, ..shared_attributes };
                    let mask = (mask | IBV_QP_STATE).cast_signed();
                    // SAFETY: the queue pair is live, and the attributes are initialised.
                    check_status(call, unsafe {
                        (self.device.api.ibv_modify_qp)(qp.as_ptr(), &mut attributes, mask)
                    })
                })?;
            }
        }
        Ok(())
    }

    pub fn all_ready_to_send(&self) -> bool {
        self.handles.iter().all(|qp| {
            let mut attributes = ibv_qp_attr::default();
            let mut init_attributes = ibv_qp_init_attr::default();
            // SAFETY: the queue pair is live, and both structs are writable.
            let status = unsafe {
                (self.device.api.ibv_query_qp)(
                    qp.as_ptr(),
                    &mut attributes,
                    IBV_QP_STATE.cast_signed(),
                    &mut init_attributes,
                )
            };
            status == 0 && attributes.qp_state == IBV_QPS_RTS
        })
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
        // SAFETY: the context is live; the header's inline `ibv_post_send` reads the same field.
        let post_send = unsafe { (*self.device.context.as_ptr()).ops.post_send };
        let post_send = post_send.ok_or(CallError { call: "ibv_post_send", errno: libc::EOPNOTSUPP })?;
        // SAFETY: the chain lives through the call, and the NIC checks each range against its key.
        // A ping's byte, which the CPU may read instead, is inside the buffer.
        let status = unsafe { post_send(self.handles[qp_index].as_ptr(), head, &mut ptr::null_mut()) };
        check_status("ibv_post_send", status)?;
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
            let mut attributes = ibv_qp_attr { qp_state: IBV_QPS_ERR, ..Default::default() };
            // If the call fails, the queue pair keeps its work requests, and the tracker shows them as missing.
            // SAFETY: the queue pair is live, and the attributes are initialised.
            unsafe {
                (self.device.api.ibv_modify_qp)(qp.as_ptr(), &mut attributes, IBV_QP_STATE.cast_signed())
            };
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
        let Some(WorkCompletion { wr_id, status }) = self.completion_queue.poll()? else { return Ok(None) };
        let (qp_index, sequence) = unpack_wr_id(wr_id);
        self.tracker.complete(qp_index, sequence, status == IBV_WC_SUCCESS);
        Ok(Some((qp_index, status)))
    }
}

fn retry_timeouts(deadline: Instant, call: impl Fn() -> Result<(), CallError>) -> Result<(), CallError> {
    loop {
        match call() {
            Err(CallError { errno: libc::ETIMEDOUT, .. }) if Instant::now() < deadline => {
                thread::sleep(RESOLUTION_PAUSE)
            }
            result => return result,
        }
    }
}

fn address_vector(local: LocalPort, route: &Route, settings: &TrafficSettings) -> ibv_ah_attr {
    let mut address = ibv_ah_attr {
        dlid: route.lid,
        sl: settings.service_level,
        port_num: local.number,
        ..Default::default()
    };
    if let Some(gid) = route.gid {
        address.is_global = 1;
        address.grh = ibv_global_route {
            dgid: ibv_gid { raw: gid.octets() },
            flow_label: 0,
            sgid_index: local.gid_index,
            hop_limit: 255,
            traffic_class: settings.traffic_class,
        };
    }
    address
}

/// The first packet sequence number differs each time, so that a stray packet of an earlier connection is
/// not accepted.
fn initial_psn(seed: u64) -> u32 {
    (seed & 0xff_ffff) as u32
}

fn pack_wr_id(qp_index: usize, sequence: u32) -> u64 {
    (qp_index as u64) << 32 | u64::from(sequence)
}

fn unpack_wr_id(wr_id: u64) -> (usize, u32) {
    ((wr_id >> 32) as usize, (wr_id & 0xffff_ffff) as u32)
}
