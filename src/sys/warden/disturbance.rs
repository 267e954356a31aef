//! Watching for what the job's user could do to make a warden's test fail.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{fs, thread};

use fabric_check_core::warden::confirm::Disturbance;

use crate::sys::node::holders::held;

const INTERVAL: Duration = Duration::from_millis(50);

/// Runs `work`, looking meanwhile for processes of `uid` that hold one of `device_files`.
pub fn watch<T>(uid: u32, device_files: &[String], work: impl FnOnce() -> T) -> (T, Option<Disturbance>) {
    let (working, finished) = channel::<()>();
    let look = || !held(|user| user == uid, device_files).is_empty();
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_device_is_a_disturbance() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let name = file.path().file_name().unwrap().to_str().unwrap().into();
        assert_eq!(watch(nix::unistd::getuid().as_raw(), &[name], || 7), (7, Some(Disturbance::PortHeld)));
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
