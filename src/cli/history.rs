//! `fabric-check history`: prints this node's journal of confirmed faults.

use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use fabric_check_contract::budget::Budget;
use fabric_check_core::warden::drain_reason::is_ours;
use fabric_check_core::warden::journal::{Event, Journal, JournalEvent, PortSnapshot};
use fabric_check_core::wording::{natural_order, or_dash, printable};

use super::output::{BAD_INPUT, table};
use crate::sys::node::identity::node_name;
use crate::sys::node::state::StateFolder;
use crate::sys::os::log::tell_user;
use crate::sys::output::{print, to_json};
use crate::sys::slurm::scontrol::Scontrol;

#[derive(clap::Args)]
pub struct Arguments {
    /// Show the evidence of every event, and not only of the latest drain
    #[arg(long)]
    all: bool,
    /// Print the journal as JSON
    #[arg(long)]
    json: bool,
}

/// The last second of the year 9999. humantime cannot print a later time.
const MAX_UNIX_TIME: u64 = 253_402_300_799;

fn summary(event: &Event) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(event.time.min(MAX_UNIX_TIME));
    printable(&format!("{} {}", humantime::format_rfc3339_seconds(time), event.entry.line())) + "\n"
}

fn port_row(port: &PortSnapshot) -> [String; 4] {
    [
        format!("{}:{}", port.device, port.port),
        port.state.clone(),
        or_dash(port.packets),
        or_dash(port.link_drops),
    ]
}

/// The cable's age is the one that it had at the event.
fn link_line(Event { entry, time, .. }: &Event) -> String {
    let identity = entry.identity.as_ref().map(ToString::to_string);
    let parts: Vec<_> =
        identity.into_iter().chain(entry.cable.as_ref().map(|cable| cable.describe(*time))).collect();
    if parts.is_empty() { String::new() } else { format!("link: {}", parts.join("; ")) }
}

/// An event without evidence, such as a resume, has no details.
fn details(event: &Event) -> String {
    let Some(evidence) = &event.entry.evidence else { return String::new() };
    let mut ports: Vec<_> = event.ports.iter().collect();
    ports.sort_by_key(|port| (natural_order(&port.device), port.port));
    let text = format!(
        "evidence: {}\n{}\nduring the check of job {} by uid {}:\n{}",
        printable(evidence),
        printable(&link_line(event)),
        event.job,
        event.user,
        table(["PORT", "STATE", "PACKETS IN", "LINK DROPS"], ports.into_iter().map(port_row).collect())
    );
    text.lines().filter(|line| !line.is_empty()).flat_map(|line| ["    ", line, "\n"]).collect()
}

/// Slurm's reason, if we have drained the node and the journal does not show it. A full disk and a reboot lead to that.
fn unrecorded_drain(journal: &Journal) -> Option<String> {
    let mut actions = journal.events.iter().map(|event| event.entry.action);
    let latest = actions.rfind(|action| matches!(action, JournalEvent::Drained | JournalEvent::Resumed));
    let deadline = Instant::now() + Budget::default().controller_call_timeout();
    if latest == Some(JournalEvent::Drained) {
        return None;
    }
    Scontrol { path: "scontrol".into(), deadline }.reason_of(&node_name()).filter(|reason| is_ours(reason))
}

fn describe(journal: &Journal, all_details: bool) -> String {
    let latest_drain = journal.events.iter().rposition(|event| event.entry.action == JournalEvent::Drained);
    let mut text = String::new();
    for (index, event) in journal.events.iter().enumerate() {
        text += &summary(event);
        if all_details || Some(index) == latest_drain {
            text += &details(event);
        }
    }
    text
}

pub fn main(arguments: &Arguments) -> ExitCode {
    let state = StateFolder::of_this_node();
    let journal = match state.journal() {
        Ok(journal) => journal,
        Err(error) => {
            tell_user([format!("{error:#}")]);
            return BAD_INPUT.into();
        }
    };
    let unrecorded = unrecorded_drain(&journal);
    if arguments.json {
        print(&to_json(&journal));
    } else if journal.events.is_empty() && unrecorded.is_none() {
        print("no fault has been confirmed on this node\n");
    } else {
        print(&describe(&journal, arguments.all));
    }
    if let Some(reason) = unrecorded {
        tell_user([format!("the journal has missed this drain, as it does on a full disk: {reason}")]);
    }
    if let Some(path) = state.path().shared_journal() {
        tell_user([format!(
            "{} is left out, since other nodes may have written it too; delete it once you no longer need it",
            path.display()
        )]);
    }
    ExitCode::SUCCESS
}

#[cfg(test)]
mod tests {
    use fabric_check_core::warden::journal::JournalEntry;

    use super::*;

    #[test]
    fn ports_are_listed_by_their_numbers() {
        let port = |device: &str| PortSnapshot {
            device: device.into(),
            port: 1,
            state: String::new(),
            packets: None,
            link_drops: None,
        };
        let entry = JournalEntry { evidence: Some("dead".into()), ..JournalEntry::comment_cleared() };
        let ports = ["mlx5_10", "mlx5_2", "efa_3"].map(port).into();
        let text = details(&Event { time: 0, job: 1, step: 0, user: 0, entry, ports });
        let listed: Vec<_> = text.split_whitespace().filter(|word| word.ends_with(":1")).collect();
        assert_eq!(listed, ["efa_3:1", "mlx5_2:1", "mlx5_10:1"]);
    }
}
