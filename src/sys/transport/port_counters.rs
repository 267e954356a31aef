//! The sysfs counters that show a port's errors.

use std::mem;

use fabric_check_core::model::error_counters::ErrorCounters;
use fabric_check_core::model::fabric::PortId;

use super::traits::PortEvents;
use crate::sys::node::counters::{CounterKind, PortCounter};
use crate::sys::node::sysfs::Sysfs;

pub(super) struct PortCounters {
    link_drops: PortCounter,
    link_errors: PortCounter,
    lost_packets: PortCounter,
    retransmissions: PortCounter,
    packets_received: PortCounter,
    has_failed_transfer: bool,
}

impl PortCounters {
    pub fn start(port: &PortId) -> Self {
        let start = |count| PortCounter::start(&Sysfs::system(), port, count);
        Self {
            link_drops: start(CounterKind::LinkDrops),
            link_errors: start(CounterKind::LinkErrors),
            lost_packets: start(CounterKind::LostPackets),
            retransmissions: start(CounterKind::Retransmissions),
            packets_received: start(CounterKind::PacketsReceived),
            has_failed_transfer: false,
        }
    }

    /// A transfer into a dead path, or to a rail that this one does not reach, is sent again and again. Those
    /// retransmissions say nothing about the port.
    pub fn note_outcomes<'a, T: 'a, E: 'a>(&mut self, mut outcomes: impl Iterator<Item = &'a Result<T, E>>) {
        self.has_failed_transfer |= outcomes.any(Result::is_err);
    }

    /// Returns the growth since the last call. A link drop may show in the counter, in the events or in both.
    pub fn take_growth(&mut self, events: &PortEvents) -> ErrorCounters {
        let retransmissions = self.retransmissions.take_growth();
        let answered = if mem::take(&mut self.has_failed_transfer) { 0 } else { retransmissions };
        ErrorCounters {
            link_drops: self.link_drops.take_growth().max(events.link_drops),
            link_errors: self.link_errors.take_growth(),
            lost_packets: self.lost_packets.take_growth().saturating_add(answered),
            packets: self.packets_received.take_growth(),
            ..ErrorCounters::default()
        }
    }
}
