//! The launcher's state machine. The launcher runs beside the user's srun. It starts the probes in a step of their
//! own, collects their report, and makes the one decision that every task of the user's step obeys.

mod action;
mod looking;
mod probes;
mod state;
mod stored;

use std::slice;

use anyhow::Result;
use fabric_check_contract::config::{Config, Steps};
use fabric_check_contract::handoff::TaskOrder;

pub use self::action::{LauncherAction, Pmi, ProbeStepEvent, ProbeStepRequest, StoreAction, Suspension};
pub use self::state::LauncherSettings;
use self::state::{Launcher, node_count};
use self::stored::CacheEntry;
use super::decision::{DecisionInput, decide};
use super::look::LinksByNode;
use super::tracker::no_room;
use crate::machine::Machine;
use crate::model::environment::Environment;
use crate::model::finding::{Code, Finding};
use crate::report::text::{notes, render};
use crate::report::{Decision, Report, Verdict};

pub type LauncherMachine = Machine<'static, LauncherAction, ()>;

/// A step's report, and what is needed to keep it for later steps if it comes from a check of the step's own.
struct Outcome {
    report: Report,
    to_keep: Option<(CacheEntry, LinksByNode)>,
}

impl From<Report> for Outcome {
    fn from(report: Report) -> Self {
        Self { report, to_keep: None }
    }
}

/// `config` is an error if the site's configuration could not be read.
pub fn launcher_machine(settings: LauncherSettings, config: Result<Config>) -> LauncherMachine {
    Machine::new(|io| async move {
        let mut launcher = Launcher::new(io, settings);
        let outcome = match &config {
            Ok(config) => match check_step(&mut launcher, config).await {
                Ok(Some(outcome)) => outcome,
                Ok(None) => return launcher.io.perform(LauncherAction::OrderTasks(TaskOrder::Start)).await,
                Err(error) => Report::unchecked(Code::CheckUnfinished, format!("{error:#}")).into(),
            },
            Err(error) => Report::unchecked(Code::BadConfiguration, error.to_string()).into(),
        };
        conclude(&launcher, outcome, &config.unwrap_or_default().steps).await;
    })
}

/// Gives `None` for a step that needs no check.
async fn check_step(launcher: &mut Launcher, config: &Config) -> Result<Option<Outcome>> {
    if let Some(why) = launcher.io.request(LauncherAction::FindLackOfRoom).await {
        return Ok(Some(Report::of_findings(vec![no_room(&why)]).into()));
    }
    let deadline = launcher.settings.budget.probes_deadline();
    let (jobs, components) =
        launcher.io.request(|reply| LauncherAction::FindStep { deadline, reply }).await?;
    launcher.jobs = jobs;
    if launcher.settings.skip_if_single_node
        && node_count(&components) == 1
        && !launcher.is_interrupted().await
    {
        return Ok(None);
    }
    let mut entry = None;
    if !config.steps.reuse_for.is_zero() {
        let entry = entry.insert(CacheEntry::open(launcher, &components, config).await);
        if let Some(report) = entry.reuse(launcher, &components, config).await {
            return Ok(Some(report.into()));
        }
    }
    let (report, links) = probes::run_probes(launcher, &components, config).await?;
    Ok(Some(Outcome { report, to_keep: entry.map(|entry| (entry, links)) }))
}

/// A suspension stops the probes, which then look like nodes that do not answer. This puts the real cause in the report.
async fn account_for_suspension(launcher: &Launcher, report: &mut Report) -> Option<Suspension> {
    let Launcher { io, settings, jobs } = launcher;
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

async fn conclude(launcher: &Launcher, Outcome { mut report, to_keep }: Outcome, site: &Steps) {
    let Launcher { io, settings, jobs } = launcher;
    let mut suspension = None;
    if launcher.is_interrupted().await {
        report.reused = None;
        report.add([Finding::unchecked(Code::Interrupted, "the check was interrupted")]);
    } else {
        suspension = account_for_suspension(launcher, &mut report).await;
    }
    report.job = Some(settings.job);
    report.step = Some(settings.step);
    report.seconds = io.now().as_secs_f64();

    // Only a failure needs the job's variables, and reading NCCL's files can wait on a slow home folder.
    let job: Environment = match report.verdict {
        Verdict::Fail => io.request(LauncherAction::ReadJobVariables).await.into_iter().collect(),
        _ => Environment::default(),
    };
    let variable = &|name: &str| job.get(name).map(String::from);
    let order = match suspension {
        // There is nothing to decide. The plugin says what becomes of the step.
        Some(Suspension::OutlastedCredential) => TaskOrder::Refuse,
        _ => decide(&mut report, &DecisionInput { request: settings.request, site, jobs, variable }),
    };
    tracing::debug!("verdict {}, order: {order}", report.verdict);

    // The order goes out before anything is written, so that no file, terminal or frozen node can hold it up.
    io.perform(LauncherAction::OrderTasks(order)).await;
    io.perform(LauncherAction::TellUser(render(&report))).await;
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
}
