//! A node's workers, one process for each port and each GPU on it, and the round that they run with other
//! nodes' workers.
//!
//! Drivers run only in workers, so a crash or a stuck call costs one result.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use fabric_check_core::check::round::link_test::{
    LinkTest, LocalConnection, LocalConnections, Sampling, local_connections,
};
use fabric_check_core::check::round::messages::{
    Offer, Offers, Opened, WorkerResults, connection_info, worker_result,
};
use fabric_check_core::check::round::results::RoundResults;
use fabric_check_core::check::round::worker_command::{GpuTarget, WaveRole, WorkerCommand};
use fabric_check_core::model::fabric::LinkState;
use fabric_check_core::model::gpu::GpuAccess;
use fabric_check_core::model::outcome::{TestOutcome, fault_of};
use fabric_check_core::model::phases::Phase;
use fabric_check_core::model::port::{Port, Usage};
use fabric_check_core::model::port_problem::PortProblem;
use fabric_check_core::model::port_ref::{MemoryKind, PortMemory, WorkerId};
use fabric_check_core::transport::addressing::TrafficSettings;
use fabric_check_core::transport::affinity::CpuAffinity;
use serde::de::DeserializeOwned;

use super::affinity as locality;
use super::process::WorkerProcess;
use crate::sys::exchange::Gather;
use crate::sys::os::process::{self, Account};
use crate::sys::os::stopwatch::timed;

/// How a lane's workers are started.
pub struct GpuSetup {
    pub order: GpuTarget,
    /// Variables to set, or to unset.
    pub environment: Vec<(&'static str, Option<&'static str>)>,
}

pub struct CrewSettings {
    pub tuning: TrafficSettings,
    /// How long a link that is measured alone sends.
    pub long_sample: Duration,
    /// Workers run as this account if given, and else as this process does.
    pub account: Option<Account>,
    /// How long a worker may take over one order.
    pub patience: Duration,
}

pub struct WorkerPool {
    ports: Vec<Port>,
    /// One for each port.
    homes: Vec<Option<CpuAffinity>>,
    /// One for each of the node's lanes.
    gpu_setups: Vec<GpuSetup>,
    terms: CrewSettings,
    workers: BTreeMap<WorkerId, Result<WorkerProcess, String>>,
}

impl WorkerPool {
    pub fn new(ports: Vec<Port>, gpu_setups: Vec<GpuSetup>, terms: CrewSettings) -> Self {
        Self {
            homes: locality::affinities(Path::new("/"), &ports, gpu_setups.len()),
            ports,
            gpu_setups,
            terms,
            workers: BTreeMap::new(),
        }
    }

    fn gpu_setup(&self, station: WorkerId) -> Option<&GpuSetup> {
        match station.1 {
            MemoryKind::Host => None,
            MemoryKind::Gpu { pair: lane, .. } => self.gpu_setups.get(lane),
        }
    }

    /// Gives all the orders before it awaits any answer, so that ports and GPUs work side by side.
    fn order<T: DeserializeOwned>(
        &mut self,
        orders: impl IntoIterator<Item = (WorkerId, WorkerCommand)>,
    ) -> BTreeMap<WorkerId, Result<T, String>> {
        let deadline = Instant::now() + self.terms.patience;
        let mut ordered = Vec::new();
        for (station, order) in orders {
            if !self.workers.contains_key(&station) {
                let gpu_setup = self.gpu_setup(station);
                let mut environment = self.ports[station.0].transport.environment(gpu_setup.is_some());
                environment
                    .extend(gpu_setup.iter().flat_map(|gpu_setup| gpu_setup.environment.iter().copied()));
                let started = WorkerProcess::start(self.terms.account.as_ref(), &environment);
                self.workers.insert(station, started.map_err(|error| format!("no worker: {error}")));
            }
            if let Some(Ok(worker)) = self.workers.get(&station) {
                worker.give(&order, deadline);
            }
            ordered.push(station);
        }
        let ordered = self.workers.iter_mut().filter(|(station, _)| ordered.contains(station));
        let answers = ordered.map(|(&station, slot)| {
            let answer = slot.as_mut().map_err(|lost| lost.clone()).and_then(|it| it.answer(deadline));
            if let Err(lost) = &answer {
                *slot = Err(lost.clone());
            }
            (station, answer)
        });
        answers.collect()
    }

    /// Reads the ports afresh and makes the given number of ends on each station. Every station gets an
    /// offer, if only to say what went wrong.
    pub fn open(&mut self, ends: &BTreeMap<WorkerId, usize>, effort: Sampling) -> Offers {
        let mut tuning = self.terms.tuning.clone();
        if effort == Sampling::None {
            tuning.queue_pairs = 1;
        }
        // A host may have hundreds of idle virtual functions, and none needs a process.
        let needs_worker = |port: &Port| port.state != LinkState::Missing && port.usage != Usage::Idle;
        let present = ends.iter().filter(|(station, _)| needs_worker(&self.ports[station.0]));
        let open = |(&station, &ends): (&WorkerId, _)| {
            let gpu = match station.1 {
                MemoryKind::Host => None,
                MemoryKind::Gpu { pair: lane, choice } => Some((self.gpu_setups[lane].order.clone(), choice)),
            };
            let (port, metered) = (self.ports[station.0].clone(), effort == Sampling::Alone);
            let tuning = if port.follows_nccl { tuning.clone() } else { tuning.clone().without_nccl_pins() };
            (
                station,
                WorkerCommand::Open { port, home: self.homes[station.0].clone(), gpu, tuning, ends, metered },
            )
        };
        let orders: Vec<_> = present.map(open).collect();
        let mut answers = timed(Phase::Open, || self.order::<Offer>(orders));
        let offer = |&station: &WorkerId| {
            let lost = match answers.remove(&station).transpose() {
                Ok(Some(offer)) => return (station, offer),
                other => other.err(),
            };
            let port = self.ports[station.0].clone();
            let found = match station.1 {
                MemoryKind::Host => Opened::Port(Port { problem: lost.map(PortProblem::Unfinished), ..port }),
                MemoryKind::Gpu { .. } => {
                    Opened::Gpu(GpuAccess::Unfinished(lost.unwrap_or("its port is gone".into())))
                }
            };
            (station, Offer::without_connections(found))
        };
        ends.keys().map(offer).collect()
    }

    /// The all-gathers that follow the offers. Every node calls this, with or without links of its own.
    pub fn run_round(
        &mut self,
        team: &mut impl Gather,
        trials: &[LinkTest],
        offers: &[Offers],
    ) -> Result<RoundResults> {
        let mut duties = local_connections(team.position(), trials);
        duties.retain(|&station, own| {
            let place = team.position().map(|node| PortMemory::at(node, station));
            own.truncate((0..own.len()).filter_map(|end| connection_info(offers, (place?, end))).count());
            !own.is_empty()
        });
        let peer = |duty: &LocalConnection<'_>| {
            connection_info(offers, duty.peer).map(|(address, end)| (address.clone(), end.clone()))
        };
        let connect =
            duties.iter().map(|(&at, own)| (at, WorkerCommand::Connect(own.iter().map(peer).collect())));
        let ready: Vec<WorkerResults<_>> =
            team.gather(&timed(Phase::Connect, || WorkerResults::from_iter(self.order(connect))))?;

        let is_ready = |duty: &LocalConnection<'_>| worker_result(&ready, duty.peer) == Ok(&Ok(()));
        let waves = 0..=trials.iter().map(|trial| trial.wave).max().unwrap_or(0);
        let sent = waves
            .map(|wave| team.gather(&timed(Phase::Transfer, || self.send(&duties, wave, &is_ready))))
            .collect::<Result<_>>()?;

        let attest = duties.keys().map(|&station| (station, WorkerCommand::Attest));
        let checked = team.gather(&timed(Phase::Verify, || WorkerResults::from_iter(self.order(attest))))?;
        Ok(RoundResults { connected: ready, sent, attested: checked })
    }

    /// Host memory goes first, so that a port's two samples do not share it, and so that no GPU waits
    /// again for a partner that has just been silent.
    fn send(
        &mut self,
        duties: &LocalConnections<'_>,
        wave: usize,
        is_ready: &dyn Fn(&LocalConnection<'_>) -> bool,
    ) -> WorkerResults<Option<TestOutcome>> {
        let (mut sent, mut failed) = (BTreeMap::new(), Vec::new());
        for in_host in [true, false] {
            let part = |duty: &LocalConnection<'_>| {
                let LinkTest { link, sampling: effort, ping, .. } = *duty.test;
                let sample = match effort {
                    Sampling::None => None,
                    Sampling::Concurrent => Some(self.terms.tuning.sample),
                    Sampling::Alone => Some(self.terms.long_sample),
                };
                match (
                    duty.test.wave == wave && is_ready(duty) && !failed.contains(&link.port_refs()),
                    duty.sends,
                ) {
                    (true, true) => WaveRole::Send { sample, ping },
                    (true, false) if ping => WaveRole::Echo,
                    _ => WaveRole::Idle,
                }
            };
            let is_due = |own: &[LocalConnection<'_>]| {
                own.iter().any(|it| it.test.wave == wave && (it.sends || it.test.ping))
            };
            let due = duties.iter().filter(|(at, own)| (at.1 == MemoryKind::Host) == in_host && is_due(own));
            let orders: Vec<_> =
                due.map(|(&at, own)| (at, WorkerCommand::Send(own.iter().map(part).collect()))).collect();
            sent.extend(self.order::<Vec<Option<TestOutcome>>>(orders));

            let results = sent.iter().flat_map(|(at, words)| duties[at].iter().zip(words.iter().flatten()));
            let failures = results.filter(|(_, word)| word.as_ref().and_then(fault_of).is_some());
            failed =
                failures.filter(|it| it.0.test.link.is_host()).map(|it| it.0.test.link.port_refs()).collect();
        }
        WorkerResults::from_iter(sent)
    }

    /// Ends the workers, so that nothing of the check holds a port or a GPU. A later order starts new ones.
    /// The kernel frees a killed worker's queue pairs and memory before it can be reaped.
    pub fn dismiss(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(2);
        for worker in self.workers.values_mut().flatten() {
            let _ = worker.process.kill();
        }
        for worker in self.workers.values_mut().flatten() {
            process::wait_until(&mut worker.process, deadline);
        }
        self.workers.retain(|_, worker| worker.is_err());
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.dismiss();
    }
}
