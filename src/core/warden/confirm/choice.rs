//! Which requests, nodes and rails the probes put into the plan of a retest.

use std::collections::BTreeSet;

use crate::check::confirm_request::{ConfirmMethod, ConfirmRequest};
use crate::check::evidence::Evidence;
use crate::model::fabric::LinkState;
use crate::model::finding::FaultKind;
use crate::model::link::Link;
use crate::model::port_ref::PortRef;

/// One is enough, and the second stands in if the first turns out to have lost a link.
const LINK_WITNESSES: usize = 2;

/// Orders the requests that take traffic: those that may drain first, and failures before other faults. Among
/// requests that cannot drain, each rail gets one case first, on a new node if there is one. After that, each node
/// gets one before any gets a second.
pub(super) fn by_priority(requests: &[ConfirmRequest]) -> impl Iterator<Item = &ConfirmRequest> {
    let mut seen_nodes = BTreeSet::new();
    let mut seen_rails = BTreeSet::new();
    let mut ranked = Vec::new();
    let mut repeating = Vec::new();
    let urgency = |request: &ConfirmRequest| [!request.may_drain, request.fault_kind != FaultKind::Failure];
    for request in requests.iter().filter(|request| !request.is_local()) {
        let node = request.suspect.port_ref.node;
        if !seen_nodes.contains(&node)
            && (request.may_drain || seen_rails.insert((request.rail, request.fault_kind)))
        {
            seen_nodes.insert(node);
            ranked.push((urgency(request), [false; 2], request));
        } else {
            repeating.push(request);
        }
    }
    for request in repeating {
        let repeats_rail = !request.may_drain && !seen_rails.insert((request.rail, request.fault_kind));
        let repeats_node = !seen_nodes.insert(request.suspect.port_ref.node);
        ranked.push((urgency(request), [repeats_rail, repeats_node], request));
    }
    ranked.sort_by_key(|&(urgency, repeats, _)| (urgency, repeats));
    ranked.into_iter().map(|(_, _, request)| request)
}

/// The suspect and its best witnesses, if the request is about a link that could drain its node.
pub(super) fn nodes_to_compare_links(evidence: &Evidence, request: &ConfirmRequest) -> Vec<usize> {
    let suspect = request.suspect.port_ref;
    if request.method != ConfirmMethod::LinkState
        || !request.may_drain
        || evidence.nodes.len() == 1
        || evidence.port(suspect).state == LinkState::Missing
    {
        return Vec::new();
    }
    let has_lost_link =
        |&port: &PortRef| evidence.port(port).state != LinkState::Active || evidence.has_flapped(port);
    let mut others: Vec<_> = (0..evidence.nodes.len()).filter(|&node| node != suspect.node).collect();
    let switch = evidence.recorded_switch(suspect);
    others.sort_by_cached_key(|&node| {
        let is_elsewhere = evidence.nodes[node].location != evidence.nodes[suspect.node].location;
        let lost_links = evidence.ports_of(node).filter(has_lost_link).count();
        let is_on_other_switch =
            switch.is_some() && evidence.ports_of(node).all(|port| evidence.recorded_switch(port) != switch);
        (is_elsewhere, is_on_other_switch, lost_links, usize::MAX - evidence.nodes[node].ports.len())
    });
    others.truncate(LINK_WITNESSES);
    others.insert(0, suspect.node);
    others
}

/// A link from the suspect's node to `node`, on another rail that has passed on both.
pub(super) fn other_rail(evidence: &Evidence, suspect: PortRef, node: usize) -> Option<Link> {
    (0..evidence.rails.len()).find_map(|rail| {
        let port_on = |node| evidence.working_ports(rail).find(|port| port.node == node);
        Some(Link { from: port_on(suspect.node).filter(|&port| port != suspect)?, to: port_on(node)? })
    })
}
