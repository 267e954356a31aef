//! Messages for the user.

use std::io::{self, Write};

use fabric_check_contract::handoff::{PREFIX, printable};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::slurm::Spank;

/// Slurm's logging would put its own name in front, and `eprintln!` would panic on a closed stream.
pub fn tell_user(message: &str) {
    // Standard error may be a file that has reached `ulimit -f`, and the signal for that would kill srun.
    let ignore = SigAction::new(SigHandler::SigIgn, SaFlags::empty(), SigSet::empty());
    // SAFETY: no handler is installed.
    let previous = unsafe { sigaction(Signal::SIGXFSZ, &ignore) };
    let _ = io::stderr().write_all(format!("{PREFIX} {}\n", printable(message)).as_bytes());
    if let Ok(previous) = previous {
        // SAFETY: this is the action that was there before.
        let _ = unsafe { sigaction(Signal::SIGXFSZ, &previous) };
    }
}

/// Every task comes to the same result, so only the first one reports it.
pub fn tell_user_once(spank: &Spank, message: &str) {
    if spank.is_first_task() || spank.script_step().is_some() {
        tell_user(message);
    }
}
