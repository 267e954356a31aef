//! The options that the plugin adds to srun, sbatch and salloc.

use std::env;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::{Mutex, PoisonError};

use fabric_check_contract::handoff::{LOOK_ONLY, NOTE_PREFIX, PROBE_OPTION};
use fabric_check_contract::request::{Flags, Request};

use crate::hint;
use crate::message::tell_user;
use crate::slurm::{self, Context, Spank, catch_panic, sys};

// Slurm passes one of these numbers to `on_option`, to say which option it has found.
const CHECK: c_int = 0;
const REPORT: c_int = 1;
const PROBE: c_int = 2;
const ORDER: c_int = 3;

// These are the values of `has_arg`, as for getopt_long.
const NEEDS_VALUE: c_int = 1;
const MAY_HAVE_VALUE: c_int = 2;

const ORDER_NAME: &CStr = c"fabric-check-order";
const VARIABLE: &str = "_SLURM_SPANK_OPTION_fabric_check_fabric_check";

/// The variables in which Slurm hands these options down. An application must not find them.
pub fn variable_names() -> impl Iterator<Item = String> {
    let with_prefix = |prefix| ["", "_report", "_order"].map(|suffix| format!("{prefix}{VARIABLE}{suffix}"));
    ["", "SLURM_SPANK_"].into_iter().flat_map(with_prefix)
}

/// The values stay text, because slurmstepd receives them as root. Only a task parses them, as its user.
#[derive(Clone)]
pub struct Options {
    words: Option<String>,
    pub report: Option<String>,
    /// Whether this step is the check's own, and does not run the user's application.
    pub is_probe_step: bool,
    pub needs_warden: bool,
    /// What this step asks root to note on the job.
    pub note: Option<String>,
    pub order: Option<String>,
}

impl Options {
    pub fn has_flag(&self) -> bool {
        self.words.is_some()
    }

    pub fn flags(&self) -> Flags {
        Flags {
            words: self.words.as_ref().and_then(|words| words.parse().ok()),
            wants_report: self.report.is_some(),
        }
    }
}

static GIVEN: Mutex<Options> = Mutex::new(Options {
    words: None,
    report: None,
    is_probe_step: false,
    needs_warden: false,
    note: None,
    order: None,
});

pub fn given() -> Options {
    GIVEN.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

/// After `sbatch --export=NONE` or a list of names, Slurm 22.05 gives the options to the script's steps, and not to the
/// batch step itself.
pub fn read_from_variables(spank: &Spank) {
    let variable = |suffix| spank.variable(&format!("SLURM_SPANK_{VARIABLE}{suffix}"));
    let mut given = GIVEN.lock().unwrap_or_else(PoisonError::into_inner);
    given.words = given.words.take().or_else(|| variable(""));
    given.report = given.report.take().or_else(|| variable("_report"));
}

/// A job that is submitted from a checked job's script would otherwise get that job's words, and overwrite its report.
pub fn forget_those_of_another_job() {
    for name in variable_names() {
        // SAFETY: sbatch and salloc have only one thread so far.
        unsafe { env::remove_var(name) };
    }
}

fn option(number: c_int, name: &CStr, has_arg: c_int, value_name: &CStr, usage: &CStr) -> sys::spank_option {
    sys::spank_option {
        name: name.as_ptr().cast_mut(),
        arginfo: value_name.as_ptr().cast_mut(),
        usage: usage.as_ptr().cast_mut(),
        has_arg,
        val: number,
        cb: Some(on_option),
    }
}

fn order_option() -> sys::spank_option {
    option(ORDER, ORDER_NAME, NEEDS_VALUE, c"", c"")
}

pub fn register(spank: &Spank) {
    let usage =
        c"Prove the RDMA rails before the job or the step starts. Words: quick, full or off; on failure, abort, \
                  warn, degrade or requeue; strict also refuses an inconclusive check.";
    spank.register(option(CHECK, c"fabric-check", MAY_HAVE_VALUE, c"WORD,...", usage));
    let usage = c"Write the fabric check's JSON report here. %j is the job and %s the step.";
    spank.register(option(REPORT, c"fabric-check-report", NEEDS_VALUE, c"PATH", usage));
    if slurm::context() == Context::Allocator {
        let arguments: Vec<_> = env::args_os().collect();
        if let Some(hint) = hint::for_command_line(&arguments, hint::program_exists) {
            tell_user(&hint);
        }
    } else {
        let name = CString::new(PROBE_OPTION).unwrap_or_default();
        spank.register(option(PROBE, &name, MAY_HAVE_VALUE, c"KIND", c"For fabric-check's own use."));
    }
    if slurm::context() == Context::Node {
        spank.register(order_option());
    }
}

/// Has srun send the order to every task. A variable would reach only one component of a heterogeneous step.
/// An option reaches all of them, and srun takes one from its environment when it is asked to look it up.
pub fn send_order(spank: &Spank, order: &str) {
    let variable = format!("{VARIABLE}_order");
    // SAFETY: srun's other threads do not read the environment now; srun sets its own just the same.
    unsafe { env::set_var(&variable, order) };
    spank.look_up(order_option());
    // SAFETY: srun's other threads still do not read the environment.
    unsafe { env::remove_var(&variable) };
}

unsafe extern "C" fn on_option(option: c_int, value: *const c_char, remote: c_int) -> c_int {
    catch_panic(|| {
        // SAFETY: Slurm passes null or a string.
        let value = unsafe { slurm::copy_string(value) }.unwrap_or_default();
        // On a node it is too late to reject a value, and an error there can drain the node.
        if remote == 0
            && let Some(message) = usage_error(option, &value)
        {
            tell_user(&message);
            return -1;
        }
        let mut given = GIVEN.lock().unwrap_or_else(PoisonError::into_inner);
        match option {
            CHECK => given.words = Some(value),
            REPORT => given.report = Some(value),
            ORDER => given.order = Some(value),
            _ => {
                given.is_probe_step = true;
                given.note = value.strip_prefix(NOTE_PREFIX).map(String::from);
                given.needs_warden = value != LOOK_ONLY && given.note.is_none();
            }
        }
        0
    })
}

fn usage_error(option: c_int, value: &str) -> Option<String> {
    match option {
        CHECK => value.parse::<Request>().err().map(|error| error.to_string()),
        REPORT if value.is_empty() => Some("--fabric-check-report needs a path".into()),
        _ => None,
    }
}
