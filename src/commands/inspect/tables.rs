//! An inspection as a person reads it.

use std::io::Write;

use serde::Serialize;
use serde_json::Value;
use tabwriter::TabWriter;

use super::inspection::{GpuRow, Inspection, PortRow};
use crate::pure::finding::Finding;
use crate::pure::port::PortId;
use crate::pure::text::{count, printable};
use crate::pure::topology::Role;

pub fn render(inspection: &Inspection) -> String {
    let Inspection { node, verdict, ports, gpus, findings, .. } = inspection;
    let port_heads =
        ["PORT", "STATE", "LAYER", "Gb/s", "GID", "PCI", "NUMA", "ROLE", "GPU", "DISTANCE", "WHY"];
    let rails = ports.iter().filter(|port| port.role == Role::Rail).count();
    let summary =
        format!("{node}: {}, {}: {}", count(rails, "rail"), count(gpus.len(), "GPU"), cell(verdict));
    let lines = [summary].into_iter().chain(findings.iter().map(finding_line));
    [
        table(port_heads, ports.iter().map(port_row).collect()),
        table(["GPU", "VENDOR", "MODEL", "NUMA", "FILES", "PORTS"], gpus.iter().map(gpu_row).collect()),
        lines.map(|line| printable(&line) + "\n").collect(),
    ]
    .concat()
}

/// A value in the JSON's own words.
fn cell(value: impl Serialize) -> String {
    match serde_json::to_value(value).unwrap_or_default() {
        Value::Null => "-".into(),
        Value::String(text) => text,
        other => other.to_string(),
    }
}

fn list(items: Vec<String>) -> String {
    if items.is_empty() { "-".into() } else { items.join(", ") }
}

fn port_row(port: &PortRow) -> [String; 11] {
    [
        port.id.to_string(),
        cell(port.state),
        cell(port.link_layer),
        cell(port.rate_gbps.map(|rate| rate.to_string())),
        cell(port.gid_index),
        cell(&port.pci),
        cell(port.numa),
        cell(port.role),
        cell(&port.gpu),
        cell(port.distance),
        cell(port.reason),
    ]
}

fn gpu_row(gpu: &GpuRow) -> [String; 6] {
    let ports = gpu.ports.iter().map(|pair| format!("{} ({})", pair.id, cell(pair.distance))).collect();
    [
        cell(&gpu.pci),
        cell(gpu.vendor),
        cell(&gpu.model),
        cell(gpu.numa),
        list(gpu.device_nodes.clone()),
        list(ports),
    ]
}

fn finding_line(finding: &Finding) -> String {
    let port = finding.device.clone().zip(finding.port).map(|(device, number)| PortId { device, number });
    let subject = port.map(|port| format!("{port}: ")).unwrap_or_default();
    format!("  {}: {subject}{}; {}", cell(finding.severity), finding.message, finding.remedy)
}

/// Nothing, if there are no rows.
fn table<const N: usize>(heads: [&str; N], rows: Vec<[String; N]>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut writer = TabWriter::new(Vec::new());
    for row in [heads.map(String::from)].into_iter().chain(rows) {
        // Writing to memory cannot fail.
        let _ = writeln!(writer, "{}", row.map(|cell| printable(&cell)).join("\t"));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned() + "\n"
}
