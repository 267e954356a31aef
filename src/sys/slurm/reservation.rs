//! A reservation of a recheck's, which keeps other jobs off its nodes until it is dropped.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fabric_check_contract::config::HostList;
use fabric_check_core::step::record::field;
use fabric_check_core::warden::drain_reason::DrainReason;
use fabric_check_core::warden::drainer::Controller;

use super::admin::{self, ALLOCATION_TIME_LIMIT, ask};
use super::allocation::Wait;
use crate::sys::os::interrupt;
use crate::sys::os::log::{syslog, tell_user};

const PREFIX: &str = "fabric-recheck-";
/// The job must fit, with the time that it takes to start. Slurm frees the nodes after this, whatever becomes of this
/// process.
const MINUTES: u64 = 2 * ALLOCATION_TIME_LIMIT.as_secs() / 60;
/// Nodes with jobs are looked at after this time, and then after twice as long each time, up to the second.
const LOOK_INTERVALS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

/// The name and the nodes of each reservation that has begun, whoever has made it.
pub fn active() -> Result<Vec<(String, HostList)>> {
    let parse = |line: &String| {
        let nodes = HostList::try_from(field(line, "Nodes")?.to_owned()).ok()?;
        (field(line, "State")? == "ACTIVE").then_some((field(line, "ReservationName")?.to_owned(), nodes))
    };
    Ok(ask("scontrol", &["--oneliner", "show", "reservation"])?.output.iter().filter_map(parse).collect())
}

/// Only root can use it. So a drained node can be in service here for the moment in which it is given a real job.
pub struct Reservation {
    pub name: String,
    nodes: String,
    /// These nodes must be drained again, each with its reason, before the reservation goes.
    undrained: Vec<(String, DrainReason)>,
}

impl Reservation {
    /// The nodes' jobs run on. Slurm refuses nodes that are in another reservation, unless this one `may_overlap`.
    pub fn of(tested: &str, nodes: &[String], may_overlap: bool) -> Result<Self> {
        let name = format!("{PREFIX}{tested}");
        let nodes = nodes.join(",");
        let settings = [
            format!("ReservationName={name}"),
            format!("Nodes={nodes}"),
            format!("Duration={MINUTES}"),
            format!("Flags=IGNORE_JOBS,STATIC_ALLOC{}", if may_overlap { ",OVERLAP" } else { "" }),
        ];
        let settings = settings.each_ref().map(String::as_str);
        ask(
            "scontrol",
            &[&["create", "reservation", "Users=root", "StartTime=now"][..], &settings].concat(),
        )?;
        Ok(Self { name, nodes, undrained: Vec::new() })
    }

    /// Whether some recheck has reserved the node, and so may have undrained it for a moment.
    pub fn includes(node: &str) -> Result<bool> {
        Ok(active()?.iter().any(|(name, nodes)| name.starts_with(PREFIX) && nodes.contains(node)))
    }

    /// Waits until the nodes' jobs and epilogs have ended. A job on them then starts at once, and preempts nothing.
    pub fn await_idle_nodes(&self, wait: Wait<'_>) -> Result<()> {
        let start = Instant::now();
        let [mut pause, longest_pause] = LOOK_INTERVALS;
        while admin::nodes(&["--all", &format!("--nodes={}", self.nodes)])?
            .iter()
            .any(|node| node.state.has_jobs())
        {
            wait.ensure_time_left(start)?;
            wait.ensure_wanted()?;
            interrupt::sleep(pause)?;
            pause = (pause * 2).min(longest_pause);
            let end = format!("EndTime=now+{MINUTES}minutes");
            ask("scontrol", &["update", &format!("ReservationName={}", self.name), &end])?;
        }
        Ok(())
    }

    pub fn undrain(&mut self, node: &str) -> Result<()> {
        let reason = admin::controller().notes(node)?.our_reason().and_then(DrainReason::parse);
        self.undrained
            .push((node.into(), reason.with_context(|| format!("the reason of {node} has changed"))?));
        admin::controller().resume(node)
    }

    /// A draining node still runs the steps of its job. So this need not wait for the test, which could crash the node.
    pub fn drain_again(&mut self) -> Result<()> {
        let drain = |(node, reason): &(String, DrainReason)| {
            // Someone else may have drained the node meanwhile.
            let is_out = admin::controller().notes(node)?.reason.is_some();
            if is_out { Ok(()) } else { admin::controller().drain(node, &reason.to_string()) }
        };
        let mut result = Ok(());
        self.undrained.retain(|entry| drain(entry).map_err(|error| result = Err(error)).is_err());
        result
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let result = self.drain_again().context("drain its nodes again").and_then(|()| {
            ask("scontrol", &["delete", &format!("ReservationName={}", self.name)]).context("delete it")
        });
        if let Err(error) = result {
            let message = format!("the reservation {} is left until it ends; {error:#}", self.name);
            syslog(&message);
            tell_user([message]);
        }
    }
}
