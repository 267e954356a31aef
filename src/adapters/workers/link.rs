//! A worker's orders, and its parent's end of their socket.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::adapters::os::channel::Channel;
use crate::adapters::os::process::{self, Account};
use crate::pure::node::gpu::GpuPath;
use crate::pure::node::place::PathChoice;
use crate::pure::node::port::Port;
use crate::pure::round::ConnectionInfo;
use crate::pure::topology::Vendor;
use crate::pure::transport::PortAddress;
use crate::pure::transport::addressing::TrafficSettings;
use crate::pure::transport::locality::CpuAffinity;

/// After `Open`, each has an entry for every end, and so has its answer.
#[derive(Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "each is made only to be sent")]
pub enum WorkerCommand {
    /// Drops the ends of the last round and makes new ones. Answered with an `Offer`.
    Open {
        port: Port,
        home: Option<CpuAffinity>,
        /// With none, the ends are in host memory.
        gpu: Option<(GpuTarget, PathChoice)>,
        tuning: TrafficSettings,
        ends: usize,
        /// Whether to watch for other traffic and for busy CPUs.
        metered: bool,
    },
    Connect(Vec<Option<(PortAddress, ConnectionInfo)>>),
    Send(Vec<WaveRole>),
    Attest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuTarget {
    pub vendor: Vendor,
    pub pci: String,
    /// Another process has it open.
    pub in_use: bool,
    pub preferred: GpuPath,
}

/// What an end does in one wave.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum WaveRole {
    Idle,
    Send {
        sample: Option<Duration>,
        ping: bool,
    },
    /// Answers its partner's pings.
    Echo,
}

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
