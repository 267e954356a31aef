//! `fabric-check history`: what wardens have confirmed on this node.

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use fabric_check_core::warden::journal::{Action, Event};
use fabric_check_core::wording::{or_dash, printable};

use super::output::{BAD_INPUT, table};
use crate::sys::node::state::State;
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

/// The last second that has a date of four digits.
const END_OF_TIME: u64 = 253_402_300_799;

fn describe(event: &Event, in_full: bool) -> String {
    let time = humantime::format_rfc3339_seconds(
        SystemTime::UNIX_EPOCH + Duration::from_secs(event.time.min(END_OF_TIME)),
    );
    let line = printable(&format!("{time} {}", event.entry.line())) + "\n";
    let Some(evidence) = event.entry.evidence.as_ref().filter(|_| in_full) else { return line };
    let ports = event.ports.iter();
    let ports = ports.map(|it| {
        [format!("{}:{}", it.device, it.port), it.state.clone(), or_dash(it.packets), or_dash(it.link_drops)]
    });
    let details = format!(
        "evidence: {}\nduring the check of job {} by uid {}:\n{}",
        printable(evidence),
        event.job,
        event.user,
        table(["PORT", "STATE", "PACKETS IN", "LINK DROPS"], ports.collect())
    );
    details.lines().filter(|it| !it.is_empty()).fold(line, |all, detail| format!("{all}    {detail}\n"))
}

pub fn main(arguments: &Arguments) -> ExitCode {
    let journal = match State::of_this_node().journal() {
        Ok(journal) => journal,
        Err(error) => {
            tell_user([format!("{error:#}")]);
            return BAD_INPUT.into();
        }
    };
    let drain = journal.events.iter().rposition(|event| event.entry.action == Action::Drained);
    let events = journal.events.iter().enumerate();
    print(&match (arguments.json, journal.events.is_empty()) {
        (true, _) => to_json(&journal),
        (false, true) => "no warden has confirmed a fault on this node\n".into(),
        (false, false) => {
            events.map(|(at, event)| describe(event, arguments.all || Some(at) == drain)).collect()
        }
    });
    ExitCode::SUCCESS
}
