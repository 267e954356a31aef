//! Waiting for links that are down, and starting the check again if any comes back.

use std::time::Duration;

use anyhow::Result;

use super::action::{Milestone, ProbeAction};
use super::state::Probe;
use crate::check::round::exchange::{Exchange, Topic};
use crate::model::fabric::LinkState;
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

/// If any link is still down, the check will wait for it later, and one fresh start then serves them all.
pub(super) async fn look_and_start_again(probe: &mut Probe, links: &[PortRef]) -> Result<()> {
    let own = own_links(probe, links).await;
    let own_returned = active_among(probe, &own).await;
    let returned = probe.exchange.all_gather(Topic::Links, own_returned).await?.concat();
    if returned.len() < links.len() {
        return Ok(());
    }
    probe.io.perform(ProbeAction::Sleep(probe.settings.budget.link_settling_time())).await;
    probe.check.evidence.link_waits.add(links);
    start_again(probe, &returned).await
}

pub(super) async fn wait_and_start_again(probe: &mut Probe, links: &[PortRef]) -> Result<()> {
    let returned = wait(probe, links, probe.settings.budget.link_wait_deadline()).await?;
    start_again(probe, &returned).await
}

async fn start_again(probe: &mut Probe, returned: &[PortRef]) -> Result<()> {
    // A fresh start would forget a wrong byte, which refuses the job anyway.
    if returned.is_empty() || probe.check.evidence.has_corruption() {
        return Ok(());
    }
    // A port with a link can have another role, rail and GPU than it had without, so nothing is kept.
    probe.workers.stop().await;
    probe.io.request(ProbeAction::FinishInspection).await;
    let mut fresh = Probe::introduce(probe.io.clone(), probe.settings.clone()).await?;
    fresh.check.after_waiting(&probe.check.evidence, returned);
    *probe = fresh;
    Ok(())
}

/// Every probe calls this with the same links, and each watches its own. Gives those that have come back.
async fn wait(probe: &mut Probe, links: &[PortRef], latest: Duration) -> Result<Vec<PortRef>> {
    let own = own_links(probe, links).await;
    probe.show_progress("waiting for a link that is down".into()).await;
    let returned = if own.is_empty() { Vec::new() } else { watch(probe, own, latest).await };
    Ok(probe.exchange.all_gather(Topic::Links, returned).await?.concat())
}

/// Logs which nodes have the links, and gives this node's.
async fn own_links(probe: &Probe, links: &[PortRef]) -> Vec<PortRef> {
    let nodes = links.iter().map(|link| link.node).collect();
    probe.io.perform(ProbeAction::Log(Milestone::LinkWait { nodes })).await;
    links.iter().copied().filter(|link| Some(link.node) == probe.exchange.position()).collect()
}

async fn active_among(probe: &Probe, links: &[PortRef]) -> Vec<PortRef> {
    let mut active = Vec::new();
    for &link in links {
        let id = probe.check.evidence.port(link).id.clone();
        if probe.io.request(|reply| ProbeAction::ReadLinkState(id, reply)).await == LinkState::Active {
            active.push(link);
        }
    }
    active
}

async fn watch(probe: &mut Probe, links: Vec<PortRef>, latest: Duration) -> Vec<PortRef> {
    let budget = probe.settings.budget;
    let ids = links.iter().map(|&link| probe.check.evidence.port(link).id.clone()).collect();
    // The warden drains only for a link that it has itself seen to stay down, so its clock sets the wait.
    let request = WardenRequest::WatchLinks(ids);
    let down_for = match probe.ask_warden(request, budget.upkeep_deadline(probe.io.now())).await {
        Some(WardenReply::DownFor(time)) => time,
        _ => Duration::ZERO,
    };
    let wait = budget.link_wait(probe.settings.config.rails.link_wait).saturating_sub(down_for);
    let deadline = (probe.io.now() + wait).min(latest);
    loop {
        let returned = active_among(probe, &links).await;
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
