//! Which of the libraries that connect over TCP the job will start.

use fabric_check_contract::settings::{Library, Release};

use super::open_mpi;
use crate::doctor::context::{Context, LibraryUse};
use crate::doctor::libraries::{nccl, nvshmem};
use crate::doctor::offers::TcpLibrary;

const FIRST_NCCL_TO_SKIP_DOWN_INTERFACES: Release = Release(2, 28, 0);
const TORCH_FOR_GPUS: [&str; 2] = ["libtorch_cuda", "libtorch_hip"];
const TORCH_STEMS: [&str; 6] =
    ["libtorch", "libtorch_cpu", "libtorch_cuda", "libtorch_hip", "libc10", "libgloo"];

/// Gives each library, and whether the job is certain to start it.
pub fn libraries(context: &Context<'_>) -> Vec<(TcpLibrary, bool)> {
    let mut libraries = Vec::new();
    let nccl_use = use_of(context, &nccl::STEMS, "NCCL_");
    if nccl_use >= LibraryUse::Possible {
        let release = context.release_of(Library::Nccl);
        let is_older = release.is_some_and(|release| release < FIRST_NCCL_TO_SKIP_DOWN_INTERFACES);
        let library = if is_older { TcpLibrary::OlderNccl } else { TcpLibrary::Nccl };
        libraries.push((library, nccl_use == LibraryUse::Certain));
    }

    // Most programs start NVSHMEM through MPI or a PMI, which need no address.
    let nvshmem_use = use_of(context, &nvshmem::STEMS, "NVSHMEM_");
    let is_told_to = context.variable("NVSHMEM_BOOTSTRAP").is_some_and(|it| it.eq_ignore_ascii_case("uid"));
    if nvshmem_use >= LibraryUse::Possible
        && (is_told_to
            || context.has_variables("NVSHMEM_BOOTSTRAP_UID_")
            || context.program_mentions("nvshmemx_get_uniqueid"))
    {
        libraries.push((TcpLibrary::Nvshmem, nvshmem_use == LibraryUse::Certain && is_told_to));
    }

    // A program may use neither Gloo nor the rendezvous, or set their variables itself.
    let may_be_torch = |prefix| {
        use_of(context, &TORCH_STEMS, prefix) >= LibraryUse::Possible
            || (context.has_variables(prefix) && nccl_use >= LibraryUse::Linked)
    };
    if may_be_torch("MASTER_ADDR") {
        libraries.push((TcpLibrary::TorchRendezvous, false));
    }
    // Every PyTorch has Gloo, and most jobs on GPUs never start it.
    let has_only_gloo = context.path_of(&TORCH_FOR_GPUS).is_none() && nccl_use < LibraryUse::Linked;
    let asks_for_gloo =
        context.has_variables("GLOO_") || context.python().is_some_and(|python| python.command.starts_gloo);
    if may_be_torch("GLOO_") && (has_only_gloo || asks_for_gloo) {
        libraries.push((TcpLibrary::Gloo, false));
    }

    if use_of(context, &["libopen-pal"], "OMPI_MCA_btl") >= LibraryUse::Possible
        && spans_nodes(context)
        && open_mpi::is_told_to_use_tcp(&|name| context.variable(name).map(String::from))
    {
        libraries.push((TcpLibrary::OpenMpi, false));
    }
    libraries
}

/// With no command, only a library's variables or a job of several nodes suggest that it will be started.
fn use_of(context: &Context<'_>, stems: &[&str], prefix: &str) -> LibraryUse {
    let is_in_job = context.input.application.nodes.is_some_and(|nodes| nodes > 1);
    if context.has_no_command() && !context.has_variables(prefix) && !is_in_job {
        return LibraryUse::No;
    }
    context.use_of(stems, prefix)
}

/// `fabric-check run` describes no application, so its own step gives the number of nodes.
pub fn spans_nodes(context: &Context<'_>) -> bool {
    let application = context.input.application;
    if application.nodes.is_none() && application.in_step {
        return context.variable("SLURM_STEP_NUM_NODES").is_some_and(|nodes| nodes != "1");
    }
    context.crosses_nodes()
}
