//! Whether a process has kept polling. Where the CPU answers for the NIC, one that has not seems dead,
//! and then silence proves nothing about a link.

use std::time::Duration;

/// More than it takes to connect and to move the payload.
const LOOKS: u32 = 32;
/// Looks that are closer than this could all come before the partner's next packet.
const SPACING: Duration = Duration::from_micros(250);

/// Times count from the first look.
pub struct PollWatchdog {
    /// A lapse is this long without enough looks.
    patience: Duration,
    since: Duration,
    last: Duration,
    looks: u32,
    stalls: u32,
}

impl PollWatchdog {
    pub fn new(patience: Duration) -> Self {
        Self { patience, since: Duration::ZERO, last: Duration::ZERO, looks: 0, stalls: 0 }
    }

    pub fn record_poll(&mut self, now: Duration) {
        let has_lapsed = now > self.since + self.patience;
        if has_lapsed || now >= self.last + SPACING {
            (self.last, self.looks) = (now, self.looks + 1);
        }
        self.stalls += u32::from(has_lapsed);
        if has_lapsed || self.looks == LOOKS {
            (self.since, self.looks) = (now, 0);
        }
    }

    pub fn stalls(&self) -> u32 {
        self.stalls
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Over three seconds, in bursts of looks a microsecond apart.
    fn stalls(every_millis: usize, burst: u64) -> u32 {
        let mut vigil = PollWatchdog::new(Duration::from_secs(1));
        for start in (0..=3000).step_by(every_millis) {
            (0..burst).for_each(|look| vigil.record_poll(Duration::from_micros(start * 1000 + look)));
        }
        vigil.stalls()
    }

    #[test]
    fn a_process_that_is_stopped_or_seldom_runs_has_lapsed() {
        assert_eq!([stalls(1, 1), stalls(30, 1)], [0, 0]);
        assert!([stalls(1500, 1), stalls(100, 1), stalls(100, 200)].iter().all(|&count| count >= 2));
    }
}
