//! What becomes of a job whose library is left without RDMA. Most libraries then take TCP, and say nothing.

use fabric_check_contract::settings::{Library, Release};

use super::context::{Context, LibraryUse};
use super::diagnosis::{fail_if, warning};
use crate::inspect::PortView;
use crate::model::fabric::{LinkLayer, LinkState};
use crate::model::finding::{Code, Finding};

const FIRST_WITH_NCCL_NET: Release = Release(2, 10, 0);

pub(super) fn is_verbs_port(port: &PortView<'_>) -> bool {
    matches!(port.nic.layer, LinkLayer::InfiniBand | LinkLayer::Ethernet)
}

pub(super) fn active_rails<'a>(context: &Context<'a>) -> impl Iterator<Item = PortView<'a>> + use<'a> {
    context.input.node.rails().filter(|rail| rail.nic.state == LinkState::Active)
}

pub(super) fn has_verbs_rails(context: &Context<'_>) -> bool {
    active_rails(context).any(|rail| is_verbs_port(&rail))
}

/// A job on one node, or on a node without rails, has no RDMA to lose.
pub(super) fn needs_rdma(context: &Context<'_>) -> bool {
    context.crosses_nodes() && active_rails(context).next().is_some()
}

pub(super) fn to_tcp(context: &Context<'_>, library: &str, cause: &str, remedy: &str) -> Option<Finding> {
    let nodes = if context.input.resources.has_nvlink_domain { "NVLink domains" } else { "nodes" };
    let message = format!("{cause}, so {library} will use TCP between {nodes}");
    needs_rdma(context).then(|| warning(Code::TcpFallback, message).with_remedy(remedy))
}

/// NVSHMEM has no transport over TCP.
pub(super) fn of_nvshmem(context: &Context<'_>, cause: &str, remedy: &str) -> Option<Finding> {
    let message = format!("{cause}, so NVSHMEM cannot reach other nodes");
    (needs_rdma(context) && !context.input.resources.has_nvlink_domain)
        .then(|| warning(Code::TcpFallback, message).with_remedy(remedy))
}

/// `NCCL_NET=IB` forbids TCP. NCCL then does not start, even on one node.
pub(super) fn of_nccl(context: &Context<'_>, is_certain: bool, cause: &str, remedy: &str) -> Option<Finding> {
    if !context.variable("NCCL_NET").is_some_and(|network| network.eq_ignore_ascii_case("IB")) {
        return to_tcp(context, "NCCL", cause, remedy);
    }
    let message = format!("{cause}, and {} allows no other network", context.setting_text("NCCL_NET"));
    let is_certain = is_certain
        && context.is_beyond_doubt("NCCL_NET")
        && context.release_of(Library::Nccl).is_none_or(|release| release >= FIRST_WITH_NCCL_NET);
    Some(fail_if(is_certain, Code::DeviceSelection, message).with_remedy(remedy))
}

/// How to take a setting away, whether it is a variable or a line in a library's file.
pub(super) fn unset(context: &Context<'_>, name: &str) -> String {
    if context.input.job.settings().variable(name).is_some() {
        format!("unset {name}")
    } else {
        format!("remove {name} from that file")
    }
}

/// Jobs of NCCL or NVSHMEM often keep MPI on TCP on purpose, since it only starts them.
pub(super) fn carries_the_data(context: &Context<'_>, library_use: LibraryUse) -> bool {
    let loads_another = ["libnccl", "librccl", "libnvshmem_host"].iter().any(|stem| context.loads(stem));
    let may_load_another = library_use == LibraryUse::Possible && context.has_variables("NCCL_");
    library_use >= LibraryUse::Possible && !loads_another && !may_load_another
}

/// Whether this provider of libfabric sends through the kernel's sockets.
pub(super) fn is_ip_provider(name: &str) -> bool {
    ["tcp", "sockets", "net", "udp"].iter().any(|provider| provider.eq_ignore_ascii_case(name))
}
