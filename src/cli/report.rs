//! `fabric-check report`: a saved report as a picture.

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
    let is_declined = env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty());
    io::stdout().is_terminal() && !is_declined && env::var("TERM").is_ok_and(|it| it != "dumb")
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
