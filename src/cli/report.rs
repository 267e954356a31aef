//! `fabric-check report`: draws a saved report, in the terminal or as a web page.

use std::env;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use fabric_check_core::report::map::{html, terminal};

use super::output::BAD_INPUT;
use crate::sys::os::log::tell_user;
use crate::sys::output::{print, read_report};

#[derive(clap::Args)]
pub struct Arguments {
    /// The JSON of --fabric-check-report, or of `run --json`
    file: PathBuf,
    /// Print one self-contained web page
    #[arg(long)]
    html: bool,
}

fn wants_colour() -> bool {
    let no_color = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    io::stdout().is_terminal() && !no_color && env::var("TERM").is_ok_and(|term| term != "dumb")
}

pub fn main(arguments: &Arguments) -> ExitCode {
    match read_report(&arguments.file) {
        Ok(report) if arguments.html => print(&html::page(&report)),
        Ok(report) => print(&terminal::draw(&report, wants_colour())),
        Err(error) => {
            tell_user([format!("{error:#}")]);
            return BAD_INPUT.into();
        }
    }
    ExitCode::SUCCESS
}
