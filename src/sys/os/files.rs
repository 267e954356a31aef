//! Writing a file whole, and knowing whose it is.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use fabric_check_contract as settings;
use fabric_check_contract::config::Config;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

/// Readers see the old content or the new, never a part. A link, a pipe or a device is written through.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    if is_special(path) { write_through(path, content) } else { swap_in(path, content, None) }
}

/// Every user can read it, whatever the mask is. Root does this in other people's folders, so it follows no link there.
pub fn publish(path: &Path, content: &[u8]) -> io::Result<()> {
    if is_special(path) && path.parent().is_some_and(|it| ["/dev", "/dev/fd"].map(Path::new).contains(&it)) {
        return write_through(path, content);
    }
    swap_in(path, content, Some(0o644))
}

fn is_special(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| !found.is_file())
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

fn swap_in(path: &Path, content: &[u8], mode: Option<u32>) -> io::Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(format!(".{:016x}", getrandom::u64()?));
    let written = File::create_new(&draft).and_then(|mut file| {
        mode.map(|mode| file.set_permissions(Permissions::from_mode(mode))).transpose()?;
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
pub fn require_owned_by_root(path: &Path, forbidden: u32) -> Result<()> {
    let found = fs::metadata(path).with_context(|| path.display().to_string())?;
    closed_to_others(&found, forbidden).map_err(|problem| anyhow!("{} {problem}", path.display()))
}

fn closed_to_others(found: &Metadata, forbidden: u32) -> Result<(), String> {
    if found.uid() == 0 && found.mode() & forbidden == 0 {
        return Ok(());
    }
    let mode = found.mode() & 0o777 & !forbidden;
    Err(format!("is open to others than root; run `chown root` and `chmod {mode:o}` on it"))
}

/// The configuration, if only root can have written it.
pub fn trusted_config(named: Option<&Path>) -> Result<Config> {
    Ok(settings::load_if(named, |found| closed_to_others(found, 0o022).map_err(|it| format!("it {it}")))?)
}

/// Every user's srun reads the configuration.
pub fn require_readable_by_all(path: &Path) -> Result<()> {
    let is_hidden = fs::metadata(path).is_ok_and(|it| it.mode() & 0o004 == 0);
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
        let (link, target) = (folder.path().join("link"), folder.path().join("target"));
        fs::write(&target, "a longer old report").unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();
        replace(&link, b"new").unwrap();
        assert_eq!((link.is_symlink(), fs::read(&target).unwrap()), (true, b"new".into()));
        publish(&link, b"metrics").unwrap();
        assert_eq!([&link, &target].map(|it| fs::read_to_string(it).unwrap()), ["metrics", "new"]);
    }

    #[test]
    fn a_pipe_with_no_reader_is_an_error_and_not_a_hang() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert!(replace(&pipe, b"report").is_err());
    }
}
