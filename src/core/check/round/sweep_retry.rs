//! The second try of the flows that have failed between working ports.
//!
//! The queue pairs keep their numbers and labels, so every kind of NIC sends them the same way again. A flow that fails
//! again is on a dead path, and one that passes has met random loss.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::exchange::{Exchange, Topic};
use super::flow_plan::{Flow, FlowId, FlowMiss, FlowPlan, FlowResults};
use super::flows::{Attestation, FlowAnswer, FlowCommand, Trace};
use super::messages::Offers;
use super::sweep::{Attempt, ByPort, FlowError, FlowOffers, OwnFlows, connection, entry_of};
use super::workers::{WorkerAction, Workers};
use crate::model::outcome::Fault;
use crate::model::port_ref::PortRef;

/// Routers limit how fast they answer traces, and a few are enough to name a hop.
const TRACES_PER_RAIL: usize = 3;

/// What a port reports once it has heard how the second try went.
#[derive(Serialize, Deserialize)]
pub struct RetryReport {
    pub attestation: Attestation,
    /// The trace of the port's one flow that was chosen for that.
    pub trace: Option<Trace>,
}

/// Tries again each flow that `results` has as failed once. Every node must call this.
pub(super) async fn retry_flows<Action: From<WorkerAction>>(
    workers: &Workers<Action>,
    exchange: &mut impl Exchange,
    plan: &FlowPlan,
    offers: (&[Offers], &[FlowOffers]),
    results: &mut FlowResults,
) -> Result<()> {
    let failed = results.misses.iter().filter(|(_, miss)| **miss == FlowMiss::FailedOnce);
    let failed: BTreeMap<FlowId, Flow> = failed.map(|(&id, _)| (id, plan.get(id))).collect();
    if failed.is_empty() {
        return Ok(());
    }
    let own = OwnFlows::new(workers, exchange.position(), failed.values().copied());
    let mut connected =
        exchange.all_gather(Topic::FlowsReconnected, own.connect(offers, 1, |_| true).await).await?;
    // Intel's irdma cannot bring a queue pair back from the error state. The label alone sets its UDP port, so a new
    // queue pair takes the same path.
    if failed.values().any(|&flow| connection(&connected, flow) == Err(FlowError::Untested)) {
        let renewed: Vec<FlowOffers> = exchange.all_gather(Topic::FlowsRenewed, own.create().await).await?;
        let errors = own.connect((offers.0, &renewed), 1, |_| true).await;
        connected = exchange.all_gather(Topic::FlowsReconnected, errors).await?;
    }
    let sent = exchange.all_gather(Topic::FlowsResent, own.send(&connected, 1, |_| true).await).await?;
    let second = Attempt { connected, sent };
    let traced = flows_to_trace(&failed, &second);
    let reports = exchange.all_gather(Topic::FlowsAttested, own_reports(&own, &traced).await).await?;

    for (&id, &flow) in &failed {
        let of_ends = [flow.from, flow.to].map(|end| (end, entry_of(&reports, end)));
        let is_steady = of_ends.map(|(_, report)| report.map(|report| report.attestation.steady));
        let miss = match second.outcome(flow) {
            Err(FlowError::Failed(Fault::Corrupt)) => FlowMiss::Corrupt,
            // The port may have changed during the first try too.
            _ if is_steady.contains(&Some(false)) => FlowMiss::FailedWithItsPorts,
            Ok(()) => FlowMiss::Recovered,
            Err(FlowError::Failed(fault)) if !is_steady.contains(&None) => FlowMiss::Dead(fault),
            Err(_) => FlowMiss::FailedOnce,
        };
        results.misses.insert(id, miss);
        for (end, report) in of_ends {
            let Some(report) = report else { continue };
            results.addresses.insert(end.port_ref(), report.attestation.address);
            if let Some(trace) = report.trace.clone().filter(|_| traced.contains(&flow)) {
                results.traces.insert((id, end.port_ref()), trace);
            }
        }
    }
    Ok(())
}

/// On each rail, the first few flows that have gone silent twice, and have no port in common.
fn flows_to_trace(failed: &BTreeMap<FlowId, Flow>, second: &Attempt) -> Vec<Flow> {
    let mut busy_ports: BTreeMap<usize, BTreeSet<PortRef>> = BTreeMap::new();
    let mut chosen = Vec::new();
    for (&(rail, _), &flow) in failed {
        let busy = busy_ports.entry(rail).or_default();
        let ends = [flow.from.port_ref(), flow.to.port_ref()];
        if flow.label != 0
            && matches!(second.outcome(flow), Err(FlowError::Failed(fault)) if fault.is_silence())
            && busy.len() < 2 * TRACES_PER_RAIL
            && !ends.iter().any(|port| busy.contains(port))
        {
            busy.extend(ends);
            chosen.push(flow);
        }
    }
    chosen
}

/// Both ends trace a flow, since either direction may be the dead one.
async fn own_reports<Action: From<WorkerAction>>(
    own: &OwnFlows<'_, Action>,
    traced: &[Flow],
) -> ByPort<RetryReport> {
    let attestations = own.command(|_| Some(FlowCommand::Attest)).await;
    let mut traces = own
        .command(|flows| {
            let (_, [end, _]) = flows.iter().find(|(flow, _)| traced.contains(flow))?;
            Some(FlowCommand::Trace(end.index.into()))
        })
        .await;
    let report = |(port, answer)| {
        let FlowAnswer::Attested(attestation) = answer else { return None };
        let trace = match traces.remove(&port) {
            Some(FlowAnswer::Traced(trace)) => Some(trace),
            _ => None,
        };
        Some((port, RetryReport { attestation, trace }))
    };
    attestations.into_iter().filter_map(report).collect()
}
