//! `fabric-check run`: the check with no plugin and no warden.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use fabric_check_contract::config::Config;
use fabric_check_core::model::finding::Code;
use fabric_check_core::report::Report;
use fabric_check_core::report::text::render;
use fabric_check_core::step::probe::ProbeSettings;

use super::output::{BAD_CONFIGURATION, exit_code};
use crate::process::probe::run_standalone;
use crate::sys::exchange::Communicator;
use crate::sys::node::identity::node_name;
use crate::sys::os::log::tell_user;
use crate::sys::os::memory::{Cgroups, ROOM_FOR_A_CHECK};
use crate::sys::output::{print, save_report, to_json, user_name};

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
    check(arguments, false, |_| {})
}

/// Tests every GPU and every rail, whatever Slurm has granted and whatever the environment selects.
pub fn on_whole_node(arguments: &Arguments, adjust: impl FnOnce(&mut Config)) -> ExitCode {
    check(arguments, true, adjust)
}

fn check(arguments: &Arguments, whole_node: bool, adjust: impl FnOnce(&mut Config)) -> ExitCode {
    let start = Instant::now();
    let node = node_name();
    let mut config = match fabric_check_contract::load(arguments.config.as_deref()) {
        Ok(config) => config.for_node(&node),
        Err(error) => {
            publish(arguments, start, Report::unchecked(Code::BadConfiguration, error.to_string()));
            return BAD_CONFIGURATION.into();
        }
    };
    config.gpu.scheduled &= !whole_node;
    adjust(&mut config);
    let budget = config.budget();
    let settings = ProbeSettings {
        node,
        config,
        budget,
        full: arguments.full,
        may_degrade: false,
        every_rail: whole_node,
    };
    let room = Cgroups::of_this_process().require_room(ROOM_FOR_A_CHECK).map_err(anyhow::Error::from);
    let mut communicator = room.and_then(|()| Communicator::new(start + budget.deadline(), Arc::default()));
    let report = match &mut communicator {
        Ok(communicator) => run_standalone(start, settings, communicator),
        Err(error) => Report::unchecked(Code::CheckUnfinished, format!("{error:#}")),
    };
    let verdict = report.verdict;
    // The report goes out before the communicator is dropped, because mpirun ends every task as soon as one fails.
    if communicator.as_ref().ok().is_none_or(|communicator| communicator.rank() == 0) {
        publish(arguments, start, report);
    }
    exit_code(verdict)
}

fn publish(arguments: &Arguments, start: Instant, mut report: Report) {
    report.seconds = start.elapsed().as_secs_f64();
    report.time = Some(SystemTime::now().into());
    report.cluster = env::var("SLURM_CLUSTER_NAME").ok().filter(|name| !name.is_empty());
    report.user = Some(user_name());
    tell_user(render(&report));
    if arguments.json {
        print(&to_json(&report));
    }
    if let Some(path) = &arguments.report {
        save_report(&report, path);
    }
}
