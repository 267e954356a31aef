//! Maps for what a large step has tens of thousands of. Trees and hashes would take several times the
//! memory, and most of the time.

use serde::{Deserialize, Serialize};

use crate::model::port_ref::{PortMemory, WorkerId};

/// A value for some of one node's stations, which are few enough to search in turn.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ByWorker<T>(Vec<(WorkerId, T)>);

impl<T> Default for ByWorker<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// The stations must differ.
impl<T> FromIterator<(WorkerId, T)> for ByWorker<T> {
    fn from_iter<I: IntoIterator<Item = (WorkerId, T)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<T> ByWorker<T> {
    pub fn get(&self, station: WorkerId) -> Option<&T> {
        self.0.iter().find(|entry| entry.0 == station).map(|entry| &entry.1)
    }

    pub fn get_or(&mut self, station: WorkerId, new: impl FnOnce() -> T) -> &mut T {
        let index = self.0.iter().position(|entry| entry.0 == station).unwrap_or_else(|| {
            self.0.push((station, new()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }

    pub fn insert(&mut self, station: WorkerId, value: T) {
        match self.0.iter_mut().find(|entry| entry.0 == station) {
            Some(entry) => entry.1 = value,
            None => self.0.push((station, value)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(WorkerId, T)> {
        self.0.iter()
    }
}

#[derive(Debug)]
pub struct ByPortMemory<T>(Vec<ByWorker<T>>);

impl<T> Default for ByPortMemory<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByPortMemory<T> {
    fn of_node(&mut self, place: PortMemory) -> &mut ByWorker<T> {
        self.0.resize_with(self.0.len().max(place.port_ref.node + 1), ByWorker::default);
        &mut self.0[place.port_ref.node]
    }

    pub fn get(&self, place: &PortMemory) -> Option<&T> {
        self.0.get(place.port_ref.node)?.get(place.worker_id())
    }

    pub fn get_or(&mut self, place: PortMemory, new: impl FnOnce() -> T) -> &mut T {
        self.of_node(place).get_or(place.worker_id(), new)
    }

    pub fn insert(&mut self, place: PortMemory, value: T) {
        self.of_node(place).insert(place.worker_id(), value);
    }

    pub fn iter(&self) -> impl Iterator<Item = (PortMemory, &T)> {
        let nodes = self.0.iter().enumerate();
        nodes.flat_map(|(node, own)| {
            own.iter().map(move |(station, value)| (PortMemory::at(node, *station), value))
        })
    }

    #[cfg(test)]
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flat_map(|own| &mut own.0).map(|entry| &mut entry.1)
    }
}
