//! The probes' step: the driver of the shipped probes, and the all-gather between them.

use std::collections::BTreeMap;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use fabric_check_core::check::plan::round::Round;
use fabric_check_core::check::round::exchange::Topic;
use fabric_check_core::check::round::gather_message::pack;
use fabric_check_core::check::round::messages::{Verification, WorkerResults};
use fabric_check_core::check::round::sweep::FlowErrors;
use fabric_check_core::doctor::Diagnosis;
use fabric_check_core::machine::{Next, Reply};
use fabric_check_core::model::fabric::LinkState;
use fabric_check_core::model::phases::PhaseTimes;
use fabric_check_core::step::launcher::ProbeStepRequest;
use fabric_check_core::step::messages::{LauncherMessage, ProbeMessage};
use fabric_check_core::step::probe::{
    Gathered, Input, LocalNode, Milestone, ProbeAction, ProbeMachine, ProbeSettings, TcpAction, probe_machine,
};
use fabric_check_core::warden::request::{WardenReply, WardenRequest};

use crate::bystanders::Bystanders;
use crate::cluster::Cluster;
use crate::node;
use crate::warden::Warden;
use crate::workers::Workers;
use crate::world::{GatherFault, Sabotage, rail_of};

/// In a step of up to this many nodes, every probe is run. In a larger one, the first and the last are, and so is that
/// of each node whose warden is needed. Such a probe starts late, and catches up on the all-gathers so far.
pub const MAX_NODES_ALL_RUN: usize = 10;
pub const STEP_START_TIME: Duration = Duration::from_secs(1);

enum State {
    Running,
    Reading { deadline: Duration, reply: Reply<Input> },
    Gathering { topic: Topic, message: Vec<u8>, reply: Reply<Result<Gathered>> },
    Done,
}

struct Probe<'a> {
    machine: ProbeMachine<Result<fabric_check_core::report::Verdict>>,
    state: State,
    now: Duration,
    workers: Workers<'a>,
    /// The warden is started when it is first asked.
    warden: Option<Warden<'a>>,
    has_lost_warden: bool,
    /// How many of each of these the probe has had so far.
    inputs: usize,
    all_gathers: usize,
    rounds: usize,
    /// The lines of its reports.
    reports: Vec<ProbeMessage>,
}

struct AllGather {
    topic: Topic,
    ended_at: Duration,
    messages: Vec<Vec<u8>>,
}

pub struct Probes<'a> {
    cluster: &'a Cluster<'a>,
    request: ProbeStepRequest,
    probes: BTreeMap<usize, Probe<'a>>,
    bystanders: Option<Bystanders<'a>>,
    all_gathers: Vec<AllGather>,
    pub rounds: Vec<Rc<Round>>,
    /// What the launcher has sent, and when. `None` is the end of the input.
    pub input: Vec<(Duration, Option<LauncherMessage>)>,
    /// The lines that the launcher has not read yet, by their time and then their order.
    pub output: BTreeMap<(Duration, usize), String>,
    lines_written: usize,
    /// Every probe has planned the same rounds and sent the same reports.
    pub have_agreed: bool,
    pub have_finished: bool,
}

impl<'a> Probes<'a> {
    pub fn start(cluster: &'a Cluster<'a>, request: ProbeStepRequest) -> Self {
        let size = cluster.world.nodes.len();
        let mut probes = Self {
            cluster,
            request,
            probes: BTreeMap::new(),
            bystanders: (size > MAX_NODES_ALL_RUN).then(|| Bystanders::new(cluster.world, STEP_START_TIME)),
            all_gathers: Vec::new(),
            rounds: Vec::new(),
            input: Vec::new(),
            output: BTreeMap::new(),
            lines_written: 0,
            have_agreed: true,
            have_finished: false,
        };
        probes.write_line(
            STEP_START_TIME,
            "a prolog's noise: fabric-check/1 [\"n1\", {\"EndOfReport\": -1}]".into(),
        );
        for node in 0..size {
            probes.write(node, STEP_START_TIME, &ProbeMessage::Heartbeat(0));
            if size <= MAX_NODES_ALL_RUN || node == 0 || node == size - 1 {
                probes.add_probe(node);
            } else {
                probes.write(node, STEP_START_TIME, &ProbeMessage::TriedToConnect);
            }
        }
        probes
    }

    /// Each all-gather so far, with the time at which it ended.
    pub fn all_gathers(&self) -> Vec<(Topic, Duration)> {
        self.all_gathers.iter().map(|all_gather| (all_gather.topic, all_gather.ended_at)).collect()
    }

    fn add_probe(&mut self, node: usize) {
        let world = self.cluster.world;
        let settings = ProbeSettings {
            node: world.nodes[node].name.clone(),
            config: world.config.clone(),
            budget: world.config.budget().ending_at(self.request.timeout),
            full: self.request.full,
            may_degrade: self.request.may_degrade,
            every_rail: false,
        };
        let probe = Probe {
            machine: probe_machine(settings),
            state: State::Running,
            now: STEP_START_TIME,
            workers: Workers::new(self.cluster, node, true),
            warden: None,
            has_lost_warden: false,
            inputs: 0,
            all_gathers: 0,
            rounds: 0,
            reports: Vec::new(),
        };
        self.probes.insert(node, probe);
    }

    fn write(&mut self, node: usize, at: Duration, message: &ProbeMessage) {
        self.write_line(at, message.line(&self.cluster.world.nodes[node].name));
    }

    fn write_line(&mut self, at: Duration, line: String) {
        self.lines_written += 1;
        self.output.insert((at, self.lines_written), line);
    }

    /// Runs the step on a little, and gives `false` if nothing more can happen before `deadline`.
    pub fn advance(&mut self, deadline: Duration) -> bool {
        if !self.have_agreed || self.have_finished {
            return false;
        }
        let mut has_run = false;
        for node in self.probes.keys().copied().collect::<Vec<_>>() {
            let mut probe = self.probes.remove(&node).unwrap();
            while self.have_agreed && self.unblock(node, &mut probe) {
                has_run = true;
                self.resume(node, &mut probe);
            }
            self.probes.insert(node, probe);
        }
        has_run || self.time_out_readers() || self.finish() || self.complete_all_gather(deadline)
    }

    /// Gives the probe what it waits for, if that has come, and says whether the probe can run.
    fn unblock(&mut self, node: usize, probe: &mut Probe<'a>) -> bool {
        match mem::replace(&mut probe.state, State::Running) {
            State::Running => {}
            State::Reading { reply, .. } if probe.inputs < self.input.len() => {
                let (at, message) = &self.input[probe.inputs];
                probe.inputs += usize::from(message.is_some());
                probe.now = probe.now.max(*at);
                reply.send(message.clone().map_or(Input::Closed, Input::Message));
            }
            State::Gathering { topic, reply, .. } if probe.all_gathers < self.all_gathers.len() => {
                let all_gather = &self.all_gathers[probe.all_gathers];
                self.have_agreed &= topic == all_gather.topic;
                probe.all_gathers += 1;
                probe.now = all_gather.ended_at;
                let mut messages = all_gather.messages.clone();
                if self.cluster.world.sabotage == Some(Sabotage::OneProbeHearsLess)
                    && topic == Topic::Verified
                    && node > 0
                {
                    messages[0] =
                        pack(&(WorkerResults::<Verification>::default(), FlowErrors::new())).unwrap();
                }
                reply.send(Ok(Gathered { own_rank: node, messages }));
            }
            blocked => {
                probe.state = blocked;
                return false;
            }
        }
        true
    }

    fn resume(&mut self, node: usize, probe: &mut Probe<'a>) {
        let world = self.cluster.world;
        let action = match probe.machine.resume(probe.now) {
            Next::Perform(action) => action,
            Next::Done(result) => {
                probe.state = State::Done;
                return self.write(node, probe.now, &ProbeMessage::of_end(&result, PhaseTimes::new()));
            }
        };
        match action {
            ProbeAction::AwaitStart { deadline, reply } | ProbeAction::ReadInput { deadline, reply } => {
                probe.state = State::Reading { deadline, reply };
            }
            ProbeAction::ConnectToExchange => self.write(node, probe.now, &ProbeMessage::TriedToConnect),
            ProbeAction::Tell(message) => {
                self.write(node, probe.now, &message);
                if matches!(message, ProbeMessage::Piece(_) | ProbeMessage::EndOfReport(_)) {
                    probe.reports.push(message);
                } else if matches!(message, ProbeMessage::EndOfInspection) {
                    // Those pieces were the node's own inspection.
                    while probe.reports.pop_if(|last| matches!(last, ProbeMessage::Piece(_))).is_some() {}
                }
            }
            ProbeAction::ReadNode(reply) => reply.send(LocalNode {
                job: node::job_environment(world),
                facts: Some(node::facts(world, node, probe.now)),
                location: world.location_in_variables(node),
                ..LocalNode::default()
            }),
            ProbeAction::ReadLinkState(port, reply) => {
                reply.send(world.link_state((node, rail_of(&port.device)), probe.now))
            }
            ProbeAction::ReadCables(reply) => reply.send(node::cables(world, node)),
            ProbeAction::ReadTopology { deadline, reply } => {
                probe.now =
                    if world.controller_is_up { probe.now + Duration::from_millis(50) } else { deadline };
                reply.send(world.controller_is_up.then(|| world.topology()));
            }
            ProbeAction::Sleep(time) => probe.now += time,
            ProbeAction::PrepareWorkers(_) | ProbeAction::StartInspection { .. } => {}
            ProbeAction::Workers(action) => probe.now = probe.workers.perform(action, probe.now),
            ProbeAction::FinishInspection(reply) => {
                reply.send(Some((node::inspection(world), Diagnosis::default())))
            }
            // The nodes have no IP addresses.
            ProbeAction::Tcp(TcpAction::ReadListeners(reply)) => reply.send(Vec::new()),
            ProbeAction::Tcp(TcpAction::Collect { reply, .. }) => reply.send(Vec::new()),
            ProbeAction::Tcp(TcpAction::Listen | TcpAction::Connect(_)) => {}
            ProbeAction::AllGather { topic, message, reply } => {
                probe.state = State::Gathering { topic, message, reply }
            }
            ProbeAction::AskWarden { request, deadline, reply } => {
                reply.send(self.ask_warden(node, probe, request, deadline));
            }
            ProbeAction::Log(Milestone::Round(round)) => {
                self.begin_round(probe.rounds, round);
                probe.rounds += 1;
            }
            // The node that waits longest holds up all the others, so its probe must be run.
            ProbeAction::Log(Milestone::LinkWait { nodes }) => {
                let is_down = |node, tenth: u64| {
                    (0..world.rails).any(|rail| {
                        world.link_state((node, rail), Duration::from_millis(100 * tenth)) == LinkState::Down
                    })
                };
                let longest =
                    nodes.into_iter().max_by_key(|&node| (0..50).rfind(|&tenth| is_down(node, tenth)));
                self.add_probes_beside(node, longest);
            }
            ProbeAction::Log(Milestone::Confirmation { nodes }) => self.add_probes_beside(node, nodes),
        }
    }

    /// The probe of `running` is out of the list while it runs.
    fn add_probes_beside(&mut self, running: usize, needed: impl IntoIterator<Item = usize>) {
        for node in needed {
            if node != running && !self.probes.contains_key(&node) {
                self.add_probe(node);
            }
        }
    }

    fn ask_warden(
        &self,
        node: usize,
        probe: &mut Probe<'a>,
        mut request: WardenRequest,
        deadline: Duration,
    ) -> Option<WardenReply> {
        if probe.has_lost_warden {
            return None;
        }
        if let WardenRequest::Gathered(sealed) = &mut request {
            probe.now += self.cluster.tamper(sealed);
        }
        let warden = probe.warden.get_or_insert_with(|| Warden::start(self.cluster, node));
        match warden.ask(&request, probe.now) {
            Some((at, reply)) if at <= deadline.max(probe.now) => {
                probe.now = probe.now.max(at);
                Some(reply)
            }
            late => {
                probe.now = probe.now.max(late.map_or(Duration::ZERO, |_| deadline));
                probe.has_lost_warden = true;
                warden.hang_up();
                None
            }
        }
    }

    fn begin_round(&mut self, number: usize, round: Rc<Round>) {
        if let Some(first) = self.rounds.get(number) {
            self.have_agreed &=
                first.purpose == round.purpose && first.tests == round.tests && first.flows == round.flows;
            return;
        }
        if let Some(bystanders) = &mut self.bystanders {
            bystanders.begin_round(&round);
        }
        self.rounds.push(round);
    }

    /// The launcher has read every line and has sent nothing more, so a probe that waits for input waits in vain.
    fn time_out_readers(&mut self) -> bool {
        let mut any = false;
        for probe in self.probes.values_mut() {
            match mem::replace(&mut probe.state, State::Running) {
                State::Reading { deadline, reply } => {
                    probe.now = probe.now.max(deadline);
                    reply.send(Input::TimedOut);
                    any = true;
                }
                other => probe.state = other,
            }
        }
        any
    }

    fn finish(&mut self) -> bool {
        self.have_finished = self.probes.values().all(|probe| matches!(probe.state, State::Done));
        if self.have_finished {
            let size = self.cluster.world.nodes.len();
            self.have_agreed &= self.probes[&0].reports == self.probes[&(size - 1)].reports;
            let now = self.probes[&0].now;
            for node in 0..size {
                if !self.probes.contains_key(&node) {
                    self.write(node, now, &ProbeMessage::Done(PhaseTimes::new()));
                }
            }
        }
        self.have_finished
    }

    fn complete_all_gather(&mut self, deadline: Duration) -> bool {
        let size = self.cluster.world.nodes.len();
        let mut topics = self.probes.values().map(|probe| match probe.state {
            State::Gathering { topic, .. } => Some(topic),
            _ => None,
        });
        let Some(topic) = topics.next().flatten().filter(|&first| topics.all(|topic| topic == Some(first)))
        else {
            self.have_agreed = false;
            return false;
        };
        let number = self.all_gathers.len() as u32 + 1;
        let delay = match self.cluster.world.gather_fault {
            Some(GatherFault::Lost(lost)) if lost == number => Duration::from_secs(300),
            Some(GatherFault::Late(late, delay)) if late == number => delay,
            _ => Duration::ZERO,
        };
        let last_to_enter = self.probes.values().map(|probe| probe.now).max().unwrap();
        let ended_at = last_to_enter + Duration::from_micros(5000 + 20 * size as u64) + delay;
        if ended_at >= deadline {
            return false;
        }
        let work_began = self.all_gathers.last().map_or(STEP_START_TIME, |previous| previous.ended_at);
        if topic == Topic::Introductions && number > 1 && self.bystanders.is_some() {
            self.bystanders = Some(Bystanders::new(self.cluster.world, work_began));
        }
        let message = |node| match self.probes.get_mut(&node).map(|probe| &mut probe.state) {
            Some(State::Gathering { message, .. }) => mem::take(message),
            _ => self.bystanders.as_ref().unwrap().message(
                node,
                topic,
                self.request.full,
                [work_began, last_to_enter],
            ),
        };
        let messages = (0..size).map(message).collect();
        self.all_gathers.push(AllGather { topic, ended_at, messages });
        true
    }
}
