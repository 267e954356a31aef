//! What all of libfabric's objects have in common.

use std::ptr::{self, NonNull};

use super::abi::*;
use super::error::check_status;
use crate::sys::transport::error::CallError;

/// Calls an operation from one of an object's tables, as the header's inline function does. The result is
/// `-ENOSYS` if the provider lacks the operation. The caller vouches for the object and the arguments.
macro_rules! call_op {
    ($object:expr, $table:ident.$operation:ident($($argument:expr),*)) => {
        match (*$object).$table.as_ref().and_then(|table| table.$operation) {
            Some(operation) => operation($($argument),*) as isize,
            None => -libc::ENOSYS as isize,
        }
    };
}
pub(super) use call_op;

/// An open `fid`. A struct that holds one also holds the object's parents, and closes the object first.
pub(super) struct Object<T> {
    pointer: NonNull<T>,
    is_open: bool,
}

// SAFETY: no object is tied to a thread. Every call needs its owner, so no two overlap.
unsafe impl<T> Send for Object<T> {}

impl<T> Object<T> {
    /// # Safety
    /// If `open` returns 0, it has stored a new object, which starts with a `fid`.
    pub unsafe fn open(
        call: &'static str,
        open: impl FnOnce(*mut *mut T) -> isize,
    ) -> Result<Self, CallError> {
        let mut pointer = ptr::null_mut();
        check_status(call, open(&mut pointer))?;
        Ok(Self {
            pointer: NonNull::new(pointer).ok_or(CallError { call, errno: libc::EFAULT })?,
            is_open: true,
        })
    }

    pub fn as_ptr(&self) -> *mut T {
        self.pointer.as_ptr()
    }

    pub fn fid(&self) -> *mut fid {
        self.as_ptr().cast()
    }

    /// The caller must then close the two objects in the order that libfabric requires for their kinds.
    pub fn bind<U>(&self, call: &'static str, other: &Object<U>, flags: u64) -> Result<(), CallError> {
        // SAFETY: both objects are live.
        check_status(call, unsafe { call_op!(self.fid(), ops.bind(self.fid(), other.fid(), flags)) })
    }

    pub fn enable(&self, call: &'static str) -> Result<(), CallError> {
        // SAFETY: the object is live, and the command takes no argument.
        check_status(call, unsafe {
            call_op!(self.fid(), ops.control(self.fid(), FI_ENABLE, ptr::null_mut()))
        })
    }

    /// Returns whether the provider has released the object.
    ///
    /// # Safety
    /// The object is only dropped afterwards.
    pub unsafe fn close(&mut self) -> bool {
        // SAFETY: the object is live, and is closed once.
        !std::mem::take(&mut self.is_open) || unsafe { call_op!(self.fid(), ops.close(self.fid())) } == 0
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is not used again.
        unsafe { self.close() };
    }
}
