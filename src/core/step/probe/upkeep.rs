//! What a probe asks of its warden once the verdict is known: to update the node's comment, history and baseline.
//! On a healthy node whose ports and GPUs are all in the history, that is only a new baseline, twice a day.

use super::action::{Input, ProbeAction};
use super::confirm::outcomes_in;
use super::state::Probe;
use crate::check::comment::is_comment_outdated;
use crate::model::fabric::PortId;
use crate::model::finding::{FaultKind, Finding, Severity};
use crate::model::layout::Role;
use crate::step::messages::{LauncherMessage, ProbeMessage};
use crate::warden::request::{WardenReply, WardenRequest};

pub(super) async fn keep_node_up_to_date(probe: &mut Probe, me: usize) {
    probe.workers.stop().await;
    update_inspection_comment(probe, me).await;

    let new_rails = new_rails(probe, me);
    // Loopback does not show that a port is cabled as a rail.
    let has_partners = probe.check.evidence.nodes.len() > 1;
    if has_partners && (!new_rails.is_empty() || !probe.facts.non_rails_in_history().is_empty()) {
        ask_briefly(probe, WardenRequest::RecordRails(new_rails)).await;
    }
    if is_comment_outdated(&probe.check.evidence, &probe.check.assessment.findings, me)
        && ask_briefly(probe, WardenRequest::ClearComment).await.is_none()
    {
        probe
            .tell(ProbeMessage::UpkeepError("the node's old comment could not be cleared in time".into()))
            .await;
    }
    let new_gpus = new_gpus(probe, me);
    if let Some(deadline) = probe.settings.budget.gpu_history_deadline(probe.io.now())
        && !new_gpus.is_empty()
    {
        probe.ask_warden(WardenRequest::TryGpus(new_gpus), deadline).await;
    }
    if probe.needs_new_baseline {
        ask_briefly(probe, WardenRequest::RenewBaseline).await;
    }
    if probe.has_asked_warden
        && let Some(WardenReply::UpkeepError(Some(error))) =
            ask_briefly(probe, WardenRequest::FirstUpkeepError).await
    {
        probe.tell(ProbeMessage::UpkeepError(error)).await;
    }
}

async fn ask_briefly(probe: &mut Probe, request: WardenRequest) -> Option<WardenReply> {
    probe.ask_warden(request, probe.settings.budget.upkeep_deadline(probe.io.now())).await
}

/// Sets or clears the comment for what the inspection has found. A fault in the traffic test comes first.
async fn update_inspection_comment(probe: &mut Probe, me: usize) {
    let assessment = &probe.check.assessment;
    let node = &probe.check.evidence.nodes[me];
    let fails_here =
        |finding: &Finding| finding.node.as_ref() == Some(&node.name) && finding.severity == Severity::Fail;
    let is_suspect = assessment.confirm_requests.iter().any(|request| request.suspect.port_ref.node == me);
    if is_suspect || assessment.findings.iter().any(fails_here) || node.reports_only {
        return;
    }
    match (probe.inspection.fault_to_annotate(), &node.annotation) {
        (None, Some(old)) if old.fault_kind == FaultKind::Setting && probe.inspection.is_complete => {
            ask_briefly(probe, WardenRequest::ClearComment).await;
        }
        (Some(fault), None) if may_annotate(probe).await => {
            let request =
                WardenRequest::AnnotateInspection { rail: rail_number(probe, me, fault.port.as_ref()) };
            let reply = probe.ask_warden(request, probe.settings.budget.warden_reply_deadline()).await;
            for (_, outcome) in outcomes_in(reply) {
                probe.tell(ProbeMessage::Annotated(outcome)).await;
            }
        }
        _ => {}
    }
}

/// Asks the launcher, which lets only a few nodes call slurmctld.
async fn may_annotate(probe: &Probe) -> bool {
    probe.tell(ProbeMessage::AsksToAnnotate).await;
    let deadline = probe.settings.budget.upkeep_deadline(probe.io.now());
    loop {
        match probe.io.request(|reply| ProbeAction::ReadInput { deadline, reply }).await {
            Input::Message(LauncherMessage::MayAnnotate(node)) if node == probe.settings.node => return true,
            Input::Message(_) => {}
            Input::Closed | Input::TimedOut => return false,
        }
    }
}

/// The inspection also covers rails that the job does not select, and the node alone knows their numbers. A
/// fault of the whole node gives 0, which its comment does not show.
fn rail_number(probe: &Probe, me: usize, port: Option<&PortId>) -> u8 {
    let evidence = &probe.check.evidence;
    let tested = evidence.ports_of(me).find(|&candidate| Some(&evidence.port(candidate).id) == port);
    let number = match tested.and_then(|tested| evidence.rail_of(tested)) {
        Some(rail) => Some(evidence.rail_number(rail)),
        None => port.and_then(|port| probe.facts.rail_number(&probe.settings.config, port)),
    };
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}

/// The rails that have passed and that the node's history lacks.
fn new_rails(probe: &Probe, me: usize) -> Vec<PortId> {
    let evidence = &probe.check.evidence;
    let facts = &probe.facts;
    evidence
        .ports_of(me)
        .filter(|&port| evidence.is_proven(port))
        .map(|port| evidence.port(port))
        .filter(|port| port.role == Role::Rail && facts.history.is_new_rail(&facts.present, port))
        .map(|port| port.id.clone())
        .collect()
}

/// The pairs of port and GPU on which GPUDirect has worked, and that the node's history lacks.
fn new_gpus(probe: &Probe, me: usize) -> Vec<(PortId, String)> {
    let evidence = &probe.check.evidence;
    let facts = &probe.facts;
    let mut new = Vec::new();
    for memory in evidence.ports_of(me).flat_map(|port| port.gpu_memories(&evidence.nodes)) {
        let port = evidence.port(memory.port_ref);
        if let Some(pair) = memory.pair(&evidence.nodes)
            && evidence.gpu.working(memory).is_some()
            && !pair.expected
            && facts.history.is_untried_gpu(&facts.present, port, &pair.gpu, &probe.boot_id)
        {
            new.push((port.id.clone(), pair.gpu.clone()));
        }
    }
    new
}
