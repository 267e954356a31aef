//! One whole step: the driver of the shipped launcher, and the tasks that obey its order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use fabric_check_contract::budget::Budget;
use fabric_check_contract::handoff::{LaterChange, Origin, Subject, TaskOrder};
use fabric_check_core::check::round::exchange::Topic;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::machine::Next;
use fabric_check_core::report::Report;
use fabric_check_core::step::job::{Job, StepComponent};
use fabric_check_core::step::launcher::{
    LauncherAction, LauncherSettings, ProbeStepEvent, StoreAction, launcher_machine,
};
use fabric_check_core::wording::host_list;

use crate::attacks::attack;
use crate::cluster::Cluster;
use crate::probes::Probes;
use crate::world::{Sabotage, World};

/// What a task of the user's step did.
#[derive(Debug, PartialEq)]
pub enum Task {
    Exited,
    Started,
    /// The task started, and its libraries were kept to this list of devices.
    KeptTo(String),
}

pub struct Run {
    pub report: Report,
    /// The node that made each call to the controller.
    pub callers: Vec<usize>,
    pub reasons: BTreeMap<String, String>,
    pub drained: BTreeSet<usize>,
    pub tasks: Vec<Task>,
    pub probes_agreed: bool,
    /// The launcher did not have to stop waiting for the probes.
    pub is_complete: bool,
    pub ended: Duration,
    pub rounds_of_proof: usize,
    pub all_gathers: Vec<(Topic, Duration)>,
    pub has_tampered: bool,
}

struct Driver<'a> {
    cluster: &'a Cluster<'a>,
    now: Duration,
    probes: Option<Probes<'a>>,
    has_timed_out: bool,
    order: Option<TaskOrder>,
    report: Option<Report>,
}

pub fn run(world: &World) -> Run {
    let cluster = Cluster::new(world, 0);
    attack(&cluster);
    let settings = LauncherSettings {
        job: world.job,
        step: Some(0),
        subject: Subject::Job,
        origin: Origin::Flag,
        request: world.request,
        budget: Budget::new(world.config.budget().launcher_timeout()),
        prolog: None,
        later_change: LaterChange::Nothing,
        tree_width: None,
        application: Application::default(),
        variables: Vec::new(),
    };
    let mut machine = launcher_machine(settings, Ok(world.config.clone()));
    let mut driver = Driver {
        cluster: &cluster,
        now: Duration::ZERO,
        probes: None,
        has_timed_out: false,
        order: None,
        report: None,
    };
    while let Next::Perform(action) = machine.resume(driver.now) {
        driver.perform(action);
    }

    let Driver { now: ended, probes, has_timed_out, order, report, .. } = driver;
    let probes = probes.unwrap();
    let probes_agreed = probes.have_agreed;
    let rounds_of_proof = probes.rounds.iter().filter(|round| !round.is_measurement()).count();
    Run {
        report: report.unwrap(),
        drained: cluster.drained(),
        tasks: world.nodes.iter().map(|node| obey(order.as_ref().unwrap(), &node.name)).collect(),
        probes_agreed,
        is_complete: !has_timed_out,
        ended,
        rounds_of_proof,
        all_gathers: probes.all_gathers(),
        has_tampered: cluster.has_tampered.get(),
        callers: cluster.slurm.callers.take(),
        reasons: cluster.slurm.reasons.borrow().clone(),
    }
}

fn obey(order: &TaskOrder, node: &str) -> Task {
    match order {
        TaskOrder::Start => Task::Started,
        TaskOrder::Refuse => Task::Exited,
        TaskOrder::Degrade(withdrawal, _) => match withdrawal.settings(Some(node), &Default::default()) {
            Ok(mut variables) => variables.pop().map_or(Task::Started, |(_, devices)| Task::KeptTo(devices)),
            Err(_) => Task::Exited,
        },
    }
}

impl Driver<'_> {
    fn perform(&mut self, action: LauncherAction) {
        let names = self.cluster.world.nodes.iter().map(|node| node.name.as_str());
        let writes = matches!(
            action,
            LauncherAction::Store(StoreAction::Save { .. } | StoreAction::ForgetJob)
                | LauncherAction::SaveReport(_)
                | LauncherAction::TellUser(_)
        );
        assert!(!writes || self.order.is_some(), "a write that hangs or kills would lose the verdict");
        match action {
            LauncherAction::FindStep { reply, .. } => {
                let mut job = Job::default();
                job.id = self.cluster.world.job;
                let nodes = names.len() as u32;
                let component =
                    StepComponent { node_list: host_list(names), nodes, ..StepComponent::default() };
                reply.send(Ok((vec![job], vec![component])));
            }
            LauncherAction::ExpandHostList { reply, .. } => reply.send(names.map(String::from).collect()),
            LauncherAction::HasJobEnded { reply, .. } | LauncherAction::IsInterrupted(reply) => {
                reply.send(false)
            }
            LauncherAction::ReadSuspension { reply, .. } => reply.send(None),
            LauncherAction::FindLackOfRoom(reply) => reply.send(None),
            LauncherAction::StartLook { .. } => unreachable!("the simulated job has only one step"),
            LauncherAction::StartNote(_, _, reply) => {
                reply.send(Err(anyhow::anyhow!("the simulator keeps no jobs")))
            }
            LauncherAction::StartProbes(request, reply) => {
                self.probes = Some(Probes::start(self.cluster, request));
                reply.send(Ok(()));
            }
            LauncherAction::NextProbeEvent { deadline, reply }
            | LauncherAction::NextProbeEventDespiteSignals { deadline, reply } => {
                reply.send(self.next_event(deadline))
            }
            LauncherAction::TellProbes(message) => {
                self.probes.as_mut().unwrap().input.push((self.now, Some(message)))
            }
            LauncherAction::CloseProbeInput => self.probes.as_mut().unwrap().input.push((self.now, None)),
            LauncherAction::ReadJobVariables(reply) => reply.send(Default::default()),
            LauncherAction::ReadDate(reply) => reply.send(SystemTime::UNIX_EPOCH),
            LauncherAction::Store(StoreAction::TryLock(reply)) => reply.send(true),
            LauncherAction::Store(StoreAction::Load(reply) | StoreAction::LoadOther(_, reply)) => {
                reply.send(None)
            }
            LauncherAction::Store(StoreAction::Open { reply, .. } | StoreAction::Save { reply, .. })
            | LauncherAction::Requeue { reply, .. } => reply.send(Ok(())),
            LauncherAction::Sleep(time) => self.now += time,
            // The order reaches the tasks as text.
            LauncherAction::OrderTasks(order) => self.order = TaskOrder::parse(&order.to_string()),
            LauncherAction::SaveReport(report) => self.report = Some(*report),
            LauncherAction::FollowCommand(_) => unreachable!("the simulated step has no command"),
            LauncherAction::Store(StoreAction::ForgetJob | StoreAction::Unlock)
            | LauncherAction::StopProbes
            | LauncherAction::WaitForProbes { .. }
            | LauncherAction::ShowProgress(_)
            | LauncherAction::TellUser(_)
            | LauncherAction::TellIfHidden(_) => {}
        }
    }

    fn next_event(&mut self, mut deadline: Duration) -> ProbeStepEvent {
        if self.cluster.world.sabotage == Some(Sabotage::LauncherNeverTimesOut) {
            deadline = Duration::MAX;
        }
        let probes = self.probes.as_mut().unwrap();
        loop {
            if let Some(first) = probes.output.first_entry().filter(|first| first.key().0 < deadline) {
                let ((at, _), line) = first.remove_entry();
                self.now = self.now.max(at);
                return ProbeStepEvent::Output(line);
            }
            if !probes.advance(deadline) {
                break;
            }
        }
        if !probes.have_agreed || probes.have_finished && probes.output.is_empty() {
            return ProbeStepEvent::Ended;
        }
        self.now = deadline;
        self.has_timed_out = true;
        ProbeStepEvent::TimedOut
    }
}
