//! The launcher's state machine. The launcher runs beside the user's srun. It starts the probes in a step of their
//! own, collects their report, and makes the one decision that every task of the user's step obeys.

mod action;
mod probes;
mod state;
mod stored;

use anyhow::Result;
use fabric_check_contract::config::{Config, Steps};
use fabric_check_contract::handoff::TaskOrder;

pub use self::action::{LauncherAction, Pmi, ProbeStepEvent, ProbeStepRequest, StoreAction};
pub use self::state::LauncherSettings;
use self::state::{Launcher, node_count};
use super::decision::{DecisionInput, decide};
use crate::machine::Machine;
use crate::model::environment::Environment;
use crate::model::finding::{Code, Finding};
use crate::report::text::render;
use crate::report::{Decision, Report, Verdict};

pub type LauncherMachine = Machine<'static, LauncherAction, ()>;

/// `config` is an error if the site's configuration could not be read.
pub fn launcher_machine(settings: LauncherSettings, config: Result<Config>) -> LauncherMachine {
    Machine::new(|io| async move {
        let mut launcher = Launcher::new(io, settings);
        let report = match &config {
            Ok(config) => match check_step(&mut launcher, config).await {
                Ok(Some(report)) => report,
                Ok(None) => return launcher.io.perform(LauncherAction::OrderTasks(TaskOrder::Start)).await,
                Err(error) => Report::unchecked(Code::CheckUnfinished, format!("{error:#}")),
            },
            Err(error) => Report::unchecked(Code::BadConfiguration, error.to_string()),
        };
        conclude(&launcher, report, &config.unwrap_or_default().steps).await;
    })
}

/// Gives `None` for a step that needs no check.
async fn check_step(launcher: &mut Launcher, config: &Config) -> Result<Option<Report>> {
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
    let report = match launcher.jobs.first() {
        Some(job) if !config.steps.reuse_for.is_zero() => {
            stored::reuse_or_check(launcher, job, &components, config).await?
        }
        _ => probes::run_probes(launcher, &components, config).await?,
    };
    Ok(Some(report))
}

async fn conclude(launcher: &Launcher, mut report: Report, site: &Steps) {
    let Launcher { io, settings, jobs } = launcher;
    if launcher.is_interrupted().await {
        report.reused = None;
        report.add([Finding::unchecked(Code::Interrupted, "the check was interrupted")]);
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
    let order = decide(&mut report, &DecisionInput { request: settings.request, site, jobs, variable });
    tracing::debug!("verdict {}, order: {order}", report.verdict);

    // The decision goes out first, so that a slow file system or a frozen node cannot hold it up.
    io.perform(LauncherAction::TellUser(render(&report))).await;
    io.perform(LauncherAction::OrderTasks(order)).await;
    let job_to_requeue = jobs.first().filter(|_| report.decision == Some(Decision::Requeue)).cloned();
    io.perform(LauncherAction::SaveReport(Box::new(report))).await;

    // A requeue comes after the report is saved, because Slurm then ends the whole job.
    let deadline = settings.budget.deadline();
    if let Some(job) = job_to_requeue
        && let Err(error) = io.request(|reply| LauncherAction::Requeue { job, deadline, reply }).await
    {
        io.perform(LauncherAction::TellUser(vec![format!("not requeued: {error:#}")])).await;
    }
    // The plugin starts the application only once the launcher has ended, and no probe may still hold a port then.
    io.perform(LauncherAction::WaitForProbes { deadline }).await;
}
