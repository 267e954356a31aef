//! `recheck --if-due`: one tick of a node's timer. It prints nothing unless it has something to recheck.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fabric_check_core::admin::recheck::Note;
use fabric_check_core::admin::timer::{AWAITS_PERSON, Concern, Records, Schedule, Task, TryResult};
use fabric_check_core::model::history::History;
use fabric_check_core::step::look::SATURATED;
use fabric_check_core::warden::drain_policy::SlurmNodeNotes;
use fabric_check_core::warden::drain_reason::DrainReason;
use fabric_check_core::warden::drainer::Controller;
use fabric_check_core::warden::journal::{JournalEntry, JournalEvent};

use super::arguments::Arguments;
use super::node::{Outcome, Recheck, exit_code, tell};
use super::site::Site;
use crate::cli::retest;
use crate::sys::node::counters::{CounterKind, PortCounter};
use crate::sys::node::drain_marker;
use crate::sys::node::identity::node_name;
use crate::sys::node::schedule::{ScheduleFile, state_folder_has_room, state_is_from_an_earlier_boot};
use crate::sys::node::state::StateFolder;
use crate::sys::node::sysfs::Sysfs;
use crate::sys::os::clock::{unix_time, with_timeout};
use crate::sys::os::files::trusted_config;
use crate::sys::os::interrupt;
use crate::sys::os::log::{syslog, tell_user};
use crate::sys::slurm::reservation::Reservation;
use crate::sys::slurm::{admin, command, slurmd};
use crate::sys::warden::cables;

/// How long the timer waits in Slurm's queue. The service's `TimeoutStartSec` is longer.
const PATIENCE: Duration = Duration::from_secs(12 * 3600);
/// A file system or a driver may be stuck.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub fn tick(arguments: &Arguments) -> Result<ExitCode> {
    let Some(file) = ScheduleFile::lock()? else { return Ok(ExitCode::SUCCESS) };
    if let Some(time) = drain_marker::left_behind()
        && find_slurms_commands()
    {
        journal_lost_drain(time)?;
    }
    let read_files = || {
        let state = StateFolder::of_this_node();
        (state.journal().ok(), state.history(), state_folder_has_room(), state_is_from_an_earlier_boot())
    };
    let (journal, history, has_room, are_kept) = with_timeout(READ_TIMEOUT, read_files).unwrap_or_default();
    let are_unreliable = journal.is_none() || !has_room;
    let journal = journal.unwrap_or_default();
    let mut schedule = match file.load() {
        Some(schedule) => schedule,
        None => {
            let has_files = history != History::default() || !journal.events.is_empty();
            let schedule = Schedule::at_boot(has_files && are_kept);
            file.save(&schedule)?;
            schedule
        }
    };
    let read_links = || {
        let sysfs = Sysfs::system();
        sysfs
            .ports()
            .into_iter()
            .map(|port| port.id)
            .filter(|id| sysfs.state(id).is_inactive())
            .collect::<Vec<_>>()
    };
    let down_links = &with_timeout(READ_TIMEOUT, read_links).unwrap_or_default();
    let records = Records {
        journal: &journal,
        has_annotation: history.annotation.is_some(),
        are_unreliable,
        down_links,
    };
    record_cables(arguments);
    if !schedule.is_due(records, unix_time()) || !find_slurms_commands() {
        return Ok(ExitCode::SUCCESS);
    }

    let tried = try_this_node(arguments, &mut schedule, records);
    interrupt::check()?;
    schedule.record(
        tried.as_ref().map_or(TryResult::Remains(Concern::Unknown), |tried| tried.0),
        records,
        unix_time(),
    );
    file.save(&schedule)?;
    Ok(exit_code(tried?.1.as_slice()))
}

fn record_cables(arguments: &Arguments) {
    if let Ok(config) = trusted_config(arguments.config.as_deref()) {
        cables::record_now(&config.for_node(&node_name()));
    }
}

/// Gives false on a login host, and on a node that cannot be tested yet since its slurmd has not started.
fn find_slurms_commands() -> bool {
    // The PATH of cron and of systemd seldom has a Slurm that was built from source.
    slurmd::folder_of_commands().map(command::also_search).is_some()
}

/// A warden was killed between its call to drain the node, at `time`, and its entry in the journal.
fn journal_lost_drain(time: u64) -> Result<()> {
    let Some(node) = admin::node_on(&node_name())? else { return Ok(()) };
    let notes = admin::controller().notes(&node)?;
    let journal = with_timeout(READ_TIMEOUT, || StateFolder::of_this_node().journal().ok()).flatten();
    let latest = journal.and_then(|journal| Some(journal.latest(JournalEvent::Drained)?.time));
    if let Some(note) = Note::of(&notes).filter(|note| note.is_drain && latest < Some(time)) {
        record(vec![JournalEntry::found_drained(note.reason.to_string())]);
    }
    drain_marker::remove();
    Ok(())
}

/// How often the link that the reason names has dropped since the boot, unless Slurm knows the node's leaf switch.
fn drops_if_no_leaf(node: &str, reason: &DrainReason) -> Result<Option<u64>> {
    if admin::controller().topology()?.locate(node).has_switch() {
        return Ok(None);
    }
    let reason = reason.clone();
    let read = move || {
        let sysfs = Sysfs::system();
        let named = sysfs.ports().into_iter().filter(|port| reason.names_port(&port.id));
        named
            .flat_map(|port| PortCounter::start(&sysfs, &port.id, CounterKind::LinkDrops).values_at_start())
            .collect::<Vec<_>>()
    };
    let counts = with_timeout(READ_TIMEOUT, read).context("the link's counters cannot be read")?;
    ensure!(
        !counts.contains(&SATURATED),
        "{node} is not resumed: its link's count of drops is stuck at {SATURATED}; run `fabric-check recheck {node}` \
         after the repair"
    );
    Ok(Some(counts.iter().sum()))
}

fn try_this_node(
    arguments: &Arguments,
    schedule: &mut Schedule,
    records: Records<'_>,
) -> Result<(TryResult, Option<Outcome>)> {
    let Some(node) = &admin::node_on(&node_name())? else { return Ok((TryResult::NothingToDo, None)) };
    let notes = admin::controller().notes(node)?;
    let note = Note::of(&notes);
    // Another recheck may have undrained the node for its test, or have drained it again since.
    if notes.reason.is_none() && (Reservation::includes(node)? || admin::controller().notes(node)? != notes) {
        return Ok((TryResult::Remains(Concern::Unknown), None));
    }
    catch_up_with_slurm(&notes, records);
    let Some(note) = note else { return Ok((TryResult::NothingToDo, None)) };

    let drops = if note.is_drain_for_drops() { drops_if_no_leaf(node, &note.reason)? } else { None };
    let (result, outcome) = match schedule.task(&note, records, drops, unix_time()) {
        Task::AwaitPerson => return Ok((TryResult::NothingToDo, None)),
        Task::CallPerson(reason) => (TryResult::NothingToDo, call_person(node, &reason)?),
        Task::AwaitLink => {
            (TryResult::AwaitsLink, Outcome::Failed("is not resumed: its link is still down".into()))
        }
        Task::AwaitSteadyLink => {
            let text = format!(
                "is not resumed until its link has been steady for a day, or until `fabric-check recheck {node}`"
            );
            (TryResult::Remains(Concern::Drain), Outcome::Failed(text))
        }
        Task::Test { attempt } => {
            let site = &Site::read(arguments)?;
            let outcome = Recheck { site, node, is_timer: true, attempt, patience: PATIENCE }.settle(&note);
            let result = match outcome {
                // A node that is resumed may have a comment about something else.
                Outcome::Passed(_) if Note::of(&admin::controller().notes(node)?).is_some() => {
                    TryResult::Remains(Concern::Comment)
                }
                Outcome::Passed(_) => TryResult::Removed(note.concern()),
                _ => TryResult::Remains(note.concern()),
            };
            (result, outcome)
        }
    };
    tell(node, &outcome);
    Ok((result, Some(outcome)))
}

/// Records what others have removed, so that the node need not ask again after a reboot.
fn catch_up_with_slurm(notes: &SlurmNodeNotes, records: Records<'_>) {
    let is_resumed = records.journal.shows_a_drain() && notes.reason.is_none();
    let is_cleared =
        (records.journal.shows_a_comment() || records.has_annotation) && notes.comment().is_empty();
    let entries =
        [is_resumed.then(JournalEntry::found_resumed), is_cleared.then(JournalEntry::comment_found_gone)];
    record(entries.into_iter().flatten().collect());
}

fn call_person(node: &str, reason: &DrainReason) -> Result<Outcome> {
    admin::controller().drain(node, &reason.to_string())?;
    let text = format!("{AWAITS_PERSON}; repair it, and run `fabric-check recheck {node}`");
    syslog(&format!("{node}: {text}"));
    record(vec![JournalEntry::remark(&text)]);
    Ok(Outcome::Failed(format!("is not resumed: it was {text}")))
}

fn record(entries: Vec<JournalEntry>) {
    if let Err(error) = retest::record(entries) {
        tell_user([format!("{error:#}")]);
    }
}
