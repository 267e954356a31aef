//! A job of a recheck's, which holds its nodes until it is dropped.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;

use super::admin::{self, COMMAND_TIMEOUT};
use super::command::{self, Line, STOP_POLL_INTERVAL};
use crate::sys::os::{interrupt, process};

const GRANTED: &str = "fabric-check has ";
/// A job in the queue is asked about after this time, and then after twice as long each time, up to the second.
const QUEUE_LOOK_INTERVALS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(300)];

/// A wait for nodes that have jobs.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    pub patience: Duration,
    /// The wait ends when this gives false. It may call the controller.
    pub is_wanted: &'a dyn Fn() -> bool,
}

impl Wait<'_> {
    /// For nodes that were idle a moment ago.
    pub const BRIEF: Wait<'static> = Wait { patience: COMMAND_TIMEOUT, is_wanted: &|| true };

    pub(super) fn ensure_time_left(self, start: Instant) -> Result<()> {
        ensure!(
            start.elapsed() < self.patience,
            "no nodes came free in {}",
            humantime::format_duration(self.patience)
        );
        Ok(())
    }

    pub(super) fn ensure_wanted(self) -> Result<()> {
        ensure!((self.is_wanted)(), "its reason or its comment changed during the wait");
        Ok(())
    }
}

/// A job on whole nodes. Its command only reads a pipe from this process, so the job also ends if this one is killed.
pub struct Allocation {
    salloc: Child,
    /// salloc must be able to write until it ends.
    lines: Receiver<Line>,
    pub job: String,
    pub nodes: Vec<String>,
}

impl Allocation {
    /// `options` are salloc's. The job is given up if it has to wait in the queue.
    pub fn at_once(options: &[String]) -> Result<Self> {
        Self::queued(&[options, &[admin::WITHOUT_QUEUEING.into()]].concat(), Wait::BRIEF)
    }

    pub fn queued(options: &[String], wait: Wait<'_>) -> Result<Self> {
        let script = format!(r#"echo "{GRANTED}$SLURM_JOB_ID $SLURM_JOB_NODELIST"; read -r _; true"#);
        let mut salloc = command::new("salloc");
        salloc.args(["--job-name=fabric-check", "--no-bell", "--fabric-check=off"]).args(options);
        salloc.args(["/bin/sh", "-c", &script]).stdin(Stdio::piped()).process_group(0);
        let (salloc, lines) = command::start(&mut salloc, Signal::SIGTERM)?;
        let mut allocation = Self { salloc, lines, job: String::new(), nodes: Vec::new() };
        let granted = allocation.await_grant(wait)?;
        let (job, list) = granted.split_once(' ').context("salloc did not name its nodes")?;
        (allocation.job, allocation.nodes) = (job.into(), admin::host_names(list)?);
        Ok(allocation)
    }

    fn await_grant(&self, wait: Wait<'_>) -> Result<String> {
        let start = Instant::now();
        let [mut next_look, longest_interval] = QUEUE_LOOK_INTERVALS;
        let mut last_error = "salloc gave no answer".to_owned();
        loop {
            match self.lines.recv_timeout(STOP_POLL_INTERVAL) {
                Ok(Line::Output(line)) if line.starts_with(GRANTED) => {
                    return Ok(line[GRANTED.len()..].into());
                }
                Ok(Line::Error(line)) => last_error = line,
                Ok(Line::Output(_)) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!(last_error),
            }
            interrupt::check()?;
            wait.ensure_time_left(start)?;
            if start.elapsed() > next_look {
                wait.ensure_wanted()?;
                next_look += next_look.min(longest_interval);
            }
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // The end of its input ends a job that runs, and the signal withdraws one that waits.
        drop(self.salloc.stdin.take());
        if !self.job.is_empty() {
            process::wait_until(&mut self.salloc, Instant::now() + COMMAND_TIMEOUT);
        }
        command::stop(&mut self.salloc, Signal::SIGTERM, COMMAND_TIMEOUT);
    }
}
