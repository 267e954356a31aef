//! The faults that a warden can confirm on its own node, with no traffic.

use anyhow::{Context, Result};

use super::action::WardenAction;
use super::links;
use super::state::Warden;
use crate::model::drain::{ConfirmedFault, DrainBlocker, DrainOutcome, FaultKey};
use crate::model::fabric::{LinkState, PortId};
use crate::model::link_drops::DROPS_TO_DRAIN;
use crate::topology::node_facts::NodeFacts;
use crate::warden::confirm::inspection::fault_to_annotate;
use crate::warden::confirm::local::{
    PortReading, PortSymptom, READING_INTERVAL, confirm_symptom, confirm_too_few_rails,
};
use crate::warden::request::WardenReply;

pub(super) fn reply(rail: u8, outcome: Result<DrainOutcome>) -> WardenReply {
    let outcome = outcome.unwrap_or_else(|error| DrainOutcome::Unconfirmed(format!("{error:#}")));
    WardenReply::Outcomes(vec![(FaultKey::rail(rail), outcome)])
}

/// `named` comes from the job's user. It is only compared with the warden's own list, and never made into a path.
pub(super) async fn check_port(
    warden: &mut Warden<'_>,
    named: &PortId,
    rail: u8,
    may_drain: bool,
) -> Result<DrainOutcome> {
    let (facts, _) = warden.read_node().await?;
    let ports = facts.inventory(&warden.settings.config);
    let port = ports.iter().find(|port| port.id == *named).context("no such port")?;
    let symptom = match watch_port(warden, &facts, &port.id).await? {
        Ok(symptom) => symptom,
        Err(outcome) => return Ok(outcome),
    };
    let mut fault = symptom.into_fault(port, rail, may_drain);
    if symptom.needs_witness() && fault.blocker.is_none() {
        ask_witnesses(warden, &port.id, &mut fault);
    }
    if symptom == PortSymptom::DroppedOnce {
        return Ok(count_drop(warden, &port.id, fault).await);
    }
    let down_for = warden.links.record(&port.id).down_for(warden.io.now());
    if symptom == PortSymptom::Down
        && down_for < warden.budget.link_wait(warden.settings.config.rails.link_wait)
    {
        fault.blocker.get_or_insert(DrainBlocker::LinkMayComeBack);
    }
    Ok(warden.drainer.act_on(warden.controller, &fault))
}

/// Gives the port's symptom, or the outcome to report since it has none.
async fn watch_port(
    warden: &Warden<'_>,
    facts: &NodeFacts,
    port: &PortId,
) -> Result<Result<PortSymptom, DrainOutcome>> {
    let mut readings = Vec::new();
    loop {
        let present = warden.io.request(WardenAction::ListPorts).await;
        let listed = facts.history.inventory(present, &warden.settings.config.rails);
        let listed = listed.iter().find(|listed| listed.id == *port).context("no such port")?;
        let (status, record) = links::read(warden, port).await;
        readings.push(PortReading {
            state: if listed.state == LinkState::Missing { LinkState::Missing } else { status.state },
            drops: record.drops(),
            lacks_device_file: status.lacks_device_file,
        });
        match confirm_symptom(&readings) {
            Some(found) => return Ok(found),
            None => warden.io.perform(WardenAction::Sleep(READING_INTERVAL)).await,
        }
    }
}

fn ask_witnesses(warden: &mut Warden<'_>, port: &PortId, fault: &mut ConfirmedFault) {
    fault.blocker = Some(DrainBlocker::NoLinkWitness);
    if !warden.drainer.may_act() {
        return;
    }
    match links::witness_blocker(warden, port) {
        Ok(blocker) => fault.blocker = blocker,
        Err(error) => _ = warden.drainer.give_up(&error),
    }
    let own_links = warden.links.comparison.iter().flat_map(|comparison| &comparison.own);
    let also_lost = own_links.filter(|link| link.is_rail && !link.is_steady() && link.id != *port);
    fault.other_ports_in_doubt = also_lost.map(|link| link.id.clone()).collect();
}

/// Every drop goes into the journal. One that is the node's own also counts towards a drain.
async fn count_drop(warden: &mut Warden<'_>, port: &PortId, mut fault: ConfirmedFault) -> DrainOutcome {
    if fault.blocker.is_some() {
        return warden.drainer.note(&fault, DrainBlocker::LinkCameBack);
    }
    let date = warden.io.request(WardenAction::ReadDate).await;
    let check_start = date.saturating_sub(warden.io.now());
    let dropped = port.clone();
    let recorded =
        warden.update_history(move |history| history.link_drops.record(&dropped, check_start, date)).await;
    let is_recorded = recorded.is_ok();
    warden.note_upkeep(recorded);
    let drops = warden.io.request(WardenAction::ReadHistory).await.link_drops.count(port);
    if !is_recorded || drops < DROPS_TO_DRAIN {
        return warden.drainer.note(&fault, DrainBlocker::LinkCameBack);
    }
    fault.evidence = format!("link down in {drops} checks within a day");
    let outcome = warden.drainer.act_on(warden.controller, &fault);
    if outcome == DrainOutcome::Drained {
        // These drops must not count against the link after its repair.
        let drained = port.clone();
        let forgotten = warden.update_history(move |history| history.link_drops.forget(&drained)).await;
        warden.note_upkeep(forgotten);
    }
    outcome
}

pub(super) async fn count_rails(warden: &mut Warden<'_>, rail: u8, may_drain: bool) -> Result<DrainOutcome> {
    let (_, node) = warden.read_node().await?;
    Ok(match confirm_too_few_rails(&node, rail, may_drain) {
        Ok(fault) => warden.drainer.act_on(warden.controller, &fault),
        Err(outcome) => outcome,
    })
}

pub(super) async fn inspect(warden: &mut Warden<'_>, rail: u8) -> Result<DrainOutcome> {
    let findings = warden.inspect().await?.as_input().findings();
    let fault = fault_to_annotate(&findings, rail);
    Ok(fault.map_or(DrainOutcome::NotReproduced, |fault| warden.drainer.act_on(warden.controller, &fault)))
}
