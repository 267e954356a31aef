//! An inspection as a person reads it.

use fabric_check_core::inspect::facts::Module;
use fabric_check_core::model::layout::Role;
use fabric_check_core::wording::{bytes, count, or_dash, printable};

use super::rows::{CardRow, GpuRow, Inspection, PortRow};
use crate::cli::output::table;

/// `now` is in seconds since 1970.
pub fn render(inspection: &Inspection, now: u64) -> String {
    let Inspection { ports, gpus, findings, .. } = inspection;
    let port_headings =
        ["PORT", "STATE", "LAYER", "Gb/s", "GID", "PCI", "NUMA", "ROLE", "GPU", "DISTANCE", "WHY"];
    let rails = ports.iter().filter(|port| port.role == Role::Rail).count();
    let port_cards =
        ports.iter().filter_map(|port| card_row(port.id.to_string(), &port.card, port_settings(port)));
    let gpu_cards = gpus.iter().filter_map(|gpu| card_row(gpu.pci.clone(), &gpu.card, gpu_settings(gpu)));
    let cards = port_cards.chain(gpu_cards);
    [
        table(port_headings, ports.iter().map(port_row).collect()),
        table(["GPU", "VENDOR", "MODEL", "NUMA", "FILES", "PORTS"], gpus.iter().map(gpu_row).collect()),
        table(["CARD", "FIRMWARE", "DRIVER", "PCIe", "IOMMU", "SETTINGS"], cards.collect()),
        table(["LINK", "ADDRESS", "RECORD"], ports.iter().filter_map(|port| link_row(port, now)).collect()),
        remarks(inspection),
        findings.render(&format!("{}, {}", count(rails, "rail"), count(gpus.len(), "GPU"))),
    ]
    .concat()
}

fn module(Module { name, state, version }: &Module) -> String {
    format!("{name} {}", version.clone().unwrap_or_else(|| state.to_string()))
}

/// A card of which nothing is known gets no row.
fn card_row(name: String, card: &CardRow, settings: Vec<String>) -> Option<[String; 6]> {
    let driver = card.driver.as_ref().map(module);
    let link = card.pcie_gts.zip(card.pcie_width).map(|(speed, width)| format!("{speed} GT/s x{width}"));
    let facts = [card.firmware.clone(), driver, link, card.iommu.clone()];
    if facts.iter().all(Option::is_none) && settings.is_empty() {
        return None;
    }
    let [firmware, driver, link, iommu] = facts.map(or_dash);
    Some([name, firmware, driver, link, iommu, list(settings)])
}

fn gpu_settings(gpu: &GpuRow) -> Vec<String> {
    Vec::from_iter(gpu.bar_bytes.map(|size| format!("BAR {}", bytes(size))))
}

fn port_settings(port: &PortRow) -> Vec<String> {
    let installed = port.provider.as_ref().filter(|provider| provider.path.is_some());
    let provider = installed.map(|provider| format!("provider {}", provider.name));
    [port.mtu.map(|mtu| format!("MTU {mtu}")), port.qos.pfc_setup().map(|setup| setup.to_string()), provider]
        .into_iter()
        .flatten()
        .collect()
}

fn remarks(Inspection { ports, modules, baseline_age, unread_bridges, .. }: &Inspection) -> String {
    let mut lines = Vec::new();
    if !modules.is_empty() {
        lines.push(format!("modules: {}", list(modules.iter().map(module).collect())));
    }
    if !ports.is_empty() {
        lines.push(match baseline_age {
            Some(age) => format!("counters: compared with those of {} min ago", age / 60),
            None => "not inspected: the counters' growth, for lack of a baseline since this boot".into(),
        });
    }
    if !unread_bridges.is_empty() {
        let bridges = count(unread_bridges.len(), "bridge");
        lines.push(format!("not inspected: ACS on {bridges}, which could not be read (that takes root)"));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn list(items: Vec<String>) -> String {
    if items.is_empty() { "-".into() } else { items.join(", ") }
}

fn port_row(port: &PortRow) -> [String; 11] {
    [
        port.id.to_string(),
        port.state.to_string(),
        port.link_layer.to_string(),
        or_dash(port.rate_gbps),
        or_dash(port.gid_index),
        or_dash(port.pci.as_ref()),
        or_dash(port.numa),
        port.role.to_string(),
        or_dash(port.gpu.as_ref()),
        or_dash(port.distance),
        port.reason.to_string(),
    ]
}

/// A port with no address and no record gets no row.
fn link_row(PortRow { id, identity, cable, .. }: &PortRow, now: u64) -> Option<[String; 3]> {
    let record = cable.as_ref().map(|cable| cable.describe(now));
    (identity.is_some() || cable.is_some())
        .then(|| [id.to_string(), or_dash(identity.as_ref()), or_dash(record)])
}

fn gpu_row(gpu: &GpuRow) -> [String; 6] {
    let ports = gpu.ports.iter().map(|pair| format!("{} ({})", pair.id, pair.distance)).collect();
    [
        gpu.pci.to_string(),
        gpu.vendor.to_string(),
        or_dash(gpu.model.as_ref()),
        or_dash(gpu.numa),
        list(gpu.device_nodes.clone()),
        list(ports),
    ]
}
