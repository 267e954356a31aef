//! The check as one node takes part in it, the same for a probe and for `run`.

use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use fabric_check_contract::config::Config;
use fabric_check_core::check::evidence::Evidence;
use fabric_check_core::check::introduction::{Introduction, Introductions, meet};
use fabric_check_core::check::plan::host::RING_CONNECTIONS;
use fabric_check_core::check::plan::record::record_results;
use fabric_check_core::check::plan::round::{Purpose, Round};
use fabric_check_core::check::plan::{next_measurement, next_proof};
use fabric_check_core::check::round::link_test::{Sampling, connections_needed};
use fabric_check_core::doctor::application::Application;
use fabric_check_core::model::node::Node;
use fabric_check_core::model::phases::Phase;
use fabric_check_core::model::port_ref::{MemoryKind, PathChoice};
use fabric_check_core::topology::node_facts::NodeFacts;
use fabric_check_core::transport::addressing::TrafficSettings;

use crate::sys::exchange::{Communicator, Gather};
use crate::sys::inspection::Pending;
use crate::sys::node;
use crate::sys::node::identity::{first_task_of_node, leaf_switch, node_name};
use crate::sys::os::clock::time_left;
use crate::sys::os::stopwatch::timed;
use crate::sys::workers::gpus;
use crate::sys::workers::pool::{CrewSettings, WorkerPool};

/// Kept back from the measurements, for the verdict to reach the user.
const TIME_TO_REPORT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Scope {
    pub full: bool,
    /// Also the rails that the environment's lists of devices leave out.
    pub every_rail: bool,
}

pub struct Check {
    pub evidence: Evidence,
    pub machine: NodeFacts,
    pub crew: WorkerPool,
    pub checkup: Option<Pending>,
    /// The first ring's ends, which travel with the inventory to save an all-gather.
    first_offers: Option<Introductions>,
    deadline: Instant,
    longest_measurement: Duration,
}

impl Check {
    /// Opens this node's ports and GPUs, and learns everyone else's. `config` is this node's.
    pub fn begin(
        team: &mut Communicator,
        config: &Config,
        application: Application,
        Scope { full, every_rail }: Scope,
        deadline: Instant,
    ) -> Result<Self> {
        let job = timed(Phase::Discover, node::job_environment);
        let speaks = first_task_of_node();
        let (mut machine, notes) =
            if speaks { timed(Phase::Discover, || node::read(config, &job)) } else { Default::default() };
        machine.tests_every_rail = every_rail;
        let holding = job.gpu_allocation(config.gpu.scheduled);
        let mut node = Node {
            name: node_name(),
            leaf: leaf_switch(),
            ..machine.describe_for_check(config, &job, holding)
        };

        let in_host = (0..node.ports.len()).map(|port| (port, MemoryKind::Host));
        let lanes = node.gpus.pairs.iter().enumerate();
        let in_gpus =
            lanes.map(|(lane, it)| (it.port, MemoryKind::Gpu { pair: lane, choice: PathChoice::Preferred }));
        let ends = in_host.chain(in_gpus).map(|station| (station, RING_CONNECTIONS)).collect();
        let me = nix::unistd::getuid().as_raw();
        let gpu_setups = timed(Phase::Discover, || {
            gpus::gpu_setups(config, &machine.layout, &node.gpus.pairs, &job, holding, move |it| it == me)
        });
        // Not sooner: a GPU that one of the doctor's processes had mapped would count as in use.
        let checkup = machine.hardware.take().map(|hardware| {
            let (parts, by) = ((hardware, machine.layout.clone()), Instant::now() + time_left(deadline) / 2);
            Pending::start(parts, config.clone(), job.clone(), application, by)
        });
        let terms = CrewSettings {
            tuning: TrafficSettings::of_site(&config.traffic).for_job(|name| job.get(name).map(String::from)),
            long_sample: config.speed.sample,
            account: None,
            // A stuck worker must leave time for the rest to finish and say so.
            patience: time_left(deadline) / 3,
        };
        let mut crew = WorkerPool::new(std::mem::take(&mut node.ports), gpu_setups, terms);
        let own = speaks.then(|| Introduction {
            node,
            offers: crew.open(&ends, Sampling::Concurrent),
            notes,
            full,
        });

        let (mut evidence, offers) = meet(team.gather_parcels(&own)?).map_err(Error::msg)?.into_evidence();
        team.narrow_to(offers.ranks());
        (evidence.cross_rail_variable, evidence.silence) =
            (job.cross_rail_variable(), config.findings.silence.clone());
        let (first_offers, longest_measurement) = (Some(offers), Duration::ZERO);
        Ok(Self { evidence, machine, crew, checkup, first_offers, deadline, longest_measurement })
    }

    /// Runs the next round that proves something, and says whether there was one.
    pub fn prove(&mut self, team: &mut Communicator, announce: &mut dyn FnMut(String)) -> Result<bool> {
        let Some(round) = next_proof(&self.evidence) else { return Ok(false) };
        announce(round.describe(&self.evidence));
        self.run(team, &round)?;
        Ok(true)
    }

    /// Runs all the measurements that there is time for, and says whether any was due.
    pub fn measure(&mut self, team: &mut Communicator, announce: &mut dyn FnMut(String)) -> Result<bool> {
        let mut any = false;
        while let Some(round) = next_measurement(&self.evidence) {
            announce(round.describe(&self.evidence));
            let start = Instant::now();
            self.run(team, &round)?;
            self.longest_measurement = self.longest_measurement.max(start.elapsed());
            any = true;
        }
        Ok(any)
    }

    fn run(&mut self, team: &mut Communicator, round: &Round) -> Result<()> {
        let offers = match self.first_offers.take().filter(|_| round.purpose == Purpose::Rails) {
            Some(offers) => offers.offers_to(team.position(), &round.tests).map_err(Error::msg)?,
            None => {
                let needed =
                    team.position().map(|node| connections_needed(&round.tests, node)).unwrap_or_default();
                let offers = self.crew.open(&needed, round.sampling());
                let hurried = time_left(self.deadline) < TIME_TO_REPORT + self.longest_measurement * 3 / 2;
                let (offers, hurried): (Vec<_>, Vec<_>) =
                    team.gather(&(offers, hurried))?.into_iter().unzip();
                if round.is_measurement() && hurried.contains(&true) {
                    self.evidence.out_of_time = true;
                    return Ok(());
                }
                offers
            }
        };
        let transcript = self.crew.run_round(team, &round.tests, &offers)?;
        if tracing::enabled!(tracing::Level::DEBUG) {
            let outcomes = transcript.outcomes(&round.tests);
            for (link, outcome) in
                outcomes.iter().filter(|it| Some(it.0.from.port_ref.node) == team.position())
            {
                tracing::debug!("{link:?}: {outcome:?}");
            }
        }
        record_results(&mut self.evidence, round, &offers, &transcript);
        Ok(())
    }
}
