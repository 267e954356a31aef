//! A GPU's memory, through CUDA or HIP. Only a worker calls this, and it serves one GPU.

mod cuda;
mod hip;
mod identity;
#[cfg(test)]
mod tests;

use std::ffi::{CStr, c_char, c_int};
use std::fmt;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Arc;

use fabric_check_core::model::layout::Vendor;

/// Drivers pin device memory for a NIC by whole pages of this size.
const GPU_PAGE: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GpuError {
    /// The runtime is missing or cannot be used: the cause, and the remedy.
    NoRuntime(String),
    /// The runtime sees no device. HIP says the same when it may not open the driver.
    NoGpu,
    /// The runtime sees other GPUs, and not this one.
    NotVisible {
        visible: usize,
    },
    Busy,
    Full,
    /// Any compute mode but the default, in which our context could keep another process out.
    Exclusive,
    /// The call, and its error.
    Failed(String),
}

impl fmt::Display for GpuError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::NoRuntime(text) | Self::Failed(text) => text,
            Self::NoGpu => "the GPU runtime sees no GPU",
            Self::NotVisible { .. } => "the GPU runtime sees other GPUs, and not this one",
            Self::Busy => "the GPU is busy: another process is using it",
            Self::Full => "the GPU's memory is full",
            Self::Exclusive => "the GPU's compute mode is exclusive or prohibited",
        })
    }
}

impl std::error::Error for GpuError {}

/// How a NIC is to reach an exported buffer, on a machine that has more than one way.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    PcieIfOffered,
    Default,
}

/// One device of a vendor's runtime. Every call selects the device first, so any thread may make it.
trait Device: Send + Sync {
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
    fn export(&self, address: u64, size: usize, mapping: Mapping) -> Result<(OwnedFd, u64), GpuError>;
}

pub struct Gpu {
    device: Box<dyn Device>,
    pub vendor: Vendor,
    /// Its number in the runtime.
    pub ordinal: c_int,
}

impl Gpu {
    /// `pci` is the physical function, as sysfs names it. `is_pci_function` says whether sysfs has
    /// an address of that form. No other GPU gets a context, nor does this one if it is `in_use`.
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
                let ordinal = choose(runtime.count()?, |it| runtime.pci_address(it), pci, is_pci_function)?;
                (Box::new(runtime.open(if_free(ordinal)?)?), ordinal)
            }
            Vendor::Nvidia => {
                let driver = cuda::Driver::start()?;
                let ordinal = choose(driver.count()?, |it| driver.pci_address(it), pci, is_pci_function)?;
                (Box::new(driver.open(if_free(ordinal)?)?), ordinal)
            }
        };
        Ok(Arc::new(Self { device, vendor, ordinal }))
    }

    /// For another library's calls on this thread, which would otherwise start the first GPU.
    pub fn make_current(&self) -> Result<(), GpuError> {
        self.device.make_current()
    }

    pub fn allocate(self: &Arc<Self>, size: usize) -> Result<DeviceBuffer, GpuError> {
        let allocated = size.max(1).checked_next_multiple_of(GPU_PAGE).ok_or(GpuError::Full)?;
        Ok(DeviceBuffer { address: self.device.allocate(allocated)?, size, allocated, gpu: self.clone() })
    }
}

/// The ordinal of the GPU at `pci`. One that will not give its address matters only if no other is ours.
fn choose(
    count: c_int,
    address_of: impl Fn(c_int) -> Result<String, GpuError>,
    pci: &str,
    is_pci_function: impl Fn(&str) -> bool,
) -> Result<c_int, GpuError> {
    let mut otherwise = match count.try_into() {
        Ok(0) | Err(_) => GpuError::NoGpu,
        Ok(visible) => GpuError::NotVisible { visible },
    };
    let mut visible = Vec::new();
    for ordinal in 0..count {
        match address_of(ordinal) {
            Ok(address) => visible.push((ordinal, address)),
            Err(error) => otherwise = error,
        }
    }
    identity::find(pci, &visible, is_pci_function).ok_or(otherwise)
}

/// Must outlive its registrations with a NIC.
pub struct DeviceBuffer {
    address: u64,
    size: usize,
    allocated: usize,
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
        let to = self.at(offset, bytes.len())?;
        // SAFETY: the range is within this buffer.
        unsafe { self.gpu.device.store(to, bytes) }
    }

    pub fn load(&self, offset: usize, bytes: &mut [u8]) -> Result<(), GpuError> {
        let from = self.at(offset, bytes.len())?;
        // SAFETY: the range is within this buffer.
        unsafe { self.gpu.device.load(from, bytes) }
    }

    /// A descriptor, and the offset in it of [`Self::address`].
    pub fn export_dmabuf(&self) -> Result<(OwnedFd, u64), GpuError> {
        self.gpu.device.export(self.address, self.allocated, Mapping::PcieIfOffered)
    }

    /// For a NIC that refuses the first export. Where a GPU is linked to its CPU by C2C, NVIDIA's
    /// driver grants the PCIe mapping, and then lets only a NIC beside the GPU attach to it.
    pub fn export_dmabuf_with_default_mapping(&self) -> Result<(OwnedFd, u64), GpuError> {
        self.gpu.device.export(self.address, self.allocated, Mapping::Default)
    }

    fn at(&self, offset: usize, length: usize) -> Result<u64, GpuError> {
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

/// The text that `fill` writes, given a buffer and its length.
fn written_text(fill: impl FnOnce(*mut c_char, c_int) -> Result<(), GpuError>) -> Result<String, GpuError> {
    const ROOM: u8 = 63;
    let mut text = [0_u8; ROOM as usize + 1];
    fill(text.as_mut_ptr().cast(), ROOM.into())?;
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into())
}

/// # Safety
/// `name` is null, or a C string.
unsafe fn failure(call: &str, status: u32, name: *const c_char) -> String {
    if name.is_null() {
        return format!("{call}: error {status}");
    }
    // SAFETY: the caller's promise.
    format!("{call}: {} ({status})", unsafe { CStr::from_ptr(name) }.to_string_lossy())
}

/// # Safety
/// `descriptor` is negative, or is open and has no other owner.
unsafe fn adopt(call: &str, descriptor: c_int) -> Result<OwnedFd, GpuError> {
    if descriptor < 0 {
        return Err(GpuError::Failed(format!("{call} gave no descriptor")));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}
