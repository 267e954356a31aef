//! The hook in srun, which runs after the step is created and before its tasks are launched.

use std::process::Command;
use std::time::Instant;
use std::{env, io};

use fabric_check_contract::budget::Budget;
use fabric_check_contract::config::Allocation;
use fabric_check_contract::handoff::{Subject, TaskOrder};
use fabric_check_contract::request::OnFailure;
use fabric_check_contract::settings::change_variables;
use fabric_check_contract::withdrawal;

use crate::hold::HOLD;
use crate::interrupt::{Interrupts, has_waiting_connection};
use crate::launcher::{Check, Plan, plan};
use crate::message::tell_user;
use crate::restart::{Restart, has_made_its_job};
use crate::slurm::{Spank, StepCommand};
use crate::slurm_conf::{credential_life, default_pmi, other_cluster};
use crate::{hint, options, step_file};

/// The user's step, as the hook sees it.
struct Step {
    job: u32,
    id: u32,
    /// The hook runs once for a heterogeneous step, and is told the nodes of only one component.
    known_nodes: u32,
    is_heterogeneous: bool,
}

impl Step {
    fn of(spank: &Spank) -> Option<Self> {
        let (job, id) = spank.ordinary_step()?;
        let is_heterogeneous =
            env::var_os("SLURM_HET_SIZE").is_some() || env::args_os().any(|word| word == ":");
        Some(Self { job, id, known_nodes: spank.nodes()?, is_heterogeneous })
    }

    /// Reads a variable that Slurm has set for this step's job. Those of another job or component say nothing.
    fn job_variable(&self, name: &str) -> Option<String> {
        let is_own_job = env::var("SLURM_JOB_ID").is_ok_and(|job| job == self.job.to_string());
        env::var(name).ok().filter(|_| is_own_job && !self.is_heterogeneous && !has_made_its_job())
    }
}

pub fn check_step(spank: &Spank) {
    let given = options::given();
    let Some(step) = Step::of(spank).filter(|_| !given.is_probe_step) else { return };
    if given.has_flag()
        && let Some(command) = spank.command()
        && let Some(hint) = hint::for_missing_equals_sign(&command.program, hint::program_exists)
    {
        tell_user(&hint);
    }
    let order = order_for(spank, &step);
    step_file::keep_until_success(step.job, step.id);
    let Some(order) = order else { return };
    let hold = if order != TaskOrder::Refuse && has_waiting_connection() { HOLD } else { "" };
    options::send_order(spank, &format!("{hold}{order}"));
}

/// Runs the check, or gives `None` if the step is not to be checked.
fn order_for(spank: &Spank, step: &Step) -> Option<TaskOrder> {
    let [partition, account] =
        ["SLURM_JOB_PARTITION", "SLURM_JOB_ACCOUNT"].map(|name| step.job_variable(name));
    let nodes = (!step.is_heterogeneous).then_some(step.known_nodes);
    let allocation = Allocation { nodes, partition: partition.as_deref(), account: account.as_deref() };
    let subject = if has_made_its_job() { Subject::Job } else { Subject::Step };
    let life = credential_life();
    let check = match plan(spank, allocation, subject, Some(life)) {
        Plan::Unchecked => return None,
        Plan::Decided(order) => return Some(order),
        Plan::Run(check) => check,
    };
    let start = Instant::now();
    let order = check.run(launcher(spank, step, &check));
    // The check takes half the credential's life at most, so only a suspension leads here.
    if start.elapsed() >= Budget::usable_life(life) && !Interrupts::caught() {
        restart_with_new_credential(subject);
        return Some(TaskOrder::Refuse);
    }
    Some(order.unwrap_or_else(|error| check.without_launcher(&error)))
}

fn launcher(spank: &Spank, step: &Step, check: &Check) -> io::Result<Command> {
    let mut launcher = check.launcher(step.job, &env::current_exe()?);
    launcher.arg(format!("--step={}", step.id)).args(application_arguments(spank, step));
    launcher.args(other_cluster().map(|name| format!("--cluster={name}")));
    if check.request.on_failure == OnFailure::Degrade {
        change_variables(&mut launcher, withdrawal::undo(&|name| env::var(name).ok()));
    }
    Ok(launcher)
}

fn restart_with_new_credential(subject: Subject) {
    let what = "the step's credential expired while the job was suspended";
    let Some(restart) = Restart::of_this_srun() else {
        return tell_user(&format!("{what}, {subject} not started; run it again"));
    };
    tell_user(&format!("{what}, so the step is started again"));
    if let Err(error) = restart.when_srun_exits() {
        tell_user(&format!("cannot start srun again, step not started: {error}"));
    }
}

/// The launcher's arguments that say what the step will run, and how.
fn application_arguments(spank: &Spank, step: &Step) -> Vec<String> {
    let Some(StepCommand { words, word_count, .. }) = spank.command() else { return Vec::new() };
    let srun_options = env::args_os().take(env::args_os().len().saturating_sub(word_count)).skip(1);
    let mut arguments: Vec<_> =
        srun_options.map(|word| format!("--srun-option={}", word.to_string_lossy())).collect();
    arguments.extend(step.is_heterogeneous.then(|| "--srun-option=:".into()));
    arguments.extend(words.iter().map(|word| format!("--command={word}")));
    arguments.extend(default_pmi().map(|kind| format!("--default-pmi={kind}")));
    arguments.extend(spank.tasks().map(|tasks| format!("--tasks={tasks}")));
    arguments.push(format!("--nodes={}", step.known_nodes));
    arguments
}
