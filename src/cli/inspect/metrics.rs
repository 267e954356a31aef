//! An inspection in Prometheus's text format, for node_exporter's textfile collector.

use std::collections::BTreeMap;

use fabric_check_core::model::cable::Cable;
use fabric_check_core::model::finding::Finding;
use fabric_check_core::report::Verdict;
use fabric_check_core::warden::journal::Journal;
use fabric_check_core::wording::printable;

use super::rows::{Inspection, PortRow};

const BYTES_PER_GIGABIT: f64 = 125e6;

fn labels<const N: usize>(pairs: [(&str, String); N]) -> String {
    let label = |(name, value): (_, String)| {
        format!("{name}=\"{}\"", printable(&value).replace('\\', r"\\").replace('"', "\\\""))
    };
    format!("{{{}}}", pairs.map(label).join(","))
}

/// Prometheus rejects samples with the same labels, so only the last of them is kept.
fn gauge(name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) -> String {
    let samples: BTreeMap<_, _> = samples.into_iter().collect();
    let lines: String =
        samples.iter().map(|(labels, value)| format!("fabric_check_{name}{labels} {value}\n")).collect();
    format!("# HELP fabric_check_{name} {help}\n# TYPE fabric_check_{name} gauge\n{lines}")
}

fn finding_labels(finding: &Finding) -> String {
    let device = finding.port_id().map(|port| port.to_string()).or(finding.gpu.clone()).unwrap_or_default();
    labels([
        ("code", finding.code.to_string()),
        ("severity", finding.severity.to_string()),
        ("device", device),
    ])
}

fn port_labels(port: &PortRow) -> String {
    labels([("device", port.id.to_string()), ("role", port.role.to_string())])
}

fn cable_labels(port: &PortRow, cable: &Cable) -> String {
    labels([
        ("device", port.id.to_string()),
        ("switch", cable.switch_name().unwrap_or_default().into()),
        ("switch_port", cable.switch_port.clone().unwrap_or_default()),
        ("serial", cable.serial.clone().unwrap_or_default()),
    ])
}

/// `now` is in seconds since 1970.
pub fn render(inspection: &Inspection, journal: &Journal, now: u64) -> String {
    let verdicts = [Verdict::Pass, Verdict::Warn, Verdict::Inconclusive, Verdict::Fail].map(|verdict| {
        (labels([("verdict", verdict.to_string())]), f64::from(verdict == inspection.findings.verdict))
    });
    let findings = inspection.findings.findings.iter().map(|finding| (finding_labels(finding), 1.0));
    let links = inspection.ports.iter().map(|port| (port_labels(port), f64::from(port.is_active)));
    let rates = inspection
        .ports
        .iter()
        .filter_map(|port| Some((port_labels(port), f64::from(port.rate_gbps?) * BYTES_PER_GIGABIT)));
    let cables = || inspection.ports.iter().filter_map(|port| Some((port, port.cable.as_ref()?)));
    let last_seen = cables().map(|(port, cable)| (cable_labels(port, cable), cable.last_seen as f64));
    let powers =
        cables().filter_map(|(port, cable)| Some((port_labels(port), f64::from(cable.rx_power_dbm?))));
    let events = journal
        .events
        .iter()
        .map(|event| (labels([("action", event.entry.action.name().into())]), event.time as f64));
    [
        gauge("inspection_timestamp_seconds", "When the node was inspected.", [(String::new(), now as f64)]),
        gauge("inspection_verdict", "1 for the inspection's verdict.", verdicts),
        gauge("finding", "1 for each of the inspection's findings.", findings),
        gauge("port_active", "1 if the port's link is active.", links),
        gauge("port_rate_bytes_per_second", "The link's nominal rate.", rates),
        gauge("cable_last_seen_timestamp_seconds", "When this cable was last seen in the port.", last_seen),
        gauge("cable_rx_power_dbm", "The optical power that the weakest lane received then.", powers),
        gauge("last_event_timestamp_seconds", "When fabric-check last took this action on the node.", events),
    ]
    .concat()
}
