//! The faults that a warden can confirm on its own node, with no traffic and no witness.

use anyhow::{Context, Result};

use super::action::WardenAction;
use super::state::Warden;
use crate::model::drain::{ConfirmedFault, DrainOutcome, FaultKey};
use crate::model::fabric::{LinkState, PortId};
use crate::warden::confirm::inspection::fault_to_annotate;
use crate::warden::confirm::local::{
    PortReading, READING_INTERVAL, confirm_link_fault, confirm_too_few_rails,
};
use crate::warden::request::WardenReply;

/// A fault that the warden has seen, or the outcome to report since it has seen none.
type Found = Result<ConfirmedFault, DrainOutcome>;

pub(super) fn act_on(warden: &mut Warden<'_>, rail: u8, found: Result<Found>) -> WardenReply {
    let outcome = match found {
        Ok(Ok(fault)) => warden.drainer.act_on(warden.controller, &fault),
        Ok(Err(outcome)) => outcome,
        Err(error) => DrainOutcome::Unconfirmed(format!("{error:#}")),
    };
    WardenReply::Outcomes(vec![(FaultKey::rail(rail), outcome)])
}

/// `named` comes from the job's user. It is only compared with the warden's own list, and never made into a path.
pub(super) async fn watch_link(
    warden: &Warden<'_>,
    named: &PortId,
    rail: u8,
    may_drain: bool,
) -> Result<Found> {
    let config = &warden.settings.config;
    let (facts, _) = warden.read_node().await?;
    let ports = facts.inventory(config);
    let port = ports.iter().find(|port| port.id == *named).context("no such port")?;
    let mut readings = Vec::new();
    loop {
        let present = warden.io.request(WardenAction::ListPorts).await;
        let listed = facts.history.inventory(present, &config.rails);
        let listed = listed.iter().find(|listed| listed.id == port.id).context("no such port")?;
        let status = warden.read_port(&port.id).await;
        readings.push(PortReading {
            state: if listed.state == LinkState::Missing { LinkState::Missing } else { status.state },
            drops: status.link_drops.unwrap_or(0),
            lacks_device_file: status.lacks_device_file,
        });
        match confirm_link_fault(port, &readings, rail, may_drain) {
            Some(found) => return Ok(found),
            None => warden.io.perform(WardenAction::Sleep(READING_INTERVAL)).await,
        }
    }
}

pub(super) async fn count_rails(warden: &Warden<'_>, rail: u8, may_drain: bool) -> Result<Found> {
    let (_, node) = warden.read_node().await?;
    Ok(confirm_too_few_rails(&node, rail, may_drain))
}

pub(super) async fn inspect(warden: &Warden<'_>, rail: u8) -> Result<Found> {
    let findings = warden.inspect().await?.as_input().findings();
    Ok(fault_to_annotate(&findings, rail).ok_or(DrainOutcome::NotReproduced))
}
