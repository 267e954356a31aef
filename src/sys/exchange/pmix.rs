//! The all-gather over PMIx: put, commit, and a collecting fence over the whole namespace.
//!
//! The library is loaded at run time, so that the program starts on a node without it. A thread of its own makes
//! the calls, since most of them have no deadline.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};
use std::{env, mem, ptr, slice, thread};

use anyhow::{Context, Result, ensure};
use fabric_check_contract::budget::Budget;
use fabric_check_core::step::messages::PmixUnusable;
use nix::sys::signal::Signal;

use self::sys::{pmix_info_t, pmix_op_cbfunc_t, pmix_proc_t, pmix_scope_t, pmix_status_t, pmix_value_t};
use super::backend::{AfterAttempt, Backend};
use crate::sys::os::clock::{time_left, with_timeout};
use crate::sys::os::library::{self, function_table};
use crate::sys::os::signals;

#[allow(warnings, clippy::all, clippy::pedantic, clippy::restriction)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/pmix.rs"));
}

function_table!(Api tested against pmix_sys {
    PMIx_Init: fn(*mut pmix_proc_t, *mut pmix_info_t, usize) -> pmix_status_t;
    PMIx_Finalize: fn(*const pmix_info_t, usize) -> pmix_status_t;
    PMIx_Put: fn(pmix_scope_t, *const c_char, *mut pmix_value_t) -> pmix_status_t;
    PMIx_Commit: fn() -> pmix_status_t;
    PMIx_Fence_nb: fn(*const pmix_proc_t, usize, *const pmix_info_t, usize, pmix_op_cbfunc_t, *mut c_void) -> pmix_status_t;
    PMIx_Get: fn(*const pmix_proc_t, *const c_char, *const pmix_info_t, usize, *mut *mut pmix_value_t) -> pmix_status_t;
    PMIx_Error_string: fn(pmix_status_t) -> *const c_char;
});

const TIMED_OUT: &str = "not every task joined the exchange in time";

pub struct Pmix {
    deadline: Instant,
    rank: Option<usize>,
    /// The thread waits for this before it connects.
    go_ahead: Option<Sender<AfterAttempt>>,
    /// The thread sends this task's rank once it has connected.
    connected: Receiver<Result<usize>>,
    /// Closing this channel makes the thread finalize and end.
    requests: Option<Sender<GatherRequest>>,
    results: Receiver<Result<Vec<Vec<u8>>>>,
}

struct GatherRequest {
    key: String,
    own: Vec<u8>,
}

/// Slurm's fence brings every task's data to every node. mpirun may fetch a value only when it is asked for, and then
/// waits for ever if its owner has ended. So there, each task stays until all have what they need.
fn may_fetch_on_demand() -> bool {
    !env::var("PMIX_NAMESPACE").is_ok_and(|namespace| namespace.starts_with("slurm.pmix"))
}

impl Pmix {
    pub fn new(deadline: Instant) -> Result<Self> {
        let api = with_timeout(time_left(deadline), load).context("libpmix did not load in time")?;
        let api = api.context(PmixUnusable)?;
        let (go_ahead, go_ahead_receiver) = channel::<AfterAttempt>();
        let (rank_sender, connected) = channel();
        let (requests, request_receiver) = channel();
        let (result_sender, results) = channel();
        thread::Builder::new().name("pmix".into()).spawn(move || {
            let Ok(after_attempt) = go_ahead_receiver.recv() else { return };
            // Slurm ends a job with SIGTERM, and a client that dies while it connects can hang slurmstepd for good.
            let client = signals::defer(Signal::SIGTERM, || Client::connect(api)).context(PmixUnusable);
            after_attempt();
            match client {
                Err(error) => drop(rank_sender.send(Err(error))),
                Ok(client) => {
                    let _ = rank_sender.send(Ok(client.me.rank as usize));
                    let mut has_gathered = false;
                    for GatherRequest { key, own } in request_receiver {
                        let result = client.all_gather(&key, own, deadline);
                        has_gathered = result.is_ok();
                        let _ = result_sender.send(result);
                    }
                    if has_gathered && may_fetch_on_demand() {
                        let _ = client.fence(deadline);
                    }
                }
            }
        })?;
        Ok(Self {
            deadline,
            rank: None,
            go_ahead: Some(go_ahead),
            connected,
            requests: Some(requests),
            results,
        })
    }
}

impl Backend for Pmix {
    fn start_connecting(&mut self, after_attempt: AfterAttempt) {
        if let Some(go_ahead) = self.go_ahead.take() {
            let _ = go_ahead.send(after_attempt);
        }
    }

    fn rank(&mut self) -> Result<usize> {
        let wait =
            || self.connected.recv_timeout(time_left(self.deadline)).context("PMIx_Init did not return")?;
        let rank = self.rank.map_or_else(wait, Ok)?;
        Ok(*self.rank.insert(rank))
    }

    fn all_gather(&mut self, key: &str, own: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        self.requests
            .as_ref()
            .and_then(|requests| requests.send(GatherRequest { key: key.into(), own }).ok())
            .context("PMIx has stopped")?;
        self.results.recv_timeout(time_left(self.deadline)).ok().context(TIMED_OUT)?
    }
}

impl Drop for Pmix {
    /// Slurm kills a step whose client exits without finalizing, so this waits for the thread to end.
    fn drop(&mut self) {
        (self.go_ahead, self.requests) = (None, None);
        let last_fence = if may_fetch_on_demand() { time_left(self.deadline) } else { Duration::ZERO };
        let deadline = Instant::now() + last_fence + Budget::PMIX_FINALIZE_TIMEOUT;
        while self.results.recv_timeout(time_left(deadline)).is_ok() {}
    }
}

struct Client {
    api: Api,
    me: pmix_proc_t,
}

/// A value that PMIx has allocated for its caller.
struct OwnedValue {
    value: ptr::NonNull<pmix_value_t>,
}

impl OwnedValue {
    fn of_type(&self, wanted: u32) -> Option<&pmix_value_t> {
        // SAFETY: the value is live until this is dropped.
        Some(unsafe { self.value.as_ref() }).filter(|value| u32::from(value.type_) == wanted)
    }

    fn number(&self) -> Option<u32> {
        // SAFETY: the type says which member of the union is set.
        self.of_type(sys::PMIX_UINT32).map(|value| unsafe { value.data.uint32 })
    }

    fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: the type says which member of the union is set.
        let object = unsafe { self.of_type(sys::PMIX_BYTE_OBJECT)?.data.bo };
        // SAFETY: a byte object points at `size` bytes, which live as long as the value.
        (!object.bytes.is_null()).then(|| unsafe { slice::from_raw_parts(object.bytes.cast(), object.size) })
    }
}

impl Drop for OwnedValue {
    fn drop(&mut self) {
        let bytes = self.bytes().map_or(ptr::null(), <[u8]>::as_ptr);
        // SAFETY: both pointers came from malloc, or are null. PMIX_VALUE_RELEASE does the same, but is only a
        // macro before PMIx 4.2.
        unsafe {
            libc::free(bytes.cast_mut().cast());
            libc::free(self.value.as_ptr().cast());
        }
    }
}

fn true_attribute(key: &[u8]) -> Result<pmix_info_t> {
    // SAFETY: all zeros is PMIx's own empty info.
    let mut info: pmix_info_t = unsafe { mem::zeroed() };
    info.key.iter_mut().zip(key).for_each(|(to, from)| *to = c_char::from_ne_bytes([*from]));
    info.value.type_ = sys::PMIX_BOOL.try_into()?;
    info.value.data.flag = true;
    Ok(info)
}

unsafe extern "C" fn fence_ended(status: pmix_status_t, sender: *mut c_void) {
    // SAFETY: this is the box that `fence` gave up, and PMIx calls back once.
    let _ = unsafe { Box::from_raw(sender.cast::<Sender<pmix_status_t>>()) }.send(status);
}

fn load() -> Result<Api> {
    // The copy that this was built against comes first: the site chose it to match Slurm's.
    let library = library::load(concat!(env!("PMIX_LIB_DIR"), "/libpmix.so.2"))
        .or_else(|_| library::load("libpmix.so.2"))
        .context("install PMIx, or set exchange = \"pmi2\"")?;
    Api::find(library).context("libpmix")
}

pub fn try_to_load_pmix() -> Result<()> {
    load().map(drop)
}

impl Client {
    fn connect(api: Api) -> Result<Self> {
        // SAFETY: all zeros is a valid, empty process name.
        let mut me = unsafe { mem::zeroed() };
        // SAFETY: `me` is writable, and no attributes are passed.
        check(&api, "PMIx_Init", unsafe { (api.PMIx_Init)(&mut me, ptr::null_mut(), 0) })?;
        Ok(Self { api, me })
    }

    fn all_gather(&self, key: &str, mut own: Vec<u8>, deadline: Instant) -> Result<Vec<Vec<u8>>> {
        let key = CString::new(key)?;
        // SAFETY: all zeros is PMIx's own empty value.
        let mut value: pmix_value_t = unsafe { mem::zeroed() };
        value.type_ = sys::PMIX_BYTE_OBJECT.try_into()?;
        value.data.bo = sys::pmix_byte_object_t { bytes: own.as_mut_ptr().cast(), size: own.len() };
        let scope = sys::PMIX_GLOBAL.try_into()?;
        // SAFETY: the key ends in NUL, and PMIx copies the bytes before it returns.
        check(&self.api, "PMIx_Put", unsafe { (self.api.PMIx_Put)(scope, key.as_ptr(), &mut value) })?;
        // SAFETY: the client is initialised.
        check(&self.api, "PMIx_Commit", unsafe { (self.api.PMIx_Commit)() })?;
        self.fence(deadline)?;

        let size = self.get(sys::PMIX_RANK_WILDCARD, CStr::from_bytes_with_nul(sys::PMIX_JOB_SIZE)?)?;
        let fetch = |rank| Ok(self.get(rank, &key)?.bytes().context("PMIx returned no bytes")?.into());
        (0..size.number().context("PMIx returned no job size")?).map(fetch).collect()
    }

    fn fence(&self, deadline: Instant) -> Result<()> {
        let (sender, ended) = channel::<pmix_status_t>();
        // Neither the sender nor the attribute may be freed while PMIx can still call back, which it may do long
        // after the deadline.
        let sender = Box::into_raw(Box::new(sender));
        let collect = mem::ManuallyDrop::new(Box::new(true_attribute(sys::PMIX_COLLECT_DATA)?));
        // SAFETY: no list of processes means the whole namespace, and both pointers outlive the fence.
        let status = unsafe {
            (self.api.PMIx_Fence_nb)(ptr::null(), 0, &**collect, 1, Some(fence_ended), sender.cast())
        };
        if status != sys::PMIX_OPERATION_SUCCEEDED {
            check(&self.api, "PMIx_Fence_nb", status)?;
            check(&self.api, "PMIx_Fence", ended.recv_timeout(time_left(deadline)).ok().context(TIMED_OUT)?)?;
        }
        drop(mem::ManuallyDrop::into_inner(collect));
        Ok(())
    }

    fn get(&self, rank: u32, key: &CStr) -> Result<OwnedValue> {
        let process = pmix_proc_t { rank, ..self.me };
        let mut value = ptr::null_mut();
        // SAFETY: the inputs are live for the call, and `value` is writable.
        check(&self.api, "PMIx_Get", unsafe {
            (self.api.PMIx_Get)(&process, key.as_ptr(), ptr::null(), 0, &mut value)
        })?;
        ptr::NonNull::new(value).map(|value| OwnedValue { value }).context("PMIx_Get returned nothing")
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: the client is initialised, and is not used again.
        unsafe { (self.api.PMIx_Finalize)(ptr::null(), 0) };
    }
}

fn check(api: &Api, call: &str, status: pmix_status_t) -> Result<()> {
    // SAFETY: PMIx_Error_string returns a static string for any value.
    let describe = || unsafe { CStr::from_ptr((api.PMIx_Error_string)(status)) };
    ensure!(status == 0, "{call}: {}", describe().to_string_lossy());
    Ok(())
}

#[cfg(test)]
mod signatures {
    use super::*;
    use crate::sys::os::library::signature::same_in_c;

    macro_rules! same_structures {
        ($($name:ident),*) => {$(
            same_in_c!($name: pmix_sys::$name);
            same_in_c!(*const $name: *const pmix_sys::$name);
            same_in_c!(*mut $name: *mut pmix_sys::$name);
        )*};
    }

    same_structures!(pmix_proc_t, pmix_info_t, pmix_value_t);
    same_in_c!(*mut *mut pmix_value_t: *mut *mut pmix_sys::pmix_value_t);
}
