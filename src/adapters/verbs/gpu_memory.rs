//! A GPU's memory, registered with a NIC by either path, and the flush that makes writes to it visible.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use super::device::Device;
use super::memory::{ACCESS, HostMemory, Memory, Region, register_range};
use super::queue::{Direction, Origin, Queues, Transfer};
use super::sys::ibv_mr;
use super::{CallError, Handle, Setback};
use crate::adapters::gpu::{DeviceBuffer, Gpu};
use crate::pure::addressing::{self, Address, Tuning};
use crate::pure::gpu_settings::Path;
use crate::pure::round::{End, Fault, Miss};

pub(super) struct GpuMemory {
    registration: Handle<ibv_mr>,
    buffer: DeviceBuffer,
    _device: Arc<Device>,
}

impl GpuMemory {
    pub fn register(device: &Arc<Device>, gpu: &Arc<Gpu>, path: Path, size: usize) -> Result<Self, Setback> {
        let buffer = gpu.allocate(size).map_err(Setback::Gpu)?;
        let registration = match path {
            // SAFETY: the buffer and the device are in later fields, and so outlive the registration.
            Path::Peermem => unsafe { register_range(device, buffer.address(), size) }?,
            Path::Dmabuf => {
                let register = |export: Result<_, _>| {
                    Ok(by_dmabuf(device, export.map_err(Setback::Export)?, &buffer, size)?)
                };
                register(buffer.export_dmabuf())
                    .or_else(|_: Setback| register(buffer.export_dmabuf_with_default_mapping()))?
            }
        };
        Ok(Self { registration, buffer, _device: device.clone() })
    }
}

fn by_dmabuf(
    device: &Device,
    (file, offset): (OwnedFd, u64),
    buffer: &DeviceBuffer,
    size: usize,
) -> Result<Handle<ibv_mr>, CallError> {
    let call = "ibv_reg_dmabuf_mr";
    let register = device.dmabuf.as_ref().ok_or(CallError { call, errno: libc::ENOSYS })?.ibv_reg_dmabuf_mr;
    let (domain, access) = (device.domain.as_ptr(), ACCESS.cast_signed());
    // SAFETY: the caller keeps the buffer and the domain for longer than the registration, and the two
    // calls are counterparts. The kernel takes its own reference to the file.
    unsafe {
        let region = register(domain, offset, size, buffer.address(), file.as_raw_fd(), access);
        Handle::new(call, region, device.api.ibv_dereg_mr)
    }
}

impl Memory for GpuMemory {
    fn region(&self) -> Region {
        Region::of(&self.registration, self.buffer.address())
    }

    fn store(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Setback> {
        self.buffer.store(offset, bytes).map_err(Setback::Gpu)
    }

    fn load(&self, offset: usize, length: usize) -> Result<Vec<u8>, Setback> {
        self.buffer.load(offset, length).map_err(Setback::Gpu)
    }
}

/// A queue pair that is connected to itself. A NIC's writes may still be on their way across PCIe when it
/// reports them done; a read by the same NIC cannot overtake them.
pub struct Flusher {
    queues: Queues,
    landing: HostMemory,
    tuning: Tuning,
}

impl Flusher {
    pub(super) fn new(
        device: &Arc<Device>,
        origin: Origin,
        own: &Address,
        tuning: &Tuning,
    ) -> Result<Self, Miss> {
        let (landing, mut queues) = (HostMemory::register(device, 1)?, Queues::create(device, 1)?);
        let itself = End { queue_pairs: queues.numbers(), buffer: 0, key: 0, seed: 0 };
        queues.connect(origin, &addressing::path(own, own).map_err(Miss::Failed)?, 0, &itself, tuning)?;
        Ok(Self { queues, landing, tuning: tuning.clone() })
    }

    pub(super) fn flush(&self, end: &End, offset: usize) -> Result<(), Miss> {
        let read = Transfer { direction: Direction::Read, local_offset: 0, remote_offset: offset, length: 1 };
        self.queues.post(0, 1, read, self.landing.region(), end)?;
        self.queues.complete(Instant::now() + self.tuning.give_up_after, Fault::NoAnswer).map(drop)
    }
}
