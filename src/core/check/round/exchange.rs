//! The all-gathers by which the nodes of a round talk to each other.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What an all-gather carries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    /// Each node's ports and GPUs, with its offers for the first round.
    Introductions,
    Offers,
    Connected,
    Transferred {
        wave: usize,
    },
    Verified,
    /// These follow only if flows of the path sweep have failed.
    FlowsReconnected,
    FlowsRenewed,
    FlowsResent,
    FlowsAttested,
    /// Where Slurm's topologies put each node.
    Locations,
    /// Which of the awaited links have come back.
    Links,
    /// Each node's inspection. Only `fabric-check run` gathers these, since it has no launcher to collect them.
    Inspections,
    /// The wardens' sealed messages.
    Wardens,
}

/// A typed all-gather among the nodes of a round. Probes gather over PMIx, and wardens through their probes.
pub(crate) trait Exchange {
    /// This node's index in the results; `None` for a task that only listens.
    fn position(&self) -> Option<usize>;

    async fn all_gather<T: Serialize + DeserializeOwned>(&mut self, topic: Topic, own: T) -> Result<Vec<T>>;
}

/// The exchange of a node that tests by loopback, with no other node.
pub(crate) struct Loopback;

impl Exchange for Loopback {
    fn position(&self) -> Option<usize> {
        Some(0)
    }

    async fn all_gather<T: Serialize + DeserializeOwned>(&mut self, _: Topic, own: T) -> Result<Vec<T>> {
        Ok(vec![own])
    }
}
