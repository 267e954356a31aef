//! Waiting for links that are down, and starting the check again if any comes back.

use std::time::Duration;

use anyhow::Result;

use super::action::{Milestone, ProbeAction};
use super::state::Probe;
use crate::check::round::exchange::{Exchange, Topic};
use crate::model::fabric::{LinkState, PortId};
use crate::model::port_ref::PortRef;
use crate::warden::request::{WardenReply, WardenRequest};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn wait_and_go_on(probe: &mut Probe, links: &[PortRef]) -> Result<()> {
    let returned = wait(probe, links, probe.settings.budget.measured_link_wait_deadline()).await?;
    let evidence = &mut probe.check.evidence;
    for link in links {
        let drops = &mut evidence.counters_by_port.entry(*link).or_default().link_drops;
        *drops = 1.max(*drops);
    }
    evidence.left_down.extend(links);
    evidence.left_down.retain(|link| !returned.contains(link));
    // New workers count no drop a second time.
    probe.workers.stop().await;
    Ok(())
}

pub(super) async fn wait_and_start_again(probe: &mut Probe, links: &[PortRef]) -> Result<()> {
    let returned = wait(probe, links, probe.settings.budget.link_wait_deadline()).await?;
    // A fresh start would forget a wrong byte, which refuses the job anyway.
    if returned.is_empty() || probe.check.evidence.has_corruption() {
        return Ok(());
    }
    // A port with a link can have another role, rail and GPU than it had without, so nothing is kept.
    probe.workers.stop().await;
    probe.io.request(ProbeAction::FinishInspection).await;
    let mut fresh = Probe::introduce(probe.io.clone(), probe.settings.clone()).await?;
    fresh.check.after_waiting(&probe.check.evidence, &returned);
    *probe = fresh;
    Ok(())
}

/// Every probe calls this with the same links, and each watches its own. Gives those that have come back.
async fn wait(probe: &mut Probe, links: &[PortRef], latest: Duration) -> Result<Vec<PortRef>> {
    let nodes = links.iter().map(|link| link.node).collect();
    probe.io.perform(ProbeAction::Log(Milestone::LinkWait { nodes })).await;
    probe.show_progress("waiting for a link that is down".into()).await;
    let own: Vec<_> =
        links.iter().copied().filter(|link| Some(link.node) == probe.exchange.position()).collect();
    let returned = if own.is_empty() { Vec::new() } else { watch(probe, own, latest).await };
    Ok(probe.exchange.all_gather(Topic::Links, returned).await?.concat())
}

async fn watch(probe: &mut Probe, links: Vec<PortRef>, latest: Duration) -> Vec<PortRef> {
    let id = |link: &PortRef| probe.check.evidence.port(*link).id.clone();
    let ids: Vec<PortId> = links.iter().map(id).collect();
    let budget = probe.settings.budget;
    // The warden drains only for a link that it has itself seen to stay down, so its clock sets the wait.
    let request = WardenRequest::WatchLinks(ids.clone());
    let down_for = match probe.ask_warden(request, budget.upkeep_deadline(probe.io.now())).await {
        Some(WardenReply::DownFor(time)) => time,
        _ => Duration::ZERO,
    };
    let wait = budget.link_wait(probe.settings.config.rails.link_wait).saturating_sub(down_for);
    let deadline = (probe.io.now() + wait).min(latest);
    loop {
        let mut returned = Vec::new();
        for (&link, id) in links.iter().zip(&ids) {
            if probe.io.request(|reply| ProbeAction::ReadLinkState(id.clone(), reply)).await
                == LinkState::Active
            {
                returned.push(link);
            }
        }
        let left = deadline.saturating_sub(probe.io.now());
        if returned.len() == links.len() || left.is_zero() {
            if !returned.is_empty() {
                let lateness = probe.io.now().saturating_sub(latest);
                probe
                    .io
                    .perform(ProbeAction::Sleep(budget.link_settling_time().saturating_sub(lateness)))
                    .await;
            }
            return returned;
        }
        probe.io.perform(ProbeAction::Sleep(POLL_INTERVAL.min(left))).await;
    }
}
