//! Step 4: on a RoCE node, the card on the front-end (login and storage) network can be of the rails' model.

use crate::topology::hardware::{Gpu, Hardware, Nic};

/// Leaves out the port that has the default route, and the rest of its card, if the node has rails without them.
pub fn without_front_end<'a>(hardware: &Hardware, mut ports: Vec<&'a Nic>) -> Vec<&'a Nic> {
    let Some(routed) = ports.iter().copied().find(|port| port.is_ethernet_with_default_route()) else {
        return ports;
    };
    let cabled: Vec<_> =
        ports.iter().copied().filter(|port| port.has_link() || port.is_first_on_card(&ports)).collect();
    // On a node with one card, that card's other port is the rail.
    let has_other_card = cabled.iter().any(|port| port.card() != routed.card());
    let is_front_end = |port: &Nic| {
        port.is_ethernet_with_default_route() || (has_other_card && port.card() == routed.card())
    };
    let others: Vec<_> = cabled.iter().copied().filter(|port| !is_front_end(port)).collect();

    // A node with no front-end network has its default route on a rail.
    let has_one_port_per_gpu = cabled.len() == hardware.gpus.len() && cabled.len() > 2;
    let is_own_nic_of = |gpu: &Gpu| hardware.is_own_nic(gpu, routed, &others);
    let route_is_on_a_rail =
        others.is_empty() || has_one_port_per_gpu || hardware.gpus.iter().any(is_own_nic_of);
    if !route_is_on_a_rail {
        ports.retain(|port| !is_front_end(port));
    }
    ports
}
