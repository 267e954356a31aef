//! The options that the plugin adds to srun, sbatch and salloc.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::{Mutex, PoisonError};

use fabric_check::settings::handoff::PROBE_OPTION;
use fabric_check::settings::request::Request;

use crate::shield;
use crate::site::tell_user;
use crate::slurm::{self, Context, Spank, sys};

const CHECK: c_int = 0;
const REPORT: c_int = 1;
const PROBE: c_int = 2;

const NO_VALUE: c_int = 0;
const NEEDS_VALUE: c_int = 1;
const MAY_HAVE_VALUE: c_int = 2;

/// The variables in which Slurm hands these options down. An application must not find them.
pub fn traces() -> impl Iterator<Item = String> {
    let forms = |prefix| {
        ["", "_report"].map(|end| format!("{prefix}_SLURM_SPANK_OPTION_fabric_check_fabric_check{end}"))
    };
    ["", "SLURM_SPANK_"].into_iter().flat_map(forms)
}

#[derive(Clone)]
pub struct Options {
    flag: Option<Request>,
    pub report: Option<String>,
    /// This is the sibling step.
    pub probe: bool,
}

impl Options {
    /// Asking for a report asks for the check.
    pub fn request(&self) -> Option<Request> {
        self.flag.or(self.report.as_ref().map(|_| Request::default()))
    }
}

static GIVEN: Mutex<Options> = Mutex::new(Options { flag: None, report: None, probe: false });

pub fn given() -> Options {
    GIVEN.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

pub fn register(spank: &Spank) {
    let add = |val, name: &CStr, has_arg, value: &CStr, usage: &CStr| {
        let [name, arginfo, usage] = [name, value, usage].map(|text| text.as_ptr().cast_mut());
        spank.register(sys::spank_option { name, arginfo, usage, has_arg, val, cb: Some(on_option) });
    };
    let usage =
        c"Prove the RDMA rails before the step starts. Words: quick, full or off; on failure, abort or warn; \
                  strict also refuses an inconclusive check.";
    add(CHECK, c"fabric-check", MAY_HAVE_VALUE, c"WORD,...", usage);
    let usage = c"Write the fabric check's JSON report here. %j is the job and %s the step.";
    add(REPORT, c"fabric-check-report", NEEDS_VALUE, c"PATH", usage);
    if slurm::context() != Context::Allocator {
        add(
            PROBE,
            &CString::new(PROBE_OPTION).unwrap_or_default(),
            NO_VALUE,
            c"",
            c"For fabric-check's own use.",
        );
    }
}

unsafe extern "C" fn on_option(option: c_int, value: *const c_char, remote: c_int) -> c_int {
    // SAFETY: Slurm passes null or a string.
    shield(|| match take(option, unsafe { slurm::owned(value) }.unwrap_or_default()) {
        // On a node it is too late to complain, and an error there can drain it.
        Err(problem) if remote == 0 => {
            tell_user(&problem);
            -1
        }
        _ => 0,
    })
}

fn take(option: c_int, value: String) -> Result<(), String> {
    let mut given = GIVEN.lock().unwrap_or_else(PoisonError::into_inner);
    match option {
        CHECK => given.flag = Some(value.parse()?),
        REPORT if value.is_empty() => return Err("--fabric-check-report needs a path".into()),
        REPORT => given.report = Some(value),
        _ => given.probe = true,
    }
    Ok(())
}
