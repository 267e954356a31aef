//! Reliable-connection queue pairs that share one completion queue.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use fabric_check_core::check::round::messages::ConnectionInfo;
use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::transport::addressing::{RETRIES, Route, TrafficSettings};
use fabric_check_core::transport::completions::CompletionTracker;

use super::device::Device;
use super::memory::Region;
use super::sys::*;
use super::{CallError, Handle, succeeded};
use crate::sys::transport::{DEPTH, Direction, SPIN, Transfer, overdue, pause};

const MAX_BATCH: usize = DEPTH as usize / 2;

pub(super) struct Queues {
    pairs: Vec<Handle<ibv_qp>>,
    completions: Handle<ibv_cq>,
    device: Arc<Device>,
    /// Whether the device has granted room for data inside a request.
    has_inline_room: bool,
    pub ledger: CompletionTracker,
}

/// The near side of a connection.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub port: u8,
    pub gid_index: u8,
}

/// Differs each time, so that a stray packet of an earlier connection is not accepted.
fn first_packet_number(seed: u64) -> u32 {
    (seed & 0xff_ffff) as u32
}

impl Queues {
    pub fn create(device: &Arc<Device>, count: u8) -> Result<Self, CallError> {
        let api = &device.api;
        // After an error every request completes, signalled or not.
        let entries = c_int::from(count) * DEPTH.cast_signed();
        // SAFETY: the context outlives the queue, and the two calls are counterparts.
        let completions = unsafe {
            let queue =
                (api.ibv_create_cq)(device.context.as_ptr(), entries, ptr::null_mut(), ptr::null_mut(), 0);
            Handle::new("ibv_create_cq", queue, api.ibv_destroy_cq)?
        };
        let mut has_inline_room = true;
        let mut create = |max_inline_data| {
            let mut wanted = ibv_qp_init_attr {
                send_cq: completions.as_ptr(),
                recv_cq: completions.as_ptr(),
                cap: ibv_qp_cap {
                    max_send_wr: DEPTH,
                    max_recv_wr: 1,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data,
                },
                qp_type: IBV_QPT_RC,
                ..Default::default()
            };
            // SAFETY: the domain and the completion queue outlive the pair, and the calls are counterparts.
            let pair = unsafe {
                Handle::new(
                    "ibv_create_qp",
                    (api.ibv_create_qp)(device.domain.as_ptr(), &mut wanted),
                    api.ibv_destroy_qp,
                )
            };
            has_inline_room &= wanted.cap.max_inline_data > 0;
            pair
        };
        let pairs = (0..count).map(|_| create(1).or_else(|_| create(0))).collect::<Result<_, _>>()?;
        Ok(Self {
            pairs,
            completions,
            device: device.clone(),
            has_inline_room,
            ledger: CompletionTracker::new(count.into()),
        })
    }

    pub fn numbers(&self) -> Vec<u32> {
        // SAFETY: each pair is live, and its number never changes.
        self.pairs.iter().map(|pair| unsafe { (*pair.as_ptr()).qp_num }).collect()
    }

    pub fn len(&self) -> usize {
        self.pairs.len()
    }

    /// Takes each pair to ready-to-send. On RoCE this blocks while the partner's address resolves.
    pub fn connect(
        &mut self,
        origin: Origin,
        path: &Route,
        seed: u64,
        peer: &ConnectionInfo,
        tuning: &TrafficSettings,
    ) -> Result<(), CallError> {
        self.pairs.truncate(peer.queue_pairs.len());
        let mut address = ibv_ah_attr {
            dlid: path.lid,
            sl: tuning.service_level,
            port_num: origin.port,
            ..Default::default()
        };
        if let Some(gid) = path.gid {
            address.is_global = 1;
            address.grh = ibv_global_route {
                dgid: ibv_gid { raw: gid.octets() },
                flow_label: 0,
                sgid_index: origin.gid_index,
                hop_limit: 255,
                traffic_class: tuning.traffic_class,
            };
        }
        let attributes = ibv_qp_attr {
            pkey_index: path.partition_index,
            port_num: origin.port,
            qp_access_flags: IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
            ah_attr: address,
            path_mtu: path.mtu,
            rq_psn: first_packet_number(peer.seed),
            max_dest_rd_atomic: 1,
            min_rnr_timer: 12,
            sq_psn: first_packet_number(seed),
            timeout: tuning.timeout_exponent(),
            retry_cnt: RETRIES,
            rnr_retry: RETRIES,
            max_rd_atomic: 1,
            ..Default::default()
        };
        let to_receive = IBV_QP_AV
            | IBV_QP_PATH_MTU
            | IBV_QP_DEST_QPN
            | IBV_QP_RQ_PSN
            | IBV_QP_MAX_DEST_RD_ATOMIC
            | IBV_QP_MIN_RNR_TIMER;
        let to_send =
            IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        let steps = [
            ("ibv_modify_qp to INIT", IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
            ("ibv_modify_qp to RTR", IBV_QPS_RTR, to_receive),
            ("ibv_modify_qp to RTS", IBV_QPS_RTS, to_send),
        ];
        for (pair, &dest_qp_num) in self.pairs.iter().zip(&peer.queue_pairs) {
            for (call, qp_state, mask) in steps {
                let mut attributes = ibv_qp_attr { qp_state, dest_qp_num, ..attributes };
                let mask = (mask | IBV_QP_STATE).cast_signed();
                // SAFETY: the pair is live, and the attributes are initialised.
                succeeded(call, unsafe {
                    (self.device.api.ibv_modify_qp)(pair.as_ptr(), &mut attributes, mask)
                })?;
            }
        }
        Ok(())
    }

    pub fn all_ready_to_send(&self) -> bool {
        self.pairs.iter().all(|pair| {
            let (mut now, mut initial) = (ibv_qp_attr::default(), ibv_qp_init_attr::default());
            // SAFETY: the pair is live, and both results' places are writable.
            let status = unsafe {
                (self.device.api.ibv_query_qp)(
                    pair.as_ptr(),
                    &mut now,
                    IBV_QP_STATE.cast_signed(),
                    &mut initial,
                )
            };
            status == 0 && now.qp_state == IBV_QPS_RTS
        })
    }

    /// Posts `count` copies of a transfer with one doorbell, and signals the last.
    pub fn post(
        &mut self,
        pair: usize,
        count: u32,
        transfer: Transfer,
        own: Region,
        peer: &ConnectionInfo,
    ) -> Result<(), CallError> {
        let mut piece = ibv_sge {
            addr: own.address + transfer.local_offset as u64,
            length: transfer.length,
            lkey: own.local_key,
        };
        let mut request = ibv_send_wr {
            sg_list: &raw mut piece,
            num_sge: 1,
            opcode: match transfer.direction {
                Direction::Write => IBV_WR_RDMA_WRITE,
                Direction::Read => IBV_WR_RDMA_READ,
            },
            ..Default::default()
        };
        request.wr.rdma.remote_addr = peer.buffer.wrapping_add(transfer.remote_offset as u64);
        request.wr.rdma.rkey =
            peer.key.try_into().map_err(|_| CallError { call: "ibv_post_send", errno: libc::EINVAL })?;
        // As in `ib_write_lat`, a ping does not wait for the NIC to fetch it.
        let is_ping = own.is_in_host && (transfer.direction, transfer.length) == (Direction::Write, 1);
        let flags = if is_ping && self.has_inline_room { IBV_SEND_INLINE } else { 0 };
        let mut storage = [request; MAX_BATCH];
        let mut first: *mut ibv_send_wr = ptr::null_mut();
        let next = self.ledger.next(pair);
        for (request, number) in storage[..count as usize].iter_mut().zip(next..next + count).rev() {
            request.wr_id = (pair as u64) << 32 | u64::from(number);
            request.send_flags = if first.is_null() { flags | IBV_SEND_SIGNALED } else { flags };
            request.next = first;
            first = request;
        }
        // SAFETY: the context is live; the header's inline function reads the same field.
        let post = unsafe { (*self.device.context.as_ptr()).ops.post_send };
        let post = post.ok_or(CallError { call: "ibv_post_send", errno: libc::EOPNOTSUPP })?;
        // SAFETY: the chain lives through the call, and the NIC checks each range against its key.
        // A ping's byte, which the CPU may read instead, is inside the buffer.
        succeeded("ibv_post_send", unsafe { post(self.pairs[pair].as_ptr(), first, &mut ptr::null_mut()) })?;
        self.ledger.post(pair, count);
        Ok(())
    }

    pub fn complete(&mut self, deadline: Instant, silence: Fault) -> Result<usize, TestError> {
        let start = Instant::now();
        loop {
            // The time is read first, so that a worker that was descheduled still gets a last poll.
            let now = Instant::now();
            match self.poll()? {
                Some((pair, IBV_WC_SUCCESS)) => return Ok(pair),
                Some((_, IBV_WC_RETRY_EXC_ERR)) => return Err(TestError::Failed(silence)),
                // Soft-RoCE ends a storm of retransmissions so, between healthy ports.
                Some((_, IBV_WC_REM_INV_REQ_ERR)) if silence == Fault::UnderLoad => {
                    return Err(TestError::Failed(silence));
                }
                Some((_, status)) => return Err(TestError::Failed(Fault::Rejected(status))),
                None if now > deadline => return Err(overdue()),
                None => pause(now - start, Duration::from_millis(10)),
            }
        }
    }

    /// After an error: has the NIC give back every request that it still holds, and frees the pairs.
    pub fn abandon(&mut self, deadline: Instant) {
        for pair in &self.pairs {
            let mut attributes = ibv_qp_attr { qp_state: IBV_QPS_ERR, ..Default::default() };
            // SAFETY: the pair is live, and the attributes are initialised. A pair that this fails for
            // keeps its requests, which the ledger then shows.
            unsafe {
                (self.device.api.ibv_modify_qp)(pair.as_ptr(), &mut attributes, IBV_QP_STATE.cast_signed())
            };
        }
        while self.ledger.outstanding() > 0 {
            let is_late = Instant::now() > deadline;
            match self.poll() {
                Ok(Some(_)) => {}
                Ok(None) if !is_late => thread::sleep(SPIN),
                _ => break,
            }
        }
        self.pairs.clear();
    }

    /// The pair and the status of the next completion.
    fn poll(&mut self) -> Result<Option<(usize, ibv_wc_status)>, CallError> {
        // SAFETY: the context is live; the header's inline function reads the same field.
        let poll = unsafe { (*self.device.context.as_ptr()).ops.poll_cq };
        let mut entry = ibv_wc::default();
        // SAFETY: the queue is live, and there is room for the one entry asked for.
        match poll.map(|poll| unsafe { poll(self.completions.as_ptr(), 1, &mut entry) }) {
            Some(0) => Ok(None),
            Some(1) => {
                let (pair, number) = ((entry.wr_id >> 32) as usize, (entry.wr_id & 0xffff_ffff) as u32);
                self.ledger.complete(pair, number, entry.status == IBV_WC_SUCCESS);
                Ok(Some((pair, entry.status)))
            }
            _ => Err(CallError { call: "ibv_poll_cq", errno: libc::EIO }),
        }
    }
}
