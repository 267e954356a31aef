//! The folder in which a user's passes are kept, on the host where srun runs. It has one folder for each job.
//!
//! Beside its passes, a job's folder has a file for each step that has not ended well. srun holds a lock on that file
//! while it runs, and removes it if the step succeeds. So a file without a lock is a step that failed or was killed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// The extension of a step's file.
pub const STEP_EXTENSION: &str = "step";

/// Tells a job's steps where its own check is kept, since a script or a task prolog may change `TMPDIR`. Slurm keeps
/// a name that starts so under `--export=NONE`.
pub const PARENT_VARIABLE: &str = "SLURM_FABRIC_CHECK_TMPDIR";

pub fn parent() -> PathBuf {
    env::var_os(PARENT_VARIABLE).map_or_else(env::temp_dir, PathBuf::from)
}

pub fn of_user(parent: &Path, uid: u32) -> PathBuf {
    parent.join(format!("fabric-check-passes-{uid}"))
}

pub fn of_job(user_folder: &Path, job: u32) -> PathBuf {
    user_folder.join(job.to_string())
}

/// Refuses a folder in which someone else could plant a pass.
pub fn require_private(user_folder: &Path, uid: u32) -> io::Result<()> {
    let metadata = fs::symlink_metadata(user_folder)?;
    if metadata.is_dir() && metadata.uid() == uid && metadata.mode() & 0o077 == 0 {
        return Ok(());
    }
    Err(io::Error::other(format!("{} must be a folder that only you can access", user_folder.display())))
}
