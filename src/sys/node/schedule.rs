//! The timer's schedule. It is kept in `/run`, which has room when `/var/lib` is full, and which a reboot empties.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use fabric_check_core::admin::timer::Schedule;
use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};

use super::state::StateFolder;
use crate::sys::os::files::publish;

const FOLDER: &str = "/run/fabric-check";
const SCHEDULE: &str = "/run/fabric-check/recheck.json";
const LOCK: &str = "/run/fabric-check/recheck.lock";
/// A full journal is about this large, and each event writes it anew.
const JOURNAL_BYTES: usize = 512 << 10;

/// The right to run the timer's command, which one process has at a time.
pub struct ScheduleFile {
    _lock: Flock<File>,
}

impl ScheduleFile {
    /// Gives `None` while an earlier run goes on.
    pub fn lock() -> Result<Option<Self>> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o755).create(FOLDER)?;
            // Anyone who can open the file can hold the lock.
            File::options().write(true).create(true).truncate(true).mode(0o600).open(LOCK)
        };
        match Flock::lock(
            open().with_context(|| format!("cannot write {LOCK}"))?,
            FlockArg::LockExclusiveNonblock,
        ) {
            Ok(lock) => Ok(Some(Self { _lock: lock })),
            Err((_, Errno::EWOULDBLOCK)) => Ok(None),
            Err((_, errno)) => Err(errno).with_context(|| format!("cannot lock {LOCK}")),
        }
    }

    /// Gives `None` at the first tick after a boot.
    pub fn load(&self) -> Option<Schedule> {
        serde_json::from_slice(&fs::read(SCHEDULE).ok()?).ok()
    }

    pub fn save(&self, schedule: &Schedule) -> Result<()> {
        publish(Path::new(SCHEDULE), &serde_json::to_vec_pretty(schedule)?)
            .with_context(|| format!("cannot write {SCHEDULE}"))
    }
}

/// Each tick truncates the lock file, which sets its time.
pub fn time_since_last_tick() -> Option<Duration> {
    fs::metadata(LOCK).ok()?.modified().ok()?.elapsed().ok()
}

/// Whether a warden could add to the journal now. The trial file has no name, and is gone before it reaches the disk.
pub fn state_folder_has_room() -> bool {
    let own = StateFolder::of_this_node().path().own();
    let nearest = own.ancestors().find(|folder| folder.exists());
    let trial = nearest.map(|folder| tempfile::tempfile_in(folder)?.write_all(&vec![0; JOURNAL_BYTES]));
    trial.is_some_and(|result| result.is_ok())
}

/// Only then do the node's files show all that it has written in Slurm. The type of their file system cannot tell,
/// since a diskless node may have an overlay, or a disk that each boot wipes.
pub fn state_is_from_an_earlier_boot() -> bool {
    let uptime = fs::read_to_string("/proc/uptime").ok();
    let seconds = uptime.and_then(|text| text.split(' ').next()?.parse::<f64>().ok());
    StateFolder::of_this_node().age().zip(seconds).is_some_and(|(age, uptime)| age.as_secs_f64() > uptime)
}
