//! Memory for a NIC to read and write. Transfers reach it only by copying, so a GPU's fits as the host's does.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use fabric_check_core::model::gpu::GpuPath;

use super::{CallError, MemoryError};
use crate::sys::gpu::{DeviceBuffer, Gpu};

const PAGE: usize = 4096;

/// Must outlive its registrations.
pub enum Buffer {
    Host(Pages),
    /// With the way in which it is to be registered.
    Gpu(DeviceBuffer, GpuPath),
}

impl Buffer {
    pub fn in_host(size: usize) -> Result<Self, CallError> {
        Pages::allocate(size).map(Self::Host).ok_or(CallError { call: "malloc", errno: libc::ENOMEM })
    }

    pub fn in_gpu(gpu: &Arc<Gpu>, path: GpuPath, size: usize) -> Result<Self, MemoryError> {
        Ok(Self::Gpu(gpu.allocate(size).map_err(MemoryError::Gpu)?, path))
    }

    pub fn address(&self) -> u64 {
        match self {
            Self::Host(pages) => pages.start.as_ptr() as u64,
            Self::Gpu(memory, _) => memory.address(),
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Host(pages) => pages.layout.size(),
            Self::Gpu(memory, _) => memory.size(),
        }
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        match self {
            Self::Host(_) => None,
            Self::Gpu(memory, _) => Some(memory.gpu()),
        }
    }

    /// Calls `register` with a dma-buf and the buffer's offset in it, or with none if the address is to be used.
    pub fn offer<T>(
        &self,
        register: impl Fn(Option<(OwnedFd, u64)>) -> Result<T, CallError>,
    ) -> Result<T, MemoryError> {
        let Self::Gpu(memory, GpuPath::Dmabuf) = self else { return Ok(register(None)?) };
        let with = |export: Result<_, _>| Ok(register(Some(export.map_err(MemoryError::Export)?))?);
        with(memory.export_dmabuf())
            .or_else(|_: MemoryError| with(memory.export_dmabuf_with_default_mapping()))
    }

    pub fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), MemoryError> {
        match self {
            Self::Host(pages) => Ok(pages.store(offset, bytes)?),
            Self::Gpu(memory, _) => memory.store(offset, bytes).map_err(MemoryError::Gpu),
        }
    }

    pub fn load(&self, offset: usize, bytes: &mut [u8]) -> Result<(), MemoryError> {
        match self {
            Self::Host(pages) => Ok(pages.load(offset, bytes)?),
            Self::Gpu(memory, _) => memory.load(offset, bytes).map_err(MemoryError::Gpu),
        }
    }
}

pub struct Pages {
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

    fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), CallError> {
        let to = self.at(offset, bytes.len())?;
        // SAFETY: the range is within the pages, to which no reference exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    fn load(&self, offset: usize, bytes: &mut [u8]) -> Result<(), CallError> {
        let from = self.at(offset, bytes.len())?;
        for (index, byte) in bytes.iter_mut().enumerate() {
            // SAFETY: the range is within the pages. The reads are volatile since the NIC writes there.
            *byte = unsafe { from.add(index).read_volatile() };
        }
        Ok(())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: allocated with this layout, and deregistered by now.
        unsafe { dealloc(self.start.as_ptr(), self.layout) };
    }
}
