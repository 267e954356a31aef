//! The two kinds of result that a verbs call has: a status, or an object that must be destroyed.

use std::ffi::c_int;
use std::ptr::NonNull;

use crate::sys::transport::error::CallError;

/// Providers return the errno, its negative, or -1 with errno set.
pub(super) fn check_status(call: &'static str, status: c_int) -> Result<(), CallError> {
    match status {
        0 => Ok(()),
        -1 => Err(CallError::from_errno(call)),
        errno => Err(CallError { call, errno: errno.saturating_abs() }),
    }
}

/// A verbs object with the call that destroys it. A struct that holds a handle holds the object's parents in
/// later fields, so that the object is destroyed first.
pub(super) struct Handle<T> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs is thread-safe, and none of its objects is tied to a thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for Send.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// # Safety
    /// `pointer` is what `call` has just returned, and `destroy` is that call's counterpart.
    pub unsafe fn new(
        call: &'static str,
        pointer: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Self, CallError> {
        Ok(Self { pointer: NonNull::new(pointer).ok_or_else(|| CallError::from_errno(call))?, destroy })
    }

    pub fn as_ptr(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and this is its only owner.
        unsafe { (self.destroy)(self.pointer.as_ptr()) };
    }
}
