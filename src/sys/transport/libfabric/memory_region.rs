//! A buffer's registration with a domain.

use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use fabric_check_core::model::gpu::GpuPath;
use fabric_check_core::model::layout::Vendor;

use super::abi::*;
use super::domain::{Domain, FIRST_API_WITH_DMABUF, ProviderCaps};
use super::endpoint::{Endpoint, LocalSegment};
use super::object::{Object, call_op};
use crate::sys::gpu::Dmabuf;
use crate::sys::transport::buffer::Buffer;
use crate::sys::transport::error::{CallError, MemoryError};

pub(super) struct MemoryRegion {
    pub object: Object<fid_mr>,
    address: u64,
    _dmabuf: Option<OwnedFd>,
}

impl MemoryRegion {
    /// # Safety
    /// The domain and the buffer outlive the region. If the provider binds regions, so does the endpoint.
    pub unsafe fn register(
        domain: &Domain,
        endpoint: &Endpoint,
        buffer: &Buffer,
    ) -> Result<Self, MemoryError> {
        let caps = &domain.caps;
        if let Some(gpu) = buffer.gpu() {
            if !caps.gpu_memory {
                return Err(no_gpu_support(caps, gpu.vendor));
            }
            if let Some(error) = endpoint.gpudirect_error {
                return Err(error.into());
            }
        }
        let region = buffer
            // SAFETY: the caller keeps the domain and the buffer.
            .register_with(|dmabuf| unsafe { Self::open(domain, buffer, dmabuf) })
            .map_err(|error| detect_missing_gpu_support(caps, buffer, error))?;
        if caps.binds_regions {
            region.object.bind("fi_mr_bind", &endpoint.object, 0)?;
            region.object.enable("fi_mr_enable")?;
        }
        Ok(region)
    }

    /// # Safety
    /// The domain and the buffer outlive the region.
    unsafe fn open(domain: &Domain, buffer: &Buffer, dmabuf: Option<Dmabuf>) -> Result<Self, CallError> {
        let address = buffer.address();
        let len = buffer.size();
        let address_range = libc::iovec { iov_base: address as _, iov_len: len };
        let dmabuf_range = dmabuf.as_ref().map(|dmabuf| fi_mr_dmabuf {
            fd: dmabuf.fd.as_raw_fd(),
            offset: dmabuf.offset,
            len,
            base_addr: address.wrapping_sub(dmabuf.offset) as _,
        });
        let (range, flags) = match &dmabuf_range {
            None => (ptr::from_ref(&address_range).cast(), 0),
            Some(_) if domain.caps.api_version < FIRST_API_WITH_DMABUF => {
                return Err(CallError {
                    call: "FI_MR_DMABUF, which needs libfabric 1.20",
                    errno: libc::ENOSYS,
                });
            }
            Some(dmabuf_range) => (ptr::from_ref(dmabuf_range).cast(), FI_MR_DMABUF),
        };
        let mut padded = Padded::<fi_mr_attr>::zeroed();
        let attributes = &mut padded.fields;
        attributes.mr_iov = range;
        attributes.iov_count = 1;
        attributes.requested_key = unique_key();
        let rma_access =
            if domain.caps.rma { FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE } else { 0 };
        attributes.access = FI_SEND | FI_RECV | rma_access;
        if let Some(gpu) = buffer.gpu() {
            attributes.iface = if gpu.vendor == Vendor::Amd { FI_HMEM_ROCR } else { FI_HMEM_CUDA };
            attributes.device.ordinal = gpu.ordinal;
        }
        let parent = &domain.object;
        // SAFETY: the caller keeps the domain and the buffer, and what the attributes point to lives through
        // the call.
        let object = unsafe {
            Object::open("fi_mr_regattr", |opened| {
                call_op!(parent.as_ptr(), mr.regattr(parent.fid(), padded.as_ptr(), flags, opened))
            })
        }?;
        Ok(Self { object, address, _dmabuf: dmabuf.map(|dmabuf| dmabuf.fd) })
    }

    /// Returns the remote key, whether the provider chose it or we did. A region that must be bound has no key
    /// until it is enabled.
    pub fn key(&self) -> u64 {
        // SAFETY: the region is live; the header's inline `fi_mr_key` reads the same field.
        unsafe { (*self.object.as_ptr()).key }
    }

    /// The segment always has the region's descriptor, which some providers need and the others ignore.
    pub fn segment(&self, offset: usize, length: u32) -> LocalSegment {
        // SAFETY: the region is live; the header's inline `fi_mr_desc` reads the same field.
        let descriptor = unsafe { (*self.object.as_ptr()).mem_desc };
        LocalSegment { start: (self.address + offset as u64) as _, length: length as usize, descriptor }
    }
}

/// A provider without `FI_MR_PROV_KEY` leaves the keys to us, and no two in a domain may be the same.
fn unique_key() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn runtime_name(vendor: Vendor) -> &'static str {
    if vendor == Vendor::Amd { "ROCm" } else { "CUDA" }
}

fn no_gpu_support(caps: &ProviderCaps, vendor: Vendor) -> MemoryError {
    let (major, minor) = caps.release;
    let runtime = runtime_name(vendor);
    MemoryError::NoGpuSupport(format!("libfabric {major}.{minor} has no {runtime} support for this provider"))
}

/// A libfabric that was built without this kind of GPU may show that only when GPU memory is registered by
/// address. Such an error says nothing against the node.
fn detect_missing_gpu_support(caps: &ProviderCaps, buffer: &Buffer, error: MemoryError) -> MemoryError {
    let is_dmabuf = matches!(buffer, Buffer::Gpu(_, GpuPath::Dmabuf));
    let Some(gpu) = buffer.gpu().filter(|_| !is_dmabuf) else { return error };
    match error {
        MemoryError::Call(CallError { errno: libc::ENOSYS, .. }) => no_gpu_support(caps, gpu.vendor),
        MemoryError::Call(cause @ CallError { errno: libc::EFAULT | libc::EINVAL, .. })
            if caps.transport.always_offers_gpu_memory() =>
        {
            let (major, minor) = caps.release;
            let runtime = runtime_name(gpu.vendor);
            MemoryError::NoGpuSupport(format!(
                "libfabric {major}.{minor} may have no {runtime} support for this provider ({cause})"
            ))
        }
        _ => error,
    }
}
