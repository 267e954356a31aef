//! The network plugin that NCCL or RCCL loads at run time.

use super::libfabric::Client;
use super::{Use, Visit, finding};
use crate::model::finding::Code;
use crate::model::layout::Vendor;

pub(super) const STEMS: [&str; 2] = ["libnccl", "librccl"];

/// Says how the plugin will use libfabric, if it will.
pub(super) fn examine(visit: &mut Visit<'_>) -> Option<Client> {
    let usage = visit.usage(&STEMS, "NCCL_");
    let (named, network) = (visit.variable("NCCL_NET_PLUGIN"), visit.variable("NCCL_NET"));
    let is_built_in = |name: &str, names: [&str; 2]| names.iter().any(|it| it.eq_ignore_ascii_case(name));
    if usage < Use::Possible
        || named.is_some_and(|name| is_built_in(name, ["none", "STATIC_PLUGIN"]))
        || network.is_some_and(|name| is_built_in(name, ["IB", "Socket"]))
    {
        return None;
    }
    let library = visit.path_of(&STEMS).map(String::from);
    let is_rccl = visit.trace.path_of("librccl").is_some()
        || library.is_none() && visit.patient.gpus == Some(Vendor::Amd);
    let prefixes: &[_] = if is_rccl { &["librccl-net", "libnccl-net"] } else { &["libnccl-net"] };
    let forms = |name: &str| prefixes.iter().map(|prefix| format!("{prefix}{name}.so")).collect::<Vec<_>>();
    let names = named.map_or(forms(""), |list| {
        list.split(',')
            .flat_map(|name| [name.to_owned()].into_iter().chain(forms(&format!("-{name}"))))
            .collect()
    });
    // NCCL_NET forbids the fall-back. Of several plugins, a later one may load.
    let is_vital = usage == Use::Certain && network.is_some() && named.is_none_or(|list| !list.contains(','));
    let outcome =
        network.map_or("NCCL will use its own transports".into(), |it| format!("NCCL_NET={it} needs it"));

    let Some(plugin) = visit.plugin(library.as_deref(), &names).ok()? else {
        let message = match (named, network, visit.native_provider()) {
            (Some(name), ..) => format!("NCCL_NET_PLUGIN={name} is not found; {outcome}"),
            (None, Some(_), _) => format!("{} is not found; {outcome}", names[0]),
            (None, None, Some((_, nics)))
                if usage >= Use::Linked && visit.patient.application.spans_nodes() =>
            {
                format!("{} is not found, so NCCL will use TCP and not this node's {nics} NICs", names[0])
            }
            _ => return None,
        };
        visit.report(finding(Code::PluginMissing, is_vital && !is_rccl, message));
        return None;
    };
    if let Some((code, message)) = plugin.defect {
        visit.report(finding(code, is_vital && !is_rccl, format!("{message}; {outcome}")));
        return None;
    }
    let path = plugin.trace.path_of("libfabric")?.into();
    Some(Client { path: Some(path), as_nvshmem: None, is_vital: false })
}
