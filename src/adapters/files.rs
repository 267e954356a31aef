//! The files that fabric-check keeps or must be able to trust.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FcntlArg, Flock, FlockArg, OFlag, fcntl};

use crate::pure::history::{History, SCHEMA};

pub const STATE_FOLDER: &str = "/var/lib/fabric-check";

/// Readers see the old content or the new, never a part. A link, a pipe or a device is written through.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
        // Appending keeps what is already in a redirected /dev/stdout; a pipe with no reader must not block.
        let append = path.starts_with("/dev");
        let mut options = File::options();
        options.write(true).create(true).append(append).truncate(!append).custom_flags(libc::O_NONBLOCK);
        let mut file = options.open(path)?;
        fcntl(&file, FcntlArg::F_SETFL(if append { OFlag::O_APPEND } else { OFlag::empty() }))?;
        return file.write_all(content);
    }
    let mut draft = path.as_os_str().to_owned();
    draft.push(format!(".{:016x}", getrandom::u64()?));
    let written = File::create_new(&draft).and_then(|mut file| {
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&draft, path)
    });
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written
}

/// `forbidden` are the mode bits that the file must not have.
pub fn require_roots(path: &Path, forbidden: u32) -> Result<()> {
    let found = fs::metadata(path).with_context(|| path.display().to_string())?;
    ensure!(
        found.uid() == 0 && found.mode() & forbidden == 0,
        "{} is open to others than root; run `chown root` and `chmod {:o}` on it",
        path.display(),
        0o644 & !forbidden
    );
    Ok(())
}

/// A node's history, which only wardens write and everyone reads.
pub struct HistoryFile(PathBuf);

impl HistoryFile {
    pub fn in_folder(folder: impl Into<PathBuf>) -> Self {
        Self(folder.into())
    }

    fn path(&self) -> PathBuf {
        self.0.join("history.json")
    }

    fn read(&self) -> Result<History> {
        let history: History = match fs::read(self.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => History::default(),
            bytes => serde_json::from_slice(&bytes?)?,
        };
        ensure!(
            history.schema == SCHEMA,
            "it has schema {}, and this version reads {SCHEMA}",
            history.schema
        );
        Ok(history)
    }

    /// An unreadable history expects nothing, which can only make the check more lenient.
    pub fn load(&self) -> History {
        self.read().inspect_err(|error| tracing::debug!("no history: {error}")).unwrap_or_default()
    }

    /// Leaves a file that it cannot read as it is.
    pub fn update(&self, change: impl FnOnce(&mut History)) -> Result<()> {
        let update = || {
            fs::create_dir_all(&self.0)?;
            // Another step's warden is recording the same; whatever it misses, the next check records.
            let Ok(_lock) = Flock::lock(self.lock_file()?, FlockArg::LockExclusiveNonblock) else {
                return Ok(());
            };
            let mut history = self.read()?;
            let before = history.clone();
            change(&mut history);
            if history != before {
                replace(&self.path(), &serde_json::to_vec_pretty(&history)?)?;
            }
            anyhow::Ok(())
        };
        update().with_context(|| format!("cannot update {}", self.path().display()))
    }

    /// Closed to users, who could otherwise hold the lock.
    fn lock_file(&self) -> io::Result<File> {
        File::options().append(true).create(true).mode(0o600).open(self.0.join("lock"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pure::port::{Port, PortId};

    fn port() -> Port {
        Port::new(PortId { device: "mlx5_0".into(), number: 1 }, None)
    }

    #[test]
    fn a_remembered_port_is_read_back() {
        let folder = tempfile::tempdir().unwrap();
        let file = HistoryFile::in_folder(folder.path().join("new"));
        file.update(|it| it.remember(&[port()], &[port().id])).unwrap();
        assert!(file.load().inventory(vec![port()], &Default::default())[0].known);
    }

    #[test]
    fn a_damaged_or_newer_history_is_ignored_and_kept() {
        for content in ["{", r#"{"schema":2,"ports":[]}"#] {
            let folder = tempfile::tempdir().unwrap();
            let file = HistoryFile::in_folder(folder.path());
            fs::write(file.path(), content).unwrap();
            assert_eq!(file.load(), History::default());
            assert!(file.update(|it| it.remember(&[port()], &[port().id])).is_err());
            assert_eq!(fs::read_to_string(file.path()).unwrap(), content);
        }
    }

    #[test]
    fn a_link_is_written_through_and_not_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (link, target) = (folder.path().join("link"), folder.path().join("target"));
        fs::write(&target, "a longer old report").unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();
        replace(&link, b"new").unwrap();
        assert_eq!((link.is_symlink(), fs::read(&target).unwrap()), (true, b"new".into()));
    }

    #[test]
    fn a_pipe_with_no_reader_is_an_error_and_not_a_hang() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert!(replace(&pipe, b"report").is_err());
    }
}
