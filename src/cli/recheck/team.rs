//! Getting hold of a node and its witnesses, and launching on them.

use std::env;

use anyhow::{Context, Result, ensure};
use fabric_check_core::admin::availability::SlurmState;
use fabric_check_core::admin::waiting::{Commitments, Demand};
use fabric_check_core::admin::witnesses::Candidate;
use fabric_check_core::wording::{count, host_list};

use super::site::{Partition, Site};
use crate::sys::os::log::tell_user;
use crate::sys::slurm::admin;
use crate::sys::slurm::allocation::{Allocation, Wait};
use crate::sys::slurm::command::CommandOutput;
use crate::sys::slurm::reservation::{self, Reservation};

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

fn ensure_may_undrain(site: &Site<'_>, node: &Candidate) -> Result<()> {
    ensure!(
        !site.arguments.dry_run || node.state != SlurmState::Drained || site.may_launch_on(&node.state),
        "this site can test {} only in a real job, for which --dry-run may not resume it; leave that option out, or \
         see --despite-prolog",
        node.name
    );
    Ok(())
}

/// A job in the queue could preempt others, so a reservation does the waiting.
fn witnesses_to_reserve(site: &Site<'_>, partition: &Partition, demand: Demand<'_>) -> Result<Vec<String>> {
    let others = reservation::active()?
        .into_iter()
        .filter(|(name, _)| Some(name) != site.arguments.reservation.as_ref());
    let commitments =
        Commitments { jobs: admin::running_jobs()?, reserved: others.map(|(_, nodes)| nodes).collect() };
    let chosen = commitments.witnesses(&partition.node, &partition.candidates, demand).context(
        "its test needs idle nodes, too few are free soon, and a job that waits for them could preempt others",
    )?;
    tell_user([format!(
        "{}: waiting in a reservation for the jobs on its nodes to end",
        partition.node.name
    )]);
    Ok(names(chosen))
}

impl Team {
    fn of(members: Vec<Candidate>) -> Self {
        Self { members, job: None, reservation: None }
    }

    /// Allocates the members that are idle. If Slurm does not lend them, they count as busy, if `may_be_busy` allows.
    pub fn now(
        site: &Site<'_>,
        partition: &Partition,
        witnesses: &[&Candidate],
        may_be_busy: bool,
    ) -> Result<Self> {
        let mut team =
            Self::of([&partition.node].into_iter().chain(witnesses.iter().copied()).cloned().collect());
        match team.allocate(site, partition, Wait::BRIEF) {
            Err(_) if may_be_busy => {
                team.reservation = None;
                for member in team.members.iter_mut().filter(|member| member.state.is_available()) {
                    member.state = SlurmState::Allocated;
                }
            }
            result => result?,
        }
        Ok(team)
    }

    /// Waits for the node unless it is drained, and for witnesses.
    pub fn queued(
        site: &Site<'_>,
        partition: &Partition,
        demand: Demand<'_>,
        wait: Wait<'_>,
    ) -> Result<Self> {
        let node = &partition.node;
        let is_in_service = |other: &&Candidate| other.state.is_available() || other.state.is_busy();
        let can_serve = |other: &&Candidate| is_in_service(other) || other.state == SlurmState::PoweredDown;
        let pool =
            partition.candidates.iter().chain(partition.outsiders.iter().filter(|_| partition.may_span));
        let others = pool.filter(can_serve).filter(|other| other.name != node.name).count();
        ensure!(
            others >= demand.count.min(1),
            "no other node of its partition is up; give --with or --reservation"
        );
        ensure_may_undrain(site, node)?;
        let own = Some(node).filter(is_in_service);

        let (chosen, job) = if site.preempts {
            (witnesses_to_reserve(site, partition, demand)?, None)
        } else {
            let nodes = usize::from(own.is_some()) + demand.count.min(others);
            tell_user([format!("{}: waiting in the queue for {}", node.name, count(nodes, "idle node"))]);
            let required = names(own.into_iter().chain(demand.awaited));
            let mut options =
                salloc_options(partition, &required, nodes, site.arguments.reservation.as_ref());
            if !partition.may_span && !partition.outsiders.is_empty() {
                let outsiders = host_list(partition.outsiders.iter().map(|other| other.name.as_str()));
                options.push(format!("--exclude={outsiders}"));
            }
            let job = Allocation::queued(&options, wait)?;
            (job.nodes.clone(), Some(job))
        };
        let idle = |name: &String| Candidate { name: name.clone(), state: SlurmState::Idle, ..node.clone() };
        let own = own.map_or_else(|| node.clone(), |node| idle(&node.name));
        let members =
            [own].into_iter().chain(chosen.iter().filter(|name| **name != node.name).map(idle)).collect();
        let mut team = Self { job, ..Self::of(members) };
        team.allocate(site, partition, wait)?;
        Ok(team)
    }

    /// Gives the team one job, on the members that are idle and on those where only a real job may run.
    fn allocate(&mut self, site: &Site<'_>, partition: &Partition, wait: Wait<'_>) -> Result<()> {
        let needs_job =
            |member: &&Candidate| member.state.is_available() || !site.may_launch_on(&member.state);
        let members: Vec<_> = self.members.iter().filter(needs_job).collect();
        let nodes = names(members.iter().copied());
        if nodes.len() == self.job.as_ref().map_or(0, |job| job.nodes.len()) {
            return Ok(());
        }
        let allocate = |reservation| {
            Allocation::at_once(&salloc_options(partition, &nodes, nodes.len(), reservation))
                .with_context(|| format!("cannot allocate {}", host_list(nodes.iter().map(String::as_str))))
        };
        let drained: Vec<_> =
            members.into_iter().filter(|member| member.state == SlurmState::Drained).collect();
        if drained.is_empty() && !site.preempts {
            self.job = Some(allocate(site.arguments.reservation.as_ref())?);
            return Ok(());
        }

        // No other job can start in a reservation, so none gets a drained node and none is there to be preempted.
        drained.iter().try_for_each(|member| ensure_may_undrain(site, member))?;
        let reservation = Reservation::of(&partition.node.name, &nodes, site.arguments.reservation.is_some());
        let reservation =
            self.reservation.insert(reservation.context("cannot reserve the nodes for the test")?);
        self.job = None;
        reservation.await_idle_nodes(wait)?;
        drained.iter().try_for_each(|member| reservation.undrain(&member.name))?;
        self.job = Some(allocate(Some(&reservation.name.clone()))?);
        reservation.drain_again()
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
        self.members.len() > 2
            && self.members.iter().all(|member| member.state.is_available())
            && self.job_of_all().is_some()
    }

    /// Runs an ordinary checked step, whose wardens drain, annotate and clear by their usual rules.
    pub fn run_checked_step(&self, full: bool) -> Result<()> {
        let job = self.job_of_all().context("the nodes are not allocated")?;
        let mut arguments = Vec::from(one_task_each(&names(&self.members)));
        arguments.push(format!("--jobid={job}"));
        arguments.push(format!("--fabric-check={},warn", if full { "full" } else { "quick" }));
        arguments.extend(["--chdir=/", "--propagate=NONE", "true"].map(String::from));
        let output = admin::srun(&arguments)?;
        ensure!(output.status.is_some_and(|status| status.success()), "{}", output.first_error());
        Ok(())
    }
}
