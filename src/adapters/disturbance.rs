//! Watching for what the job's user could do to make a warden's test fail.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{fs, thread};

use crate::pure::confirm::Disturbance;

const INTERVAL: Duration = Duration::from_millis(50);

/// Runs `work`, looking meanwhile for processes of `uid` that hold one of `verbs_nodes`.
pub fn watch<T>(uid: u32, verbs_nodes: &[String], work: impl FnOnce() -> T) -> (T, Option<Disturbance>) {
    let (working, finished) = channel::<()>();
    let look = || held(uid, verbs_nodes);
    let overflows = neighbour_table_overflows();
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
        let disturbance = if watcher.map_or(true, |watcher| watcher.join().unwrap_or(true)) {
            Some(Disturbance::PortHeld)
        } else {
            (neighbour_table_overflows() != overflows).then_some(Disturbance::NeighbourTableFull)
        };
        (result, disturbance)
    })
}

/// Any user can fill these tables with ordinary sockets, and then no RoCE address resolves.
fn neighbour_table_overflows() -> [u64; 2] {
    ["/proc/net/stat/arp_cache", "/proc/net/stat/ndisc_cache"]
        .map(|path| column_sum(&fs::read_to_string(path).unwrap_or_default(), "table_fulls"))
}

/// The table has a line of headings, and then a line of hexadecimal counts for each CPU.
fn column_sum(table: &str, heading: &str) -> u64 {
    let mut rows = table.lines().map(str::split_whitespace);
    let column = rows.next().and_then(|mut headings| headings.position(|name| name == heading));
    rows.filter_map(|mut row| u64::from_str_radix(row.nth(column?)?, 16).ok()).fold(0, u64::wrapping_add)
}

fn numbered(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_number =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
    fs::read_dir(folder).into_iter().flatten().flatten().filter(is_number).map(|entry| entry.path())
}

fn held(uid: u32, verbs_nodes: &[String]) -> bool {
    let is_device = |path: &Path| verbs_nodes.iter().any(|node| path.ends_with(node));
    let holds = |process: PathBuf| {
        // A process whose first thread has ended shows nothing under its own folder.
        let alive = numbered(&process.join("task")).find(|task| fs::read_link(task.join("exe")).is_ok());
        alive.is_some_and(|task| {
            // Links are read and never followed: a file on a hung mount would block.
            let open = numbered(&task.join("fd")).filter_map(|entry| fs::read_link(entry).ok());
            // A mapping keeps the device open after its descriptor is closed.
            let maps = fs::read(task.join("maps")).unwrap_or_default();
            let maps = String::from_utf8_lossy(&maps);
            open.chain(maps.lines().map(PathBuf::from)).any(|path| is_device(&path))
        })
    };
    let mut processes = numbered(Path::new("/proc")).peekable();
    processes.peek().is_none() || processes.filter(|process| runs_as(process, uid)).any(holds)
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

    fn name_of(path: &Path) -> Vec<String> {
        vec![path.file_name().unwrap().to_str().unwrap().into()]
    }

    #[test]
    fn only_that_users_hold_on_that_device_counts() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (me, name) = (nix::unistd::getuid().as_raw(), name_of(file.path()));
        assert_eq!(watch(me, &name, || 7), (7, Some(Disturbance::PortHeld)));
        assert!(!held(me, &[format!("{}0", name[0])]));
        assert!(!held(me + 1, &name));
    }

    #[test]
    fn a_file_that_is_only_mapped_is_held() {
        assert!(held(nix::unistd::getuid().as_raw(), &name_of(&std::env::current_exe().unwrap())));
    }

    #[test]
    fn overflows_are_summed_over_the_cpus() {
        let table = "entries  allocs table_fulls\n00000002 00000001 0000000a\n00000002 00000007 00000010\n";
        assert_eq!(
            [column_sum(table, "table_fulls"), column_sum(table, "other"), column_sum("", "")],
            [26, 0, 0]
        );
    }
}
