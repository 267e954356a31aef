//! The time, and deadlines for reads that enter a driver or a network file system, either of which can be stuck.

use std::time::{Duration, Instant, SystemTime};

pub use fabric_check_contract::timed::{all_with_timeout, with_timeout};

/// The result is never zero, so that what has already arrived is still read.
pub fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))
}

/// The time in seconds since 1970.
pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
