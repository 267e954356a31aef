//! The tasks that `recheck` launches as root.

use std::process::{self, ExitCode};
use std::{fs, io, thread};

use anyhow::Result;
use fabric_check_contract::config::{GpuDirect, Speed};
use fabric_check_core::warden::journal::{Event, JournalEntry, JournalEvent};

use super::output::{CANNOT_WRITE, INCONCLUSIVE};
use super::run;
use crate::sys::node::identity::node_name;
use crate::sys::node::state::StateFolder;
use crate::sys::os::clock::unix_time;
use crate::sys::os::log::tell_user;
use crate::sys::os::memlock;
use crate::sys::slurm::confinement::leave_step_limits;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[command(flatten)]
    run: run::Arguments,
    /// These nodes' GPUs may be someone else's.
    #[arg(long, value_delimiter = ',')]
    host_memory_only: Vec<String>,
    /// Jobs are running, so no rail is measured for its speed.
    #[arg(long)]
    beside_jobs: bool,
}

pub fn main(arguments: &Arguments) -> ExitCode {
    // Slurm gives a task without an allocation one CPU and no GPU.
    leave_step_limits();
    // Slurm cannot signal such a task either, so `recheck` ends it by closing its input.
    let _ = thread::Builder::new().spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(INCONCLUSIVE.into())
    });
    // The check itself reports a limit that is still too low.
    let _ = memlock::raise();
    if arguments.beside_jobs {
        // If memory runs out, this task must go, and not a job's.
        let _ = fs::write("/proc/self/oom_score_adj", "1000");
    }
    run::on_whole_node(&arguments.run, |config| {
        if arguments.host_memory_only.contains(&node_name()) {
            config.gpu.direct = GpuDirect::None;
        }
        if arguments.beside_jobs {
            config.speed = Speed { fraction: 0.0, min_bandwidth: None, max_latency: None, ..config.speed };
        }
    })
}

/// What a recheck has changed in Slurm.
#[derive(clap::Args)]
pub struct ResumeArguments {
    /// The node was resumed after a pass with these nodes.
    pub witnesses: Option<String>,
    #[arg(long)]
    pub comment_cleared: bool,
}

impl ResumeArguments {
    pub fn journal_entries(&self) -> Vec<JournalEntry> {
        let resumed = self.witnesses.as_deref().map(JournalEntry::resumed);
        resumed.into_iter().chain(self.comment_cleared.then(JournalEntry::comment_cleared)).collect()
    }
}

/// Adds the entries to this node's journal, and takes a comment that is cleared out of its history.
pub fn record(entries: Vec<JournalEntry>) -> Result<()> {
    let state = StateFolder::of_this_node();
    let is_cleared = entries.iter().any(|entry| entry.action == JournalEvent::Cleared);
    let event = |entry| Event { time: unix_time(), job: 0, step: 0, user: 0, entry, ports: Vec::new() };
    state.add_to_journal(entries.into_iter().map(event).collect())?;
    if is_cleared { state.update_history(|history| history.annotation = None) } else { Ok(()) }
}

pub fn note_resume(arguments: &ResumeArguments) -> ExitCode {
    if let Err(error) = record(arguments.journal_entries()) {
        tell_user([format!("{error:#}")]);
        return CANNOT_WRITE.into();
    }
    ExitCode::SUCCESS
}
