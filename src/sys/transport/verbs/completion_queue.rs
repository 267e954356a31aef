//! A completion queue, which is polled and has no completion channel.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use super::bindings::*;
use super::device::Device;
use super::handle::Handle;
use crate::sys::transport::error::CallError;

pub(super) struct CompletionQueue {
    handle: Handle<ibv_cq>,
    device: Arc<Device>,
}

#[derive(Clone, Copy)]
pub(super) struct WorkCompletion {
    pub wr_id: u64,
    pub status: ibv_wc_status,
    /// This has a meaning only for a receive that has succeeded, and so has `immediate`.
    pub length: u32,
    pub immediate: Option<u32>,
}

impl WorkCompletion {
    #[inline]
    fn of(entry: &ibv_wc) -> Self {
        // SAFETY: every view of the union is an integer.
        let immediate = u32::from_be(unsafe { entry.__bindgen_anon_1.imm_data });
        let immediate = (entry.wc_flags & IBV_WC_WITH_IMM != 0).then_some(immediate);
        Self { wr_id: entry.wr_id, status: entry.status, length: entry.byte_len, immediate }
    }
}

impl CompletionQueue {
    pub fn create(device: &Arc<Device>, entries: c_int) -> Result<Self, CallError> {
        let api = &device.api;
        // SAFETY: the context is in a later field and so outlives the queue, and the two calls are counterparts.
        let handle = unsafe {
            let queue =
                (api.ibv_create_cq)(device.context.as_ptr(), entries, ptr::null_mut(), ptr::null_mut(), 0);
            Handle::new("ibv_create_cq", queue, api.ibv_destroy_cq)?
        };
        Ok(Self { handle, device: device.clone() })
    }

    pub fn as_ptr(&self) -> *mut ibv_cq {
        self.handle.as_ptr()
    }

    #[inline]
    pub fn poll(&mut self) -> Result<Option<WorkCompletion>, CallError> {
        // SAFETY: the context is live; the header's inline `ibv_poll_cq` reads the same field.
        let poll_cq = unsafe { (*self.device.context.as_ptr()).ops.poll_cq };
        let mut entry = ibv_wc::default();
        // SAFETY: the queue is live, and there is room for the one entry asked for.
        match poll_cq.map(|poll_cq| unsafe { poll_cq(self.handle.as_ptr(), 1, &mut entry) }) {
            Some(0) => Ok(None),
            Some(1) => Ok(Some(WorkCompletion::of(&entry))),
            _ => Err(CallError { call: "ibv_poll_cq", errno: libc::EIO }),
        }
    }
}
