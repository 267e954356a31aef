//! A GPU's memory, through CUDA or HIP. Only workers call this, and each opens at most one GPU.

mod cuda;
mod device;
mod error;
mod ffi;
mod hip;
mod identity;
pub mod residency;
#[cfg(test)]
mod tests;

use std::ffi::c_int;
use std::sync::Arc;

use fabric_check_core::model::layout::Vendor;

pub use self::device::Dmabuf;
use self::device::{Device, DmabufMapping};
pub use self::error::GpuError;

/// Drivers pin device memory for a NIC by whole pages of this size.
const GPU_PAGE_SIZE: usize = 64 << 10;

pub struct Gpu {
    device: Box<dyn Device>,
    pub vendor: Vendor,
    /// The GPU's number in the runtime.
    pub ordinal: c_int,
}

impl Gpu {
    /// `pci` is the address of the GPU's physical function, as sysfs writes it, and `is_pci_function` says whether
    /// sysfs lists an address. No other GPU gets a context, nor does this one if it is `in_use`.
    pub fn open(
        vendor: Vendor,
        pci: &str,
        in_use: bool,
        is_pci_function: impl Fn(&str) -> bool,
    ) -> Result<Arc<Self>, GpuError> {
        let if_free = |ordinal| if in_use { Err(GpuError::Busy) } else { Ok(ordinal) };
        let (device, ordinal): (Box<dyn Device>, _) = match vendor {
            Vendor::Amd => {
                let runtime = hip::Runtime::start()?;
                let address_of = |ordinal| runtime.pci_address(ordinal);
                let ordinal = find_ordinal(runtime.count()?, address_of, pci, is_pci_function)?;
                (Box::new(runtime.open(if_free(ordinal)?)?), ordinal)
            }
            Vendor::Nvidia => {
                let driver = cuda::Driver::start()?;
                let address_of = |ordinal| driver.pci_address(ordinal);
                let ordinal = find_ordinal(driver.count()?, address_of, pci, is_pci_function)?;
                (Box::new(driver.open(if_free(ordinal)?)?), ordinal)
            }
        };
        Ok(Arc::new(Self { device, vendor, ordinal }))
    }

    /// Selects this GPU for the calling thread. Another library's calls would otherwise start the first GPU.
    pub fn make_current(&self) -> Result<(), GpuError> {
        self.device.make_current()
    }

    pub fn allocate(self: &Arc<Self>, size: usize) -> Result<DeviceBuffer, GpuError> {
        let allocated_size =
            size.max(1).checked_next_multiple_of(GPU_PAGE_SIZE).ok_or(GpuError::OutOfMemory)?;
        Ok(DeviceBuffer {
            address: self.device.allocate(allocated_size)?,
            size,
            allocated_size,
            gpu: self.clone(),
        })
    }
}

/// Returns the ordinal of the GPU at `pci`. A GPU that fails to give its address matters only if no other one
/// matches.
fn find_ordinal(
    count: c_int,
    address_of: impl Fn(c_int) -> Result<String, GpuError>,
    pci: &str,
    is_pci_function: impl Fn(&str) -> bool,
) -> Result<c_int, GpuError> {
    let mut not_found = match count.try_into() {
        Ok(0) | Err(_) => GpuError::NoGpu,
        Ok(visible) => GpuError::NotVisible { visible },
    };
    let mut visible = Vec::new();
    for ordinal in 0..count {
        match address_of(ordinal) {
            Ok(address) => visible.push((ordinal, address)),
            Err(error) => not_found = error,
        }
    }
    identity::find(pci, &visible, is_pci_function).ok_or(not_found)
}

/// A buffer in GPU memory, which must outlive its registrations with a NIC.
pub struct DeviceBuffer {
    address: u64,
    size: usize,
    allocated_size: usize,
    gpu: Arc<Gpu>,
}

impl DeviceBuffer {
    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// On return the bytes are in device memory, where a NIC reads them.
    pub fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), GpuError> {
        let to = self.checked_address(offset, bytes.len())?;
        // SAFETY: the range is within this buffer.
        unsafe { self.gpu.device.store(to, bytes) }
    }

    pub fn load(&self, offset: usize, bytes: &mut [u8]) -> Result<(), GpuError> {
        let from = self.checked_address(offset, bytes.len())?;
        // SAFETY: the range is within this buffer.
        unsafe { self.gpu.device.load(from, bytes) }
    }

    pub fn export_dmabuf(&self) -> Result<Dmabuf, GpuError> {
        self.gpu.device.export_dmabuf(self.address, self.allocated_size, DmabufMapping::PcieIfSupported)
    }

    /// This export is for a NIC that refuses the first. Where a GPU is linked to its CPU by C2C, NVIDIA's
    /// driver grants the PCIe mapping, and then lets only a NIC beside the GPU attach to it.
    pub fn export_dmabuf_with_default_mapping(&self) -> Result<Dmabuf, GpuError> {
        self.gpu.device.export_dmabuf(self.address, self.allocated_size, DmabufMapping::Default)
    }

    fn checked_address(&self, offset: usize, length: usize) -> Result<u64, GpuError> {
        let fits = offset.checked_add(length).is_some_and(|end| end <= self.size);
        fits.then(|| self.address + offset as u64).ok_or_else(|| {
            GpuError::Failed(format!("{length} bytes at {offset} are outside a buffer of {}", self.size))
        })
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's only owner.
        if let Err(error) = unsafe { self.gpu.device.free(self.address) } {
            tracing::debug!("cannot free a GPU buffer: {error}");
        }
    }
}
