//! Running Slurm's commands, each by a deadline.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fabric_check_core::step::probe_step::inherits;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::sys::os::clock::time_left;
use crate::sys::os::process;

const TIME_TO_END: Duration = Duration::from_secs(1);

pub enum Line {
    Output(String),
    Error(String),
}

/// Without the variables that Slurm's commands would take for options, and with no input.
pub fn new(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| !inherits(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.stdin(Stdio::null());
    command
}

/// It gets `last_signal` if this thread ends first.
pub fn start(command: &mut Command, last_signal: Signal) -> Result<(Child, Receiver<Line>)> {
    process::tie_to_parent(command.stdout(Stdio::piped()).stderr(Stdio::piped()), last_signal);
    let mut child =
        command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let (sender, lines) = channel();
    process::forward_lines(child.stdout.take(), sender.clone(), Line::Output)?;
    process::forward_lines(child.stderr.take(), sender, Line::Error)?;
    Ok((child, lines))
}

#[derive(Default)]
pub struct CommandOutput {
    pub output: Vec<String>,
    pub errors: Vec<String>,
    /// `None` if it was still running at the deadline.
    pub status: Option<ExitStatus>,
}

impl CommandOutput {
    /// Why there is no result.
    pub fn first_error(&self) -> &str {
        let error = self.errors.iter().find(|line| line.contains("error") || line.contains("option"));
        let excuse = error.or(self.errors.last()).map_or("it said nothing", |line| line);
        if self.status.is_some() { excuse } else { "it did not end in time" }
    }
}

/// It gets `last_signal` at the deadline. srun must get SIGTERM, since killing it would strand its step.
pub fn run(command: &mut Command, deadline: Instant, last_signal: Signal) -> Result<CommandOutput> {
    let ((mut child, lines), mut said) = (start(command, last_signal)?, CommandOutput::default());
    while let Some(line) = lines.recv_timeout(time_left(deadline)).ok().filter(|_| Instant::now() <= deadline)
    {
        match line {
            Line::Output(line) => said.output.push(line),
            Line::Error(line) => said.errors.push(line),
        }
    }
    // Past the deadline the output may be cut short, whatever the status.
    let is_whole = Instant::now() <= deadline;
    let status = process::wait_until(&mut child, deadline);
    if status.is_none() {
        let _ = kill(Pid::from_raw(child.id().cast_signed()), last_signal);
        process::wait_until(&mut child, Instant::now() + TIME_TO_END);
    }
    Ok(CommandOutput { status: status.filter(|_| is_whole), ..said })
}

/// An error unless it succeeds in time.
pub fn ask(program: &Path, arguments: &[&str], deadline: Instant) -> Result<CommandOutput> {
    let said = run(new(program).args(arguments), deadline, Signal::SIGKILL)?;
    let name = program.file_name().unwrap_or_default().display();
    let what = format!("{name} {}", arguments.iter().take(2).copied().collect::<Vec<_>>().join(" "));
    // scontrol says this on standard output, and any command may warn of slurm.conf on standard error.
    let not_found = said.output.last().filter(|line| line.ends_with("not found"));
    match (said.status, not_found.or(said.errors.last()).or(said.output.last())) {
        (Some(status), _) if status.success() => Ok(said),
        (Some(_), Some(last)) => bail!("`{what}` failed: {last}"),
        (Some(status), None) => bail!("`{what}` failed: {status}"),
        (None, _) => bail!("Slurm's controller did not answer `{what}` in time"),
    }
}

/// Whether an error of [`ask`] is the controller's refusal to show what `PrivateData` covers.
pub fn is_denied(error: &anyhow::Error) -> bool {
    error.to_string().ends_with("Access/permission denied")
}
