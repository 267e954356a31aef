//! Performing a state machine's worker actions with real processes.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use fabric_check_contract::budget::Budget;
use fabric_check_core::check::round::messages::WorkerLost;
use fabric_check_core::check::round::worker_command::{GpuTarget, WorkerCommand};
use fabric_check_core::check::round::workers::{
    Answers, Batch, GpuSetup, OpenCommand, WorkerAction, WorkerSetup,
};
use fabric_check_core::model::port_ref::{MemoryKind, WorkerId};
use fabric_check_core::transport::affinity::CpuAffinity;
use serde::de::DeserializeOwned;

use super::affinity::affinities;
use super::gpus;
use super::process::WorkerProcess;
use crate::sys::os::process::{self, Account};

#[derive(Default)]
pub struct WorkerPool {
    setup: WorkerSetup,
    /// These two follow the order of the setup's ports and GPUs.
    affinities: Vec<Option<CpuAffinity>>,
    gpus_in_use: Vec<bool>,
    account: Option<Account>,
    log_context: String,
    workers: BTreeMap<WorkerId, Result<WorkerProcess, WorkerLost>>,
}

impl WorkerPool {
    /// Workers run under `account`, or with `None` as this process does. They leave a GPU alone if a user for whom
    /// `is_other_user` holds is computing on it.
    pub fn new(
        setup: WorkerSetup,
        account: Option<Account>,
        is_other_user: impl Fn(u32) -> bool + Clone + Send + 'static,
        budget: Budget,
        log_context: String,
    ) -> Self {
        Self {
            affinities: affinities(Path::new("/"), &setup.ports, setup.gpus.len()),
            gpus_in_use: gpus::in_use(&setup.gpus, budget, is_other_user),
            setup,
            account,
            log_context,
            workers: BTreeMap::new(),
        }
    }

    pub fn perform(&mut self, action: WorkerAction) {
        match action {
            WorkerAction::Open(batch) => self.run(batch, Self::open_command),
            WorkerAction::Connect(batch) => self.run(batch, |_, _, peers| WorkerCommand::Connect(peers)),
            WorkerAction::Transfer(batch) => self.run(batch, |_, _, roles| WorkerCommand::Transfer(roles)),
            WorkerAction::Verify(batch) => self.run(batch, |_, _, ()| WorkerCommand::Verify),
            WorkerAction::Flows(batch) => self.run(batch, |_, _, command| WorkerCommand::Flows(command)),
            WorkerAction::Stop => self.stop(),
        }
    }

    fn open_command(&self, (port_index, memory): WorkerId, open: OpenCommand) -> WorkerCommand {
        let OpenCommand { port, traffic, connections, metered } = open;
        let gpu = match memory {
            MemoryKind::Host => None,
            MemoryKind::Gpu { pair, choice } => {
                let GpuSetup { vendor, ref pci, preferred, .. } = self.setup.gpus[pair];
                Some((
                    GpuTarget { vendor, pci: pci.clone(), in_use: self.gpus_in_use[pair], preferred },
                    choice,
                ))
            }
        };
        let affinity = self.affinities[port_index].clone();
        WorkerCommand::Open { port, affinity, gpu, traffic, connections, metered }
    }

    /// Sends all the commands before it waits for any answer, so that ports and GPUs work side by side.
    fn run<Command, Answer: DeserializeOwned>(
        &mut self,
        batch: Batch<Command, Answer>,
        to_message: fn(&Self, WorkerId, Command) -> WorkerCommand,
    ) {
        let deadline = Instant::now() + batch.timeout;
        let mut commanded = Vec::new();
        for (id, command) in batch.commands {
            if !self.workers.contains_key(&id) {
                self.workers.insert(id, self.start(id));
            }
            if let Ok(worker) = &self.workers[&id] {
                worker.send(&to_message(self, id, command), deadline);
            }
            commanded.push(id);
        }
        let mut answers = Answers::new();
        for (&id, worker) in self.workers.iter_mut().filter(|(id, _)| commanded.contains(id)) {
            let answer = worker
                .as_mut()
                .map_err(|lost| lost.clone())
                .and_then(|worker| worker.receive(deadline, batch.timeout));
            if let Err(lost) = &answer {
                tracing::info!("worker {id:?}: {lost}");
                *worker = Err(lost.clone());
            }
            answers.insert(id, answer);
        }
        batch.reply.send(answers);
    }

    fn start(&self, (port, memory): WorkerId) -> Result<WorkerProcess, WorkerLost> {
        let mut environment = self.setup.ports[port].transport.environment(memory != MemoryKind::Host);
        if let MemoryKind::Gpu { pair, .. } = memory {
            environment.extend(&self.setup.gpus[pair].environment);
        }
        WorkerProcess::start(self.account.as_ref(), &environment, &self.log_context)
            .map_err(|error| WorkerLost::NotStarted(error.to_string()))
    }

    fn stop(&mut self) {
        let deadline = Instant::now() + Budget::WORKER_EXIT_TIMEOUT;
        for worker in self.workers.values_mut().flatten() {
            let _ = worker.child.kill();
        }
        for worker in self.workers.values_mut().flatten() {
            process::wait_until(&mut worker.child, deadline);
        }
        self.workers.retain(|_, worker| worker.is_err());
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.stop();
    }
}
