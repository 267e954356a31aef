//! Deciding which ports on different nodes form one rail, by subnet and then by position.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::model::fabric::Network;
use crate::model::layout::Role;
use crate::model::node::Node;
use crate::model::port::{Port, Slot, Usage};
use crate::model::port_ref::PortRef;

/// Seats in node order, at most one on each node.
pub type Rail = Vec<PortRef>;

/// Ports that are unused on every node belong to no rail.
pub fn match_rails(nodes: &[Node]) -> Vec<Rail> {
    let mut by_network: BTreeMap<Network, Vec<PortRef>> = BTreeMap::new();
    let mut loners = Vec::new();
    for (node, facts) in nodes.iter().enumerate() {
        for (port, facts) in facts.ports.iter().enumerate() {
            match facts.network {
                Some(network) => by_network.entry(network).or_default().push(PortRef { node, port }),
                None => loners.push(vec![PortRef { node, port }]),
            }
        }
    }
    let mut groups: Vec<_> = by_network.values().flat_map(|seats| split_network(seats, nodes)).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    groups.append(&mut loners);

    let in_use = |port: &Port| port.usage != Usage::Idle;
    let mut rails = join_by_slot(groups, nodes);
    rails.retain(|rail| rail.iter().any(|seat| in_use(seat.of(nodes))));
    in_order(rails, nodes)
}

/// By slot, with other networks that the job selects last.
pub fn in_order(mut rails: Vec<Rail>, nodes: &[Node]) -> Vec<Rail> {
    let is_other = |rail: &Rail| rail.iter().all(|seat| seat.of(nodes).role != Role::Rail);
    rails.retain(|rail| !rail.is_empty());
    rails.sort_by_cached_key(|rail| {
        (is_other(rail), usual_slot(&count_slots(rail, nodes)), rail.first().copied())
    });
    rails
}

/// A network with several ports a node holds several rails. The node with the most sets the pattern;
/// the others follow it by slot where they can, and else in order.
fn split_network(seats: &[PortRef], nodes: &[Node]) -> Vec<Rail> {
    let by_node = || seats.chunk_by(|a, b| a.node == b.node);
    let pattern = by_node().rev().max_by_key(|seats| seats.len()).unwrap_or_default();
    let mut rails = vec![Rail::new(); pattern.len()];
    for own in by_node() {
        if own.iter().map(|seat| seat.of(nodes).slot()).eq(pattern.iter().map(|seat| seat.of(nodes).slot())) {
            rails.iter_mut().zip(own).for_each(|(rail, &seat)| rail.push(seat));
            continue;
        }
        let mut placed = vec![None; pattern.len()];
        let mut unplaced = Vec::new();
        for &seat in own {
            let same_slot = |&rail: &usize| pattern[rail].of(nodes).slot() == seat.of(nodes).slot();
            match (0..pattern.len()).filter(same_slot).find(|&rail| placed[rail].is_none()) {
                Some(rail) => placed[rail] = Some(seat),
                None => unplaced.push(seat),
            }
        }
        let mut unplaced = unplaced.into_iter();
        for (rail, seat) in rails.iter_mut().zip(placed) {
            rail.extend(seat.or_else(|| unplaced.next()));
        }
    }
    rails
}

/// Joins groups that sit in the same slot of different nodes: the subnets of a routed rail, and
/// ports that have no subnet since they are down.
fn join_by_slot(groups: Vec<Rail>, nodes: &[Node]) -> Vec<Rail> {
    let mut rails: Vec<BTreeMap<usize, PortRef>> = Vec::new();
    // Each rail's kind of network, which a search of its ports would find slowly if none has a link.
    let mut kinds = Vec::new();
    let mut by_slot: HashMap<Slot<'_>, BTreeSet<usize>> = HashMap::new();
    let kind = |seat: &PortRef| seat.of(nodes).network.map(Network::kind);
    for group in groups {
        let own = group.iter().find_map(kind);
        let fits = |&index: &usize| {
            !matches!((kinds.get(index), own), (Some(&Some(a)), Some(b)) if a != b)
                && group.iter().all(|seat| !rails[index].contains_key(&seat.node))
        };
        let slots = count_slots(&group, nodes);
        let found = usual_slot(&slots).and_then(|slot| by_slot.get(&slot)?.iter().copied().find(fits));
        let (index, seats) = (found.unwrap_or(rails.len()), group.into_iter().map(|seat| (seat.node, seat)));
        match found {
            Some(index) => rails[index].extend(seats),
            None => rails.push(seats.collect()),
        }
        kinds.resize(rails.len(), None);
        kinds[index] = kinds[index].or(own);
        for slot in slots.into_keys() {
            by_slot.entry(slot).or_default().insert(index);
        }
    }
    rails.into_iter().map(|rail| rail.into_values().collect()).collect()
}

fn count_slots<'a>(seats: &[PortRef], nodes: &'a [Node]) -> BTreeMap<Slot<'a>, usize> {
    let mut counts = BTreeMap::new();
    for seat in seats {
        *counts.entry(seat.of(nodes).slot()).or_default() += 1;
    }
    counts
}

fn usual_slot<'a>(counts: &BTreeMap<Slot<'a>, usize>) -> Option<Slot<'a>> {
    counts.iter().rev().max_by_key(|entry| entry.1).map(|entry| *entry.0)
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
    fn unlike_nodes_in_one_subnet_pair_in_order() {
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
        nodes[1].ports[0].network = Some(Network::InfiniBand { prefix: 1, manager: 1 });
        assert_eq!(shape(&nodes), ["0-", "-0"]);
    }

    #[test]
    fn a_port_that_is_unused_everywhere_takes_no_number() {
        let mut nodes = cluster(2, 3);
        nodes.iter_mut().for_each(|node| uncable(&mut node.ports[1]));
        assert_eq!(shape(&nodes), ["00", "22"]);
    }
}
