//! Starting a UCX with the job's settings. It reads and writes only the fields that a mask names.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;

use anyhow::Result;
use fabric_check_core::doctor::examiner::Ucx;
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

/// The context is left to the end of the process.
pub fn ask(library: &'static Library) -> Result<Ucx> {
    let (api, [mut major, mut minor, mut release]) = (Api::find(library)?, [0; 3]);
    // SAFETY: each place is writable.
    unsafe { (api.ucp_get_version)(&mut major, &mut minor, &mut release) };
    let mut answer = Ucx { version: (major, minor), ..Ucx::default() };

    let (parameters, mut context) = (
        Parameters { field_mask: FIELD_FEATURES, features: FEATURE_TAG, ..Parameters::default() },
        ptr::null_mut(),
    );
    // SAFETY: with no configuration it reads the environment, and the context's place is writable.
    let status = unsafe { (api.ucp_init_version)(major, minor, &parameters, ptr::null(), &mut context) };
    if status != 0 {
        // SAFETY: it gives a static text for any status.
        answer.refusal =
            Some(unsafe { CStr::from_ptr((api.ucs_status_string)(status)) }.to_string_lossy().into_owned());
        return Ok(answer);
    }
    let mut attributes = Attributes { field_mask: FIELD_MEMORY_TYPES, ..Attributes::default() };
    // SAFETY: the context is live, and the attributes are writable.
    unsafe { (api.ucp_context_query)(context, &mut attributes) };
    Ok(Ucx { memory_types: attributes.memory_types, ..answer })
}
