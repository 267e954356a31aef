//! A node's workers, one process for each port and each GPU on it, and the round that they run with other
//! nodes' workers.
//!
//! Drivers run only in workers, so a crash or a stuck call costs one result.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::link::{GpuOrder, Order, Turn, WorkerLink};
use super::locality;
use crate::adapters::exchange::Gather;
use crate::adapters::os::process::{self, Account};
use crate::adapters::os::stopwatch::timed;
use crate::pure::node::gpu::Access;
use crate::pure::node::place::{Memory, Place, Station};
use crate::pure::node::port::{LinkState, Port, Trouble};
use crate::pure::node::usage::Usage;
use crate::pure::report::phases::Phase;
use crate::pure::round::transcript::Transcript;
use crate::pure::round::{
    Answers, Duties, Duty, Effort, Found, Offer, Offers, Outcome, Trial, answer, duties_of, fault_of, handles,
};
use crate::pure::transport::addressing::Tuning;
use crate::pure::transport::locality::Home;

/// How a lane's workers are started.
pub struct GpuSetup {
    pub order: GpuOrder,
    /// Variables to set, or to unset.
    pub environment: Vec<(&'static str, Option<&'static str>)>,
}

pub struct CrewSettings {
    pub tuning: Tuning,
    /// How long a link that is measured alone sends.
    pub long_sample: Duration,
    /// Workers run as this account if given, and else as this process does.
    pub account: Option<Account>,
    /// How long a worker may take over one order.
    pub patience: Duration,
}

pub struct Crew {
    ports: Vec<Port>,
    /// One for each port.
    homes: Vec<Option<Home>>,
    /// One for each of the node's lanes.
    gpu_setups: Vec<GpuSetup>,
    terms: CrewSettings,
    workers: BTreeMap<Station, Result<WorkerLink, String>>,
}

impl Crew {
    pub fn new(ports: Vec<Port>, gpu_setups: Vec<GpuSetup>, terms: CrewSettings) -> Self {
        Self {
            homes: locality::homes(Path::new("/"), &ports, gpu_setups.len()),
            ports,
            gpu_setups,
            terms,
            workers: BTreeMap::new(),
        }
    }

    fn gpu_setup(&self, station: Station) -> Option<&GpuSetup> {
        match station.1 {
            Memory::Host => None,
            Memory::Gpu { lane, .. } => self.gpu_setups.get(lane),
        }
    }

    /// Gives all the orders before it awaits any answer, so that ports and GPUs work side by side.
    fn order<T: DeserializeOwned>(
        &mut self,
        orders: impl IntoIterator<Item = (Station, Order)>,
    ) -> BTreeMap<Station, Result<T, String>> {
        let deadline = Instant::now() + self.terms.patience;
        let mut ordered = Vec::new();
        for (station, order) in orders {
            if !self.workers.contains_key(&station) {
                let gpu_setup = self.gpu_setup(station);
                let mut environment = self.ports[station.0].transport.environment(gpu_setup.is_some());
                environment
                    .extend(gpu_setup.iter().flat_map(|gpu_setup| gpu_setup.environment.iter().copied()));
                let started = WorkerLink::start(self.terms.account.as_ref(), &environment);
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
    pub fn open(&mut self, ends: &BTreeMap<Station, usize>, effort: Effort) -> Offers {
        let mut tuning = self.terms.tuning.clone();
        if effort == Effort::Nothing {
            tuning.queue_pairs = 1;
        }
        // A host may have hundreds of idle virtual functions, and none needs a process.
        let needs_worker = |port: &Port| port.state != LinkState::Missing && port.usage != Usage::Idle;
        let present = ends.iter().filter(|(station, _)| needs_worker(&self.ports[station.0]));
        let open = |(&station, &ends): (&Station, _)| {
            let gpu = match station.1 {
                Memory::Host => None,
                Memory::Gpu { lane, choice } => Some((self.gpu_setups[lane].order.clone(), choice)),
            };
            let (port, metered) = (self.ports[station.0].clone(), effort == Effort::Alone);
            let tuning = if port.follows_nccl { tuning.clone() } else { tuning.clone().without_nccl_pins() };
            (station, Order::Open { port, home: self.homes[station.0].clone(), gpu, tuning, ends, metered })
        };
        let orders: Vec<_> = present.map(open).collect();
        let mut answers = timed(Phase::Open, || self.order::<Offer>(orders));
        let offer = |&station: &Station| {
            let lost = match answers.remove(&station).transpose() {
                Ok(Some(offer)) => return (station, offer),
                other => other.err(),
            };
            let port = self.ports[station.0].clone();
            let found = match station.1 {
                Memory::Host => Found::Port(Port { trouble: lost.map(Trouble::Unfinished), ..port }),
                Memory::Gpu { .. } => {
                    Found::Gpu(Access::Unfinished(lost.unwrap_or("its port is gone".into())))
                }
            };
            (station, Offer::without_ends(found))
        };
        ends.keys().map(offer).collect()
    }

    /// The all-gathers that follow the offers. Every node calls this, with or without links of its own.
    pub fn run_round(
        &mut self,
        team: &mut impl Gather,
        trials: &[Trial],
        offers: &[Offers],
    ) -> Result<Transcript> {
        let mut duties = duties_of(team.position(), trials);
        duties.retain(|&station, own| {
            let place = team.position().map(|node| Place::at(node, station));
            own.truncate((0..own.len()).filter_map(|end| handles(offers, (place?, end))).count());
            !own.is_empty()
        });
        let peer =
            |duty: &Duty<'_>| handles(offers, duty.peer).map(|(address, end)| (address.clone(), end.clone()));
        let connect = duties.iter().map(|(&at, own)| (at, Order::Connect(own.iter().map(peer).collect())));
        let ready: Vec<Answers<_>> =
            team.gather(&timed(Phase::Connect, || Answers::from_iter(self.order(connect))))?;

        let is_ready = |duty: &Duty<'_>| answer(&ready, duty.peer) == Ok(&Ok(()));
        let waves = 0..=trials.iter().map(|trial| trial.wave).max().unwrap_or(0);
        let sent = waves
            .map(|wave| team.gather(&timed(Phase::Transfer, || self.send(&duties, wave, &is_ready))))
            .collect::<Result<_>>()?;

        let attest = duties.keys().map(|&station| (station, Order::Attest));
        let checked = team.gather(&timed(Phase::Verify, || Answers::from_iter(self.order(attest))))?;
        Ok(Transcript { ready, sent, checked })
    }

    /// Host memory goes first, so that a port's two samples do not share it, and so that no GPU waits
    /// again for a partner that has just been silent.
    fn send(
        &mut self,
        duties: &Duties<'_>,
        wave: usize,
        is_ready: &dyn Fn(&Duty<'_>) -> bool,
    ) -> Answers<Option<Outcome>> {
        let (mut sent, mut failed) = (BTreeMap::new(), Vec::new());
        for in_host in [true, false] {
            let part = |duty: &Duty<'_>| {
                let Trial { link, effort, ping, .. } = *duty.trial;
                let sample = match effort {
                    Effort::Nothing => None,
                    Effort::Sample => Some(self.terms.tuning.sample),
                    Effort::Alone => Some(self.terms.long_sample),
                };
                match (
                    duty.trial.wave == wave && is_ready(duty) && !failed.contains(&link.seats()),
                    duty.sends,
                ) {
                    (true, true) => Turn::Send { sample, ping },
                    (true, false) if ping => Turn::Echo,
                    _ => Turn::Idle,
                }
            };
            let is_due =
                |own: &[Duty<'_>]| own.iter().any(|it| it.trial.wave == wave && (it.sends || it.trial.ping));
            let due = duties.iter().filter(|(at, own)| (at.1 == Memory::Host) == in_host && is_due(own));
            let orders: Vec<_> =
                due.map(|(&at, own)| (at, Order::Send(own.iter().map(part).collect()))).collect();
            sent.extend(self.order::<Vec<Option<Outcome>>>(orders));

            let results = sent.iter().flat_map(|(at, words)| duties[at].iter().zip(words.iter().flatten()));
            let failures = results.filter(|(_, word)| word.as_ref().and_then(fault_of).is_some());
            failed =
                failures.filter(|it| it.0.trial.link.is_host()).map(|it| it.0.trial.link.seats()).collect();
        }
        Answers::from_iter(sent)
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

impl Drop for Crew {
    fn drop(&mut self) {
        self.dismiss();
    }
}
