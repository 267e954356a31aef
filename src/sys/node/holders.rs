//! Which device files other processes have open or mapped. Only root can see those of other users.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn numbered_entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_number =
        |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
    fs::read_dir(folder).into_iter().flatten().flatten().filter(is_number).map(|entry| entry.path())
}

/// The `names` that a process of a selected user has open or mapped. If no process can be seen, nothing is known to
/// be free, so all of them are returned.
pub fn open_or_mapped(selects_user: impl Fn(u32) -> bool, names: &[String]) -> BTreeSet<&String> {
    // A mapping keeps the device open after its descriptor is closed.
    search(selects_user, names, |task| [open_files(task), mapped_files(task)].concat())
}

/// Works like [`held`], but an open descriptor alone does not count.
pub fn mapped(selects_user: impl Fn(u32) -> bool, names: &[String]) -> BTreeSet<&String> {
    search(selects_user, names, mapped_files)
}

fn search(
    selects_user: impl Fn(u32) -> bool,
    names: &[String],
    files_of: impl Fn(&Path) -> Vec<PathBuf>,
) -> BTreeSet<&String> {
    let mut processes = numbered_entries(Path::new("/proc")).peekable();
    if names.is_empty() || processes.peek().is_none() {
        return names.iter().collect();
    }
    let processes = processes.filter(|process| real_uid(process).is_some_and(&selects_user));
    let files = processes.filter_map(|process| live_task(&process)).flat_map(|task| files_of(&task));
    files.filter_map(|path| names.iter().find(|name| path.ends_with(name))).collect()
}

/// A process whose first thread has ended shows nothing under its own folder.
fn live_task(process: &Path) -> Option<PathBuf> {
    numbered_entries(&process.join("task")).find(|task| fs::read_link(task.join("exe")).is_ok())
}

/// Links are read and never followed: a file on a hung mount would block.
fn open_files(task: &Path) -> Vec<PathBuf> {
    numbered_entries(&task.join("fd")).filter_map(|entry| fs::read_link(entry).ok()).collect()
}

fn mapped_files(task: &Path) -> Vec<PathBuf> {
    let maps = fs::read(task.join("maps")).unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().map(PathBuf::from).collect()
}

/// The owner of the folder in `/proc` proves nothing, since a process can make itself undumpable and appear as root's.
fn real_uid(process: &Path) -> Option<u32> {
    let status = fs::read(process.join("status")).ok()?;
    // The user chooses the process's name in this file, and must not hide behind one that is not UTF-8.
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("Uid:")?.split_whitespace().next())?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_held(path: &Path, suffix: &str, uid: u32) -> bool {
        let name = format!("{}{suffix}", path.file_name().unwrap().to_str().unwrap());
        !open_or_mapped(|user| user == uid, &[name]).is_empty()
    }

    #[test]
    fn only_that_users_hold_on_that_device_counts() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let me = nix::unistd::getuid().as_raw();
        assert!(is_held(file.path(), "", me));
        assert!(!is_held(file.path(), "0", me));
        assert!(!is_held(file.path(), "", me + 1));
    }

    #[test]
    fn a_file_that_is_only_mapped_is_held() {
        assert!(is_held(&std::env::current_exe().unwrap(), "", nix::unistd::getuid().as_raw()));
    }
}
