//! Decides which ports on different nodes form one rail: first by subnet, and then by PCI slot.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::model::fabric::Network;
use crate::model::layout::Role;
use crate::model::node::Node;
use crate::model::port::{Slot, Usage};
use crate::model::port_ref::PortRef;

/// A rail's ports in node order, with at most one on each node.
pub type Rail = Vec<PortRef>;

/// Ports that are unused on every node belong to no rail.
pub fn match_rails(nodes: &[Node]) -> Vec<Rail> {
    let mut by_network: BTreeMap<Network, Vec<PortRef>> = BTreeMap::new();
    let mut without_network = Vec::new();
    for (node, node_facts) in nodes.iter().enumerate() {
        for (port, port_facts) in node_facts.ports.iter().enumerate() {
            match port_facts.network {
                Some(network) => by_network.entry(network).or_default().push(PortRef { node, port }),
                None => without_network.push(vec![PortRef { node, port }]),
            }
        }
    }
    let mut groups: Vec<_> = by_network.values().flat_map(|ports| split_network(ports, nodes)).collect();
    groups.sort_by_key(|group| Reverse(group.len()));
    groups.append(&mut without_network);

    let mut rails = join_by_slot(groups, nodes);
    rails.retain(|rail| rail.iter().any(|port| port.of(nodes).usage != Usage::Uncabled));
    sort_rails(rails, nodes)
}

/// Drops empty rails and sorts the rest by slot. Storage and management networks that the job selects
/// come last.
pub(super) fn sort_rails(mut rails: Vec<Rail>, nodes: &[Node]) -> Vec<Rail> {
    rails.retain(|rail| !rail.is_empty());
    rails.sort_by_cached_key(|rail| {
        let is_other_network = rail.iter().all(|port| port.of(nodes).role != Role::Rail);
        (is_other_network, commonest_slot(&count_slots(rail, nodes)), rail.first().copied())
    });
    rails
}

/// A network in which a node has several ports holds several rails. The first node with the most ports
/// sets the pattern, and the others follow it.
fn split_network(ports: &[PortRef], nodes: &[Node]) -> Vec<Rail> {
    let by_node = ports.chunk_by(|one, next| one.node == next.node);
    let fullest = by_node.clone().rev().max_by_key(|own| own.len()).unwrap_or_default();
    let pattern: Vec<_> = fullest.iter().map(|port| port.of(nodes).slot()).collect();
    let mut rails = vec![Rail::new(); pattern.len()];
    for own in by_node {
        if own.iter().map(|port| port.of(nodes).slot()).eq(pattern.iter().copied()) {
            rails.iter_mut().zip(own).for_each(|(rail, &port)| rail.push(port));
        } else {
            rails
                .iter_mut()
                .zip(fit_to_pattern(own, &pattern, nodes))
                .for_each(|(rail, port)| rail.extend(port));
        }
    }
    rails
}

/// Gives each slot of the pattern one of a node's ports: the port in that very slot if there is one,
/// and else the next that is left over.
fn fit_to_pattern(ports: &[PortRef], pattern: &[Slot<'_>], nodes: &[Node]) -> Vec<Option<PortRef>> {
    let mut fitted = vec![None; pattern.len()];
    let mut left_over = Vec::new();
    for &port in ports {
        let slot = port.of(nodes).slot();
        match (0..pattern.len()).find(|&rail| pattern[rail] == slot && fitted[rail].is_none()) {
            Some(rail) => fitted[rail] = Some(port),
            None => left_over.push(port),
        }
    }
    for (gap, port) in fitted.iter_mut().filter(|port| port.is_none()).zip(left_over) {
        *gap = Some(port);
    }
    fitted
}

/// Joins groups that sit in the same slot of different nodes. Those are the subnets of a routed rail,
/// and ports that have no subnet because they are down.
fn join_by_slot(groups: Vec<Rail>, nodes: &[Node]) -> Vec<Rail> {
    let mut rails: Vec<BTreeMap<usize, PortRef>> = Vec::new();
    // Each rail's kind of network is kept, because a search of its ports is slow if none has a link.
    let mut rail_kinds: Vec<Option<_>> = Vec::new();
    let mut rails_by_slot: HashMap<Slot<'_>, BTreeSet<usize>> = HashMap::new();
    for group in groups {
        let kind = group.iter().find_map(|port| port.of(nodes).network.map(Network::kind));
        let can_join = |&rail: &usize| {
            let is_same_kind = kind.zip(rail_kinds[rail]).is_none_or(|(own, other)| own == other);
            is_same_kind && group.iter().all(|port| !rails[rail].contains_key(&port.node))
        };
        let slots = count_slots(&group, nodes);
        let in_same_slot = commonest_slot(&slots).and_then(|slot| rails_by_slot.get(&slot));
        let joinable = in_same_slot.into_iter().flatten().copied().find(can_join);
        let ports = group.into_iter().map(|port| (port.node, port));
        let rail = match joinable {
            Some(rail) => {
                rails[rail].extend(ports);
                rail_kinds[rail] = rail_kinds[rail].or(kind);
                rail
            }
            None => {
                rails.push(ports.collect());
                rail_kinds.push(kind);
                rails.len() - 1
            }
        };
        for slot in slots.into_keys() {
            rails_by_slot.entry(slot).or_default().insert(rail);
        }
    }
    rails.into_iter().map(|rail| rail.into_values().collect()).collect()
}

fn count_slots<'a>(ports: &[PortRef], nodes: &'a [Node]) -> BTreeMap<Slot<'a>, usize> {
    let mut counts = BTreeMap::new();
    for port in ports {
        *counts.entry(port.of(nodes).slot()).or_default() += 1;
    }
    counts
}

/// The lowest slot wins a tie.
fn commonest_slot<'a>(counts: &BTreeMap<Slot<'a>, usize>) -> Option<Slot<'a>> {
    counts.iter().rev().max_by_key(|&(_, count)| count).map(|(&slot, _)| slot)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures;
    use crate::fixtures::{cluster, flatten, subnet, uncable, unplug};

    fn shape(nodes: &[Node]) -> Vec<String> {
        fixtures::shape(nodes, &match_rails(nodes))
    }

    #[test]
    fn subnets_win_over_names_and_slots() {
        let mut nodes = cluster(3, 2);
        nodes[1].ports[0].network = subnet(1);
        nodes[1].ports[1].network = subnet(0);
        assert_eq!(shape(&nodes), ["010", "101"]);
    }

    #[test]
    fn one_flat_subnet_is_split_by_slot_even_with_a_port_down() {
        let mut nodes = flatten(cluster(3, 3));
        unplug(&mut nodes[0].ports[0]);
        nodes[2].ports.remove(1);
        assert_eq!(shape(&nodes), ["000", "11-", "221"]);
    }

    #[test]
    fn nodes_with_different_slots_in_one_subnet_pair_in_order() {
        let mut nodes = flatten(cluster(2, 2));
        nodes[1].ports[0].pci = Some("0000:a0:00.0".into());
        nodes[1].ports[1].pci = Some("0000:b0:00.0".into());
        assert_eq!(shape(&nodes), ["00", "11"]);
    }

    #[test]
    fn routed_rails_are_joined_by_slot() {
        let mut nodes = cluster(3, 2);
        for (number, port) in (0..).zip(nodes.iter_mut().flat_map(|node| &mut node.ports)) {
            port.network = subnet(number);
        }
        assert_eq!(shape(&nodes), ["000", "111"]);
    }

    #[test]
    fn infiniband_never_joins_roce() {
        let mut nodes = cluster(2, 1);
        nodes[1].ports[0].network = Some(Network::InfiniBand { prefix: 1, sm_lid: 1 });
        assert_eq!(shape(&nodes), ["0-", "-0"]);
    }

    #[test]
    fn a_port_that_is_unused_everywhere_takes_no_number() {
        let mut nodes = cluster(2, 3);
        nodes.iter_mut().for_each(|node| uncable(&mut node.ports[1]));
        assert_eq!(shape(&nodes), ["00", "22"]);
    }
}
