//! What the launcher does once it has a report: it decides, tells the user, and leaves its records.

use std::slice;
use std::time::Duration;

use fabric_check_contract::config::Steps;
use fabric_check_contract::handoff::{Origin, TaskOrder};

use super::action::{LauncherAction, Suspension};
use super::looking::follow_to_its_end;
use super::state::Launcher;
use super::stored::CacheEntry;
use crate::model::environment::Environment;
use crate::model::finding::{Code, Finding};
use crate::report::text::{notes, render, render_new};
use crate::report::{Decision, Report, Verdict};
use crate::step::decision::{DecisionInput, decide};
use crate::step::job::StepComponent;
use crate::step::job_note::JobNote;
use crate::step::look::LinksByNode;
use crate::step::probe_step::Placement;

pub(super) struct Outcome {
    pub report: Report,
    /// If the report is that of the job's check, these are the findings that the user has not seen yet.
    pub new_findings: Option<Vec<Finding>>,
    /// What is needed to keep the report for later steps.
    pub to_keep: Option<(CacheEntry, LinksByNode)>,
}

impl From<Report> for Outcome {
    fn from(report: Report) -> Self {
        Self { report, new_findings: None, to_keep: None }
    }
}

/// A suspension stops the probes, which then look like nodes that do not answer. This puts the real cause in the report.
async fn account_for_suspension(launcher: &Launcher, report: &mut Report) -> Option<Suspension> {
    let Launcher { io, settings, jobs, .. } = launcher;
    let is_unfinished = |finding: &Finding| finding.code.is_unfinished();
    let job = jobs.first().filter(|_| report.findings.iter().any(is_unfinished)).cloned();
    let deadline = settings.budget.suspension_query_deadline(io.now());
    let suspension = io.request(|reply| LauncherAction::ReadSuspension { job, deadline, reply }).await?;
    if report.verdict == Verdict::Inconclusive
        || report.findings.iter().any(is_unfinished)
        || suspension == Suspension::OutlastedCredential
    {
        report.reused = None;
        report.findings.retain(|finding| !is_unfinished(finding));
        report.add([Finding::unchecked(Code::CheckUnfinished, "the job was suspended during the check")]);
    }
    Some(suspension)
}

pub(super) async fn conclude(launcher: &Launcher, outcome: Outcome, site: &Steps) {
    let Outcome { mut report, new_findings, to_keep } = outcome;
    let Launcher { io, settings, jobs, .. } = launcher;
    let mut suspension = None;
    if launcher.is_interrupted().await {
        report.reused = None;
        report.add([Finding::unchecked(Code::Interrupted, "the check was interrupted")]);
    } else {
        suspension = account_for_suspension(launcher, &mut report).await;
    }
    report.time = Some(io.request(LauncherAction::ReadDate).await.into());
    report.job = Some(settings.job);
    report.step = settings.step;
    report.subject = Some(settings.subject);
    report.seconds = io.now().as_secs_f64();

    // Only a failure needs the job's variables, and reading the libraries' files can wait on a slow home folder.
    let job: Environment = match report.verdict {
        Verdict::Fail => io.request(LauncherAction::ReadJobVariables).await,
        _ => Environment::default(),
    };
    let order = match suspension {
        // There is nothing to decide. The plugin says what becomes of the step.
        Some(Suspension::OutlastedCredential) => TaskOrder::Refuse,
        _ => {
            let later_change = settings.later_change;
            decide(
                &mut report,
                &DecisionInput { request: settings.request, site, jobs, later_change, job: job.settings() },
            )
        }
    };
    tracing::debug!("verdict {}, order: {order}", report.verdict);

    // The order goes out before anything is written, so that no file, terminal or frozen node can hold it up.
    io.perform(LauncherAction::OrderTasks(order)).await;
    tell_user(launcher, &report, new_findings.as_deref()).await;
    let is_refused = report.decision == Some(Decision::Refuse) && !report.was_interrupted();
    let note = JobNote::of(&report).filter(|_| is_refused && !jobs.iter().any(|job| job.has_note));
    report.decision.get_or_insert(Decision::Refuse);
    if let Some((entry, links)) = to_keep
        && let Some(note) = entry.keep(launcher, &report, links, site).await
    {
        io.perform(LauncherAction::TellUser(notes(slice::from_ref(&note)))).await;
        report.add([note]);
    }
    let job_to_requeue = jobs.first().filter(|_| report.decision == Some(Decision::Requeue)).cloned();
    io.perform(LauncherAction::SaveReport(Box::new(report))).await;

    // A requeue comes after the report is saved, because Slurm then ends the whole job.
    let budget = suspension.map_or(settings.budget, |_| settings.budget.after_suspension(io.now()));
    let deadline = budget.deadline();
    if let Some(job) = job_to_requeue
        && let Err(error) = io.request(|reply| LauncherAction::Requeue { job, deadline, reply }).await
    {
        io.perform(LauncherAction::TellUser(vec![format!("not requeued: {error:#}")])).await;
    }
    // The plugin starts the application only once the launcher has ended, and no probe may still hold a port then.
    io.perform(LauncherAction::WaitForProbes { deadline }).await;
    if let Some(note) = note {
        leave_note(launcher, note, budget.note_deadline(io.now())).await;
    }
}

async fn tell_user(
    Launcher { io, settings, .. }: &Launcher,
    report: &Report,
    new_findings: Option<&[Finding]>,
) {
    let mut lines = Vec::new();
    if settings.origin == Origin::Enforced {
        lines.push(format!("this site does not allow `off`, so the {} is checked", settings.subject));
    }
    lines.extend(match new_findings.filter(|_| report.reused.is_some()) {
        Some(new_findings) => render_new(report, new_findings),
        None => render(report),
    });
    io.perform(LauncherAction::TellUser(lines.clone())).await;
    let has_new_failure = report.verdict == Verdict::Fail && report.reused.is_none();
    if has_new_failure || report.decision == Some(Decision::Refuse) {
        io.perform(LauncherAction::TellIfHidden(lines)).await;
    }
}

/// Only root can write a job's `AdminComment`, so a step of one task takes the note to slurmstepd.
async fn leave_note(launcher: &Launcher, note: JobNote, deadline: Duration) {
    let placement = launcher.placement();
    let Some(first) = placement.components.first() else { return };
    let host_list = first.node_list.clone();
    let nodes =
        launcher.io.request(|reply| LauncherAction::ExpandHostList { host_list, deadline, reply }).await;
    // The node that the note names may be one that does not answer.
    let Some(node) = nodes.iter().find(|node| !note.names(node)).or(nodes.first()) else { return };
    let one_node = StepComponent { node_list: node.clone(), nodes: 1, ..first.clone() };
    let placement = Placement { components: vec![one_node], ..placement };
    if launcher.io.request(|reply| LauncherAction::StartNote(placement, note, reply)).await.is_ok() {
        follow_to_its_end(launcher, deadline).await;
    }
}
