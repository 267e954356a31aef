//! Turns the dynamic loader's errors into codes and messages.

use super::context::Context;
use super::late_symbols::provider_of;
use super::newer_copy::way_to_newer_copy;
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
    /// This replaces the code's usual remedy.
    pub remedy: Option<String>,
}

impl LoadFailure {
    fn new(code: Code, message: String) -> Self {
        Self { code, message, remedy: None }
    }
}

/// Describes the first few errors in loading `path`. All the missing libraries share one message.
pub(super) fn describe(context: &Context<'_>, errors: &[LoaderError], path: &str) -> Vec<LoadFailure> {
    let subject = file_name(path);
    let mut missing = Vec::new();
    let mut failures = Vec::new();
    for error in errors {
        match error {
            LoaderError::Missing(name) => missing.push(name.as_str()),
            LoaderError::Unloadable(reason) => {
                failures.push(LoadFailure::new(
                    Code::LibraryMissing,
                    format!("{subject} cannot be loaded: {reason}"),
                ));
            }
            LoaderError::Damaged(file) => {
                failures
                    .push(LoadFailure::new(Code::FileDamaged, format!("{file} is damaged: it is cut short")));
            }
            LoaderError::Symbol { symbol, needed_by } if failures.len() < MAX_ERRORS => {
                failures.push(missing_symbol(context, symbol, file_name(needed_by)));
            }
            LoaderError::Symbol { .. } => {}
            LoaderError::Version { library, version, needed_by } => {
                failures.push(missing_version(library, version, file_name(needed_by)));
            }
        }
    }
    if !missing.is_empty() {
        missing.truncate(MAX_MISSING_NAMES);
        let message = format!("{subject} needs {}, which the loader does not find", missing.join(", "));
        failures.insert(0, LoadFailure::new(Code::LibraryMissing, message));
    }
    // The symbols that one library lacks have one cause.
    failures.dedup_by(|later, first| first.remedy.is_some() && later.remedy == first.remedy);
    failures.truncate(MAX_ERRORS);
    failures
}

fn missing_symbol(context: &Context<'_>, symbol: &str, needed_by: &str) -> LoadFailure {
    let provider = provider_of(context, symbol).and_then(|stems| Some((stems, context.path_of(stems)?)));
    let Some((stems, library)) = provider else {
        return LoadFailure::new(
            Code::SymbolMissing,
            format!("{needed_by} needs the symbol {symbol}, which no library has"),
        );
    };
    let message =
        format!("{needed_by} needs the symbol {symbol}, which {} lacks", context.describe_file(library));
    let remedy = way_to_newer_copy(context, stems)
        .unwrap_or_else(|| format!("install a newer {}", file_name(library)));
    LoadFailure { code: Code::SymbolMissing, message, remedy: Some(remedy) }
}

fn missing_version(library: &str, version: &str, needed_by: &str) -> LoadFailure {
    let Some(number) = version.strip_prefix("FABRIC_") else {
        let message = format!("{needed_by} needs {version}, which {library} lacks");
        return LoadFailure::new(Code::SymbolMissing, message);
    };
    let needs = match LIBFABRIC_RELEASES.iter().find(|(symbols, _)| *symbols == number) {
        Some((_, release)) => format!("libfabric {release} or later"),
        None => "a newer libfabric".into(),
    };
    let message = format!("{needed_by} needs {needs} ({version}), and {library} is older");
    LoadFailure::new(Code::LibfabricTooOld, message)
}
