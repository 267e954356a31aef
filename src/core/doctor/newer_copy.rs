//! The remedy for a library that is too old, where it is the job's own variables that lead the loader to it.

use super::context::Context;
use super::trace::{file_name, stem};

/// Gives the line to set. `stems` are the library's file names without `.so`.
pub(super) fn way_to_newer_copy(context: &Context<'_>, stems: &[&str]) -> Option<String> {
    let path = context.path_of(stems)?;
    let preloads = context.list_in("LD_PRELOAD");
    if let Some(cause) = preloads.iter().find(|entry| stems.contains(&stem(entry))) {
        return Some(removal(cause, &preloads, "LD_PRELOAD"));
    }
    let mut wheels = context.python().into_iter().flat_map(|python| &python.wheel_libraries);
    let wheel = wheels.find(|wheel| stems.contains(&stem(wheel)));
    if wheel.is_some_and(|wheel| context.is_same_file(wheel, path)) {
        return None;
    }
    let (folder, name) = (path.rsplit_once('/')?.0, file_name(path));
    let folders = context.list_in("LD_LIBRARY_PATH");
    let cause = folders.iter().find(|entry| entry.trim_end_matches('/') == folder)?;
    let mut copies = folders.iter().filter_map(|folder| context.real_path(&format!("{folder}/{name}")));
    Some(if wheel.is_some() || copies.any(|copy| !context.is_same_file(&copy, path)) {
        removal(cause, &folders, "LD_LIBRARY_PATH")
    } else {
        format!("put the folder of a newer {name} before {cause} in LD_LIBRARY_PATH")
    })
}

fn removal(cause: &str, entries: &[&str], variable: &str) -> String {
    if entries.iter().all(|entry| *entry == cause) {
        format!("unset {variable}")
    } else {
        format!("take {cause} out of {variable}")
    }
}
