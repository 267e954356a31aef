//! How a call into a transport or a GPU's runtime fails.

use std::{fmt, io};

use fabric_check_core::model::outcome::TestError;
use fabric_check_core::model::port_problem::PortProblem;

use crate::sys::gpu::GpuError;

/// A call that failed, and its errno.
#[derive(Clone, Copy, Debug)]
pub struct CallError {
    pub call: &'static str,
    pub errno: i32,
}

impl fmt::Display for CallError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.call, io::Error::from_raw_os_error(self.errno))
    }
}

impl CallError {
    pub fn last(call: &'static str) -> Self {
        Self { call, errno: io::Error::last_os_error().raw_os_error().unwrap_or(0) }
    }
}

/// Why memory could not be had, registered or copied.
#[derive(Debug)]
pub enum MemoryError {
    Call(CallError),
    Gpu(GpuError),
    /// The GPU's runtime gave no dma-buf.
    Export(GpuError),
    /// The transport's library was built without this kind of GPU.
    NoGpuSupport(String),
}

impl fmt::Display for MemoryError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(error) => error.fmt(out),
            Self::Gpu(error) | Self::Export(error) => error.fmt(out),
            Self::NoGpuSupport(why) => why.fmt(out),
        }
    }
}

impl From<CallError> for MemoryError {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

impl From<MemoryError> for TestError {
    fn from(setback: MemoryError) -> Self {
        Self::Untested(setback.to_string())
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
