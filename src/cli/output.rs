//! The commands' tables and exit statuses. The statuses come from `sysexits.h`.

use std::io::Write;
use std::process::ExitCode;

pub use fabric_check_contract::handoff::INCONCLUSIVE;
use fabric_check_core::report::Verdict;
use fabric_check_core::wording::printable;
use tabwriter::TabWriter;

use crate::sys::os::log;
use crate::sys::output::lost_output;

/// clap exits with this status too.
pub const BAD_USAGE: u8 = 2;
pub const BAD_INPUT: u8 = 65;
pub const CANNOT_WRITE: u8 = 73;
pub const NOT_PERMITTED: u8 = 77;
pub const BAD_CONFIGURATION: u8 = 78;

pub fn exit_code(verdict: Verdict) -> ExitCode {
    verdict.exit_status().into()
}

/// A command whose output is cut short has not succeeded.
pub fn unless_output_is_lost(status: ExitCode) -> ExitCode {
    let Some(error) = lost_output() else { return status };
    log::tell_user([format!("the output is incomplete: {error}; send it elsewhere")]);
    if status == ExitCode::SUCCESS { CANNOT_WRITE.into() } else { status }
}

/// A table with no rows prints as nothing, without its headings.
pub fn table<const N: usize>(headings: [&str; N], rows: Vec<[String; N]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut writer = TabWriter::new(Vec::new());
    for row in [headings.map(String::from)].into_iter().chain(rows) {
        // Writing to memory cannot fail.
        let _ = writeln!(writer, "{}", row.map(|cell| printable(&cell)).join("\t"));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned() + "\n"
}
