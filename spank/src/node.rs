//! The hooks in slurmstepd. They start the warden beside a probe, and enforce the verdict in each task of the
//! user's step.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use fabric_check_contract::handoff::{FIRST_TO_BE_KILLED, REFUSED, TaskOrder, WARDEN_FD};
use fabric_check_contract::nccl_files::or_from_files;
use fabric_check_contract::request::{Depth, Request};
use fabric_check_contract::site::Site;
use fabric_check_contract::withdrawal::{Withdrawal, WithdrawalError};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::message::tell_user;
use crate::slurm::{Spank, cluster_name};
use crate::{child, hold, options};

const WARDEN_EXIT_TIMEOUT: Duration = Duration::from_millis(500);

struct Warden {
    process: Child,
    /// The probe's end of the socket to the warden, which is kept until the probe has been forked.
    socket: Option<UnixStream>,
}

static WARDEN: Mutex<Option<Warden>> = Mutex::new(None);

fn warden() -> MutexGuard<'static, Option<Warden>> {
    WARDEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Later hooks may run in a temporary clone of slurmstepd, so the socket is made in this one.
/// With no warden the check still reports, and drains nothing.
pub fn start_warden(spank: &Spank) {
    if options::given().needs_warden {
        *warden() = spawn_warden(spank).ok();
    }
}

/// Everything comes from slurmstepd itself. The step's environment is the user's, and is not read.
fn spawn_warden(spank: &Spank) -> io::Result<Warden> {
    let (job, step) = spank.ordinary_step().ok_or(io::ErrorKind::Unsupported)?;
    let uid = spank.uid().ok_or(io::ErrorKind::Unsupported)?;
    let site = Site::from_arguments(&spank.arguments).map_err(io::Error::other)?;
    let node = env::var("SLURMD_NODENAME").map_err(io::Error::other)?;
    let (probe_end, warden_end) = UnixStream::pair()?;
    let mut command = child::command(&site, "warden", job, step);
    command.args([format!("--uid={uid}"), format!("--node={node}"), format!("--cluster={}", cluster_name())]);
    // slurmstepd is PREFIX/sbin/slurmstepd, and the scontrol of its release is in PREFIX/bin.
    let prefix = env::current_exe()?.ancestors().nth(2).ok_or(io::ErrorKind::NotFound)?.to_owned();
    command.arg("--scontrol").arg(prefix.join("bin/scontrol"));
    command.env_clear().envs(env::var_os("SLURM_CONF").map(|path| ("SLURM_CONF", path))).current_dir("/");
    command.stdin(OwnedFd::from(warden_end)).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(Warden { process: child::spawn(&mut command)?, socket: Some(probe_end) })
}

/// This runs in the task's own process, as root, just after slurmstepd has reset its `oom_score_adj`.
pub fn before_task_as_root(spank: &Spank) {
    hold::rename_task(spank);
    if options::given().is_probe_step {
        // If the job runs out of memory, the kernel must kill this step and none of the user's.
        let _ = fs::write("/proc/self/oom_score_adj", FIRST_TO_BE_KILLED);
    }
}

/// This runs in the task's own process, as the user, just before exec.
pub fn before_task(spank: &Spank) {
    if spank.ordinary_step().is_none() {
        return;
    }
    if let Some(socket) = warden().as_ref().and_then(|warden| warden.socket.as_ref())
        && fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty())).is_ok()
    {
        spank.set_variable(WARDEN_FD, &socket.as_raw_fd().to_string());
    }
    for name in options::variable_names() {
        spank.unset_variable(&name);
    }
    if !may_start(spank) {
        // SAFETY: the call ends this process at once, without running slurmstepd's exit handlers.
        unsafe { libc::_exit(REFUSED.into()) };
    }
}

fn may_start(spank: &Spank) -> bool {
    let given = options::given();
    let Some(order) = &given.order else { return may_start_unchecked(spank, given.request()) };
    match TaskOrder::parse(hold::wait_if_held(order)) {
        Some(TaskOrder::Start) => true,
        Some(TaskOrder::Degrade(withdrawal)) => withdraw_rails(spank, &withdrawal)
            .inspect_err(|error| tell_user_once(spank, &format!("cannot degrade, job not started: {error}")))
            .is_ok(),
        Some(TaskOrder::Refuse) => false,
        None => {
            tell_user_once(spank, "srun's host has another version of fabric-check, job not started");
            false
        }
    }
}

/// A step has no order if it needs no check, or if srun never ran the hook, as with --async.
fn may_start_unchecked(spank: &Spank, request: Option<Request>) -> bool {
    let Some(request) = request.filter(|request| request.depth != Depth::Off) else { return true };
    tell_user_once(spank, if request.strict { "not checked, job not started" } else { "not checked" });
    !request.strict
}

/// The variables are set here and not in srun, since only a task sees what --export has made of the user's own.
fn withdraw_rails(spank: &Spank, withdrawal: &Withdrawal) -> Result<(), WithdrawalError> {
    let node = spank.variable("SLURMD_NODENAME").unwrap_or_default();
    for (name, value) in withdrawal.variables(&node, &or_from_files(|name| spank.variable(name)))? {
        spank.set_variable(name, &value);
    }
    Ok(())
}

/// Every task comes to the same result, so only the first one reports it.
fn tell_user_once(spank: &Spank, message: &str) {
    if spank.is_first_task() {
        tell_user(message);
    }
}

/// This runs in slurmstepd, once for each task.
pub fn after_fork(spank: &Spank) {
    hold::await_renaming(spank);
    // Now only the probe holds the socket, so the warden sees it close when the probe ends.
    if let Some(warden) = warden().as_mut() {
        warden.socket = None;
    }
}

pub fn end_warden(_: &Spank) {
    if let Some(Warden { mut process, socket }) = warden().take() {
        drop(socket);
        child::wait_or_kill(&mut process, Instant::now() + WARDEN_EXIT_TIMEOUT);
    }
}
