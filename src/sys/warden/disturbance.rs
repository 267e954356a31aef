//! Watching for what the job's user could do to make a warden's test fail.

use std::fs;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fabric_check_core::warden::confirm::Disturbance;

use crate::sys::node::holders::open_or_mapped;

const SCAN_INTERVAL: Duration = Duration::from_millis(50);

/// A watch on one user for the length of a test. Dropping the watch stops its thread.
pub struct Watch {
    /// Nothing is ever sent: the thread stops when the channel closes.
    running: Sender<()>,
    /// The thread returns whether the user held a device. There is none if it could not be started.
    scanner: Option<JoinHandle<bool>>,
    overflows_at_start: [u64; 2],
}

impl Watch {
    /// Starts to look for processes of `uid` that hold one of `device_files`.
    pub fn start(uid: u32, device_files: Vec<String>) -> Watch {
        let overflows_at_start = neighbour_table_overflows();
        let (running, stopped) = channel();
        let scanner = thread::Builder::new().spawn(move || scan_until(&stopped, uid, &device_files)).ok();
        Watch { running, scanner, overflows_at_start }
    }

    pub fn finish(self) -> Option<Disturbance> {
        drop(self.running);
        // A watch that could not be kept proves nothing, so it counts as a disturbance.
        let port_held = self.scanner.and_then(|scanner| scanner.join().ok()).unwrap_or(true);
        if port_held {
            return Some(Disturbance::PortHeld);
        }
        (neighbour_table_overflows() != self.overflows_at_start).then_some(Disturbance::NeighbourTableFull)
    }
}

/// Returns whether any scan, the last of which follows the stop, found a device in the user's hands.
fn scan_until(stopped: &Receiver<()>, uid: u32, device_files: &[String]) -> bool {
    let holds_device = || !open_or_mapped(|user| user == uid, device_files).is_empty();
    while !holds_device() {
        if stopped.recv_timeout(SCAN_INTERVAL) != Err(RecvTimeoutError::Timeout) {
            return holds_device();
        }
    }
    true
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
        let watch = Watch::start(nix::unistd::getuid().as_raw(), vec![name]);
        assert_eq!(watch.finish(), Some(Disturbance::PortHeld));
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
