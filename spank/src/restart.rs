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

/// srun's command and variables as the user gave them, before srun changed any.
pub struct Restart(Command);

impl Restart {
    /// Gives `None` if srun may have made the job itself, since the job then ends with it.
    pub fn of_this_srun() -> Option<Self> {
        let (words, variables) = (fs::read("/proc/self/cmdline").ok()?, fs::read("/proc/self/environ").ok()?);
        let is_job_id = |variable: &[u8]| variable.starts_with(b"SLURM_JOB_ID=");
        if !strings(&variables).any(is_job_id) && !strings(&words).any(|word| word.starts_with(b"--jobid")) {
            return None;
        }
        let mut words = strings(&words).map(OsStr::from_bytes);
        let mut command = Command::new(env::current_exe().ok()?);
        command.arg0(words.next()?).args(words).env_clear();
        for variable in strings(&variables) {
            let mut halves = variable.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            command.envs(halves.next().zip(halves.next()));
        }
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
            tell_user(&format!("cannot start srun again, job not started: {}", command.exec()));
        });
        Ok(())
    }
}

/// Splits a list in which each string ends in NUL.
fn strings(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.strip_suffix(b"\0").unwrap_or(list).split(|&byte| byte == 0)
}
