//! A user's recent passes, in the folder that [`pass_folder`] describes. That may be on a network file system, so
//! every use of it has a deadline.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fabric_check_contract::pass_folder::{self, STEP_EXTENSION};
use fabric_check_contract::timed::{on_file_system, read_regular_file};
use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};

use super::os::files::{open_lock, replace};

/// Where the pass for one key is kept.
pub struct PassFile {
    place: Place,
    lock: Option<Flock<File>>,
}

#[derive(Clone)]
struct Place {
    user_folder: PathBuf,
    job_folder: PathBuf,
    file: PathBuf,
}

fn file_name(key: &str) -> String {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

impl PassFile {
    /// `jobs` are the components of one job. Its passes are forgotten if a step of any of them has failed.
    pub fn under(parent: &Path, jobs: Vec<u32>, key: &str) -> io::Result<Self> {
        let user = nix::unistd::getuid().as_raw();
        let user_folder = pass_folder::of_user(parent, user);
        let job_folder = pass_folder::of_job(&user_folder, *jobs.first().ok_or(io::ErrorKind::NotFound)?);
        let place = Place { file: job_folder.join(file_name(key)), user_folder, job_folder };
        on_file_system(move || {
            let create = |folder: &Path| DirBuilder::new().recursive(true).mode(0o700).create(folder);
            create(&place.user_folder)?;
            pass_folder::require_private(&place.user_folder, user)?;
            for folder in jobs.iter().map(|&job| pass_folder::of_job(&place.user_folder, job)) {
                create(&folder)?;
                // A folder that has not changed for long is removed.
                File::open(&folder)?.set_modified(SystemTime::now())?;
                for step in step_files(&folder).filter(|step| has_failed(step)) {
                    place.forget_job();
                    let _ = fs::remove_file(step);
                }
            }
            Ok(Self { place, lock: None })
        })
    }

    /// Returns false while another step runs the same check, and otherwise holds the lock until [`Self::unlock`].
    /// Where locks do not work, every step runs its own check.
    pub fn try_lock(&mut self) -> bool {
        let path = self.place.file.with_extension("lock");
        let lock = on_file_system(move || {
            Flock::lock(open_lock(&path)?, FlockArg::LockExclusiveNonblock).map_err(|(_, errno)| errno.into())
        });
        let is_taken = lock.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        self.lock = lock.ok();
        !is_taken
    }

    pub fn unlock(&mut self) {
        self.lock = None;
    }

    pub fn load(&self) -> Option<Vec<u8>> {
        read_regular_file(&self.place.file).ok().map(|(_, bytes)| bytes)
    }

    pub fn load_other(&self, key: &str) -> Option<Vec<u8>> {
        read_regular_file(&self.place.job_folder.join(file_name(key))).ok().map(|(_, bytes)| bytes)
    }

    /// Also removes what is older than `useful_for`, since nothing runs when a job ends.
    pub fn store(&self, check: Vec<u8>, useful_for: Duration) -> io::Result<()> {
        let place = self.place.clone();
        on_file_system(move || {
            place.remove_expired(useful_for);
            replace(&place.file, &check)
        })
    }

    pub fn forget_job(&self) {
        let place = self.place.clone();
        let _ = on_file_system(move || {
            place.forget_job();
            Ok(())
        });
    }
}

impl Place {
    /// All files but passes have an extension, and another step may be using them.
    fn passes(&self) -> impl Iterator<Item = PathBuf> {
        entries(&self.job_folder).filter(|path| path.extension().is_none())
    }

    fn forget_job(&self) {
        self.passes().for_each(|pass| _ = fs::remove_file(pass));
    }

    fn remove_expired(&self, useful_for: Duration) {
        let age = |path: &Path| fs::symlink_metadata(path).ok()?.modified().ok()?.elapsed().ok();
        let is_expired = |path: &PathBuf| age(path) > Some(useful_for);
        self.passes().filter(is_expired).for_each(|pass| _ = fs::remove_file(pass));
        for entry in entries(&self.user_folder).filter(is_expired) {
            if entry != self.job_folder && step_files(&entry).all(|step| has_failed(&step)) {
                let _ = fs::remove_file(&entry).or_else(|_| fs::remove_dir_all(&entry));
            }
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn step_files(job_folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(job_folder).filter(|path| {
        path.extension().is_some_and(|extension| extension == STEP_EXTENSION) && path.is_file()
    })
}

/// The srun of a step that succeeds removes the file before it lets go of the lock.
fn has_failed(step: &Path) -> bool {
    File::open(step).is_ok_and(|file| match Flock::lock(file, FlockArg::LockSharedNonblock) {
        Ok(file) => file.metadata().is_ok_and(|metadata| metadata.nlink() > 0),
        Err((_, errno)) => errno != Errno::EWOULDBLOCK,
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn stored(parent: &Path, jobs: &[u32], key: &str) -> PassFile {
        let file = PassFile::under(parent, jobs.into(), key).unwrap();
        file.store(b"a pass".into(), Duration::from_secs(3600)).unwrap();
        file
    }

    fn start_step(file: &PassFile, job: u32) -> Flock<File> {
        let step = File::create(pass_folder::of_job(&file.place.user_folder, job).join("0.step")).unwrap();
        Flock::lock(step, FlockArg::LockExclusiveNonblock).unwrap()
    }

    #[test]
    fn a_failure_forgets_its_own_jobs_passes_only() {
        let parent = tempfile::tempdir().unwrap();
        let files = [(1, "a"), (1, "b"), (11, "a")].map(|(job, key)| stored(parent.path(), &[job], key));
        files[0].forget_job();
        assert_eq!(files.map(|file| file.load().is_some()), [false, false, true]);
    }

    #[test]
    fn a_step_of_any_component_that_leaves_its_file_behind_ends_the_passes_before_it() {
        let parent = tempfile::tempdir().unwrap();
        let has_pass = || PassFile::under(parent.path(), vec![1, 2], "a").unwrap().load().is_some();
        let running = start_step(&stored(parent.path(), &[1, 2], "a"), 2);
        assert!(has_pass());
        drop(running);
        assert!(!has_pass());
        stored(parent.path(), &[1, 2], "a");
        assert!(has_pass());
    }

    #[test]
    fn an_old_jobs_folder_is_removed_unless_a_step_of_it_is_running() {
        let parent = tempfile::tempdir().unwrap();
        let files = [1, 2].map(|job| stored(parent.path(), &[job], "a"));
        let _running = start_step(&files[1], 2);
        for file in &files {
            File::open(&file.place.job_folder).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        stored(parent.path(), &[3], "a");
        assert_eq!(files.map(|file| file.place.job_folder.exists()), [false, true]);
    }

    #[test]
    fn pipes_in_place_of_a_pass_and_its_lock_hang_nothing() {
        let parent = tempfile::tempdir().unwrap();
        let mut file = PassFile::under(parent.path(), vec![1], "a").unwrap();
        for extension in ["", "lock", STEP_EXTENSION] {
            nix::unistd::mkfifo(&file.place.file.with_extension(extension), nix::sys::stat::Mode::S_IRWXU)
                .unwrap();
        }
        assert!(file.try_lock() && file.lock.is_some() && file.load().is_none());
        assert!(PassFile::under(parent.path(), vec![1], "a").is_ok());
    }

    #[test]
    fn a_folder_that_others_can_write_is_refused() {
        let parent = tempfile::tempdir().unwrap();
        let folder = PassFile::under(parent.path(), vec![1], "").unwrap().place.user_folder;
        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(PassFile::under(parent.path(), vec![1], "").is_err());
    }
}
