//! The launcher process, which the plugin starts beside the user's srun. Its standard output is the tasks' order.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use anyhow::{Context, Result};
use fabric_check_contract::budget::Budget;
use fabric_check_contract::config::Config;
use fabric_check_contract::handoff::REQUEUED;
use fabric_check_contract::request::Request;
use fabric_check_core::doctor::application::{Application, SrunCommand};
use fabric_check_core::model::environment::GPU_MASK_VARIABLES;
use fabric_check_core::report::Report;
use fabric_check_core::step::job::{Job, StepComponent};
use fabric_check_core::step::launcher::{
    LauncherAction, LauncherSettings, ProbeStepEvent, ProbeStepRequest, StoreAction, Suspension,
    launcher_machine,
};
use fabric_check_core::step::probe_step;
use signal_hook::consts::TERM_SIGNALS;

use crate::sys::node::identity::node_name;
use crate::sys::node::{job_variables, variables};
use crate::sys::os::clock::with_timeout;
use crate::sys::os::log::{Progress, tell_user};
use crate::sys::os::memory::{Cgroups, RESERVE};
use crate::sys::os::process::close_inherited_descriptors;
use crate::sys::output::{print, save_report};
use crate::sys::passes::PassFile;
use crate::sys::slurm::command::{self, Line};
use crate::sys::slurm::probe_step::ProbeStep;
use crate::sys::slurm::scontrol::Scontrol;
use crate::sys::software::SoftwareStack;

/// How often a wait for the probes looks for a signal.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    job: u32,
    #[arg(long)]
    step: u32,
    /// The words of `--fabric-check`.
    #[arg(long)]
    words: Request,
    /// The launcher's whole time, which includes ending the probes' step.
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Slurm launches the user's step only within this time.
    #[arg(long, value_parser = humantime::parse_duration)]
    credential_life: Option<Duration>,
    #[arg(long)]
    srun: PathBuf,
    #[arg(long)]
    config: Option<PathBuf>,
    #[arg(long)]
    report: Option<String>,
    /// Do nothing if all the step's components together have one node.
    #[arg(long)]
    between_nodes: bool,
    /// One of the options of the user's srun.
    #[arg(long = "srun-option")]
    srun_options: Vec<String>,
    #[arg(long)]
    command: Option<String>,
    /// Slurm's `TreeWidth`.
    #[arg(long)]
    tree_width: Option<usize>,
    /// Slurm has `PrivateData=nodes`.
    #[arg(long)]
    private_nodes: bool,
    /// Slurm's `MpiDefault`.
    #[arg(long)]
    default_pmi: Option<String>,
    #[arg(long)]
    tasks: Option<u32>,
    #[arg(long)]
    nodes: Option<u32>,
}

impl Arguments {
    fn application(&self) -> Application {
        let folder = env::current_dir().unwrap_or("/tmp".into());
        let srun = SrunCommand {
            options: &self.srun_options,
            command: self.command.as_deref(),
            folder: &folder.to_string_lossy(),
            default_pmi: self.default_pmi.as_deref(),
            tasks: self.tasks,
            nodes: self.nodes,
        };
        Application::of_step(&srun, &variables().collect())
    }
}

pub fn main(arguments: &Arguments) {
    close_inherited_descriptors();
    let start = Instant::now();
    let &Arguments { job, step, .. } = arguments;
    let _span = tracing::info_span!("launcher", job, step, node = %node_name()).entered();
    let application = arguments.application();
    let config = fabric_check_contract::load(arguments.config.as_deref());
    let settings = LauncherSettings {
        job,
        step,
        request: arguments.words,
        budget: Budget::new(arguments.timeout),
        skip_if_single_node: arguments.between_nodes,
        tree_width: arguments.tree_width,
        application: application.clone(),
        variables: variables().collect(),
    };
    let mut driver = Driver {
        start,
        arguments,
        application,
        config: config.as_ref().cloned().unwrap_or_default(),
        interrupted: flag_of(&[TERM_SIGNALS, &[libc::SIGHUP]].concat()),
        resumed: flag_of(&[libc::SIGCONT]),
        probes: None,
        progress: Progress::default(),
        pass_file: None,
    };
    launcher_machine(settings, config.map_err(Into::into))
        .run(|| start.elapsed(), |action| driver.perform(action));
}

/// A flag that is set by any of these signals, none of which is one that cannot be caught.
fn flag_of(signals: &[libc::c_int]) -> Arc<AtomicBool> {
    let flag = Arc::default();
    signals.iter().for_each(|&signal| _ = signal_hook::flag::register(signal, Arc::clone(&flag)));
    flag
}

struct Driver<'a> {
    start: Instant,
    arguments: &'a Arguments,
    application: Application,
    config: Config,
    interrupted: Arc<AtomicBool>,
    /// Slurm suspends the launcher with its job, if srun runs in the job's script or in one of its steps.
    resumed: Arc<AtomicBool>,
    probes: Option<ProbeStep>,
    progress: Progress,
    pass_file: Option<PassFile>,
}

impl Driver<'_> {
    fn perform(&mut self, action: LauncherAction) {
        match action {
            LauncherAction::FindStep { deadline, reply } => reply.send(self.find_step(deadline)),
            LauncherAction::ExpandHostList { host_list, deadline, reply } => {
                reply.send(self.scontrol(deadline).host_names(&host_list).unwrap_or_default());
            }
            LauncherAction::HasJobEnded { deadline, reply } => {
                reply.send(self.scontrol(deadline).job_has_ended(self.arguments.job));
            }
            LauncherAction::ReadSuspension { job, deadline, reply } => {
                reply.send(self.suspension(job.as_ref(), deadline));
            }
            LauncherAction::FindLackOfRoom(reply) => {
                let lack = Cgroups::of_this_process().require_room(RESERVE).err();
                reply.send(lack.map(|no_room| format!("on {}, where srun runs, {no_room}", node_name())));
            }
            LauncherAction::Requeue { job, deadline, reply } => reply.send(self.requeue(&job, deadline)),
            LauncherAction::StartProbes(request, reply) => reply.send(self.start_probes(&request)),
            LauncherAction::StartLook { job, components, reply } => {
                reply.send(self.start_look(job, &components))
            }
            LauncherAction::NextProbeEvent { deadline, reply } => {
                reply.send(self.next_event(self.start + deadline))
            }
            LauncherAction::TellProbes(message) => {
                self.with_probes(|probes| probes.tell(&message.to_string()))
            }
            LauncherAction::CloseProbeInput => self.with_probes(ProbeStep::close_input),
            LauncherAction::StopProbes => {
                self.with_probes(ProbeStep::stop);
                self.progress.wipe();
            }
            LauncherAction::WaitForProbes { deadline } => {
                let deadline = self.start + deadline;
                self.with_probes(|probes| probes.wait(deadline));
            }
            LauncherAction::ReadJobVariables(reply) => reply.send(job_variables().collect()),
            LauncherAction::IdentifyProgram { command, reply } => {
                reply.send(SoftwareStack::identify_program(&self.application, &command, &self.config));
            }
            LauncherAction::Store(action) => self.store(action),
            LauncherAction::ReadDate(reply) => reply.send(SystemTime::now()),
            LauncherAction::Sleep(time) => thread::sleep(time),
            LauncherAction::IsInterrupted(reply) => reply.send(self.interrupted.load(Ordering::Relaxed)),
            LauncherAction::ShowProgress(text) => self.progress.show(&text),
            LauncherAction::TellUser(lines) => tell_user(lines),
            LauncherAction::OrderTasks(order) => print(&format!("{order}\n")),
            LauncherAction::SaveReport(report) => self.save_report(Arc::from(report)),
        }
    }

    fn scontrol(&self, deadline: Duration) -> Scontrol {
        Scontrol { path: self.arguments.srun.with_file_name("scontrol"), deadline: self.start + deadline }
    }

    fn find_step(&self, deadline: Duration) -> Result<(Vec<Job>, Vec<StepComponent>)> {
        let Arguments { job, step, private_nodes, .. } = *self.arguments;
        self.scontrol(deadline).step(job, step, private_nodes)
    }

    fn suspension(&self, job: Option<&Job>, deadline: Duration) -> Option<Suspension> {
        if self.arguments.credential_life.is_some_and(|life| self.start.elapsed() >= life) {
            return Some(Suspension::OutlastedCredential);
        }
        let was_suspended = self.resumed.load(Ordering::Relaxed)
            || job.is_some_and(|job| self.scontrol(deadline).was_suspended(job));
        was_suspended.then_some(Suspension::Brief)
    }

    fn requeue(&self, job: &Job, deadline: Duration) -> Result<()> {
        let result = self.scontrol(deadline).requeue(job);
        // A requeue signals all the job's processes, which can end scontrol before it has read the answer.
        if result.is_ok() || self.interrupted.load(Ordering::Relaxed) {
            print(&format!("{REQUEUED}\n"));
            return Ok(());
        }
        result
    }

    fn start_probes(&mut self, request: &ProbeStepRequest) -> Result<()> {
        let mut task: Vec<OsString> = vec![
            "probe".into(),
            format!("--timeout={}ms", request.timeout.as_millis()).into(),
            format!("--application={}", serde_json::to_string(&self.application)?).into(),
        ];
        task.extend(self.arguments.config.iter().flat_map(|path| ["--config".into(), path.into()]));
        task.extend(request.full.then(|| "--full".into()));
        task.extend(request.may_degrade.then(|| "--degrade".into()));
        let mut srun =
            self.srun_command(request.job, &request.components, Some(request.pmi.into()), &task)?;
        // PMIx 5.0.2 sizes its shared store by the first fence, and can abort on a larger one.
        srun.env("PMIX_MCA_gds", "hash").env("SLURM_PMIX_FENCE", request.pmix_fence_algorithm);
        self.probes = Some(ProbeStep::start(srun)?);
        Ok(())
    }

    fn start_look(&mut self, job: u32, components: &[StepComponent]) -> Result<()> {
        self.probes = Some(ProbeStep::start(self.srun_command(job, components, None, &["look".into()])?)?);
        Ok(())
    }

    /// `task` is the arguments with which each node runs this program.
    fn srun_command(
        &self,
        job: u32,
        components: &[StepComponent],
        mpi: Option<&str>,
        task: &[OsString],
    ) -> Result<Command> {
        let mut srun = command::new(&self.arguments.srun);
        let memlock = env::var("SLURM_RLIMIT_MEMLOCK").ok();
        for (index, component) in components.iter().enumerate() {
            srun.args((index > 0).then_some(":"));
            srun.args(probe_step::options(job, component, mpi, memlock.as_deref()));
            srun.arg(env::current_exe()?).args(task);
        }
        // Slurm sets its own masks for the probes. The user's would hide GPUs that the job holds.
        if components.iter().any(|component| component.gpus.has_gpus()) {
            for mask in GPU_MASK_VARIABLES {
                srun.env_remove(mask);
            }
        }
        Ok(srun)
    }

    fn with_probes(&mut self, act: impl FnOnce(&mut ProbeStep)) {
        if let Some(probes) = &mut self.probes {
            act(probes);
        }
    }

    fn next_event(&self, deadline: Instant) -> ProbeStepEvent {
        let Some(probes) = &self.probes else { return ProbeStepEvent::Ended };
        while !self.interrupted.load(Ordering::Relaxed) {
            match probes.next_line(SIGNAL_POLL_INTERVAL) {
                Ok(Line::Output(line)) => return ProbeStepEvent::Output(line),
                Ok(Line::Error(line)) => return ProbeStepEvent::Error(line),
                Err(RecvTimeoutError::Disconnected) => return ProbeStepEvent::Ended,
                Err(RecvTimeoutError::Timeout) if Instant::now() >= deadline => {
                    return ProbeStepEvent::TimedOut;
                }
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        ProbeStepEvent::Interrupted
    }

    fn store(&mut self, action: StoreAction) {
        let file = &mut self.pass_file;
        match action {
            StoreAction::Open { jobs, key, reply } => {
                let opened = PassFile::under(&env::temp_dir(), jobs, &key).map(|opened| *file = Some(opened));
                reply.send(opened.map_err(Into::into));
            }
            StoreAction::TryLock(reply) => reply.send(file.as_mut().is_none_or(PassFile::try_lock)),
            StoreAction::Load(reply) => reply.send(file.as_ref().and_then(PassFile::load)),
            StoreAction::Save { bytes, keep_for, reply } => {
                reply.send(
                    file.as_ref()
                        .context("no file is open")
                        .and_then(|file| Ok(file.store(bytes, keep_for)?)),
                );
            }
            StoreAction::ForgetJob => file.iter().for_each(PassFile::forget_job),
            StoreAction::Unlock => file.iter_mut().for_each(PassFile::unlock),
        }
    }

    /// The application waits for the launcher, so a file system that is stuck gets only a share of the time.
    fn save_report(&self, report: Arc<Report>) {
        let Arguments { job, step, report: Some(pattern), timeout, .. } = self.arguments else { return };
        let path = pattern.replace("%j", &job.to_string()).replace("%s", &step.to_string());
        let late = format!("cannot write the report to {path} in time; name a file elsewhere");
        let save = move || save_report(&report, Path::new(&path));
        if with_timeout(Budget::new(*timeout).discovery_timeout(), save).is_none() {
            tell_user([late]);
        }
    }
}
