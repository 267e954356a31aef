//! A buffer that is registered in a device's protection domain.

use std::os::fd::AsRawFd;
use std::sync::Arc;

use fabric_check_core::model::gpu::GpuPath;

use super::bindings::*;
use super::data_direct::{self, ACCESS_DATA_DIRECT};
use super::device::Device;
use super::handle::Handle;
use crate::sys::gpu::Dmabuf;
use crate::sys::transport::buffer::Buffer;
use crate::sys::transport::error::{CallError, MemoryError};

const IN_ORDER: u32 = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
const WITHOUT_ATOMICS: u32 = IN_ORDER | IBV_ACCESS_RELAXED_ORDERING;
/// NCCL from 2.28.7 on, and NVSHMEM, ask for these by every way of registering.
const AS_NCCL: u32 = WITHOUT_ATOMICS | IBV_ACCESS_REMOTE_ATOMIC;

pub(super) struct MemoryRegion {
    handle: Handle<ibv_mr>,
    pub buffer: Buffer,
    /// The errno with which the driver has refused atomic access to the buffer.
    pub atomic_access_refused: Option<i32>,
    _device: Arc<Device>,
}

/// What a work request needs to know of a memory region.
#[derive(Clone, Copy)]
pub(super) struct RegionInfo {
    pub address: u64,
    pub lkey: u32,
    pub rkey: u32,
    pub is_in_host: bool,
}

impl MemoryRegion {
    /// If NCCL's flags are refused, the buffer is registered without atomic access, so that the rail can still be proven.
    pub fn register(device: &Arc<Device>, buffer: Buffer) -> Result<Self, MemoryError> {
        let register = |access| {
            // SAFETY: the buffer and the device are in later fields, and so outlive the registration.
            buffer.register_with(|dmabuf| unsafe {
                match dmabuf {
                    None => Ok(register_address(device, &buffer, access)?),
                    Some(dmabuf) if matches!(buffer, Buffer::Gpu(_, GpuPath::DataDirect)) => {
                        register_for_data_direct(device, &buffer, dmabuf, access)
                    }
                    Some(dmabuf) => register_dmabuf(device, &buffer, dmabuf, access),
                }
            })
        };
        let (handle, atomic_access_refused) = match register(AS_NCCL) {
            Err(MemoryError::Call(error)) if !error.is_shortage() => {
                (register(WITHOUT_ATOMICS)?, Some(error.errno))
            }
            registered => (registered?, None),
        };
        Ok(Self { handle, buffer, atomic_access_refused, _device: device.clone() })
    }

    /// For host memory that a partner reads right after writing it. With relaxed ordering, verbs does not promise that
    /// the read sees the write.
    pub fn register_in_order(device: &Arc<Device>, buffer: Buffer) -> Result<Self, MemoryError> {
        // SAFETY: the buffer and the device are in later fields, and so outlive the registration.
        let handle = unsafe { register_address(device, &buffer, IN_ORDER) }?;
        Ok(Self { handle, buffer, atomic_access_refused: None, _device: device.clone() })
    }

    pub fn info(&self) -> RegionInfo {
        // SAFETY: the registration is live, and its keys never change.
        let ibv_mr { lkey, rkey, .. } = unsafe { *self.handle.as_ptr() };
        RegionInfo { address: self.buffer.address(), lkey, rkey, is_in_host: self.buffer.gpu().is_none() }
    }
}

/// This works for a GPU's memory too, if the kernel has a peer-memory client such as `nvidia_peermem`.
///
/// # Safety
/// The buffer and the device outlive the registration.
unsafe fn register_address(
    device: &Device,
    buffer: &Buffer,
    access: u32,
) -> Result<Handle<ibv_mr>, CallError> {
    let api = &device.api;
    let protection_domain = device.protection_domain.as_ptr();
    let address = buffer.address();
    // SAFETY: the caller keeps the buffer and the device, and the two calls are counterparts.
    unsafe {
        let region = (api.ibv_reg_mr_iova2)(protection_domain, address as _, buffer.size(), address, access);
        Handle::new("ibv_reg_mr", region, api.ibv_dereg_mr)
    }
}

/// # Safety
/// The buffer and the device outlive the registration.
unsafe fn register_dmabuf(
    device: &Device,
    buffer: &Buffer,
    dmabuf: Dmabuf,
    access: u32,
) -> Result<Handle<ibv_mr>, MemoryError> {
    let call = "ibv_reg_dmabuf_mr";
    let too_old = || MemoryError::LibraryTooOld(format!("this libibverbs is too old: it lacks {call}"));
    let dmabuf_api = device.dmabuf_api.as_ref().ok_or_else(too_old)?;
    // SAFETY: the caller keeps the buffer and the device, and the two calls are counterparts. The kernel
    // takes its own reference to the dma-buf.
    unsafe {
        let region = (dmabuf_api.ibv_reg_dmabuf_mr)(
            device.protection_domain.as_ptr(),
            dmabuf.offset,
            buffer.size(),
            buffer.address(),
            dmabuf.fd.as_raw_fd(),
            access.cast_signed(),
        );
        Ok(Handle::new(call, region, device.api.ibv_dereg_mr)?)
    }
}

/// # Safety
/// The buffer and the device outlive the registration.
unsafe fn register_for_data_direct(
    device: &Device,
    buffer: &Buffer,
    dmabuf: Dmabuf,
    access: u32,
) -> Result<Handle<ibv_mr>, MemoryError> {
    let register = data_direct::registration_call().map_err(MemoryError::LibraryTooOld)?;
    // SAFETY: as for any dma-buf. The call itself refuses a device of another vendor.
    unsafe {
        let region = register(
            device.protection_domain.as_ptr(),
            dmabuf.offset,
            buffer.size(),
            buffer.address(),
            dmabuf.fd.as_raw_fd(),
            access.cast_signed(),
            ACCESS_DATA_DIRECT,
        );
        Ok(Handle::new("mlx5dv_reg_dmabuf_mr", region, device.api.ibv_dereg_mr)?)
    }
}
