//! What the ports' subnets say about a failure between them. Probes and wardens apply the same rules.

use std::collections::BTreeSet;

use crate::model::fabric::Network;
use crate::model::node::Node;
use crate::model::port_ref::PortRef;

/// Whether these ports are on a routed rail that gives each port a subnet of its own, such as a /31. A different
/// subnet then puts no more of the fabric between two ports than a shared one does.
pub fn each_has_its_own(nodes: &[Node], ports: impl IntoIterator<Item = PortRef>) -> bool {
    let mut subnets = BTreeSet::new();
    ports.into_iter().all(|port| match port.of(nodes).network {
        Some(subnet @ Network::Ip { base, bits }) => {
            // IPv6 gives even a single link a /64.
            let may_be_one_link = bits >= if base.is_ipv4() { 30 } else { 64 };
            may_be_one_link && subnets.insert(subnet)
        }
        _ => false,
    })
}

/// Whether another port of the node is in this port's IPv4 subnet, and one of the two answers ARP for the other.
/// A partner may then send to the wrong NIC, which drops RDMA packets for an address that is not its own.
pub fn has_arp_flux(nodes: &[Node], port: PortRef) -> bool {
    let subnet = port.of(nodes).network;
    let in_subnet = || nodes[port.node].ports.iter().filter(|other| other.network == subnet);
    matches!(subnet, Some(Network::Ip { base, .. }) if base.is_ipv4())
        && in_subnet().count() > 1
        && in_subnet().any(|other| other.answers_arp_for_others)
}
