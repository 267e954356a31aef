//! Made-up clusters for the tests of the decision code.

use std::net::Ipv4Addr;

use super::blame::judge;
use super::evidence::Evidence;
use super::port::{LinkState, Network, Node, Port, PortId};
use super::report::Report;
use super::round::{Fault, Link, Miss, Outcome};
use super::schedule::next_round;

pub fn subnet(number: u8) -> Option<Network> {
    Some(Network::Ip { base: Ipv4Addr::new(10, 0, number, 0).into(), bits: 24 })
}

/// Like nodes `n1`, `n2`, ..., with a subnet for each rail and no history.
pub fn cluster(nodes: usize, rails: u8) -> Vec<Node> {
    let port = |rail| Port {
        state: LinkState::Active,
        network: subnet(rail),
        ..Port::new(PortId { device: format!("rxe{rail}"), number: 1 }, Some(format!("0000:{rail:02x}:00.0")))
    };
    let node =
        |number| Node { name: format!("n{number}"), leaf: None, ports: (0..rails).map(port).collect() };
    (1..=nodes).map(node).collect()
}

pub fn with_history(mut nodes: Vec<Node>) -> Vec<Node> {
    nodes.iter_mut().flat_map(|node| &mut node.ports).for_each(|port| port.known = true);
    nodes
}

pub fn unplug(port: &mut Port) {
    port.state = LinkState::Down;
    port.network = None;
}

/// A fabric in which the given ports, as (node, port), show `fault` with everyone.
pub fn faulty(ports: &[(usize, usize)], fault: Fault) -> impl Fn(Link) -> Outcome {
    move |link| {
        let touched = [link.from, link.to].iter().any(|seat| ports.contains(&(seat.node, seat.port)));
        if touched { Err(Miss::Failed(fault)) } else { Ok(100.0) }
    }
}

pub fn dead(ports: &[(usize, usize)]) -> impl Fn(Link) -> Outcome {
    faulty(ports, Fault::NoAnswer)
}

/// Runs the schedule to its end.
pub fn examine(nodes: Vec<Node>, mut fabric: impl FnMut(Link) -> Outcome) -> Evidence {
    let mut evidence = Evidence::new(nodes);
    loop {
        let links = next_round(&evidence);
        if links.is_empty() {
            return evidence;
        }
        evidence.record_round(links.into_iter().map(|link| (link, fabric(link))));
    }
}

pub fn report(nodes: Vec<Node>, fabric: impl FnMut(Link) -> Outcome) -> Report {
    let evidence = examine(nodes, fabric);
    Report::of(&evidence, judge(&evidence, 2).findings)
}
