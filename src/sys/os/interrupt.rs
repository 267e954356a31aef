//! Lets an administrator's command give back what it holds when it gets Ctrl-C, SIGTERM or SIGHUP.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGHUP, TERM_SIGNALS};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The number of the signal that has come, or 0.
static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// From here on, the process must ask whether a signal has come, and end itself.
pub fn catch() -> Result<()> {
    for &signal in TERM_SIGNALS.iter().chain((!is_under_nohup()).then_some(&SIGHUP)) {
        signal_hook::flag::register_usize(signal, SIGNAL.clone(), signal.cast_unsigned() as usize)
            .context("cannot catch signals")?;
    }
    Ok(())
}

fn is_under_nohup() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}

pub fn has_come() -> bool {
    SIGNAL.load(Ordering::Relaxed) != 0
}

pub fn check() -> Result<()> {
    ensure!(!has_come(), "it was interrupted");
    Ok(())
}

pub fn sleep(time: Duration) -> Result<()> {
    let end = Instant::now() + time;
    while Instant::now() < end && !has_come() {
        thread::sleep(POLL_INTERVAL);
    }
    check()
}

/// Dies of the signal, so that a shell's loop around the command stops too.
pub fn end_if_one_has_come() {
    if let Ok(signal @ 1..) = i32::try_from(SIGNAL.load(Ordering::Relaxed)) {
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
}
