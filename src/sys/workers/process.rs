//! One worker process, and its parent's end of their socket.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fabric_check_contract::settings::change_variables;
use fabric_check_core::check::round::messages::WorkerLost;
use fabric_check_core::check::round::worker_command::WorkerCommand;
use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;

use crate::sys::os::channel::Channel;
use crate::sys::os::process::{self, Account};

pub(super) struct WorkerProcess {
    pub child: Child,
    channel: Channel,
}

impl WorkerProcess {
    /// `parent` names the job, the step and the node for the worker's log. A variable with no value is unset.
    pub fn start(
        account: Option<&Account>,
        environment: &[(&str, Option<&str>)],
        parent: &str,
    ) -> io::Result<Self> {
        let (parents_end, workers_end) = UnixStream::pair()?;
        // This path is still the same program if an upgrade has replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("fabric-check").arg("worker").stdin(OwnedFd::from(workers_end)).stdout(Stdio::null());
        if let Some(account) = account {
            process::run_as(command.env_clear(), account);
        }
        command.env("FABRIC_CHECK_LOG_CONTEXT", parent);
        change_variables(&mut command, environment.iter().copied());
        // This comes after the change of account, which would undo it.
        process::tie_to_parent(&mut command, Signal::SIGKILL);
        Ok(Self { child: command.spawn()?, channel: Channel::new(parents_end) })
    }

    /// A failure to send shows again, with its cause, when the answer is read.
    pub fn send(&self, command: &WorkerCommand, deadline: Instant) {
        let _ = self.channel.send(command, deadline);
    }

    /// A worker that gives no answer is killed. One that has had to wait for a CPU is slow and not stuck, so it gets
    /// that time back, up to `most_extra`.
    pub fn receive<T: DeserializeOwned>(
        &mut self,
        due: Instant,
        most_extra: Duration,
    ) -> Result<T, WorkerLost> {
        let mut deadline = due;
        while !self.channel.is_readable_by(deadline) {
            deadline =
                due + process::time_waiting_for_cpu(self.child.id()).unwrap_or_default().min(most_extra);
            if deadline <= Instant::now() {
                break;
            }
        }
        self.channel.receive(deadline).map_err(|error| match process::kill(&mut self.child) {
            Some(status) if error.kind() != io::ErrorKind::TimedOut => WorkerLost::Died(status.to_string()),
            _ => WorkerLost::Hung,
        })
    }
}
