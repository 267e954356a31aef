//! NCCL and RCCL: the network plugin that they load at run time, and their P_Key.

use crate::doctor::context::{Context, LibfabricCaller, LibraryUse};
use crate::doctor::diagnosis::{fail_if, warning};
use crate::doctor::plugins::{self, NoAnswer, Plugin};
use crate::model::finding::{Code, Finding};
use crate::model::layout::Vendor;
use crate::transport::addressing::PKEY_FULL_MEMBER;
use crate::transport::variables::nccl_pkey_index;

pub const STEMS: [&str; 2] = ["libnccl", "librccl"];

pub fn check(context: &mut Context<'_>) {
    let library_use = context.use_of(&STEMS, "NCCL_");
    let plugin_list = context.variable("NCCL_NET_PLUGIN");
    let network = context.variable("NCCL_NET");
    let uses_no_plugin = plugin_list.is_some_and(|list| is_one_of(list, &["none", "STATIC_PLUGIN"]))
        || network.is_some_and(|network| is_one_of(network, &["IB", "Socket"]));
    if library_use < LibraryUse::Possible || uses_no_plugin {
        return;
    }
    let library = context.path_of(&STEMS).map(String::from);
    let is_rccl = context.loads("librccl") || (library.is_none() && context.input.gpus == Some(Vendor::Amd));
    let file_names = plugin_file_names(plugin_list, is_rccl);
    // NCCL_NET forbids NCCL to fall back to its own transports. Of several plugins, a later one may still load.
    let is_required = library_use == LibraryUse::Certain
        && !is_rccl
        && network.is_some()
        && plugin_list.is_none_or(|list| !list.contains(','));
    let consequence = match network {
        Some(network) => format!("NCCL_NET={network} needs it"),
        None => "NCCL will use its own transports".into(),
    };

    match plugins::find(context, library.as_deref(), &file_names) {
        Err(NoAnswer) => {}
        Ok(None) => {
            let message = match (plugin_list, network) {
                (Some(list), _) => Some(format!("NCCL_NET_PLUGIN={list} is not found; {consequence}")),
                (None, Some(_)) => Some(format!("{} is not found; {consequence}", file_names[0])),
                (None, None) => fallback_to_tcp(context, library_use, &file_names[0]),
            };
            context.report_all(message.map(|message| fail_if(is_required, Code::PluginMissing, message)));
        }
        Ok(Some(Plugin { failure: Some(failure), .. })) => {
            context.report(fail_if(is_required, failure.code, format!("{}; {consequence}", failure.message)));
        }
        Ok(Some(plugin)) => {
            if let Some(path) = plugin.trace.path_of("libfabric") {
                let caller = LibfabricCaller {
                    libfabric_path: Some(path.into()),
                    nvshmem_provider: None,
                    is_required: false,
                };
                context.libfabric_caller.get_or_insert(caller);
            }
        }
    }
}

fn is_one_of(value: &str, choices: &[&str]) -> bool {
    choices.iter().any(|choice| choice.eq_ignore_ascii_case(value))
}

/// NCCL tries each entry of `NCCL_NET_PLUGIN` as a file name, and then as the `NAME` of `libnccl-net-NAME.so`.
fn plugin_file_names(plugin_list: Option<&str>, is_rccl: bool) -> Vec<String> {
    let prefixes: &[_] = if is_rccl { &["librccl-net", "libnccl-net"] } else { &["libnccl-net"] };
    let Some(list) = plugin_list else {
        return prefixes.iter().map(|prefix| format!("{prefix}.so")).collect();
    };
    let mut names = Vec::new();
    for entry in list.split(',') {
        names.push(entry.into());
        names.extend(prefixes.iter().map(|prefix| format!("{prefix}-{entry}.so")));
    }
    names
}

/// Having no plugin is normal on InfiniBand and RoCE, which NCCL drives by itself.
fn fallback_to_tcp(context: &Context<'_>, library_use: LibraryUse, plugin: &str) -> Option<String> {
    let network = context.libfabric_network()?.name;
    (library_use >= LibraryUse::Linked && context.input.application.spans_nodes())
        .then(|| format!("{plugin} is not found, so NCCL will use TCP and not this node's {network} NICs"))
}

pub fn uses_verbs(context: &Context<'_>) -> bool {
    context.variable("NCCL_IB_DISABLE").is_none_or(|value| value == "0")
        && context.variable("NCCL_NET").is_none_or(|network| is_one_of(network, &["IB", "IBext"]))
}

/// `NCCL_IB_PKEY` is an index into the P_Key table, and not a P_Key. Its default is 0.
pub fn wrong_partition(context: &Context<'_>, pkeys: &[u16], usable_index: usize) -> Option<Finding> {
    let is_loaded = context.path_of(&STEMS).is_some();
    let index =
        nccl_pkey_index(&|name| context.variable(name).map(String::from)).or(is_loaded.then_some(0))?;
    if pkeys.get(index).is_some_and(|&pkey| pkey > PKEY_FULL_MEMBER) {
        return None;
    }
    let message = format!("NCCL takes slot {index} of the P_Key table, which has no full membership");
    Some(warning(Code::AddressSetting, message).with_remedy(&format!("set NCCL_IB_PKEY={usable_index}")))
}
