//! The probes' all-gather, which is the only way that nodes talk to each other.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::action::{Gathered, ProbeAction};
use crate::check::round::exchange::{Exchange, Topic};
use crate::check::round::gather_message::{GatherMessage, pack};
use crate::machine::Io;

pub(super) struct ProbeExchange {
    io: Io<ProbeAction>,
    own_rank: usize,
    /// The ranks that speak for a node, in order. `run` may be started with several tasks on each node.
    node_ranks: Vec<usize>,
}

impl ProbeExchange {
    pub fn new(io: Io<ProbeAction>, own_rank: usize, node_ranks: Vec<usize>) -> Self {
        Self { io, own_rank, node_ranks }
    }
}

/// Gives this task's rank, and every task's message.
pub(super) async fn gather_from_all_tasks(
    io: &Io<ProbeAction>,
    topic: Topic,
    own: &impl Serialize,
) -> Result<(usize, Vec<GatherMessage>)> {
    let message = pack(own)?;
    let Gathered { own_rank, messages } =
        io.request(|reply| ProbeAction::AllGather { topic, message, reply }).await?;
    Ok((
        own_rank,
        messages.into_iter().enumerate().map(|(rank, bytes)| GatherMessage { rank, bytes }).collect(),
    ))
}

impl Exchange for ProbeExchange {
    fn position(&self) -> Option<usize> {
        self.node_ranks.binary_search(&self.own_rank).ok()
    }

    async fn all_gather<T: Serialize + DeserializeOwned>(&mut self, topic: Topic, own: T) -> Result<Vec<T>> {
        let (_, messages) = gather_from_all_tasks(&self.io, topic, &own).await?;
        let of_nodes =
            messages.into_iter().filter(|message| self.node_ranks.binary_search(&message.rank).is_ok());
        of_nodes.map(|message| Ok(message.unpack()?)).collect()
    }
}
