//! The worker process, which drives one port for a probe or a warden.
//!
//! Only workers call into RDMA and GPU drivers, so a crash or a stuck call costs one port's results and not
//! the check.

use std::time::{Duration, Instant};
use std::{env, io};

use fabric_check_contract::config::MAX_TIMEOUT_MILLIS;
use fabric_check_core::check::round::flows::FlowCommand;
use fabric_check_core::check::round::worker_command::WorkerCommand;
use tracing::{Span, debug, field};

use crate::sys::os::channel::Channel;
use crate::sys::transport::verbs::data_direct;
use crate::sys::transport::worker::Worker;
use crate::sys::workers::affinity::pin_thread;

/// This is longer than any check. A worker normally ends much sooner, with its parent.
const LIFETIME: Duration = Duration::from_millis(MAX_TIMEOUT_MILLIS + 60_000);

pub fn main() {
    // The parent sets this to its own name, job, step and node.
    let parent = env::var("FABRIC_CHECK_LOG_CONTEXT").unwrap_or_default();
    // The process is started as /proc/self/exe, which is the name that ps would otherwise show.
    let _ = nix::sys::prctl::set_name(c"fabric-check");
    let span = tracing::info_span!("worker", %parent, port = field::Empty, gpu = field::Empty).entered();
    if let Err(error) = serve(&span) {
        debug!("worker ends: {error}");
    }
}

fn serve(span: &Span) -> io::Result<()> {
    let channel = Channel::from_stdin()?;
    let deadline = Instant::now() + LIFETIME;
    let mut worker = Worker::default();
    let mut is_first_round = true;
    loop {
        match channel.receive(deadline)? {
            WorkerCommand::Open { port, affinity, gpu, traffic, connections, metered } => {
                // Every round has the same port and GPU, and the log would repeat a field each time it is set.
                if std::mem::take(&mut is_first_round) {
                    span.record("port", field::display(&port.id));
                    if let Some((target, _)) = &gpu {
                        span.record("gpu", field::display(&target.pci));
                    }
                }
                debug!(transport = %port.transport, connections, metered, "open");
                affinity.iter().for_each(pin_thread);
                channel.send(&worker.open(port, gpu, &traffic, connections, metered), deadline)?;
            }
            WorkerCommand::Connect(peers) => {
                debug!(peers = peers.iter().flatten().count(), "connect");
                channel.send(&worker.connect(peers)?, deadline)?;
            }
            WorkerCommand::Transfer(roles) => {
                debug!(?roles, "transfer");
                channel.send(&worker.transfer(roles)?, deadline)?;
            }
            WorkerCommand::Verify => {
                debug!("verify");
                channel.send(&worker.verify(), deadline)?;
                worker.close();
            }
            WorkerCommand::Flows(command) => {
                let (name, start) = (command_name(&command), Instant::now());
                let answer = worker.sweep(command);
                debug!(took = ?start.elapsed(), "{name} flows");
                channel.send(&answer, deadline)?;
            }
            WorkerCommand::FindDataDirect(devices) => {
                channel.send(&data_direct::find_functions(devices), deadline)?
            }
        }
    }
}

fn command_name(command: &FlowCommand) -> &'static str {
    match command {
        FlowCommand::Create(_) => "create",
        FlowCommand::Connect { .. } => "connect",
        FlowCommand::Send { .. } => "send on",
        FlowCommand::Attest => "attest",
        FlowCommand::Trace(_) => "trace",
    }
}
