//! Reliable-connection RDMA through libibverbs. Only workers call this.

mod device;
mod events;
mod memory;
mod open;
mod queue;
mod wire;

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::NonNull;

use sys::*;

pub use self::device::device_names;
pub use self::open::VerbsPort;
use super::CallError;
use crate::sys::os::library::function_table;

#[allow(warnings, clippy::all, clippy::pedantic, clippy::restriction, unsafe_op_in_unsafe_fn)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/verbs.rs"));
}

function_table!(Api as in sys {
    ibv_get_device_list: fn(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list: fn(*mut *mut ibv_device) -> ();
    ibv_get_device_name: fn(*mut ibv_device) -> *const c_char;
    ibv_open_device: fn(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device: fn(*mut ibv_context) -> c_int;
    ibv_query_port: fn(*mut ibv_context, u8, *mut _compat_ibv_port_attr) -> c_int;
    ibv_query_pkey: fn(*mut ibv_context, u8, c_int, *mut u16) -> c_int;
    _ibv_query_gid_table: fn(*mut ibv_context, *mut ibv_gid_entry, usize, u32, usize) -> isize;
    ibv_get_async_event: fn(*mut ibv_context, *mut ibv_async_event) -> c_int;
    ibv_ack_async_event: fn(*mut ibv_async_event) -> ();
    ibv_alloc_pd: fn(*mut ibv_context) -> *mut ibv_pd;
    ibv_dealloc_pd: fn(*mut ibv_pd) -> c_int;
    ibv_reg_mr_iova2: fn(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
    ibv_dereg_mr: fn(*mut ibv_mr) -> c_int;
    ibv_create_cq: fn(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
    ibv_destroy_cq: fn(*mut ibv_cq) -> c_int;
    ibv_create_qp: fn(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
    ibv_modify_qp: fn(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
    ibv_query_qp: fn(*mut ibv_qp, *mut ibv_qp_attr, c_int, *mut ibv_qp_init_attr) -> c_int;
    ibv_destroy_qp: fn(*mut ibv_qp) -> c_int;
});

// From libibverbs 34 on.
function_table!(DmabufApi as in sys {
    ibv_reg_dmabuf_mr: fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
});

/// Providers return the errno, its negative, or -1 with errno set.
fn succeeded(call: &'static str, status: c_int) -> Result<(), CallError> {
    match status {
        0 => Ok(()),
        -1 => Err(CallError::last(call)),
        errno => Err(CallError { call, errno: errno.saturating_abs() }),
    }
}

/// A verbs object with the call that destroys it. Whoever holds one also holds its parents, in later
/// fields, so that it goes first.
struct Handle<T> {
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
    unsafe fn new(
        call: &'static str,
        pointer: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Self, CallError> {
        Ok(Self { pointer: NonNull::new(pointer).ok_or_else(|| CallError::last(call))?, destroy })
    }

    fn as_ptr(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and this is its only owner.
        unsafe { (self.destroy)(self.pointer.as_ptr()) };
    }
}
