//! Correcting the rails by what reaches what.
//!
//! Subnets and slots mislead where separate rails share a subnet and nodes are cabled differently, and
//! say nothing where unlike nodes are routed. So after the first ring, each group of ports that reach
//! each other is tried against the other rails that it could belong to, and moves to one that answers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::check::evidence::Evidence;
use crate::check::rails::{Rail, in_order};
use crate::check::shortcut::empty_if;
use crate::model::fabric::Network;
use crate::model::link::Link;
use crate::model::outcome::{TestError, TestOutcome};
use crate::model::port_ref::PortRef;

/// Miscabling is rare, and unlike nodes come in a few kinds. More groups than this mean a broken fabric.
const MAX_STRAYS: usize = 64;

/// Ports of one rail that are joined by passes, in node order.
struct Group {
    rail: usize,
    seats: Vec<PortRef>,
}

struct Groups<'a> {
    evidence: &'a Evidence,
    /// Largest first, so each rail's first is its core.
    all: Vec<Group>,
    cores: BTreeMap<usize, usize>,
}

impl<'a> Groups<'a> {
    fn of(evidence: &'a Evidence) -> Self {
        let (mut all, mut seen) = (Vec::new(), BTreeSet::new());
        for (rail, seats) in evidence.rails.iter().enumerate() {
            for &start in seats.iter().filter(|&&seat| evidence.port(seat).usable()) {
                let (mut seats, mut open) = (Vec::new(), vec![start]);
                while let Some(seat) = open.pop() {
                    if seen.insert(seat) {
                        seats.push(seat);
                        let passed = evidence.tests(seat).filter(|test| test.outcome.is_ok());
                        open.extend(passed.map(|test| test.link.partner_of(seat)));
                    }
                }
                seats.sort();
                all.extend((!seats.is_empty()).then_some(Group { rail, seats }));
            }
        }
        all.sort_by_key(|group| (Reverse(group.seats.len()), group.seats[0]));
        let cores = all.iter().enumerate().rev().map(|(index, group)| (group.rail, index)).collect();
        Self { evidence, all, cores }
    }

    /// The cores that a group could join, that of its own rail first. Empty if there is no other.
    fn candidates(&self, index: usize) -> Vec<&Group> {
        let group = &self.all[index];
        let network = |group: &Group| self.evidence.port(group.seats[0]).network;
        let kind = |group: &Group| network(group).map(Network::kind);
        let home = Some(self.cores[&group.rail]).filter(|&core| core != index).map(|core| &self.all[core]);
        let subnet_decides = home.is_some_and(|home| network(home) == network(group));
        let could_join = |core: &&Group| {
            // A core is at home already, and moves only to fill a gap.
            let taken = if home.is_some() { &core.seats } else { &self.evidence.rails[core.rail] };
            let on_node = |seat: &PortRef| taken.binary_search_by_key(&seat.node, |it| it.node).is_ok();
            core.rail != group.rail
                && kind(core) == kind(group)
                && (!subnet_decides || network(core) == network(group))
                && !group.seats.iter().any(on_node)
        };
        let larger = self.cores.values().filter(|&&core| core < index).map(|&core| &self.all[core]);
        let others: Vec<_> = larger.filter(could_join).collect();
        if others.is_empty() { others } else { home.into_iter().chain(others).collect() }
    }

    /// Each group that may be misplaced, with a link to each core that it could join.
    fn questions(&self) -> Vec<(&Group, Vec<(&Group, Link)>)> {
        let ask = |(index, group): (usize, &'_ Group)| {
            let from = group.seats[0];
            let link = |core: &Group| Link { from, to: core.seats[index % core.seats.len()] };
            self.candidates(index).into_iter().map(|core| (core, link(core))).collect::<Vec<_>>()
        };
        let questions = self.all.iter().enumerate().map(|entry| (entry.1, ask(entry)));
        questions.filter(|question| !question.1.is_empty()).take(MAX_STRAYS).collect()
    }
}

pub fn links(evidence: &Evidence) -> Vec<Link> {
    let has_no_gaps = evidence.rails.iter().all(|rail| rail.len() == evidence.nodes.len());
    empty_if(evidence.has_only_passes() && has_no_gaps, || {
        let groups = Groups::of(evidence);
        groups.questions().into_iter().flat_map(|question| question.1).map(|entry| entry.1).collect()
    })
}

pub struct Rematch {
    pub rails: Vec<Rail>,
    /// Ports that are on another rail than the same slot of other nodes.
    pub crossed: Vec<PortRef>,
}

/// From the outcomes of [`links`]; `None` if every port stays where it is.
pub fn rematch(evidence: &Evidence, outcomes: &HashMap<Link, TestOutcome>) -> Option<Rematch> {
    let groups = Groups::of(evidence);
    let by_node = |rail: &Rail| rail.iter().map(|&seat| (seat.node, seat)).collect();
    let mut rails: Vec<BTreeMap<usize, PortRef>> = evidence.rails.iter().map(by_node).collect();
    let (mut taken, mut crossed, mut changed) = (BTreeSet::new(), Vec::new(), false);
    let mut questions = groups.questions();
    // Where every rail answers, those that are at home settle first, and the rest pair off in order.
    let answers = |entry: &(&Group, Link)| outcomes.get(&entry.1).is_some_and(Result::is_ok);
    let is_open = |(group, asked): &(&Group, Vec<(&Group, Link)>)| {
        asked[0].0.rail == group.rail
            && matches!(outcomes.get(&asked[0].1), None | Some(Err(TestError::Untested(_))))
    };
    // A group leaves its rail only on that rail's answer.
    questions.retain(|question| !is_open(question));
    questions.sort_by_key(|(group, asked)| !(asked[0].0.rail == group.rail && answers(&asked[0])));
    for (group, asked) in questions {
        let is_free = |core: &Group| {
            rails[core.rail].get(&core.seats[0].node) == Some(&core.seats[0])
                && group.seats.iter().all(|seat| !taken.contains(&(core.rail, seat.node)))
        };
        let Some((core, _)) = asked.iter().find(|entry| answers(entry) && is_free(entry.0)) else { continue };
        for &seat in &group.seats {
            taken.insert((core.rail, seat.node));
            let Some(from) = rails.iter().position(|rail| rail.get(&seat.node) == Some(&seat)) else {
                continue;
            };
            rails[from].remove(&seat.node);
            // Whichever port it displaces takes its old place.
            let displaced = rails[core.rail].insert(seat.node, seat);
            rails[from].extend(displaced.map(|other| (other.node, other)));
        }
        changed |= core.rail != group.rail;
        let home = &groups.all[groups.cores[&group.rail]];
        let slot = |group: &Group| evidence.port(group.seats[0]).slot();
        if core.rail != group.rail && home.seats != group.seats && slot(home) == slot(group) {
            crossed.extend(&group.seats);
        }
    }
    let rails = rails.into_iter().map(|rail| rail.into_values().collect()).collect();
    changed.then(|| Rematch { rails: in_order(rails, &evidence.nodes), crossed })
}

#[cfg(test)]
mod tests {
    use crate::fixtures::{PASS, SILENCE, cluster, dead, examine, flatten, shape, subnet, summary};
    use crate::model::link::Link;
    use crate::model::node::Node;
    use crate::model::outcome::TestOutcome;
    use crate::model::port_ref::PortRef;

    /// Separate rails. `cabling` gives each node's ports' rails, as digits.
    fn rail_only(cabling: &[&str]) -> impl Fn(Link) -> TestOutcome {
        let rail = |seat: PortRef| cabling[seat.node].as_bytes()[seat.port];
        move |link| if rail(link.from) == rail(link.to) { PASS } else { SILENCE }
    }

    /// Each port on a subnet of its own, and from the node `second_kind` on, in other slots.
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
            let on_rail =
                |rail: &Vec<PortRef>| rail.iter().map(|it| cabling[it.node].as_bytes()[it.port]).collect();
            let rails: Vec<Vec<u8>> = evidence.rails.iter().map(on_rail).collect();
            assert_eq!(rails, [b'0', b'1', b'2'].map(|rail| vec![rail; cabling.len()]));
            let found = summary(&evidence);
            assert!(
                found.len() >= 2
                    && found.iter().all(|it| it.starts_with("n2/") && it.contains("RailCrossed Warn")),
                "{found:?}"
            );
        }
    }

    #[test]
    fn unlike_routed_nodes_are_joined_by_what_they_reach() {
        for (cabling, second_kind, expected) in
            [(&["01", "10"][..], 1, ["01", "10"]), (&["01", "01", "10", "10"], 2, ["0011", "1100"])]
        {
            let evidence = examine(routed(cluster(cabling.len(), 2), second_kind), rail_only(cabling));
            assert_eq!(shape(&evidence.nodes, &evidence.rails), expected);
            assert_eq!(summary(&evidence), [""; 0]);
        }
    }

    #[test]
    fn unlike_nodes_on_a_full_fabric_pair_off_in_order() {
        let evidence = examine(routed(cluster(5, 3), 3), dead(&[]));
        assert_eq!(shape(&evidence.nodes, &evidence.rails), ["00000", "11111", "22222"]);
    }

    #[test]
    fn a_port_between_two_dead_ones_stays_on_its_rail() {
        let evidence = examine(flatten(cluster(8, 2)), dead(&[(0, 1), (2, 1), (1, 0)]));
        assert_eq!(shape(&evidence.nodes, &evidence.rails), ["00000000", "11111111"]);
    }

    #[test]
    fn a_healthy_step_or_one_dead_port_asks_nothing() {
        for broken in [&[][..], &[(1, 1)]] {
            assert!(!examine(flatten(cluster(3, 2)), dead(broken)).rematched);
        }
    }
}
