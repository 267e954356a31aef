//! Which leaf switch each port is under.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::mark::Mark;
use super::overview::{Cell, NodeView, Overview};
use crate::model::cable::Cable;
use crate::wording::natural_order;

/// The variants are in the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place<'a> {
    /// The switch at the other end of the port's cable, by its ID. Unmanaged switches all give the same name.
    Recorded(&'a str),
    SlurmLeaf(&'a str),
    SlurmBlock(&'a str),
    Unknown,
}

impl<'a> Place<'a> {
    pub fn of(node: &NodeView<'a>, cable: Option<&'a Cable>) -> Self {
        let recorded = cable.and_then(|cable| cable.switch_id.as_deref().or(cable.switch.as_deref()));
        let in_slurm = node.leaf.map(Self::SlurmLeaf).or(node.block.map(Self::SlurmBlock));
        recorded.map(Self::Recorded).or(in_slurm).unwrap_or(Self::Unknown)
    }
}

pub struct Leaf<'a> {
    pub place: Place<'a>,
    /// No other recorded switch has this name.
    pub name: String,
    pub members: Vec<Member<'a>>,
    /// The rails on which the check has put a dead path at this leaf.
    pub dead_uplinks: BTreeSet<usize>,
}

/// A node, with those of its ports that are under one leaf.
pub struct Member<'a> {
    pub node: &'a NodeView<'a>,
    pub ports: Vec<(usize, &'a Cell<'a>)>,
}

impl Member<'_> {
    pub fn worst(&self) -> Mark {
        self.ports.iter().map(|(_, cell)| cell.mark).min().unwrap_or(self.node.mark(None))
    }
}

impl Leaf<'_> {
    /// The other ends of a dead path's flows may be under any leaf, and put no fault on it.
    pub fn worst(&self) -> Mark {
        let of_ports = self.members.iter().flat_map(|member| &member.ports).map(|(_, cell)| cell.mark);
        let own =
            of_ports.chain(self.members.iter().map(Member::worst)).filter(|&mark| mark != Mark::DeadPath);
        own.chain(self.dead_uplinks.first().map(|_| Mark::DeadPath)).min().unwrap_or(Mark::Pass)
    }

    pub fn rails(&self) -> BTreeSet<usize> {
        self.members.iter().flat_map(|member| &member.ports).map(|&(rail, _)| rail).collect()
    }
}

/// The leaves with the worst faults come first.
pub fn leaves<'a>(overview: &'a Overview<'a>) -> Vec<Leaf<'a>> {
    let mut members_by_place: BTreeMap<Place<'_>, Vec<Member<'_>>> = BTreeMap::new();
    for node in &overview.nodes {
        let mut ports_by_place: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (rail, cell) in node.rails() {
            ports_by_place.entry(Place::of(node, cell.cable)).or_default().push((rail, cell));
        }
        if ports_by_place.is_empty() {
            ports_by_place.insert(Place::of(node, None), Vec::new());
        }
        for (place, ports) in ports_by_place {
            members_by_place.entry(place).or_default().push(Member { node, ports });
        }
    }
    let at_dead_uplinks = ports_at_dead_uplinks(overview);
    let mut leaves = Vec::new();
    for (place, members) in members_by_place {
        let ports = members.iter().flat_map(|member| {
            member.ports.iter().map(|&(rail, cell)| (cell.source, member.node.name, rail))
        });
        let dead_uplinks =
            ports.filter(|port| at_dead_uplinks.contains(port)).map(|(.., rail)| rail).collect();
        leaves.push(Leaf { place, name: name_of(place, &members).into(), members, dead_uplinks });
    }
    tell_namesakes_apart(&mut leaves);
    leaves.sort_by(|one, other| natural_order(&one.name).cmp(&natural_order(&other.name)));
    leaves.sort_by_cached_key(|leaf| leaf.worst().min(Mark::HostOnly));
    leaves
}

fn name_of<'a>(place: Place<'a>, members: &[Member<'a>]) -> &'a str {
    match place {
        Place::Recorded(id) => {
            let cables = members.iter().flat_map(|member| &member.ports).filter_map(|(_, cell)| cell.cable);
            cables.max_by_key(|cable| cable.last_seen).and_then(Cable::switch_name).unwrap_or(id)
        }
        Place::SlurmLeaf(name) | Place::SlurmBlock(name) => name,
        Place::Unknown => "switch unknown",
    }
}

fn tell_namesakes_apart(leaves: &mut [Leaf<'_>]) {
    let mut counts: HashMap<String, usize> = HashMap::new();
    for leaf in leaves.iter().filter(|leaf| matches!(leaf.place, Place::Recorded(_))) {
        *counts.entry(leaf.name.clone()).or_default() += 1;
    }
    for leaf in leaves {
        if let Place::Recorded(id) = leaf.place
            && counts[&leaf.name] > 1
        {
            leaf.name = format!("{} ({id})", leaf.name);
        }
    }
}

/// The ends of dead flows that are under a leaf which those flows share, as report, node and rail. If they share none,
/// the fault could be at either end of each.
fn ports_at_dead_uplinks<'a>(overview: &Overview<'a>) -> BTreeSet<(usize, &'a str, usize)> {
    let mut ports = BTreeSet::new();
    for (index, paths) in overview.dead_paths() {
        let ends = paths.dead_flows.iter().flat_map(|flow| [&flow.from, &flow.to]);
        let blamed = ends.filter(|end| {
            paths.dead_at.is_empty() || end.leaf.as_ref().is_some_and(|leaf| paths.dead_at.contains(leaf))
        });
        ports.extend(blamed.map(|end| (index, end.node.as_str(), paths.rail)));
    }
    ports
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::step_report::Report;
    use crate::report::test_support::{cabled, dead_path, with_links_down};

    /// Each leaf as its name and its ports, with `!` for a dead uplink.
    fn drawn(report: &Report) -> Vec<String> {
        let overview = Overview::of_one(report);
        let line = |leaf: &Leaf<'_>| {
            let ports = leaf.members.iter().flat_map(|member| {
                member.ports.iter().map(|(rail, _)| format!(" {}/{rail}", member.node.name))
            });
            format!("{}{}:{}", leaf.name, "!".repeat(leaf.dead_uplinks.len()), ports.collect::<String>())
        };
        leaves(&overview).iter().map(line).collect()
    }

    #[test]
    fn a_port_is_under_its_recorded_switch_or_else_where_slurm_puts_its_node() {
        let mut report = cabled(with_links_down(4, 2, &[]), 4);
        for node in &mut report.nodes[..3] {
            node.block = Some("block".into());
        }
        for node in &mut report.nodes[..2] {
            node.leaf = Some("leaf".into());
        }
        report.nodes[1].rails[1].cable = Some(Cable { serial: Some("MT1".into()), ..Cable::default() });
        report.nodes[2..].iter_mut().flat_map(|node| &mut node.rails).for_each(|port| port.cable = None);
        assert_eq!(
            drawn(&report),
            [
                "block: n3/0 n3/1",
                "leaf: n2/1",
                "r0-leaf0: n1/0 n2/0",
                "r1-leaf0: n1/1",
                "switch unknown: n4/0 n4/1"
            ]
        );
    }

    #[test]
    fn switches_with_one_name_are_told_apart() {
        let mut report = cabled(with_links_down(2, 1, &[]), 1);
        report
            .nodes
            .iter_mut()
            .for_each(|node| node.rails[0].cable.as_mut().unwrap().switch = Some("QM9790".into()));
        assert_eq!(drawn(&report), ["QM9790 (0x0000): n1/0", "QM9790 (0x0001): n2/0"]);
    }

    #[test]
    fn faults_come_first_and_a_dead_path_is_at_the_leaf_that_its_flows_share() {
        let mut report = cabled(with_links_down(4, 2, &[(3, 1)]), 2);
        report.paths = vec![dead_path()];
        assert_eq!(
            drawn(&report),
            ["r1-leaf1: n3/1 n4/1", "r0-leaf0!: n1/0 n2/0", "r0-leaf1: n3/0 n4/0", "r1-leaf0: n1/1 n2/1"]
        );
        report.paths[0].dead_at.clear();
        assert_eq!(drawn(&report)[1..3], ["r0-leaf0!: n1/0 n2/0", "r0-leaf1!: n3/0 n4/0"]);
    }
}
