//! The tasks that `recheck` launches as root, with no allocation.

use std::process::ExitCode;

use fabric_check_core::warden::journal::{Event, JournalEntry};

use super::output::CANNOT_WRITE;
use super::run;
use crate::sys::node::state::StateFolder;
use crate::sys::os::clock::unix_time;
use crate::sys::os::log::tell_user;
use crate::sys::os::memlock;
use crate::sys::slurm::confinement::leave_step_limits;

pub fn main(arguments: &run::Arguments) -> ExitCode {
    // Slurm gives a task without an allocation one CPU and no GPU.
    leave_step_limits();
    // The check itself reports a limit that is still too low.
    let _ = memlock::raise();
    run::on_whole_node(arguments)
}

#[derive(clap::Args)]
pub struct ResumeArguments {
    witnesses: String,
}

/// Adds the resume to this node's journal.
pub fn note_resume(ResumeArguments { witnesses }: &ResumeArguments) -> ExitCode {
    let entry = JournalEntry::resumed(witnesses);
    let event = Event { time: unix_time(), job: 0, step: 0, user: 0, entry, ports: Vec::new() };
    if let Err(error) = StateFolder::of_this_node().add_to_journal(vec![event]) {
        tell_user([format!("{error:#}")]);
        return CANNOT_WRITE.into();
    }
    ExitCode::SUCCESS
}
