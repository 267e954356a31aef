//! The workers of one probe or one warden, which perform its commands on the simulated fabric.

use std::collections::BTreeMap;
use std::time::Duration;

use fabric_check_contract::budget::Budget;
use fabric_check_core::check::round::flows::{FlowAnswer, FlowCommand};
use fabric_check_core::check::round::messages::{Offer, Verification, WorkerLost};
use fabric_check_core::check::round::worker_command::{Peer, WaveRole};
use fabric_check_core::check::round::workers::{Batch, OpenCommand, WorkerAction};
use fabric_check_core::model::fabric::LinkState;
use fabric_check_core::model::outcome::{Fault, TestError, TestOutcome};
use fabric_check_core::model::port::Port;
use fabric_check_core::model::port_ref::WorkerId;
use fabric_check_core::transport::addressing::TrafficSettings;

use crate::cluster::Cluster;
use crate::fabric::{End, Fabric, offer};
use crate::flows::Flows;
use crate::world::World;

pub const NO_PEER: &str = "its partner could not open its end";

pub fn crashed() -> WorkerLost {
    WorkerLost::Died("signal: 11".into())
}

struct Worker {
    end: End,
    opened: Duration,
    is_metered: bool,
    traffic: TrafficSettings,
    /// One for each connection.
    peers: Vec<Option<End>>,
    flows: Flows,
}

impl Worker {
    fn gives_up_after(&self, world: &World) -> Duration {
        self.traffic.give_up_after.max(world.least_retry_time)
    }
}

pub struct Workers<'a> {
    cluster: &'a Cluster<'a>,
    fabric: Fabric<'a>,
    node: usize,
    running: BTreeMap<WorkerId, Worker>,
    lost: Vec<WorkerId>,
    now: Duration,
    /// When the slowest command of the current batch ends.
    busy_until: Duration,
}

impl<'a> Workers<'a> {
    pub fn new(cluster: &'a Cluster<'a>, node: usize, as_the_job: bool) -> Self {
        let fabric = Fabric { world: cluster.world, as_the_job };
        Self {
            cluster,
            fabric,
            node,
            running: BTreeMap::new(),
            lost: Vec::new(),
            now: Duration::ZERO,
            busy_until: Duration::ZERO,
        }
    }

    /// Gives the time at which the action ends.
    pub fn perform(&mut self, action: WorkerAction, now: Duration) -> Duration {
        self.now = now;
        self.busy_until = now;
        match action {
            WorkerAction::Open(batch) => self.run(batch, Self::open),
            WorkerAction::Connect(batch) => self.run(batch, Self::connect),
            WorkerAction::Transfer(batch) => self.run(batch, Self::send),
            WorkerAction::Verify(batch) => self.run(batch, Self::verify),
            WorkerAction::Flows(batch) => self.run(batch, Self::sweep),
            WorkerAction::Stop => self.running.clear(),
        }
        if !self.fabric.as_the_job {
            let mut retesting = self.cluster.retesting.borrow_mut();
            let _ = if self.running.is_empty() {
                retesting.remove(&self.node)
            } else {
                retesting.insert(self.node)
            };
        }
        self.busy_until
    }

    fn run<Command, Answer>(
        &mut self,
        batch: Batch<Command, Answer>,
        work: fn(&mut Self, WorkerId, Command) -> Answer,
    ) {
        let answer = |(id, command)| {
            let answer = (!self.lost.contains(&id)).then(|| work(self, id, command));
            (id, answer.filter(|_| !self.lost.contains(&id)).ok_or_else(crashed))
        };
        batch.reply.send(batch.commands.into_iter().map(answer).collect());
    }

    fn open(&mut self, id @ (_, memory): WorkerId, command: OpenCommand) -> Offer {
        let end = End::new(self.node, &command.port, memory);
        let world = self.cluster.world;
        let state = world.link_state(end.port, self.now);
        let network = world.nodes[self.node].ports[end.port.1].network.filter(|_| state == LinkState::Active);
        let worker = Worker {
            end,
            opened: self.now,
            is_metered: command.metered,
            traffic: command.traffic,
            peers: Vec::new(),
            flows: Flows::default(),
        };
        self.running.insert(id, worker);
        offer(world, self.node, &Port { state, network, ..command.port }, memory, command.connections)
    }

    fn connect(&mut self, id: WorkerId, peers: Vec<Peer>) -> Vec<Result<(), TestError>> {
        let worker = self.running.get_mut(&id).unwrap();
        worker.peers =
            peers.iter().map(|peer| peer.as_ref().map(|(_, handles)| End::of_handles(handles))).collect();
        worker
            .peers
            .iter()
            .map(|peer| peer.map(drop).ok_or_else(|| TestError::Untested(NO_PEER.into())))
            .collect()
    }

    fn send(&mut self, id: WorkerId, roles: Vec<WaveRole>) -> Vec<Option<TestOutcome>> {
        let worker = &self.running[&id];
        let play = |(role, peer): (&WaveRole, &Option<End>)| {
            let &WaveRole::Transfer { sample, .. } = role else { return None };
            let peer = peer.expect("only a connected end may send");
            let outcome = if self.fabric.as_the_job || self.cluster.retesting.borrow().contains(&peer.port.0)
            {
                self.fabric.transfer(worker.end, peer, worker.is_metered, self.now)
            } else {
                Err(TestError::Failed(Fault::NoAnswer))
            };
            let took = if outcome.is_ok() {
                sample.unwrap_or_default()
            } else {
                worker.gives_up_after(self.fabric.world)
            };
            self.busy_until = self.busy_until.max(self.now + took);
            Some(outcome)
        };
        roles.iter().zip(&worker.peers).map(play).collect()
    }

    fn sweep(&mut self, id: WorkerId, command: FlowCommand) -> FlowAnswer {
        let worker = self.running.get_mut(&id).unwrap();
        let gives_up_after = worker.gives_up_after(self.fabric.world);
        let longest_wait = match command {
            FlowCommand::Send { attempt: 0, .. } => {
                gives_up_after.min(Budget::first_flow_silence(worker.traffic.give_up_after))
            }
            FlowCommand::Trace(_) => Budget::trace_wait(worker.traffic.command_timeout),
            _ => gives_up_after,
        };
        let answer = worker.flows.perform(self.fabric, worker.end, command, self.now);
        let has_waited = match &answer {
            FlowAnswer::Outcomes(outcomes) => outcomes.iter().any(Result::is_err),
            other => matches!(other, FlowAnswer::Traced(_)),
        };
        self.busy_until = self.busy_until.max(self.now + longest_wait * has_waited.into());
        answer
    }

    fn verify(&mut self, id: WorkerId, (): ()) -> Vec<Verification> {
        let worker = &self.running[&id];
        if self.fabric.crashes(worker.end) {
            self.lost.push(id);
        }
        (0..worker.peers.len())
            .map(|index| self.fabric.verify(worker.end, index == 0, worker.opened, self.now))
            .collect()
    }
}
