//! Starting srun again, for a step whose credential has expired while its job was suspended.
//!
//! Slurm issues a credential only with a new step, and only a launch ends the old one. So srun first fails to launch
//! its step, and is then replaced by the same command.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::{env, io};

use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::termios::{SetArg, Termios, tcgetattr, tcsetattr};
use nix::unistd::{dup2_stderr, dup2_stdin};

use crate::ending::at_exit;
use crate::message::tell_user;
use crate::slurm::name_and_value;

/// What srun changes for itself, and a second srun would take for the user's choice.
struct AtStart {
    open_files: nix::Result<(rlim_t, rlim_t)>,
    terminal: nix::Result<Termios>,
}

static AT_START: Mutex<Option<AtStart>> = Mutex::new(None);

/// This must be called as srun starts.
pub fn remember_start() {
    let at_start =
        AtStart { open_files: getrlimit(Resource::RLIMIT_NOFILE), terminal: tcgetattr(io::stdin()) };
    *AT_START.lock().unwrap_or_else(PoisonError::into_inner) = Some(at_start);
}

/// Whether srun was started outside any job, and so has made one that ends with it. By now it has set the job's variables
/// for itself, so this reads those with which it was started.
pub fn has_made_its_job() -> bool {
    let has = |file, start: &[u8]| {
        fs::read(file).is_ok_and(|list| strings(&list).any(|text| text.starts_with(start)))
    };
    !has("/proc/self/environ", b"SLURM_JOB_ID=") && !has("/proc/self/cmdline", b"--jobid")
}

/// srun's command and variables as the user gave them, before srun changed any.
pub struct Restart(Command);

impl Restart {
    /// Gives `None` if srun may have made the job itself, since the job then ends with it.
    pub fn of_this_srun() -> Option<Self> {
        if has_made_its_job() {
            return None;
        }
        let (words, variables) = (fs::read("/proc/self/cmdline").ok()?, fs::read("/proc/self/environ").ok()?);
        let mut words = strings(&words).map(OsStr::from_bytes);
        let mut command = Command::new(env::current_exe().ok()?);
        command
            .arg0(words.next()?)
            .args(words)
            .env_clear()
            .envs(strings(&variables).filter_map(name_and_value));
        Some(Self(command))
    }

    /// Until then srun has no input and no error output. It would use up the application's input as its launch fails,
    /// and would print errors that no longer matter.
    pub fn when_srun_exits(mut self) -> io::Result<()> {
        let Self(command) = &mut self;
        command.stdin(io::stdin().as_fd().try_clone_to_owned()?);
        command.stdout(io::stdout().as_fd().try_clone_to_owned()?);
        command.stderr(io::stderr().as_fd().try_clone_to_owned()?);
        let terminal = io::stdin().as_fd().try_clone_to_owned()?;
        let nothing = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&nothing).and_then(|()| dup2_stderr(&nothing))?;
        at_exit(move |_| {
            if let Some(at_start) = AT_START.lock().unwrap_or_else(PoisonError::into_inner).take() {
                let _ = at_start
                    .open_files
                    .and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft, hard));
                let _ = at_start.terminal.and_then(|mode| tcsetattr(terminal, SetArg::TCSANOW, &mode));
            }
            let _ = SigSet::empty().thread_set_mask();
            let Self(mut command) = self;
            tell_user(&format!("cannot start srun again, step not started: {}", command.exec()));
        });
        Ok(())
    }
}

/// Splits a list in which each string ends in NUL.
fn strings(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.strip_suffix(b"\0").unwrap_or(list).split(|&byte| byte == 0)
}
