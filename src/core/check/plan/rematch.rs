//! Corrects the rails by which ports reach each other.
//!
//! Subnets and slots mislead where separate rails share a subnet and nodes are cabled differently. They
//! say nothing where nodes with different hardware are routed. So after the first ring, each group of
//! ports that reach each other is tested against the other rails that it could belong to, and moves to
//! one that answers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::check::evidence::Evidence;
use crate::check::rails::{Rail, sort_rails};
use crate::check::shortcut::empty_if;
use crate::model::fabric::Network;
use crate::model::link::Link;
use crate::model::outcome::{TestError, TestOutcome};
use crate::model::port::Port;
use crate::model::port_ref::PortRef;

/// Miscabling is rare, and a step has few kinds of node. More stray groups than this mean a broken fabric.
const MAX_STRAYS: usize = 64;

/// Ports of one rail that passing tests connect, in node order. A rail's largest group is its core.
struct Group {
    rail: usize,
    ports: Vec<PortRef>,
}

/// A group that may be on the wrong rail.
struct Stray<'a> {
    group: &'a Group,
    /// The list is never empty, and starts with the core of the group's own rail unless the group is that core.
    candidates: Vec<Candidate<'a>>,
}

/// The core of a rail that a stray could join, with the link that tests whether it reaches that core.
struct Candidate<'a> {
    core: &'a Group,
    link: Link,
}

impl Stray<'_> {
    fn link_to_own_rail(&self) -> Option<Link> {
        let first = self.candidates.first()?;
        (first.core.rail == self.group.rail).then_some(first.link)
    }
}

struct Groups<'a> {
    evidence: &'a Evidence,
    /// The largest group comes first.
    all: Vec<Group>,
    /// The position in `all` of each rail's core.
    cores: BTreeMap<usize, usize>,
}

impl<'a> Groups<'a> {
    fn of(evidence: &'a Evidence) -> Self {
        let mut all = Vec::new();
        let mut seen = BTreeSet::new();
        for (rail, ports) in evidence.rails.iter().enumerate() {
            for &start in ports.iter().filter(|&&port| evidence.port(port).is_usable()) {
                let connected = connected_ports(evidence, start, &mut seen);
                if !connected.is_empty() {
                    all.push(Group { rail, ports: connected });
                }
            }
        }
        all.sort_by_key(|group| (Reverse(group.ports.len()), group.ports[0]));
        let mut cores = BTreeMap::new();
        for (position, group) in all.iter().enumerate() {
            cores.entry(group.rail).or_insert(position);
        }
        Self { evidence, all, cores }
    }

    fn first_port(&self, group: &Group) -> &'a Port {
        self.evidence.port(group.ports[0])
    }

    /// The core of the group's rail, unless the group is that core.
    fn own_core(&self, group: &Group) -> Option<&Group> {
        let core = &self.all[self.cores[&group.rail]];
        (core.ports[0] != group.ports[0]).then_some(core)
    }

    fn could_join(&self, group: &Group, core: &Group) -> bool {
        let network = self.first_port(group).network;
        let core_network = self.first_port(core).network;
        if core.rail == group.rail || core_network.map(Network::kind) != network.map(Network::kind) {
            return false;
        }
        let own_core = self.own_core(group);
        let shares_subnet_with_own_rail = own_core.is_some_and(|own| self.first_port(own).network == network);
        if shares_subnet_with_own_rail && core_network != network {
            return false;
        }
        // A group that is a core itself displaces no port, and moves only to fill a gap in another rail.
        let occupied = if own_core.is_some() { &core.ports } else { &self.evidence.rails[core.rail] };
        group.ports.iter().all(|port| occupied.binary_search_by_key(&port.node, |other| other.node).is_err())
    }

    /// A group joins only a core that comes before it in `all`, so two groups never swap rails.
    fn as_stray(&self, position: usize) -> Option<Stray<'_>> {
        let group = &self.all[position];
        let larger_cores = self.cores.values().filter(|&&core| core < position).map(|&core| &self.all[core]);
        let other_cores: Vec<_> = larger_cores.filter(|core| self.could_join(group, core)).collect();
        if other_cores.is_empty() {
            return None;
        }
        let candidates = self.own_core(group).into_iter().chain(other_cores).map(|core| {
            // Each stray tests a different port of the core, which spreads the connections.
            let to = core.ports[position % core.ports.len()];
            Candidate { core, link: Link { from: group.ports[0], to } }
        });
        Some(Stray { group, candidates: candidates.collect() })
    }

    fn strays(&self) -> Vec<Stray<'_>> {
        (0..self.all.len()).filter_map(|position| self.as_stray(position)).take(MAX_STRAYS).collect()
    }
}

/// The ports, not yet in `seen`, that passing tests connect to `start`.
fn connected_ports(evidence: &Evidence, start: PortRef, seen: &mut BTreeSet<PortRef>) -> Vec<PortRef> {
    let mut connected = Vec::new();
    let mut to_follow = vec![start];
    while let Some(port) = to_follow.pop() {
        if seen.insert(port) {
            connected.push(port);
            let passed = evidence.tests(port).filter(|test| test.passed());
            to_follow.extend(passed.map(|test| test.link.partner_of(port)));
        }
    }
    connected.sort();
    connected
}

/// The links from each stray group to each rail that it could join.
pub fn links(evidence: &Evidence) -> Vec<Link> {
    let has_no_gaps = evidence.rails.iter().all(|rail| rail.len() == evidence.nodes.len());
    empty_if(evidence.has_only_passes() && has_no_gaps, || {
        let groups = Groups::of(evidence);
        let candidates = groups.strays().into_iter().flat_map(|stray| stray.candidates);
        candidates.map(|candidate| candidate.link).collect()
    })
}

pub struct CorrectedRails {
    pub rails: Vec<Rail>,
    /// Ports that are cabled to a different rail than the same slot of other nodes.
    pub crossed: Vec<PortRef>,
}

/// Takes the outcomes of [`links`], and returns `None` if every port stays on its rail.
pub fn rematch(evidence: &Evidence, outcomes: &HashMap<Link, TestOutcome>) -> Option<CorrectedRails> {
    let passed = |link| outcomes.get(&link).is_some_and(Result::is_ok);
    let is_untested = |link| matches!(outcomes.get(&link), None | Some(Err(TestError::Untested(_))));
    let groups = Groups::of(evidence);
    let mut strays = groups.strays();
    // A group leaves its rail only if the test with that rail has a result.
    strays.retain(|stray| !stray.link_to_own_rail().is_some_and(is_untested));
    // Where every rail answers, groups that reach their own rail settle first, and the rest pair off in order.
    strays.sort_by_key(|stray| !stray.link_to_own_rail().is_some_and(passed));

    let mut assignment = RailAssignment::of(&evidence.rails);
    let mut crossed = Vec::new();
    let mut has_changed = false;
    for Stray { group, candidates } in strays {
        let mut reached =
            candidates.iter().filter(|candidate| passed(candidate.link)).map(|candidate| candidate.core);
        let Some(core) = reached.find(|core| assignment.has_room(core, group)) else { continue };
        for &port in &group.ports {
            assignment.settle(port, core.rail);
        }
        if core.rail != group.rail {
            has_changed = true;
            let slot = groups.first_port(group).slot();
            if groups.own_core(group).is_some_and(|own| groups.first_port(own).slot() == slot) {
                crossed.extend(&group.ports);
            }
        }
    }
    has_changed
        .then(|| CorrectedRails { rails: sort_rails(assignment.into_rails(), &evidence.nodes), crossed })
}

/// The rails while ports are moved between them.
struct RailAssignment {
    /// Each rail's port on each node.
    rails: Vec<BTreeMap<usize, PortRef>>,
    /// Each rail and node for which a stray has settled. No later stray may displace it.
    settled: BTreeSet<(usize, usize)>,
}

impl RailAssignment {
    fn of(rails: &[Rail]) -> Self {
        let by_node = |rail: &Rail| rail.iter().map(|&port| (port.node, port)).collect();
        Self { rails: rails.iter().map(by_node).collect(), settled: BTreeSet::new() }
    }

    fn is_on_rail(&self, port: PortRef, rail: usize) -> bool {
        self.rails[rail].get(&port.node) == Some(&port)
    }

    /// A core that has itself moved to another rail cannot be joined.
    fn has_room(&self, core: &Group, group: &Group) -> bool {
        self.is_on_rail(core.ports[0], core.rail)
            && group.ports.iter().all(|port| !self.settled.contains(&(core.rail, port.node)))
    }

    /// If the node has another port on `rail`, the two swap rails.
    fn settle(&mut self, port: PortRef, rail: usize) {
        self.settled.insert((rail, port.node));
        let Some(old_rail) = (0..self.rails.len()).find(|&old| self.is_on_rail(port, old)) else { return };
        self.rails[old_rail].remove(&port.node);
        if let Some(displaced) = self.rails[rail].insert(port.node, port) {
            self.rails[old_rail].insert(port.node, displaced);
        }
    }

    fn into_rails(self) -> Vec<Rail> {
        self.rails.into_iter().map(|rail| rail.into_values().collect()).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::fixtures::{PASS, SILENCE, cluster, dead, examine, flatten, shape, subnet, summary};
    use crate::model::link::Link;
    use crate::model::node::Node;
    use crate::model::outcome::TestOutcome;
    use crate::model::port_ref::PortRef;

    /// A fabric of separate rails. `cabling` has a string for each node, with the rail of each port as a digit.
    fn rail_only(cabling: &[&str]) -> impl Fn(Link) -> TestOutcome {
        let rail = |port_ref: PortRef| cabling[port_ref.node].as_bytes()[port_ref.port];
        move |link| if rail(link.from) == rail(link.to) { PASS } else { SILENCE }
    }

    /// Gives each port a subnet of its own. From the node `second_kind` on, the ports are in other slots.
    fn routed(mut nodes: Vec<Node>, second_kind: usize) -> Vec<Node> {
        for (number, port) in (0..).zip(nodes.iter_mut().flat_map(|node| &mut node.ports)) {
            port.network = subnet(number);
        }
        for port in nodes[second_kind..].iter_mut().flat_map(|node| &mut node.ports) {
            port.pci = port.pci.as_ref().map(|pci| pci.replace("0000:", "0001:"));
        }
        nodes
    }

    #[test]
    fn swapped_cables_in_one_subnet_are_followed_and_pointed_out() {
        for cabling in [&["012", "102"][..], &["012", "102", "012"], &["012", "120", "012", "012", "012"]] {
            let evidence = examine(flatten(cluster(cabling.len(), 3)), rail_only(cabling));
            let on_rail = |rail: &Vec<PortRef>| {
                rail.iter().map(|port_ref| cabling[port_ref.node].as_bytes()[port_ref.port]).collect()
            };
            let rails: Vec<Vec<u8>> = evidence.rails.iter().map(on_rail).collect();
            assert_eq!(rails, [b'0', b'1', b'2'].map(|rail| vec![rail; cabling.len()]));
            let found = summary(&evidence);
            assert!(
                found.len() >= 2
                    && found.iter().all(|line| line.starts_with("n2/") && line.contains("RailCrossed Warn")),
                "{found:?}"
            );
        }
    }

    #[test]
    fn routed_nodes_of_two_kinds_are_joined_by_what_they_reach() {
        for (cabling, second_kind, expected) in
            [(&["01", "10"][..], 1, ["01", "10"]), (&["01", "01", "10", "10"], 2, ["0011", "1100"])]
        {
            let evidence = examine(routed(cluster(cabling.len(), 2), second_kind), rail_only(cabling));
            assert_eq!(shape(&evidence.nodes, &evidence.rails), expected);
            assert_eq!(summary(&evidence), [""; 0]);
        }
    }

    #[test]
    fn nodes_of_two_kinds_on_a_full_fabric_pair_off_in_order() {
        let evidence = examine(routed(cluster(5, 3), 3), dead(&[]));
        assert_eq!(shape(&evidence.nodes, &evidence.rails), ["00000", "11111", "22222"]);
    }

    #[test]
    fn a_port_between_two_dead_ones_stays_on_its_rail() {
        let evidence = examine(flatten(cluster(8, 2)), dead(&[(0, 1), (2, 1), (1, 0)]));
        assert_eq!(shape(&evidence.nodes, &evidence.rails), ["00000000", "11111111"]);
    }

    #[test]
    fn a_healthy_step_or_one_dead_port_needs_no_rematch() {
        for broken in [&[][..], &[(1, 1)]] {
            assert!(!examine(flatten(cluster(3, 2)), dead(broken)).rematched);
        }
    }
}
