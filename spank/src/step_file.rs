//! Telling the job's later steps that this one has failed, so that they reuse no earlier pass.
//!
//! [`pass_folder`] describes the file.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use fabric_check_contract::pass_folder::{self, STEP_EXTENSION};
use fabric_check_contract::timed::on_file_system;
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::getuid;

use crate::ending::at_exit;

#[derive(Clone)]
struct StepFile {
    user_folder: PathBuf,
    path: PathBuf,
}

/// Only a job that has had a check on this host has a folder, so the steps of other jobs write nothing.
pub fn keep_until_success(job: u32, step: u32) {
    let user_folder = pass_folder::of_user(&pass_folder::parent(), getuid().as_raw());
    let path = pass_folder::of_job(&user_folder, job).join(format!("{step}.{STEP_EXTENSION}"));
    let file = StepFile { user_folder, path };
    let lock = file.clone().create();
    if lock.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::TimedOut) {
        return;
    }
    at_exit(move |status| match lock {
        Ok(_held) if status == 0 => _ = on_file_system(move || fs::remove_file(file.path)),
        // The job's first check may have come while this step ran.
        Err(_) if status != 0 => _ = file.create(),
        _ => {}
    });
}

impl StepFile {
    /// The file gets its name only once it is locked, or another step could take this one for failed.
    fn create(self) -> io::Result<Flock<File>> {
        on_file_system(move || {
            pass_folder::require_private(&self.user_folder, getuid().as_raw())?;
            let draft = self.path.with_extension("draft");
            let lock = Flock::lock(File::create_new(&draft)?, FlockArg::LockExclusiveNonblock);
            fs::rename(draft, self.path)?;
            lock.map_err(|(_, errno)| errno.into())
        })
    }
}
