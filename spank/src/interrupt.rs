//! Noticing Ctrl-C, its kin, and scancel while the check runs.
//!
//! srun has no tasks to pass them to yet, and would go on to start the application.

use std::ffi::c_int;
use std::fs;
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

/// Whether a connection waits on one of srun's ports.
///
/// That is the only sign of `scancel JOB.STEP` before launch: the step still reads RUNNING, and srun
/// takes the message only as it launches the tasks. It may also be something harmless.
pub fn controller_is_calling() -> bool {
    let open = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).any(|fd: c_int| {
        let (mut listening, mut size): (c_int, libc::socklen_t) = (0, c_int::BITS / 8);
        let mut waiting = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: both calls only look at the descriptor, and write within the places that they are given.
        unsafe {
            libc::getsockopt(
                fd,
                libc::SOL_SOCKET,
                libc::SO_ACCEPTCONN,
                (&raw mut listening).cast(),
                &mut size,
            );
            listening != 0 && libc::poll(&mut waiting, 1, 0) == 1
        }
    })
}
