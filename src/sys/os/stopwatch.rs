//! The time that a probe spends in each phase.

use std::time::{Duration, Instant};

use fabric_check_core::model::phases::{Phase, PhaseTimes, microseconds};

pub struct Stopwatch {
    start: Instant,
    spent: PhaseTimes,
}

impl Stopwatch {
    /// A report lists the phases in `always_listed` even if the check has nothing to do in them.
    pub fn new(start: Instant, always_listed: &[Phase]) -> Self {
        Self { start, spent: always_listed.iter().map(|&phase| (phase, 0)).collect() }
    }

    pub fn add(&mut self, phase: Phase, time: Duration) {
        let total = self.spent.entry(phase).or_default();
        *total = total.saturating_add(microseconds(time));
    }

    /// Every wait is added to some phase, so the rest of the time since the start was spent in deciding.
    pub fn read(&self) -> PhaseTimes {
        let mut spent = self.spent.clone();
        spent.remove(&Phase::Decide);
        let rest =
            spent.values().fold(microseconds(self.start.elapsed()), |rest, &time| rest.saturating_sub(time));
        spent.insert(Phase::Decide, rest);
        spent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_time_is_counted_twice() {
        let start = Instant::now() - Duration::from_secs(10);
        let mut stopwatch = Stopwatch::new(start, &[]);
        for phase in [Phase::Exchange, Phase::Decide, Phase::Exchange] {
            stopwatch.add(phase, Duration::from_secs(2));
        }
        let spent = stopwatch.read();
        assert_eq!(spent[&Phase::Exchange], 4_000_000);
        assert!((10_000_000..=microseconds(start.elapsed())).contains(&spent.values().sum()));
    }
}
