//! The tasks that `recheck` launches as root, with no allocation.

use std::process::ExitCode;

use fabric_check_core::warden::journal::{Event, JournalEntry};

use super::output::CANNOT_WRITE;
use super::run;
use crate::sys::node::state::State;
use crate::sys::os::clock::unix_time;
use crate::sys::os::log::tell_user;
use crate::sys::os::memlock;
use crate::sys::slurm::confinement::take_whole_node;

/// Slurm gives such a task one CPU and no GPU.
pub fn main(arguments: &run::Arguments) -> ExitCode {
    take_whole_node();
    // As a warden does. The check reports a limit that is still too low.
    let _ = memlock::raise();
    run::on_whole_node(arguments)
}

#[derive(clap::Args)]
pub struct Resume {
    witnesses: String,
}

pub fn note_resume(Resume { witnesses }: &Resume) -> ExitCode {
    let deed = JournalEntry::of_a_resume(witnesses);
    let event = Event { time: unix_time(), job: 0, step: 0, user: 0, entry: deed, ports: Vec::new() };
    let noted = State::of_this_node().add_to_journal(vec![event]);
    noted
        .inspect_err(|error| tell_user([format!("{error:#}")]))
        .map_or(CANNOT_WRITE.into(), |()| ExitCode::SUCCESS)
}
