//! The probe process: a task of the probes' step, or of `fabric-check run`. It runs as the job's user.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Instant;
use std::{env, thread};

use anyhow::Result;
use fabric_check_contract::config::Config;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::model::environment::Environment;
use fabric_check_core::model::phases::{self, Phase};
use fabric_check_core::report::{Report, Verdict};
use fabric_check_core::step::messages::{HEARTBEAT_INTERVAL, LauncherMessage, ProbeMessage};
use fabric_check_core::step::probe::{
    Input, LocalNode, Milestone, ProbeAction, ProbeMachine, ProbeSettings, probe_machine, standalone_machine,
};

use crate::sys::exchange::Communicator;
use crate::sys::inspection::BackgroundInspection;
use crate::sys::node::identity::{first_task_of_node, location, node_name};
use crate::sys::node::sysfs::Sysfs;
use crate::sys::os::clock::time_left;
use crate::sys::os::log::Progress;
use crate::sys::os::process::input_lines;
use crate::sys::os::stopwatch::Stopwatch;
use crate::sys::output::print;
use crate::sys::slurm::topology;
use crate::sys::tcp::TcpSockets;
use crate::sys::warden::link::WardenLink;
use crate::sys::workers::pool::WorkerPool;
use crate::sys::{look, node};

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    task: super::look::Arguments,
    #[arg(long)]
    full: bool,
    #[arg(long)]
    degrade: bool,
}

pub fn main(Arguments { task: arguments, full, degrade }: &Arguments) -> Verdict {
    let start = Instant::now();
    let node = node_name();
    let mut stopwatch = Stopwatch::new(start, &[Phase::Inspect, Phase::Confirm]);
    let mut warden = WardenLink::inherited();
    let mut communicator = None;
    let mut check = || {
        look::watch_room(&node)?;
        let config = fabric_check_contract::load(arguments.config.as_deref())?.for_node(&node);
        let heartbeat = Arc::default();
        let communicator =
            communicator.insert(Communicator::new(start + arguments.timeout, Arc::clone(&heartbeat))?);
        // The launcher takes a node's first line as a sign that it can take part, so what may fail comes before it.
        start_heartbeat(&node, heartbeat)?;
        look::tell_links(&node, &config);
        stopwatch.add(Phase::Discover, start.elapsed());
        let settings = ProbeSettings {
            node: node.clone(),
            budget: config.budget().ending_at(arguments.timeout),
            config,
            full: *full,
            may_degrade: *degrade,
            every_rail: false,
        };
        let mut driver = Driver::new(start, &settings, communicator, &mut warden);
        driver.application = arguments.application.clone().unwrap_or_default();
        driver.config_file.clone_from(&arguments.config);
        driver.launcher_input = Some(input_lines()?);
        driver.run(probe_machine(settings), &mut stopwatch)
    };
    let result = check();
    // The last message goes out before the communicator is dropped, which can wait for PMIx.
    print(&ProbeMessage::of_end(&result, stopwatch.read()).line(&node));
    result.unwrap_or(Verdict::Inconclusive)
}

/// The probe of `fabric-check run`. The settings' budget counts from `start`.
pub fn run_standalone(start: Instant, settings: ProbeSettings, communicator: &mut Communicator) -> Report {
    let node = settings.node.clone();
    let mut stopwatch = Stopwatch::new(start, &[Phase::Inspect]);
    let mut no_warden = WardenLink::default();
    let driver = Driver::new(start, &settings, communicator, &mut no_warden);
    let mut report = driver.run(standalone_machine(settings), &mut stopwatch);
    report.phases = phases::summarise([(node.as_str(), &stopwatch.read())]);
    report
}

/// A thread of its own sends the heartbeat, so that it goes on while the probe waits.
fn start_heartbeat(node: &str, latest: Arc<AtomicU32>) -> Result<()> {
    let node = node.to_owned();
    thread::Builder::new().spawn(move || {
        loop {
            print(&ProbeMessage::Heartbeat(latest.load(Ordering::Relaxed)).line(&node));
            thread::sleep(HEARTBEAT_INTERVAL);
        }
    })?;
    Ok(())
}

struct Driver<'a> {
    start: Instant,
    node: String,
    /// The ids of the step that this process is a task of, or `-` outside Slurm.
    job: String,
    step: String,
    config: Config,
    config_file: Option<PathBuf>,
    application: Application,
    job_environment: Environment,
    communicator: &'a mut Communicator,
    warden: &'a mut WardenLink,
    /// `None` where there is no launcher.
    launcher_input: Option<Receiver<String>>,
    progress: Progress,
    workers: WorkerPool,
    inspection: Option<BackgroundInspection>,
    tcp: TcpSockets,
}

impl<'a> Driver<'a> {
    fn new(
        start: Instant,
        settings: &ProbeSettings,
        communicator: &'a mut Communicator,
        warden: &'a mut WardenLink,
    ) -> Self {
        let id = |variable| env::var(variable).unwrap_or("-".into());
        Self {
            start,
            node: settings.node.clone(),
            job: id("SLURM_JOB_ID"),
            step: id("SLURM_STEP_ID"),
            config: settings.config.clone(),
            config_file: None,
            application: Application::default(),
            job_environment: Environment::default(),
            communicator,
            warden,
            launcher_input: None,
            progress: Progress::default(),
            workers: WorkerPool::default(),
            inspection: None,
            tcp: TcpSockets::default(),
        }
    }

    fn run<Output>(mut self, machine: ProbeMachine<Output>, stopwatch: &mut Stopwatch) -> Output {
        let _span =
            tracing::info_span!("probe", job = %self.job, step = %self.step, node = %self.node).entered();
        let start = self.start;
        let timed = |action: ProbeAction| {
            let phase = action.phase();
            let began = Instant::now();
            self.perform(action);
            stopwatch.add(phase, began.elapsed());
        };
        let output = machine.run(|| start.elapsed(), timed);
        self.progress.wipe();
        output
    }

    fn perform(&mut self, action: ProbeAction) {
        match action {
            ProbeAction::AwaitStart { deadline, reply } | ProbeAction::ReadInput { deadline, reply } => {
                reply.send(self.read_input(self.start + deadline));
            }
            ProbeAction::ConnectToExchange if self.launcher_input.is_some() => {
                let line = ProbeMessage::TriedToConnect.line(&self.node);
                self.communicator.start_connecting(move || print(&line));
            }
            ProbeAction::ConnectToExchange => self.communicator.start_connecting(|| {}),
            ProbeAction::Tell(message) if self.launcher_input.is_some() => print(&message.line(&self.node)),
            ProbeAction::Tell(ProbeMessage::Progress(text)) => self.progress.show(&text),
            ProbeAction::Tell(_) => {}
            ProbeAction::Sleep(time) => thread::sleep(time),
            ProbeAction::ReadLinkState(port, reply) => reply.send(Sysfs::system().state(&port)),
            ProbeAction::ReadNode(reply) => reply.send(self.read_node()),
            ProbeAction::ReadCables(reply) => reply.send(node::cables::read(self.config.budget())),
            ProbeAction::ReadTopology { deadline, reply } => {
                reply.send(topology::read_as_user(&self.config, self.start + deadline));
            }
            ProbeAction::PrepareWorkers(setup) => {
                let user = nix::unistd::getuid().as_raw();
                let context = format!("probe job={} step={} node={}", self.job, self.step, self.node);
                self.workers =
                    WorkerPool::new(setup, None, move |uid| uid == user, self.config.budget(), context);
            }
            ProbeAction::Workers(action) => self.workers.perform(action),
            ProbeAction::StartInspection { hardware, layout, deadline } => {
                let application = Application { in_step: true, ..self.application.clone() };
                let config = (self.config.clone(), self.config_file.clone());
                let job = self.job_environment.clone();
                self.inspection = Some(BackgroundInspection::start(
                    (hardware, layout),
                    config,
                    job,
                    application,
                    self.start + deadline,
                ));
            }
            ProbeAction::FinishInspection(reply) => {
                reply.send(self.inspection.take().and_then(BackgroundInspection::finish))
            }
            ProbeAction::Tcp(action) => {
                self.tcp.perform(action, &self.job_environment, self.config.budget(), self.start);
            }
            ProbeAction::AllGather { message, reply, .. } => {
                self.tcp.note_answers();
                reply.send(self.communicator.all_gather(message))
            }
            ProbeAction::AskWarden { request, deadline, reply } => {
                reply.send(self.warden.ask(&request, self.start + deadline));
            }
            ProbeAction::Log(Milestone::Round(round)) => {
                tracing::debug!("round {:?} tests {} links", round.purpose, round.tests.len());
            }
            ProbeAction::Log(Milestone::LinkWait { nodes }) => {
                tracing::debug!("waiting for links of the nodes at {nodes:?}");
            }
            ProbeAction::Log(Milestone::Confirmation { nodes }) => {
                tracing::debug!("asking the wardens of the nodes at {nodes:?}");
            }
        }
    }

    fn read_input(&self, deadline: Instant) -> Input {
        match self.launcher_input.as_ref().map(|lines| lines.recv_timeout(time_left(deadline))) {
            Some(Ok(line)) => LauncherMessage::parse(&line).map_or(Input::Closed, Input::Message),
            Some(Err(RecvTimeoutError::Timeout)) => Input::TimedOut,
            Some(Err(RecvTimeoutError::Disconnected)) | None => Input::Closed,
        }
    }

    fn read_node(&mut self) -> LocalNode {
        self.job_environment = node::job_environment(&self.application);
        let (facts, findings) =
            first_task_of_node().then(|| node::read_facts(&self.config, &self.job_environment)).unzip();
        LocalNode {
            job: self.job_environment.clone(),
            facts,
            findings: findings.unwrap_or_default(),
            location: location(),
            boot_id: node::boot_id(),
        }
    }
}
