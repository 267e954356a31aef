//! One round of testing: what the nodes tell each other, and what that proves about each link.
//!
//! A round takes four all-gathers: offers, ready, sent and checked. Links that must not run side by side
//! are put in waves, each with a "sent" of its own. Probes and wardens run the same round.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::maps::ByPortMemory;
use crate::model::link::Link;
use crate::model::port_ref::{PortMemory, WorkerId};

/// The most link ends that a port holds while a failure is retried.
pub const MAX_CONNECTIONS: usize = 8;

/// What follows a link's verified transfer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sampling {
    None,
    /// A short sample of the bandwidth, while other links run.
    Concurrent,
    /// A longer one, with nothing else running on either node.
    Alone,
}

/// A link to test in a round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinkTest {
    pub link: Link<PortMemory>,
    pub sampling: Sampling,
    /// Whether to measure the latency, which takes host memory at both ends.
    pub ping: bool,
    pub wave: usize,
}

impl LinkTest {
    pub fn new(link: Link<PortMemory>, effort: Sampling) -> Self {
        Self { link, sampling: effort, ping: false, wave: 0 }
    }
}

/// An end, as its place and its position among that place's ends.
pub type ConnectionId = (PortMemory, usize);

/// Gives each trial its two ends. Every node derives the same from the same list.
pub fn assign_connections(trials: &[LinkTest]) -> impl Iterator<Item = (&LinkTest, [ConnectionId; 2])> {
    let mut used = ByPortMemory::default();
    let mut next = move |place| {
        let count = used.get_or(place, || 0);
        *count += 1;
        (place, *count - 1)
    };
    trials.iter().map(move |trial| (trial, [next(trial.link.from), next(trial.link.to)]))
}

/// One of a node's ends in a round.
pub struct LocalConnection<'a> {
    pub test: &'a LinkTest,
    pub sends: bool,
    pub peer: ConnectionId,
}

/// Each station's duties, in the order of its ends.
pub type LocalConnections<'a> = BTreeMap<WorkerId, Vec<LocalConnection<'a>>>;

pub fn local_connections(node: Option<usize>, trials: &[LinkTest]) -> LocalConnections<'_> {
    let mut duties = LocalConnections::new();
    for (trial, [from, to]) in assign_connections(trials) {
        for (own, sends, peer) in [(from, true, to), (to, false, from)] {
            if Some(own.0.port_ref.node) == node {
                duties.entry(own.0.worker_id()).or_default().push(LocalConnection {
                    test: trial,
                    sends,
                    peer,
                });
            }
        }
    }
    duties
}

/// How many ends each station of `node` needs.
pub fn connections_needed(trials: &[LinkTest], node: usize) -> BTreeMap<WorkerId, usize> {
    let mut needed = BTreeMap::new();
    let places = trials.iter().flat_map(|trial| [trial.link.from, trial.link.to]);
    for place in places.filter(|place| place.port_ref.node == node) {
        *needed.entry(place.worker_id()).or_default() += 1;
    }
    needed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::port_ref::MemoryKind;

    const STATION: WorkerId = (0, MemoryKind::Host);

    #[test]
    fn a_loopback_link_takes_two_ends_of_one_port() {
        let place = PortMemory::at(0, STATION);
        let trials = [LinkTest::new(Link { from: place, to: place }, Sampling::Concurrent)];
        assert_eq!(assign_connections(&trials).collect::<Vec<_>>(), [(&trials[0], [(place, 0), (place, 1)])]);
        assert_eq!(connections_needed(&trials, 0), [(STATION, 2)].into());
    }
}
