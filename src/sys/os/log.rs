//! Where words go: the user's terminal, the debug log, and syslog.

use std::ffi::CString;
use std::io::{self, IsTerminal, Write};

use fabric_check_contract::handoff::PREFIX;
use fabric_check_core::wording::printable;
use nix::sys::termios::{OutputFlags, tcgetattr};
use tracing::level_filters::LevelFilter;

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

/// A line on the user's terminal that is redrawn in place, and wiped at the end. A file gets none of it.
pub struct Progress {
    wanted: bool,
    shown: bool,
}

impl Progress {
    pub fn new(wanted: bool) -> Self {
        let can_redraw =
            io::stderr().is_terminal() && std::env::var("TERM").ok().is_none_or(|it| it != "dumb");
        Self { wanted: wanted && can_redraw, shown: false }
    }

    pub fn show(&mut self, doing: &str) {
        if self.wanted {
            self.shown = true;
            Self::redraw(&format!("{PREFIX} {}", printable(doing)));
        }
    }

    fn redraw(line: &str) {
        let _ = io::stderr().write_all(format!("\r\x1b[K{line}").as_bytes());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            Self::redraw("");
        }
    }
}

pub fn syslog(message: &str) {
    let message = CString::new(printable(message)).unwrap_or_default();
    // SAFETY: both strings end in NUL, and the format takes exactly one string.
    unsafe { libc::syslog(libc::LOG_DAEMON | libc::LOG_WARNING, c"%s".as_ptr(), message.as_ptr()) };
}
