//! The nodes that a recheck holds, each until a value is dropped.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fabric_check_core::warden::drain_reason::DrainReason;
use fabric_check_core::warden::drainer::Controller;
use nix::sys::signal::Signal;

use super::admin::{self, ALLOCATION_TIME_LIMIT, COMMAND_TIMEOUT, ask};
use super::command::{self, Line, STOP_POLL_INTERVAL};
use crate::sys::os::log::{syslog, tell_user};
use crate::sys::os::{interrupt, process};

const GRANTED: &str = "fabric-check has ";
/// A job in the queue is asked about after this time, and then after twice as long each time, up to the second.
const QUEUE_LOOK_INTERVALS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(300)];
const RESERVATION_PREFIX: &str = "fabric-recheck-";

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
        Self::queued(&[options, &[admin::WITHOUT_QUEUEING.into()]].concat(), COMMAND_TIMEOUT, &|| true)
    }

    /// Waits in the queue for as long as `patience` lasts and the job `is_wanted`.
    pub fn queued(options: &[String], patience: Duration, is_wanted: &dyn Fn() -> bool) -> Result<Self> {
        let script = format!(r#"echo "{GRANTED}$SLURM_JOB_ID $SLURM_JOB_NODELIST"; read -r _; true"#);
        let mut salloc = command::new("salloc");
        salloc.args(["--job-name=fabric-check", "--no-bell", "--fabric-check=off"]).args(options);
        salloc.args(["/bin/sh", "-c", &script]).stdin(Stdio::piped()).process_group(0);
        let (salloc, lines) = command::start(&mut salloc, Signal::SIGTERM)?;
        let mut allocation = Self { salloc, lines, job: String::new(), nodes: Vec::new() };
        let granted = allocation.await_grant(patience, is_wanted)?;
        let (job, list) = granted.split_once(' ').context("salloc did not name its nodes")?;
        (allocation.job, allocation.nodes) = (job.into(), admin::host_names(list)?);
        Ok(allocation)
    }

    fn await_grant(&self, patience: Duration, is_wanted: &dyn Fn() -> bool) -> Result<String> {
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
            ensure!(
                start.elapsed() < patience,
                "no nodes came free in {}",
                humantime::format_duration(patience)
            );
            if start.elapsed() > next_look {
                ensure!(is_wanted(), "its reason or its comment changed during the wait");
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

/// A reservation that only root can use, in which drained nodes are in service so that they can run a real job.
pub struct Reservation {
    pub name: String,
    /// These nodes are drained again, each with its reason, before the reservation goes.
    undrained: Vec<(String, DrainReason)>,
}

impl Reservation {
    /// Slurm refuses nodes that are in another reservation, unless this one `may_overlap`.
    pub fn of(nodes: &[String], may_overlap: bool) -> Result<Self> {
        let name = format!("{RESERVATION_PREFIX}{}", nodes.first().context("there is no node to reserve")?);
        let settings = [
            format!("ReservationName={name}"),
            format!("Nodes={}", nodes.join(",")),
            // The job must fit, with the time that it takes to start.
            format!("Duration={}", 2 * ALLOCATION_TIME_LIMIT.as_secs() / 60),
            format!("Flags=IGNORE_JOBS,STATIC_ALLOC{}", if may_overlap { ",OVERLAP" } else { "" }),
        ];
        let settings = settings.each_ref().map(String::as_str);
        ask(
            "scontrol",
            &[&["create", "reservation", "Users=root", "StartTime=now"][..], &settings].concat(),
        )?;
        Ok(Self { name, undrained: Vec::new() })
    }

    /// Whether some recheck has such a reservation, and so may have undrained a node for a moment.
    pub fn exists() -> Result<bool> {
        let heading = format!("ReservationName={RESERVATION_PREFIX}");
        Ok(ask("scontrol", &["show", "reservation"])?.output.iter().any(|line| line.starts_with(&heading)))
    }

    pub fn undrain(&mut self, node: &str) -> Result<()> {
        let reason = admin::controller().notes(node)?.our_reason().and_then(DrainReason::parse);
        self.undrained
            .push((node.into(), reason.with_context(|| format!("the reason of {node} has changed"))?));
        admin::controller().resume(node)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let drain = |(node, reason): &(String, DrainReason)| {
            // Someone else may have drained the node meanwhile.
            let is_out = admin::controller().notes(node)?.reason.is_some();
            if is_out { Ok(()) } else { admin::controller().drain(node, &reason.to_string()) }
        };
        let errors: Vec<_> = self.undrained.iter().filter_map(|entry| drain(entry).err()).collect();
        let result = match errors.into_iter().next() {
            Some(error) => Err(error.context("drain its nodes again")),
            None => {
                ask("scontrol", &["delete", &format!("ReservationName={}", self.name)]).context("delete it")
            }
        };
        if let Err(error) = result {
            let message = format!("the reservation {} is left until it ends; {error:#}", self.name);
            syslog(&message);
            tell_user([message]);
        }
    }
}
