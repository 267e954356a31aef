//! NCCL and NVSHMEM search a RoCE port's GID table for an IPv4 address, or for what their variables say. If they find
//! none, they silently take a link-local GID, which reaches nobody behind a router.

use fabric_check_contract::settings::Library;

use super::context::{Context, LibraryUse};
use super::diagnosis::warning;
use super::libraries::{nccl, nvshmem};
use crate::inspect::PortView;
use crate::model::fabric::{LinkLayer, LinkState};
use crate::model::finding::{Code, Finding};
use crate::topology::findings;
use crate::transport::gid::{GidChoice, GidSearch};
use crate::transport::variables;

pub(super) fn check(context: &mut Context<'_>) {
    let shows_use = |library: Library, stems: &[&str]| {
        context.has_variables(library.prefix())
            || context.use_of(stems, library.prefix()) >= LibraryUse::Linked
    };
    // Most jobs with GPUs load NCCL only once they run, and need none of its variables.
    let may_use_nccl = context.input.gpus.is_some() || shows_use(Library::Nccl, &nccl::STEMS);
    let may_use_nvshmem = shows_use(Library::Nvshmem, &nvshmem::STEMS);
    for (library, may_use) in [
        (Library::Nccl, may_use_nccl && nccl::uses_verbs(context)),
        (Library::Nvshmem, may_use_nvshmem && nvshmem::uses_verbs(context)),
    ] {
        if may_use && context.input.application.spans_nodes() {
            context.report_all(findings_of(library, context));
        }
    }
}

fn findings_of(library: Library, context: &Context<'_>) -> Vec<Finding> {
    let variable = |name: &str| context.value(name).map(String::from);
    let search = match variables::gid_choice(library, &variable) {
        None => GidSearch::default(),
        Some(GidChoice::Search(search)) => search,
        Some(_) => return Vec::new(),
    };
    let selection = context.input.job.settings().intended_selection(library);
    let is_used = |rail: &PortView<'_>| {
        rail.nic.layer == LinkLayer::Ethernet
            && rail.nic.state == LinkState::Active
            && selection.selects(&rail.nic.id.device, rail.nic.id.number)
    };
    let rails = context.input.node.rails().filter(is_used);
    rails
        .filter_map(|rail| Some(findings::at_port(&rail.nic.id, misses_address(library, search, rail)?)))
        .collect()
}

fn misses_address(library: Library, search: GidSearch, rail: PortView<'_>) -> Option<Finding> {
    let gids = &rail.facts.gids;
    let best = GidChoice::Best.choose(gids).ok()?;
    if best.is_link_local() || !search.choose(gids)?.is_link_local() {
        return None;
    }
    let name = library.name();
    let has_family = gids.iter().any(|gid| gid.is_ipv4() == search.ipv4 && !gid.is_link_local());
    let (cause, remedy) = if has_family {
        (format!("none of the port's addresses fits {name}'s settings"), {
            format!(
                "correct or unset {}, and ask for a RoCE version that the port has",
                variables::range_variable(library)
            )
        })
    } else {
        let (has, family) = if search.ipv4 { ("IPv6", "AF_INET6") } else { ("IPv4", "AF_INET") };
        let setting = format!("{}={family}", variables::family_variable(library));
        (format!("the port has only {has}, which needs {setting}"), format!("set {setting}"))
    };
    let message = format!("{cause}; {name} will take a link-local address, which no router passes");
    Some(warning(Code::AddressSetting, message).with_remedy(&remedy))
}
