//! Running Slurm's commands, each by a deadline.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fabric_check_contract::budget::Budget;
use fabric_check_core::step::probe_step::inherits;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::sys::os::clock::time_left;
use crate::sys::os::process;

/// How often a wait for a command looks whether it should stop.
pub const STOP_POLL_INTERVAL: Duration = Duration::from_millis(100);

static SLURM_FOLDER: OnceLock<PathBuf> = OnceLock::new();
static CLUSTER: OnceLock<String> = OnceLock::new();

/// Why one of Slurm's commands gave no answer. The commands exit with 1 for every error, so [`ask`] tells the causes
/// apart by their text.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// The controller knows no such job, step or reservation.
    #[error("`{command}` failed: {message}")]
    NotFound { command: String, message: String },
    /// The controller refuses to show what `PrivateData` covers.
    #[error("`{command}` failed: {message}")]
    Denied { command: String, message: String },
    #[error("`{command}` failed: {message}")]
    Failed { command: String, message: String },
    #[error("Slurm's controller did not answer `{command}` in time")]
    TimedOut { command: String },
    #[error(transparent)]
    NotStarted(anyhow::Error),
}

pub enum Line {
    Output(String),
    Error(String),
}

/// Has every later command looked for in `folder` too, after the PATH.
pub fn also_search(folder: PathBuf) {
    let _ = SLURM_FOLDER.set(folder);
}

/// Has every later command act on this cluster, as with `-M`.
pub fn use_cluster(name: &str) {
    let _ = CLUSTER.set(name.into());
}

/// The command gets no input, and none of the variables that Slurm's commands would take for options.
pub fn new(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| !inherits(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    // An srun that has fetched its configuration from the controller sets this from a null pointer.
    if std::env::var_os("SLURM_CONF").is_some_and(|path| path == "(null)") {
        command.env_remove("SLURM_CONF");
    }
    if let Some(folder) = SLURM_FOLDER.get() {
        let mut path = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
        path.extend([":".as_ref(), folder.as_os_str()]);
        command.env("PATH", path);
    }
    command.envs(CLUSTER.get().map(|name| ("SLURM_CLUSTERS", name))).stdin(Stdio::null());
    command
}

/// The child gets `stop_signal` if this thread ends first.
pub fn start(command: &mut Command, stop_signal: Signal) -> Result<(Child, Receiver<Line>)> {
    process::tie_to_parent(command.stdout(Stdio::piped()).stderr(Stdio::piped()), stop_signal);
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
    /// The status is `None` if the command was still running at the deadline.
    pub status: Option<ExitStatus>,
}

impl CommandOutput {
    /// The line that best explains why the command gave no result.
    pub fn first_error(&self) -> &str {
        if self.status.is_none() {
            return "it did not end in time";
        }
        let error = self.errors.iter().find(|line| line.contains("error") || line.contains("option"));
        error.or(self.errors.last()).map_or("it printed no error", String::as_str)
    }
}

/// The child gets `stop_signal` at the deadline. srun must get SIGTERM, since killing it would strand its step.
pub fn run(command: &mut Command, deadline: Instant, stop_signal: Signal) -> Result<CommandOutput> {
    let (mut child, lines) = start(command, stop_signal)?;
    let result = collect(&mut child, &lines, deadline, || false);
    stop(&mut child, stop_signal, Budget::COMMAND_EXIT_TIMEOUT);
    Ok(result)
}

/// Gathers the child's output until it ends, until the deadline, or until `should_stop`.
pub fn collect(
    child: &mut Child,
    lines: &Receiver<Line>,
    deadline: Instant,
    should_stop: fn() -> bool,
) -> CommandOutput {
    let mut result = CommandOutput::default();
    loop {
        let line = lines.recv_timeout(time_left(deadline).min(STOP_POLL_INTERVAL));
        // The output may then be cut short, whatever the status.
        if Instant::now() > deadline || should_stop() {
            return result;
        }
        match line {
            Ok(Line::Output(line)) => result.output.push(line),
            Ok(Line::Error(line)) => result.errors.push(line),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                return CommandOutput { status: process::wait_until(child, deadline), ..result };
            }
        }
    }
}

/// Signals a child that is still running, and gives it `patience` to end.
pub fn stop(child: &mut Child, signal: Signal, patience: Duration) {
    if matches!(child.try_wait(), Ok(None)) {
        let _ = kill(Pid::from_raw(child.id().cast_signed()), signal);
        process::wait_until(child, Instant::now() + patience);
    }
}

/// Runs a command that must succeed by the deadline.
pub fn ask(program: &Path, arguments: &[&str], deadline: Instant) -> Result<CommandOutput, CommandError> {
    // In a process group of its own, a command that cleans up after Ctrl-C survives a second one.
    let result = run(new(program).args(arguments).process_group(0), deadline, Signal::SIGKILL)
        .map_err(CommandError::NotStarted)?;
    let name = program.file_name().unwrap_or_default().display();
    let command = format!("{name} {}", arguments[..arguments.len().min(2)].join(" "));
    match result.status {
        Some(status) if status.success() => Ok(result),
        Some(status) => Err(classify_failure(command, &result, status)),
        None => Err(CommandError::TimedOut { command }),
    }
}

fn classify_failure(command: String, result: &CommandOutput, status: ExitStatus) -> CommandError {
    let is_not_found = |line: &&String| line.ends_with("not found");
    // scontrol prints "not found" on standard output, and any command may warn of slurm.conf on standard error.
    let last_output = result.output.last();
    match last_output.filter(is_not_found).or(result.errors.last()).or(last_output) {
        Some(line) if is_not_found(&line) => CommandError::NotFound { command, message: line.clone() },
        Some(line) if line.ends_with("Access/permission denied") => {
            CommandError::Denied { command, message: line.clone() }
        }
        Some(line) => CommandError::Failed { command, message: line.clone() },
        None => CommandError::Failed { command, message: status.to_string() },
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn error_of(script: &str, timeout: Duration) -> CommandError {
        ask(Path::new("sh"), &["-c", script], Instant::now() + timeout).err().unwrap()
    }

    #[test]
    fn a_failure_is_classified_by_the_commands_own_output() {
        let error = |script| error_of(script, Duration::from_secs(60));
        let not_found = error("echo 'Job step 5.TBD not found'; echo 'obsolete option' >&2; exit 1");
        assert!(matches!(not_found, CommandError::NotFound { .. }));
        assert!(not_found.to_string().ends_with("` failed: Job step 5.TBD not found"));
        let denied = error("echo 'slurm_load_node: Access/permission denied' >&2; exit 1");
        assert!(matches!(denied, CommandError::Denied { .. }));
        assert!(matches!(error("echo 'Socket timed out' >&2; exit 1"), CommandError::Failed { .. }));
        assert!(error("exit 3").to_string().ends_with("failed: exit status: 3"));
    }

    #[test]
    fn a_late_or_missing_command_is_not_taken_for_a_missing_job() {
        assert!(matches!(error_of("exec sleep 60", Duration::ZERO), CommandError::TimedOut { .. }));
        let missing = ask(Path::new("/nonexistent/scontrol"), &[], Instant::now()).err().unwrap();
        assert!(matches!(missing, CommandError::NotStarted(_)));
        let message = format!("{:#}", anyhow::Error::from(missing));
        assert!(message.starts_with("cannot run /nonexistent/scontrol: No such file"), "{message}");
    }
}
