//! A worker's orders, and its parent's end of their socket.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use fabric_check_core::check::round::worker_command::WorkerCommand;
use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;

use crate::sys::os::channel::Channel;
use crate::sys::os::process::{self, Account};

pub(super) struct WorkerProcess {
    pub process: Child,
    channel: Channel,
}

impl WorkerProcess {
    pub fn start(account: Option<&Account>, environment: &[(&str, Option<&str>)]) -> io::Result<Self> {
        let (near, far) = UnixStream::pair()?;
        // Still this very program, should an upgrade have replaced its file.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("fabric-check").arg("worker").stdin(OwnedFd::from(far)).stdout(Stdio::null());
        if let Some(account) = account {
            process::run_as(command.env_clear(), account);
        }
        for (name, value) in environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        // After the change of account, which would undo it.
        process::tie_to_parent(&mut command, Signal::SIGKILL);
        Ok(Self { process: command.spawn()?, channel: Channel::new(near) })
    }

    /// A failure here shows again, with its cause, when the answer is read.
    pub fn give(&self, order: &WorkerCommand, deadline: Instant) {
        let _ = self.channel.send(order, deadline);
    }

    /// An error says how the worker was lost.
    pub fn answer<T: DeserializeOwned>(&mut self, deadline: Instant) -> Result<T, String> {
        self.channel.receive(deadline).map_err(|error| match process::kill(&mut self.process) {
            Some(status) if error.kind() != io::ErrorKind::TimedOut => format!("its worker died ({status})"),
            _ => "its worker is stuck".into(),
        })
    }
}
