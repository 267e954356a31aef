//! Starts UCX with the job's settings. UCX touches only the fields that a mask names, so only those are declared.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use anyhow::Result;
use fabric_check_core::doctor::software::Ucx;
use libloading::Library;

use crate::sys::os::library::function_table;

const FIELD_FEATURES: u64 = 1;
const FEATURE_TAG: u64 = 1;
const FIELD_MEMORY_TYPES: u64 = 1 << 2;
/// `ucs_status_t` is packed into a byte.
type Status = i8;

#[repr(C)]
#[derive(Default)]
struct Parameters {
    field_mask: u64,
    features: u64,
    unused: [u64; 32],
}

#[repr(C)]
#[derive(Default)]
struct Attributes {
    field_mask: u64,
    request_size: usize,
    thread_mode: c_int,
    memory_types: u64,
    unused: [u64; 32],
}

function_table!(@declare Api {
    ucp_get_version: fn(*mut c_uint, *mut c_uint, *mut c_uint) -> ();
    ucp_init_version: fn(c_uint, c_uint, *const Parameters, *const c_void, *mut *mut c_void) -> Status;
    ucp_context_query: fn(*mut c_void, *mut Attributes) -> Status;
    ucs_status_string: fn(Status) -> *const c_char;
});

/// The context is never destroyed, since the process exits after its answer.
pub fn ask(library: &'static Library) -> Result<Ucx> {
    let api = Api::find(library)?;
    let mut major = 0;
    let mut minor = 0;
    let mut release = 0;
    // SAFETY: each pointer is writable.
    unsafe { (api.ucp_get_version)(&mut major, &mut minor, &mut release) };
    let mut answer = Ucx { version: (major, minor), ..Ucx::default() };

    let parameters =
        Parameters { field_mask: FIELD_FEATURES, features: FEATURE_TAG, ..Parameters::default() };
    let mut context = ptr::null_mut();
    // SAFETY: a null configuration makes UCX read the environment, and `context` is writable.
    let status = unsafe { (api.ucp_init_version)(major, minor, &parameters, ptr::null(), &mut context) };
    if status != 0 {
        // SAFETY: ucs_status_string returns a static string for any status.
        answer.start_error =
            Some(unsafe { CStr::from_ptr((api.ucs_status_string)(status)) }.to_string_lossy().into_owned());
        return Ok(answer);
    }
    let mut attributes = Attributes { field_mask: FIELD_MEMORY_TYPES, ..Attributes::default() };
    // SAFETY: the context is live, and the attributes are writable.
    unsafe { (api.ucp_context_query)(context, &mut attributes) };
    Ok(Ucx { memory_types: attributes.memory_types, ..answer })
}
