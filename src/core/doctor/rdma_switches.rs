//! The settings that turn RDMA off in UCX, MPI and NVSHMEM. Those of NCCL and libfabric are among their own rules,
//! since they depend on a plugin or a provider.

use fabric_check_contract::settings::Library;

use super::context::{Context, LibraryUse};
use super::fallback::{self, unset};
use super::libraries::{mpi, nvshmem, ucx};
use crate::model::finding::Finding;

/// Open MPI's byte transfer layers that use RDMA.
const RDMA_BTLS: [&str; 5] = ["openib", "uct", "ofi", "usnic", "portals4"];

pub(super) fn check(context: &mut Context<'_>) {
    if !fallback::needs_rdma(context) {
        return;
    }
    context.report_all(of_nvshmem(context));
    let carries = |prefix| fallback::carries_the_data(context, context.use_of(&mpi::STEMS, prefix));
    let of_mpi = of_open_mpi(context).filter(|_| carries("OMPI_MCA_"));
    let of_mpi = of_mpi.or_else(|| of_intel_mpi(context).filter(|_| carries("I_MPI_")));
    if of_mpi.is_some() {
        context.report_all(of_mpi);
    } else if fallback::carries_the_data(context, ucx::library_use(context)) {
        context.report_all(of_ucx(context));
    }
}

fn of_nvshmem(context: &Context<'_>) -> Option<Finding> {
    let name = "NVSHMEM_REMOTE_TRANSPORT";
    let is_off = context.variable(name)?.eq_ignore_ascii_case("none") && !nvshmem::uses_verbs(context);
    let cause = format!("{} turns RDMA off", context.setting_text(name));
    (is_off && context.use_of(&nvshmem::STEMS, "NVSHMEM_") >= LibraryUse::Possible)
        .then(|| fallback::of_nvshmem(context, &cause, &unset(context, name)))?
}

fn of_ucx(context: &Context<'_>) -> Option<Finding> {
    let transports = context.variable("UCX_TLS").unwrap_or("all");
    let has_tcp = list_allows(transports, "tcp") || transports.split(',').any(|name| name == "all");
    let selection = Library::Ucx.selection(&|name| context.variable(name).map(String::from));
    let devices = selection.included_entries();
    let is_interface = |name: &String| context.input.resources.interfaces.contains(name);
    let (name, effect) = if !has_tcp || !fallback::has_verbs_rails(context) {
        return None;
    } else if !ucx::uses_verbs(context) {
        ("UCX_TLS", "has no RDMA transport")
    } else if !devices.is_empty() && devices.iter().all(|entry| is_interface(&entry.text)) {
        ("UCX_NET_DEVICES", "names only IP interfaces")
    } else {
        return None;
    };
    fallback::to_tcp(
        context,
        "UCX",
        &format!("{} {effect}", context.setting_text(name)),
        &unset(context, name),
    )
}

/// The byte transfer layers carry messages only under `ob1`. The other messaging layers go through UCX or libfabric.
fn of_open_mpi(context: &Context<'_>) -> Option<Finding> {
    let [pml, btl] = [context.variable("OMPI_MCA_pml")?, context.variable("OMPI_MCA_btl")?];
    // Only `openib` carries messages without being asked for by name.
    let rdma_btls = if btl.starts_with('^') { &["openib"][..] } else { &RDMA_BTLS };
    let has_rdma = ["ucx", "cm"].iter().any(|name| list_allows(pml, name))
        || rdma_btls.iter().any(|name| list_allows(btl, name));
    let cause = format!("OMPI_MCA_pml={pml} and OMPI_MCA_btl={btl} leave no RDMA transport");
    (!has_rdma && list_allows(btl, "tcp"))
        .then(|| fallback::to_tcp(context, "Open MPI", &cause, "unset OMPI_MCA_pml and OMPI_MCA_btl"))?
}

fn of_intel_mpi(context: &Context<'_>) -> Option<Finding> {
    let name = "I_MPI_OFI_PROVIDER";
    let is_off = fallback::is_ip_provider(context.variable(name)?) && !context.loads("libopen-pal");
    let cause = format!("{} turns RDMA off", context.setting_text(name));
    is_off.then(|| fallback::to_tcp(context, "Intel MPI", &cause, &unset(context, name)))?
}

/// Reads a list of UCX's or Open MPI's, in which a `^` at the start excludes all the names.
fn list_allows(list: &str, name: &str) -> bool {
    list.trim_start_matches('^').split(',').any(|entry| entry == name) != list.starts_with('^')
}
