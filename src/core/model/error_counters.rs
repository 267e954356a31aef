//! The errors that a port counted during the test, whether or not its transfers passed.
//!
//! Only growth counts. A counter's total includes old errors, and on real nodes many have saturated.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A healthy link can have fewer errors than this.
const MIN_ERRORS: u64 = 4;
/// Go-back-N starts to cost bandwidth at about one loss in this many packets.
const PACKETS_PER_LOSS: u64 = 10_000;

/// How much a port's counters grew during the test.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ErrorCounters {
    /// How often the link went down.
    pub link_drops: u64,
    /// The number of damaged symbols, damaged packets and link retrainings.
    pub link_errors: u64,
    /// The number of gaps in the packet sequence that this port saw or a partner reported.
    pub lost_packets: u64,
    /// The number of packets that the port received.
    pub packets: u64,
    /// The number of work requests that the NIC flushed after an error.
    pub flushed_requests: u64,
    /// The number of work requests that the NIC never completed.
    pub missing_requests: u64,
}

impl ErrorCounters {
    /// Returns `None` if only the count of packets grew.
    pub fn if_any_error(self) -> Option<Self> {
        (self != Self { packets: self.packets, ..Self::default() }).then_some(self)
    }

    pub fn has_errors(self) -> bool {
        self.link_errors >= MIN_ERRORS
    }

    pub fn is_lossy(self) -> bool {
        self.lost_packets >= MIN_ERRORS.max(self.packets / PACKETS_PER_LOSS)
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

/// Whether a port moved more bytes than the test's own can explain. A quarter more, and 128 KiB for each
/// link, is allowed for headers, acknowledgements and latency pings.
///
/// Returns `None` if the counter has missed most of the test's own bytes, since it would miss another job's too.
/// An interface's counters do that, as RDMA bypasses them.
pub fn shows_other_traffic(port_bytes: u64, test_bytes: u64, links: u64) -> Option<bool> {
    let explained = test_bytes.saturating_add(test_bytes / 4).saturating_add(links << 17);
    (port_bytes >= test_bytes / 2).then_some(port_bytes > explained)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rail_is_lossy_only_with_several_losses_and_at_a_high_rate() {
        let lossy = |lost_packets, packets| {
            ErrorCounters { lost_packets, packets, ..ErrorCounters::default() }.is_lossy()
        };
        assert_eq!(
            [lossy(3, 10), lossy(4, 10), lossy(99, 1_000_000), lossy(100, 1_000_000)],
            [false, true, false, true]
        );
    }

    #[test]
    fn received_packets_are_not_errors() {
        assert_eq!(ErrorCounters { packets: 9, ..ErrorCounters::default() }.if_any_error(), None);
    }

    #[test]
    fn headers_are_not_other_traffic_and_a_counter_that_misses_rdma_rules_none_out() {
        let own = 1 << 30;
        let shown = [own + own / 6, own + own / 2, 5000].map(|counted| shows_other_traffic(counted, own, 2));
        assert_eq!(shown, [Some(false), Some(true), None]);
    }
}
