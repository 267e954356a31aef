//! Standard output, and report files.

use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use fabric_check_core::report::Report;
use nix::unistd::{User, getuid};
use serde::Serialize;

use super::os::clock::with_timeout;
use super::os::{files, log};

/// The reports that one command reads may take this much in all. That of 4,096 nodes takes under a tenth of it.
pub const MAX_REPORT_BYTES: u64 = 1 << 30;
/// A user's name may come from a directory server, and the application waits for the report.
const USER_NAME_TIMEOUT: Duration = Duration::from_millis(500);

/// The first failure of [`print`], as on a full disk.
static LOST_OUTPUT: OnceLock<io::Error> = OnceLock::new();

/// Unlike `print!`, this does not panic. A reader that has gone, such as `head`, is no failure.
pub fn print(text: &str) {
    let mut out = io::stdout().lock();
    if let Err(error) = out.write_all(text.as_bytes()).and_then(|()| out.flush())
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        let _ = LOST_OUTPUT.set(error);
    }
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).unwrap_or_default() + "\n"
}

/// The name of this process's user, or its number if no name is found in time.
pub fn user_name() -> String {
    let uid = getuid();
    let user = with_timeout(USER_NAME_TIMEOUT, move || User::from_uid(uid).ok().flatten()).flatten();
    user.map_or_else(|| uid.to_string(), |user| user.name)
}

/// A report that cannot be written changes no verdict.
pub fn save_report(report: &Report, path: &Path) {
    if let Err(error) = files::replace(path, to_json(report).as_bytes()) {
        log::tell_user([format!(
            "cannot write the report to {}: {error}; name a file that you can write",
            path.display()
        )]);
    }
}

pub fn read_report(path: &Path) -> Result<Report> {
    let read = || Report::parse(&files::read_file_or_pipe(path, MAX_REPORT_BYTES)?);
    read().with_context(|| path.display().to_string())
}

pub fn lost_output() -> Option<&'static io::Error> {
    LOST_OUTPUT.get()
}
