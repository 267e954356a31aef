//! Catching Ctrl-C and its kin while the check runs.
//!
//! srun has no tasks to pass them to yet, and would go on to start the application.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, sigaction};

const ENDINGS: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT, Signal::SIGHUP];

static CAUGHT: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(_: c_int) {
    CAUGHT.store(true, Ordering::Relaxed);
}

/// Hands the signals back to srun when it is dropped.
pub struct Interrupts {
    actions: Vec<(Signal, SigAction)>,
    mask: Option<SigSet>,
}

impl Interrupts {
    /// srun waits for these in another thread. Linux prefers the main one, which runs the hook, as
    /// long as that does not block them.
    pub fn catch() -> Self {
        let action = SigAction::new(SigHandler::Handler(on_signal), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler only stores to an atomic.
        let install = |signal| Some((signal, unsafe { sigaction(signal, &action) }.ok()?));
        let actions = ENDINGS.into_iter().filter_map(install).collect();
        Self { actions, mask: SigSet::from_iter(ENDINGS).thread_swap_mask(SigmaskHow::SIG_UNBLOCK).ok() }
    }

    pub fn caught() -> bool {
        CAUGHT.load(Ordering::Relaxed)
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        if let Some(mask) = self.mask {
            let _ = mask.thread_set_mask();
        }
        for (signal, action) in &self.actions {
            // SAFETY: this is the action that was there before.
            let _ = unsafe { sigaction(*signal, action) };
        }
    }
}
