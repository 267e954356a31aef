//! `fabric-check recheck`: tests drained nodes against healthy ones, and resumes those that pass.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use fabric_check_contract::handoff::REFUSED;
use fabric_check_core::admin::availability::{SinfoNode, SlurmState, within_reservation, witnesses};
use fabric_check_core::report::Report;
use fabric_check_core::warden::drain_reason::DrainReason;
use fabric_check_core::warden::drainer::Controller;
use fabric_check_core::wording::{host_list, printable};

use super::output::{BAD_USAGE, INCONCLUSIVE, NOT_PERMITTED};
use crate::sys::os::log::{syslog, tell_user};
use crate::sys::output::print;
use crate::sys::slurm::admin::{self, Allocation};
use crate::sys::slurm::command::CommandOutput;
use crate::sys::slurm::plugstack;

#[derive(clap::Args)]
pub struct Arguments {
    /// A host list, such as gpu[003,017]
    nodes: String,
    /// The idle, healthy nodes to test against [default: two idle ones of the node's partition]
    #[arg(long, value_name = "NODES")]
    with: Option<String>,
    /// Take those nodes from this reservation, which root must be allowed to use
    #[arg(long, value_name = "NAME")]
    reservation: Option<String>,
    /// Only test the nodes, and do not resume them
    #[arg(long)]
    dry_run: bool,
    /// The path of the configuration file on the nodes [default: the one that the plugin uses]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Test even though Slurm will run its Prolog with a job id that slurmctld does not know, and no Epilog
    #[arg(long)]
    despite_prolog: bool,
}

enum Outcome {
    NotDrained,
    /// The node has passed with these witnesses, in a dry run.
    WouldResume(String),
    /// The node has passed with these witnesses.
    Resumed(String),
    /// The text says why.
    StaysDrained(String),
}

/// Slurm gives no job a drained node, so root launches this program on it without an allocation.
fn launch(nodes: &[String], command: &[String]) -> Result<CommandOutput> {
    let options = ["--no-allocate", "--mpi=pmi2", "--chdir=/", "--propagate=NONE", "--fabric-check=off"];
    let mut arguments = Vec::from(options.map(String::from));
    arguments.extend([
        format!("--nodelist={}", nodes.join(",")),
        format!("--nodes={}", nodes.len()),
        format!("--ntasks={}", nodes.len()),
        env::current_exe()?.display().to_string(),
    ]);
    arguments.extend_from_slice(command);
    admin::srun(&arguments)
}

/// The site's prologs and epilogs may print around the report.
fn report_in(output: &CommandOutput) -> Result<Report> {
    let lines = output.output.iter().map(String::as_str).skip_while(|line| *line != "{");
    let json: String = lines.take_while(|line| *line != "}").chain(["}"]).collect();
    let report = Report::parse(json.as_bytes()).ok();
    report.with_context(|| format!("the check did not run: {}", output.first_error()))
}

struct Recheck<'a> {
    arguments: &'a Arguments,
    config: Option<PathBuf>,
}

impl<'a> Recheck<'a> {
    fn new(arguments: &'a Arguments) -> Result<Self> {
        let settings = admin::settings()?;
        // A Prolog that fails would make Slurm drain the witnesses.
        let has_prolog = settings.keys().any(|key| key == "Prolog" || key.starts_with("Prolog["));
        ensure!(
            arguments.despite_prolog || !has_prolog,
            "Slurm would run its Prolog with a job id that slurmctld does not know, and may drain the nodes \
             where it fails; if your Prolog can handle that, give --despite-prolog"
        );
        let config =
            arguments.config.clone().or_else(|| plugstack::find(&settings).ok()?.site().ok()?.config);
        Ok(Self { arguments, config })
    }

    fn choose_witnesses<'n>(&self, all: &'n [SinfoNode], node: &SinfoNode) -> Result<Vec<&'n SinfoNode>> {
        let Some(list) = &self.arguments.with else { return Ok(witnesses(all, node)) };
        let reservation_hint =
            if self.arguments.reservation.is_some() { ", or not in the reservation" } else { "" };
        let find_idle = |name: &String| {
            all.iter()
                .find(|candidate| candidate.name == *name && candidate.is_available())
                .with_context(|| format!("{name} is not idle{reservation_hint}"))
        };
        admin::host_names(list)?.iter().map(find_idle).collect()
    }

    /// Gives the check's report, and the witnesses as a host list.
    fn test(&self, node: &str, reason: &DrainReason) -> Result<(Report, String)> {
        let reservation = self.arguments.reservation.as_deref();
        let mut all = admin::nodes(&["--all"])?;
        if let Some(name) = reservation {
            let mut members = admin::nodes_of_reservation(name)?;
            members.push(node.into());
            all = within_reservation(all, &members);
        }
        let drained = all.iter().find(|candidate| candidate.name == node).context("it is in no partition")?;
        let is_ready = drained.state == SlurmState::Drained;
        ensure!(is_ready, "it is {}; try again when it is up and its jobs have ended", drained.state);

        let chosen = self.choose_witnesses(&all, drained)?;
        let first = chosen
            .first()
            .context("no node of its partition is idle; wait for one, or give --with or --reservation")?;
        let mut nodes: Vec<_> = chosen.iter().map(|witness| witness.name.clone()).collect();
        let witnesses = host_list(nodes.iter().map(String::as_str));
        let _allocation = Allocation::of(&first.partition, &nodes, reservation)
            .with_context(|| format!("cannot allocate {witnesses}"))?;
        nodes.push(node.into());

        let mut command = vec!["retest".into(), "--json".into()];
        command.extend(reason.needs_full_check().then(|| "--full".into()));
        command.extend(self.config.iter().map(|path| format!("--config={}", path.display())));
        Ok((report_in(&launch(&nodes, &command)?)?, witnesses))
    }

    /// An error says why the node could not be tested or resumed.
    fn recheck(&self, node: &str) -> Result<Outcome> {
        let Some(text) = admin::controller().notes(node)?.reason else { return Ok(Outcome::NotDrained) };
        let Some(reason) = DrainReason::parse(&text) else {
            return Ok(Outcome::StaysDrained(format!("the reason is someone else's: {text}")));
        };
        let (report, witnesses) = self.test(node, &reason)?;
        if let Err(why) = reason.verify_repair(&report, node) {
            return Ok(Outcome::StaysDrained(why.to_string()));
        }
        if self.arguments.dry_run {
            return Ok(Outcome::WouldResume(witnesses));
        }
        let is_unchanged = admin::controller().notes(node)?.reason.as_ref() == Some(&text);
        ensure!(is_unchanged, "it passes, but its drain reason changed during the test");
        // The journal is written while the node is still drained, so that this task runs beside no job.
        let output = launch(&[node.into()], &["note-resume".into(), witnesses.clone()])?;
        if !output.status.is_some_and(|status| status.success()) {
            tell_user([format!("{node}: its journal will not show the resume: {}", output.first_error())]);
        }
        admin::controller().resume(node)?;
        syslog(&format!("{node}: resumed, since it passes with {witnesses}; it had {text}"));
        Ok(Outcome::Resumed(witnesses))
    }
}

pub fn main(arguments: &Arguments) -> ExitCode {
    if !nix::unistd::geteuid().is_root() {
        tell_user(["only root can launch on a drained node; run this with sudo"]);
        return NOT_PERMITTED.into();
    }
    let recheck = match Recheck::new(arguments) {
        Ok(recheck) => recheck,
        Err(error) => {
            tell_user([format!("{error:#}")]);
            return INCONCLUSIVE.into();
        }
    };
    let nodes = admin::host_names(&arguments.nodes).unwrap_or_default();
    if nodes.is_empty() {
        tell_user([format!("no nodes in `{}`; give a host list, such as gpu[003,017]", arguments.nodes)]);
        return BAD_USAGE.into();
    }
    let mut any_stays_drained = false;
    let mut any_error = false;
    for node in &nodes {
        let text = match recheck.recheck(node) {
            Ok(Outcome::NotDrained) => "is not drained".into(),
            Ok(Outcome::WouldResume(witnesses)) => format!("passes with {witnesses}, and would be resumed"),
            Ok(Outcome::Resumed(witnesses)) => format!("passes with {witnesses}, and is resumed"),
            Ok(Outcome::StaysDrained(why)) => {
                any_stays_drained = true;
                format!("is not resumed: {why}")
            }
            Err(error) => {
                any_error = true;
                format!("is not resumed: {error:#}")
            }
        };
        print(&(printable(&format!("{node} {text}")) + "\n"));
    }
    if any_stays_drained {
        REFUSED.into()
    } else if any_error {
        INCONCLUSIVE.into()
    } else {
        ExitCode::SUCCESS
    }
}
