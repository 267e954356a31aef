//! A node's `journal.json`: the faults that its wardens have confirmed, and what they did about each.

use serde::{Deserialize, Serialize};

use crate::model::cable::{Cable, PortCable, PortIdentity};
use crate::model::drain::{ConfirmedFault, DrainOutcome};
use crate::wording::printable;

/// A new [`Action`] needs a new number, or an earlier version would take the file for damaged.
pub const SCHEMA: u32 = 1;
const MAX_EVENTS: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub schema: u32,
    /// The oldest event comes first.
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The Unix time, in seconds.
    pub time: u64,
    pub job: u32,
    pub step: u32,
    pub user: u32,
    #[serde(flatten)]
    pub entry: JournalEntry,
    pub ports: Vec<PortSnapshot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalEntry {
    pub action: JournalEvent,
    /// For a fault, this is the drain reason, whether or not Slurm was given it.
    pub reason: String,
    /// The evidence is kept whole here, since the reason may cut it short.
    pub evidence: Option<String>,
    /// Why the node was not drained.
    #[serde(rename = "restraint")]
    pub blocker: Option<String>,
    /// The port's addresses and its recorded cable, for a fault of its link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<PortIdentity>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cable: Option<Cable>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum JournalEvent {
    Drained,
    Annotated,
    /// A fault was confirmed, and nothing was written to Slurm.
    Noted,
    /// The node's comment was removed.
    Cleared,
    Resumed,
}

/// A port at the time of an event. Each count runs from the start of the check, and is `None` if the port
/// has no such counter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PortSnapshot {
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
    /// Users can cause any number of events other than drains, so the oldest of those is dropped first.
    pub fn add(&mut self, event: Event) {
        self.events.push(event);
        while self.events.len() > MAX_EVENTS {
            // The newer half is always kept, or a journal full of drains would drop each new event.
            let older_half = &self.events[..MAX_EVENTS / 2];
            let expendable = older_half.iter().position(|event| event.entry.action != JournalEvent::Drained);
            self.events.remove(expendable.unwrap_or(0));
        }
    }

    pub fn latest(&self, action: JournalEvent) -> Option<&Event> {
        self.events.iter().rfind(|event| event.entry.action == action)
    }

    /// Whether the node is still drained, as far as it knows. A person may have resumed it with scontrol.
    pub fn shows_a_drain(&self) -> bool {
        self.is_later(JournalEvent::Drained, JournalEvent::Resumed)
    }

    pub fn shows_a_comment(&self) -> bool {
        self.is_later(JournalEvent::Annotated, JournalEvent::Cleared)
    }

    fn is_later(&self, action: JournalEvent, other: JournalEvent) -> bool {
        let position = |action| self.events.iter().rposition(|event| event.entry.action == action);
        position(action) > position(other)
    }
}

impl JournalEvent {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl JournalEntry {
    pub fn of_fault(fault: &ConfirmedFault, port: PortCable, reason: String, outcome: &DrainOutcome) -> Self {
        let (action, blocker) = match outcome {
            DrainOutcome::Drained => (JournalEvent::Drained, None),
            DrainOutcome::Annotated(why) => (JournalEvent::Annotated, Some(why.as_str())),
            DrainOutcome::NotDrained(why) | DrainOutcome::Unconfirmed(why) => {
                (JournalEvent::Noted, Some(why.as_str()))
            }
            DrainOutcome::AlreadyDrained | DrainOutcome::NotReproduced => {
                (JournalEvent::Noted, Some("it was drained already"))
            }
        };
        Self {
            action,
            reason,
            evidence: Some(printable(&fault.evidence)),
            blocker: blocker.map(printable),
            identity: port.identity,
            cable: port.cable,
        }
    }

    fn without_evidence(action: JournalEvent, reason: &str) -> Self {
        Self { action, reason: printable(reason), evidence: None, blocker: None, identity: None, cable: None }
    }

    pub fn comment_cleared() -> Self {
        Self::without_evidence(JournalEvent::Cleared, "its comment is removed, since the rail has passed")
    }

    pub fn comment_found_gone() -> Self {
        Self::without_evidence(JournalEvent::Cleared, "its comment was removed from elsewhere")
    }

    pub fn resumed(witnesses: &str) -> Self {
        Self::without_evidence(JournalEvent::Resumed, &format!("it has passed a recheck with {witnesses}"))
    }

    /// For a drain whose warden did not live to record it.
    pub fn found_drained(reason: String) -> Self {
        Self::without_evidence(JournalEvent::Drained, &reason)
    }

    pub fn found_resumed() -> Self {
        Self::without_evidence(JournalEvent::Resumed, "it was resumed from elsewhere")
    }

    /// A remark that changes nothing in Slurm.
    pub fn remark(text: &str) -> Self {
        Self::without_evidence(JournalEvent::Noted, text)
    }

    /// The entry as syslog and `fabric-check history` show it.
    pub fn line(&self) -> String {
        let blocker = self.blocker.as_ref().map(|why| format!("; not drained: {why}"));
        format!("{}: {}{}", self.action.name(), self.reason, blocker.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(time: u64, action: JournalEvent) -> Event {
        let entry = JournalEntry { action, ..JournalEntry::comment_cleared() };
        Event { time, job: 1, step: 0, user: 0, entry, ports: Vec::new() }
    }

    #[test]
    fn a_flood_of_events_drops_no_drain_and_drains_do_not_crowd_out_a_new_event() {
        let mut journal = Journal::default();
        for time in 0..1000 {
            journal.add(event(time, if time == 3 { JournalEvent::Drained } else { JournalEvent::Noted }));
        }
        assert_eq!(
            (journal.events.len(), journal.events[0].time, journal.events[1].time),
            (MAX_EVENTS, 3, 801)
        );
        for time in 1000..2000 {
            journal.add(event(time, JournalEvent::Drained));
        }
        journal.add(event(2000, JournalEvent::Cleared));
        assert_eq!((journal.events.len(), journal.events[MAX_EVENTS - 1].time), (MAX_EVENTS, 2000));
    }

    #[test]
    fn the_blocker_is_stored_under_its_documented_name() {
        let entry = JournalEntry { blocker: Some("why".into()), ..JournalEntry::comment_cleared() };
        assert_eq!(serde_json::to_value(entry).unwrap()["restraint"], "why");
    }
}
