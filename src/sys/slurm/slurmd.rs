//! This host's running slurmd, which is found without a call to the controller.

use std::fs;
use std::path::{Path, PathBuf};

/// The folder of the commands that were installed with the running slurmd, or `None` if there is no slurmd.
pub fn folder_of_commands() -> Option<PathBuf> {
    let program =
        fs::read_dir("/proc").ok()?.flatten().find_map(|process| program_if_slurmd(&process.path()))?;
    Some(program.parent()?.with_file_name("bin"))
}

/// Any user can give a process that name, so it must be root's in every way. Debian's file is `slurmd-wlm`.
fn program_if_slurmd(process: &Path) -> Option<PathBuf> {
    let program = fs::read_link(process.join("exe")).ok()?;
    if !program.file_name()?.as_encoded_bytes().starts_with(b"slurmd") {
        return None;
    }
    let status = fs::read_to_string(process.join("status")).ok()?;
    // A container's slurmd has a path of its own.
    let has_our_root = fs::read_link(process.join("ns/mnt")).ok() == fs::read_link("/proc/self/ns/mnt").ok();
    let is_roots = status.lines().any(|line| line.split_whitespace().eq(["Uid:", "0", "0", "0", "0"]));
    is_roots.then(|| if has_our_root { program } else { "/usr/sbin/slurmd".into() })
}
