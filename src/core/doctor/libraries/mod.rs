//! The rules of each communication library. To add a library, write a file with a `check` function, and give it a row
//! in [`LIBRARIES`].

mod libfabric;
pub mod mpi;
pub mod nccl;
mod nccl_network;
mod nccl_plugin;
mod nccl_tuning;
pub mod nvshmem;
mod pmi;
pub mod ucx;

use super::context::Context;
use super::trace::file_name;

pub struct KnownLibrary {
    /// The names of the library's files start with one of these. Such files are listed in the report, and their
    /// builds are compared between nodes.
    file_prefixes: &'static [&'static str],
    /// The rules run for every job, so they first ask [`Context::use_of`] whether the job uses the library.
    pub check: fn(&mut Context<'_>),
}

/// The rules run in this order. A library that can call libfabric comes before it, and the first such caller is the
/// one that libfabric is checked for.
pub const LIBRARIES: &[KnownLibrary] = &[
    KnownLibrary { file_prefixes: &["libnvshmem", "nvshmem_", "libgdrapi"], check: nvshmem::check },
    KnownLibrary { file_prefixes: &["libnccl", "librccl"], check: nccl::check },
    KnownLibrary { file_prefixes: &["libfabric"], check: libfabric::check },
    KnownLibrary { file_prefixes: &["libucp", "libuct", "libucs", "libucm"], check: ucx::check },
    KnownLibrary { file_prefixes: &["libmpi", "libopen-", "libpmi"], check: mpi::check },
];

const GPU_RUNTIME_PREFIXES: [&str; 2] = ["libcuda", "libamdhip"];

/// Whether the file is libibverbs, or belongs to one of the [`LIBRARIES`].
pub fn is_communication_library(path: &str) -> bool {
    let name = file_name(path);
    let mut prefixes = LIBRARIES.iter().flat_map(|library| library.file_prefixes);
    name.starts_with("libibverbs") || prefixes.any(|prefix| name.starts_with(prefix))
}

/// Whether the program itself links more than one of the [`LIBRARIES`]. It may then choose among them at run time.
pub fn has_a_choice(context: &Context<'_>) -> bool {
    let needs = || context.program.iter().flat_map(|program| &program.needs).map(|name| file_name(name));
    let is_linked = |library: &&KnownLibrary| {
        needs().any(|name| library.file_prefixes.iter().any(|prefix| name.starts_with(prefix)))
    };
    LIBRARIES.iter().filter(is_linked).count() > 1
}

/// Whether the file is a communication library or a GPU runtime.
pub fn is_fabric_or_gpu_library(path: &str) -> bool {
    is_communication_library(path)
        || GPU_RUNTIME_PREFIXES.iter().any(|prefix| file_name(path).starts_with(prefix))
}
