//! The srun that runs the probes, or a look at the nodes.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::command::{self, Line};
use crate::sys::os::process;

/// How long a kill may take. A probe that writes any later has survived it.
const KILL_TIME: Duration = Duration::from_secs(1);
/// How often a wait for srun's exit reads what the probes write.
const READ_INTERVAL: Duration = Duration::from_millis(50);

pub struct ProbeStep {
    srun: Child,
    lines: Receiver<Line>,
    last_kill: Option<Instant>,
}

impl ProbeStep {
    /// `srun` comes from [`command::new`].
    pub fn start(mut srun: Command) -> Result<Self> {
        // A group of its own keeps Ctrl-C from this srun, which would take it as a request for its status.
        srun.process_group(0).stdin(Stdio::piped());
        tracing::debug!("starting {srun:?}");
        let (srun, lines) = command::start(&mut srun, Signal::SIGTERM)?;
        Ok(Self { srun, lines, last_kill: None })
    }

    /// Gives `Disconnected` once srun has closed its output.
    pub fn next_line(&mut self, timeout: Duration) -> Result<Line, RecvTimeoutError> {
        let line = self.lines.recv_timeout(timeout)?;
        // Slurm's kill can miss a task that is just starting, and srun repeats it only after `KillWait`. It does pass on
        // every SIGUSR1, which ends a probe too.
        if matches!(line, Line::Output(_)) && self.last_kill.is_some_and(|at| at.elapsed() >= KILL_TIME) {
            self.kill_tasks(Signal::SIGUSR1);
        }
        Ok(line)
    }

    /// Sends a line to every probe. An error is ignored, since srun's output shows why it has ended.
    pub fn tell(&mut self, line: &str) {
        if let Some(input) = &mut self.srun.stdin {
            let _ = input.write_all(format!("{line}\n").as_bytes());
        }
    }

    pub fn close_input(&mut self) {
        self.srun.stdin = None;
    }

    /// On SIGTERM, srun kills the step's tasks and waits for them.
    pub fn stop(&mut self) {
        self.kill_tasks(Signal::SIGTERM);
    }

    /// After the deadline srun is left to finish by itself, since killing it would only strand the step.
    pub fn wait(&mut self, deadline: Instant) {
        let status = loop {
            match process::wait_until(&mut self.srun, deadline.min(Instant::now() + READ_INTERVAL)) {
                None if Instant::now() < deadline => {
                    while self.next_line(Duration::ZERO).is_ok() && Instant::now() < deadline {}
                }
                status => break status,
            }
        };
        tracing::debug!("the probes' step has ended: {status:?}");
    }

    fn kill_tasks(&mut self, signal_to_srun: Signal) {
        if let (Ok(None), Ok(pid)) = (self.srun.try_wait(), self.srun.id().try_into()) {
            let _ = kill(Pid::from_raw(pid), signal_to_srun);
            self.last_kill = Some(Instant::now());
        }
    }
}
