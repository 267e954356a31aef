//! Whether the job's user has an RDMA device open, and so could disturb a warden's test.

use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{fs, thread};

const INTERVAL: Duration = Duration::from_millis(50);

/// Runs `work`, and says whether a process of `uid` held one of `verbs_nodes` at any look meanwhile.
pub fn watch<T>(uid: u32, verbs_nodes: &[String], work: impl FnOnce() -> T) -> (T, bool) {
    let (working, finished) = channel::<()>();
    let look = || held(uid, verbs_nodes);
    thread::scope(|scope| {
        let watcher = thread::Builder::new().spawn_scoped(scope, move || {
            while !look() {
                if finished.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout) {
                    return look();
                }
            }
            true
        });
        let result = work();
        drop(working);
        // With no watch kept, assume the worst.
        (result, watcher.map_or(true, |watcher| watcher.join().unwrap_or(true)))
    })
}

fn held(uid: u32, verbs_nodes: &[String]) -> bool {
    let Ok(processes) = fs::read_dir("/proc") else { return true };
    let numbered =
        |entry: &fs::DirEntry| entry.file_name().to_str().is_some_and(|name| name.parse::<u32>().is_ok());
    let mut theirs =
        processes.flatten().filter(numbered).map(|entry| entry.path()).filter(|it| runs_as(it, uid));
    // Links are read and never followed: a file on a hung mount would block.
    theirs.any(|process| {
        let open = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        let mut targets = open.filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.any(|target| verbs_nodes.iter().any(|node| target.ends_with(node)))
    })
}

/// The folder's owner would not do: a process can have it shown as root's.
fn runs_as(process: &Path, uid: u32) -> bool {
    let status = fs::read(process.join("status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let real = status.lines().find_map(|line| line.strip_prefix("Uid:")?.split_whitespace().next());
    real.is_some_and(|real| real.parse() == Ok(uid))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_that_users_hold_on_that_device_counts() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let name = file.path().file_name().unwrap().to_str().unwrap().to_owned();
        let me = nix::unistd::getuid().as_raw();
        assert_eq!(watch(me, std::slice::from_ref(&name), || 7), (7, true));
        assert!(!watch(me, &[format!("{name}0")], || ()).1);
        assert!(!watch(me + 1, &[name], || ()).1);
    }
}
