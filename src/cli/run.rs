//! `fabric-check run`: the check with no plugin and no warden.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use fabric_check_contract::config::Config;
use fabric_check_core::check::blame::assess;
use fabric_check_core::check::plan::is_worth_measuring;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::model::finding::{Code, Finding};
use fabric_check_core::model::phases::{self, Phase};
use fabric_check_core::report::inspection::NodeInspection;
use fabric_check_core::report::text::render;
use fabric_check_core::report::{Report, inspection as checkup};

use super::output::{BAD_CONFIGURATION, exit_code};
use crate::process::check::{Check, Scope};
use crate::sys::exchange::{Communicator, Gather};
use crate::sys::inspection::Pending;
use crate::sys::node::identity::node_name;
use crate::sys::os::log::{Progress, tell_user};
use crate::sys::os::stopwatch::{self, timed};
use crate::sys::output::{print, save_report, to_json};

#[derive(clap::Args)]
pub struct Arguments {
    /// Also try every NIC with every other, both ways to register GPU memory, and each rail alone
    #[arg(long)]
    full: bool,
    /// Print the JSON report on standard output
    #[arg(long)]
    json: bool,
    /// Write the JSON report to this file
    #[arg(long, value_name = "PATH")]
    report: Option<PathBuf>,
    /// The configuration [default: /etc/slurm/fabric-check.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn main(arguments: &Arguments) -> ExitCode {
    check_and_publish(arguments, false)
}

/// With every GPU and every rail, whatever Slurm has granted and the environment selects.
pub fn on_whole_node(arguments: &Arguments) -> ExitCode {
    check_and_publish(arguments, true)
}

fn check_and_publish(arguments: &Arguments, whole_node: bool) -> ExitCode {
    let start = Instant::now();
    let publish = |mut report: Report| {
        report.seconds = start.elapsed().as_secs_f64();
        tell_user(render(&report));
        if arguments.json {
            print(&to_json(&report));
        }
        if let Some(path) = &arguments.report {
            save_report(&report, path);
        }
    };
    let mut config = match fabric_check_contract::load(arguments.config.as_deref()) {
        Ok(config) => config.for_node(&node_name()),
        Err(error) => {
            publish(Report::unchecked(Code::BadConfiguration, error.to_string()));
            return BAD_CONFIGURATION.into();
        }
    };
    config.gpu.scheduled &= !whole_node;
    let deadline = start + config.timeout;
    let mut team = Communicator::join(deadline, Box::new(drop));
    let report = match &mut team {
        Ok(team) => check(team, &config, Scope { full: arguments.full, every_rail: whole_node }, deadline),
        Err(error) => Report::unchecked(Code::CheckUnfinished, format!("{error:#}")),
    };
    let verdict = report.verdict;
    // Before leaving the team: mpirun ends every task as soon as one fails.
    if team.as_ref().is_ok_and(|team| team.rank() == 0) || team.is_err() {
        publish(report);
    }
    exit_code(verdict)
}

fn check(team: &mut Communicator, config: &Config, scope: Scope, deadline: Instant) -> Report {
    let unfinished = |error: anyhow::Error| Finding::unchecked(Code::CheckUnfinished, format!("{error:#}"));
    let (start, application) = (Instant::now(), Application { in_step: true, ..Application::default() });
    let mut check = match Check::begin(team, config, application, scope, deadline) {
        Ok(check) => check,
        Err(error) => return Report::of_findings(vec![unfinished(error)]),
    };
    let findings = |check: &Check| assess(&check.evidence, config.drain.max_per_step).findings;
    let mut progress = Progress::new(scope.full && team.rank() == 0);
    let mut checkups = BTreeMap::new();
    let mut examine = || {
        let mut announce = |doing: String| progress.show(&doing);
        while check.prove(team, &mut announce)? {}
        let own = timed(Phase::Inspect, || check.checkup.take().and_then(Pending::finish));
        let own = own
            .map(|(reading, diagnosis)| NodeInspection::of(&reading.as_input(), diagnosis))
            .unwrap_or_default();
        checkups.extend(check.evidence.nodes.iter().map(|node| node.name.clone()).zip(team.gather(&own)?));
        if is_worth_measuring(&check.evidence, &findings(&check)) {
            check.measure(team, &mut announce)?;
        }
        Ok(())
    };
    let cut_short = examine().err().map(unfinished);
    let mut report = Report::of(&check.evidence, findings(&check));
    report.apply_drain_outcomes(&[]);
    checkup::add_to(&mut report, &checkups, &config.findings.silence);
    report.add(cut_short);
    report.phases = phases::summarise([(node_name().as_str(), &stopwatch::read(start))]);
    report
}
