//! How a call into a transport's library or a GPU's runtime fails.

use std::io;

use fabric_check_core::model::outcome::TestError;
use fabric_check_core::model::port_problem::PortProblem;

use crate::sys::gpu::GpuError;

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{call}: {}", io::Error::from_raw_os_error(*errno))]
pub struct CallError {
    pub call: &'static str,
    pub errno: i32,
}

impl CallError {
    /// Takes the thread's `errno`, so the failed call must be the last one made.
    pub fn from_errno(call: &'static str) -> Self {
        Self { call, errno: io::Error::last_os_error().raw_os_error().unwrap_or(0) }
    }

    /// Whether something had run out, which shows nothing about what the driver can do.
    pub fn is_shortage(self) -> bool {
        use libc::{EAGAIN, EBUSY, EINTR, EMFILE, ENFILE, ENOMEM, ENOSPC};
        [ENOMEM, ENOSPC, EMFILE, ENFILE, EAGAIN, EBUSY, EINTR].contains(&self.errno)
    }
}

/// Why memory could not be allocated, registered or copied.
#[derive(Debug, thiserror::Error)]
pub enum MemoryError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error(transparent)]
    Gpu(GpuError),
    /// The GPU's runtime could not export the buffer as a dma-buf.
    #[error(transparent)]
    Export(GpuError),
    /// The library lacks the call that this way of registering needs. The text names both.
    #[error("{0}")]
    LibraryTooOld(String),
    /// The registration has moved a GPU's buffer to host memory, or may have.
    #[error("{0}")]
    NotInGpu(String),
    /// The transport's library was built without support for this kind of GPU.
    #[error("{0}")]
    NoGpuSupport(String),
}

impl From<MemoryError> for TestError {
    fn from(error: MemoryError) -> Self {
        Self::Untested(error.to_string())
    }
}

impl From<CallError> for TestError {
    fn from(error: CallError) -> Self {
        MemoryError::from(error).into()
    }
}

impl From<CallError> for PortProblem {
    fn from(error: CallError) -> Self {
        match error.errno {
            libc::EOPNOTSUPP => Self::Unsupported(error.to_string()),
            _ => Self::Unfinished(error.to_string()),
        }
    }
}

pub(super) fn deadline_passed() -> TestError {
    TestError::Untested("a transfer neither completed nor failed in time".into())
}

pub(super) fn transport_mismatch() -> TestError {
    TestError::Untested("the other node uses another transport, or another version of its protocol".into())
}
