//! Putting a signal off until some work is done.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

static HAS_ARRIVED: AtomicBool = AtomicBool::new(false);

extern "C" fn note_arrival(_: c_int) {
    HAS_ARRIVED.store(true, Ordering::SeqCst);
}

/// A signal that arrives during `work` takes effect afterwards. Blocking it would not do, since any other thread could
/// then receive it. Only one call may be in progress at a time.
pub fn defer<T>(signal: Signal, work: impl FnOnce() -> T) -> T {
    let noting = SigAction::new(SigHandler::Handler(note_arrival), SaFlags::SA_RESTART, SigSet::empty());
    // SAFETY: the handler only stores to an atomic.
    let previous = unsafe { sigaction(signal, &noting) };
    let result = work();
    // SAFETY: this is the action that was installed before.
    let _ = previous.and_then(|previous| unsafe { sigaction(signal, &previous) });
    if HAS_ARRIVED.swap(false, Ordering::SeqCst) {
        let _ = raise(signal);
    }
    result
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_signal_takes_effect_after_the_work_and_only_if_it_was_sent() {
        let handled = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(libc::SIGURG, Arc::clone(&handled)).unwrap();
        let was_handled = || handled.swap(false, Ordering::SeqCst);

        let during = defer(Signal::SIGURG, || raise(Signal::SIGURG).map(|()| was_handled()));
        assert_eq!((during, was_handled()), (Ok(false), true));
        defer(Signal::SIGURG, || {});
        assert!(!was_handled());
    }
}
