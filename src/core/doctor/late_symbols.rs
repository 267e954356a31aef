//! Warns of functions that no library has, and that the loader looks for only at their first call.

use super::context::Context;
use super::diagnosis::warning;
use super::newer_copy::way_to_newer_copy;
use super::trace::{LoaderError, file_name};
use crate::model::finding::{Code, Finding};

const MAX_NAMED_FUNCTIONS: usize = 3;
/// The start of each library's function names, and the names of its files.
const PROVIDERS: [(&str, &[&str]); 8] = [
    ("nccl", &["libnccl", "librccl"]),
    ("nvshmem", &["libnvshmem_host"]),
    ("ucp_", &["libucp"]),
    ("fi_", &["libfabric"]),
    ("ibv_", &["libibverbs"]),
    ("mlx5dv_", &["libmlx5"]),
    ("MPI_", &["libmpi", "libmpich", "libmpi_cray"]),
    ("PMIx_", &["libpmix"]),
];

/// Gives the names of the files that should have the function, if the job loads one.
pub(super) fn provider_of(context: &Context<'_>, function: &str) -> Option<&'static [&'static str]> {
    let (_, stems) = PROVIDERS.into_iter().find(|(prefix, _)| function.starts_with(prefix))?;
    context.path_of(stems).and(Some(stems))
}

/// Many libraries name functions that they never call. So only the program's own count, which its linker did find,
/// and those of the communication libraries.
pub(super) fn check(context: &Context<'_>, late_errors: &[LoaderError], program: &str) -> Option<Finding> {
    let mut calls = late_errors.iter().filter_map(|error| match error {
        LoaderError::Symbol { symbol, needed_by } => {
            Some((symbol.as_str(), needed_by.as_str(), provider_of(context, symbol)))
        }
        _ => None,
    });
    let (first, caller, provider) = calls
        .clone()
        .find(|(.., provider)| provider.is_some())
        .or_else(|| calls.clone().find(|call| call.1 == program))?;
    let others = calls.by_ref().filter(|&call| call.0 != first && (call.1, call.2) == (caller, provider));
    let functions: Vec<_> =
        [first].into_iter().chain(others.map(|call| call.0)).take(MAX_NAMED_FUNCTIONS).collect();
    let lack = match provider.and_then(|stems| context.path_of(stems)) {
        Some(path) => format!("{} lacks", context.describe_file(path)),
        None => "no library has".into(),
    };
    let message = format!(
        "{} calls {}, which {lack}; the job will end at that call",
        file_name(caller),
        functions.join(", ")
    );
    let finding = warning(Code::SymbolMissing, message);
    Some(match provider.and_then(|stems| way_to_newer_copy(context, stems)) {
        Some(remedy) => finding.with_remedy(&remedy),
        None => finding,
    })
}
