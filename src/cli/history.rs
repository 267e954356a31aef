//! `fabric-check history`: prints this node's journal of confirmed faults.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use fabric_check_core::warden::journal::{Event, Journal, JournalEvent, PortSnapshot};
use fabric_check_core::wording::{or_dash, printable};

use super::output::{BAD_INPUT, table};
use crate::sys::node::state::StateFolder;
use crate::sys::os::log::tell_user;
use crate::sys::output::{print, to_json};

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

/// An event without evidence, such as a resume, has no details.
fn details(event: &Event) -> String {
    let Some(evidence) = &event.entry.evidence else { return String::new() };
    let text = format!(
        "evidence: {}\nduring the check of job {} by uid {}:\n{}",
        printable(evidence),
        event.job,
        event.user,
        table(["PORT", "STATE", "PACKETS IN", "LINK DROPS"], event.ports.iter().map(port_row).collect())
    );
    text.lines().filter(|line| !line.is_empty()).flat_map(|line| ["    ", line, "\n"]).collect()
}

fn describe(journal: &Journal, all_details: bool) -> String {
    if journal.events.is_empty() {
        return "no fault has been confirmed on this node\n".into();
    }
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
    let journal = match StateFolder::of_this_node().journal() {
        Ok(journal) => journal,
        Err(error) => {
            tell_user([format!("{error:#}")]);
            return BAD_INPUT.into();
        }
    };
    print(&if arguments.json { to_json(&journal) } else { describe(&journal, arguments.all) });
    ExitCode::SUCCESS
}
