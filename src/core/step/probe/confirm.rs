//! Having the wardens confirm the check's findings, and passing on what they did.

use anyhow::Result;

use super::action::{Milestone, ProbeAction};
use super::state::Probe;
use crate::check::confirm_request::{ConfirmMethod, ConfirmRequest};
use crate::check::round::exchange::{Exchange, Topic};
use crate::model::drain::{DrainOutcome, FaultKey};
use crate::step::messages::ProbeMessage;
use crate::warden::confirm::ConfirmPlan;
use crate::warden::request::{Contribution, WardenReply, WardenRequest};

pub(super) type Outcomes = Vec<(FaultKey, DrainOutcome)>;

/// Every probe calls this with the same requests.
pub(super) async fn ask_wardens(probe: &mut Probe, me: usize, requests: &[ConfirmRequest]) -> Result<()> {
    if requests.is_empty() {
        return Ok(());
    }
    let evidence = &probe.check.evidence;
    let plan = ConfirmPlan::new(evidence, requests);
    let index_of = |name: &String| evidence.nodes.iter().position(|node| node.name == *name);
    let members: Vec<_> = plan.members.iter().filter_map(|member| index_of(&member.name)).collect();
    let local = requests.iter().filter(|request| request.is_local());
    let nodes =
        members.iter().copied().chain(local.clone().map(|request| request.suspect.port_ref.node)).collect();
    probe.io.perform(ProbeAction::Log(Milestone::Confirmation { nodes })).await;

    if !plan.members.is_empty() {
        probe.show_progress("testing the suspects again".into()).await;
        // A warden would take this probe's own workers for processes of the user's that hold the ports.
        probe.workers.stop().await;
        let own_position = plan.position(&probe.settings.node);
        let own_faults: Vec<_> =
            own_position.iter().flat_map(|&at| plan.suspects(at)).map(|(_, key)| key).collect();
        let outcomes = relay(probe, own_position.map(|_| plan), &members).await?;
        for key in own_faults {
            tell_outcome(probe, key, &outcomes).await;
        }
    }
    for request in local.filter(|request| request.suspect.port_ref.node == me) {
        confirm_locally(probe, request).await;
    }
    Ok(())
}

/// Carries the wardens' sealed messages until they mark one as their last, or one of them drops out. Every probe
/// joins every all-gather. `plan` is `None` on a node whose warden takes no part.
async fn relay(probe: &mut Probe, plan: Option<ConfirmPlan>, members: &[usize]) -> Result<Outcomes> {
    let deadline = probe.settings.budget.warden_reply_deadline();
    let mut reply = match plan {
        Some(plan) => probe.ask_warden(WardenRequest::Confirm(plan), deadline).await,
        None => None,
    };
    loop {
        let own = match &reply {
            Some(WardenReply::Contribution(contribution)) => Some(contribution.clone()),
            _ => None,
        };
        let takes_part = own.is_some();
        let mut all: Vec<Option<Contribution>> = probe.exchange.all_gather(Topic::Wardens, own).await?;
        let goes_on =
            members.iter().all(|&member| all[member].as_ref().is_some_and(|message| !message.is_last));
        if takes_part {
            let sealed = members
                .iter()
                .map(|&member| all[member].take().map(|message| message.sealed).unwrap_or_default());
            reply = probe.ask_warden(WardenRequest::Gathered(sealed.collect()), deadline).await;
        }
        if !goes_on {
            return Ok(outcomes_in(reply));
        }
    }
}

async fn confirm_locally(probe: &mut Probe, request: &ConfirmRequest) {
    let &ConfirmRequest { rail, may_drain, suspect, .. } = request;
    let evidence = &probe.check.evidence;
    let key = request.fault_key(&evidence.nodes);
    let request = if request.method == ConfirmMethod::RailCount {
        WardenRequest::TooFewRails { rail, may_drain }
    } else {
        WardenRequest::CheckPort { port: evidence.port(suspect.port_ref).id.clone(), rail, may_drain }
    };
    let outcomes =
        outcomes_in(probe.ask_warden(request, probe.settings.budget.warden_reply_deadline()).await);
    tell_outcome(probe, key, &outcomes).await;
}

async fn tell_outcome(probe: &Probe, key: FaultKey, outcomes: &Outcomes) {
    let outcome = match outcomes.iter().find(|(answered, _)| *answered == key) {
        Some((_, outcome)) => outcome.clone(),
        None => DrainOutcome::Unconfirmed("the retest gave no result".into()),
    };
    probe.tell(ProbeMessage::DrainOutcome(key, outcome)).await;
}

pub(super) fn outcomes_in(reply: Option<WardenReply>) -> Outcomes {
    match reply {
        Some(WardenReply::Outcomes(outcomes)) => outcomes,
        _ => Vec::new(),
    }
}
