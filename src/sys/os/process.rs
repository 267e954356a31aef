//! Starting, bounding and ending child processes, and the descriptors that a process inherits.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::prctl;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Gid, Pid, Uid, setgid, setgroups, setuid};

use super::clock::time_left;

/// The standard library cannot wait for a child with a timeout, so the wait polls.
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(2);
/// A process that is stuck in a driver does not die of SIGKILL, so the wait for its exit is short.
const KILL_TIMEOUT: Duration = Duration::from_secs(1);
/// A process that has left the child's process group can hold the child's pipe open for ever.
const PIPE_CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_CAPTURED_BYTES: u64 = 4 << 20;
/// Root runs other projects' tools, so they are not looked for on `PATH`.
const TOOL_FOLDERS: [&str; 4] = ["/usr/sbin", "/usr/bin", "/usr/local/sbin", "/usr/local/bin"];

#[derive(Clone)]
pub struct Account {
    pub user: Uid,
    pub group: Gid,
    pub other_groups: Vec<Gid>,
}

pub fn find_tool(name: &str) -> Option<PathBuf> {
    TOOL_FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(|path| path.exists())
}

pub fn run_as(command: &mut Command, account: &Account) {
    let Account { user, group, other_groups } = account.clone();
    let drop_privileges =
        move || Ok(setgroups(&other_groups).and_then(|()| setgid(group)).and_then(|()| setuid(user))?);
    // SAFETY: these are system calls that allocate nothing, and so are allowed between fork and exec.
    unsafe { command.pre_exec(drop_privileges) };
}

/// Sends the child `signal` when the thread that started it ends, however that happens.
pub fn tie_to_parent(command: &mut Command, signal: Signal) {
    // SAFETY: prctl is one system call, and so is allowed between fork and exec.
    unsafe { command.pre_exec(move || Ok(prctl::set_pdeathsig(signal)?)) };
}

/// Returns `None` if the child is still running at the deadline.
pub fn wait_until(child: &mut Child, deadline: Instant) -> Option<ExitStatus> {
    loop {
        match child.try_wait() {
            Ok(None) if Instant::now() < deadline => thread::sleep(EXIT_POLL_INTERVAL),
            result => return result.ok().flatten(),
        }
    }
}

/// Returns `None` if the child does not die.
pub fn kill(child: &mut Child) -> Option<ExitStatus> {
    child.kill().ok()?;
    wait_until(child, Instant::now() + KILL_TIMEOUT)
}

/// Passes on each line of a child's output from a thread of its own. The sender is dropped at the end.
pub fn forward_lines<T: Send + 'static>(
    pipe: Option<impl Read + Send + 'static>,
    sender: Sender<T>,
    wrap: fn(String) -> T,
) -> io::Result<()> {
    let lines = pipe.into_iter().flat_map(|pipe| BufReader::new(pipe).split(b'\n').map_while(Result::ok));
    let mut lines = lines.map(move |line| wrap(String::from_utf8_lossy(&line).into_owned()));
    thread::Builder::new().spawn(move || lines.try_for_each(|line| sender.send(line).map_err(drop)))?;
    Ok(())
}

/// Reads standard input in a thread, line by line, so that each wait can have a deadline.
pub fn input_lines() -> io::Result<Receiver<String>> {
    let (sender, lines) = channel();
    forward_lines(Some(io::stdin()), sender, |line| line).map(|()| lines)
}

/// What a child wrote to either stream.
pub struct Captured {
    pub lines: Vec<String>,
    /// The status is `None` if the child was still running at the deadline.
    pub status: Option<ExitStatus>,
}

/// Runs a child to its end or to the deadline, and then ends whatever it has started.
pub fn capture(command: &mut Command, deadline: Instant) -> io::Result<Captured> {
    let (reader, writer) = io::pipe()?;
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).process_group(0);
    tie_to_parent(command, Signal::SIGKILL);
    let child = command.spawn();
    // `command` holds the pipe's write end, which must close for the reader to see the end.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = child?;
    let (sender, receiver) = channel();
    let forwarding = forward_lines(Some(reader.take(MAX_CAPTURED_BYTES)), sender, |line| line);
    let status = if forwarding.is_ok() { wait_until(&mut child, deadline) } else { None };
    let _ = killpg(Pid::from_raw(child.id().cast_signed()), Signal::SIGKILL);
    if status.is_none() {
        kill(&mut child);
    }
    let pipe_deadline = Instant::now() + PIPE_CLOSE_TIMEOUT;
    let lines = std::iter::from_fn(|| receiver.recv_timeout(time_left(pipe_deadline)).ok()).collect();
    forwarding.map(|()| Captured { lines, status })
}

/// Closes what srun or slurmstepd had open. The process must call this before it opens anything.
pub fn close_inherited_descriptors() {
    let open = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor yet. The listing's own is already closed.
        unsafe { libc::close(descriptor) };
    }
}

/// Takes over the socket whose number is in `variable`, and keeps it from children. The process must call this only
/// once.
pub fn inherited_socket(variable: &str) -> Option<UnixStream> {
    let descriptor: RawFd = env::var(variable).ok()?.parse().ok().filter(|&descriptor| descriptor > 2)?;
    if !fs::read_link(format!("/proc/self/fd/{descriptor}")).ok()?.to_str()?.starts_with("socket:") {
        return None;
    }
    // SAFETY: the descriptor is open, and the parent left it to this process for this one use.
    let inherited = unsafe { OwnedFd::from_raw_fd(descriptor) };
    // The copy is closed on exec.
    Some(inherited.try_clone().ok()?.into())
}

/// The total for the calling thread, or `None` on a kernel that does not count it.
pub fn time_spent_waiting_for_cpu() -> Option<Duration> {
    cpu_wait_in("/proc/thread-self/schedstat")
}

/// The same total for the first thread of another process.
pub fn time_waiting_for_cpu(pid: u32) -> Option<Duration> {
    cpu_wait_in(&format!("/proc/{pid}/schedstat"))
}

fn cpu_wait_in(schedstat: &str) -> Option<Duration> {
    let counts = fs::read_to_string(schedstat).ok()?;
    counts.split(' ').nth(1)?.parse().ok().map(Duration::from_nanos)
}
