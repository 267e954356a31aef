//! The switches and blocks of all of a cluster's topologies in Slurm.

use fabric_check_contract::config::HostList;

use super::location::{Location, Unit, UnitKind};

#[derive(Clone, Debug, Default)]
pub struct SlurmTopology {
    /// The default comes first. Slurm before 25.05 has one topology, with no name.
    pub names: Vec<String>,
    pub units: Vec<(Unit, HostList)>,
}

impl SlurmTopology {
    pub fn locate(&self, node: &str) -> Location {
        self.units.iter().filter(|(_, nodes)| nodes.contains(node)).map(|(unit, _)| unit.clone()).collect()
    }

    /// The blocks that bind a job in a partition with this topology, where `None` is the default. Slurm refuses a job
    /// that spans two of them and would fit in one.
    pub fn blocks_of(&self, name: Option<&str>) -> Self {
        let topology = self.names.iter().position(|known| Some(known.as_str()) == name).unwrap_or(0);
        let is_block =
            |(unit, _): &&(Unit, HostList)| unit.kind == UnitKind::Block && unit.topology == topology;
        Self { names: self.names.clone(), units: self.units.iter().filter(is_block).cloned().collect() }
    }

    /// Sorts the items by their nodes' locations, and otherwise keeps their order.
    pub fn group<T>(&self, items: impl IntoIterator<Item = T>, node: impl Fn(&T) -> &str) -> Vec<Vec<T>> {
        let mut groups: Vec<(Location, Vec<T>)> = Vec::new();
        for item in items {
            let location = self.locate(node(&item));
            match groups.iter_mut().find(|(known, _)| *known == location) {
                Some((_, group)) => group.push(item),
                None => groups.push((location, vec![item])),
            }
        }
        groups.into_iter().map(|(_, group)| group).collect()
    }

    /// One block for each host list.
    #[cfg(test)]
    pub fn of_blocks(lists: &[&str]) -> Self {
        let block = |list: &&str| {
            (Unit { kind: UnitKind::Block, topology: 0, name: (*list).into() }, list.parse().unwrap())
        };
        Self { names: Vec::new(), units: lists.iter().map(block).collect() }
    }
}
