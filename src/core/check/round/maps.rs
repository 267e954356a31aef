//! Compact maps keyed by worker. A large step has tens of thousands of workers, and trees or hash tables would take
//! several times the memory and most of the time.

use serde::{Deserialize, Serialize};

use crate::model::port_ref::{PortMemory, WorkerId};

/// A value for some of one node's workers, which are few enough for a linear search.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ByWorker<T>(Vec<(WorkerId, T)>);

impl<T> Default for ByWorker<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// No worker may come twice.
impl<T> FromIterator<(WorkerId, T)> for ByWorker<T> {
    fn from_iter<I: IntoIterator<Item = (WorkerId, T)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<T> ByWorker<T> {
    fn index_of(&self, worker: WorkerId) -> Option<usize> {
        self.0.iter().position(|(key, _)| *key == worker)
    }

    pub fn get(&self, worker: WorkerId) -> Option<&T> {
        self.0.iter().find(|(key, _)| *key == worker).map(|(_, value)| value)
    }

    pub fn get_or(&mut self, worker: WorkerId, new: impl FnOnce() -> T) -> &mut T {
        let index = self.index_of(worker).unwrap_or_else(|| {
            self.0.push((worker, new()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }

    pub fn insert(&mut self, worker: WorkerId, value: T) {
        match self.index_of(worker) {
            Some(index) => self.0[index] = (worker, value),
            None => self.0.push((worker, value)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &(WorkerId, T)> {
        self.0.iter()
    }
}

/// A value for some of the workers of all nodes.
#[derive(Debug)]
pub struct ByPortMemory<T>(Vec<ByWorker<T>>);

impl<T> Default for ByPortMemory<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByPortMemory<T> {
    fn of_node(&mut self, node: usize) -> &mut ByWorker<T> {
        self.0.resize_with(self.0.len().max(node + 1), ByWorker::default);
        &mut self.0[node]
    }

    pub fn get(&self, key: &PortMemory) -> Option<&T> {
        self.0.get(key.port_ref.node)?.get(key.worker_id())
    }

    pub fn get_or(&mut self, key: PortMemory, new: impl FnOnce() -> T) -> &mut T {
        self.of_node(key.port_ref.node).get_or(key.worker_id(), new)
    }

    pub fn insert(&mut self, key: PortMemory, value: T) {
        self.of_node(key.port_ref.node).insert(key.worker_id(), value);
    }

    pub fn iter(&self) -> impl Iterator<Item = (PortMemory, &T)> {
        self.0.iter().enumerate().flat_map(|(node, workers)| {
            workers.iter().map(move |(worker, value)| (PortMemory::at(node, *worker), value))
        })
    }

    #[cfg(test)]
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flat_map(|workers| &mut workers.0).map(|(_, value)| value)
    }
}
