//! Where words go: the user's terminal, the debug log, and syslog.

use std::ffi::CString;
use std::io::{self, Write};

use nix::sys::termios::{OutputFlags, tcgetattr};
use tracing::level_filters::LevelFilter;

use crate::pure::text::printable;
use crate::settings::handoff::PREFIX;

/// `FABRIC_CHECK_LOG=debug` shows each step of a check on standard error.
pub fn start_debug_log() {
    let level = std::env::var("FABRIC_CHECK_LOG").ok().and_then(|level| level.parse::<LevelFilter>().ok());
    if let Some(level) = level {
        tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(io::stderr).init();
    }
}

pub fn tell_user(lines: impl IntoIterator<Item = impl AsRef<str>>) {
    // `srun --pty` has already made the terminal raw.
    let raw = tcgetattr(io::stderr()).is_ok_and(|mode| !mode.output_flags.contains(OutputFlags::OPOST));
    let end = if raw { "\r\n" } else { "\n" };
    let text: String =
        lines.into_iter().map(|line| format!("{PREFIX} {}{end}", printable(line.as_ref()))).collect();
    // A closed standard error must not change the verdict.
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn syslog(message: &str) {
    let message = CString::new(printable(message)).unwrap_or_default();
    // SAFETY: both strings end in NUL, and the format takes exactly one string.
    unsafe { libc::syslog(libc::LOG_DAEMON | libc::LOG_WARNING, c"%s".as_ptr(), message.as_ptr()) };
}
