//! Starting a child from inside srun or slurmstepd, which are threaded and block signals.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use fabric_check_contract::site::Site;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A child that is stuck in a driver may never die, so the wait after SIGKILL is short.
const TIME_TO_DIE: Duration = Duration::from_millis(200);

/// `subcommand` is one of the program's hidden commands.
pub fn command(site: &Site, subcommand: &str, job: u32) -> Command {
    let mut command = Command::new(&site.program);
    command.args([subcommand, &format!("--job={job}")]).args(config_arguments(site));
    command
}

pub fn config_arguments(site: &Site) -> impl Iterator<Item = OsString> {
    site.config.iter().flat_map(|path| ["--config".into(), path.into()])
}

/// slurmstepd is PREFIX/sbin/slurmstepd, and the commands of its release are in PREFIX/bin.
pub fn command_of_slurmstepd(name: &str) -> io::Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).ok_or(io::ErrorKind::NotFound)?.join("bin").join(name))
}

/// The child starts with no signal blocked, and gets SIGTERM if its parent dies.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    // SAFETY: these are plain system calls, and so are allowed between fork and exec. No handler is installed.
    unsafe {
        command.pre_exec(|| {
            for inherited in [Signal::SIGCHLD, Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT] {
                signal(inherited, SigHandler::SigDfl)?;
            }
            SigSet::empty().thread_set_mask()?;
            Ok(prctl::set_pdeathsig(Signal::SIGTERM)?)
        })
    };
    command.spawn()
}

/// slurmstepd reaps every child by itself, so an error from `try_wait` means that the child has ended.
pub fn wait_or_kill(child: &mut Child, deadline: Instant) {
    while let Ok(None) = child.try_wait() {
        if Instant::now() > deadline + TIME_TO_DIE {
            return;
        } else if Instant::now() > deadline {
            let _ = child.kill();
        }
        thread::sleep(POLL_INTERVAL);
    }
}
