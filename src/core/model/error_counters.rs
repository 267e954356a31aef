//! What a port went through during the test, apart from whether its transfers passed.
//!
//! Only growth counts. A counter's total tells of the past, and real ones sit at their ceilings.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// Fewer errors than this can befall a healthy link.
const NOTICEABLE: u64 = 4;
/// Go-back-N starts to cost bandwidth at about one loss in this many packets.
const PACKETS_TO_A_LOSS: u64 = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ErrorCounters {
    /// Times that the link went down.
    pub link_drops: u64,
    /// Damaged symbols and packets, and retrainings.
    pub link_errors: u64,
    /// Gaps in the packet sequence, seen here or reported by a partner.
    pub lost_packets: u64,
    /// Received meanwhile.
    pub packets: u64,
    /// Requests that the NIC gave back unfinished after an error.
    pub flushed_requests: u64,
    /// Requests that it never gave back.
    pub missing_requests: u64,
}

impl ErrorCounters {
    pub fn if_any(self) -> Option<Self> {
        (self != Self { packets: self.packets, ..Self::default() }).then_some(self)
    }

    pub fn has_errors(self) -> bool {
        self.link_errors >= NOTICEABLE
    }

    pub fn is_lossy(self) -> bool {
        self.lost_packets >= NOTICEABLE.max(self.packets / PACKETS_TO_A_LOSS)
    }
}

impl AddAssign for ErrorCounters {
    fn add_assign(&mut self, more: Self) {
        for (sum, part) in [
            (&mut self.link_drops, more.link_drops),
            (&mut self.link_errors, more.link_errors),
            (&mut self.lost_packets, more.lost_packets),
            (&mut self.packets, more.packets),
            (&mut self.flushed_requests, more.flushed_requests),
            (&mut self.missing_requests, more.missing_requests),
        ] {
            *sum = sum.saturating_add(part);
        }
    }
}

/// Whether a port that `carried` this many bytes served more than the test's `own`. The allowance is for
/// headers, acknowledgements and pings.
pub fn shows_other_traffic(carried: u64, own: u64, links: u64) -> bool {
    carried > own.saturating_add(own / 4).saturating_add(links << 17)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_losses_or_a_few_in_millions_are_no_lossy_rail() {
        let lossy = |lost_packets, packets| {
            ErrorCounters { lost_packets, packets, ..ErrorCounters::default() }.is_lossy()
        };
        assert_eq!(
            [lossy(3, 10), lossy(4, 10), lossy(99, 1_000_000), lossy(100, 1_000_000)],
            [false, true, false, true]
        );
    }

    #[test]
    fn packets_alone_are_no_strain() {
        assert_eq!(ErrorCounters { packets: 9, ..ErrorCounters::default() }.if_any(), None);
    }

    #[test]
    fn headers_are_not_other_traffic() {
        let own = 1 << 30;
        assert!(!shows_other_traffic(own + own / 6, own, 2) && shows_other_traffic(own + own / 2, own, 2));
    }
}
