//! The options that the plugin adds to srun, sbatch and salloc.

use std::env;
use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::{Mutex, PoisonError};

use fabric_check_contract::handoff::PROBE_OPTION;
use fabric_check_contract::request::Request;

use crate::slurm::{self, Context, Spank, sys};
use crate::{shield, tell_user};

const CHECK: c_int = 0;
const REPORT: c_int = 1;
const PROBE: c_int = 2;
const ORDER: c_int = 3;

const NO_VALUE: c_int = 0;
const NEEDS_VALUE: c_int = 1;
const MAY_HAVE_VALUE: c_int = 2;

const ORDER_NAME: &CStr = c"fabric-check-order";
const VARIABLE: &str = "_SLURM_SPANK_OPTION_fabric_check_fabric_check";

/// The variables in which Slurm hands these options down. An application must not find them.
pub fn traces() -> impl Iterator<Item = String> {
    let forms = |prefix| ["", "_report", "_order"].map(|end| format!("{prefix}{VARIABLE}{end}"));
    ["", "SLURM_SPANK_"].into_iter().flat_map(forms)
}

/// Kept as text: slurmstepd receives them as root, and they are read only in a task, as its user.
#[derive(Clone)]
pub struct Options {
    words: Option<String>,
    pub report: Option<String>,
    /// This is the sibling step.
    pub probe: bool,
    pub order: Option<String>,
}

impl Options {
    /// Asking for a report asks for the check.
    pub fn request(&self) -> Option<Request> {
        self.words
            .as_ref()
            .and_then(|words| words.parse().ok())
            .or(self.report.as_ref().map(|_| Request::default()))
    }
}

static GIVEN: Mutex<Options> = Mutex::new(Options { words: None, report: None, probe: false, order: None });

pub fn given() -> Options {
    GIVEN.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

fn option(val: c_int, name: &CStr, has_arg: c_int, value: &CStr, usage: &CStr) -> sys::spank_option {
    let [name, arginfo, usage] = [name, value, usage].map(|text| text.as_ptr().cast_mut());
    sys::spank_option { name, arginfo, usage, has_arg, val, cb: Some(on_option) }
}

fn order_option() -> sys::spank_option {
    option(ORDER, ORDER_NAME, NEEDS_VALUE, c"", c"")
}

pub fn register(spank: &Spank) {
    let usage =
        c"Prove the RDMA rails before the step starts. Words: quick, full or off; on failure, abort, \
                  warn, degrade or requeue; strict also refuses an inconclusive check.";
    spank.register(option(CHECK, c"fabric-check", MAY_HAVE_VALUE, c"WORD,...", usage));
    let usage = c"Write the fabric check's JSON report here. %j is the job and %s the step.";
    spank.register(option(REPORT, c"fabric-check-report", NEEDS_VALUE, c"PATH", usage));
    if slurm::context() != Context::Allocator {
        let name = CString::new(PROBE_OPTION).unwrap_or_default();
        spank.register(option(PROBE, &name, NO_VALUE, c"", c"For fabric-check's own use."));
    }
    if slurm::context() == Context::Node {
        spank.register(order_option());
    }
}

/// In srun: sends the order to every task. A variable would reach only one part of a heterogeneous step,
/// whereas an option that srun finds in its environment, when asked for it, goes to all.
pub fn send_order(spank: &Spank, order: &str) {
    let variable = format!("{VARIABLE}_order");
    // SAFETY: srun's other threads do not read the environment now; srun sets its own just the same.
    unsafe { env::set_var(&variable, order) };
    spank.look_up(order_option());
    // SAFETY: as above.
    unsafe { env::remove_var(&variable) };
}

unsafe extern "C" fn on_option(option: c_int, value: *const c_char, remote: c_int) -> c_int {
    shield(|| {
        // SAFETY: Slurm passes null or a string.
        let value = unsafe { slurm::owned(value) }.unwrap_or_default();
        // On a node it is too late to complain, and an error there can drain it.
        if remote == 0
            && let Some(problem) = problem_with(option, &value)
        {
            tell_user(&problem);
            return -1;
        }
        let mut given = GIVEN.lock().unwrap_or_else(PoisonError::into_inner);
        match option {
            CHECK => given.words = Some(value),
            REPORT => given.report = Some(value),
            ORDER => given.order = Some(value),
            _ => given.probe = true,
        }
        0
    })
}

fn problem_with(option: c_int, value: &str) -> Option<String> {
    match option {
        CHECK => value.parse::<Request>().err(),
        REPORT if value.is_empty() => Some("--fabric-check-report needs a path".into()),
        _ => None,
    }
}
