//! An empty file that exists from just before a warden drains its node until the journal has that drain.
//!
//! A warden is killed when its step ends. The timer goes by the journal, and without this file would never learn of a
//! drain that the journal has missed.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::time::Duration;

use fabric_check_contract::config::MAX_TIMEOUT_MILLIS;

use super::schedule::FOLDER;

const MARKER: &str = "/run/fabric-check/draining";

pub fn create() {
    if let Err(error) =
        DirBuilder::new().recursive(true).mode(0o755).create(FOLDER).and_then(|()| File::create(MARKER))
    {
        tracing::warn!("cannot write {MARKER}: {error}");
    }
}

pub fn remove() {
    let _ = fs::remove_file(MARKER);
}

/// Whether the file is older than any warden can be.
pub fn is_left_behind() -> bool {
    let age = fs::metadata(MARKER).ok().and_then(|file| file.modified().ok()?.elapsed().ok());
    age > Some(Duration::from_millis(MAX_TIMEOUT_MILLIS))
}
