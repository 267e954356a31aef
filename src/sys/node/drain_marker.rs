//! An empty file that exists from just before a warden drains its node until the journal has that drain.
//!
//! A warden is killed when its step ends. The timer goes by the journal, and without this file would never learn of a
//! drain that the journal has missed. Where the file cannot be written, the timer does not trust the journal anyway.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use fabric_check_contract::budget::Budget;
use fabric_check_contract::config::MAX_TIMEOUT_MILLIS;

use super::state::StateFolder;
use crate::sys::os::clock::with_timeout;

const MARKER: &str = "draining";

fn path() -> PathBuf {
    StateFolder::of_this_node().path().own().join(MARKER)
}

/// A file system that is stuck must not hold up the drain.
fn briefly<T: Send + 'static>(work: fn() -> Option<T>) -> Option<T> {
    with_timeout(Budget::default().file_read_timeout(), work).flatten()
}

pub fn create() {
    briefly(|| File::create(StateFolder::of_this_node().prepare().ok()?.join(MARKER)).ok());
}

pub fn remove() {
    briefly(|| fs::remove_file(path()).ok());
}

/// The Unix time at which the file was written, if that is longer ago than any warden lives.
pub fn left_behind() -> Option<u64> {
    let written = briefly(|| fs::metadata(path()).ok()?.modified().ok())?;
    let is_stale = written.elapsed().ok()? > Duration::from_millis(MAX_TIMEOUT_MILLIS);
    is_stale.then_some(written.duration_since(UNIX_EPOCH).ok()?.as_secs())
}
