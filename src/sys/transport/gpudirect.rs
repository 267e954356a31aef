//! GPUDirect RDMA for one port: which ways of registering GPU memory work, and what each failure means.

use std::sync::Arc;

use fabric_check_core::check::round::worker_command::GpuTarget;
use fabric_check_core::model::gpu::{GpuAccess, GpuPath};
use fabric_check_core::model::layout::Vendor;
use fabric_check_core::model::port_ref::PathChoice;
use fabric_check_core::transport::addressing::TrafficSettings;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::buffer::Buffer;
use super::error::{CallError, MemoryError};
use super::layout::BUFFER_SIZE;
use super::link_tester::LinkTester;
use super::traits::OpenPort;
use crate::sys::gpu::{Gpu, GpuError, residency};
use crate::sys::node::sysfs::Sysfs;

pub struct OpenGpu {
    pub gpu: Arc<Gpu>,
    /// The path is chosen in the first round that finds one, and kept for the later rounds.
    chosen: Option<ChosenPath>,
}

#[derive(Clone, Copy)]
struct ChosenPath {
    path: GpuPath,
    other_path_works: bool,
}

impl OpenGpu {
    pub fn open(target: &GpuTarget) -> Result<Self, GpuAccess> {
        let sysfs = Sysfs::system();
        let gpu = Gpu::open(target.vendor, &target.pci, target.in_use, |pci| sysfs.has_pci_function(pci))?;
        gpu.make_current()?;
        Ok(Self { gpu, chosen: None })
    }

    /// Creates `count` testers, each with a buffer in the GPU's memory. `paths` are those of the port's
    /// transport, in the order in which the job would try them.
    pub fn create_testers(
        &mut self,
        port: &mut dyn OpenPort,
        paths: &[GpuPath],
        choice: PathChoice,
        count: usize,
        settings: &TrafficSettings,
    ) -> Result<(GpuAccess, Vec<LinkTester>), GpuAccess> {
        let ChosenPath { path, other_path_works } = match self.chosen {
            Some(chosen) => chosen,
            None => *self.chosen.insert(choose_path(port, &self.gpu, paths, choice)?),
        };
        let create_tester = |_| {
            let buffer = Buffer::in_gpu(&self.gpu, path, BUFFER_SIZE)?;
            LinkTester::new(port.create_connection(buffer)?, settings)
        };
        let testers = (0..count).map(create_tester).collect::<Result<_, _>>()?;
        Ok((GpuAccess::Ready { path, both: other_path_works }, testers))
    }
}

/// Tries every path, since no file or kernel module says reliably which one works.
fn choose_path(
    port: &mut dyn OpenPort,
    gpu: &Arc<Gpu>,
    paths: &[GpuPath],
    choice: PathChoice,
) -> Result<ChosenPath, GpuAccess> {
    let mut working = Vec::new();
    let mut failures = Vec::new();
    for &path in paths {
        match try_path(port, gpu, path) {
            Ok(()) => working.push(path),
            Err(error) => failures.push((path, error)),
        }
    }
    match working.get(usize::from(choice == PathChoice::Fallback)) {
        Some(&path) => Ok(ChosenPath { path, other_path_works: working.len() > 1 }),
        None => Err(explain_failures(failures)),
    }
}

fn try_path(port: &mut dyn OpenPort, gpu: &Arc<Gpu>, path: GpuPath) -> Result<(), MemoryError> {
    let buffer = Buffer::in_gpu(gpu, path, BUFFER_SIZE)?;
    if gpu.vendor != Vendor::Amd || path == GpuPath::Peermem {
        return port.try_register(buffer, &mut || ());
    }
    let before = residency::kib_in_vram();
    let mut after = None;
    port.try_register(buffer, &mut || after = residency::kib_in_vram())?;
    let symptom = match before.zip(after) {
        Some((before, after)) if before.saturating_sub(after) >= (BUFFER_SIZE >> 10) as u64 => {
            "amdgpu moved the buffer to host memory"
        }
        None if path == GpuPath::Dmabuf => "amdgpu does not show whether the buffer stayed in the GPU",
        _ => return Ok(()),
    };
    let cause =
        residency::missing_kernel_options().map(|options| format!(", and the kernel lacks {options}"));
    Err(MemoryError::NotInGpu(format!("{symptom}{}", cause.unwrap_or_default())))
}

/// GPUDirect counts as refused only if each failure shows that its path does not exist on this node.
fn explain_failures(mut failures: Vec<(GpuPath, MemoryError)>) -> GpuAccess {
    failures.sort_by_key(|&(path, _)| path);
    let details: Vec<_> = failures.iter().map(|(path, error)| format!("{path}: {error}")).collect();
    let is_outdated = failures.iter().any(|(_, error)| is_library_too_old(error));
    let is_in_host = failures.iter().any(|(_, error)| matches!(error, MemoryError::NotInGpu(_)));
    match failures.into_iter().find(|(_, error)| !is_path_unsupported(error)) {
        Some((_, error)) => error.into(),
        None if is_outdated => GpuAccess::LibraryTooOld(details.join("; ")),
        None if is_in_host => GpuAccess::NotInGpu(details.join("; ")),
        None => GpuAccess::RegistrationFailed(details.join("; ")),
    }
}

/// Whether the path does not exist on this node. A resource that has run out does not show that.
fn is_path_unsupported(error: &MemoryError) -> bool {
    match error {
        MemoryError::Call(error) => !error.is_shortage(),
        MemoryError::Export(cause) => matches!(cause, GpuError::Failed(_) | GpuError::NoRuntime(_)),
        MemoryError::LibraryTooOld(_) | MemoryError::NotInGpu(_) => true,
        MemoryError::Gpu(_) | MemoryError::NoGpuSupport(_) => false,
    }
}

fn is_library_too_old(error: &MemoryError) -> bool {
    matches!(
        error,
        MemoryError::LibraryTooOld(_)
            | MemoryError::Export(GpuError::NoRuntime(_))
            | MemoryError::Call(CallError { errno: libc::ENOSYS, .. })
    )
}

fn is_address_space_limited() -> bool {
    getrlimit(Resource::RLIMIT_AS).is_ok_and(|(soft, _)| soft != RLIM_INFINITY)
}

impl From<GpuError> for GpuAccess {
    fn from(error: GpuError) -> Self {
        match error {
            GpuError::NoRuntime(cause) => Self::NoRuntime(cause),
            GpuError::NoGpu => Self::NotAllocated { visible: 0 },
            GpuError::NotVisible { visible } => Self::NotAllocated { visible },
            // CUDA reserves many GiB of address space, and is out of memory if `ulimit -v` forbids that.
            GpuError::OutOfMemory if is_address_space_limited() => {
                Self::Skipped(format!("{error}, or `ulimit -v` is too low for its runtime"))
            }
            GpuError::Busy | GpuError::OutOfMemory | GpuError::Exclusive => Self::Skipped(error.to_string()),
            GpuError::Failed(cause) => Self::Unfinished(cause),
        }
    }
}

impl From<MemoryError> for GpuAccess {
    fn from(error: MemoryError) -> Self {
        match error {
            MemoryError::Gpu(cause) | MemoryError::Export(cause) => cause.into(),
            MemoryError::NoGpuSupport(cause) => Self::NoSupport(cause),
            MemoryError::LibraryTooOld(cause) => Self::LibraryTooOld(cause),
            MemoryError::NotInGpu(cause) => Self::NotInGpu(cause),
            MemoryError::Call(cause) => Self::Unfinished(cause.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_something_is_not_a_missing_path() {
        let call = |errno| MemoryError::Call(CallError { call: "ibv_reg_mr", errno });
        let unsupported = MemoryError::Export(GpuError::Failed("not supported".into()));
        assert!([call(libc::EFAULT), call(libc::EOPNOTSUPP), unsupported].iter().all(is_path_unsupported));
        let no_buffer = MemoryError::Gpu(GpuError::Failed("cuMemAlloc".into()));
        let shortages = [call(libc::ENOMEM), MemoryError::Export(GpuError::OutOfMemory), no_buffer];
        assert!(!shortages.iter().any(is_path_unsupported));
    }
}
