//! Repeating failed tests, and comparing links, with the wardens of other nodes.

use std::collections::BTreeMap;

use anyhow::Result;

use super::action::WardenAction;
use super::exchange::WardenExchange;
use super::known_links::Comparison;
use super::links;
use super::state::{Warden, gpu_setups};
use crate::check::round::exchange::{Exchange, Topic};
use crate::check::round::link_test::{Sampling, connections_needed};
use crate::check::round::results::RoundResults;
use crate::check::round::run::run_round;
use crate::check::round::workers::{GpuSetup, Workers};
use crate::model::drain::{DrainOutcome, FaultKey};
use crate::model::gpu::GpuNicPair;
use crate::model::layout::Role;
use crate::model::link::Link;
use crate::model::node::{Node, SpeedLimits};
use crate::model::port_ref::MemoryKind;
use crate::topology::node_facts::NodeFacts;
use crate::warden::confirm::{Closing, ConfirmPlan, Confirmation, Disturbance, WardenHello, path_query};

/// Runs the plan's tests, and acts on the faults that are this node's. A witness only takes part in the tests.
pub(super) async fn confirm(warden: &mut Warden<'_>, plan: &ConfirmPlan) -> Vec<(FaultKey, DrainOutcome)> {
    let Some(me) = plan.position(&warden.settings.node) else { return Vec::new() };
    match retest(warden, plan, me).await {
        Ok((comparison, confirmation)) => {
            warden.links.comparison = Some(comparison);
            confirmation
                .map_or(Vec::new(), |tested| tested.act(plan, me, warden.controller, &mut warden.drainer))
        }
        Err(error) => {
            // The error can quote a name from the user's plan, so it stays out of root's log.
            tracing::info!("a retest was abandoned");
            plan.suspects(me).map(|(_, key)| (key, DrainOutcome::Unconfirmed(format!("{error:#}")))).collect()
        }
    }
}

/// A plan without cases only compares the members' links.
async fn retest(
    warden: &Warden<'_>,
    plan: &ConfirmPlan,
    me: usize,
) -> Result<(Comparison, Option<Confirmation>)> {
    let (facts, node) = warden.read_node().await?;
    let ports = facts.inventory(&warden.settings.config);
    let links_before = links::read_all(warden, &ports, &[]).await;
    let began = warden.io.now();

    let mut exchange = WardenExchange::begin(warden, plan, me).await?;
    let (tested, disturbance) = if plan.cases.is_empty() {
        // Only the messages after the first all-gather are known to be fresh.
        exchange.all_gather(Topic::Wardens, ()).await?;
        (None, None)
    } else {
        let (tested, disturbance) = send_traffic(warden, &mut exchange, plan, me, &facts, node).await?;
        (Some(tested), disturbance)
    };
    let path_records = match &tested {
        Some(tested) => query_paths(warden, plan, me, tested).await,
        None => Vec::new(),
    };
    let links = links::read_all(warden, &ports, &links_before).await;
    let closings =
        exchange.finish(Closing { job: warden.settings.job, disturbance, links, path_records }).await?;

    let config = &warden.settings.config;
    let confirmation =
        tested.map(|(hellos, results)| Confirmation::new(plan, &hellos, &results, &closings, config));
    Ok((Comparison::new(plan, me, (began, links_before), closings), confirmation))
}

type Tested = (Vec<WardenHello>, RoundResults);

async fn query_paths(
    warden: &Warden<'_>,
    plan: &ConfirmPlan,
    me: usize,
    (hellos, results): &Tested,
) -> Vec<Link> {
    let (links, queries): (Vec<_>, _) = path_query::needed(plan, me, hellos, results).into_iter().unzip();
    let answers = warden.io.request(|reply| WardenAction::QueryPaths(queries, reply)).await;
    links.into_iter().zip(answers).filter_map(|(link, has_record)| has_record.then_some(link)).collect()
}

async fn send_traffic(
    warden: &Warden<'_>,
    exchange: &mut WardenExchange<'_>,
    plan: &ConfirmPlan,
    me: usize,
    facts: &NodeFacts,
    mut node: Node,
) -> Result<(Tested, Option<Disturbance>)> {
    let member = &plan.members[me];
    // The job may have selected any port, and a storage port may share a rail's subnet.
    let mut other_ports = facts.inventory(&warden.settings.config);
    other_ports.retain(|port| {
        let matters = port.role == Role::Storage || member.ports.contains(&port.id);
        matters && node.ports.iter().all(|rail| rail.id != port.id)
    });
    node.ports.extend(other_ports);
    let speed_limits = node.speed_limits;
    let all_pairs = node.gpus.pairs.clone();
    let (ports, pairs) = member.arrange(node)?;

    let gpus = gpu_setups(&pairs, &facts.layout);
    let workers = warden.prepare_workers(ports, gpus, warden.budget.confirm_worker_timeout()).await?;
    let watched_pairs = if plan.measures_speed() { &all_pairs } else { &pairs };
    warden.io.perform(watch_user(plan, me, facts, watched_pairs)).await;
    let tested = run_tests(&workers, exchange, plan, me, pairs, speed_limits).await;
    let disturbance = warden.io.request(WardenAction::EndWatch).await;
    workers.stop().await;
    Ok((tested?, disturbance))
}

/// A retest of speed watches every NIC and GPU, since any of them can take a share of the port's PCIe path.
fn watch_user(plan: &ConfirmPlan, me: usize, facts: &NodeFacts, pairs: &[GpuNicPair]) -> WardenAction {
    let rdma_devices = if plan.measures_speed() {
        facts.present.iter().map(|port| port.id.device.clone()).collect()
    } else {
        plan.members[me].ports.iter().map(|port| port.device.clone()).collect()
    };
    let gpu_files = gpu_setups(pairs, &facts.layout).iter().flat_map(GpuSetup::all_device_files).collect();
    WardenAction::WatchUser { rdma_devices, gpu_files }
}

async fn run_tests(
    workers: &Workers<WardenAction>,
    exchange: &mut WardenExchange<'_>,
    plan: &ConfirmPlan,
    me: usize,
    pairs: Vec<GpuNicPair>,
    speed_limits: SpeedLimits,
) -> Result<Tested> {
    let tests = plan.tests();
    // The ports that have no test are opened with no connections, only to learn which subnets they are on.
    let mut connections: BTreeMap<_, _> =
        (0..workers.ports.len()).map(|port| ((port, MemoryKind::Host), 0)).collect();
    connections.extend(connections_needed(&tests, me));
    let sampling = if plan.measures_speed() { Sampling::Alone } else { Sampling::Concurrent };
    let offers = workers.open(&connections, sampling).await;

    let hello = WardenHello { pairs, speed_limits, offers };
    let hellos = exchange.all_gather(Topic::Offers, hello).await?;
    let offers: Vec<_> = hellos.iter().map(|hello| hello.offers.clone()).collect();
    let results = run_round(workers, exchange, &tests, &offers).await?;
    Ok((hellos, results))
}
