//! The driver of one shipped warden.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use fabric_check_core::machine::{Next, Reply};
use fabric_check_core::warden::confirm::Disturbance;
use fabric_check_core::warden::machine::{
    PortStatus, ReceiveError, StopReason, WardenAction, WardenMachine, WardenSettings, warden_machine,
};
use fabric_check_core::warden::request::{WardenReply, WardenRequest};

use crate::cluster::Cluster;
use crate::fabric::Fabric;
use crate::node;
use crate::slurm::Connection;
use crate::workers::Workers;
use crate::world::{Sabotage, User, rail_of};

/// How much a user has had root do.
#[derive(Debug, Default, PartialEq)]
pub struct Work {
    pub sessions: usize,
    pub worker_setups: usize,
    pub inspections: usize,
}

type Receiving = Reply<Result<Vec<u8>, ReceiveError>>;

pub struct Warden<'a> {
    cluster: &'a Cluster<'a>,
    node: usize,
    machine: WardenMachine<'a>,
    clock: Rc<Cell<Duration>>,
    workers: Workers<'a>,
    /// The warden's wait for its next request, with that wait's deadline.
    receiving: Option<(Duration, Receiving)>,
    /// Replies that the probe has not read yet, each with the time at which it was sent.
    replies: VecDeque<(Duration, WardenReply)>,
    pub work: Work,
    pub stopped: Option<StopReason>,
}

impl<'a> Warden<'a> {
    pub fn start(cluster: &'a Cluster<'a>, node: usize) -> Self {
        let world = cluster.world;
        let ports = node::present_ports(world, node, Duration::ZERO);
        let settings = WardenSettings {
            cluster: "simulated".into(),
            job: world.job,
            step: 1,
            user: 1000,
            node: world.nodes[node].name.clone(),
            config: world.config.clone(),
            disabled: None,
            ports: ports.into_iter().map(|port| (port.id, port.state)).collect(),
            boot_id: String::new(),
        };
        let clock = Rc::new(Cell::new(Duration::ZERO));
        let controller = Connection { world, slurm: cluster.slurm, caller: node, clock: clock.clone() };
        let mut warden = Self {
            cluster,
            node,
            machine: warden_machine(settings, controller),
            clock,
            workers: Workers::new(cluster, node, false),
            receiving: None,
            replies: VecDeque::new(),
            work: Work::default(),
            stopped: None,
        };
        warden.run();
        warden
    }

    /// Gives the warden's next reply with its time, or `None` if the warden has stopped.
    pub fn ask(&mut self, request: &WardenRequest, now: Duration) -> Option<(Duration, WardenReply)> {
        self.ask_in_bytes(postcard::to_stdvec(request).unwrap(), now)
    }

    pub fn ask_in_bytes(&mut self, request: Vec<u8>, now: Duration) -> Option<(Duration, WardenReply)> {
        while let Some((deadline, reply)) = self.receiving.take_if(|(deadline, _)| *deadline < now) {
            self.wake(deadline, reply, Err(ReceiveError::TimedOut));
        }
        if let Some((_, reply)) = self.receiving.take() {
            self.wake(now, reply, Ok(request));
        }
        self.replies.pop_front()
    }

    pub fn hang_up(&mut self) {
        while let Some((_, reply)) = self.receiving.take() {
            self.wake(Duration::ZERO, reply, Err(ReceiveError::Closed));
        }
    }

    fn wake(&mut self, at: Duration, reply: Receiving, received: Result<Vec<u8>, ReceiveError>) {
        self.clock.set(self.clock.get().max(at));
        reply.send(received);
        self.run();
    }

    fn run(&mut self) {
        while self.receiving.is_none() && self.stopped.is_none() {
            match self.machine.resume(self.clock.get()) {
                Next::Perform(action) => self.perform(action),
                Next::Done(reason) => self.stopped = Some(reason),
            }
        }
    }

    fn perform(&mut self, action: WardenAction) {
        let Cluster { world, munge, rng, .. } = self.cluster;
        let now = self.clock.get();
        let name = &world.nodes[self.node].name;
        match action {
            WardenAction::Receive { deadline, reply } => self.receiving = Some((deadline, reply)),
            WardenAction::Send { message, reply, .. } => {
                self.replies.push_back((now, message));
                reply.send(true);
            }
            WardenAction::Sleep(time) => self.clock.set(now + time),
            WardenAction::ReadNode(reply) => reply.send(node::facts(world, self.node, now)),
            WardenAction::ListPorts(reply) => reply.send(node::present_ports(world, self.node, now)),
            WardenAction::ReadPort(port, reply) => {
                let port = (self.node, rail_of(&port.device));
                let link_drops = Some(world.link_drops(port, Duration::ZERO, now));
                reply.send(PortStatus {
                    state: world.link_state(port, now),
                    packets: Some(1),
                    ip_packets: None,
                    link_drops,
                    lacks_device_file: false,
                });
            }
            WardenAction::ReadBridges(_, reply) => {
                self.work.inspections += 1;
                reply.send(BTreeMap::new());
            }
            WardenAction::Inspect(reply) => {
                self.work.inspections += 1;
                reply.send(Ok(node::inspection(world)));
            }
            WardenAction::PrepareWorkers(_, reply) => {
                self.work.worker_setups += 1;
                reply.send(Ok(u64::MAX));
            }
            WardenAction::Workers(action) => self.clock.set(self.workers.perform(action, now)),
            WardenAction::WatchUser { .. } => {}
            WardenAction::EndWatch(reply) => {
                let is_jammed = matches!(world.user, User::Jams((node, _)) if node == self.node);
                let is_seen = is_jammed && world.sabotage != Some(Sabotage::NoWatchOnTheUser);
                reply.send(is_seen.then_some(Disturbance::PortHeld));
            }
            WardenAction::QueryPaths(queries, reply) => {
                let fabric = Fabric { world, as_the_job: false };
                let answers: Vec<_> =
                    queries.iter().map(|query| fabric.has_path_record(self.node, query, now)).collect();
                if answers.contains(&None) {
                    self.clock.set(now + world.config.budget().subnet_manager_timeout());
                }
                reply.send(answers.into_iter().map(Option::unwrap_or_default).collect());
            }
            WardenAction::BeginSession(reply) => {
                self.work.sessions += 1;
                let nonce =
                    if world.sabotage == Some(Sabotage::StaleNonces) { 0 } else { rng.borrow_mut().u128(..) };
                reply.send(Ok(nonce.to_le_bytes()));
            }
            WardenAction::Seal(message, reply) => reply.send(Ok(munge.seal(message))),
            WardenAction::Unseal(sealed, reply) => {
                reply.send(munge.unseal(&sealed).context("root did not seal it"))
            }
            WardenAction::ReadCables(reply) => reply.send(node::cables(world, self.node)),
            WardenAction::ReadHistory(reply) => reply.send(node::history(world, self.node)),
            WardenAction::UpdateHistory(change, reply) => {
                let mut history = node::history(world, self.node);
                change(&mut history);
                world.stored.histories.borrow_mut().insert(name.clone(), history);
                reply.send(Ok(()));
            }
            WardenAction::ReadDate(reply) => reply.send(world.date + now),
            WardenAction::AddToJournal(events, reply) => {
                let mut journals = world.stored.journals.borrow_mut();
                events.into_iter().for_each(|event| journals.entry(name.clone()).or_default().add(event));
                reply.send(Ok(()));
            }
            WardenAction::SaveBaseline(_, reply) => reply.send(Ok(())),
        }
    }
}
