//! Each node's timer. The decisions are the shipped ones, and this file stands in for the command around them.

use std::rc::Rc;

use fabric_check_contract::config::DrainAction;
use fabric_check_core::admin::availability::SlurmState;
use fabric_check_core::admin::recheck::{Note, is_worth_confirming};
use fabric_check_core::admin::timer::{Concern, Records, Schedule, Task, TryResult};
use fabric_check_core::admin::witnesses::{self, Candidate, WITNESS_COUNT};
use fabric_check_core::model::fabric::PortId;
use fabric_check_core::report::Report;
use fabric_check_core::warden::journal::{Event, JournalEntry};

use crate::cluster::Stored;
use crate::over_time::Site;
use crate::probes::STEP_START_TIME;
use crate::world::World;
use crate::{launcher, node};

pub struct Timers {
    schedules: Vec<Schedule>,
    pub resumes: usize,
}

impl Timers {
    pub fn new(nodes: usize) -> Self {
        Self { schedules: vec![Schedule::at_boot(true); nodes], resumes: 0 }
    }

    pub fn tick(&mut self, site: &mut Site) {
        let now = site.cluster.date.as_secs();
        for (node, schedule) in self.schedules.iter_mut().enumerate() {
            let name = &site.cluster.nodes[node].name.clone();
            // A node that has never had a fault has nothing to recheck.
            let Some(journal) = site.cluster.stored.journals.borrow().get(name).cloned() else { continue };
            let has_annotation = node::history(&site.cluster, node).annotation.is_some();
            let down_links = &down_links(&site.step_on(&[node], false));
            let records = Records { journal: &journal, has_annotation, are_unreliable: false, down_links };
            if schedule.is_due(records, now) {
                let result = try_node(site, node, schedule, records);
                self.resumes += usize::from(result == TryResult::Removed(Concern::Drain));
                schedule.record(result, records, now);
            }
        }
    }
}

fn down_links(alone: &World) -> Vec<PortId> {
    let ports = node::present_ports(alone, 0, STEP_START_TIME).into_iter();
    ports.filter(|port| port.state.is_inactive()).map(|port| port.id).collect()
}

fn try_node(site: &mut Site, node: usize, schedule: &mut Schedule, records: Records<'_>) -> TryResult {
    let stored = site.cluster.stored.clone();
    let name = site.cluster.nodes[node].name.clone();
    let Some(note) = Note::of(&stored.slurm.notes(&name)) else {
        if records.has_annotation {
            record(&site.cluster, node, JournalEntry::comment_found_gone());
        }
        return TryResult::NothingToDo;
    };
    let drops =
        (note.is_drain_for_drops() && !site.cluster.slurm_has_topology).then(|| site.link_drops(node));
    match schedule.task(&note, records, drops, site.cluster.date.as_secs()) {
        Task::AwaitPerson => TryResult::NothingToDo,
        Task::CallPerson(reason) => {
            stored.slurm.reasons.borrow_mut().insert(name, reason.to_string());
            TryResult::NothingToDo
        }
        Task::AwaitLink => TryResult::AwaitsLink,
        Task::AwaitSteadyLink => TryResult::Remains(Concern::Drain),
        Task::Test { attempt } if !recheck(site, node, &note, attempt) => TryResult::Remains(note.concern()),
        Task::Test { .. } if Note::of(&stored.slurm.notes(&name)).is_some() => {
            TryResult::Remains(Concern::Comment)
        }
        Task::Test { .. } => TryResult::Removed(note.concern()),
    }
}

/// Gives whether the node has passed.
fn recheck(site: &mut Site, node: usize, note: &Note, attempt: u32) -> bool {
    let stored = site.cluster.stored.clone();
    let name = site.cluster.nodes[node].name.clone();
    let candidates: Vec<_> = (0..site.cluster.nodes.len()).map(|other| candidate(site, other)).collect();
    let unreached = witnesses::unreached(note, &candidates[node], &candidates);
    let chosen = witnesses::choose(&candidates[node], &candidates, &unreached, attempt, true);
    let mut members: Vec<_> =
        chosen.iter().filter_map(|witness| site.cluster.node_named(&witness.name)).collect();
    members.push(node);
    members.sort_unstable();

    let report = test_without_wardens(site.step_on(&members, false));
    if note
        .verify_repair(&report, &name)
        .and_then(|()| witnesses::verify_reach(note, &report, &name, &unreached))
        .is_err()
    {
        if !note.is_drain && is_worth_confirming(&report, &name) {
            call_wardens(site, node, members);
        }
        return false;
    }
    if Note::of_comment(&stored.slurm.notes(&name))
        .is_some_and(|comment| comment.verify_repair(&report, &name).is_ok())
    {
        stored.slurm.comments.borrow_mut().remove(&name);
        record(&site.cluster, node, JournalEntry::comment_cleared());
    }
    if stored.slurm.reasons.borrow_mut().remove(&name).is_some() {
        record(&site.cluster, node, JournalEntry::resumed("its witnesses"));
    }
    true
}

/// Only a job can have wardens. If a witness is drained, Slurm picks others.
fn call_wardens(site: &mut Site, node: usize, mut members: Vec<usize>) {
    if members.iter().any(|&member| site.is_drained(member)) {
        let others = (0..site.cluster.nodes.len()).filter(|&other| other != node && !site.is_drained(other));
        members = others.take(WITNESS_COUNT).chain([node]).collect();
    }
    let step = site.step_on(&members, false);
    site.run(&step);
}

fn candidate(site: &Site, node: usize) -> Candidate {
    let cluster = &site.cluster;
    let name = cluster.nodes[node].name.clone();
    Candidate {
        state: if site.is_drained(node) { SlurmState::Drained } else { SlurmState::Idle },
        has_our_note: Note::of(&cluster.stored.slurm.notes(&name)).is_some(),
        location: cluster.location(cluster.leaves[node]),
        name,
    }
}

/// A step whose wardens change nothing gives the report that a recheck's own test would.
fn test_without_wardens(mut step: World) -> Report {
    step.config.drain.action = DrainAction::Report;
    step.stored = Rc::new(Stored { histories: step.stored.histories.clone(), ..Stored::default() });
    launcher::run(&step).report
}

fn record(cluster: &World, node: usize, entry: JournalEntry) {
    let name = &cluster.nodes[node].name;
    if entry.action == JournalEntry::comment_cleared().action {
        cluster
            .stored
            .histories
            .borrow_mut()
            .entry(name.clone())
            .and_modify(|history| history.annotation = None);
    }
    let event = Event { time: cluster.date.as_secs(), job: 0, step: 0, user: 0, entry, ports: Vec::new() };
    cluster.stored.journals.borrow_mut().entry(name.clone()).or_default().add(event);
}
