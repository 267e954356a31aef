//! Replaces files atomically, and checks that only root can have written a file.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use fabric_check_contract::config::Config;
use nix::fcntl::{AT_FDCWD, AtFlags, FcntlArg, OFlag, fcntl};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::unistd::linkat;

/// Readers see the old content or the new, never a part. A link, a pipe or a device is written through.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    if is_special(path) { write_through(path, content) } else { swap_in(path, content, None) }
}

/// Writes a file that every user can read, whatever the umask is. Root does this in other people's folders, so a link
/// is replaced and not followed, except for such names as `/dev/stdout`.
pub fn publish(path: &Path, content: &[u8]) -> io::Result<()> {
    let is_in_dev = path.parent().is_some_and(|folder| ["/dev", "/dev/fd"].map(Path::new).contains(&folder));
    if is_in_dev && is_special(path) {
        return write_through(path, content);
    }
    swap_in(path, content, Some(0o644))
}

fn is_special(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| !metadata.is_file())
}

fn write_through(path: &Path, content: &[u8]) -> io::Result<()> {
    // Appending keeps what is already in a redirected /dev/stdout; a pipe with no reader must not block.
    let append = path.starts_with("/dev");
    let mut options = File::options();
    options.write(true).create(true).append(append).truncate(!append).custom_flags(libc::O_NONBLOCK);
    let mut file = options.open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(if append { OFlag::O_APPEND } else { OFlag::empty() }))?;
    file.write_all(content)
}

/// With no `mode`, the umask decides, as for any new file.
///
/// The content goes into a file without a name, so not even SIGKILL leaves a part of it behind. A file system that has
/// no such files, as NFS has not, gets a named draft. Signals wait for as long as a draft has a name.
fn swap_in(path: &Path, content: &[u8], mode: Option<u32>) -> io::Result<()> {
    // tempfile would expand a relative folder to its full path, which the user may have no right to search.
    let folder = Path::new("/proc/self/cwd").join(folder_of(path));
    let fill = |mut file: &File| {
        if let Some(mode) = mode {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        file.write_all(content)?;
        file.sync_all()
    };
    let unnamed = File::options().write(true).custom_flags(libc::O_TMPFILE).open(&folder).ok();
    unnamed.as_ref().map(fill).transpose()?;

    let _signals = DeferredSignals::begin()?;
    // `tempfile_in` would make the file private, and would put the draft's random name in its errors.
    let prefix = draft_prefix(path);
    let mut drafts = tempfile::Builder::new();
    drafts.prefix(&prefix);
    let draft = match unnamed.and_then(|file| drafts.make_in(&folder, |draft| give_name(&file, draft)).ok()) {
        Some(draft) => draft.into_temp_path(),
        None => {
            let draft = drafts.make_in(&folder, |draft| File::create_new(draft))?;
            fill(draft.as_file())?;
            draft.into_temp_path()
        }
    };
    draft.persist(path).map_err(|failure| failure.error)
}

fn give_name(file: &File, name: &Path) -> io::Result<()> {
    let open_file = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(linkat(AT_FDCWD, open_file.as_str(), AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)?)
}

/// Holds back this thread's signals until it is dropped.
struct DeferredSignals {
    previous_mask: SigSet,
}

impl DeferredSignals {
    fn begin() -> io::Result<Self> {
        Ok(Self { previous_mask: SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)? })
    }
}

impl Drop for DeferredSignals {
    fn drop(&mut self) {
        let _ = self.previous_mask.thread_set_mask();
    }
}

/// Makes a write beyond `ulimit -f` fail, as one to a full disk does. By default, a signal kills the writer.
pub fn survive_file_size_limit() {
    // SAFETY: no handler is installed.
    let _ = unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn) };
}

/// Slurm passes the user's `ulimit -f` on as a soft limit. It says nothing about the fabric, and would keep a library
/// from sizing its shared memory.
pub fn lift_file_size_limit() {
    let _ =
        getrlimit(Resource::RLIMIT_FSIZE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_FSIZE, hard, hard));
}

/// Reads a file that a person has named. That may be a pipe, such as `/dev/stdin`, which is empty if it has no writer.
/// More than `limit` bytes are an error of the kind `FileTooLarge`.
pub fn read_file_or_pipe(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() && !metadata.file_type().is_fifo() {
        return Err(io::Error::other("it is neither a file nor a pipe"));
    }
    if metadata.len() > limit {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    fcntl(&file, FcntlArg::F_SETFL(OFlag::empty()))?;
    let mut bytes = Vec::new();
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

/// Opens a file to take a lock on. Unlike opening it only to write, this does not wait if a pipe is in its place.
pub fn open_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).mode(0o600).open(path)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Every version names a draft after its file, with a dot and then random characters.
fn draft_prefix(path: &Path) -> OsString {
    let mut prefix = path.file_name().unwrap_or_default().to_owned();
    prefix.push(".");
    prefix
}

/// Removes the drafts of `path` that a crash has left. The caller must hold a lock that keeps other writers away.
pub fn remove_drafts(path: &Path) {
    let prefix = draft_prefix(path);
    for entry in fs::read_dir(folder_of(path)).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_encoded_bytes()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// The message continues a sentence whose subject is the file.
#[derive(Debug, thiserror::Error)]
#[error("is open to others than root; run `chown root` and `chmod {safe_mode:o}` on it")]
struct OpenToOthers {
    safe_mode: u32,
}

pub fn require_owned_by_root(path: &Path, forbidden_mode_bits: u32) -> Result<()> {
    let metadata = fs::metadata(path).with_context(|| path.display().to_string())?;
    // Reading a pipe or a device could take for ever.
    ensure!(metadata.is_file(), "{} is not a regular file; put one in its place", path.display());
    check_root_only(&metadata, forbidden_mode_bits).map_err(|error| anyhow!("{} {error}", path.display()))
}

fn check_root_only(metadata: &Metadata, forbidden_mode_bits: u32) -> Result<(), OpenToOthers> {
    if metadata.uid() == 0 && metadata.mode() & forbidden_mode_bits == 0 {
        return Ok(());
    }
    Err(OpenToOthers { safe_mode: metadata.mode() & 0o777 & !forbidden_mode_bits })
}

/// Loads the configuration, and refuses it unless only root can have written it.
pub fn trusted_config(named: Option<&Path>) -> Result<Config> {
    let approve =
        |metadata: &Metadata| check_root_only(metadata, 0o022).map_err(|error| format!("it {error}"));
    Ok(fabric_check_contract::load_if(named, approve)?)
}

/// Every user's srun reads the configuration.
pub fn require_readable_by_all(path: &Path) -> Result<()> {
    let is_hidden = fs::metadata(path).is_ok_and(|metadata| metadata.mode() & 0o004 == 0);
    ensure!(!is_hidden, "users cannot read {}; run `chmod 644` on it", path.display());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_remedy_for_an_open_program_leaves_it_executable() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o775)).unwrap();
        assert!(require_owned_by_root(file.path(), 0o022).unwrap_err().to_string().contains("`chmod 755`"));
    }

    #[test]
    fn a_link_is_written_through_for_a_user_and_replaced_by_what_root_publishes() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        let target = folder.path().join("target");
        fs::write(&target, "a longer old report").unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();
        replace(&link, b"new").unwrap();
        assert_eq!((link.is_symlink(), fs::read(&target).unwrap()), (true, b"new".into()));
        publish(&link, b"metrics").unwrap();
        assert_eq!([&link, &target].map(|path| fs::read_to_string(path).unwrap()), ["metrics", "new"]);
    }

    #[test]
    fn a_replaced_file_has_the_mode_of_any_new_file_and_a_published_one_is_readable_by_all() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        let mode = |name| fs::metadata(path(name)).unwrap().mode() & 0o777;
        fs::write(path("plain"), "").unwrap();
        replace(&path("replaced"), b"").unwrap();
        publish(&path("published"), b"").unwrap();
        assert_eq!([mode("replaced"), mode("published")], [mode("plain"), 0o644]);
    }

    #[test]
    fn a_failed_write_leaves_no_draft_and_does_not_name_one() {
        let folder = tempfile::tempdir().unwrap();
        let occupied = folder.path().join("occupied");
        fs::create_dir(&occupied).unwrap();
        assert!(publish(&occupied, b"metrics").is_err());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        let error = replace(&folder.path().join("absent/report"), b"report").unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ENOENT));
    }

    #[test]
    fn a_pipe_with_nobody_at_its_other_end_hangs_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert!(replace(&pipe, b"report").is_err());
        assert!(require_owned_by_root(&pipe, 0).unwrap_err().to_string().contains("not a regular file"));
        assert_eq!(read_file_or_pipe(&pipe, 1).unwrap(), b"");
        assert!(open_lock(&pipe).is_ok());
    }
}
