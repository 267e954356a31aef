//! The protocol of one round. Once the nodes have exchanged their offers, each connects its queue pairs, sends in
//! waves, and verifies its ends. An all-gather follows each of those phases, and also carries a step of the path
//! sweep, if the round has one.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::exchange::{Exchange, Topic};
use super::flow_plan::{Flow, FlowPlan};
use super::link_test::{LinkTest, LocalConnection, LocalConnections, Sampling, local_connections};
use super::messages::{Offers, WorkerResults, connection_info, worker_result};
use super::results::RoundResults;
use super::sweep::{Attempt, OwnFlows};
use super::sweep_results::{first_results, ports_failing_every_link};
use super::sweep_retry::retry_flows;
use super::worker_command::{Peer, WaveRole};
use super::workers::{Answers, WorkerAction, Workers};
use crate::model::link::Link;
use crate::model::outcome::{Fault, TestError, TestOutcome};
use crate::model::port_ref::{MemoryKind, PortMemory, PortRef};

/// Every node must call this, whether or not it has a test of its own, since all join each all-gather.
pub(crate) async fn run_round<Action: From<WorkerAction>>(
    workers: &Workers<Action>,
    exchange: &mut impl Exchange,
    tests: &[LinkTest],
    offers: &[Offers],
) -> Result<RoundResults> {
    run_round_with_sweep(workers, exchange, tests, &FlowPlan::default(), offers).await
}

/// A round with flows has only one wave.
pub(crate) async fn run_round_with_sweep<Action: From<WorkerAction>>(
    workers: &Workers<Action>,
    exchange: &mut impl Exchange,
    tests: &[LinkTest],
    plan: &FlowPlan,
    offers: &[Offers],
) -> Result<RoundResults> {
    let start = workers.io.now();
    let connections = opened_connections(exchange.position(), tests, offers);
    let flows = OwnFlows::of_plan(workers, exchange.position(), plan);
    let mut results = RoundResults::default();

    let peer = |connection: &LocalConnection<'_>| -> Peer {
        connection_info(offers, connection.peer).map(|(address, info)| (address.clone(), info.clone()))
    };
    let peers = connections.iter().map(|(&worker, own)| (worker, own.iter().map(peer).collect())).collect();
    let own = workers.command(WorkerAction::Connect, peers).await;
    let flow_offers;
    (results.connected, flow_offers) = gather(exchange, Topic::Connected, own, flows.create().await).await?;

    // The flows of a port that is plainly dead would only make every node wait for it a second time.
    let avoids =
        |dead: &BTreeSet<PortRef>, flow: Flow| !flow.link().distinct_ends().any(|port| dead.contains(&port));
    let unresolved = ports_failing_every_link(tests, &results, plan, Fault::NoRoute);
    let mut flows_connected = Vec::new();
    for wave in 0..=tests.iter().map(|test| test.wave).max().unwrap_or(0) {
        let own = send_wave(workers, &connections, &results.connected, wave).await;
        let own_flows = flows.connect((offers, &flow_offers), 0, |flow| avoids(&unresolved, flow)).await;
        let transferred;
        (transferred, flows_connected) =
            gather(exchange, Topic::Transferred { wave }, own, own_flows).await?;
        results.transferred.push(transferred);
    }
    results.time_for_links = workers.io.now() - start;

    // An InfiniBand link takes just one path, so its silence does not show that the port is dead.
    let silent = ports_failing_every_link(tests, &results, plan, Fault::NoAnswer);
    let is_due = |flow: Flow| flow.label == 0 || avoids(&silent, flow);
    let own_flows = flows.send(&flows_connected, 0, is_due).await;
    let own =
        workers.command(WorkerAction::Verify, connections.keys().map(|&worker| (worker, ())).collect()).await;
    let flows_sent;
    (results.verified, flows_sent) = gather(exchange, Topic::Verified, own, own_flows).await?;

    let first_try = Attempt { connected: flows_connected, sent: flows_sent };
    results.flows = first_results(plan, &flow_offers, &first_try, tests, &results);
    retry_flows(workers, exchange, plan, (offers, &flow_offers), &mut results.flows).await?;
    Ok(results)
}

/// One all-gather for a phase of the links and a step of the sweep.
async fn gather<OfLink: Serialize + DeserializeOwned, OfFlows: Serialize + DeserializeOwned>(
    exchange: &mut impl Exchange,
    topic: Topic,
    links: Answers<Vec<OfLink>>,
    flows: OfFlows,
) -> Result<(Vec<WorkerResults<OfLink>>, Vec<OfFlows>)> {
    Ok(exchange.all_gather(topic, (WorkerResults::from_iter(links), flows)).await?.into_iter().unzip())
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
