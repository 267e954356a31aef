//! The command line. The hidden commands are the processes that the plugin and the program start for themselves.

mod config;
mod config_names;
mod doctor;
mod explain;
mod generate;
mod history;
mod inspect;
mod man_pages;
mod output;
mod recheck;
mod report;
mod retest;
mod run;
mod selftest;
mod standalone;
mod survey;

use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand};
use fabric_check_contract::handoff::{CHECK_THEN_RUN, REFUSED};
use fabric_check_contract::suggest;

use self::output::{exit_code, unless_output_is_lost};
use crate::process::{
    examine_image, launcher, look, note_job, probe, query_library, warden, worker, wrappers,
};
use crate::sys::os::{files, log, memory};

/// Test the RDMA network of a Slurm job before it starts, as in: srun --fabric-check ./app
#[derive(Parser)]
#[command(name = "fabric-check", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check the rails without the plugin: under srun or mpirun, or alone by loopback. Never drains.
    ///
    /// Exits 0 on a pass or a warning, 69 on a failure, 75 if inconclusive, 78 on a bad configuration.
    Run(run::Arguments),
    /// Check this node's ports, GPUs, drivers and settings. Sends no traffic.
    ///
    /// Exits 0 on a pass or a warning, 69 on a failure, 73 if it cannot write, 75 if inconclusive, 78 on a bad configuration.
    Inspect(inspect::Arguments),
    /// Check the software that a command would get, without running it.
    ///
    /// Exits 0 on a pass or a warning, 69 if the command is certain to fail, 75 if inconclusive, 78 on a bad configuration.
    Doctor(doctor::Arguments),
    /// Say what a finding or a drain reason means, and what to do about it.
    ///
    /// Exits 0, or 2 if it does not know the code or the reason.
    Explain(explain::Arguments),
    /// Draw saved reports as one map of nodes, rails and leaf switches.
    ///
    /// Exits 0, or 65 if a file is not a report.
    Report(report::Arguments),
    /// Check that this node is set up: the plugin, PMIx, MUNGE, the account, the right to drain.
    ///
    /// Exits 0 if it is, 69 if not, 75 if a check was skipped. Some checks need root.
    Selftest(selftest::Arguments),
    /// Show the faults that have been confirmed on this node, with the evidence behind a drain.
    ///
    /// Exits 0, or 65 if the journal cannot be read.
    History(history::Arguments),
    /// Test drained and annotated nodes. Resume those that pass, and clear their comments.
    ///
    /// Exits 0 if all have passed or had nothing to recheck, 69 if one stays drained or annotated, 75 if one
    /// could not be tested, 77 for any user but root.
    Recheck(recheck::Arguments),
    /// Run the full check on idle nodes, rank the suspects, and list the cables to replace. Faulty nodes may be drained.
    ///
    /// Exits 0 if all have passed, 69 if any has failed or a path is dead, 75 if any could not be checked.
    Survey(survey::Arguments),
    /// Validate the configuration file, or write a first one
    #[command(subcommand)]
    Config(config::Command),
    #[command(hide = true)]
    Launch(launcher::Arguments),
    #[command(hide = true)]
    Probe(probe::Arguments),
    #[command(hide = true)]
    Look,
    #[command(hide = true)]
    Examine(look::Arguments),
    #[command(hide = true)]
    ExamineImage(examine_image::Arguments),
    /// The task of the step that shows a refusal in sacct.
    #[command(hide = true)]
    ExitRefused,
    #[command(hide = true)]
    NoteJob(note_job::Arguments),
    #[command(hide = true, name = CHECK_THEN_RUN)]
    CheckThenRun(wrappers::CheckArguments),
    #[command(hide = true)]
    WithdrawThenRun(wrappers::WithdrawArguments),
    #[command(hide = true)]
    Warden(warden::Arguments),
    #[command(hide = true)]
    Worker,
    #[command(hide = true)]
    QueryLibrary(query_library::Arguments),
    #[command(hide = true)]
    Retest(retest::Arguments),
    #[command(hide = true)]
    NoteResume(retest::ResumeArguments),
    #[command(hide = true)]
    Generate(generate::Arguments),
}

/// Runs the program.
pub fn main() -> ExitCode {
    let command = Cli::try_parse().map(|cli| cli.command);
    // The application would inherit this from a wrapper.
    if !matches!(command, Ok(Command::CheckThenRun(_) | Command::WithdrawThenRun(_))) {
        files::survive_file_size_limit();
    }
    let command = command.unwrap_or_else(|error| with_nearest_command(error).exit());
    // These can share a job's memory limit. What they start inherits this, and none of them starts the application.
    if matches!(
        command,
        Command::Launch(_) | Command::Warden(_) | Command::Run(_) | Command::Doctor(_) | Command::Inspect(_)
    ) {
        memory::be_killed_first();
    } else if matches!(command, Command::Probe(_) | Command::Examine(_)) {
        files::lift_file_size_limit();
    }
    log::start_debug_log();
    unless_output_is_lost(match command {
        Command::Run(arguments) => run::main(&arguments),
        Command::Inspect(arguments) => inspect::main(&arguments),
        Command::Doctor(arguments) => doctor::main(&arguments),
        Command::Explain(arguments) => explain::main(&arguments),
        Command::Config(command) => config::main(&command),
        Command::Report(arguments) => report::main(&arguments),
        Command::Selftest(arguments) => selftest::main(&arguments),
        Command::History(arguments) => history::main(&arguments),
        Command::Recheck(arguments) => recheck::main(&arguments),
        Command::Survey(arguments) => survey::main(&arguments),
        Command::Retest(arguments) => retest::main(&arguments),
        Command::NoteResume(arguments) => retest::note_resume(&arguments),
        Command::Generate(arguments) => generate::main(&arguments, &Cli::command()),
        Command::Launch(arguments) => return always_succeed(|| launcher::main(&arguments)),
        Command::Probe(arguments) => return exit_code(probe::main(&arguments)),
        Command::Examine(arguments) => return exit_code(look::examine(&arguments)),
        Command::ExamineImage(arguments) => return always_succeed(|| examine_image::main(&arguments)),
        Command::ExitRefused => return REFUSED.into(),
        Command::NoteJob(arguments) => return always_succeed(|| note_job::main(&arguments)),
        Command::CheckThenRun(arguments) => return wrappers::check_then_run(&arguments),
        Command::WithdrawThenRun(arguments) => return wrappers::withdraw_then_run(&arguments),
        Command::Look => return always_succeed(look::main),
        Command::Warden(arguments) => return always_succeed(|| warden::main(arguments)),
        Command::Worker => return always_succeed(worker::main),
        Command::QueryLibrary(arguments) => return always_succeed(|| query_library::main(&arguments)),
    })
}

/// These processes report through their own messages.
fn always_succeed(process: impl FnOnce()) -> ExitCode {
    process();
    ExitCode::SUCCESS
}

/// clap's own suggestions miss slips in short words, and include the hidden commands.
fn with_nearest_command(mut error: clap::Error) -> clap::Error {
    let Some(typed) = error.get(ContextKind::InvalidSubcommand).map(ToString::to_string) else {
        return error;
    };
    let top = Cli::command();
    let level =
        std::env::args_os().skip(1).fold(&top, |level, word| level.find_subcommand(word).unwrap_or(level));
    let valid: Vec<_> = level
        .get_subcommands()
        .filter(|command| !command.is_hide_set())
        .map(clap::Command::get_name)
        .collect();
    if let Some(nearest) = suggest::nearest(&typed, &valid) {
        error.insert(ContextKind::SuggestedSubcommand, ContextValue::String(nearest.into()));
    }
    error
}
