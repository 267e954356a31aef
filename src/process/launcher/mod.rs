//! Runs beside the user's srun: starts the sibling step, and makes the one decision that every task obeys.

mod probes;

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use anyhow::Result;
use fabric_check_contract::config::{Config, DoctorAction};
use fabric_check_contract::handoff::TaskOrder;
use fabric_check_contract::request::Request;
use fabric_check_core::doctor::application::{Application, SrunCommand};
use fabric_check_core::doctor::not_inspected;
use fabric_check_core::model::finding::{Code, Finding, Owner, Severity};
use fabric_check_core::report::text::render;
use fabric_check_core::report::{Decision, Report, Verdict};
use fabric_check_core::step::decision::{DecisionInput, decide};
use fabric_check_core::step::job::{Job, StepPart};
use fabric_check_core::step::reuse::{self, StoredCheck};
use fabric_check_core::step::tracker as roll_call;
use signal_hook::consts::TERM_SIGNALS;

use self::probes::node_count;
use crate::sys::node::{job_environment, job_variables, variables};
use crate::sys::os::log::tell_user;
use crate::sys::os::process::close_inherited_descriptors;
use crate::sys::output::{print, save_report};
use crate::sys::passes::PassFile;
use crate::sys::slurm::probe_step::ProbeStep;
use crate::sys::slurm::scontrol::Scontrol;
use crate::sys::software::SoftwareStack;

/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    job: u32,
    #[arg(long)]
    step: u32,
    #[arg(long)]
    words: Request,
    /// The hard ceiling, clean-up included.
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[arg(long)]
    srun: PathBuf,
    #[arg(long)]
    config: Option<PathBuf>,
    #[arg(long)]
    report: Option<String>,
    /// Do nothing if all the step's parts together have one node.
    #[arg(long)]
    between_nodes: bool,
    /// Each of srun's own words.
    #[arg(long = "srun-option")]
    srun_options: Vec<String>,
    #[arg(long)]
    command: Option<String>,
    /// `TreeWidth`
    #[arg(long)]
    tree_width: Option<usize>,
    /// `PrivateData=nodes`
    #[arg(long)]
    private_nodes: bool,
    /// `MpiDefault`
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

struct Launch<'a> {
    arguments: &'a Arguments,
    application: Application,
    start: Instant,
    interrupted: Arc<AtomicBool>,
    /// The job's parts, the first one first.
    jobs: Vec<Job>,
    /// Told to stop, and perhaps still ending.
    sibling: Option<ProbeStep>,
}

pub fn main(arguments: &Arguments) {
    close_inherited_descriptors();
    let (start, interrupted) = (Instant::now(), Arc::default());
    let mut launch = Launch {
        arguments,
        application: arguments.application(),
        start,
        interrupted,
        jobs: Vec::new(),
        sibling: None,
    };
    let config = fabric_check_contract::load(arguments.config.as_deref());
    let mut report = match &config {
        Ok(config) => match launch.find_step() {
            Ok(parts) if arguments.between_nodes && node_count(&parts) == 1 && !launch.interrupted() => {
                return print(&format!("{}\n", TaskOrder::Start));
            }
            parts => parts
                .and_then(|parts| launch.check(&parts, config))
                .unwrap_or_else(|error| Report::unchecked(Code::CheckUnfinished, format!("{error:#}"))),
        },
        Err(error) => Report::unchecked(Code::BadConfiguration, error.to_string()),
    };
    if launch.interrupted() {
        report.reused = None;
        report.add([Finding::unchecked(Code::Interrupted, "the check was interrupted")]);
    }
    (report.job, report.step) = (Some(arguments.job), Some(arguments.step));
    report.seconds = start.elapsed().as_secs_f64();

    let job = LazyCell::new(job_environment);
    let (site, variable) = (&config.unwrap_or_default().steps, &|name: &str| job.get(name).map(String::from));
    let order =
        decide(&mut report, &DecisionInput { request: arguments.words, site, jobs: &launch.jobs, variable });
    // First, since a slow file system or a frozen node must not cost the decision.
    tell_user(render(&report));
    print(&format!("{order}\n"));
    if let Some(pattern) = &arguments.report {
        let path =
            pattern.replace("%j", &arguments.job.to_string()).replace("%s", &arguments.step.to_string());
        save_report(&report, Path::new(&path));
    }
    // After the report, since Slurm now ends the whole job.
    if let (Some(Decision::Requeue), Some(job)) = (report.decision, launch.jobs.first())
        && let Err(error) = launch.scontrol(launch.ceiling()).requeue(job)
    {
        tell_user([format!("not requeued: {error:#}")]);
    }
    // The plugin starts the application only once this process has ended.
    if let Some(sibling) = launch.sibling.take() {
        sibling.wait(launch.ceiling());
    }
}

impl Launch<'_> {
    fn interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    fn ceiling(&self) -> Instant {
        self.start + self.arguments.timeout
    }

    fn deadline(&self) -> Instant {
        self.start + roll_call::patience(self.arguments.timeout)
    }

    fn scontrol(&self, deadline: Instant) -> Scontrol {
        Scontrol { path: self.arguments.srun.with_file_name("scontrol"), deadline }
    }

    fn find_step(&mut self) -> Result<Vec<StepPart>> {
        for &signal in TERM_SIGNALS.iter().chain(&[libc::SIGHUP]) {
            signal_hook::flag::register(signal, self.interrupted.clone())?;
        }
        let Arguments { job, step, private_nodes, .. } = *self.arguments;
        let parts;
        (self.jobs, parts) = self.scontrol(self.deadline()).step(job, step, private_nodes)?;
        Ok(parts)
    }

    fn check(&mut self, parts: &[StepPart], config: &Config) -> Result<Report> {
        let Arguments { step, words, timeout, .. } = *self.arguments;
        let Some(first) = self.jobs.first().filter(|_| !config.steps.reuse_for.is_zero()) else {
            return self.probe(parts, config);
        };
        let command =
            self.application.command.as_deref().filter(|_| config.doctor.action != DoctorAction::Off);
        let program =
            command.map(|command| SoftwareStack::identify_program(&self.application, command, config));
        let software = program
            .as_ref()
            .and_then(|(program, build)| reuse::software(&self.application, program, build, variables()));
        let key = format!("{} {software:?}", reuse::key(first, parts, words, config, job_variables()));
        let mut file = PassFile::under(&env::temp_dir(), first.id, &key);
        if let (Ok(file), None) = (&mut file, env::var_os(reuse::FRESH)) {
            // Steps that start together share one check, if that leaves time for another.
            while !file.take_turn() && !self.interrupted() && self.start.elapsed() < timeout / 3 {
                thread::sleep(TICK);
            }
            let (now, waited) = (SystemTime::now(), self.start.elapsed());
            if let Some(mut report) =
                file.load().and_then(|it| it.reuse(&key, now, waited, config.steps.reuse_for))
            {
                report.phases.clear();
                // The earlier step may have run another script.
                report
                    .findings
                    .retain(|finding| finding.code != Code::NotInspected || finding.owner != Owner::Job);
                let gap = program.and_then(|(program, _)| not_inspected(&self.application, Some(&program)));
                report.add(gap.filter(|gap| !gap.is_silenced(&config.findings.silence)));
                return Ok(report);
            }
        }

        let mut report = self.probe(parts, config)?;
        if let (Ok(file), Verdict::Fail) = (&file, report.verdict) {
            file.forget_job();
        }
        let record = StoredCheck::of(&report, &key, step, SystemTime::now()).filter(|_| !self.interrupted());
        let stored = record.map(|record| file?.store(&record, config.steps.reuse_for + timeout));
        if let Some(Err(error)) = stored.filter(|_| report.verdict != Verdict::Fail) {
            let message = format!("this pass cannot be kept for later steps: {error}");
            let finding = Finding::new(Code::UpkeepFailed, Severity::Info, Owner::Job, message);
            report.add([finding.with_remedy("set TMPDIR to a folder that you can write")]);
        }
        Ok(report)
    }
}
