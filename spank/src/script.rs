//! The check of a whole allocation, in the task that is about to become the job's script or salloc's shell.
//!
//! It runs as the job's user, with the job's output already open. Slurm drains a node on which a batch step fails to
//! start, but not one on which the task exits, so a refusal is only ever an exit status.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use fabric_check_contract::config::Allocation;
use fabric_check_contract::handoff::{Subject, TaskOrder};
use fabric_check_contract::pass_folder::PARENT_VARIABLE;
use fabric_check_contract::script_exports::plain_exports;
use fabric_check_contract::timed::{on_file_system, read_regular_file};
use fabric_check_contract::withdrawal;
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::launcher::{Check, Plan, plan};
use crate::slurm::{ScriptStep, Spank};
use crate::{child, hold, options};

pub fn order_for(spank: &Spank, job: u32, step: ScriptStep) -> TaskOrder {
    options::read_from_variables(spank);
    // A job that another job's script has submitted inherits that one's variables.
    spank.change_variables(withdrawal::undo(&|name| spank.variable(name)));
    spank.unset_variable(PARENT_VARIABLE);
    // The site's default covers the steps of an interactive job, and not its shell.
    if step == ScriptStep::Interactive && options::given().flags().request().is_none() {
        return TaskOrder::Start;
    }
    // The variables of a heterogeneous job describe only its first component.
    let is_plain = spank.variable("SLURM_HET_SIZE").is_none();
    let [nodes, partition, account] = ["SLURM_JOB_NUM_NODES", "SLURM_JOB_PARTITION", "SLURM_JOB_ACCOUNT"]
        .map(|name| spank.variable(name).filter(|_| is_plain));
    let nodes = nodes.and_then(|count| count.parse().ok());
    let allocation = Allocation { nodes, partition: partition.as_deref(), account: account.as_deref() };
    match plan(spank, allocation, Subject::Job, None) {
        Plan::Unchecked => TaskOrder::Start,
        Plan::Decided(order) => order,
        Plan::Run(check) => {
            hold::make_signallable();
            // Slurm makes a TMPDIR that is missing only after this hook, and a task prolog may name another.
            let temporary = spank.variable("TMPDIR").filter(|folder| {
                folder.starts_with('/') && metadata(folder.into()).is_some_and(|file| file.is_dir())
            });
            spank.set_variable(PARENT_VARIABLE, temporary.as_deref().unwrap_or("/tmp"));
            let order = ignoring_user_signals(|| check.run(launcher(spank, job, &check)));
            order.unwrap_or_else(|error| check.without_launcher(&error))
        }
    }
}

fn metadata(path: PathBuf) -> Option<fs::Metadata> {
    on_file_system(move || fs::metadata(path)).ok()
}

fn launcher(spank: &Spank, job: u32, check: &Check) -> io::Result<Command> {
    let srun = match &check.config.warden.scontrol {
        Some(scontrol) if metadata(scontrol.with_file_name("srun")).is_some_and(|file| file.is_file()) => {
            scontrol.with_file_name("srun")
        }
        _ => child::command_of_slurmstepd("srun")?,
    };
    let mut launcher = check.launcher(job, &srun);
    // The job's own SLURM_CONF may name a file that only the host of sbatch has.
    launcher
        .env_clear()
        .envs(spank.variables())
        .envs(exports_of_script(spank))
        .envs(env::var_os("SLURM_CONF").map(|path| ("SLURM_CONF", path)));
    Ok(launcher)
}

fn exports_of_script(spank: &Spank) -> Vec<(String, String)> {
    let script = spank.command().filter(|_| matches!(spank.script_step(), Some((_, ScriptStep::Batch))));
    let file = script.and_then(|script| read_regular_file(Path::new(&script.program)).ok());
    let bytes = file.map(|(_, bytes)| bytes).unwrap_or_default();
    plain_exports(&String::from_utf8_lossy(&bytes))
}

/// `sbatch --signal=B:USR1` would end the job here, before its script has had the chance to trap the signal.
fn ignoring_user_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the only handlers that are installed are those that were there before.
    let set = |number, handler| unsafe { signal(number, handler) };
    let previous = [Signal::SIGUSR1, Signal::SIGUSR2].map(|number| (number, set(number, SigHandler::SigIgn)));
    let result = work();
    for (number, handler) in previous {
        let _ = handler.and_then(|handler| set(number, handler));
    }
    result
}
