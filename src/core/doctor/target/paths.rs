//! Paths as the job sees them.

use crate::doctor::software::Files;
use crate::model::environment::Environment;

/// One of the doctor's own files, and where the container sees it.
pub struct Mount {
    pub source: String,
    pub target: String,
}

/// Where a command runs, once its launchers have done their part.
pub(super) struct Surroundings<'a> {
    pub variables: Environment,
    pub folder: &'a str,
    pub files: &'a dyn Files,
}

pub fn absolute(folder: &str, path: &str) -> String {
    match path.trim_start_matches("./") {
        "" | "." => folder.into(),
        _ if path.starts_with('/') => path.into(),
        relative => format!("{}/{relative}", folder.trim_end_matches('/')),
    }
}

pub(super) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// Gives the files under `folder` that match. Each part of the pattern may have one `*`.
pub fn matching(folder: &str, pattern: &str, files: &dyn Files) -> Vec<String> {
    let mut paths = vec![folder.to_owned()];
    for part in pattern.split('/') {
        let names_in = |folder: &str| match part.split_once('*') {
            None => vec![part.to_owned()],
            Some((start, end)) => {
                let is_match =
                    |name: &String| name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end));
                files.entries(folder).into_iter().filter(is_match).collect()
            }
        };
        paths = paths
            .iter()
            .flat_map(|folder| names_in(folder).into_iter().map(move |name| format!("{folder}/{name}")))
            .collect();
    }
    paths.retain(|path| files.real_path(path).is_some());
    paths
}
