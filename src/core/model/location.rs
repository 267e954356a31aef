//! Where Slurm's topologies put a node.
//!
//! A site may give each partition a topology of its own, but a node's cables are the same in all its partitions. So
//! every topology counts, and a job's user cannot choose a weaker one by choosing a partition.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::wording::{host_list, printable, shortened};

/// This leaves room for the rest of a drain reason.
const MAX_NAMES_CHARS: usize = 40;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[strum(serialize_all = "lowercase")]
pub enum UnitKind {
    /// A leaf of `topology/tree`.
    Switch,
    /// A base block of `topology/block`, a ring or a torus. It may span several leaf switches.
    Block,
}

/// Nodes that one fault can cut off from all others.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Unit {
    pub kind: UnitKind,
    /// The position of its topology among the cluster's, where the default is 0. Two of them may use the same names.
    pub topology: usize,
    pub name: String,
}

/// Every unit that a node is in. Two nodes are neighbours if their locations are equal, as all are with no topology.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location(Vec<Unit>);

impl Location {
    /// The location of a node that only the default topology has.
    pub fn within(kind: UnitKind, name: &str) -> Self {
        Self(vec![Unit { kind, topology: 0, name: name.into() }])
    }

    pub fn units(&self) -> &[Unit] {
        &self.0
    }

    /// The names of the units of this kind, as a host list.
    pub fn names_of(&self, kind: UnitKind) -> Option<String> {
        let names = self.0.iter().filter(|unit| unit.kind == kind).map(|unit| unit.name.as_str());
        Some(printable(&host_list(names))).filter(|names| !names.is_empty())
    }

    pub fn is_known(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether one switch or uplink could fail nodes at both locations.
    pub fn overlaps(&self, other: &Self) -> bool {
        self == other || self.0.iter().any(|unit| other.0.contains(unit))
    }

    /// Only then does a neighbour whose rail works rule out the node's switch. A block's uplink is all that a
    /// neighbour in the block rules out.
    pub fn has_switch(&self) -> bool {
        self.0.iter().any(|unit| unit.kind == UnitKind::Switch)
    }
}

impl FromIterator<Unit> for Location {
    fn from_iter<Units: IntoIterator<Item = Unit>>(units: Units) -> Self {
        let mut units: Vec<_> = units.into_iter().collect();
        units.sort();
        units.dedup();
        Self(units)
    }
}

/// Prints `switch leaf[0-7] and block b1`, or `switch` for a node that is in no topology.
impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |units: &[Unit]| {
            let names = host_list(units.iter().map(|unit| unit.name.as_str()));
            format!("{} {}", units[0].kind, shortened(&printable(&names), MAX_NAMES_CHARS))
        };
        let kinds: Vec<_> = self.0.chunk_by(|one, other| one.kind == other.kind).map(describe).collect();
        if kinds.is_empty() {
            write!(out, "{}", UnitKind::Switch)
        } else {
            out.write_str(&kinds.join(" and "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::UnitKind::*;
    use super::*;

    fn at(units: &[(UnitKind, usize, &str)]) -> Location {
        units.iter().map(|&(kind, topology, name)| Unit { kind, topology, name: name.into() }).collect()
    }

    #[test]
    fn neighbours_share_every_unit_of_every_topology() {
        let own = at(&[(Switch, 0, "a"), (Block, 1, "b")]);
        assert_eq!(own, at(&[(Block, 1, "b"), (Switch, 0, "a")]));
        assert_ne!(own, at(&[(Switch, 0, "a"), (Block, 1, "c")]));
        assert_ne!(at(&[(Switch, 0, "a")]), at(&[(Switch, 1, "a")]));
    }

    #[test]
    fn a_location_is_told_by_its_names() {
        let own = at(&[(Block, 1, "b1"), (Switch, 0, "ib.1"), (Switch, 0, "ib.2")]);
        assert_eq!([own.to_string(), at(&[]).to_string()], ["switch ib.[1-2] and block b1", "switch"]);
    }
}
