//! A buffer that is registered with a device.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;

use super::Handle;
use super::device::Device;
use super::sys::*;
use crate::sys::transport::{Buffer, CallError, MemoryError};

const ACCESS: u32 =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING;

pub(super) struct Memory {
    registration: Handle<ibv_mr>,
    pub buffer: Buffer,
    _device: Arc<Device>,
}

/// How NICs name a buffer.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub address: u64,
    pub local_key: u32,
    pub remote_key: u32,
    pub is_in_host: bool,
}

impl Memory {
    pub fn register(device: &Arc<Device>, buffer: Buffer) -> Result<Self, MemoryError> {
        // SAFETY: the buffer and the device are in later fields, and so outlive the registration.
        let registration = buffer.offer(|dmabuf| unsafe {
            match dmabuf {
                None => by_address(device, &buffer),
                Some(dmabuf) => by_dmabuf(device, &buffer, dmabuf),
            }
        })?;
        Ok(Self { registration, buffer, _device: device.clone() })
    }

    pub fn region(&self) -> Region {
        // SAFETY: the registration is live, and its keys never change.
        let ibv_mr { lkey, rkey, .. } = unsafe { *self.registration.as_ptr() };
        Region {
            address: self.buffer.address(),
            local_key: lkey,
            remote_key: rkey,
            is_in_host: self.buffer.gpu().is_none(),
        }
    }
}

/// Works for a GPU's memory if the kernel has a peer-memory client for it.
///
/// # Safety
/// The buffer and the device outlive the registration.
unsafe fn by_address(device: &Device, buffer: &Buffer) -> Result<Handle<ibv_mr>, CallError> {
    let (api, address) = (&device.api, buffer.address());
    // SAFETY: the caller's promise, and the two calls are counterparts.
    unsafe {
        let region =
            (api.ibv_reg_mr_iova2)(device.domain.as_ptr(), address as _, buffer.size(), address, ACCESS);
        Handle::new("ibv_reg_mr", region, api.ibv_dereg_mr)
    }
}

/// # Safety
/// The buffer and the device outlive the registration.
unsafe fn by_dmabuf(
    device: &Device,
    buffer: &Buffer,
    (file, offset): (OwnedFd, u64),
) -> Result<Handle<ibv_mr>, CallError> {
    let call = "ibv_reg_dmabuf_mr";
    let register = device.dmabuf.as_ref().ok_or(CallError { call, errno: libc::ENOSYS })?.ibv_reg_dmabuf_mr;
    let (domain, access) = (device.domain.as_ptr(), ACCESS.cast_signed());
    // SAFETY: the caller's promise, and the two calls are counterparts. The kernel takes its own
    // reference to the file.
    unsafe {
        let region = register(domain, offset, buffer.size(), buffer.address(), file.as_raw_fd(), access);
        Handle::new(call, region, device.api.ibv_dereg_mr)
    }
}
