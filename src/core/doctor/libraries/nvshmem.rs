//! NVSHMEM: its transport plugins, IBGDA, GDRCopy and the size of its heap.

use super::examiner::Persona;
use super::libfabric::Client;
use super::loading::{Plugin, Unknown};
use super::{Use, Visit, finding};
use crate::inspect::{drivers, version_order};
use crate::model::finding::{Code, Finding, Owner};
use crate::wording::bytes;

pub(super) const STEMS: [&str; 2] = ["libnvshmem_host", "libnvshmem"];
const SONAMES: [&str; 3] = ["libnvshmem_host.so.3", "libnvshmem_host.so.2", "libnvshmem_host.so"];
/// The first release that rings the NIC's doorbell with no help from the GPU's driver or from GDRCopy.
const FIRST_WITH_CPU_DOORBELL: &str = "3.4.5";
const DEFAULT_HEAP: u64 = 1 << 30;

/// Says how NVSHMEM will use libfabric, if it will.
pub(super) fn examine(visit: &mut Visit<'_>) -> Option<Client> {
    let is_built_in = || {
        visit.program.as_ref().is_some_and(|it| visit.examiner.mentions(&it.0, &["NVSHMEM_"]) == Some(true))
    };
    let usage = match visit.usage(&STEMS, "NVSHMEM_") {
        Use::Configured if is_built_in() => Use::Linked,
        Use::No | Use::Configured => return None,
        usage => usage,
    };
    let library = visit.locate(&SONAMES);
    library.iter().for_each(|path| visit.list(path));
    let (has_ibgda, chosen) =
        (is_on(visit, "NVSHMEM_IB_ENABLE_IBGDA"), visit.variable("NVSHMEM_REMOTE_TRANSPORT"));
    if !visit.patient.application.spans_nodes() {
        return None;
    }
    if usage >= Use::Linked || visit.variable("NVSHMEM_SYMMETRIC_SIZE").is_some() {
        heap(visit).into_iter().for_each(|finding| visit.report(finding));
    }
    if has_ibgda {
        let _ = transport(visit, library.as_deref(), "ibgda", false);
        ibgda(visit, library.as_deref()).into_iter().for_each(|finding| visit.report(finding));
    }
    let Some(chosen) = chosen.map(str::to_lowercase) else {
        let (provider, nics) = visit.native_provider().filter(|_| usage >= Use::Linked)?;
        let message = format!("NVSHMEM's default transport cannot use this node's {nics} NICs");
        let remedy =
            format!("set NVSHMEM_REMOTE_TRANSPORT=libfabric and NVSHMEM_LIBFABRIC_PROVIDER={provider}");
        visit.report(finding(Code::DeviceSelection, false, message).with_remedy(&remedy));
        return None;
    };
    // With another way between nodes, NVSHMEM does without this transport.
    let is_vital = usage == Use::Certain && !has_ibgda && !visit.patient.surroundings.has_nvlink_domain;
    let plugin = (chosen != "none").then(|| transport(visit, library.as_deref(), &chosen, is_vital))?.ok()?;
    if chosen != "libfabric" || plugin.as_ref().is_some_and(|plugin| plugin.defect.is_some()) {
        return None;
    }
    let persona = match visit.variable("NVSHMEM_LIBFABRIC_PROVIDER").map(str::to_lowercase).as_deref() {
        Some("efa") => Persona::Efa,
        Some("verbs") => Persona::Verbs,
        _ => Persona::Cxi,
    };
    if persona == Persona::Efa {
        gdrcopy(visit).into_iter().for_each(|finding| visit.report(finding));
    }
    let path = plugin.as_ref().map_or(&visit.trace, |it| &it.trace).path_of("libfabric").map(String::from);
    Some(Client { is_vital: is_vital && path.is_some(), path, as_nvshmem: Some(persona) })
}

/// As NVSHMEM reads a switch.
pub(super) fn is_on(visit: &Visit<'_>, name: &str) -> bool {
    visit.variable(name).is_some_and(|value| !value.starts_with(['0', 'n', 'N', 'f', 'F']))
}

fn transport(
    visit: &mut Visit<'_>,
    library: Option<&str>,
    name: &str,
    is_vital: bool,
) -> Result<Option<Plugin>, Unknown> {
    let file = format!("nvshmem_transport_{name}.so");
    // It ends in the version of the plugins' interface, which only the library's text tells.
    let names: Vec<_> = (1..=6).rev().map(|major| format!("{file}.{major}")).chain([file.clone()]).collect();
    let plugin = visit.plugin(library, &names)?;
    let folder = |path: &str| visit.examiner.identity(path).folder().to_owned();
    let found = match (&plugin, library) {
        (Some(Plugin { defect: Some((code, message)), .. }), _) => Some(finding(*code, is_vital, message)),
        (Some(plugin), Some(library)) if !folder(&plugin.path).starts_with(&folder(library)) => {
            let message = format!(
                "NVSHMEM comes from {}, and its plugin from {}",
                folder(library),
                folder(&plugin.path)
            );
            Some(finding(Code::LibrariesMixed, false, message))
        }
        // Early releases have their transports built in.
        (None, Some(library)) if visit.examiner.mentions(library, &["nvshmem_transport_"]) == Some(true) => {
            Some(finding(Code::PluginMissing, false, format!("NVSHMEM's plugin {file} is not found")))
        }
        _ => None,
    };
    found.into_iter().for_each(|finding| visit.report(finding));
    Ok(plugin)
}

fn ibgda(visit: &Visit<'_>, library: Option<&str>) -> Option<Finding> {
    let mut drivers = visit.patient.node.rails().map(|rail| rail.facts.card.driver.as_ref()).peekable();
    if drivers.peek().is_some() && drivers.all(|driver| driver.is_some_and(|it| it.name != "mlx5_core")) {
        return Some(finding(Code::IbgdaUnready, false, "IBGDA is on, and this node has no mlx5 rail"));
    }
    let file = library.map(|path| visit.examiner.identity(path)).unwrap_or_default();
    let (why, remedy) = match file.release() {
        _ if visit.variable("NVSHMEM_IBGDA_NIC_HANDLER").is_some_and(|it| it.eq_ignore_ascii_case("gpu")) => {
            ("NVSHMEM_IBGDA_NIC_HANDLER=gpu".into(), "unset NVSHMEM_IBGDA_NIC_HANDLER")
        }
        Some(version)
            if version_order(version, FIRST_WITH_CPU_DOORBELL).is_lt() && gdrcopy(visit).is_some() =>
        {
            (format!("NVSHMEM {version} without GDRCopy"), "use NVSHMEM 3.4.5 or later")
        }
        _ => return None,
    };
    let message = format!("IBGDA with {why} needs PeerMappingOverride, which NVIDIA's driver was not given");
    let remedy =
        format!("{remedy}, or have the driver loaded with NVreg_RegistryDwords=\"PeerMappingOverride=1;\"");
    (visit.patient.surroundings.maps_peers == Some(false))
        .then(|| finding(Code::IbgdaUnready, false, message).with_remedy(&remedy))
}

/// Why GDRCopy cannot be used.
fn gdrcopy(visit: &Visit<'_>) -> Option<Finding> {
    let condition = visit.patient.node.readings;
    let what = match condition.gdrcopy.and_then(drivers::gdrcopy) {
        Some(broken) => return Some(Finding { owner: Owner::Job, ..broken }),
        None if visit.locate(&["libgdrapi.so.2"]).is_none() => "libgdrapi.so.2 is not found",
        None => return None,
    };
    Some(finding(Code::LibraryMissing, false, format!("NVSHMEM needs GDRCopy on EFA, and {what}")))
}

fn heap(visit: &Visit<'_>) -> Option<Finding> {
    let heap = visit.variable("NVSHMEM_SYMMETRIC_SIZE").map_or(Some(DEFAULT_HEAP), size)?;
    let window = visit
        .patient
        .node
        .readings
        .gpus
        .iter()
        .filter_map(|gpu| gpu.bar_bytes)
        .min()
        .filter(|&it| it < heap)?;
    let message =
        format!("NVSHMEM's heap is {}, and NICs can reach only {} of a GPU", bytes(heap), bytes(window));
    let remedy = format!("set NVSHMEM_SYMMETRIC_SIZE={}M, or have large BARs enabled", window >> 21);
    Some(finding(Code::GpuBarSmall, false, message).with_remedy(&remedy))
}

/// `512M`, `1.5g`.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let steps = unit.chars().next().map_or(Some(0), |unit| "_kmgt".find(unit.to_ascii_lowercase()))?;
    Some((number.trim().parse::<f64>().ok()? * (1u64 << (10 * steps)) as f64) as u64)
}
