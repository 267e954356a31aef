//! What a warden has seen of one link since the warden started.

use std::time::Duration;

use crate::model::fabric::LinkState;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LinkRecord {
    /// The link has been down at every reading since this time, and its counter shows no new drop.
    pub down_since: Option<Duration>,
    /// Not every port has a counter of drops, and no counter shows a drop from before the warden started.
    drops_seen: u64,
    drops_counted: u64,
}

impl LinkRecord {
    /// `drops_counted` is how much the port's counter has grown since the warden started.
    pub fn add_reading(&mut self, state: LinkState, drops_counted: Option<u64>, now: Duration) {
        let drops_counted = drops_counted.unwrap_or(0);
        match state {
            LinkState::Active => self.down_since = None,
            LinkState::Unknown => {}
            _ if self.down_since.is_none() => {
                self.drops_seen += 1;
                self.down_since = Some(now);
            }
            _ if drops_counted > self.drops_counted => self.down_since = Some(now),
            _ => {}
        }
        self.drops_counted = drops_counted;
    }

    /// A link that was down from the start has dropped once.
    pub fn drops(self) -> u64 {
        self.drops_seen.max(self.drops_counted)
    }

    pub fn down_for(self, now: Duration) -> Duration {
        self.down_since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }
}

#[cfg(test)]
mod tests {
    use LinkState::*;

    use super::*;

    /// The readings are a second apart. Gives the drops, and the seconds that the link has been down at the last.
    fn after(readings: &[(LinkState, Option<u64>)]) -> (u64, u64) {
        let mut record = LinkRecord::default();
        for (second, &(state, counted)) in (0..).zip(readings) {
            record.add_reading(state, counted, Duration::from_secs(second));
        }
        (record.drops(), record.down_for(Duration::from_secs(readings.len() as u64 - 1)).as_secs())
    }

    #[test]
    fn a_drop_counts_once_whether_it_is_seen_counted_or_both() {
        assert_eq!(after(&[(Down, Some(0)), (Waiting, Some(0)), (Active, Some(0))]), (1, 0));
        assert_eq!(after(&[(Active, Some(0)), (Active, Some(1))]), (1, 0));
        assert_eq!(after(&[(Active, Some(0)), (Down, Some(1)), (Down, Some(1))]), (1, 1));
        assert_eq!(after(&[(Down, None), (Active, None), (Down, None)]), (2, 0));
    }

    #[test]
    fn a_link_that_came_up_between_two_readings_has_not_stayed_down() {
        assert_eq!(after(&[(Down, Some(0)), (Down, Some(0)), (Down, Some(0))]), (1, 2));
        assert_eq!(after(&[(Down, Some(0)), (Down, Some(0)), (Down, Some(1))]), (1, 0));
    }
}
