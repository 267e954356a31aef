//! What wardens have confirmed on a node, and what they did about it.

use serde::{Deserialize, Serialize};

use crate::model::drain::{ConfirmedFault, DrainOutcome};
use crate::wording::printable;

/// A new action needs a new number, or an earlier version would take the file for damaged.
pub const SCHEMA: u32 = 1;
const MAX_EVENTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub schema: u32,
    /// The oldest first.
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// In seconds since 1970.
    pub time: u64,
    pub job: u32,
    pub step: u32,
    pub user: u32,
    #[serde(flatten)]
    pub entry: JournalEntry,
    pub ports: Vec<PortNote>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalEntry {
    pub action: Action,
    /// As Slurm has it, or would have.
    pub reason: String,
    /// Whole, where the reason may be cut short.
    pub evidence: Option<String>,
    /// Why the node was not drained.
    pub restraint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Drained,
    Annotated,
    Noted,
    Cleared,
    Resumed,
}

/// One of the node's ports. Its counts are since the check began, and `None` where it has no counter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortNote {
    pub device: String,
    pub port: u8,
    pub state: String,
    pub packets: Option<u64>,
    pub link_drops: Option<u64>,
}

impl Default for Journal {
    fn default() -> Self {
        Self { schema: SCHEMA, events: Vec::new() }
    }
}

impl Journal {
    /// Users can cause any number of events other than drains, so those are forgotten first.
    pub fn add(&mut self, event: Event) {
        self.events.push(event);
        while self.events.len() > MAX_EVENTS {
            let older = &self.events[..MAX_EVENTS / 2];
            self.events.remove(older.iter().position(|it| it.entry.action != Action::Drained).unwrap_or(0));
        }
    }
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Drained => "drained",
            Self::Annotated => "annotated",
            Self::Noted => "noted",
            Self::Cleared => "cleared",
            Self::Resumed => "resumed",
        }
    }
}

impl JournalEntry {
    pub fn of(conviction: &ConfirmedFault, reason: String, ruling: &DrainOutcome) -> Self {
        let (action, restraint) = match ruling {
            DrainOutcome::Drained => (Action::Drained, None),
            DrainOutcome::Annotated(why) => (Action::Annotated, Some(why.as_str())),
            DrainOutcome::NotDrained(why) | DrainOutcome::Unconfirmed(why) => {
                (Action::Noted, Some(why.as_str()))
            }
            DrainOutcome::AlreadyDrained | DrainOutcome::NotReproduced => {
                (Action::Noted, Some("it was drained already"))
            }
        };
        Self {
            action,
            reason,
            evidence: Some(printable(&conviction.evidence)),
            restraint: restraint.map(printable),
        }
    }

    pub fn of_a_cleared_comment() -> Self {
        let reason = "its comment is removed, since the rail has passed".into();
        Self { action: Action::Cleared, reason, evidence: None, restraint: None }
    }

    pub fn of_a_resume(witnesses: &str) -> Self {
        let reason = printable(&format!("it has passed a recheck with {witnesses}"));
        Self { action: Action::Resumed, reason, evidence: None, restraint: None }
    }

    pub fn line(&self) -> String {
        let restraint = self.restraint.as_ref().map(|why| format!("; not drained: {why}"));
        format!("{}: {}{}", self.action.name(), self.reason, restraint.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_events_forgets_no_drain_and_drains_do_not_crowd_out_the_news() {
        let event = |time, action| {
            let deed = JournalEntry { action, ..JournalEntry::of_a_cleared_comment() };
            Event { time, job: 1, step: 0, user: 0, entry: deed, ports: Vec::new() }
        };
        let mut journal = Journal::default();
        (0..1000).for_each(|time| {
            journal.add(event(time, if time == 3 { Action::Drained } else { Action::Noted }))
        });
        assert_eq!(
            (journal.events.len(), journal.events[0].time, journal.events[1].time),
            (MAX_EVENTS, 3, 801)
        );
        (1000..2000).for_each(|time| journal.add(event(time, Action::Drained)));
        journal.add(event(2000, Action::Cleared));
        assert_eq!((journal.events.len(), journal.events[MAX_EVENTS - 1].time), (MAX_EVENTS, 2000));
    }
}
