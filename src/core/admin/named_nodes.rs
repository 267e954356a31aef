//! The nodes of a survey that is given a host list: the partition to ask for each in, and why one cannot be had.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::availability::{SinfoNode, SlurmState};
use crate::wording::host_list;

/// The nodes that are checked in one partition.
#[derive(Debug, PartialEq)]
pub struct Share {
    pub partition: String,
    pub nodes: Vec<String>,
}

pub struct Partitions {
    /// A small job can start in these.
    pub open: Vec<String>,
    /// These are neither hidden nor closed to the user's groups. The default comes first.
    pub shown: Vec<String>,
}

impl Partitions {
    /// Puts each node in one of its partitions, and as many as possible in the same.
    pub fn share_out(&self, nodes: &[SinfoNode]) -> Vec<Share> {
        let mut nodes_by_partition: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
        for node in nodes {
            nodes_by_partition.entry(&node.partition).or_default().push(&node.name);
        }
        let mut shares = Vec::new();
        while let Some((&partition, nodes)) = nodes_by_partition.iter().min_by_key(|&(&partition, nodes)| {
            let position = self.shown.iter().position(|shown| shown == partition);
            (
                nodes.len() < 2,
                !self.open.contains(partition),
                position.is_none(),
                Reverse(nodes.len()),
                position,
            )
        }) {
            shares.push(Share {
                partition: partition.clone(),
                nodes: nodes.iter().copied().cloned().collect(),
            });
            let placed: BTreeSet<_> = nodes.iter().copied().collect();
            nodes_by_partition.retain(|_, nodes| {
                nodes.retain(|node| !placed.contains(node));
                !nodes.is_empty()
            });
        }
        shares
    }
}

/// The host list of those `names` that are not among `nodes`, if there are any.
pub fn absent(names: &[String], nodes: &[SinfoNode]) -> Option<String> {
    let present: BTreeSet<_> = nodes.iter().map(|node| &node.name).collect();
    let absent = names.iter().filter(|name| !present.contains(name));
    Some(host_list(absent.map(String::as_str))).filter(|list| !list.is_empty())
}

pub fn why_not_idle(state: &SlurmState) -> String {
    let word = state.to_string();
    let remedy = if word.starts_with("drain") {
        "`sinfo -R` says why, and `fabric-check recheck` tests a node that a check has drained"
    } else if state.has_jobs() || *state == SlurmState::Planned {
        "survey it when it has no job"
    } else if matches!(state, SlurmState::Reserved | SlurmState::Maint) {
        "give its reservation, as in `-- --reservation=NAME`"
    } else {
        "survey it when sinfo shows it as idle"
    };
    format!("it is {word}, not idle; {remedy}")
}

/// Nodes in the same state share a line.
pub fn not_idle_lines(nodes: &[(String, SlurmState)]) -> Vec<String> {
    let mut names_by_cause: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (name, state) in nodes {
        names_by_cause.entry(why_not_idle(state)).or_default().push(name);
    }
    names_by_cause
        .into_iter()
        .map(|(cause, names)| format!("{}: not checked: {cause}", host_list(names)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is a partition and its nodes.
    fn share_out(lines: &[&str], open: &str, shown: &str) -> Vec<String> {
        let mut nodes = Vec::new();
        for (partition, names) in lines.iter().filter_map(|line| line.split_once(' ')) {
            let node = |name: &str| SinfoNode {
                name: name.into(),
                partition: partition.into(),
                state: SlurmState::Idle,
            };
            nodes.extend(names.split(' ').map(node));
        }
        let [open, shown] = [open, shown].map(|names| names.split(' ').map(String::from).collect());
        let shares = Partitions { open, shown }.share_out(&nodes);
        shares.iter().map(|share| format!("{} {}", share.partition, share.nodes.join(" "))).collect()
    }

    #[test]
    fn nodes_go_to_the_open_and_shown_partition_that_has_most_of_them() {
        let all = ["a n1 n2 n3 n4", "b n1 n2 n3 n4", "c n1 n2", "d n3 n4"];
        assert_eq!(share_out(&all, "a b c d", "c b a d"), ["b n1 n2 n3 n4"]);
        assert_eq!(share_out(&all, "a c d", "c b a d"), ["a n1 n2 n3 n4"]);
        assert_eq!(share_out(&all, "a b c d", "c d"), ["c n1 n2", "d n3 n4"]);
        assert_eq!(share_out(&all, "a b c d", "c"), ["c n1 n2", "a n3 n4"]);
        assert_eq!(share_out(&["a n1", "hidden n1 n2"], "a hidden", "a"), ["hidden n1 n2"]);
    }

    #[test]
    fn each_state_has_its_own_remedy() {
        for (state, remedy) in [
            ("drained*", "fabric-check recheck"),
            ("draining", "sinfo -R"),
            ("mixed", "has no job"),
            ("maint", "--reservation=NAME"),
            ("down*", "shows it as idle"),
        ] {
            let why = why_not_idle(&state.into());
            assert!(why.starts_with(&format!("it is {state}, not idle; ")) && why.contains(remedy), "{why}");
        }
    }
}
