//! The launcher's state machine. The launcher runs beside the user's srun, or ahead of a job's script. It starts the
//! probes in a step of their own, collects their report, and makes the one decision that every task obeys.

mod action;
mod conclusion;
mod looking;
mod probes;
mod state;
mod stored;

use anyhow::Result;
use fabric_check_contract::config::{Allocation, Config, Steps};
use fabric_check_contract::handoff::{Origin, TaskOrder};

pub use self::action::{LauncherAction, ProbeStepEvent, ProbeStepRequest, StoreAction, Suspension};
use self::conclusion::{Outcome, conclude};
use self::state::Launcher;
pub use self::state::{LauncherSettings, Prolog};
use self::stored::{CacheEntry, JobCheck};
use super::look::LinksByNode;
use super::tracker::no_room;
use crate::machine::Machine;
use crate::model::finding::Code;
use crate::report::Report;

pub type LauncherMachine = Machine<'static, LauncherAction, ()>;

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

/// Gives `None` for a job or a step that needs no check.
async fn check_step(launcher: &mut Launcher, config: &Config) -> Result<Option<Outcome>> {
    if let Some(why) = launcher.io.request(LauncherAction::FindLackOfRoom).await {
        return Ok(Some(Report::of_findings(vec![no_room(&why)]).into()));
    }
    let deadline = launcher.settings.budget.probes_deadline();
    (launcher.jobs, launcher.components) =
        launcher.io.request(|reply| LauncherAction::FindStep { deadline, reply }).await?;
    if !is_wanted(launcher, &config.steps) && !launcher.is_interrupted().await {
        return Ok(None);
    }
    let mut entry = None;
    if !config.steps.reuse_for.is_zero() {
        entry = Some(CacheEntry::open(launcher, config).await);
    }
    if let Some(usable) = entry.as_ref().filter(|entry| entry.may_reuse(launcher)) {
        if let Some(report) = usable.reuse(launcher, config).await {
            return Ok(Some(report.into()));
        }
        if let Some(JobCheck { report, links, new_findings }) = usable.reuse_job_check(launcher, config).await
        {
            let to_keep = entry.map(|entry| (entry, links));
            return Ok(Some(Outcome { report, new_findings: Some(new_findings), to_keep }));
        }
    }
    let obstacles = looking::prepare_nodes(launcher).await;
    let (report, links) = if obstacles.is_empty() && !launcher.is_interrupted().await {
        probes::run_probes(launcher, config).await?
    } else {
        (Report::of_findings(obstacles), LinksByNode::new())
    };
    Ok(Some(Outcome { report, new_findings: None, to_keep: entry.map(|entry| (entry, links)) }))
}

/// The plugin may have had to guess whether the site's default covers the job. Slurm has now said what it is.
fn is_wanted(launcher: &Launcher, site: &Steps) -> bool {
    let nodes = launcher.node_count().try_into().ok();
    launcher.settings.origin == Origin::Flag
        || launcher.jobs.iter().any(|job| {
            site.covers(Allocation {
                nodes,
                partition: job.partition.as_deref(),
                account: job.account.as_deref(),
            })
        })
}
