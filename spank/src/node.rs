//! The hooks in slurmstepd. They start the warden beside a probe, and enforce the verdict in each of the user's tasks.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use fabric_check_contract::budget::Budget;
use fabric_check_contract::handoff::{FIRST_TO_BE_KILLED, REFUSED, Subject, TaskOrder, WARDEN_FD};
use fabric_check_contract::pass_folder::PARENT_VARIABLE;
use fabric_check_contract::request::Request;
use fabric_check_contract::site::Site;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::message::tell_user_once;
use crate::slurm::Spank;
use crate::slurm_conf::cluster_name;
use crate::{child, degrade, hold, options, script};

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
pub fn before_step(spank: &Spank) {
    let given = options::given();
    if given.needs_warden {
        *warden() = spawn_warden(spank).ok();
    } else if let Some(note) = given.note.filter(|_| spank.is_first_node()) {
        let _ = note_job(spank, &note);
    }
}

/// Everything comes from slurmstepd itself. The step's environment is the user's, and is not read.
fn command_as_root(spank: &Spank, subcommand: &str) -> io::Result<Command> {
    let (job, _) = spank.ordinary_step().ok_or(io::ErrorKind::Unsupported)?;
    let site = Site::from_arguments(&spank.arguments).map_err(io::Error::other)?;
    let mut command = child::command(&site, subcommand, job);
    command.arg("--scontrol").arg(child::command_of_slurmstepd("scontrol")?);
    command.env_clear().envs(env::var_os("SLURM_CONF").map(|path| ("SLURM_CONF", path))).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

fn spawn_warden(spank: &Spank) -> io::Result<Warden> {
    let ((_, step), uid) = spank.ordinary_step().zip(spank.uid()).ok_or(io::ErrorKind::Unsupported)?;
    let node = env::var("SLURMD_NODENAME").map_err(io::Error::other)?;
    let (probe_end, warden_end) = UnixStream::pair()?;
    let mut command = command_as_root(spank, "warden")?;
    command.args([format!("--step={step}"), format!("--uid={uid}"), format!("--node={node}")]);
    command.arg(format!("--cluster={}", cluster_name())).stdin(OwnedFd::from(warden_end));
    Ok(Warden { process: child::spawn(&mut command)?, socket: Some(probe_end) })
}

/// The step waits for this, since Slurm takes the note only until the job has ended.
fn note_job(spank: &Spank, note: &str) -> io::Result<()> {
    let mut process = child::spawn(command_as_root(spank, "note-job")?.arg(format!("--note={note}")))?;
    child::wait_or_kill(&mut process, Instant::now() + Budget::NOTE_TIMEOUT);
    Ok(())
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
    let may_start = match spank.script_step() {
        Some((job, step)) => obey(spank, script::order_for(spank, job, step), Subject::Job),
        None => spank.ordinary_step().is_none() || prepare_task(spank),
    };
    if !may_start {
        // SAFETY: the call ends this process at once, without running slurmstepd's exit handlers.
        unsafe { libc::_exit(REFUSED.into()) };
    }
}

/// Returns whether a task of an ordinary step may start.
fn prepare_task(spank: &Spank) -> bool {
    if let Some(socket) = warden().as_ref().and_then(|warden| warden.socket.as_ref())
        && fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty())).is_ok()
    {
        spank.set_variable(WARDEN_FD, &socket.as_raw_fd().to_string());
    }
    for name in options::variable_names().chain([PARENT_VARIABLE.into()]) {
        spank.unset_variable(&name);
    }
    let given = options::given();
    let Some(order) = &given.order else { return may_start_unchecked(spank, given.flags().request()) };
    let Some(order) = TaskOrder::parse(hold::wait_if_held(order)) else {
        tell_user_once(spank, "srun's host has another version of fabric-check, step not started");
        return false;
    };
    obey(spank, order, Subject::Step)
}

/// Returns whether the task may start.
fn obey(spank: &Spank, order: TaskOrder, subject: Subject) -> bool {
    match order {
        TaskOrder::Start => true,
        TaskOrder::Refuse => false,
        TaskOrder::Degrade(rails, later_change) => degrade::withdraw_rails(spank, &rails, later_change)
            .inspect_err(|error| {
                tell_user_once(spank, &format!("cannot degrade, {subject} not started: {error}"))
            })
            .is_ok(),
    }
}

/// A step has no order if it needs no check, or if srun never ran the hook, as with --async.
fn may_start_unchecked(spank: &Spank, request: Option<Request>) -> bool {
    let Some(request) = request else { return true };
    tell_user_once(spank, if request.strict { "not checked, step not started" } else { "not checked" });
    !request.strict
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
