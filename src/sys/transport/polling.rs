//! How a thread waits between polls of a completion queue.

use std::time::Duration;
use std::{hint, thread};

/// Polling spins for this long and then sleeps, so a slow or dead link leaves the CPU to others.
pub(super) const SPIN_TIME: Duration = Duration::from_micros(200);

/// Waits before the next poll, when polls have found nothing for the time `idle`.
pub(super) fn back_off(idle: Duration, max_sleep: Duration) {
    if idle > SPIN_TIME { thread::sleep((idle / 8).min(max_sleep)) } else { hint::spin_loop() }
}
