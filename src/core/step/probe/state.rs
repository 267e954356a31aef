//! A probe's state, and what it does in either mode: its introduction, its rounds and its inspection.

use std::mem;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use fabric_check_contract::budget::Budget;
use fabric_check_contract::config::{Config, DoctorAction};

use super::action::{LocalNode, Milestone, ProbeAction, TcpAction};
use super::exchange::{ProbeExchange, gather_from_all_tasks};
use super::tcp::TcpTest;
use crate::check::introduction::{FirstOffers, Introduction, Introductions, first_connections};
use crate::check::plan::record::record_results;
use crate::check::plan::round::{Purpose, Round};
use crate::check::round::exchange::{Exchange, Topic};
use crate::check::round::link_test::{Sampling, connections_needed};
use crate::check::round::messages::Offers;
use crate::check::round::results::RoundResults;
use crate::check::round::run::run_round_with_sweep;
use crate::check::round::workers::{GpuSetup, WorkerSetup, Workers};
use crate::check::sequence::Check;
use crate::machine::Io;
use crate::model::node::Node;
use crate::model::port_ref::PortMemory;
use crate::report::inspection::NodeInspection;
use crate::step::messages::ProbeMessage;
use crate::topology::node_facts::NodeFacts;
use crate::transport::addressing::TrafficSettings;
use crate::warden::request::{WardenReply, WardenRequest};

#[derive(Clone)]
pub struct ProbeSettings {
    pub node: String,
    /// The configuration, as it applies to this node.
    pub config: Config,
    pub budget: Budget,
    pub full: bool,
    /// The job may start on the rails that are left after a failure, so those are measured too.
    pub may_degrade: bool,
    /// Test also the rails that the job's lists of devices leave out, as `recheck` does.
    pub every_rail: bool,
}

pub(super) struct Probe {
    pub io: Io<ProbeAction>,
    pub settings: ProbeSettings,
    pub check: Check,
    pub exchange: ProbeExchange,
    pub workers: Workers<ProbeAction>,
    pub facts: NodeFacts,
    pub boot_id: String,
    /// These two hold their defaults until [`Probe::finish_inspection`].
    pub inspection: NodeInspection,
    pub needs_new_baseline: bool,
    pub has_asked_warden: bool,
    has_finished_inspection: bool,
    first_offers: Option<FirstOffers>,
    tcp: TcpTest,
    longest_proof: Duration,
    longest_measurement: Duration,
}

impl Probe {
    /// Opens this node's ports and GPUs, and learns those of every other node.
    pub async fn introduce(io: Io<ProbeAction>, settings: ProbeSettings) -> Result<Self> {
        let ProbeSettings { config, budget, .. } = &settings;
        io.perform(ProbeAction::ConnectToExchange).await;
        let LocalNode { job, facts, findings, location, boot_id } = io.request(ProbeAction::ReadNode).await;
        let speaks_for_node = facts.is_some();
        // `recheck` has no job, and runs as root.
        let tests_tcp = speaks_for_node && config.doctor.action != DoctorAction::Off && !settings.every_rail;
        if tests_tcp {
            io.perform(ProbeAction::Tcp(TcpAction::Listen)).await;
        }
        let mut facts = NodeFacts { tests_every_rail: settings.every_rail, ..facts.unwrap_or_default() };
        let allocation = job.gpu_allocation(config.gpu.scheduled);
        let mut node = Node {
            name: settings.node.clone(),
            location,
            ..facts.describe_for_check(config, &job, allocation)
        };
        let connections = first_connections(&node);
        let ports = mem::take(&mut node.ports);

        let gpus = GpuSetup::for_pairs(&node.gpus.pairs, &facts.layout, &job, allocation);
        io.perform(ProbeAction::PrepareWorkers(WorkerSetup { ports: ports.clone(), gpus })).await;
        // The doctor starts only now. A GPU that one of its processes had mapped would have counted as in use.
        if let Some(hardware) = facts.hardware.take() {
            let deadline = budget.doctor_deadline(io.now());
            io.perform(ProbeAction::StartInspection { hardware, layout: facts.layout.clone(), deadline })
                .await;
        }
        let workers = Workers {
            io: io.clone(),
            ports,
            traffic: TrafficSettings::from_config(&config.traffic)
                .for_job(|name| job.get(name).map(String::from)),
            long_sample: config.speed.sample,
            timeout: budget.probe_worker_timeout(io.now()),
        };

        let offers = workers.open(&connections, Sampling::Concurrent).await;
        let listeners = io.request(|reply| ProbeAction::Tcp(TcpAction::ReadListeners(reply))).await;
        let own = Introduction { node, offers, findings, full: settings.full, listeners: listeners.clone() };
        let own = speaks_for_node.then_some(own);
        let (own_rank, messages) = gather_from_all_tasks(&io, Topic::Introductions, &own).await?;
        let (mut evidence, first_offers) = Introductions::unpack(messages)?.into_evidence();
        evidence.cross_rail_variable = job.cross_rail_variable();
        evidence.silenced_codes = config.findings.silence.clone();
        evidence.may_degrade = settings.may_degrade;
        let exchange = ProbeExchange::new(io.clone(), own_rank, first_offers.ranks());
        let tcp = match exchange.position().filter(|_| tests_tcp) {
            Some(me) => TcpTest::start(&io, listeners, me, &evidence.nodes, &first_offers).await?,
            None => TcpTest::default(),
        };
        Ok(Self {
            check: Check::new(evidence, config.drain.max_per_step),
            exchange,
            io,
            settings,
            workers,
            facts,
            boot_id,
            inspection: NodeInspection::default(),
            needs_new_baseline: false,
            has_asked_warden: false,
            has_finished_inspection: false,
            first_offers: Some(first_offers),
            tcp,
            longest_proof: Duration::ZERO,
            longest_measurement: Duration::ZERO,
        })
    }

    pub async fn run_round(&mut self, round: Round) -> Result<()> {
        let round = Rc::new(round);
        self.show_progress(round.describe(&self.check.evidence)).await;
        self.io.perform(ProbeAction::Log(Milestone::Round(round.clone()))).await;
        let Some(offers) = self.exchange_offers(&round).await? else {
            self.check.evidence.out_of_time = true;
            self.check.evidence.is_proof_unfinished |= !round.is_measurement();
            return Ok(());
        };
        // Until the offers had come, this node may have been waiting for another that was busy with its warden.
        let start = self.io.now();
        let results =
            run_round_with_sweep(&self.workers, &mut self.exchange, &round.tests, &round.flows, &offers)
                .await?;
        if tracing::enabled!(tracing::Level::DEBUG) {
            self.log_own_links(&round, &results);
        }
        // The rounds that follow have no flows to wait for.
        let took = if round.flows.is_empty() { self.io.now() - start } else { results.time_for_links };
        let longest =
            if round.is_measurement() { &mut self.longest_measurement } else { &mut self.longest_proof };
        *longest = took.max(*longest);
        record_results(&mut self.check.evidence, &round, &offers, results);
        Ok(())
    }

    fn log_own_links(&self, round: &Round, results: &RoundResults) {
        let evidence = &self.check.evidence;
        let name = |end: PortMemory| {
            let memory = end.pair(&evidence.nodes).map_or("host".into(), |pair| format!("GPU {}", pair.gpu));
            format!("{} {} ({memory})", evidence.node_name(end.port_ref), evidence.port(end.port_ref).id)
        };
        for (link, outcome) in results.outcomes(&round.tests) {
            if Some(link.from.port_ref.node) == self.exchange.position() {
                tracing::debug!("{} -> {}: {outcome:?}", name(link.from), name(link.to));
            }
        }
    }

    /// Gives `None` for a measurement that some node has no time for, and after a wait for a link, for any such round.
    /// The nodes' clocks differ, so they vote.
    async fn exchange_offers(&mut self, round: &Round) -> Result<Option<Vec<Offers>>> {
        let me = self.exchange.position();
        if let Some(first_offers) = self.first_offers.take().filter(|_| round.purpose == Purpose::Rails) {
            return first_offers.needed_by(me, round).map(Some);
        }
        let needed = me.map(|node| connections_needed(&round.tests, node)).unwrap_or_default();
        let offers = self.workers.open(&needed, round.sampling()).await;
        let longest = if round.is_measurement() { self.longest_measurement } else { self.longest_proof };
        let has_time = self.settings.budget.has_time_for_round(self.io.now(), longest);
        let all = self.exchange.all_gather(Topic::Offers, (offers, has_time)).await?;
        let may_be_skipped = round.is_measurement() || self.check.evidence.link_waits.count > 0;
        let goes_ahead = !may_be_skipped || all.iter().all(|&(_, has_time)| has_time);
        Ok(goes_ahead.then(|| all.into_iter().map(|(offers, _)| offers).collect()))
    }

    /// Waits for the inspection and the doctor. Gives `false` if an earlier call has done that.
    pub async fn finish_inspection(&mut self) -> bool {
        if mem::replace(&mut self.has_finished_inspection, true) {
            return false;
        }
        if let Some((mut data, diagnosis)) = self.io.request(ProbeAction::FinishInspection).await {
            let unread = data.as_input().unread_bridges();
            let deadline = self.settings.budget.bridge_read_deadline(self.io.now());
            if !unread.is_empty()
                && let Some(WardenReply::Bridges(acs)) =
                    self.ask_warden(WardenRequest::ReadBridges(unread), deadline).await
            {
                data.readings.acs.extend(acs);
            }
            self.inspection = NodeInspection::of(&data.as_input(), diagnosis);
            if !self.check.assessment.confirm_requests.is_empty() {
                // The warden may have made its first record since the inspection, and a drain reason will have it.
                self.inspection.renew_cables(self.io.request(ProbeAction::ReadCables).await);
            }
            self.needs_new_baseline = data.readings.needs_new_baseline();
        }
        let bootstrap = self.inspection.bootstrap();
        self.inspection.tcp_attempts =
            mem::take(&mut self.tcp).finish(&self.io, bootstrap, self.settings.budget).await;
        true
    }

    pub async fn ask_warden(&mut self, request: WardenRequest, deadline: Duration) -> Option<WardenReply> {
        self.has_asked_warden = true;
        self.io.request(|reply| ProbeAction::AskWarden { request, deadline, reply }).await
    }

    pub async fn tell(&self, message: ProbeMessage) {
        self.io.perform(ProbeAction::Tell(message)).await;
    }

    pub async fn tell_all(&self, messages: Vec<ProbeMessage>) {
        for message in messages {
            self.tell(message).await;
        }
    }

    /// Only a full check takes long enough to show its progress, and one node speaks for all.
    pub async fn show_progress(&self, text: String) {
        if self.settings.full && self.exchange.position() == Some(0) {
            self.tell(ProbeMessage::Progress(text)).await;
        }
    }
}
