//! Opening a GPU for a port: which registration paths work, and what each way of failing means.

use std::sync::Arc;

use fabric_check_core::check::round::worker_command::GpuTarget;
use fabric_check_core::model::gpu::{GpuAccess, GpuPath};
use fabric_check_core::model::port_ref::PathChoice;
use fabric_check_core::transport::addressing::TrafficSettings;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::layout::BUFFER;
use super::{Buffer, CallError, Endpoint, MemoryError, OpenPort};
use crate::sys::gpu::{Gpu, GpuError};
use crate::sys::node::sysfs::Sysfs;

pub struct OpenGpu {
    pub gpu: Arc<Gpu>,
    /// The path that was chosen, and whether another registers too.
    chosen: Option<(GpuPath, bool)>,
}

fn is_address_space_limited() -> bool {
    getrlimit(Resource::RLIMIT_AS).is_ok_and(|(soft, _)| soft != RLIM_INFINITY)
}

impl From<GpuError> for GpuAccess {
    fn from(error: GpuError) -> Self {
        match error {
            GpuError::NoRuntime(why) => Self::NoRuntime(why),
            GpuError::NoGpu => Self::NotAllocated { visible: 0 },
            GpuError::NotVisible { visible } => Self::NotAllocated { visible },
            // CUDA reserves many GiB of address space, and is out of memory if `ulimit -v` forbids that.
            GpuError::Full if is_address_space_limited() => {
                Self::Skipped(format!("{error}, or `ulimit -v` is too low for its runtime"))
            }
            GpuError::Busy | GpuError::Full | GpuError::Exclusive => Self::Skipped(error.to_string()),
            GpuError::Failed(why) => Self::Unfinished(why),
        }
    }
}

impl From<MemoryError> for GpuAccess {
    fn from(setback: MemoryError) -> Self {
        match setback {
            MemoryError::Gpu(error) | MemoryError::Export(error) => error.into(),
            MemoryError::NoGpuSupport(why) => Self::NoSupport(why),
            MemoryError::Call(error) => Self::Unfinished(error.to_string()),
        }
    }
}

/// Whether the path does not exist here, as against something having run out.
fn is_refusal(setback: &MemoryError) -> bool {
    use libc::{EAGAIN, EBUSY, EINTR, EMFILE, ENFILE, ENOMEM, ENOSPC};
    match setback {
        MemoryError::Call(CallError { errno, .. }) => {
            ![ENOMEM, ENOSPC, EMFILE, ENFILE, EAGAIN, EBUSY, EINTR].contains(errno)
        }
        MemoryError::Export(error) => matches!(error, GpuError::Failed(_) | GpuError::NoRuntime(_)),
        MemoryError::Gpu(_) | MemoryError::NoGpuSupport(_) => false,
    }
}

/// Whether a library lacks the call.
fn is_outdated(setback: &MemoryError) -> bool {
    matches!(
        setback,
        MemoryError::Export(GpuError::NoRuntime(_))
            | MemoryError::Call(CallError { errno: libc::ENOSYS, .. })
    )
}

/// Tries every path, since no file or module says reliably which one works.
fn choose_path(
    port: &mut dyn OpenPort,
    gpu: &Arc<Gpu>,
    paths: &[GpuPath],
    choice: PathChoice,
) -> Result<(GpuPath, bool), GpuAccess> {
    let (mut working, mut setbacks) = (Vec::new(), Vec::new());
    for &path in paths {
        match Buffer::in_gpu(gpu, path, BUFFER).and_then(|buffer| port.try_to_register(buffer)) {
            Ok(()) => working.push(path),
            Err(setback) => setbacks.push((path, setback)),
        }
    }
    if let Some(&path) = working.get(usize::from(choice == PathChoice::Fallback)) {
        return Ok((path, working.len() > 1));
    }
    setbacks.sort_by_key(|entry| entry.0);
    let errors: Vec<_> = setbacks.iter().map(|(path, setback)| format!("{path}: {setback}")).collect();
    let refusal =
        if setbacks.iter().any(|it| is_outdated(&it.1)) { GpuAccess::Outdated } else { GpuAccess::Refused };
    let other = setbacks.into_iter().map(|entry| entry.1).find(|setback| !is_refusal(setback));
    Err(other.map_or(refusal(errors.join("; ")), GpuAccess::from))
}

impl OpenGpu {
    pub fn open(order: &GpuTarget) -> Result<Self, GpuAccess> {
        let sysfs = Sysfs::system();
        let gpu = Gpu::open(order.vendor, &order.pci, order.in_use, |it| sysfs.has_pci_function(it))?;
        gpu.make_current()?;
        Ok(Self { gpu, chosen: None })
    }

    /// `paths` are those of the port's transport, in the order in which the job would try them.
    pub fn make_endpoints(
        &mut self,
        port: &mut dyn OpenPort,
        (paths, choice): (&[GpuPath], PathChoice),
        count: usize,
        tuning: &TrafficSettings,
    ) -> Result<(GpuAccess, Vec<Endpoint>), GpuAccess> {
        let (path, both) = match self.chosen {
            Some(chosen) => chosen,
            None => *self.chosen.insert(choose_path(port, &self.gpu, paths, choice)?),
        };
        let make = |_| Endpoint::new(port.make_wire(Buffer::in_gpu(&self.gpu, path, BUFFER)?)?, tuning);
        Ok((GpuAccess::Ready { path, both }, (0..count).map(make).collect::<Result<_, _>>()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_something_is_not_a_missing_path() {
        let call = |errno| MemoryError::Call(CallError { call: "ibv_reg_mr", errno });
        let unsupported = MemoryError::Export(GpuError::Failed("not supported".into()));
        assert!([call(libc::EFAULT), call(libc::EOPNOTSUPP), unsupported].iter().all(is_refusal));
        let no_buffer = MemoryError::Gpu(GpuError::Failed("cuMemAlloc".into()));
        assert!(![call(libc::ENOMEM), MemoryError::Export(GpuError::Full), no_buffer].iter().any(is_refusal));
    }
}
