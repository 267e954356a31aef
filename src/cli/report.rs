//! `fabric-check report`: draws saved reports, in the terminal or as a web page.

use std::env;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::anyhow;
use fabric_check_core::report::map::{html, terminal};
use fabric_check_core::report::{Report, Source};
use fabric_check_core::wording::bytes;

use super::output::BAD_INPUT;
use crate::sys::os::files::read_file_or_pipe;
use crate::sys::os::log::tell_user;
use crate::sys::output::{MAX_REPORT_BYTES, print};

#[derive(clap::Args)]
pub struct Arguments {
    /// The JSON of --fabric-check-report, `run --json` or `survey --reports`
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one self-contained web page
    #[arg(long)]
    html: bool,
}

fn wants_colour() -> bool {
    let no_color = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    io::stdout().is_terminal() && !no_color && env::var("TERM").is_ok_and(|term| term != "dumb")
}

#[derive(Default)]
struct Files {
    /// Each report has the name of its file.
    reports: Vec<(String, Report)>,
    /// The name of each other file, with what is wrong with it.
    unread: Vec<String>,
}

fn read(paths: &[PathBuf]) -> Files {
    let mut files = Files::default();
    let mut room = MAX_REPORT_BYTES;
    for path in paths {
        let name = path.display().to_string();
        let report = match read_file_or_pipe(path, room) {
            Ok(json) => Report::parse(&json).inspect(|_| room -= json.len() as u64),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                let limit = bytes(MAX_REPORT_BYTES);
                Err(anyhow!("with it, the files take more than {limit}; name fewer, and only reports"))
            }
            Err(error) => Err(error.into()),
        };
        match report {
            Ok(report) => files.reports.push((name, report)),
            Err(error) => files.unread.push(format!("{name}: {error:#}")),
        }
    }
    files
}

/// A file that is no report does not keep the others from being drawn.
pub fn main(arguments: &Arguments) -> ExitCode {
    let Files { reports, unread } = read(&arguments.files);
    let sources: Vec<_> = reports.iter().map(|(file, report)| Source { file, report }).collect();
    match (&sources[..], arguments.files.len(), arguments.html) {
        ([], ..) => {}
        ([only], 1, true) => print(&html::page(only.report)),
        ([only], 1, false) => print(&terminal::draw(only.report, wants_colour())),
        (_, _, true) => print(&html::page_of_several(&sources, &unread)),
        (_, _, false) => print(&terminal::draw_several(&sources, wants_colour())),
    }
    tell_user(&unread);
    if unread.is_empty() { ExitCode::SUCCESS } else { BAD_INPUT.into() }
}
