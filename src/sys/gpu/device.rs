//! What a vendor's runtime supplies. `cuda` and `hip` each implement the trait.

use std::os::fd::OwnedFd;

use super::error::GpuError;

/// One GPU of a vendor's runtime. Every call selects the GPU first, so any thread may make it.
pub(super) trait Device: Send + Sync {
    fn make_current(&self) -> Result<(), GpuError>;
    fn allocate(&self, size: usize) -> Result<u64, GpuError>;
    /// # Safety
    /// `address` is from `allocate`, and is not used again.
    unsafe fn free(&self, address: u64) -> Result<(), GpuError>;
    /// # Safety
    /// The range is within a live allocation.
    unsafe fn store(&self, address: u64, bytes: &[u8]) -> Result<(), GpuError>;
    /// # Safety
    /// The range is within a live allocation.
    unsafe fn load(&self, address: u64, bytes: &mut [u8]) -> Result<(), GpuError>;
    fn export_dmabuf(&self, address: u64, size: usize, mapping: DmabufMapping) -> Result<Dmabuf, GpuError>;
}

/// GPU memory that has been exported for a NIC to register.
pub struct Dmabuf {
    pub fd: OwnedFd,
    /// Where the buffer starts in the dma-buf, which may cover more memory than the buffer.
    pub offset: u64,
}

/// How a NIC is to reach an exported buffer, on a machine that has more than one way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DmabufMapping {
    PcieIfSupported,
    Default,
}
