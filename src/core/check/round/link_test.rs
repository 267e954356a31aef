//! The tests of a round, and the connections that each worker needs for them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::maps::ByPortMemory;
use crate::model::link::Link;
use crate::model::port_ref::{PortMemory, WorkerId};

/// The most connections that a port holds while a failure is retried.
pub const MAX_CONNECTIONS: usize = 8;

/// The bandwidth sample that follows a link's verified transfer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sampling {
    None,
    /// A short sample, taken while other links run.
    Concurrent,
    /// A longer sample, taken with nothing else running on either node.
    Alone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinkTest {
    pub link: Link<PortMemory>,
    pub sampling: Sampling,
    /// Whether to measure the latency, which needs host memory at both ends.
    pub ping: bool,
    /// Tests that must not run side by side are put in different waves, which run one after another.
    pub wave: usize,
}

impl LinkTest {
    pub fn new(link: Link<PortMemory>, sampling: Sampling) -> Self {
        Self { link, sampling, ping: false, wave: 0 }
    }
}

/// One end of a link: a worker, and an index among that worker's connections.
pub type ConnectionId = (PortMemory, usize);

/// Gives each test its sending and its receiving connection. Every node derives the same from the same tests.
pub fn assign_connections(tests: &[LinkTest]) -> impl Iterator<Item = (&LinkTest, [ConnectionId; 2])> {
    let mut used = ByPortMemory::default();
    let mut next = move |end| {
        let count = used.get_or(end, || 0);
        *count += 1;
        (end, *count - 1)
    };
    tests.iter().map(move |test| (test, [next(test.link.from), next(test.link.to)]))
}

/// This node's end of one test.
pub struct LocalConnection<'a> {
    pub test: &'a LinkTest,
    pub sends: bool,
    pub peer: ConnectionId,
}

/// Each worker's connections, in the order of their indices.
pub type LocalConnections<'a> = BTreeMap<WorkerId, Vec<LocalConnection<'a>>>;

pub fn local_connections(node: Option<usize>, tests: &[LinkTest]) -> LocalConnections<'_> {
    let mut connections = LocalConnections::new();
    for (test, [from, to]) in assign_connections(tests) {
        for ((own, _), sends, peer) in [(from, true, to), (to, false, from)] {
            if Some(own.port_ref.node) == node {
                connections.entry(own.worker_id()).or_default().push(LocalConnection { test, sends, peer });
            }
        }
    }
    connections
}

/// How many connections each worker of `node` needs.
pub fn connections_needed(tests: &[LinkTest], node: usize) -> BTreeMap<WorkerId, usize> {
    let mut needed = BTreeMap::new();
    let ends = tests.iter().flat_map(|test| [test.link.from, test.link.to]);
    for end in ends.filter(|end| end.port_ref.node == node) {
        *needed.entry(end.worker_id()).or_default() += 1;
    }
    needed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::port_ref::MemoryKind;

    const WORKER: WorkerId = (0, MemoryKind::Host);

    #[test]
    fn a_loopback_link_takes_two_connections_of_one_port() {
        let end = PortMemory::at(0, WORKER);
        let tests = [LinkTest::new(Link { from: end, to: end }, Sampling::Concurrent)];
        assert_eq!(assign_connections(&tests).collect::<Vec<_>>(), [(&tests[0], [(end, 0), (end, 1)])]);
        assert_eq!(connections_needed(&tests, 0), [(WORKER, 2)].into());
    }
}
