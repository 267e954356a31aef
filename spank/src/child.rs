//! Starting a child from inside srun or slurmstepd, which are threaded and block signals.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{io, thread};

use fabric_check_contract::site::Site;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};

/// `part` is one of the program's hidden commands.
pub fn command(site: &Site, part: &str, job: u32, step: u32) -> Command {
    let mut command = Command::new(&site.program);
    command.args([part, &format!("--job={job}"), &format!("--step={step}")]);
    if let Some(config) = &site.config {
        command.arg("--config").arg(config);
    }
    command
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

/// Waits until the deadline, and then kills. slurmstepd reaps any child, so an error means that it has ended.
pub fn end(child: &mut Child, deadline: Instant) {
    while let Ok(None) = child.try_wait() {
        if Instant::now() > deadline + Duration::from_millis(200) {
            return;
        } else if Instant::now() > deadline {
            let _ = child.kill();
        }
        thread::sleep(Duration::from_millis(2));
    }
}
