//! A buffer's registration with a domain.

use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use fabric_check_core::model::gpu::GpuPath;
use fabric_check_core::model::layout::Vendor;

use super::abi::*;
use super::domain::{Domain, WITH_DMABUF};
use super::objects::{Object, operate};
use super::socket::{Piece, Socket};
use crate::sys::transport::{Buffer, CallError, MemoryError};

const CALL: &str = "fi_mr_regattr";

pub(super) struct Region {
    pub object: Object<fid_mr>,
    start: u64,
    _dmabuf: Option<OwnedFd>,
}

/// For providers that leave keys to us. No two of a domain may be the same.
fn new_key() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Region {
    /// # Safety
    /// The domain and the buffer outlive it. If the domain binds regions, so does the socket.
    pub unsafe fn register(domain: &Domain, socket: &Socket, buffer: &Buffer) -> Result<Self, MemoryError> {
        let terms = &domain.terms;
        let (major, minor) = terms.release;
        let lack = |vendor| {
            format!("no {} support for this provider", if vendor == Vendor::Amd { "ROCm" } else { "CUDA" })
        };
        let unsupported =
            |vendor| MemoryError::NoGpuSupport(format!("libfabric {major}.{minor} has {}", lack(vendor)));
        let by_address = buffer.gpu().filter(|_| !matches!(buffer, Buffer::Gpu(_, GpuPath::Dmabuf)));
        match (buffer.gpu(), socket.no_gpudirect) {
            (Some(gpu), _) if !terms.gpu_memory => return Err(unsupported(gpu.vendor)),
            (Some(_), Some(error)) => return Err(error.into()),
            _ => {}
        }
        // SAFETY: the caller's promise.
        let this =
            match (buffer.offer(|dmabuf| unsafe { Self::describe(domain, buffer, dmabuf) }), by_address) {
                (Err(MemoryError::Call(CallError { errno: libc::ENOSYS, .. })), Some(gpu)) => {
                    Err(unsupported(gpu.vendor))
                }
                (
                    Err(MemoryError::Call(error @ CallError { errno: libc::EFAULT | libc::EINVAL, .. })),
                    Some(gpu),
                ) if terms.transport.always_offers_gpu_memory() => {
                    let lack = lack(gpu.vendor);
                    Err(MemoryError::NoGpuSupport(format!(
                        "libfabric {major}.{minor} may have {lack} ({error})"
                    )))
                }
                (registered, _) => registered,
            }?;
        if terms.binds_regions {
            this.object.bind("fi_mr_bind", &socket.endpoint, 0)?;
            this.object.enable("fi_mr_enable")?;
        }
        Ok(this)
    }

    /// # Safety
    /// The domain and the buffer outlive it.
    unsafe fn describe(
        domain: &Domain,
        buffer: &Buffer,
        dmabuf: Option<(OwnedFd, u64)>,
    ) -> Result<Self, CallError> {
        let (start, len) = (buffer.address(), buffer.size());
        let range = libc::iovec { iov_base: start as _, iov_len: len };
        let exported = dmabuf.as_ref().map(|&(ref file, offset)| fi_mr_dmabuf {
            fd: file.as_raw_fd(),
            offset,
            len,
            base_addr: start.wrapping_sub(offset) as _,
        });
        let (place, flags) = match &exported {
            None => (ptr::from_ref(&range).cast(), 0),
            Some(_) if domain.terms.interface < WITH_DMABUF => {
                return Err(CallError { call: "FI_MR_DMABUF", errno: libc::ENOSYS });
            }
            Some(exported) => (ptr::from_ref(exported).cast(), FI_MR_DMABUF),
        };
        let mut padded = Padded::<fi_mr_attr>::zeroed();
        let wanted = &mut padded.start;
        (wanted.mr_iov, wanted.iov_count, wanted.requested_key) = (place, 1, new_key());
        let remote = if domain.terms.rma { FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE } else { 0 };
        wanted.access = FI_SEND | FI_RECV | remote;
        if let Some(gpu) = buffer.gpu() {
            wanted.iface = if gpu.vendor == Vendor::Amd { FI_HMEM_ROCR } else { FI_HMEM_CUDA };
            wanted.device.ordinal = gpu.ordinal;
        }
        let parent = &domain.object;
        // SAFETY: the caller's promise, and what the description points to lives through the call.
        let object = unsafe {
            Object::open(CALL, |made| {
                operate!(parent.as_ptr(), mr.regattr(parent.fid(), padded.as_ptr(), flags, made))
            })
        }?;
        Ok(Self { object, start, _dmabuf: dmabuf.map(|it| it.0) })
    }

    /// The provider's or ours. One that binds regions has none until they are enabled.
    pub fn key(&self) -> u64 {
        // SAFETY: the region is live; the header's inline function reads the same field.
        unsafe { (*self.object.as_ptr()).key }
    }

    /// Always with the descriptor, which some providers need and the others ignore.
    pub fn piece(&self, offset: usize, length: u32) -> Piece {
        // SAFETY: as for the key.
        let descriptor = unsafe { (*self.object.as_ptr()).mem_desc };
        Piece { start: (self.start + offset as u64) as _, length: length as usize, descriptor }
    }
}
