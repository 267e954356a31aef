//! Opening a GPU for a port: which registration paths work, and what each way of failing means.

use std::sync::Arc;

use super::{CallError, Endpoint, OpenPort, Setback};
use crate::adapters::gpu::{Gpu, GpuError};
use crate::adapters::sysfs::Sysfs;
use crate::adapters::worker_link::GpuOrder;
use crate::pure::addressing::Tuning;
use crate::pure::gpu::Access;
use crate::pure::gpu_settings::Path;
use crate::pure::port::Choice;

pub struct OpenGpu {
    gpu: Arc<Gpu>,
    path: Path,
    both: bool,
}

impl From<GpuError> for Access {
    fn from(error: GpuError) -> Self {
        match error {
            GpuError::NoRuntime(why) => Self::NoRuntime(why),
            GpuError::NoGpu => Self::NotHeld { visible: 0 },
            GpuError::NotVisible { visible } => Self::NotHeld { visible },
            GpuError::Busy | GpuError::Full | GpuError::Exclusive => Self::Skipped(error.to_string()),
            GpuError::Failed(why) => Self::Unfinished(why),
        }
    }
}

impl From<Setback> for Access {
    fn from(setback: Setback) -> Self {
        match setback {
            Setback::Gpu(error) | Setback::Export(error) => error.into(),
            Setback::Call(error) => Self::Unfinished(error.to_string()),
        }
    }
}

/// Whether the path does not exist here, as against something having run out.
fn is_refusal(setback: &Setback) -> bool {
    use libc::{EAGAIN, EBUSY, EINTR, EMFILE, ENFILE, ENOMEM, ENOSPC};
    match setback {
        Setback::Call(CallError { errno, .. }) => {
            ![ENOMEM, ENOSPC, EMFILE, ENFILE, EAGAIN, EBUSY, EINTR].contains(errno)
        }
        Setback::Export(error) => matches!(error, GpuError::Failed(_) | GpuError::NoRuntime(_)),
        Setback::Gpu(_) => false,
    }
}

/// Whether a library lacks the call.
fn is_outdated(setback: &Setback) -> bool {
    matches!(
        setback,
        Setback::Export(GpuError::NoRuntime(_)) | Setback::Call(CallError { errno: libc::ENOSYS, .. })
    )
}

impl OpenGpu {
    /// Tries both paths, since no file or module says reliably which one works.
    pub fn open(port: &OpenPort, order: &GpuOrder, choice: Choice) -> Result<Self, Access> {
        let sysfs = Sysfs::system();
        let gpu = Gpu::open(order.vendor, &order.pci, order.in_use, |it| sysfs.has_pci_function(it))?;
        let (mut working, mut setbacks) = (Vec::new(), Vec::new());
        for path in [order.preferred, order.preferred.other()] {
            match port.try_path(&gpu, path) {
                Ok(()) => working.push(path),
                Err(setback) => setbacks.push((path, setback)),
            }
        }
        if let Some(&path) = working.get(usize::from(choice == Choice::Second)) {
            return Ok(Self { gpu, path, both: setbacks.is_empty() });
        }
        setbacks.sort_by_key(|entry| entry.0);
        let errors: Vec<_> = setbacks.iter().map(|(path, setback)| format!("{path}: {setback}")).collect();
        let refusal =
            if setbacks.iter().any(|it| is_outdated(&it.1)) { Access::Outdated } else { Access::Refused };
        let shortage = setbacks.into_iter().map(|entry| entry.1).find(|setback| !is_refusal(setback));
        Err(shortage.map_or(refusal(errors.join("; ")), Access::from))
    }

    pub fn access(&self) -> Access {
        Access::Ready { path: self.path, both: self.both }
    }

    pub fn make_ends(&self, port: &OpenPort, count: usize, tuning: &Tuning) -> Result<Vec<Endpoint>, Access> {
        Ok((0..count).map(|_| port.make_gpu_end(&self.gpu, self.path, tuning)).collect::<Result<_, _>>()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_something_is_not_a_missing_path() {
        let call = |errno| Setback::Call(CallError { call: "ibv_reg_mr", errno });
        let unsupported = Setback::Export(GpuError::Failed("not supported".into()));
        assert!([call(libc::EFAULT), call(libc::EOPNOTSUPP), unsupported].iter().all(is_refusal));
        let no_buffer = Setback::Gpu(GpuError::Failed("cuMemAlloc".into()));
        assert!(![call(libc::ENOMEM), Setback::Export(GpuError::Full), no_buffer].iter().any(is_refusal));
    }
}
