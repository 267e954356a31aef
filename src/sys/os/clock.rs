//! The time, and deadlines for reads that enter a driver or a network file system, either of which can be stuck.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

/// The result is never zero, so that what has already arrived is still read.
pub fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))
}

/// The time in seconds since 1970.
pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// Runs the reads side by side. A read that takes too long gives `None`, and its thread is abandoned.
pub fn all_with_timeout<T, F>(timeout: Duration, reads: impl IntoIterator<Item = F>) -> Vec<Option<T>>
where
    T: Send + 'static,
    F: FnOnce() -> T + Clone + Send + 'static,
{
    let start = |read: F| {
        let (sender, answer) = mpsc::channel();
        let task = move || _ = sender.send(read());
        // The job's limits may allow no more threads.
        if thread::Builder::new().stack_size(256 << 10).spawn(task.clone()).is_err() {
            task();
        }
        answer
    };
    let answers: Vec<_> = reads.into_iter().map(start).collect();
    let deadline = Instant::now() + timeout;
    let left = || deadline.saturating_duration_since(Instant::now());
    answers.iter().map(|answer| answer.recv_timeout(left()).ok()).collect()
}

pub fn with_timeout<T: Send + 'static>(
    timeout: Duration,
    read: impl FnOnce() -> T + Clone + Send + 'static,
) -> Option<T> {
    all_with_timeout(timeout, [read]).pop().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stuck_read_costs_only_its_own_answer() {
        let reads = [3600, 0].map(|seconds| {
            move || {
                thread::sleep(Duration::from_secs(seconds));
                seconds
            }
        });
        assert_eq!(all_with_timeout(Duration::from_secs(1), reads), [None, Some(0)]);
    }
}
