//! Whether a process has kept polling its endpoint. With manual progress the CPU replies for the NIC, so a
//! process that stalls seems dead to its peer, and a missing reply then proves nothing about the link.

use std::time::Duration;

/// This is more polls than it takes to connect and to move the payload.
const POLLS_PER_WINDOW: u32 = 32;
/// Polls that are closer than this count as one, since they could all come before the peer's next packet.
const MIN_POLL_SPACING: Duration = Duration::from_micros(250);

/// Counts a stall whenever `timeout` passes without [`POLLS_PER_WINDOW`] polls. Times count from the first poll.
pub struct PollWatchdog {
    timeout: Duration,
    window_start: Duration,
    last_counted_poll: Duration,
    polls_in_window: u32,
    stalls: u32,
}

impl PollWatchdog {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            window_start: Duration::ZERO,
            last_counted_poll: Duration::ZERO,
            polls_in_window: 0,
            stalls: 0,
        }
    }

    #[inline]
    pub fn record_poll(&mut self, now: Duration) {
        let has_stalled = now > self.window_start + self.timeout;
        if has_stalled || now >= self.last_counted_poll + MIN_POLL_SPACING {
            self.last_counted_poll = now;
            self.polls_in_window += 1;
        }
        self.stalls += u32::from(has_stalled);
        if has_stalled || self.polls_in_window == POLLS_PER_WINDOW {
            self.window_start = now;
            self.polls_in_window = 0;
        }
    }

    pub fn stalls(&self) -> u32 {
        self.stalls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts the stalls in three seconds of polling, in bursts whose polls are a microsecond apart.
    fn stalls(every_millis: usize, burst: u64) -> u32 {
        let mut watchdog = PollWatchdog::new(Duration::from_secs(1));
        for start in (0..=3000).step_by(every_millis) {
            (0..burst).for_each(|poll| watchdog.record_poll(Duration::from_micros(start * 1000 + poll)));
        }
        watchdog.stalls()
    }

    #[test]
    fn a_process_that_is_stopped_or_seldom_runs_has_stalled() {
        assert_eq!([stalls(1, 1), stalls(30, 1)], [0, 0]);
        assert!([stalls(1500, 1), stalls(100, 1), stalls(100, 200)].iter().all(|&count| count >= 2));
    }
}
