//! NVSHMEM: its transport plugins, IBGDA, GDRCopy, the size of its heap, its bootstrap and its P_Key.

use std::collections::BTreeSet;

use fabric_check_contract::settings::{Library, Release, nvshmem};

use super::pmi;
use crate::doctor::context::{Context, LibfabricCaller, LibfabricNetwork, LibraryUse};
use crate::doctor::diagnosis::{fail_if, warning};
use crate::doctor::plugins::{self, NoAnswer, Plugin};
use crate::doctor::software::NvshmemProvider;
use crate::inspect::{drivers, version_order};
use crate::model::finding::{Code, Finding, Owner};
use crate::wording::{bytes, printable};

pub const STEMS: [&str; 2] = ["libnvshmem_host", "libnvshmem"];
const SONAMES: [&str; 3] = ["libnvshmem_host.so.3", "libnvshmem_host.so.2", "libnvshmem_host.so"];
/// From this release on, NVSHMEM rings the NIC's doorbell with no help from the GPU's driver or from GDRCopy.
const FIRST_WITH_CPU_DOORBELL: &str = "3.4.5";
/// Earlier releases always use the first entry of the P_Key table.
const FIRST_WITH_PARTITIONS: &str = "3.7.0";
const DEFAULT_HEAP_BYTES: u64 = 1 << 30;

pub fn check(context: &mut Context<'_>) {
    // Any application may load NVSHMEM once it runs.
    context.diagnosis.nvshmem_file_in_container = file_in_container(context);
    let library_use = match context.use_of(&STEMS, "NVSHMEM_") {
        // NVSHMEM may be linked statically.
        LibraryUse::Configured if context.program_mentions("NVSHMEM_") => LibraryUse::Linked,
        LibraryUse::No | LibraryUse::Configured => return,
        library_use => library_use,
    };
    let library = context.locate(&SONAMES);
    let library = library.as_deref();
    if let Some(path) = library {
        context.record_file(path);
    }
    if !context.input.application.spans_nodes() {
        return;
    }
    if library_use >= LibraryUse::Linked || context.variable("NVSHMEM_SYMMETRIC_SIZE").is_some() {
        context.report_all(heap_exceeds_bar(context));
    }
    if has_ibgda(context) {
        // The plugin's faults are reported, and nothing else needs it.
        let _ = check_transport_plugin(context, library, "ibgda", false);
        context.report_all(ibgda_without_mlx5(context).or_else(|| ibgda_without_doorbell(context, library)));
    }
    match context.variable("NVSHMEM_REMOTE_TRANSPORT").map(str::to_lowercase).as_deref() {
        None if library_use >= LibraryUse::Linked => context.report_all(wrong_default_transport(context)),
        None | Some("none") => {}
        Some(transport) => check_chosen_transport(context, library, transport, library_use),
    }
}

fn file_in_container(context: &Context<'_>) -> Option<String> {
    let release = context.input.application.in_container.then(|| context.release_of(Library::Nvshmem))?;
    let job = context.input.job.settings();
    let names = [Library::Nvshmem.variable(), nvshmem::MAPPING, nvshmem::MAPPING_SWITCH];
    let line = names.into_iter().find_map(|name| job.line_of(name, release.unwrap_or(Release::NEWEST)))?;
    Some(printable(&line.path.to_string_lossy()))
}

fn has_ibgda(context: &Context<'_>) -> bool {
    nvshmem::has_ibgda(&|name| context.value(name).map(String::from))
}

fn wrong_default_transport(context: &Context<'_>) -> Option<Finding> {
    let LibfabricNetwork { name, provider } = context.libfabric_network()?;
    let message = format!("NVSHMEM's default transport cannot use this node's {name} NICs");
    let remedy = format!("set NVSHMEM_REMOTE_TRANSPORT=libfabric and NVSHMEM_LIBFABRIC_PROVIDER={provider}");
    Some(warning(Code::DeviceSelection, message).with_remedy(&remedy))
}

fn check_chosen_transport(
    context: &mut Context<'_>,
    library: Option<&str>,
    transport: &str,
    library_use: LibraryUse,
) {
    // With IBGDA or NVLink between the nodes, NVSHMEM does without this transport.
    let is_required = library_use == LibraryUse::Certain
        && !has_ibgda(context)
        && !context.input.resources.has_nvlink_domain;
    let Ok(plugin) = check_transport_plugin(context, library, transport, is_required) else { return };
    if transport != "libfabric" || plugin.as_ref().is_some_and(|plugin| plugin.failure.is_some()) {
        return;
    }
    let provider = match context.variable("NVSHMEM_LIBFABRIC_PROVIDER").map(str::to_lowercase).as_deref() {
        Some("efa") => NvshmemProvider::Efa,
        Some("verbs") => NvshmemProvider::Verbs,
        _ => NvshmemProvider::Cxi,
    };
    if provider == NvshmemProvider::Efa {
        context.report_all(unusable_gdrcopy(context));
    }
    let trace = plugin.as_ref().map_or(&context.trace, |plugin| &plugin.trace);
    let libfabric_path = trace.path_of("libfabric").map(String::from);
    context.libfabric_caller.get_or_insert(LibfabricCaller {
        is_required: is_required && libfabric_path.is_some(),
        libfabric_path,
        nvshmem_provider: Some(provider),
    });
}

fn check_transport_plugin(
    context: &mut Context<'_>,
    library: Option<&str>,
    transport: &str,
    is_required: bool,
) -> Result<Option<Plugin>, NoAnswer> {
    let file = format!("nvshmem_transport_{transport}.so");
    let versions = interface_versions(context, library).into_iter().rev();
    let names: Vec<_> = versions.map(|major| format!("{file}.{major}")).chain([file.clone()]).collect();
    let plugin = plugins::find(context, library, &names)?;
    let finding = match (&plugin, library) {
        (Some(Plugin { failure: Some(failure), .. }), _) => {
            Some(fail_if(is_required, failure.code, &failure.message))
        }
        (Some(plugin), Some(library)) => plugin_from_elsewhere(context, library, plugin),
        // Early releases have their transports built in, and never mention such files.
        (None, Some(library)) if context.file_mentions(library, "nvshmem_transport_") => {
            Some(warning(Code::PluginMissing, format!("NVSHMEM's plugin {file} is not found")))
        }
        _ => None,
    };
    context.report_all(finding);
    Ok(plugin)
}

/// A plugin's name ends in the version of the plugins' interface, which NVSHMEM does not publish. The plugins that are
/// installed with the library show it. Failing those, it may be that of any plugin within the job's reach.
fn interface_versions(context: &Context<'_>, library: Option<&str>) -> BTreeSet<u32> {
    let versions_in = |folder: &str| {
        let plugins = context
            .software
            .entries(folder)
            .into_iter()
            .filter(|name| name.starts_with("nvshmem_transport_"));
        plugins.filter_map(|name| name.split_once(".so.")?.1.split('.').next()?.parse().ok())
    };
    let own: BTreeSet<_> =
        library.iter().flat_map(|library| versions_in(&context.folder_of(library))).collect();
    if !own.is_empty() {
        return own;
    }
    let loaded = context.trace.loaded.iter().filter_map(|loaded| Some(loaded.path.rsplit_once('/')?.0));
    let folders: BTreeSet<_> =
        context.variable("LD_LIBRARY_PATH").unwrap_or_default().split(':').chain(loaded).collect();
    folders.into_iter().flat_map(versions_in).collect()
}

fn plugin_from_elsewhere(context: &Context<'_>, library: &str, plugin: &Plugin) -> Option<Finding> {
    let library_folder = context.folder_of(library);
    let plugin_folder = context.folder_of(&plugin.path);
    let message = format!("NVSHMEM comes from {library_folder}, and its plugin from {plugin_folder}");
    (!plugin_folder.starts_with(&library_folder)).then(|| warning(Code::LibrariesMixed, message))
}

/// A rail whose driver is unknown may be an mlx5.
fn ibgda_without_mlx5(context: &Context<'_>) -> Option<Finding> {
    let drivers: Vec<_> = context.input.node.rails().map(|rail| rail.facts.card.driver.as_ref()).collect();
    let all_are_others = drivers.iter().all(|driver| driver.is_some_and(|driver| driver.name != "mlx5_core"));
    (!drivers.is_empty() && all_are_others)
        .then(|| warning(Code::IbgdaUnready, "IBGDA is on, and this node has no mlx5 rail"))
}

/// A GPU can ring the NIC's doorbell only with `PeerMappingOverride`. Without that, the CPU must ring it.
fn ibgda_without_doorbell(context: &Context<'_>, library: Option<&str>) -> Option<Finding> {
    if context.input.resources.has_peer_mapping_override != Some(false) {
        return None;
    }
    let handler = context.variable("NVSHMEM_IBGDA_NIC_HANDLER");
    let (cause, remedy) = if handler.is_some_and(|handler| handler.eq_ignore_ascii_case("gpu")) {
        ("NVSHMEM_IBGDA_NIC_HANDLER=gpu".into(), "unset NVSHMEM_IBGDA_NIC_HANDLER")
    } else if let Some(release) = release_older_than(context, library?, FIRST_WITH_CPU_DOORBELL)
        && unusable_gdrcopy(context).is_some()
    {
        (format!("NVSHMEM {release} without GDRCopy"), "use NVSHMEM 3.4.5 or later")
    } else {
        return None;
    };
    let message =
        format!("IBGDA with {cause} needs PeerMappingOverride, which NVIDIA's driver was not given");
    let remedy =
        format!("{remedy}, or have the driver loaded with NVreg_RegistryDwords=\"PeerMappingOverride=1;\"");
    Some(warning(Code::IbgdaUnready, message).with_remedy(&remedy))
}

/// Gives the library's release, if that is known and comes before `threshold`.
fn release_older_than(context: &Context<'_>, library: &str, threshold: &str) -> Option<String> {
    let file = context.software.identity(library);
    file.release().filter(|release| version_order(release, threshold).is_lt()).map(String::from)
}

fn unusable_gdrcopy(context: &Context<'_>) -> Option<Finding> {
    if let Some(finding) = context.input.node.readings.gdrcopy.and_then(drivers::bad_gdrcopy_file) {
        return Some(Finding { owner: Owner::Job, ..finding });
    }
    let message = "NVSHMEM needs GDRCopy on EFA, and libgdrapi.so.2 is not found";
    context.locate(&["libgdrapi.so.2"]).is_none().then(|| warning(Code::LibraryMissing, message))
}

fn heap_exceeds_bar(context: &Context<'_>) -> Option<Finding> {
    let heap = context.variable("NVSHMEM_SYMMETRIC_SIZE").map_or(Some(DEFAULT_HEAP_BYTES), parse_size)?;
    let bar = context.input.node.readings.gpus.iter().filter_map(|gpu| gpu.bar_bytes).min()?;
    if bar >= heap {
        return None;
    }
    let message = format!(
        "NVSHMEM's heap is {}, and NICs can reach only {} of a GPU's memory",
        bytes(heap),
        bytes(bar)
    );
    let half_bar_mib = (bar / 2) >> 20;
    let remedy = format!("set NVSHMEM_SYMMETRIC_SIZE={half_bar_mib}M, or have large BARs enabled");
    Some(warning(Code::GpuBarSmall, message).with_remedy(&remedy))
}

/// Reads a size such as `512M` or `1.5g`.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = match unit.chars().next() {
        Some(letter) => "kmgt".find(letter.to_ascii_lowercase())? + 1,
        None => 0,
    };
    Some((number.trim().parse::<f64>().ok()? * (1u64 << (10 * power)) as f64) as u64)
}

/// NVSHMEM's default bootstrap speaks PMI-2, unless `NVSHMEM_BOOTSTRAP_PMI` chooses PMIx.
pub fn wrong_pmi(context: &Context<'_>) -> Option<Finding> {
    let pmi = pmi::of_step(context.input.application)?;
    let uses_pmi =
        context.variable("NVSHMEM_BOOTSTRAP").is_none_or(|bootstrap| bootstrap.eq_ignore_ascii_case("PMI"));
    if !context.program_links(&STEMS) || !uses_pmi {
        return None;
    }
    let needs = match context.variable("NVSHMEM_BOOTSTRAP_PMI") {
        Some(kind) if kind.eq_ignore_ascii_case("PMIX") => "pmix",
        _ => "pmi2",
    };
    let remedy = match pmi {
        "pmix" => "set NVSHMEM_BOOTSTRAP_PMI=PMIX".into(),
        "pmi2" => "set NVSHMEM_BOOTSTRAP_PMI=PMI-2".into(),
        "none" => format!("give srun --mpi={needs}"),
        _ => return None,
    };
    (pmi != needs).then(|| pmi::mismatch("NVSHMEM's bootstrap", needs, pmi, &remedy))
}

pub fn uses_verbs(context: &Context<'_>) -> bool {
    !nvshmem::verbs_transports(&|name| context.value(name).map(String::from)).is_empty()
}

pub fn wrong_partition(context: &Context<'_>, _pkeys: &[u16], usable_index: usize) -> Option<Finding> {
    if usable_index == 0 {
        return None;
    }
    let release = release_older_than(context, context.path_of(&STEMS)?, FIRST_WITH_PARTITIONS)?;
    let message =
        format!("NVSHMEM {release} takes slot 0 of the P_Key table, and the usable one is {usable_index}");
    Some(warning(Code::AddressSetting, message).with_remedy("use NVSHMEM 3.7 or later"))
}
