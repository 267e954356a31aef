//! Whether a port has received more during a retest than the retest itself has sent it.

use std::time::Duration;

use super::link_witness::LinkStatus;
use crate::model::port::Port;

/// A failed transfer sends a port a few dozen packets, and a flood sends millions.
const FLOOD_PACKETS: f64 = 100_000.0;
/// These stand in for what a port does not show.
const FASTEST_GBPS: f32 = 800.0;
const USUAL_MTU: u16 = 1024;

/// `sampled` is the total time for which links to or from the port have sent at full speed.
pub(super) fn is_flooded(port: &Port, link: &LinkStatus, sampled: Duration) -> bool {
    let bytes = f64::from(port.capacity.unwrap_or(FASTEST_GBPS)) * 1e9 / 8.0 * sampled.as_secs_f64();
    // A sample also has acknowledgements, and writes that are under way when its time is up.
    let own_packets = 2.0 * bytes / f64::from(port.mtu.unwrap_or(USUAL_MTU));
    link.packets.max(link.ip_packets) as f64 > FLOOD_PACKETS + own_packets
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::cluster;

    #[test]
    fn the_retests_own_samples_are_no_flood() {
        let port = Port { capacity: Some(400.0), mtu: Some(4096), ..cluster(1, 1)[0].ports[0].clone() };
        let is_flood = |packets, ip_packets, millis| {
            let link = LinkStatus {
                id: port.id.clone(),
                pci: None,
                switch: None,
                is_rail: true,
                is_up: true,
                drops: 0,
                packets,
                ip_packets,
            };
            is_flooded(&port, &link, Duration::from_millis(millis))
        };
        assert!(!is_flood(50, 50, 0) && is_flood(250_000, 0, 0) && is_flood(0, 250_000, 0));
        assert!(!is_flood(250_000, 0, 20) && is_flood(12_000_000, 0, 20));
    }
}
