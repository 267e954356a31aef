//! A user's recent passes, in a private folder on the host where srun runs.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{Flock, FlockArg};

use super::os::files::replace;

/// Where the pass for one key is kept.
pub struct PassFile {
    folder: PathBuf,
    job: u32,
    path: PathBuf,
    lock: Option<Flock<File>>,
}

impl PassFile {
    /// Refuses a folder in which someone else could plant a pass.
    pub fn under(parent: &Path, job: u32, key: &str) -> io::Result<Self> {
        let user = nix::unistd::getuid().as_raw();
        let folder = parent.join(format!("fabric-check-passes-{user}"));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let metadata = fs::symlink_metadata(&folder)?;
        if !metadata.is_dir() || metadata.uid() != user || metadata.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!(
                "{} must be a folder that only you can access",
                folder.display()
            )));
        }
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        Ok(Self { path: folder.join(format!("{job}-{:016x}", hasher.finish())), folder, job, lock: None })
    }

    /// Returns false while another step runs the same check, and otherwise holds the lock until this is dropped.
    /// Where locks do not work, every step runs its own check.
    pub fn try_lock(&mut self) -> bool {
        let Ok(file) = File::create(self.path.with_extension("lock")) else { return true };
        match Flock::lock(file, FlockArg::LockExclusiveNonblock) {
            Ok(lock) => self.lock = Some(lock),
            Err((_, errno)) => return errno != nix::errno::Errno::EWOULDBLOCK,
        }
        true
    }

    pub fn load(&self) -> Option<Vec<u8>> {
        fs::read(&self.path).ok()
    }

    /// Also removes what is older than `useful_for`, since nothing runs when a job ends.
    pub fn store(&self, check: &[u8], useful_for: Duration) -> io::Result<()> {
        let age = |entry: &fs::DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        self.remove(|entry| age(entry) > Some(useful_for));
        replace(&self.path, check)
    }

    pub fn forget_job(&self) {
        let prefix = format!("{}-", self.job);
        // Locks and drafts have an extension, and another step may be using them.
        self.remove(|entry| {
            entry.file_name().to_string_lossy().starts_with(&prefix) && entry.path().extension().is_none()
        });
    }

    fn remove(&self, is_unwanted: impl Fn(&fs::DirEntry) -> bool) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten().filter(is_unwanted) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_failure_forgets_its_own_jobs_passes_only() {
        let parent = tempfile::tempdir().unwrap();
        let files = [(1, "a"), (1, "b"), (11, "a")]
            .map(|(job, key)| PassFile::under(parent.path(), job, key).unwrap());
        files.iter().for_each(|file| file.store(b"a pass", Duration::MAX).unwrap());
        files[0].forget_job();
        assert_eq!(files.map(|file| file.load().is_some()), [false, false, true]);
    }

    #[test]
    fn a_folder_that_others_can_write_is_refused() {
        let parent = tempfile::tempdir().unwrap();
        let folder = PassFile::under(parent.path(), 1, "").unwrap().folder;
        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(PassFile::under(parent.path(), 1, "").is_err());
    }
}
