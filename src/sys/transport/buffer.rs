//! Memory for a NIC to read and write. The CPU reaches it only by copying, so host and GPU memory are used alike.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use fabric_check_core::model::gpu::GpuPath;

use super::error::{CallError, MemoryError};
use crate::sys::gpu::{DeviceBuffer, Dmabuf, Gpu, GpuError};
use crate::sys::os::memlock::page_size;

/// A buffer must outlive its registrations.
pub enum Buffer {
    Host(HostPages),
    /// The path says how the memory is to be registered.
    Gpu(DeviceBuffer, GpuPath),
}

impl Buffer {
    pub fn in_host(size: usize) -> Result<Self, CallError> {
        HostPages::allocate(size).map(Self::Host).ok_or(CallError { call: "malloc", errno: libc::ENOMEM })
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

    /// Calls `register` with the buffer's dma-buf, or with `None` if the buffer is to be registered by address.
    /// If the first dma-buf fails, a second one is tried with the driver's default mapping.
    pub fn register_with<T, E: Into<MemoryError>>(
        &self,
        register: impl Fn(Option<Dmabuf>) -> Result<T, E>,
    ) -> Result<T, MemoryError> {
        let register_export = |export: Result<Dmabuf, GpuError>| -> Result<T, MemoryError> {
            register(Some(export.map_err(MemoryError::Export)?)).map_err(Into::into)
        };
        match self {
            Self::Gpu(memory, GpuPath::Dmabuf) => register_export(memory.export_dmabuf())
                .or_else(|_| register_export(memory.export_dmabuf_with_default_mapping())),
            Self::Gpu(memory, GpuPath::DataDirect) => register_export(memory.export_dmabuf()),
            _ => register(None).map_err(Into::into),
        }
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

pub struct HostPages {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: the pages are owned, and tied to no thread.
unsafe impl Send for HostPages {}

impl HostPages {
    fn allocate(size: usize) -> Option<Self> {
        let layout = Layout::from_size_align(size.max(1), page_size() as usize).ok()?;
        // SAFETY: the size is not zero.
        Some(Self { start: NonNull::new(unsafe { alloc_zeroed(layout) })?, layout })
    }

    fn checked_pointer(&self, offset: usize, length: usize) -> Result<*mut u8, CallError> {
        let fits = offset.checked_add(length).is_some_and(|end| end <= self.layout.size());
        fits.then(|| self.start.as_ptr().wrapping_add(offset))
            .ok_or(CallError { call: "copy", errno: libc::ERANGE })
    }

    fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), CallError> {
        let to = self.checked_pointer(offset, bytes.len())?;
        // SAFETY: the range is within the pages, to which no reference exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    fn load(&self, offset: usize, bytes: &mut [u8]) -> Result<(), CallError> {
        let from = self.checked_pointer(offset, bytes.len())?;
        for (index, byte) in bytes.iter_mut().enumerate() {
            // SAFETY: the range is within the pages. The reads are volatile since the NIC writes there.
            *byte = unsafe { from.add(index).read_volatile() };
        }
        Ok(())
    }
}

impl Drop for HostPages {
    fn drop(&mut self) {
        // SAFETY: the pages were allocated with this layout, and are deregistered by now.
        unsafe { dealloc(self.start.as_ptr(), self.layout) };
    }
}
