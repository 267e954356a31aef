//! The launcher process, which the plugin starts beside the user's srun, or ahead of a job's script. Its standard
//! output is the tasks' order.

mod arguments;
mod own_steps;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use fabric_check_contract::budget::Budget;
use fabric_check_contract::config::Config;
use fabric_check_contract::handoff::{REQUEUED, Subject};
use fabric_check_contract::pass_folder;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::report::Report;
use fabric_check_core::step::job::Job;
use fabric_check_core::step::launcher::{
    LauncherAction, ProbeStepEvent, StoreAction, Suspension, launcher_machine,
};
use signal_hook::consts::TERM_SIGNALS;

pub use self::arguments::Arguments;
use self::own_steps::OwnSteps;
use crate::sys::node::identity::node_name;
use crate::sys::node::job_environment;
use crate::sys::os::ancestors::tell_ancestor_if_unheard;
use crate::sys::os::clock::with_timeout;
use crate::sys::os::log::{Progress, tell_user};
use crate::sys::os::memory::{Cgroups, RESERVE};
use crate::sys::os::process::close_inherited_descriptors;
use crate::sys::output::{print, save_report, user_name};
use crate::sys::passes::PassFile;
use crate::sys::slurm::command::{self, Line};
use crate::sys::slurm::probe_step::ProbeStep;
use crate::sys::slurm::scontrol::Scontrol;
use crate::sys::software::identify;

/// How often a wait for the probes looks for a signal.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub fn main(arguments: &Arguments) {
    close_inherited_descriptors();
    let start = Instant::now();
    let &Arguments { job, step, .. } = arguments;
    let _span = tracing::info_span!("launcher", job, step, node = %node_name()).entered();
    if let Some(cluster) = &arguments.cluster {
        command::use_cluster(cluster);
    }
    let settings = arguments.settings();
    let config = fabric_check_contract::load(arguments.config.as_deref());
    let mut driver = Driver {
        start,
        arguments,
        application: settings.application.clone(),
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
            LauncherAction::FindStep { deadline, reply } => {
                let Arguments { job, step, gres, .. } = *self.arguments;
                reply.send(self.scontrol(deadline).find(job, step, gres));
            }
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
            LauncherAction::StartProbes(request, reply) => {
                reply.send(self.start(|steps| steps.probes(&request)))
            }
            LauncherAction::StartLook { placement, time_for_doctor, reply } => {
                reply.send(self.start(|steps| steps.look(&placement, time_for_doctor)));
            }
            LauncherAction::StartNote(placement, note, reply) => {
                reply.send(self.start(|steps| steps.note(&placement, &note)))
            }
            LauncherAction::NextProbeEvent { deadline, reply } => {
                reply.send(self.next_event(deadline, &Arc::clone(&self.interrupted)))
            }
            LauncherAction::NextProbeEventDespiteSignals { deadline, reply } => {
                reply.send(self.next_event(deadline, &AtomicBool::new(false)))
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
            LauncherAction::ReadJobVariables(reply) => reply.send(job_environment(&self.application)),
            LauncherAction::FollowCommand(reply) => reply.send(identify(&self.application, &self.config)),
            LauncherAction::Store(action) => self.store(action),
            LauncherAction::ReadDate(reply) => reply.send(SystemTime::now()),
            LauncherAction::Sleep(time) => thread::sleep(time),
            LauncherAction::IsInterrupted(reply) => reply.send(self.interrupted.load(Ordering::Relaxed)),
            LauncherAction::ShowProgress(text) => self.progress.show(&text),
            LauncherAction::TellUser(lines) => tell_user(lines),
            LauncherAction::TellIfHidden(lines) => self.tell_if_hidden(&lines),
            LauncherAction::OrderTasks(order) => print(&format!("{order}\n")),
            LauncherAction::SaveReport(report) => self.save_report(*report),
        }
    }

    fn scontrol(&self, deadline: Duration) -> Scontrol {
        Scontrol { path: self.arguments.srun.with_file_name("scontrol"), deadline: self.start + deadline }
    }

    /// Whoever gives the flag to srun itself, and hides srun's output, has chosen that.
    fn tell_if_hidden(&self, lines: &[String]) {
        let Arguments { subject, srun_options, .. } = self.arguments;
        if *subject == Subject::Step
            && !srun_options.iter().any(|option| option.starts_with("--fabric-check"))
        {
            tell_ancestor_if_unheard(lines);
        }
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

    fn start(&mut self, srun: impl FnOnce(OwnSteps<'_>) -> Result<Command>) -> Result<()> {
        let srun = srun(OwnSteps { arguments: self.arguments, application: &self.application })?;
        self.probes = Some(ProbeStep::start(srun)?);
        Ok(())
    }

    fn with_probes(&mut self, act: impl FnOnce(&mut ProbeStep)) {
        if let Some(probes) = &mut self.probes {
            act(probes);
        }
    }

    fn next_event(&mut self, deadline: Duration, interrupted: &AtomicBool) -> ProbeStepEvent {
        let Some(probes) = &mut self.probes else { return ProbeStepEvent::Ended };
        while !interrupted.load(Ordering::Relaxed) {
            match probes.next_line(SIGNAL_POLL_INTERVAL) {
                Ok(Line::Output(line)) => return ProbeStepEvent::Output(line),
                Ok(Line::Error(line)) => return ProbeStepEvent::Error(line),
                Err(RecvTimeoutError::Disconnected) => return ProbeStepEvent::Ended,
                Err(RecvTimeoutError::Timeout) if self.start.elapsed() >= deadline => {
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
                let opened =
                    PassFile::under(&pass_folder::parent(), jobs, &key).map(|opened| *file = Some(opened));
                reply.send(opened.map_err(Into::into));
            }
            StoreAction::TryLock(reply) => reply.send(file.as_mut().is_none_or(PassFile::try_lock)),
            StoreAction::Load(reply) => reply.send(file.as_ref().and_then(PassFile::load)),
            StoreAction::LoadOther(key, reply) => {
                reply.send(file.as_ref().and_then(|file| file.load_other(&key)))
            }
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
    fn save_report(&self, mut report: Report) {
        let Arguments { job, step, report: Some(pattern), timeout, .. } = self.arguments else { return };
        (report.cluster, report.user) = (self.arguments.cluster_of_job(), Some(user_name()));
        let report = Arc::new(report);
        let step = step.map_or("batch".into(), |step| step.to_string());
        let path = pattern.replace("%j", &job.to_string()).replace("%s", &step);
        let late = format!("cannot write the report to {path} in time; name a file elsewhere");
        let save = move || save_report(&report, Path::new(&path));
        if with_timeout(Budget::new(*timeout).discovery_timeout(), save).is_none() {
            tell_user([late]);
        }
    }
}
