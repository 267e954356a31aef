//! NVSHMEM's files outrank its variables, so a list in one of them can only be replaced by a later file.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use nix::unistd::getuid;

use super::lists::Setting;
use crate::pass_folder::require_private;
use crate::settings::{JobSettings, Library, Release};
use crate::timed::on_file_system;

/// A file that would undo one of the settings.
pub(super) fn outranking<'a>(job: &'a JobSettings, settings: &[Setting]) -> Option<&'a Path> {
    let differing = settings.iter().find_map(|(name, value)| {
        job.line_of(name, Release::NEWEST)
            .filter(|line| line.library == Library::Nvshmem && line.value != *value)
    });
    differing.map(|line| line.path.as_path())
}

/// Writes the file that NVSHMEM reads last. It takes the place of the user's own, so it repeats what the files say.
///
/// Its name follows from its text. The tasks and steps of a job therefore share one, and none has to remove it.
pub(super) fn write(job: &JobSettings, settings: &[Setting]) -> io::Result<PathBuf> {
    let in_files = job.files().settings.iter().rev().map(|line| (line.name.as_str(), &line.value));
    let lines: BTreeMap<_, _> = in_files.chain(settings.iter().map(|(name, value)| (*name, value))).collect();
    let own_lines = lines.iter().filter(|(name, _)| Library::of_setting(name) == Some(Library::Nvshmem));
    let text: String = own_lines.map(|(name, value)| format!("{name}={value}\n")).collect();

    let uid = getuid().as_raw();
    let temporary = PathBuf::from(job.variable("TMPDIR").unwrap_or_default());
    on_file_system(move || {
        let parent = if temporary.is_absolute() && temporary.is_dir() { temporary } else { "/tmp".into() };
        let folder = parent.join(format!("fabric-check-settings-{uid}"));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        require_private(&folder, uid)?;
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&text);
        let path = folder.join(format!("nvshmem-{hash:016x}.conf"));
        // Other tasks write the same file, and NVSHMEM must never find half of it.
        let mut new = tempfile::NamedTempFile::new_in(&folder)?;
        new.write_all(text.as_bytes())?;
        new.persist(&path)?;
        Ok(path)
    })
}
