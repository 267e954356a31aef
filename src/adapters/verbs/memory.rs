//! Memory that a NIC reads and writes.
//!
//! Transfers reach it only through [`Memory`], never by pointer, so a GPU's memory fits here as the host's does.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::device::Device;
use super::sys::*;
use super::{CallError, Handle, Setback};

const PAGE: usize = 4096;
pub(super) const ACCESS: u32 =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING;

/// A registered buffer.
pub(super) trait Memory: Send {
    fn region(&self) -> Region;
    fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Setback>;
    fn load(&self, offset: usize, length: usize) -> Result<Vec<u8>, Setback>;
}

/// How NICs name a buffer.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub address: u64,
    pub local_key: u32,
    pub remote_key: u32,
}

impl Region {
    pub fn of(registration: &Handle<ibv_mr>, address: u64) -> Self {
        // SAFETY: the registration is live, and its keys never change.
        let ibv_mr { lkey, rkey, .. } = unsafe { *registration.as_ptr() };
        Self { address, local_key: lkey, remote_key: rkey }
    }
}

/// The range is in host memory, or in a GPU's if the kernel has a peer-memory client for it.
///
/// # Safety
/// The range and the device outlive the registration.
pub(super) unsafe fn register_range(
    device: &Device,
    address: u64,
    size: usize,
) -> Result<Handle<ibv_mr>, CallError> {
    let api = &device.api;
    // SAFETY: the caller's promise, and the two calls are counterparts.
    unsafe {
        let region = (api.ibv_reg_mr_iova2)(device.domain.as_ptr(), address as _, size, address, ACCESS);
        Handle::new("ibv_reg_mr", region, api.ibv_dereg_mr)
    }
}

pub(super) struct HostMemory {
    registration: Handle<ibv_mr>,
    pages: Pages,
    _device: Arc<Device>,
}

struct Pages {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: the pages are owned, and tied to no thread.
unsafe impl Send for Pages {}

impl Pages {
    fn allocate(size: usize) -> Option<Self> {
        let layout = Layout::from_size_align(size.max(1), PAGE).ok()?;
        // SAFETY: the size is not zero.
        Some(Self { start: NonNull::new(unsafe { alloc_zeroed(layout) })?, layout })
    }

    fn at(&self, offset: usize, length: usize) -> Result<*mut u8, CallError> {
        let fits = offset.checked_add(length).is_some_and(|end| end <= self.layout.size());
        fits.then(|| self.start.as_ptr().wrapping_add(offset))
            .ok_or(CallError { call: "copy", errno: libc::ERANGE })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: allocated with this layout, and deregistered by now.
        unsafe { dealloc(self.start.as_ptr(), self.layout) };
    }
}

impl HostMemory {
    pub fn register(device: &Arc<Device>, size: usize) -> Result<Self, CallError> {
        let pages = Pages::allocate(size).ok_or(CallError { call: "malloc", errno: libc::ENOMEM })?;
        // SAFETY: the pages and the device are in later fields, and so outlive the registration.
        let registration = unsafe { register_range(device, pages.start.as_ptr() as u64, size) }?;
        Ok(Self { registration, pages, _device: device.clone() })
    }
}

impl Memory for HostMemory {
    fn region(&self) -> Region {
        Region::of(&self.registration, self.pages.start.as_ptr() as u64)
    }

    fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Setback> {
        let to = self.pages.at(offset, bytes.len())?;
        // SAFETY: the range is within the pages, to which no reference exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    fn load(&self, offset: usize, length: usize) -> Result<Vec<u8>, Setback> {
        let from = self.pages.at(offset, length)?;
        // SAFETY: the range is within the pages. The reads are volatile since the NIC writes there.
        Ok((0..length).map(|index| unsafe { from.add(index).read_volatile() }).collect())
    }
}
