//! The times at which checks have seen a node's links drop and come back. The history file stores them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fabric::PortId;

/// A link that drops in this many checks within [`PERIOD`] drains its node.
pub const DROPS_TO_DRAIN: usize = 3;
const PERIOD: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkDrops(Vec<LinkDrop>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct LinkDrop {
    port: PortId,
    /// When the link was seen to be up again, since 1970.
    back_at: Duration,
}

impl LinkDrops {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Records a drop that a check saw between `check_start` and `now`, which count from 1970. Checks that
    /// overlap may all see one drop, so only the first of them records it.
    pub fn record(&mut self, port: &PortId, check_start: Duration, now: Duration) {
        self.0.retain(|drop| drop.back_at.abs_diff(now) < PERIOD);
        if !self.0.iter().any(|drop| drop.port == *port && drop.back_at >= check_start) {
            self.0.push(LinkDrop { port: port.clone(), back_at: now });
        }
    }

    pub fn count(&self, port: &PortId) -> usize {
        self.0.iter().filter(|drop| drop.port == *port).count()
    }

    pub fn forget(&mut self, port: &PortId) {
        self.0.retain(|drop| drop.port != *port);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each check is given by the seconds at which it started and saw the link back.
    fn count_after(checks: &[(u64, u64)]) -> usize {
        let port = PortId { device: "mlx5_0".into(), number: 1 };
        let mut drops = LinkDrops::default();
        drops.record(&PortId { number: 2, ..port.clone() }, Duration::ZERO, Duration::from_secs(500));
        for &(start, now) in checks {
            drops.record(&port, Duration::from_secs(start), Duration::from_secs(now));
        }
        drops.count(&port)
    }

    #[test]
    fn checks_that_overlap_count_one_drop() {
        assert_eq!(count_after(&[(100, 103), (101, 103), (102, 104)]), 1);
        assert_eq!(count_after(&[(100, 103), (104, 106), (107, 109)]), 3);
    }

    #[test]
    fn a_drop_is_forgotten_after_a_day() {
        assert_eq!(count_after(&[(100, 103), (200, 203), (86_550, 86_553)]), 2);
    }
}
