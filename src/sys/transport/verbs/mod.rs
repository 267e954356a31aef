//! RDMA over reliable-connection queue pairs, through libibverbs, for InfiniBand and RoCE.
//!
//! This file holds the library's functions, which are looked up at run time, and its device list. Each verbs
//! object has a file of its own, and `port` is where a worker starts.

mod async_events;
mod completion_queue;
mod connection;
pub mod data_direct;
mod device;
mod flow_connector;
mod flows;
mod handle;
mod memory_region;
mod operations;
pub mod port;
mod queue_pair;
mod queue_pairs;
mod sweep;

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::slice;

use bindings::*;

use super::error::CallError;
use crate::sys::os::library::function_table;

#[allow(warnings, clippy::all, clippy::pedantic, clippy::restriction, unsafe_op_in_unsafe_fn)]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/verbs.rs"));
}

function_table!(Api as in bindings {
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

// Without this call, only the atomics go untested.
function_table!(QueryApi as in bindings {
    ibv_query_device: fn(*mut ibv_context, *mut ibv_device_attr) -> c_int;
});

// libibverbs has this call from release 34 on.
function_table!(DmabufApi as in bindings {
    ibv_reg_dmabuf_mr: fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
});

/// Returns the devices that this copy of libibverbs has a provider for.
pub fn device_names(library: &'static libloading::Library) -> anyhow::Result<Vec<String>> {
    let names = with_device_list(&Api::find(library)?, |devices| {
        devices.iter().map(|(name, _)| name.to_string_lossy().into()).collect()
    });
    Ok(names.unwrap_or_default())
}

/// Calls `use_list` with the name and the pointer of each device. Both are valid only during the call.
fn with_device_list<T>(
    api: &Api,
    use_list: impl FnOnce(Vec<(&CStr, *mut ibv_device)>) -> T,
) -> Result<T, CallError> {
    let mut count = 0;
    // SAFETY: `count` is writable.
    let list = unsafe { (api.ibv_get_device_list)(&mut count) };
    if list.is_null() {
        return Err(CallError::from_errno("ibv_get_device_list"));
    }
    // SAFETY: the list holds `count` devices until it is freed.
    let devices = unsafe { slice::from_raw_parts(list, count.try_into().unwrap_or(0)) };
    // SAFETY: a listed device has a name that ends in NUL.
    let name_of = |device| unsafe { CStr::from_ptr((api.ibv_get_device_name)(device)) };
    let result = use_list(devices.iter().map(|&device| (name_of(device), device)).collect());
    // SAFETY: the list is not used again, and a device that was opened stays valid without it.
    unsafe { (api.ibv_free_device_list)(list) };
    Ok(result)
}
