//! Noticing Ctrl-C, other signals and scancel while the check runs.
//!
//! srun has no tasks to pass them to yet, and would go on to start the application.

use std::ffi::c_int;
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, sigaction};

const STOP_SIGNALS: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT, Signal::SIGHUP];

static CAUGHT: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(_: c_int) {
    CAUGHT.store(true, Ordering::Relaxed);
}

/// Dropping this hands the signals back to srun.
pub struct Interrupts {
    previous_actions: Vec<(Signal, SigAction)>,
    previous_mask: Option<SigSet>,
}

impl Interrupts {
    /// srun waits for these signals in another thread. Linux prefers the main thread, which runs the hook, as
    /// long as that thread does not block them.
    pub fn catch() -> Self {
        let action = SigAction::new(SigHandler::Handler(on_signal), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler only stores to an atomic.
        let install = |signal| Some((signal, unsafe { sigaction(signal, &action) }.ok()?));
        let previous_actions = STOP_SIGNALS.into_iter().filter_map(install).collect();
        Self {
            previous_actions,
            previous_mask: SigSet::from_iter(STOP_SIGNALS).thread_swap_mask(SigmaskHow::SIG_UNBLOCK).ok(),
        }
    }

    pub fn caught() -> bool {
        CAUGHT.load(Ordering::Relaxed)
    }
}

impl Drop for Interrupts {
    fn drop(&mut self) {
        if let Some(mask) = self.previous_mask {
            let _ = mask.thread_set_mask();
        }
        for (signal, action) in &self.previous_actions {
            // SAFETY: this is the action that was there before.
            let _ = unsafe { sigaction(*signal, action) };
        }
    }
}

/// Whether a connection is waiting on one of srun's listening sockets.
///
/// That is the only sign of `scancel JOB.STEP` before launch: the step still reads RUNNING, and srun takes the
/// controller's message only as it launches the tasks. The connection may also be something harmless.
pub fn has_waiting_connection() -> bool {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let mut descriptors = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    descriptors.any(|fd| is_listening(fd) && is_readable(fd))
}

fn is_listening(fd: c_int) -> bool {
    let mut listening: c_int = 0;
    let mut size: libc::socklen_t = c_int::BITS / 8;
    // SAFETY: the call only looks at the descriptor, and writes at most `size` bytes to `listening`.
    unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_ACCEPTCONN, (&raw mut listening).cast(), &mut size)
    };
    listening != 0
}

fn is_readable(fd: c_int) -> bool {
    let mut entry = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    // SAFETY: the call only looks at the descriptor, and writes to the one entry that it is given.
    unsafe { libc::poll(&mut entry, 1, 0) == 1 }
}
