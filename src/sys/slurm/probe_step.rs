//! The srun that runs the probes.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use fabric_check_core::check::confirm_request::MAX_LOCAL_NODES;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::command::{self, Line};
use crate::sys::os::process;

pub struct ProbeStep {
    srun: Child,
    lines: Receiver<Line>,
    is_released: bool,
    allowed: usize,
}

impl ProbeStep {
    /// `srun` comes from [`command::new`].
    pub fn start(mut srun: Command, fence: &str) -> Result<Self> {
        // PMIx 5.0.2 sizes its shared store by the first fence, and can abort on a larger one.
        srun.env("PMIX_MCA_gds", "hash").env("SLURM_PMIX_FENCE", fence);
        // Out of the terminal's reach: srun takes a single Ctrl-C as a request for its status.
        srun.process_group(0).stdin(Stdio::piped());
        tracing::debug!("starting {srun:?}");
        let (srun, lines) = command::start(&mut srun, Signal::SIGTERM)?;
        Ok(Self { srun, lines, is_released: false, allowed: 0 })
    }

    /// `Disconnected` once srun has closed its output.
    pub fn next_line(&self, patience: Duration) -> Result<Line, RecvTimeoutError> {
        self.lines.recv_timeout(patience)
    }

    /// The probes' signal to begin the exchange is a line that says how long they have.
    /// Of a heterogeneous step only one part gets it, so the others begin at the end of the input.
    pub fn release(&mut self, left: Duration, is_heterogeneous: bool) {
        if !std::mem::replace(&mut self.is_released, true) {
            self.tell(&format!("{}ms", left.as_millis()));
            self.srun.stdin.take_if(|_| is_heterogeneous);
        }
    }

    /// A node may annotate itself once it reads its name. After a few, the end of the input tells the rest no.
    pub fn allow_to_annotate(&mut self, node: &str) {
        self.tell(node);
        self.allowed += 1;
        self.srun.stdin.take_if(|_| self.allowed >= MAX_LOCAL_NODES);
    }

    fn tell(&mut self, line: &str) {
        if let Some(input) = &mut self.srun.stdin {
            // If srun has ended, its output says so.
            let _ = input.write_all(format!("{line}\n").as_bytes());
        }
    }

    /// On SIGTERM, srun kills the step's tasks and waits for them.
    pub fn stop(&mut self) {
        if let (Ok(None), Ok(pid)) = (self.srun.try_wait(), self.srun.id().try_into()) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGTERM);
        }
    }

    /// Past the deadline srun is left to finish, as killing it would only strand the step.
    pub fn wait(mut self, deadline: Instant) {
        let status = process::wait_until(&mut self.srun, deadline);
        tracing::debug!("the sibling has ended: {status:?}");
    }
}
