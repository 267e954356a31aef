//! `fabric-check recheck`: tests drained and annotated nodes, resumes those that pass, and clears their comments.

mod arguments;
mod node;
mod site;
mod team;
mod timer;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fabric_check_contract::config::HostList;
use fabric_check_core::admin::recheck::Note;
use fabric_check_core::warden::drainer::Controller;

pub use self::arguments::Arguments;
use self::node::{Outcome, Recheck, exit_code, tell};
use self::site::Site;
use super::output::{BAD_USAGE, INCONCLUSIVE, NOT_PERMITTED};
use crate::sys::os::interrupt;
use crate::sys::os::log::tell_user;
use crate::sys::output::print;
use crate::sys::slurm::admin;

/// How long a person waits in Slurm's queue, for a test that cannot run beside jobs.
const PATIENCE: Duration = Duration::from_secs(5 * 60);

fn nodes_with_our_notes() -> Result<Vec<String>> {
    let all = admin::controller().list_nodes()?.into_iter();
    Ok(all
        .filter(|node| node.is_drained_by_us() || Note::of(&node.notes).is_some())
        .map(|node| node.name)
        .collect())
}

fn recheck_nodes(arguments: &Arguments) -> Result<ExitCode> {
    let site = Site::read(arguments)?;
    let nodes = match &arguments.nodes {
        Some(list) => match admin::host_names(list) {
            Err(error) if HostList::try_from(list.clone()).is_ok() => return Err(error),
            names => names.unwrap_or_default(),
        },
        None => nodes_with_our_notes()?,
    };
    match &arguments.nodes {
        Some(list) if nodes.is_empty() => {
            tell_user([format!("no nodes in `{list}`; give a host list, such as gpu[003,017]")]);
            return Ok(BAD_USAGE.into());
        }
        None if nodes.is_empty() => print("fabric-check has no node drained or annotated\n"),
        _ => {}
    }
    let mut outcomes: Vec<Outcome> = Vec::new();
    for node in &nodes {
        interrupt::check()?;
        let outcome = Recheck { site: &site, node, is_timer: false, attempt: 0, patience: PATIENCE }.run();
        tell(node, &outcome);
        outcomes.push(outcome);
    }
    Ok(exit_code(&outcomes))
}

pub fn main(arguments: &Arguments) -> ExitCode {
    if !nix::unistd::geteuid().is_root() {
        tell_user(["only root can launch on a drained node; run this with sudo"]);
        return NOT_PERMITTED.into();
    }
    let run = if arguments.if_due { timer::tick } else { recheck_nodes };
    let result = interrupt::catch().and_then(|()| run(arguments));
    interrupt::end_if_one_has_come();
    result.unwrap_or_else(|error| {
        tell_user([format!("{error:#}")]);
        INCONCLUSIVE.into()
    })
}
