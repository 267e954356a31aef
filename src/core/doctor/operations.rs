//! Which operations each library needs of a NIC, as its source shows.
//!
//! Every reliable connection has send and write with immediate, so their failure is reported to any job. They are
//! listed here only where a job is certain to need them.

use fabric_check_contract::settings::{self, Library, Release};

use super::context::{Context, LibraryUse};
use super::devices::ports_of;
use super::fallback;
use super::libraries::{nccl, nvshmem, ucx};
use super::needs::Certainty::{Certain, Possible, UnlessAnotherPathRegisters};
use super::needs::{LibraryNeeds, Need};
use crate::model::layout::{Distance, Vendor};
use crate::model::operation::Operation::{AtomicAccess, FetchAdd, WriteImmediate};

/// From this release on, NCCL registers all its buffers with atomic access, and gives up if that fails.
const FIRST_NCCL_WITH_ATOMIC_ACCESS: Release = Release(2, 28, 7);
/// RCCL has its own numbers, has other transports for some NICs, and tries GPU memory before it relies on it.
const FIRST_RCCL_THAT_MAY_ASK_FOR_IT: Release = Release(2, 28, 0);
const MORI_STEMS: [&str; 3] = ["libmori_application", "libmori_shmem", "libmori_io"];

pub(super) fn check(context: &mut Context<'_>) {
    if !context.crosses_nodes() || !fallback::has_verbs_rails(context) {
        return;
    }
    let all = [of_nccl, of_nvshmem, of_mori, of_ucx].into_iter().filter_map(|needs| needs(context));
    context.diagnosis.needs = all.collect();
}

/// A step without GPUs does not start these libraries, and one with NVLink between its nodes may not use the NICs.
fn must_use_nics(context: &Context<'_>, library_use: LibraryUse) -> bool {
    library_use == LibraryUse::Certain
        && context.input.gpus.is_some()
        && !context.input.resources.has_nvlink_domain
}

fn of_nccl(context: &Context<'_>) -> Option<LibraryNeeds> {
    let library_use = nccl::library_use(context);
    if !nccl::is_likely_used(context, library_use) || !nccl::uses_verbs(context) {
        return None;
    }
    let is_certain = must_use_nics(context, library_use)
        && context.nccl_has_no_plugin
        && ["NCCL_NET", "NCCL_IB_DISABLE", "NCCL_IB_HCA"].iter().all(|name| context.is_beyond_doubt(name));
    let is_rccl =
        context.loads("librccl") || (!context.loads("libnccl") && context.input.gpus == Some(Vendor::Amd));
    let release = context.release_of(Library::Nccl);
    let first = if is_rccl { FIRST_RCCL_THAT_MAY_ASK_FOR_IT } else { FIRST_NCCL_WITH_ATOMIC_ACCESS };

    let mut needs = vec![Need::in_host(WriteImmediate, Certain.only_if(is_certain))];
    if release.is_none_or(|release| release >= first) {
        let certainty = Certain.only_if(is_certain && !is_rccl && release.is_some());
        needs.push(Need::in_host(AtomicAccess, certainty).unless(&format!("use a release before {first}")));
        if let Some(is_sure) = nccl_uses_gpudirect(context) {
            let way_out = format!("use a release before {first}, or set NCCL_NET_GDR_LEVEL=LOC");
            needs.push(Need::in_gpu(AtomicAccess, certainty.only_if(is_sure)).unless(&way_out));
        }
        // Only kernels that drive the network themselves (GIN) signal by atomics.
        if context.has_variables("NCCL_GIN_") || context.program_mentions("ncclDevCommCreate") {
            needs.push(Need::in_gpu(FetchAdd, Possible));
        }
    }
    let name = if is_rccl { "RCCL" } else { "NCCL" };
    let library = release.map_or(name.into(), |release| format!("{name} {release}"));
    Some(LibraryNeeds { library, ports: ports_of(context, Library::Nccl), needs })
}

/// Gives `None` if NCCL will keep its buffers in host memory, and otherwise whether it is sure to use the GPU's. By
/// default it does so for a NIC under the GPU's own PCIe switch.
fn nccl_uses_gpudirect(context: &Context<'_>) -> Option<bool> {
    const LEVEL: &str = "NCCL_NET_GDR_LEVEL";
    let level = context.variable(LEVEL).map(str::to_uppercase);
    if matches!(level.as_deref(), Some("LOC" | "0")) {
        return None;
    }
    let overrides = ["NCCL_TOPO_FILE", "NCCL_GRAPH_FILE"];
    let has_dmabuf = context.number("NCCL_DMABUF_ENABLE") != Some(0);
    Some(
        matches!(level.as_deref(), None | Some("PXB" | "PHB" | "SYS"))
            && has_dmabuf
            && overrides.iter().all(|name| context.variable(name).is_none())
            && overrides
                .iter()
                .chain(&[LEVEL, "NCCL_DMABUF_ENABLE"])
                .all(|name| context.is_beyond_doubt(name))
            && context.input.node.layout.pairs.iter().all(|pair| pair.distance == Distance::Switch),
    )
}

/// NVSHMEM registers its heap with atomic access as it starts. Whether it then sends atomics is up to the program.
fn of_nvshmem(context: &Context<'_>) -> Option<LibraryNeeds> {
    let library_use = context.use_of(&nvshmem::STEMS, "NVSHMEM_");
    // PyTorch links NVSHMEM, and few of its jobs start it.
    let is_used = context.program_links(&nvshmem::STEMS)
        || (library_use >= LibraryUse::Possible
            && context.has_variables("NVSHMEM_")
            && context.input.gpus.is_some());
    let transports = settings::nvshmem::verbs_transports(&|name| context.value(name).map(String::from));
    if !is_used || transports.is_empty() {
        return None;
    }
    let is_certain = must_use_nics(context, library_use)
        && transports == ["ibrc"]
        && context.is_beyond_doubt("NVSHMEM_REMOTE_TRANSPORT");
    let has_heap_in_gpu = context.variable("NVSHMEM_HEAP_KIND").is_none();
    let needs = vec![
        Need::in_host(AtomicAccess, Certain.only_if(is_certain)),
        Need::in_gpu(AtomicAccess, UnlessAnotherPathRegisters.only_if(is_certain && has_heap_in_gpu)),
        Need::in_gpu(FetchAdd, Possible),
    ];
    Some(LibraryNeeds { library: "NVSHMEM".into(), ports: ports_of(context, Library::Nvshmem), needs })
}

/// MORI's files do not state their release, and its releases differ in whether they ask for atomic access.
fn of_mori(context: &Context<'_>) -> Option<LibraryNeeds> {
    let is_used = context.use_of(&MORI_STEMS, "MORI_") >= LibraryUse::Possible && !context.has_no_command();
    let needs = [
        Need::in_host(AtomicAccess, Possible),
        Need::in_gpu(AtomicAccess, Possible),
        Need::in_gpu(FetchAdd, Possible),
    ];
    is_used.then(|| LibraryNeeds {
        library: "MORI".into(),
        ports: ports_of(context, Library::Mori),
        needs: needs.into(),
    })
}

/// UCX registers with atomic access, and emulates the atomics that a NIC lacks.
fn of_ucx(context: &Context<'_>) -> Option<LibraryNeeds> {
    let library_use = ucx::library_use(context);
    let is_used = library_use >= LibraryUse::Linked
        && fallback::carries_the_data(context, library_use)
        && ucx::uses_verbs(context);
    let needs = [Need::in_host(AtomicAccess, Possible), Need::in_gpu(AtomicAccess, Possible)];
    is_used.then(|| LibraryNeeds {
        library: "UCX".into(),
        ports: ports_of(context, Library::Ucx),
        needs: needs.into(),
    })
}
