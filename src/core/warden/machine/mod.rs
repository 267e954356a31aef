//! The warden's state machine. A warden runs as root beside each probe. It answers the probe's requests one at a
//! time, retests what the probe reports, and drains or annotates its own node only.
//!
//! The probe belongs to the job's user, so a request only says where to look. Its `may_drain` can forbid a drain,
//! and never suffices for one.

mod action;
mod exchange;
mod known_links;
mod links;
mod local_faults;
mod quota;
mod retest;
mod state;
mod upkeep;

use anyhow::{Context, Result};

pub use self::action::{PortStatus, ReceiveError, StopReason, WardenAction};
pub use self::quota::Quota;
use self::quota::QuotaUse;
use self::state::Warden;
pub use self::state::WardenSettings;
use super::drainer::Controller;
use super::request::{WardenReply, WardenRequest};
use crate::machine::Machine;

pub type WardenMachine<'a> = Machine<'a, WardenAction, StopReason>;

pub fn warden_machine<'a>(settings: WardenSettings, controller: impl Controller + 'a) -> WardenMachine<'a> {
    Machine::new(|io| async move {
        let Err(reason) = serve(&mut Warden::new(io, settings, &controller)).await;
        reason
    })
}

async fn serve(warden: &mut Warden<'_>) -> Result<std::convert::Infallible, StopReason> {
    let deadline = warden.budget.deadline();
    let mut quotas = QuotaUse::default();
    loop {
        let request = warden.receive(deadline).await?;
        tracing::debug!("request: {}", <&str>::from(&request));
        quotas.count(&request).map_err(StopReason::OverQuota)?;
        let reply = answer(warden, request).await?;
        let recorded = upkeep::record_actions(warden).await;
        warden.note_upkeep(recorded);
        warden.send(reply, deadline).await?;
    }
}

async fn answer(warden: &mut Warden<'_>, request: WardenRequest) -> Result<WardenReply, StopReason> {
    use WardenRequest::{AnnotateInspection, CheckPort, Confirm};
    if matches!(request, Confirm(_) | CheckPort { .. } | AnnotateInspection { .. }) {
        warden.drainer.cables = warden.io.request(WardenAction::ReadCables).await;
        warden.drainer.date = warden.io.request(WardenAction::ReadDate).await.as_secs();
    }
    let upkeep = match request {
        WardenRequest::Gathered(_) => return Err(StopReason::StrayMessage),
        WardenRequest::Confirm(plan) => {
            return Ok(WardenReply::Outcomes(retest::confirm(warden, &plan).await));
        }
        WardenRequest::CheckPort { port, rail, may_drain } => {
            return Ok(local_faults::reply(
                rail,
                local_faults::check_port(warden, &port, rail, may_drain).await,
            ));
        }
        WardenRequest::WatchLinks(ports) => {
            return Ok(WardenReply::DownFor(links::down_for(warden, &ports).await));
        }
        WardenRequest::TooFewRails { rail, may_drain } => {
            return Ok(local_faults::reply(rail, local_faults::count_rails(warden, rail, may_drain).await));
        }
        WardenRequest::AnnotateInspection { rail } => {
            return Ok(local_faults::reply(rail, local_faults::inspect(warden, rail).await));
        }
        WardenRequest::ReadBridges(bridges) => {
            let acs = warden.io.request(|reply| WardenAction::ReadBridges(bridges, reply)).await;
            return Ok(WardenReply::Bridges(acs));
        }
        WardenRequest::FirstUpkeepError => {
            return Ok(WardenReply::UpkeepError(warden.first_upkeep_error.clone()));
        }
        WardenRequest::RecordRails(ports) => upkeep::record_rails(warden, &ports).await,
        WardenRequest::TryGpus(pairs) => {
            upkeep::try_gpus(warden, &pairs).await.context("cannot try GPUDirect")
        }
        WardenRequest::ClearComment => upkeep::clear_comment(warden).await,
        WardenRequest::RenewBaseline => upkeep::renew_baseline(warden).await,
    };
    warden.note_upkeep(upkeep);
    Ok(WardenReply::Done)
}
