//! The time that the calling thread spends in each phase.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use fabric_check_core::model::phases::{Phase, PhaseTimes, microseconds};

thread_local! {
    static SPENT: RefCell<PhaseTimes> = const { RefCell::new(PhaseTimes::new()) };
    static IS_RUNNING: Cell<bool> = const { Cell::new(false) };
}

/// A phase within another counts as the outer one.
pub fn timed<T>(phase: Phase, work: impl FnOnce() -> T) -> T {
    if IS_RUNNING.replace(true) {
        return work();
    }
    let start = Instant::now();
    let result = work();
    IS_RUNNING.set(false);
    SPENT.with_borrow_mut(|spent| {
        let total = spent.entry(phase).or_default();
        *total = total.saturating_add(microseconds(start.elapsed()));
    });
    result
}

/// All that waits is timed, so the rest since `start` was spent in deciding.
pub fn read(start: Instant) -> PhaseTimes {
    let mut spent = SPENT.with_borrow(PhaseTimes::clone);
    let rest = spent.values().fold(microseconds(start.elapsed()), |rest, &time| rest.saturating_sub(time));
    spent.insert(Phase::Decide, rest);
    spent
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_time_is_counted_twice() {
        let start = Instant::now();
        assert_eq!(timed(Phase::Confirm, || timed(Phase::Exchange, || 7)), 7);
        timed(Phase::Upkeep, || ());
        assert_eq!(
            read(start).into_keys().collect::<Vec<_>>(),
            [Phase::Decide, Phase::Confirm, Phase::Upkeep]
        );
    }
}
