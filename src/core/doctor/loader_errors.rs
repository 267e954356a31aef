//! Turns the dynamic loader's errors into codes and messages.

use super::trace::{LoaderError, file_name};
use crate::model::finding::Code;

const MAX_MISSING_NAMES: usize = 32;
const MAX_ERRORS: usize = 4;
/// Each version of libfabric's symbols comes with the release that brought it.
const LIBFABRIC_RELEASES: [(&str, &str); 6] =
    [("1.1", "1.5"), ("1.2", "1.7"), ("1.3", "1.9"), ("1.7", "1.20"), ("1.8", "2.0"), ("1.9", "2.5")];

/// Why a program or a plugin cannot be loaded.
pub(super) struct LoadFailure {
    pub code: Code,
    pub message: String,
}

/// Describes the first few errors in loading `path`. All the missing libraries share one message.
pub(super) fn describe(errors: &[LoaderError], path: &str) -> Vec<LoadFailure> {
    let subject = file_name(path);
    let mut missing = Vec::new();
    let mut failures = Vec::new();
    for error in errors {
        match error {
            LoaderError::Missing(name) => missing.push(name.as_str()),
            LoaderError::Unloadable(reason) => failures.push(LoadFailure {
                code: Code::LibraryMissing,
                message: format!("{subject} cannot be loaded: {reason}"),
            }),
            LoaderError::Symbol { symbol, needed_by } => failures.push(LoadFailure {
                code: Code::SymbolMissing,
                message: format!("{} needs the symbol {symbol}, which no library has", file_name(needed_by)),
            }),
            LoaderError::Version { library, version, needed_by } => {
                failures.push(missing_version(library, version, file_name(needed_by)));
            }
        }
    }
    if !missing.is_empty() {
        missing.truncate(MAX_MISSING_NAMES);
        let message = format!("{subject} needs {}, which the loader does not find", missing.join(", "));
        failures.insert(0, LoadFailure { code: Code::LibraryMissing, message });
    }
    failures.truncate(MAX_ERRORS);
    failures
}

fn missing_version(library: &str, version: &str, needed_by: &str) -> LoadFailure {
    let Some(number) = version.strip_prefix("FABRIC_") else {
        let message = format!("{needed_by} needs {version}, which {library} lacks");
        return LoadFailure { code: Code::SymbolMissing, message };
    };
    let needs = match LIBFABRIC_RELEASES.iter().find(|(symbols, _)| *symbols == number) {
        Some((_, release)) => format!("libfabric {release} or later"),
        None => "a newer libfabric".into(),
    };
    let message = format!("{needed_by} needs {needs} ({version}), and {library} is older");
    LoadFailure { code: Code::LibfabricTooOld, message }
}
