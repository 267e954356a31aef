//! Holding back the tasks of a step that may have been cancelled during the check, so that Slurm kills them
//! before the application starts.

use std::ffi::CStr;
use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::sys::prctl;

use crate::options;
use crate::slurm::Spank;

/// srun puts this in front of a task order to make each task wait before it obeys.
pub const HOLD: &str = "hold ";

/// This is long enough for srun to read a waiting cancellation and have the tasks killed.
const TIME_TO_CANCEL: Duration = Duration::from_secs(5);
const TIME_TO_RENAME: Duration = Duration::from_secs(2);
const TASK_NAME: &CStr = c"fabric-hold";

fn is_held() -> bool {
    options::given().order.is_some_and(|order| order.starts_with(HOLD))
}

/// Until its exec a task has slurmstepd's name, and `proctrack/linuxproc` signals no process of that name.
pub fn rename_task(_: &Spank) {
    if is_held() {
        make_signallable();
    }
}

pub fn make_signallable() {
    let _ = prctl::set_name(TASK_NAME);
}

/// slurmstepd passes on a waiting signal as soon as it has forked its tasks, so it must wait here until the
/// task has a name under which it gets the signal.
pub fn await_renaming(spank: &Spank) {
    let Some(task) = spank.task_pid().filter(|_| is_held()) else { return };
    let deadline = Instant::now() + TIME_TO_RENAME;
    let has_old_name =
        || fs::read(format!("/proc/{task}/comm")).is_ok_and(|name| !name.starts_with(TASK_NAME.to_bytes()));
    while has_old_name() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(2));
    }
}

/// Returns the order without [`HOLD`].
pub fn wait_if_held(order: &str) -> &str {
    let Some(held_order) = order.strip_prefix(HOLD) else { return order };
    thread::sleep(TIME_TO_CANCEL);
    held_order
}
