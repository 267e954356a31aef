//! Reaching the user through an ancestor's standard error, when this process's own leads nowhere.

use std::fs::{self, File};
use std::io::Write;
use std::iter;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::log::user_text;

/// mpirun starts srun with no output, and then says nothing of why its daemons are gone.
pub fn tell_ancestor_if_unheard(lines: &[String]) {
    if is_silenced("self") {
        let mut ancestors = iter::successors(parent_of("self"), |process| parent_of(process));
        if let Some(mut output) = ancestors.find_map(|process| standard_error_of(&process)) {
            let _ = output.write_all(user_text(lines, "\n").as_bytes());
        }
    }
}

fn is_silenced(process: &str) -> bool {
    fs::read_link(format!("/proc/{process}/fd/2")).is_ok_and(|target| target == Path::new("/dev/null"))
}

fn field(file: &str, key: &str) -> Option<String> {
    fs::read_to_string(file).ok()?.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().into()))
}

/// The first process has the parent 0, which has no folder.
fn parent_of(process: &str) -> Option<String> {
    field(&format!("/proc/{process}/status"), "PPid:")
}

/// A file will do only if the process appends to it, as Slurm does. Otherwise it would write over our lines.
fn standard_error_of(process: &str) -> Option<File> {
    let path = format!("/proc/{process}/fd/2");
    let flags =
        libc::c_int::from_str_radix(&field(&format!("/proc/{process}/fdinfo/2"), "flags:")?, 8).ok()?;
    if is_silenced(process) || (fs::metadata(&path).ok()?.is_file() && flags & libc::O_APPEND == 0) {
        return None;
    }
    File::options().append(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path).ok()
}
