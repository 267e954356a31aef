//! Keeping the node's history, journal, baseline and comment true. An error here changes no verdict.

use std::mem;

use anyhow::{Context, Result};

use super::action::WardenAction;
use super::state::{Warden, WardenSettings, gpu_setups};
use crate::check::round::exchange::Loopback;
use crate::check::round::link_test::{LinkTest, Sampling, connections_needed};
use crate::check::round::run::run_round;
use crate::model::fabric::{LinkState, PortId};
use crate::model::layout::Role;
use crate::model::link::Link;
use crate::model::port_ref::{MemoryKind, PathChoice, PortMemory};
use crate::warden::journal::{Event, JournalEntry, PortSnapshot};

/// Whether the port's own counter shows traffic since the warden started; `None` if it has no counter.
async fn has_carried_traffic(warden: &Warden<'_>, port: &PortId) -> Option<bool> {
    let status = warden.read_port(port).await;
    Some(status.packets? > 0 && status.state == LinkState::Active)
}

/// Only rails are recorded. Otherwise a user could make any port one that must work, by selecting it once.
pub(super) async fn record_rails(warden: &Warden<'_>, claimed: &[PortId]) -> Result<()> {
    let (facts, _) = warden.read_node().await?;
    let mut carried = Vec::new();
    for port in facts.layout.ports.iter().filter(|port| port.role == Role::Rail && claimed.contains(&port.id))
    {
        if has_carried_traffic(warden, &port.id).await == Some(true) {
            carried.push(port.id.clone());
        }
    }
    let non_rails = facts.non_rails_in_history();
    if carried.is_empty() && non_rails.is_empty() {
        return Ok(());
    }
    let updated = warden.update_history(move |history| {
        history.record_rails(&facts.present, &carried);
        history.forget_ports(&facts.present, &non_rails);
    });
    updated.await
}

/// No counter shows that GPUDirect has worked, so the warden tries each new pair itself, by loopback.
pub(super) async fn try_gpus(warden: &Warden<'_>, claimed: &[(PortId, String)]) -> Result<()> {
    let boot = warden.settings.boot_id.clone();
    let (facts, node) = warden.read_node().await?;
    let mut pairs = node.gpus.pairs;
    pairs.retain(|pair| {
        let port = &node.ports[pair.port];
        claimed.iter().any(|(id, gpu)| *id == port.id && *gpu == pair.gpu)
            && facts.history.is_untried_gpu(&facts.present, port, &pair.gpu, &boot)
    });
    let mut tests = Vec::new();
    for (index, pair) in pairs.iter().enumerate() {
        let gpu =
            PortMemory::at(0, (pair.port, MemoryKind::Gpu { pair: index, choice: PathChoice::Preferred }));
        tests.push(LinkTest::new(Link { from: gpu, to: gpu }, Sampling::None));
    }

    let gpus = gpu_setups(&pairs, &facts.layout);
    let workers =
        warden.prepare_workers(node.ports.clone(), gpus, warden.budget.gpu_history_worker_timeout()).await?;
    let offers = [workers.open(&connections_needed(&tests, 0), Sampling::None).await];
    let results = run_round(&workers, &mut Loopback, &tests, &offers).await;
    workers.stop().await;

    let outcomes = results?.outcomes(&tests);
    let updated = warden.update_history(move |history| {
        // A failure is recorded too, so that the same test does not hold up every later check.
        for (pair, (_, outcome)) in pairs.iter().zip(outcomes) {
            history.record_gpu_test(
                &facts.present,
                &node.ports[pair.port],
                &pair.gpu,
                outcome.is_ok(),
                &boot,
            );
        }
    });
    updated.await
}

/// The baseline is renewed only when it is due, so that a user cannot hide a link's flaps by asking.
pub(super) async fn renew_baseline(warden: &Warden<'_>) -> Result<()> {
    let readings = warden.inspect().await?.readings;
    if !readings.needs_new_baseline() {
        return Ok(());
    }
    warden.io.request(|reply| WardenAction::SaveBaseline(readings.now, reply)).await
}

pub(super) async fn clear_comment(warden: &mut Warden<'_>) -> Result<()> {
    warden.ensure_enabled()?;
    let history = warden.io.request(WardenAction::ReadHistory).await;
    let Some(annotation) = history.annotation.filter(|_| warden.drainer.may_act()) else { return Ok(()) };
    if let Some(port) = &annotation.port
        && awaits_traffic(warden, port).await?
    {
        return Ok(());
    }
    warden.drainer.clear_comment(warden.controller).context("cannot clear the node's comment")?;
    warden.update_history(|history| history.annotation = None).await
}

/// A comment about a rail stays until the rail has carried traffic. Few jobs would ever test a storage or management
/// port again, so a comment about one of those does not wait.
async fn awaits_traffic(warden: &Warden<'_>, port: &PortId) -> Result<bool> {
    if has_carried_traffic(warden, port).await != Some(false) {
        return Ok(false);
    }
    let (facts, _) = warden.read_node().await?;
    let role = facts.layout.ports.iter().find(|placed| placed.id == *port).map(|placed| placed.role);
    Ok(!matches!(role, Some(Role::Storage | Role::Management)))
}

/// Writes what the last request did to the log and the journal, and notes a new comment in the history.
pub(super) async fn record_actions(warden: &mut Warden<'_>) -> Result<()> {
    let entries = mem::take(&mut warden.drainer.journal_entries);
    let journalled = if entries.is_empty() { Ok(()) } else { add_to_journal(warden, entries).await };
    if let Some(annotation) = warden.drainer.annotation.take() {
        warden.update_history(|history| history.annotation = Some(annotation)).await?;
    }
    journalled
}

async fn add_to_journal(warden: &Warden<'_>, entries: Vec<JournalEntry>) -> Result<()> {
    for entry in &entries {
        tracing::warn!("{}", entry.line());
    }
    let mut ports = Vec::new();
    for port in warden.settings.ports.keys() {
        let status = warden.read_port(port).await;
        ports.push(PortSnapshot {
            device: port.device.clone(),
            port: port.number,
            state: status.state.name().into(),
            packets: status.packets,
            link_drops: status.link_drops,
        });
    }
    let time = warden.io.request(WardenAction::ReadDate).await.as_secs();
    let WardenSettings { job, step, user, .. } = warden.settings;
    let events =
        entries.into_iter().map(|entry| Event { time, job, step, user, entry, ports: ports.clone() });
    warden.io.request(|reply| WardenAction::AddToJournal(events.collect(), reply)).await
}
