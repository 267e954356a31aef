//! The network plugin that NCCL or RCCL loads at run time: whether it is found, loads, and fits that release.

use std::ops::RangeInclusive;

use fabric_check_contract::settings::{Library, Release};

use crate::doctor::context::{Context, LibfabricCaller, LibraryUse};
use crate::doctor::diagnosis::fail_if;
use crate::doctor::fallback;
use crate::doctor::plugins::{self, NoAnswer, Plugin};
use crate::model::finding::Code;
use crate::model::layout::Vendor;

/// HPC-X's plugin drives InfiniBand and RoCE itself. It has this switch in place of `NCCL_IB_DISABLE`.
pub const SWITCH_OF_HPCX: &str = "IBEXT_DISABLE";
const INTERFACE: &str = "ncclNetPlugin_v";
/// The versions of the plugin interface that NCCL takes, from each release on. Releases after the last may take later
/// versions too.
const INTERFACES: [(Release, RangeInclusive<u32>); 9] = [
    (Release(2, 8, 0), 4..=4),
    (Release(2, 12, 0), 4..=5),
    (Release(2, 13, 0), 4..=6),
    (Release(2, 19, 0), 5..=7),
    (Release(2, 20, 0), 5..=8),
    (Release(2, 24, 0), 5..=9),
    (Release(2, 26, 0), 6..=10),
    (Release(2, 28, 0), 6..=11),
    (Release(2, 30, 0), 6..=32),
];

pub enum NetPlugin {
    /// The job's settings rule a plugin out.
    Declined,
    Missing,
    Usable {
        path: String,
    },
    /// The plugin was not inspected, or its fault has been reported.
    InDoubt,
}

pub fn check(
    context: &mut Context<'_>,
    library: Option<&str>,
    library_use: LibraryUse,
    is_likely: bool,
) -> NetPlugin {
    let Some(file_names) = file_names(context, library) else { return NetPlugin::Declined };
    let plugin_list = context.variable("NCCL_NET_PLUGIN");
    let network = context.variable("NCCL_NET");
    // pip installs NCCL with PyTorch, even for jobs on CPUs.
    let is_only_installed = context.python().is_some()
        && context.input.application.nodes.is_some()
        && context.input.node.layout.gpus.is_empty();
    let needs_plugin =
        context.libfabric_network().filter(|_| fallback::needs_rdma(context) && !is_only_installed);
    let is_wanted = plugin_list.or(network).is_some() || (needs_plugin.is_some() && is_likely);
    // NCCL_NET forbids NCCL to fall back to its own transports. Of several plugins, a later one may still load.
    let is_only_plugin = plugin_list.is_none_or(|list| !list.contains(','));
    let is_required = library_use == LibraryUse::Certain
        && !is_rccl(context, library)
        && network.is_some()
        && is_only_plugin
        && ["NCCL_NET", "NCCL_NET_PLUGIN"].iter().all(|name| context.is_beyond_doubt(name));
    let consequence = match (network, needs_plugin) {
        (Some(_), _) => format!("{} needs it", context.setting_text("NCCL_NET")),
        (None, Some(network)) => format!("NCCL will use TCP, and not this node's {} NICs", network.name),
        (None, None) => "NCCL will use its own transports".into(),
    };
    let finding = |code, cause: &str| fail_if(is_required, code, format!("{cause}; {consequence}"));

    let fault = match plugins::find(context, library, &file_names) {
        // Having no plugin is normal on InfiniBand and RoCE, which NCCL drives by itself.
        Ok(None) if !is_wanted => return NetPlugin::Missing,
        Ok(None) if context.input.application.script.may_add_libraries => return NetPlugin::InDoubt,
        Ok(None) => {
            let name = plugin_list.map_or(file_names[0].clone(), |_| context.setting_text("NCCL_NET_PLUGIN"));
            finding(Code::PluginMissing, &format!("{name} is not found"))
        }
        Err(NoAnswer) => return NetPlugin::InDoubt,
        Ok(Some(Plugin { failure: Some(failure), .. })) => finding(failure.code, &failure.message),
        Ok(Some(plugin)) => match wrong_interface(context, &plugin.path).filter(|_| is_only_plugin) {
            Some(cause) => finding(Code::PluginBroken, &cause)
                .with_remedy("use a plugin that is built for this release of NCCL"),
            None => return usable(context, plugin, library_use),
        },
    };
    if library_use >= LibraryUse::Possible {
        context.report(fault);
    }
    NetPlugin::InDoubt
}

fn usable(context: &mut Context<'_>, plugin: Plugin, library_use: LibraryUse) -> NetPlugin {
    if let Some(path) = plugin.trace.path_of("libfabric").filter(|_| library_use >= LibraryUse::Possible) {
        let caller =
            LibfabricCaller { libfabric_path: Some(path.into()), nvshmem_provider: None, is_required: false };
        context.libfabric_caller.get_or_insert(caller);
    }
    NetPlugin::Usable { path: plugin.path }
}

pub fn finds_that_of_hpcx(context: &Context<'_>, library: Option<&str>) -> bool {
    let names = file_names(context, library).unwrap_or_default();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    !names.is_empty()
        && context.locate(&names).is_some_and(|path| context.file_mentions(&path, SWITCH_OF_HPCX))
}

fn is_rccl(context: &Context<'_>, library: Option<&str>) -> bool {
    context.loads("librccl") || (library.is_none() && context.input.gpus == Some(Vendor::Amd))
}

/// NCCL tries each entry of `NCCL_NET_PLUGIN` as a file name, and then as the `NAME` of `libnccl-net-NAME.so`. The
/// result is `None` if it will use no such file.
fn file_names(context: &Context<'_>, library: Option<&str>) -> Option<Vec<String>> {
    let is_one_of = |name, choices: [&str; 2]| {
        context.variable(name).is_some_and(|value| choices.iter().any(|it| it.eq_ignore_ascii_case(value)))
    };
    if is_one_of("NCCL_NET_PLUGIN", ["none", "STATIC_PLUGIN"]) || is_one_of("NCCL_NET", ["IB", "Socket"]) {
        return None;
    }
    let prefixes: &[_] =
        if is_rccl(context, library) { &["librccl-net", "libnccl-net"] } else { &["libnccl-net"] };
    let Some(list) = context.variable("NCCL_NET_PLUGIN") else {
        return Some(prefixes.iter().map(|prefix| format!("{prefix}.so")).collect());
    };
    let mut names = Vec::new();
    for entry in list.split(',') {
        names.push(entry.into());
        names.extend(prefixes.iter().map(|prefix| format!("{prefix}-{entry}.so")));
    }
    Some(names)
}

/// NCCL passes over a plugin that has no version of the interface that it knows. A file that has none at all may have
/// it from a library that it links.
fn wrong_interface(context: &Context<'_>, plugin: &str) -> Option<String> {
    if !context.file_mentions(plugin, INTERFACE) {
        return None;
    }
    let release @ Release(major, minor, _) = context.release_of(Library::Nccl)?;
    let (_, versions) = INTERFACES.iter().rfind(|(first, _)| *first <= release)?;
    let symbols: Vec<_> = versions.clone().map(|version| format!("{INTERFACE}{version}\0")).collect();
    let symbols: Vec<_> = symbols.iter().map(String::as_str).collect();
    (context.software.mentions(plugin, &symbols) == Some(false))
        .then(|| format!("{plugin} has no version of the plugin interface that NCCL {major}.{minor} takes"))
}
