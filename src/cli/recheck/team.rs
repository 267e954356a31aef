//! Getting hold of a node and its witnesses, and launching on them.

use std::env;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fabric_check_core::admin::availability::SlurmState;
use fabric_check_core::admin::witnesses::Candidate;
use fabric_check_core::wording::{count, host_list};

use super::site::{Partition, Site};
use crate::sys::os::log::tell_user;
use crate::sys::slurm::admin;
use crate::sys::slurm::allocation::{Allocation, Reservation};
use crate::sys::slurm::command::CommandOutput;

/// A node under test and its witnesses. Dropping this gives back those that are held.
pub struct Team {
    /// The node under test comes first.
    members: Vec<Candidate>,
    /// The job must end before its reservation can go, and fields are dropped in order.
    job: Option<Allocation>,
    reservation: Option<Reservation>,
}

fn names<'a>(nodes: impl IntoIterator<Item = &'a Candidate>) -> Vec<String> {
    nodes.into_iter().map(|node| node.name.clone()).collect()
}

fn salloc_options(
    partition: &Partition,
    required: &[String],
    nodes: usize,
    reservation: Option<&String>,
) -> Vec<String> {
    let mut options = admin::exclusive_options(&partition.name, required, nodes);
    options.extend(reservation.map(|name| format!("--reservation={name}")));
    options
}

/// Starts this program once on each node, in `job` or else without an allocation, which is the only way to reach a
/// drained node.
pub fn launch(nodes: &[String], job: Option<&str>, command: &[String]) -> Result<CommandOutput> {
    let options = ["--mpi=pmi2", "--chdir=/", "--propagate=NONE", "--fabric-check=off"];
    let mut arguments = Vec::from(options.map(String::from));
    arguments.push(job.map_or("--no-allocate".into(), |job| format!("--jobid={job}")));
    arguments.extend(one_task_each(nodes));
    // Without the variable, the task takes every GPU for its own, as a warden does.
    arguments.extend(["/usr/bin/env", "-u", "SLURM_JOB_ID"].map(String::from));
    arguments.push(env::current_exe()?.display().to_string());
    arguments.extend_from_slice(command);
    if job.is_none() {
        admin::vary_next_process_id();
    }
    admin::srun(&arguments)
}

fn one_task_each(nodes: &[String]) -> [String; 3] {
    [
        format!("--nodelist={}", nodes.join(",")),
        format!("--nodes={}", nodes.len()),
        format!("--ntasks={}", nodes.len()),
    ]
}

impl Team {
    /// Allocates the members that are idle. If Slurm does not lend them, they count as busy, if `may_be_busy` allows.
    pub fn now(
        site: &Site<'_>,
        partition: &Partition,
        witnesses: &[&Candidate],
        may_be_busy: bool,
    ) -> Result<Self> {
        let mut members: Vec<_> =
            [&partition.node].into_iter().chain(witnesses.iter().copied()).cloned().collect();
        let idle = names(members.iter().filter(|member| member.state.is_available()));
        let options = salloc_options(partition, &idle, idle.len(), site.arguments.reservation.as_ref());
        let job = match (!idle.is_empty()).then(|| Allocation::at_once(&options)).transpose() {
            Err(_) if may_be_busy => {
                for member in members.iter_mut().filter(|member| member.state.is_available()) {
                    member.state = SlurmState::Allocated;
                }
                None
            }
            result => result
                .with_context(|| format!("cannot allocate {}", host_list(idle.iter().map(String::as_str))))?,
        };
        Self { members, job, reservation: None }.ready_to_launch(site, partition)
    }

    /// Waits in the queue like any job, for the node unless it is drained, and for witnesses. One of those is
    /// `awaited`, and Slurm chooses the rest.
    pub fn queued(
        site: &Site<'_>,
        partition: &Partition,
        witnesses: usize,
        awaited: Option<&Candidate>,
        patience: Duration,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let node = &partition.node;
        let is_in_service = |other: &&Candidate| other.state.is_available() || other.state.is_busy();
        let can_serve = |other: &&Candidate| is_in_service(other) || other.state == SlurmState::PoweredDown;
        let others =
            partition.candidates.iter().filter(can_serve).filter(|other| other.name != node.name).count();
        ensure!(
            others >= witnesses.min(1),
            "no other node of its partition is up; give --with or --reservation"
        );
        ensure!(
            !site.preempts,
            "its test needs idle nodes, and a job that waits for some could preempt others"
        );
        let own = Some(node).filter(is_in_service);
        let required = names(own.into_iter().chain(awaited));
        let nodes = usize::from(own.is_some()) + witnesses.min(others);
        tell_user([format!("{}: waiting in the queue for {}", node.name, count(nodes, "idle node"))]);
        let options = salloc_options(partition, &required, nodes, site.arguments.reservation.as_ref());
        let job = Allocation::queued(&options, patience, is_wanted)?;

        let idle = |name: &String| Candidate { name: name.clone(), state: SlurmState::Idle, ..node.clone() };
        let own = own.map_or_else(|| node.clone(), |node| idle(&node.name));
        let members =
            [own].into_iter().chain(job.nodes.iter().filter(|name| **name != node.name).map(idle)).collect();
        Self { members, job: Some(job), reservation: None }.ready_to_launch(site, partition)
    }

    /// Where only a real job may run, the drained members are in service for one, in a reservation of root's.
    fn ready_to_launch(mut self, site: &Site<'_>, partition: &Partition) -> Result<Self> {
        if self.job_of_all().is_some() || self.members.iter().all(|member| site.may_launch_on(&member.state))
        {
            return Ok(self);
        }
        let all = names(&self.members);
        let reservation = Reservation::of(&all, site.arguments.reservation.is_some());
        let reservation =
            self.reservation.insert(reservation.context("cannot reserve the nodes for the test")?);
        self.job = None;
        for member in self.members.iter().filter(|member| member.state == SlurmState::Drained) {
            reservation.undrain(&member.name)?;
        }
        let options = salloc_options(partition, &all, all.len(), Some(&reservation.name));
        self.job = Some(Allocation::at_once(&options).context("cannot allocate the nodes for the test")?);
        Ok(self)
    }

    fn job_of_all(&self) -> Option<&str> {
        self.job.as_ref().filter(|job| job.nodes.len() == self.members.len()).map(|job| job.job.as_str())
    }

    /// The witnesses, as a host list.
    pub fn witnesses(&self) -> String {
        host_list(self.members[1..].iter().map(|member| member.name.as_str()))
    }

    pub fn launch(&self, command: &[String]) -> Result<CommandOutput> {
        launch(&names(&self.members), self.job_of_all(), command)
    }

    /// The options that keep `retest` away from whatever else the members may be running. A drained witness may be under
    /// test itself.
    pub fn restraints(&self) -> Vec<String> {
        let is_shared = |(index, member): &(usize, &Candidate)| {
            member.state.is_busy() || (*index > 0 && !member.state.is_available())
        };
        let shared = self.members.iter().enumerate().filter(is_shared);
        let mut options: Vec<_> =
            shared.map(|(_, member)| format!("--host-memory-only={}", member.name)).collect();
        options
            .extend(self.members.iter().any(|member| member.state.is_busy()).then(|| "--beside-jobs".into()));
        options
    }

    /// Whether the team is an ordinary job, with enough witnesses for the wardens to drain a node.
    pub fn can_confirm(&self) -> bool {
        self.members.len() > 2 && self.reservation.is_none() && self.job_of_all().is_some()
    }

    /// Runs an ordinary checked step, whose wardens drain, annotate and clear by their usual rules.
    pub fn run_checked_step(&self, full: bool) -> Result<()> {
        let job = self.job_of_all().context("the nodes are not allocated")?;
        let mut arguments = Vec::from(one_task_each(&names(&self.members)));
        arguments.push(format!("--jobid={job}"));
        arguments.push(format!("--fabric-check={},warn", if full { "full" } else { "quick" }));
        arguments.extend(["--chdir=/", "--propagate=NONE", "true"].map(String::from));
        admin::srun(&arguments).map(drop)
    }
}
