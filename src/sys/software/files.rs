//! The files along which the doctor follows a command.

use std::fs;
use std::path::Path;

use fabric_check_core::doctor::software::{Files, Program};
use nix::unistd::{AccessFlags, access};

use super::binary::{self, start_of};

/// A wheel's metadata has its whole licence before its requirements.
const MAX_TEXT_BYTES: u64 = 1 << 20;
/// The first two lines of a script say what runs it, and Linux reads only 256 bytes of the first.
const MAX_SCRIPT_START_BYTES: u64 = 8 << 10;
const MAX_ENTRIES: usize = 1 << 16;

pub struct NodeFiles;

impl Files for NodeFiles {
    fn program(&self, path: &str) -> Option<Program> {
        let path = Path::new(path);
        (path.is_file() && access(path, AccessFlags::X_OK).is_ok()).then(|| {
            let Some(start) = start_of(path, MAX_SCRIPT_START_BYTES) else {
                return Program::Opaque("unreadable");
            };
            if binary::starts_as_elf(&start) {
                binary::classify(path)
            } else {
                Program::Script(String::from_utf8_lossy(&start).into())
            }
        })
    }

    fn text(&self, path: &str) -> Option<String> {
        start_of(Path::new(path), MAX_TEXT_BYTES).map(|bytes| String::from_utf8_lossy(&bytes).into())
    }

    fn entries(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(folder).into_iter().flatten().map_while(Result::ok).take(MAX_ENTRIES);
        let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    fn real_path(&self, path: &str) -> Option<String> {
        fs::canonicalize(path).ok()?.into_os_string().into_string().ok()
    }
}
