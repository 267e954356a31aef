//! A node's workers as a probe or a warden commands them. There is one worker process for each port, and one for
//! each GPU on a port. Only workers call libibverbs, libfabric and the GPU runtimes, so a crash or a stuck call
//! costs one result.

use std::collections::BTreeMap;
use std::time::Duration;

use super::flows::{FlowAnswer, FlowCommand};
use super::link_test::Sampling;
use super::messages::{Offer, Offers, Opened, Verification, WorkerLost};
use super::worker_command::{Peer, WaveRole};
use crate::machine::{Io, Reply};
use crate::model::environment::{Environment, GpuAllocation};
use crate::model::fabric::LinkState;
use crate::model::gpu::{GpuAccess, GpuNicPair, GpuPath};
use crate::model::layout::{Layout, Vendor};
use crate::model::outcome::{TestError, TestOutcome};
use crate::model::port::{Port, Usage};
use crate::model::port_problem::PortProblem;
use crate::model::port_ref::{MemoryKind, WorkerId};
use crate::transport::addressing::TrafficSettings;

/// A worker is started at its first command. A worker that is lost stays lost.
pub enum WorkerAction {
    Open(Batch<OpenCommand, Offer>),
    Connect(Batch<Vec<Peer>, Vec<Result<(), TestError>>>),
    Transfer(Batch<Vec<WaveRole>, Vec<Option<TestOutcome>>>),
    Verify(Batch<(), Vec<Verification>>),
    Flows(Batch<FlowCommand, FlowAnswer>),
    /// Ends the workers, so that nothing of the check holds a port or a GPU. A later command starts new ones.
    Stop,
}

/// One command for each of some workers, which all run side by side.
pub struct Batch<Command, Answer> {
    pub commands: Vec<(WorkerId, Command)>,
    pub timeout: Duration,
    pub reply: Reply<Answers<Answer>>,
}

pub type Answers<Answer> = BTreeMap<WorkerId, Result<Answer, WorkerLost>>;

pub struct OpenCommand {
    pub port: Port,
    pub traffic: TrafficSettings,
    pub connections: usize,
    /// Whether to watch for other traffic and for busy CPUs.
    pub metered: bool,
}

/// What it takes to start workers. A [`WorkerId`] indexes these two lists.
#[derive(Default)]
pub struct WorkerSetup {
    pub ports: Vec<Port>,
    pub gpus: Vec<GpuSetup>,
}

pub struct GpuSetup {
    pub vendor: Vendor,
    pub pci: String,
    pub preferred: GpuPath,
    /// The base names of this GPU's own device files.
    pub device_files: Vec<String>,
    /// The variables to set, or with `None` to unset, in the GPU's workers.
    pub environment: Vec<(&'static str, Option<&'static str>)>,
}

impl GpuSetup {
    pub fn for_pairs(
        pairs: &[GpuNicPair],
        layout: &Layout,
        job: &Environment,
        allocation: GpuAllocation,
    ) -> Vec<Self> {
        let setup = |pair: &GpuNicPair| {
            let gpus = layout.gpus.iter().filter(|gpu| gpu.pci == pair.gpu);
            Self {
                vendor: pair.vendor,
                pci: pair.gpu.clone(),
                preferred: job.preferred_path(pair.vendor),
                device_files: gpus.flat_map(|gpu| gpu.device_nodes.clone()).collect(),
                environment: job.gpu_mask_overrides(pair.vendor, allocation),
            }
        };
        pairs.iter().map(setup).collect()
    }

    /// The GPU's own device files, and the one that all GPUs of its driver share.
    pub fn all_device_files(&self) -> impl Iterator<Item = String> {
        let of_driver = match self.vendor {
            Vendor::Amd => "kfd",
            Vendor::Nvidia => "nvidiactl",
        };
        self.device_files.iter().cloned().chain([of_driver.into()])
    }
}

pub struct Workers<Action> {
    pub io: Io<Action>,
    pub ports: Vec<Port>,
    pub traffic: TrafficSettings,
    /// How long a link sends when it is measured alone.
    pub long_sample: Duration,
    /// How long a worker may take over one command.
    pub timeout: Duration,
}

impl<Action: From<WorkerAction>> Workers<Action> {
    /// `kind` is one of the variants of [`WorkerAction`].
    pub(super) async fn command<Command, Answer>(
        &self,
        kind: fn(Batch<Command, Answer>) -> WorkerAction,
        commands: Vec<(WorkerId, Command)>,
    ) -> Answers<Answer> {
        self.io.request(|reply| kind(Batch { commands, timeout: self.timeout, reply }).into()).await
    }

    /// Has each worker read its port afresh and make the given number of connections. Every worker gets an offer,
    /// if only one that says what went wrong.
    pub async fn open(&self, connections: &BTreeMap<WorkerId, usize>, sampling: Sampling) -> Offers {
        let mut commands = Vec::new();
        for (&worker @ (port, _), &connections) in connections {
            let port = &self.ports[port];
            // A host may have hundreds of idle virtual functions, and none of them needs a process.
            if port.state != LinkState::Missing && port.usage != Usage::Uncabled {
                let traffic = self.traffic_for(port, sampling);
                let metered = sampling == Sampling::Alone;
                commands.push((worker, OpenCommand { port: port.clone(), traffic, connections, metered }));
            }
        }
        let mut answers = self.command(WorkerAction::Open, commands).await;
        let offer = |&worker: &WorkerId| match answers.remove(&worker) {
            Some(Ok(offer)) => (worker, offer),
            Some(Err(lost)) => (worker, self.empty_offer(worker, Some(lost.to_string()))),
            None => (worker, self.empty_offer(worker, None)),
        };
        connections.keys().map(offer).collect()
    }

    fn traffic_for(&self, port: &Port, sampling: Sampling) -> TrafficSettings {
        let mut traffic = self.traffic.for_port(port, self.timeout);
        // The rounds that prove ports and GPUs are the ones that sample them concurrently.
        traffic.tries_operations &= sampling == Sampling::Concurrent;
        if sampling == Sampling::None {
            traffic.queue_pairs = 1;
        }
        traffic
    }

    fn empty_offer(&self, (port, memory): WorkerId, lost: Option<String>) -> Offer {
        Offer::without_connections(match memory {
            MemoryKind::Host => {
                Opened::Port(Port { problem: lost.map(PortProblem::Unfinished), ..self.ports[port].clone() })
            }
            MemoryKind::Gpu { .. } => {
                Opened::Gpu(GpuAccess::Unfinished(lost.unwrap_or("its port is gone".into())))
            }
        })
    }

    pub async fn stop(&self) {
        self.io.perform(WorkerAction::Stop.into()).await;
    }
}
