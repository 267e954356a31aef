//! When a node's timer asks the controller about the node, and whether it then tests it.
//!
//! At each tick the timer calls [`Schedule::is_due`], which needs nothing but the node's own files. Only then does it
//! read the node's notes in Slurm, and call [`Schedule::task`]. It ends with [`Schedule::record`].
//! All times are Unix times, in seconds.

use fabric_check_contract::fault_label::FaultLabel;
use serde::{Deserialize, Serialize};

use super::recheck::Note;
use crate::model::fabric::PortId;
use crate::warden::cable_clause::with_preface;
use crate::warden::drain_reason::DrainReason;
use crate::warden::journal::{Event, Journal, JournalEvent};

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const WEEK: u64 = 7 * DAY;

/// A node that is drained this often in a week waits for a person.
const MAX_DRAINS: usize = 3;
/// This many tries follow each other at the timer's own pace. The delay then doubles from [`FIRST_DELAY`].
const PROMPT_TRIES: u32 = 3;
const FIRST_DELAY: u64 = 10 * MINUTE;
/// The start of the evidence in the reason of such a node. Slurm keeps it even if the node loses its journal.
pub const AWAITS_PERSON: &str = "drained 3 times in a week, so it waits for an administrator";

/// What a node knows about itself.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub journal: &'a Journal,
    /// The history says that the node has a comment of ours.
    pub has_annotation: bool,
    /// The files cannot be read or written, so a drain may be missing from them.
    pub are_unreliable: bool,
    /// The ports that sysfs shows without an active link.
    pub down_links: &'a [PortId],
}

/// What the timer remembers from one tick to the next. It does not outlast a reboot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    state: State,
    /// The kind of note that `tries` is about.
    concern: Concern,
    tries: u32,
    last_try: u64,
    /// The journal's latest fault and latest drain at the last try.
    seen_fault: Option<EventId>,
    seen_drain: Option<EventId>,
    /// The links that were down at the last try.
    down_links: Vec<PortId>,
    /// When the timer has resumed the node, in case the journal could not be written.
    resumes: Vec<u64>,
    /// The count of drops of the link that the node is drained for, and since when it has had that value.
    steady_link: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum State {
    /// The controller has not been asked since the node booted.
    #[default]
    Booted,
    /// There is nothing to do until the journal has a new fault.
    Settled,
    Open,
    /// A test is useless until a link comes up.
    AwaitsLink,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Concern {
    /// The node may have a note that its records do not show.
    #[default]
    Unknown,
    Drain,
    Comment,
}

/// An event's time, job and step.
type EventId = (u64, u32, u32);

/// What to do about a note.
#[derive(Debug, PartialEq)]
pub enum Task {
    /// Recheck the node. The number chooses the witnesses.
    Test { attempt: u32 },
    /// The node is drained, and the link that its reason names is still down.
    AwaitLink,
    /// The link has dropped within a day, and nothing shows that its switch is sound.
    AwaitSteadyLink,
    /// Give the node this reason, which says that it waits for a person.
    CallPerson(DrainReason),
    /// Its reason says so already.
    AwaitPerson,
}

/// How a try has ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TryResult {
    /// The node has no note that the timer may remove.
    NothingToDo,
    /// The timer has resumed the node, or cleared its comment.
    Removed(Concern),
    /// The node has failed its test, or could not be tested.
    Remains(Concern),
    AwaitsLink,
}

impl Note {
    pub fn is_drain_for_drops(&self) -> bool {
        self.is_drain && self.reason.has_label(FaultLabel::Flapping)
    }

    pub fn concern(&self) -> Concern {
        if self.is_drain { Concern::Drain } else { Concern::Comment }
    }
}

fn id_of(event: &Event) -> EventId {
    (event.time, event.job, event.step)
}

impl Records<'_> {
    fn latest_fault(&self) -> Option<&Event> {
        self.journal.events.iter().rfind(|event| event.entry.evidence.is_some())
    }

    fn latest_drain(&self) -> Option<EventId> {
        self.journal.latest(JournalEvent::Drained).map(id_of)
    }

    fn suggest_a_note(&self, now: u64) -> bool {
        // A call that timed out may have drained the node all the same.
        let is_recently_noted =
            |event: &Event| event.entry.action == JournalEvent::Noted && now.abs_diff(event.time) < DAY;
        self.has_annotation
            || self.journal.shows_a_drain()
            || self.journal.shows_a_comment()
            || self.latest_fault().is_some_and(is_recently_noted)
    }
}

impl Schedule {
    /// A node that has booted without its files, as a diskless one does, must ask the controller once.
    pub fn at_boot(has_kept_its_files: bool) -> Self {
        Self { state: if has_kept_its_files { State::Booted } else { State::Open }, ..Self::default() }
    }

    /// Whether to read the node's notes in Slurm now.
    pub fn is_due(&self, records: Records<'_>, now: u64) -> bool {
        let has_waited = now.abs_diff(self.last_try) >= self.delay();
        let has_new_drain = records.latest_drain().is_some_and(|drain| Some(drain) != self.seen_drain);
        let has_new_fault = records.latest_fault().map(id_of) != self.seen_fault;
        let has_new_link = self.down_links.iter().any(|port| !records.down_links.contains(port));
        match self.state {
            State::Booted => records.are_unreliable || records.suggest_a_note(now),
            State::Settled => {
                records.are_unreliable
                    || (records.suggest_a_note(now) && (has_new_drain || (has_new_fault && has_waited)))
            }
            State::Open => has_waited || has_new_drain || has_new_link,
            State::AwaitsLink => has_new_drain || has_new_link,
        }
    }

    /// A drained node is worth more tries than one that is in service.
    fn delay(&self) -> u64 {
        let Some(doublings) = self.tries.checked_sub(PROMPT_TRIES) else { return 0 };
        let longest = if self.concern == Concern::Comment { DAY } else { HOUR };
        FIRST_DELAY.saturating_mul(2u64.saturating_pow(doublings)).min(longest)
    }

    /// `drops` is the link's count of drops if the note [is a drain for them](Note::is_drain_for_drops), and Slurm does
    /// not know the node's leaf switch.
    ///
    /// That switch may be dropping all its links, and the node would pass a test between two drops. Its reason is
    /// what stops the drains of the switch's other nodes, so it stays until the link has been steady for a day.
    pub fn task(&mut self, note: &Note, records: Records<'_>, drops: Option<u64>, now: u64) -> Task {
        let is_same_drain = records.latest_drain() == self.seen_drain;
        let unchanged = self.steady_link.filter(|&(earlier, _)| Some(earlier) == drops && is_same_drain);
        self.steady_link = unchanged.or(drops.map(|drops| (drops, now)));
        let reason = &note.reason;
        if note.is_drain && reason.evidence.starts_with(AWAITS_PERSON) {
            Task::AwaitPerson
        } else if note.is_drain && self.drains_in_a_week(records.journal, now) >= MAX_DRAINS {
            Task::CallPerson(with_preface(reason, AWAITS_PERSON))
        } else if note.is_drain && records.down_links.iter().any(|port| reason.names_port(port)) {
            Task::AwaitLink
        } else if self.steady_link.is_some_and(|(_, since)| now.abs_diff(since) < DAY) {
            Task::AwaitSteadyLink
        } else {
            Task::Test { attempt: self.earlier_tries(note.concern(), records, now) }
        }
    }

    /// Counts the present drain, and those in the week before it.
    fn drains_in_a_week(&self, journal: &Journal, now: u64) -> usize {
        let drains = journal.events.iter().filter(|event| event.entry.action == JournalEvent::Drained);
        let mut times: Vec<_> = drains.map(|event| event.time).collect();
        let is_journalled = journal.shows_a_drain() && times.last() > self.resumes.last();
        if !is_journalled {
            times.push(now);
        }
        let latest = times.last().copied().unwrap_or(now);
        let count = |times: &[u64]| times.iter().filter(|&&time| latest.abs_diff(time) < WEEK).count();
        if is_journalled { count(&times) } else { count(&times).max(count(&self.resumes) + 1) }
    }

    /// The tries go on counting when a comment comes back soon, since a dead uplink brings it back after each pass.
    fn earlier_tries(&self, concern: Concern, records: Records<'_>, now: u64) -> u32 {
        let goes_on = concern == self.concern
            && records.latest_drain() == self.seen_drain
            && now.abs_diff(self.last_try) < 2 * DAY;
        if goes_on { self.tries } else { 0 }
    }

    /// `records` are those from before the try, so that a fault that a check confirms meanwhile is new at the next tick.
    pub fn record(&mut self, result: TryResult, records: Records<'_>, now: u64) {
        let (state, tried) = match result {
            TryResult::Remains(concern) => (State::Open, Some(concern)),
            TryResult::AwaitsLink => (State::AwaitsLink, None),
            TryResult::Removed(Concern::Comment) => (State::Settled, Some(Concern::Comment)),
            TryResult::NothingToDo | TryResult::Removed(_) if records.are_unreliable => {
                (State::Open, Some(Concern::Unknown))
            }
            TryResult::NothingToDo | TryResult::Removed(_) => (State::Settled, None),
        };
        let concern = tried.unwrap_or(self.concern);
        self.tries = self.earlier_tries(concern, records, now) + u32::from(tried.is_some());
        self.resumes.retain(|&time| now.abs_diff(time) < WEEK);
        self.resumes.extend((result == TryResult::Removed(Concern::Drain)).then_some(now));
        (self.state, self.concern, self.last_try) = (state, concern, now);
        self.seen_fault = records.latest_fault().map(id_of);
        self.seen_drain = records.latest_drain();
        self.down_links = records.down_links.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::warden::journal::JournalEntry;

    const TICK: u64 = 5 * MINUTE;
    const REASON: &str = "FC:rail1 dead rxe1: no answer (job 7)";

    /// A node, its timer, and what Slurm says of it.
    #[derive(Default)]
    struct Node {
        schedule: Schedule,
        journal: Journal,
        is_disk_full: bool,
        down_links: Vec<PortId>,
        note: Option<Note>,
        is_faulty: bool,
        drops: Option<u64>,
        now: u64,
    }

    impl Node {
        fn log(&mut self, action: JournalEvent) {
            let evidence =
                (![JournalEvent::Resumed, JournalEvent::Cleared].contains(&action)).then(String::new);
            let entry = JournalEntry { action, evidence, ..JournalEntry::comment_cleared() };
            if !self.is_disk_full {
                self.journal.add(Event {
                    time: self.now,
                    job: 7,
                    step: 0,
                    user: 0,
                    entry,
                    ports: Vec::new(),
                });
            }
        }

        fn mark(&mut self, action: JournalEvent) {
            self.now += 1;
            self.log(action);
            self.note = Some(Note {
                reason: DrainReason::parse(REASON).unwrap(),
                is_drain: action == JournalEvent::Drained,
            });
        }

        /// Lets the time pass, and gives the numbers of calls to the controller and of tests.
        fn run(&mut self, time: u64) -> (usize, usize) {
            let (mut calls, mut tests) = (0, 0);
            for _ in 0..time / TICK {
                self.now += TICK;
                let (journal, down_links) = (&self.journal.clone(), &self.down_links.clone());
                let records =
                    Records { journal, has_annotation: false, are_unreliable: self.is_disk_full, down_links };
                if !self.schedule.is_due(records, self.now) {
                    continue;
                }
                calls += 1;
                let task = self
                    .note
                    .as_ref()
                    .map(|note| (self.schedule.task(note, records, self.drops, self.now), note.concern()));
                tests += usize::from(matches!(task, Some((Task::Test { .. }, _))));
                let result = match task {
                    None | Some((Task::AwaitPerson, _)) => TryResult::NothingToDo,
                    Some((Task::AwaitLink, _)) => TryResult::AwaitsLink,
                    Some((Task::AwaitSteadyLink, concern)) => TryResult::Remains(concern),
                    Some((Task::CallPerson(reason), _)) => {
                        self.note = Some(Note { reason, is_drain: true });
                        TryResult::NothingToDo
                    }
                    Some((Task::Test { .. }, concern)) if self.is_faulty => TryResult::Remains(concern),
                    Some((Task::Test { .. }, concern)) => {
                        self.note = None;
                        self.log(if concern == Concern::Drain {
                            JournalEvent::Resumed
                        } else {
                            JournalEvent::Cleared
                        });
                        TryResult::Removed(concern)
                    }
                };
                self.schedule.record(result, records, self.now);
            }
            (calls, tests)
        }

        fn awaits_person(&self) -> bool {
            self.note.as_ref().is_some_and(|note| note.reason.evidence.starts_with(AWAITS_PERSON))
        }
    }

    #[test]
    fn a_healthy_node_never_calls_and_a_repaired_one_calls_once() {
        let mut node = Node::default();
        assert_eq!(node.run(WEEK), (0, 0));
        for action in [JournalEvent::Drained, JournalEvent::Annotated] {
            node.mark(action);
            assert_eq!((node.run(WEEK), &node.note), ((1, 1), &None));
            node.schedule = Schedule::at_boot(true);
            assert_eq!(node.run(WEEK), (0, 0));
        }
    }

    #[test]
    fn a_link_whose_drops_are_counted_must_be_steady_for_a_day_after_each_drain() {
        let mut node = Node::default();
        for _ in 0..2 {
            node.mark(JournalEvent::Drained);
            for drops in [5, 6, 5] {
                node.drops = Some(drops);
                assert_eq!(node.run(20 * HOUR).1, 0);
            }
            assert_eq!((node.run(7 * HOUR).1, &node.note), (1, &None));
        }
    }

    #[test]
    fn a_drain_that_someone_has_resumed_costs_one_call() {
        let mut node = Node::default();
        node.mark(JournalEvent::Drained);
        node.note = None;
        assert_eq!(node.run(WEEK), (1, 0));
    }

    #[test]
    fn a_node_that_has_lost_its_files_asks_once() {
        let mut node = Node::default();
        node.mark(JournalEvent::Drained);
        node = Node { note: node.note, schedule: Schedule::at_boot(false), ..Node::default() };
        assert_eq!((node.run(WEEK), &node.note), ((1, 1), &None));
    }

    #[test]
    fn a_node_with_a_full_disk_asks_hourly_until_it_has_room() {
        let mut node = Node { is_disk_full: true, ..Node::default() };
        node.run(DAY);
        assert_eq!(node.run(DAY), (24, 0));
        node.mark(JournalEvent::Drained);
        node.is_disk_full = false;
        assert_eq!((node.run(WEEK), &node.note), ((1, 1), &None));
    }

    #[test]
    fn a_fault_that_lasts_is_tried_hourly_if_drained_and_else_daily() {
        for (action, tests) in [(JournalEvent::Drained, 7 * 24), (JournalEvent::Annotated, 7)] {
            let mut node = Node { is_faulty: true, ..Node::default() };
            node.mark(action);
            assert_eq!(node.run(3 * TICK), (3, 3));
            node.run(WEEK);
            assert_eq!(node.run(WEEK), (tests, tests));
        }
    }

    #[test]
    fn a_comment_that_keeps_coming_back_is_tried_no_more_often_than_one_that_stays() {
        let mut node = Node::default();
        let mut week = || {
            let mut tick = || {
                node.mark(JournalEvent::Annotated);
                node.run(TICK).1
            };
            (0..WEEK / TICK).map(|_| tick()).sum::<usize>()
        };
        week();
        assert!((7..=8).contains(&week()));
    }

    #[test]
    fn a_link_that_is_down_costs_a_drained_node_no_test_and_its_return_is_noticed_at_once() {
        for (action, has_tests) in [(JournalEvent::Drained, false), (JournalEvent::Annotated, true)] {
            let down_links = vec![PortId { device: "rxe1".into(), number: 1 }];
            let mut node = Node { is_faulty: true, down_links, ..Node::default() };
            node.mark(action);
            assert_eq!(node.run(WEEK) != (1, 0), has_tests);
            (node.is_faulty, node.down_links) = (false, Vec::new());
            assert_eq!((node.run(TICK), &node.note), ((1, 1), &None));
        }
    }

    #[test]
    fn the_third_drain_in_a_week_waits_for_a_person_whatever_becomes_of_the_journal() {
        for (days_apart, is_disk_full, waits) in
            [(3, false, true), (4, false, false), (3, true, true), (4, true, false)]
        {
            let mut node = Node { is_disk_full, ..Node::default() };
            for _ in 0..3 {
                assert_eq!(node.note, None);
                node.mark(JournalEvent::Drained);
                node.run(days_apart * DAY);
            }
            node = Node { note: node.note, schedule: Schedule::at_boot(false), ..Node::default() };
            assert_eq!(node.run(4 * WEEK), (1, 0));
            assert_eq!(node.awaits_person(), waits, "{days_apart} {is_disk_full}");
        }
    }
}
