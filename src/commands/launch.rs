//! Runs beside the user's srun: starts the sibling step, and makes the one decision that every task obeys.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use signal_hook::consts::TERM_SIGNALS;

use super::{print, save_report};
use crate::adapters::channel::time_left;
use crate::adapters::log::{Progress, tell_user};
use crate::adapters::process::close_inherited_descriptors;
use crate::adapters::scontrol::Scontrol;
use crate::adapters::sibling_step::{Line, SiblingStep};
use crate::pure::finding::{Code, Finding, Owner, Severity};
use crate::pure::gpu_settings::MASKS;
use crate::pure::render::render;
use crate::pure::report::Report;
use crate::pure::roll_call::RollCall;
use crate::pure::sibling;
use crate::pure::sibling_gpus::Share;
use crate::settings::config::{Config, ExchangeChoice};
use crate::settings::handoff::{REFUSE, START};
use crate::settings::request::{Depth, OnFailure, Request};

/// How soon a signal is noticed.
const TICK: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    job: u32,
    #[arg(long)]
    step: u32,
    #[arg(long)]
    nodes: u32,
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
}

struct Launch<'a> {
    arguments: &'a Arguments,
    start: Instant,
    interrupted: Arc<AtomicBool>,
    /// Told to stop, and perhaps still ending.
    sibling: Option<SiblingStep>,
}

pub fn main(arguments: &Arguments) {
    close_inherited_descriptors();
    let mut launch = Launch { arguments, start: Instant::now(), interrupted: Arc::default(), sibling: None };
    let mut report = match crate::settings::load(arguments.config.as_deref()) {
        Ok(config) => launch
            .check(&config)
            .unwrap_or_else(|error| Report::unchecked(Code::CheckUnfinished, format!("{error:#}"))),
        Err(error) => Report::unchecked(Code::BadConfiguration, error.to_string()),
    };
    if launch.interrupted() {
        report.add([Finding::unchecked(Code::Interrupted, "the check was interrupted")]);
    }
    report.add(unavailable_words(arguments.words));
    (report.job, report.step) = (Some(arguments.job), Some(arguments.step));
    report.seconds = launch.start.elapsed().as_secs_f64();

    // First, since a slow file system or a frozen node must not cost the decision.
    let starts = report.lets_start(arguments.words);
    tell_user(render(&report, Some(starts)));
    print(&format!("{}\n", if starts { START } else { REFUSE }));
    if let Some(pattern) = &arguments.report {
        let path =
            pattern.replace("%j", &arguments.job.to_string()).replace("%s", &arguments.step.to_string());
        save_report(&report, Path::new(&path));
    }
    // The plugin starts the application only once this process has ended.
    if let Some(sibling) = launch.sibling.take() {
        sibling.wait(launch.ceiling());
    }
}

fn unavailable_words(words: Request) -> impl Iterator<Item = Finding> {
    let substitutes = [
        (words.on_failure == OnFailure::Degrade, "degrade", "abort"),
        (words.on_failure == OnFailure::Requeue, "requeue", "abort"),
    ];
    substitutes.into_iter().filter(|entry| entry.0).map(|(_, asked, used)| {
        let message = format!("this version has no `{asked}`, and uses `{used}` in its place");
        Finding::new(Code::WordUnavailable, Severity::Info, Owner::Job, message)
    })
}

impl Launch<'_> {
    fn interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    fn ceiling(&self) -> Instant {
        self.start + self.arguments.timeout
    }

    /// Leaves time to end the sibling before the ceiling.
    fn deadline(&self) -> Instant {
        self.ceiling() - (self.arguments.timeout / 4).min(Duration::from_secs(3))
    }

    fn scontrol(&self, deadline: Instant) -> Scontrol {
        Scontrol { path: self.arguments.srun.with_file_name("scontrol"), deadline }
    }

    fn check(&mut self, config: &Config) -> Result<Report> {
        for &signal in TERM_SIGNALS.iter().chain(&[libc::SIGHUP]) {
            signal_hook::flag::register(signal, self.interrupted.clone())?;
        }
        ensure!(env::var_os("SLURM_HET_SIZE").is_none(), "this version does not check heterogeneous jobs");
        let (node_list, share) =
            self.scontrol(self.deadline()).step(self.arguments.job, self.arguments.step)?;

        let first_choice = if config.exchange == ExchangeChoice::Pmi2 { "pmi2" } else { "pmix" };
        let (mut call, mut overdue) = self.run_probes(&node_list, share, first_choice)?;
        let no_pmix =
            call.complaints_before_start().iter().any(|line| sibling::says_mpi_type_is_unknown(line));
        if no_pmix && config.exchange == ExchangeChoice::Auto {
            (call, overdue) = self.run_probes(&node_list, share, "pmi2")?;
        }
        let gaps = if call.complete(self.arguments.nodes as usize) || self.interrupted() {
            Vec::new()
        } else if let Some(now) = overdue {
            let expected = self.scontrol(self.ceiling()).host_names(&node_list).unwrap_or_default();
            call.explain_delay(&expected, now)
        } else if self.scontrol(self.ceiling()).job_has_ended(self.arguments.job) {
            vec![Finding::unchecked(Code::Interrupted, "the job was cancelled")]
        } else {
            vec![call.explain_early_end()]
        };
        Ok(call.into_report(gaps))
    }

    /// Also returns when it stopped waiting, if that was at the deadline.
    fn run_probes(
        &mut self,
        node_list: &str,
        share: Share,
        mpi: &str,
    ) -> Result<(RollCall, Option<Duration>)> {
        let Arguments { job, nodes, srun, config, words, .. } = self.arguments;
        let full = words.depth == Depth::Full;
        let mut srun = Command::new(srun);
        srun.args(sibling::options(
            *job,
            node_list,
            *nodes,
            mpi,
            env::var("SLURM_RLIMIT_MEMLOCK").ok().as_deref(),
        ));
        srun.args(share.option());
        // Slurm sets its own for the probes. The user's would hide GPUs that the job holds.
        for mask in MASKS.iter().filter(|_| share.has_gpus()) {
            srun.env_remove(mask);
        }
        let left = self.ceiling().saturating_duration_since(Instant::now());
        srun.arg(env::current_exe()?).args(["probe", &format!("--timeout={}ms", left.as_millis())]);
        srun.args(config.iter().flat_map(|path| [Path::new("--config"), path]))
            .args(full.then_some("--full"));

        let mut sibling = SiblingStep::start(srun)?;
        let (mut call, mut progress) = (RollCall::default(), Progress::new(full));
        let overdue = loop {
            if self.interrupted() || call.doomed() {
                break None;
            }
            if Instant::now() >= self.deadline() {
                break Some(self.start.elapsed());
            }
            if call.all_present(*nodes as usize) {
                sibling.release(time_left(self.deadline()));
            }
            if let Some(doing) = call.doing.take() {
                progress.show(&doing);
            }
            match sibling.next_line(TICK) {
                Ok(Line::Output(line)) => call.hear(&line, self.start.elapsed()),
                Ok(Line::Complaint(line)) => {
                    tracing::debug!("sibling: {line}");
                    call.overhear(&line);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break None,
            }
        };
        sibling.stop();
        self.sibling = Some(sibling);
        Ok((call, overdue))
    }
}
