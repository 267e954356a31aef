//! One reliable-connection queue pair, and the states that it goes through.

use std::ptr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use fabric_check_core::model::outcome::{Fault, TestError};
use fabric_check_core::transport::addressing::{RETRY_COUNT, Route, TrafficSettings};

use super::bindings::*;
use super::completion_queue::CompletionQueue;
use super::device::Device;
use super::handle::{Handle, check_status};
use crate::sys::transport::error::CallError;

/// This keeps the retries from spinning if address resolution fails at once.
const RESOLUTION_PAUSE: Duration = Duration::from_millis(20);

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

/// The port and the source GID from which a connection sends.
#[derive(Clone, Copy)]
pub(super) struct LocalPort {
    pub number: u8,
    pub gid_index: u8,
}

/// How a queue pair is joined to its peer. The first packet sequence numbers derive from the seeds.
pub(super) struct Pairing {
    pub own_seed: u64,
    pub peer_seed: u64,
    pub peer_qp_num: u32,
    /// With 0, Linux derives a label from the two queue pairs' numbers.
    pub flow_label: u16,
}

pub(super) struct QueuePair {
    handle: Handle<ibv_qp>,
    device: Arc<Device>,
    /// The sizes that the provider has granted.
    pub capacity: ibv_qp_cap,
    /// Whether `connect` lets the peer send atomics.
    pub takes_atomics: bool,
}

impl QueuePair {
    /// # Safety
    /// The completion queue outlives the queue pair.
    pub unsafe fn create(
        device: &Arc<Device>,
        completion_queue: &CompletionQueue,
        capacity: ibv_qp_cap,
    ) -> Result<Self, CallError> {
        let api = &device.api;
        let mut attributes = ibv_qp_init_attr {
            send_cq: completion_queue.as_ptr(),
            recv_cq: completion_queue.as_ptr(),
            cap: capacity,
            qp_type: IBV_QPT_RC,
            ..Default::default()
        };
        // SAFETY: the protection domain is in a later field, the caller keeps the completion queue, and the two calls
        // are counterparts.
        let handle = unsafe {
            let created = (api.ibv_create_qp)(device.protection_domain.as_ptr(), &mut attributes);
            Handle::new("ibv_create_qp", created, api.ibv_destroy_qp)?
        };
        Ok(Self { handle, device: device.clone(), capacity: attributes.cap, takes_atomics: false })
    }

    pub fn as_ptr(&self) -> *mut ibv_qp {
        self.handle.as_ptr()
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is live, and its number never changes.
        unsafe { (*self.as_ptr()).qp_num }
    }

    /// Takes the queue pair from reset to ready-to-send. On RoCE this blocks while the kernel finds the peer's MAC
    /// address. If that times out it is tried again, as NCCL does, until the deadline.
    pub fn connect(
        &self,
        local: LocalPort,
        route: &Route,
        pairing: &Pairing,
        settings: &TrafficSettings,
        deadline: Instant,
    ) -> Result<(), TestError> {
        let attributes = ibv_qp_attr {
            pkey_index: route.pkey_index,
            port_num: local.number,
            qp_access_flags: IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
            ah_attr: address_vector(local, route, pairing.flow_label, settings),
            path_mtu: route.mtu,
            dest_qp_num: pairing.peer_qp_num,
            rq_psn: initial_psn(pairing.peer_seed),
            max_dest_rd_atomic: 1,
            min_rnr_timer: 12,
            sq_psn: initial_psn(pairing.own_seed),
            timeout: settings.ack_timeout_exponent(),
            retry_cnt: RETRY_COUNT,
            rnr_retry: RETRY_COUNT,
            max_rd_atomic: 1,
            ..Default::default()
        };
        let connected = TRANSITIONS.into_iter().try_for_each(|(call, qp_state, mask)| {
            let qp_access_flags = attributes.qp_access_flags | IBV_ACCESS_REMOTE_ATOMIC;
            let with_atomics = ibv_qp_attr { qp_state, qp_access_flags, ..attributes };
            // A driver that refuses the flag must not cost the link its test.
            if self.takes_atomics && qp_state == IBV_QPS_INIT && self.modify(call, with_atomics, mask).is_ok()
            {
                return Ok(());
            }
            retry_timeouts(deadline, || self.modify(call, ibv_qp_attr { qp_state, ..attributes }, mask))
        });
        match connected {
            Err(CallError { errno: libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH, .. }) => {
                Err(TestError::Failed(Fault::NoRoute))
            }
            result => Ok(result?),
        }
    }

    /// Flushes the outstanding work requests to the completion queue.
    pub fn move_to_error(&self) -> Result<(), CallError> {
        self.modify("ibv_modify_qp to ERR", ibv_qp_attr { qp_state: IBV_QPS_ERR, ..Default::default() }, 0)
    }

    /// Drops the outstanding work requests. The queue pair keeps its number, and needs every attribute again.
    pub fn reset(&self) -> Result<(), CallError> {
        self.modify(
            "ibv_modify_qp to RESET",
            ibv_qp_attr { qp_state: IBV_QPS_RESET, ..Default::default() },
            0,
        )
    }

    pub fn is_ready_to_send(&self) -> bool {
        let mut attributes = ibv_qp_attr::default();
        let mut init_attributes = ibv_qp_init_attr::default();
        // SAFETY: the queue pair is live, and both structs are writable.
        let status = unsafe {
            (self.device.api.ibv_query_qp)(
                self.as_ptr(),
                &mut attributes,
                IBV_QP_STATE.cast_signed(),
                &mut init_attributes,
            )
        };
        status == 0 && attributes.qp_state == IBV_QPS_RTS
    }

    /// # Safety
    /// The chain of work requests and their scatter lists live through the call, and so does any inline data.
    pub unsafe fn post_send(&self, first: *mut ibv_send_wr) -> Result<(), CallError> {
        // SAFETY: the context is live; the header's inline `ibv_post_send` reads the same field.
        let post_send = unsafe { (*self.device.context.as_ptr()).ops.post_send };
        let post_send = post_send.ok_or(CallError { call: "ibv_post_send", errno: libc::EOPNOTSUPP })?;
        // SAFETY: the caller keeps the chain, and the NIC checks each range against its key.
        check_status("ibv_post_send", unsafe { post_send(self.as_ptr(), first, &mut ptr::null_mut()) })
    }

    pub fn post_receive(&self, wr_id: u64, mut buffer: ibv_sge) -> Result<(), CallError> {
        // SAFETY: the context is live; the header's inline `ibv_post_recv` reads the same field.
        let post_recv = unsafe { (*self.device.context.as_ptr()).ops.post_recv };
        let post_recv = post_recv.ok_or(CallError { call: "ibv_post_recv", errno: libc::EOPNOTSUPP })?;
        let mut request = ibv_recv_wr { wr_id, next: ptr::null_mut(), sg_list: &raw mut buffer, num_sge: 1 };
        // SAFETY: the request lives through the call, and the NIC checks the range against its key.
        check_status("ibv_post_recv", unsafe { post_recv(self.as_ptr(), &mut request, &mut ptr::null_mut()) })
    }

    fn modify(
        &self,
        call: &'static str,
        mut attributes: ibv_qp_attr,
        mask: ibv_qp_attr_mask,
    ) -> Result<(), CallError> {
        let mask = (mask | IBV_QP_STATE).cast_signed();
        // SAFETY: the queue pair is live, and the attributes are initialised.
        check_status(call, unsafe { (self.device.api.ibv_modify_qp)(self.as_ptr(), &mut attributes, mask) })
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

fn address_vector(
    local: LocalPort,
    route: &Route,
    flow_label: u16,
    settings: &TrafficSettings,
) -> ibv_ah_attr {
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
            flow_label: flow_label.into(),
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
