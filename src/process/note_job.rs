//! The process that notes a refusal on a job. The plugin starts it as root. Only the note comes from the job's user.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use fabric_check_contract::budget::Budget;

use crate::sys::os::files::trusted_config;
use crate::sys::os::log;
use crate::sys::os::process::close_inherited_descriptors;
use crate::sys::slurm::job_note::add_note;
use crate::sys::slurm::scontrol::Scontrol;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    job: u32,
    #[arg(long)]
    note: String,
    #[arg(long)]
    scontrol: PathBuf,
    #[arg(long)]
    config: Option<PathBuf>,
}

pub fn main(arguments: &Arguments) {
    close_inherited_descriptors();
    if let Err(error) = note_job(arguments) {
        log::syslog(&format!("cannot note the refusal on job {}: {error:#}", arguments.job));
    }
}

fn note_job(Arguments { job, note, scontrol, config }: &Arguments) -> Result<()> {
    let deadline = Instant::now() + Budget::NOTE_TIMEOUT;
    let configured = trusted_config(config.as_deref()).ok().and_then(|config| config.warden.scontrol);
    let scontrol = Scontrol { path: configured.unwrap_or(scontrol.clone()), deadline };
    add_note(&scontrol, *job, serde_json::from_str(note)?)
}
