//! What the plugin tells the launcher.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use fabric_check_contract::budget::Budget;
use fabric_check_contract::handoff::{Origin, Subject};
use fabric_check_contract::request::Request;
use fabric_check_core::doctor::application::{Application, SrunCommand, later_change};
use fabric_check_core::step::launcher::{LauncherSettings, Prolog};

use crate::sys::node::variables;
use crate::sys::slurm::scontrol::SiteGres;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    pub job: u32,
    /// Without a step, the whole allocation is checked.
    #[arg(long)]
    pub step: Option<u32>,
    #[arg(long)]
    pub subject: Subject,
    /// The words of `--fabric-check`.
    #[arg(long)]
    words: Request,
    #[arg(long)]
    origin: Origin,
    /// The launcher's whole time, which includes ending the probes' step.
    #[arg(long, value_parser = humantime::parse_duration)]
    pub timeout: Duration,
    /// Slurm has a `Prolog`, and the launcher may take this long if it has to wait for that.
    #[arg(long, value_parser = humantime::parse_duration)]
    prolog_limit: Option<Duration>,
    /// Slurm's `PrologFlags` have `Alloc`, and lack `NoHold`.
    #[arg(long)]
    controller_awaits_prolog: bool,
    /// Slurm launches the user's step only within this time.
    #[arg(long, value_parser = humantime::parse_duration)]
    pub credential_life: Option<Duration>,
    #[arg(long)]
    pub srun: PathBuf,
    /// The job is on this cluster, and not on that of slurm.conf.
    #[arg(long)]
    pub cluster: Option<String>,
    /// The `ClusterName` of slurm.conf.
    #[arg(long)]
    local_cluster: Option<String>,
    #[arg(long)]
    pub config: Option<PathBuf>,
    #[arg(long)]
    pub report: Option<String>,
    /// One of the options of the user's srun.
    #[arg(long = "srun-option")]
    pub srun_options: Vec<String>,
    /// One of the words of the step's command.
    #[arg(long)]
    command: Vec<String>,
    /// Slurm's `TreeWidth`.
    #[arg(long)]
    tree_width: Option<usize>,
    #[command(flatten)]
    pub gres: SiteGres,
    /// Slurm's `MpiDefault`.
    #[arg(long)]
    default_pmi: Option<String>,
    #[arg(long)]
    tasks: Option<u32>,
    #[arg(long)]
    nodes: Option<u32>,
}

impl Arguments {
    pub fn settings(&self) -> LauncherSettings {
        let may_delay_a_launch = !self.controller_awaits_prolog;
        LauncherSettings {
            job: self.job,
            step: self.step,
            subject: self.subject,
            request: self.words,
            origin: self.origin,
            budget: Budget::new(self.timeout),
            prolog: self.prolog_limit.map(|limit| Prolog { limit, may_delay_a_launch }),
            tree_width: self.tree_width,
            application: if self.step.is_some() { self.application() } else { Application::of_job() },
            later_change: later_change(&self.srun_options, &variables().collect()),
            variables: variables().collect(),
        }
    }

    pub fn cluster_of_job(&self) -> Option<String> {
        self.cluster.clone().or_else(|| self.local_cluster.clone())
    }

    fn application(&self) -> Application {
        let folder = env::current_dir().unwrap_or("/tmp".into());
        let srun = SrunCommand {
            options: &self.srun_options,
            command: &self.command,
            folder: &folder.to_string_lossy(),
            default_pmi: self.default_pmi.as_deref(),
            tasks: self.tasks,
            nodes: self.nodes,
        };
        Application::of_step(&srun, &variables().collect())
    }
}
