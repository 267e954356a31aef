//! Turning the strings and file descriptors that CUDA and HIP return into owned values.

use std::ffi::{CStr, c_char, c_int};
use std::os::fd::{FromRawFd, OwnedFd};

use super::error::GpuError;

/// Returns the C string that `fill` writes, given a buffer and its length.
pub(super) fn read_c_string(
    fill: impl FnOnce(*mut c_char, c_int) -> Result<(), GpuError>,
) -> Result<String, GpuError> {
    const MAX_LENGTH: u8 = 63;
    let mut text = [0_u8; MAX_LENGTH as usize + 1];
    fill(text.as_mut_ptr().cast(), MAX_LENGTH.into())?;
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into())
}

/// # Safety
/// `status_name` is null, or a C string.
pub(super) unsafe fn describe_failure(call: &str, status: u32, status_name: *const c_char) -> String {
    if status_name.is_null() {
        return format!("{call}: error {status}");
    }
    // SAFETY: the caller passes a C string.
    format!("{call}: {} ({status})", unsafe { CStr::from_ptr(status_name) }.to_string_lossy())
}

/// # Safety
/// `fd` is negative, or is open and has no other owner.
pub(super) unsafe fn take_fd(call: &str, fd: c_int) -> Result<OwnedFd, GpuError> {
    if fd < 0 {
        return Err(GpuError::Failed(format!("{call} gave no descriptor")));
    }
    // SAFETY: the caller passes an open descriptor that has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
