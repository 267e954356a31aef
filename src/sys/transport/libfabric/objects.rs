//! What all of libfabric's objects have in common.

use std::ptr::{self, NonNull};

use super::abi::*;
use super::errors::succeeded;
use crate::sys::transport::CallError;

/// Calls an operation from one of an object's tables, as the header's inline function does. It gives
/// `-ENOSYS` if the provider has none. The caller vouches for the object and the arguments.
macro_rules! operate {
    ($object:expr, $table:ident.$operation:ident($($argument:expr),*)) => {
        match (*$object).$table.as_ref().and_then(|table| table.$operation) {
            Some(operation) => operation($($argument),*) as isize,
            None => -libc::ENOSYS as isize,
        }
    };
}
pub(super) use operate;

/// Whoever holds one also holds its parents, and closes it first.
pub(super) struct Object<T> {
    pointer: NonNull<T>,
    is_open: bool,
}

// SAFETY: no object is tied to a thread. Every call needs its owner, so no two overlap.
unsafe impl<T> Send for Object<T> {}

impl<T> Object<T> {
    /// # Safety
    /// If `open` gives 0, it has stored a new object, which starts with a `fid`.
    pub unsafe fn open(
        call: &'static str,
        open: impl FnOnce(*mut *mut T) -> isize,
    ) -> Result<Self, CallError> {
        let mut pointer = ptr::null_mut();
        succeeded(call, open(&mut pointer))?;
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

    /// The other object must then be closed in the order that the two kinds demand.
    pub fn bind<U>(&self, call: &'static str, other: &Object<U>, flags: u64) -> Result<(), CallError> {
        // SAFETY: both are live.
        succeeded(call, unsafe { operate!(self.fid(), ops.bind(self.fid(), other.fid(), flags)) })
    }

    pub fn enable(&self, call: &'static str) -> Result<(), CallError> {
        // SAFETY: it is live, and the command takes no argument.
        succeeded(call, unsafe { operate!(self.fid(), ops.control(self.fid(), FI_ENABLE, ptr::null_mut())) })
    }

    /// Says whether the provider has let go of it.
    ///
    /// # Safety
    /// Nothing but dropping is done with it afterwards.
    pub unsafe fn close(&mut self) -> bool {
        // SAFETY: it is live, and is closed once.
        !std::mem::take(&mut self.is_open) || unsafe { operate!(self.fid(), ops.close(self.fid())) } == 0
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: this is the end of it.
        unsafe { self.close() };
    }
}
