//! An inspection as a person reads it.

use fabric_check_core::inspect::facts::Module;
use fabric_check_core::model::layout::Role;
use fabric_check_core::wording::{bytes, count, or_dash, printable};

use super::rows::{CardRow, GpuRow, Inspection, PortRow};
use crate::cli::output::table;

pub fn render(inspection: &Inspection) -> String {
    let Inspection { ports, gpus, findings, .. } = inspection;
    let port_heads =
        ["PORT", "STATE", "LAYER", "Gb/s", "GID", "PCI", "NUMA", "ROLE", "GPU", "DISTANCE", "WHY"];
    let rails = ports.iter().filter(|port| port.role == Role::Rail).count();
    let of_ports = ports.iter().map(|port| card_row(port.id.to_string(), &port.card, port_settings(port)));
    let window = |gpu: &GpuRow| gpu.bar_bytes.map(|size| format!("BAR {}", bytes(size)));
    let of_gpus = gpus.iter().map(|gpu| card_row(gpu.pci.clone(), &gpu.card, Vec::from_iter(window(gpu))));
    let cards = of_ports.chain(of_gpus).filter(|row| row[1..].iter().any(|cell| cell != "-"));
    [
        table(port_heads, ports.iter().map(port_row).collect()),
        table(["GPU", "VENDOR", "MODEL", "NUMA", "FILES", "PORTS"], gpus.iter().map(gpu_row).collect()),
        table(["CARD", "FIRMWARE", "DRIVER", "PCIe", "IOMMU", "SETTINGS"], cards.collect()),
        remarks(inspection),
        findings.render(&format!("{}, {}", count(rails, "rail"), count(gpus.len(), "GPU"))),
    ]
    .concat()
}

fn module(Module { name, state, version }: &Module) -> String {
    format!("{name} {}", version.clone().unwrap_or_else(|| state.to_string()))
}

fn card_row(name: String, card: &CardRow, settings: Vec<String>) -> [String; 6] {
    let link = card.pcie_gts.zip(card.pcie_width).map(|(speed, width)| format!("{speed} GT/s x{width}"));
    [
        name,
        or_dash(card.firmware.as_ref()),
        or_dash(card.driver.as_ref().map(module)),
        or_dash(link),
        or_dash(card.iommu.as_ref()),
        list(settings),
    ]
}

fn port_settings(port: &PortRow) -> Vec<String> {
    let provider =
        port.provider.as_ref().filter(|it| it.path.is_some()).map(|it| format!("provider {}", it.name));
    [port.mtu.map(|mtu| format!("MTU {mtu}")), port.qos.summary(), provider].into_iter().flatten().collect()
}

fn remarks(Inspection { ports, modules, baseline_age, unread_bridges, .. }: &Inspection) -> String {
    let modules =
        (!modules.is_empty()).then(|| format!("modules: {}", list(modules.iter().map(module).collect())));
    let counters = match baseline_age {
        Some(age) => format!("counters: compared with those of {} min ago", age / 60),
        None => "not inspected: the counters' growth, for lack of a baseline since this boot".into(),
    };
    let bridges = count(unread_bridges.len(), "bridge");
    let acs = (!unread_bridges.is_empty())
        .then(|| format!("not inspected: ACS on {bridges}, which only root can read"));
    [modules, (!ports.is_empty()).then_some(counters), acs]
        .into_iter()
        .flatten()
        .map(|it| printable(&it) + "\n")
        .collect()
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

fn gpu_row(gpu: &GpuRow) -> [String; 6] {
    let ports = gpu.ports.iter().map(|pair| format!("{} ({})", pair.id, pair.distance.to_string())).collect();
    [
        gpu.pci.to_string(),
        gpu.vendor.to_string(),
        or_dash(gpu.model.as_ref()),
        or_dash(gpu.numa),
        list(gpu.device_nodes.clone()),
        list(ports),
    ]
}
