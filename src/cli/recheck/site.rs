//! What a recheck needs to know of the site's Slurm, and of a node's partition.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use fabric_check_core::admin::availability::{SinfoNode, SlurmState, best_partition, within_reservation};
use fabric_check_core::admin::recheck::Note;
use fabric_check_core::admin::slurm_settings::has_prolog;
use fabric_check_core::admin::witnesses::{Candidate, Division, WITNESS_COUNT, divide};
use fabric_check_core::model::slurm_topology::SlurmTopology;
use fabric_check_core::warden::drainer::Controller;

use super::arguments::Arguments;
use crate::sys::slurm::{admin, plugstack};

pub struct Site<'a> {
    pub arguments: &'a Arguments,
    pub config: Option<PathBuf>,
    has_prolog: bool,
    /// Slurm grants the network to each step, as it does on Slingshot.
    network_needs_job: bool,
    /// A job that waits in the queue could preempt another.
    pub preempts: bool,
}

/// A node, and the nodes that it could be tested against.
pub struct Partition {
    pub name: String,
    pub node: Candidate,
    pub candidates: Vec<Candidate>,
    /// The nodes of other blocks, which are no candidates.
    pub outsiders: Vec<Candidate>,
    /// A job that waits in the queue may take outsiders too.
    pub may_span: bool,
}

impl<'a> Site<'a> {
    pub fn read(arguments: &'a Arguments) -> Result<Self> {
        let settings = admin::settings()?;
        Ok(Self {
            arguments,
            config: arguments.config.clone().or_else(|| plugstack::find(&settings).ok()?.site().ok()?.config),
            has_prolog: has_prolog(&settings) || plugstack::has_job_prolog(&settings),
            network_needs_job: settings.get("SwitchType").is_some_and(|kind| kind.ends_with("hpe_slingshot")),
            preempts: settings.get("PreemptType").is_some_and(|kind| kind != "preempt/none"),
        })
    }

    /// Whether a task may be launched on a node in this state without an allocation. Slurm then runs the Prolog with a
    /// job id that slurmctld does not know. It drains the node if that fails, and it could harm the node's jobs.
    pub fn may_launch_on(&self, state: &SlurmState) -> bool {
        !self.network_needs_job && (!self.has_prolog || (self.arguments.despite_prolog && !state.is_busy()))
    }

    pub fn partition_of(&self, node: &str, note: &Note) -> Result<Partition> {
        let mut all = admin::nodes_once(&["--all"], |all| is_worth_no_wait(all, node))?;
        if let Some(name) = &self.arguments.reservation {
            let mut members = admin::nodes_of_reservation(name)?;
            members.push(node.into());
            all = within_reservation(all, &members);
        }
        let named = self.arguments.with.as_deref().map(admin::host_names).transpose()?.unwrap_or_default();
        let open = admin::partitions_for(WITNESS_COUNT + 1)?;
        let partition_of = |name: &str| best_partition(&all, name, &open, note.reason.witnesses().as_ref());
        let own = partition_of(node).context("it is in no partition")?;
        let name = named.first().and_then(|witness| partition_of(witness)).unwrap_or(own).to_owned();
        all.retain(|line| line.partition == name || line.name == node);

        let listed = admin::controller().list_nodes()?.into_iter();
        let notes: BTreeMap<_, _> = listed.map(|node| (node.name, node.notes)).collect();
        let topology = admin::controller().topology()?;
        let candidate = |SinfoNode { name, state, .. }| {
            let note = notes.get(&name).and_then(Note::of);
            let has_our_note = note.is_some_and(|note| note.is_drain || state != SlurmState::Drained);
            Candidate { location: topology.locate(&name), name, state, has_our_note }
        };
        let candidates: Vec<_> = all.into_iter().map(candidate).collect();
        let node = candidates
            .iter()
            .find(|candidate| candidate.name == node)
            .context("it is in no partition")?
            .clone();
        // A person who names the witnesses may take them from any block.
        let blocks = match named.is_empty() {
            true => admin::controller().blocks_of_partition(&topology, &name)?,
            false => SlurmTopology::default(),
        };
        let Division { candidates, outsiders, may_span } = divide(&node, candidates, &blocks);
        Ok(Partition { name, node, candidates, outsiders, may_span })
    }
}

/// The nodes of a job that has just ended, or that were just resumed, are better witnesses a moment later.
fn is_worth_no_wait(all: &[SinfoNode], node: &str) -> bool {
    let Some(own) = all.iter().find(|line| line.name == node) else { return true };
    let others = || all.iter().filter(|line| line.partition == own.partition && line.name != node);
    let has_witnesses = others().filter(|line| line.state.is_available()).count() >= WITNESS_COUNT;
    !own.state.is_about_to_be_idle()
        && (has_witnesses || !others().any(|line| line.state.is_about_to_be_idle()))
}
