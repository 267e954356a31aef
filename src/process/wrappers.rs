//! The commands that the plugin puts in front of the user's own. Each replaces itself with that command, and leaves the
//! process as it found it.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::channel;
use std::time::{Duration, Instant};
use std::{env, io, iter};

use anyhow::{Context, Result};
use fabric_check_contract::handoff::{REFUSED, Subject, TaskOrder, without_a_verdict};
use fabric_check_contract::pass_folder::PARENT_VARIABLE;
use fabric_check_contract::request::Request;
use fabric_check_contract::settings::{Change, change_variables};
use fabric_check_contract::withdrawal::{Task, Withdrawal};
use nix::sys::signal::Signal;

use crate::sys::node::variables;
use crate::sys::os::clock::time_left;
use crate::sys::os::log::tell_user;
use crate::sys::os::process;

/// A shell exits with these statuses for a command that it cannot run or cannot find.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct CheckArguments {
    #[arg(long)]
    words: Request,
    /// The launcher is killed after this time.
    #[arg(long, value_parser = humantime::parse_duration)]
    limit: Duration,
    /// The cluster of slurm.conf.
    #[arg(long)]
    local_cluster: String,
    /// One of the launcher's arguments.
    #[arg(long = "with")]
    launcher_arguments: Vec<OsString>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct WithdrawArguments {
    #[arg(long, value_parser = |text: &str| Withdrawal::parse(text).ok_or("it is not a withdrawal"))]
    rails: Withdrawal,
    /// The command is a job's script.
    #[arg(long)]
    script: bool,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// salloc has no hook between its allocation and its command, so this runs as its command.
pub fn check_then_run(arguments: &CheckArguments) -> ExitCode {
    let order = run_launcher(arguments).unwrap_or_else(|error| {
        let (order, message) = without_a_verdict(arguments.words, Subject::Job, &format!("{error:#}"));
        tell_user([message]);
        order
    });
    let passes = (PARENT_VARIABLE.into(), env::temp_dir().to_str().map(String::from));
    match order {
        TaskOrder::Refuse => REFUSED.into(),
        TaskOrder::Start => run(&arguments.command, [passes]),
        TaskOrder::Degrade(rails, _) => run_without(&rails, None, true, &arguments.command, Some(passes)),
    }
}

fn run_launcher(arguments: &CheckArguments) -> Result<TaskOrder> {
    let deadline = Instant::now() + arguments.limit;
    let job = env::var("SLURM_JOB_ID").context("SLURM_JOB_ID")?;
    let other_cluster = env::var("SLURM_CLUSTER_NAME").ok().filter(|name| *name != arguments.local_cluster);
    let mut command = Command::new(env::current_exe()?);
    command.args(["launch", &format!("--job={job}")]).args(&arguments.launcher_arguments);
    command.args(other_cluster.map(|name| format!("--cluster={name}")));
    command.env(PARENT_VARIABLE, env::temp_dir()).stdin(Stdio::null()).stdout(Stdio::piped());
    process::tie_to_parent(&mut command, Signal::SIGTERM);
    let mut launcher = command.spawn().context("cannot start the launcher")?;
    let (sender, lines) = channel();
    process::forward_lines(launcher.stdout.take(), sender, |line| line)?;
    let order = lines.recv_timeout(time_left(deadline));
    if process::wait_until(&mut launcher, deadline).is_none() {
        process::kill(&mut launcher);
    }
    order.ok().and_then(|line| TaskOrder::parse(&line)).context("the launcher gave no verdict")
}

/// This runs after the task prologs, so that none of them can give a withdrawn rail back. Nor can the command's own
/// launchers, such as `env`, since it can set the lists again after them.
pub fn withdraw_then_run(WithdrawArguments { rails, script, command }: &WithdrawArguments) -> ExitCode {
    let node = env::var("SLURMD_NODENAME").unwrap_or_default();
    run_without(rails, Some(&node), *script, command, None)
}

fn run_without(
    rails: &Withdrawal,
    node: Option<&str>,
    is_script: bool,
    command: &[OsString],
    other_change: Option<Change>,
) -> ExitCode {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let variables = variables().collect();
    let task = Task { node, is_script, is_in_container: false, variables, command: &words, can_insert: true };
    match rails.changes_for(&task) {
        Ok(changes) => {
            let mut command = command.to_vec();
            if let Some(index) = changes.insert_at {
                command.splice(index..index, changes.env_command().into_iter().map(OsString::from));
            }
            run(&command, changes.variables.into_iter().chain(other_change))
        }
        Err(error) => {
            let subject = if is_script { Subject::Job } else { Subject::Step };
            tell_user([format!("cannot degrade, {subject} not started: {error}")]);
            REFUSED.into()
        }
    }
}

/// Returns only if the command cannot be run. Slurm looks for a program on the PATH, and then in the working folder.
fn run(command: &[OsString], changes: impl IntoIterator<Item = Change>) -> ExitCode {
    let Some((program, arguments)) = command.split_first() else { return NOT_FOUND.into() };
    let changes: Vec<_> = changes.into_iter().collect();
    let execute = |path: &OsStr| {
        let mut command = Command::new(path);
        change_variables(&mut command, changes.clone());
        command.args(arguments).exec()
    };
    let in_folder = Path::new(".").join(program);
    let mut errors = iter::once(program.as_os_str()).chain([in_folder.as_os_str()]).map(execute);
    let error = errors.find(|error| error.kind() != io::ErrorKind::NotFound);
    let status = if error.is_some() { CANNOT_RUN } else { NOT_FOUND };
    let error = error.unwrap_or(io::Error::from_raw_os_error(libc::ENOENT));
    tell_user([format!("cannot run {}: {error}", program.display())]);
    status.into()
}
