//! `fabric-check recheck`: tests drained nodes against healthy ones, and resumes those that pass.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use fabric_check_contract::handoff::REFUSED;
use fabric_check_core::admin::availability::{NodeState, within_reservation, witnesses};
use fabric_check_core::admin::recheck::DrainReason;
use fabric_check_core::report::Report;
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
    /// Test, and resume nothing
    #[arg(long)]
    dry_run: bool,
    /// The configuration, on the nodes [default: the one that the plugin uses]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Go on though Slurm will run its Prolog, for a job that the controller does not know, and no Epilog
    #[arg(long)]
    despite_prolog: bool,
}

enum Outcome {
    Done(String),
    StaysDrained(String),
}

/// Slurm gives no job a drained node, so root launches on it without an allocation.
fn launch(nodes: &[String], command: &[String]) -> Result<CommandOutput> {
    let fixed = ["--no-allocate", "--mpi=pmi2", "--chdir=/", "--propagate=NONE", "--fabric-check=off"];
    let particular = [
        format!("--nodelist={}", nodes.join(",")),
        format!("--nodes={}", nodes.len()),
        format!("--ntasks={}", nodes.len()),
        env::current_exe()?.display().to_string(),
    ];
    admin::srun(&[&fixed.map(String::from)[..], &particular, command].concat())
}

struct Recheck<'a> {
    arguments: &'a Arguments,
    config: Option<PathBuf>,
}

impl<'a> Recheck<'a> {
    fn new(arguments: &'a Arguments) -> Result<Self> {
        let settings = admin::settings()?;
        // One that fails would have Slurm drain the witnesses.
        let has_prolog = settings.keys().any(|key| key == "Prolog" || key.starts_with("Prolog["));
        ensure!(
            arguments.despite_prolog || !has_prolog,
            "Slurm would run its Prolog for a job that the controller does not know; if yours can bear that, give --despite-prolog"
        );
        let config =
            arguments.config.clone().or_else(|| plugstack::find(&settings).ok()?.site().ok()?.config);
        Ok(Self { arguments, config })
    }

    fn choose_witnesses<'n>(&self, all: &'n [NodeState], node: &NodeState) -> Result<Vec<&'n NodeState>> {
        let Some(list) = &self.arguments.with else { return Ok(witnesses(all, node)) };
        let or_outside =
            if self.arguments.reservation.is_some() { ", or not in the reservation" } else { "" };
        let idle = |name: &String| {
            all.iter()
                .find(|it| it.name == *name && it.is_available())
                .with_context(|| format!("{name} is not idle{or_outside}"))
        };
        admin::host_names(list)?.iter().map(idle).collect()
    }

    /// Also gives the witnesses, as a host list.
    fn test(&self, node: &str, parsed: &DrainReason<'_>) -> Result<(Report, String)> {
        let (mut all, reservation) = (admin::nodes(&["--all"])?, self.arguments.reservation.as_deref());
        if let Some(name) = reservation {
            all = within_reservation(all, &[admin::nodes_of_reservation(name)?, vec![node.into()]].concat());
        }
        let own = all.iter().find(|it| it.name == node).context("it is in no partition")?;
        // A `$` stands for a maintenance reservation.
        let is_ready = own.state.trim_end_matches('$') == "drained";
        ensure!(is_ready, "it is {}; try again when it is up and its jobs have ended", own.state);

        let chosen = self.choose_witnesses(&all, own)?;
        let first = chosen
            .first()
            .context("no node of its partition is idle; wait for one, or give --with or --reservation")?;
        let mut nodes: Vec<_> = chosen.iter().map(|it| it.name.clone()).collect();
        let witnesses = host_list(nodes.iter().map(String::as_str));
        let _held = Allocation::of(&first.partition, &nodes, reservation)
            .with_context(|| format!("cannot hold {witnesses}"))?;
        nodes.push(node.into());

        let mut command = vec!["retest".into(), "--json".into()];
        command.extend(parsed.is_of_speed().then(|| "--full".into()));
        command.extend(self.config.iter().map(|path| format!("--config={}", path.display())));
        let said = launch(&nodes, &command)?;
        // The site's prologs and epilogs may print too.
        let lines = said.output.iter().map(String::as_str).skip_while(|line| *line != "{");
        let json: String = lines.take_while(|line| *line != "}").chain(["}"]).collect();
        let report = Report::parse(json.as_bytes()).ok();
        Ok((report.with_context(|| format!("the check did not run: {}", said.first_error()))?, witnesses))
    }

    /// An error says why it could not be tested or resumed.
    fn recheck(&self, node: &str) -> Result<Outcome> {
        let notes = || admin::controller().notes(node);
        let before = notes()?;
        let Some((reason, parsed)) = before.our_reason().and_then(|it| Some((it, DrainReason::of(it)?)))
        else {
            return Ok(before.reason.map_or(Outcome::Done("is not drained".into()), |it| {
                Outcome::StaysDrained(format!("the reason is someone else's: {it}"))
            }));
        };
        let (report, witnesses) = self.test(node, &parsed)?;
        if let Err(why) = parsed.is_repaired(&report, node) {
            return Ok(Outcome::StaysDrained(why));
        }
        if self.arguments.dry_run {
            return Ok(Outcome::Done(format!("passes with {witnesses}, and would be resumed")));
        }
        ensure!(notes()?.reason == before.reason, "it passes, and its reason has changed meanwhile");
        // While it is still drained, so that no job is beside this task.
        let noted = launch(&[node.into()], &["note-resume".into(), witnesses.clone()])?;
        if !noted.status.is_some_and(|status| status.success()) {
            tell_user([format!("{node}: its journal will not show the resume: {}", noted.first_error())]);
        }
        admin::controller().resume(node)?;
        syslog(&format!("{node}: resumed, since it passes with {witnesses}; it had {reason}"));
        Ok(Outcome::Done(format!("passes with {witnesses}, and is resumed")))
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
    let recheck_one = |node: &String| {
        let (text, status) = match recheck.recheck(node) {
            Ok(Outcome::Done(text)) => (text, None),
            Ok(Outcome::StaysDrained(why)) => (format!("is not resumed: {why}"), Some(REFUSED)),
            Err(error) => (format!("is not resumed: {error:#}"), Some(INCONCLUSIVE)),
        };
        print(&(printable(&format!("{node} {text}")) + "\n"));
        status
    };
    // A failure has the lower number, and outranks a node that could not be tested.
    nodes.iter().filter_map(recheck_one).min().unwrap_or(0).into()
}
