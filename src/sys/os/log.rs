//! Where text goes: the user's terminal, the debug log, and syslog.

use std::ffi::CString;
use std::io::{self, IsTerminal, Write};
use std::{env, mem};

use fabric_check_contract::handoff::PREFIX;
use fabric_check_core::wording::printable;
use nix::sys::termios::{OutputFlags, tcgetattr};
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

/// `FABRIC_CHECK_LOG=debug` shows each step of a check on standard error.
pub fn start_debug_log() {
    let level = env::var("FABRIC_CHECK_LOG").ok().and_then(|level| level.parse::<LevelFilter>().ok());
    if let Some(level) = level {
        tracing_subscriber::fmt().with_max_level(level).with_target(false).with_writer(io::stderr).init();
    }
}

/// A warden has no terminal, so its log goes to syslog, which adds the time itself.
pub fn start_syslog() {
    let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    let _ = format.with_max_level(Level::INFO).with_writer(Syslog).try_init();
}

struct Syslog;

/// Collects one event, and sends it to syslog when it is dropped.
struct SyslogLine {
    priority: libc::c_int,
    text: Vec<u8>,
}

impl MakeWriter<'_> for Syslog {
    type Writer = SyslogLine;

    fn make_writer(&self) -> SyslogLine {
        SyslogLine { priority: libc::LOG_INFO, text: Vec::new() }
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> SyslogLine {
        let priority = if *event.level() <= Level::WARN { libc::LOG_WARNING } else { libc::LOG_INFO };
        SyslogLine { priority, text: Vec::new() }
    }
}

impl Write for SyslogLine {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.text.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for SyslogLine {
    fn drop(&mut self) {
        send_to_syslog(self.priority, String::from_utf8_lossy(&self.text).trim_end());
    }
}

/// Logs a warning from a process whose own log goes elsewhere.
pub fn syslog(message: &str) {
    send_to_syslog(libc::LOG_WARNING, message);
}

fn send_to_syslog(priority: libc::c_int, message: &str) {
    let message = CString::new(printable(message)).unwrap_or_default();
    // SAFETY: both strings end in NUL, and the format takes exactly one string.
    unsafe { libc::syslog(libc::LOG_DAEMON | priority, c"%s".as_ptr(), message.as_ptr()) };
}

pub fn tell_user(lines: impl IntoIterator<Item = impl AsRef<str>>) {
    // `srun --pty` has already made the terminal raw.
    let is_raw = tcgetattr(io::stderr()).is_ok_and(|mode| !mode.output_flags.contains(OutputFlags::OPOST));
    // A closed standard error must not change the verdict.
    let _ = io::stderr().write_all(user_text(lines, if is_raw { "\r\n" } else { "\n" }).as_bytes());
}

pub fn user_text(lines: impl IntoIterator<Item = impl AsRef<str>>, line_end: &str) -> String {
    lines.into_iter().map(|line| format!("{PREFIX} {}{line_end}", printable(line.as_ref()))).collect()
}

/// A line on the user's terminal that is redrawn in place. Nothing is written if standard error is a file.
#[derive(Default)]
pub struct Progress {
    is_shown: bool,
}

impl Progress {
    pub fn show(&mut self, text: &str) {
        if io::stderr().is_terminal() && env::var("TERM").ok().is_none_or(|terminal| terminal != "dumb") {
            self.is_shown = true;
            Self::redraw(&format!("{PREFIX} {}", printable(text)));
        }
    }

    pub fn wipe(&mut self) {
        if mem::take(&mut self.is_shown) {
            Self::redraw("");
        }
    }

    fn redraw(line: &str) {
        let _ = io::stderr().write_all(format!("\r\x1b[K{line}").as_bytes());
    }
}
