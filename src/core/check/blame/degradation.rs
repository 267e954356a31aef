//! What can be wrong with a port whose transfers pass. Probes and wardens apply the same rules, each to
//! what they have seen themselves.

use crate::model::error_counters::ErrorCounters;
use crate::model::fabric::Network;
use crate::model::finding::FaultKind;
use crate::model::node::Node;
use crate::model::port_ref::PortRef;

pub const ALL: [FaultKind; 4] = [FaultKind::Errors, FaultKind::Loss, FaultKind::Mtu, FaultKind::SharedSubnet];

/// What the port shows of this concern, if anything. `usual_mtu` is that of the rail's other ports.
pub fn shown(
    concern: FaultKind,
    nodes: &[Node],
    seat: PortRef,
    strain: ErrorCounters,
    usual_mtu: Option<u16>,
) -> Option<String> {
    let port = seat.of(nodes);
    match concern {
        FaultKind::Errors if strain.has_errors() => {
            Some(format!("the link's error counters grew during the test; by {}", strain.link_errors))
        }
        FaultKind::Loss if strain.is_lossy() => Some(format!(
            "transfers pass, and packets are lost and sent again; {} gaps in {} packets",
            strain.lost_packets, strain.packets
        )),
        FaultKind::Mtu => {
            let (own, usual) = port.mtu.zip(usual_mtu).filter(|(own, usual)| own != usual)?;
            Some(format!("its RDMA MTU is {own}, and that of others on this rail is {usual}"))
        }
        FaultKind::SharedSubnet if port.answers_arp_for_others => {
            let subnet =
                port.network.filter(|it| matches!(it, Network::Ip { base, .. } if base.is_ipv4()))?;
            let sharing = nodes[seat.node].ports.iter().filter(|other| other.network == Some(subnet));
            (sharing.count() > 1)
                .then(|| "shares its subnet with another port of the node, and answers ARP for it too".into())
        }
        _ => None,
    }
}
