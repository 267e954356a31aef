//! The protocol of one round. Once the nodes have exchanged their offers, each connects its queue pairs, sends in
//! waves, and verifies its ends. An all-gather follows each of those phases.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::link_test::{LinkTest, LocalConnection, LocalConnections, Sampling, local_connections};
use super::messages::{Offers, WorkerResults, connection_info, worker_result};
use super::results::RoundResults;
use super::worker_command::{Peer, WaveRole};
use super::workers::{Answers, WorkerAction, Workers};
use crate::model::link::Link;
use crate::model::outcome::{TestError, TestOutcome};
use crate::model::port_ref::{MemoryKind, PortMemory};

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

/// Every node must call this, whether or not it has a test of its own, since all join each all-gather.
pub(crate) async fn run_round<Action: From<WorkerAction>>(
    workers: &Workers<Action>,
    exchange: &mut impl Exchange,
    tests: &[LinkTest],
    offers: &[Offers],
) -> Result<RoundResults> {
    let connections = opened_connections(exchange.position(), tests, offers);

    let peer = |connection: &LocalConnection<'_>| -> Peer {
        connection_info(offers, connection.peer).map(|(address, info)| (address.clone(), info.clone()))
    };
    let peers = connections.iter().map(|(&worker, own)| (worker, own.iter().map(peer).collect())).collect();
    let own = workers.command(WorkerAction::Connect, peers).await;
    let connected = exchange.all_gather(Topic::Connected, WorkerResults::from_iter(own)).await?;

    let mut transferred = Vec::new();
    for wave in 0..=tests.iter().map(|test| test.wave).max().unwrap_or(0) {
        let own = send_wave(workers, &connections, &connected, wave).await;
        transferred
            .push(exchange.all_gather(Topic::Transferred { wave }, WorkerResults::from_iter(own)).await?);
    }

    let own =
        workers.command(WorkerAction::Verify, connections.keys().map(|&worker| (worker, ())).collect()).await;
    let verified = exchange.all_gather(Topic::Verified, WorkerResults::from_iter(own)).await?;
    Ok(RoundResults { connected, transferred, verified })
}

/// This node's connections, without those that its workers could not open.
fn opened_connections<'a>(
    node: Option<usize>,
    tests: &'a [LinkTest],
    offers: &[Offers],
) -> LocalConnections<'a> {
    let mut connections = local_connections(node, tests);
    connections.retain(|&worker, own| {
        let is_open = |&index: &usize| {
            node.is_some_and(|node| connection_info(offers, (PortMemory::at(node, worker), index)).is_some())
        };
        own.truncate((0..own.len()).filter(is_open).count());
        !own.is_empty()
    });
    connections
}

/// Host memory sends before GPU memory. That way a port's two samples do not share the link, and a GPU does not
/// wait a second time for a partner that has just failed to answer.
async fn send_wave<Action: From<WorkerAction>>(
    workers: &Workers<Action>,
    connections: &LocalConnections<'_>,
    connected: &[WorkerResults<Result<(), TestError>>],
    wave: usize,
) -> Answers<Vec<Option<TestOutcome>>> {
    let mut transferred = Answers::new();
    for in_host_memory in [true, false] {
        let failed = failed_in_host_memory(connections, &transferred);
        let role = |connection: &LocalConnection<'_>| {
            let is_due = connection.test.wave == wave
                && worker_result(connected, connection.peer) == Ok(&Ok(()))
                && !failed.contains(&connection.test.link.port_refs());
            if is_due { active_role(workers, connection) } else { WaveRole::Idle }
        };
        let has_work = |own: &LocalConnection<'_>| own.test.wave == wave && (own.sends || own.test.ping);
        let commands = connections
            .iter()
            .filter(|((_, memory), own)| {
                (*memory == MemoryKind::Host) == in_host_memory && own.iter().any(has_work)
            })
            .map(|(&worker, own)| (worker, own.iter().map(role).collect()))
            .collect();
        transferred.extend(workers.command(WorkerAction::Transfer, commands).await);
    }
    transferred
}

fn active_role<Action>(workers: &Workers<Action>, connection: &LocalConnection<'_>) -> WaveRole {
    let LinkTest { sampling, ping, .. } = *connection.test;
    let sample = match sampling {
        Sampling::None => None,
        Sampling::Concurrent => Some(workers.traffic.sample),
        Sampling::Alone => Some(workers.long_sample),
    };
    match (connection.sends, ping) {
        (true, _) => WaveRole::Transfer { sample, ping },
        (false, true) => WaveRole::Echo,
        (false, false) => WaveRole::Idle,
    }
}

fn failed_in_host_memory(
    connections: &LocalConnections<'_>,
    transferred: &Answers<Vec<Option<TestOutcome>>>,
) -> Vec<Link> {
    let mut failed = Vec::new();
    for (worker, outcomes) in transferred {
        for (connection, outcome) in connections[worker].iter().zip(outcomes.iter().flatten()) {
            if connection.test.link.is_host() && matches!(outcome, Some(Err(_))) {
                failed.push(connection.test.link.port_refs());
            }
        }
    }
    failed
}
