//! An inspection in Prometheus's text format, for node_exporter's textfile collector.

use std::collections::BTreeMap;

use fabric_check_core::report::Verdict;
use fabric_check_core::warden::journal::Journal;
use fabric_check_core::wording::printable;

use super::rows::{Inspection, PortRow};

fn labels<const N: usize>(pairs: [(&str, String); N]) -> String {
    let label = |(name, value): (_, String)| {
        format!("{name}=\"{}\"", printable(&value).replace('\\', r"\\").replace('"', "\\\""))
    };
    format!("{{{}}}", pairs.map(label).join(","))
}

/// Of samples with the same labels, the last counts.
fn gauge(name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) -> String {
    let samples: BTreeMap<_, _> = samples.into_iter().collect();
    let lines: String =
        samples.iter().map(|(labels, value)| format!("fabric_check_{name}{labels} {value}\n")).collect();
    format!("# HELP fabric_check_{name} {help}\n# TYPE fabric_check_{name} gauge\n{lines}")
}

/// `now` is in seconds since 1970.
pub fn render(inspection: &Inspection, journal: &Journal, now: u64) -> String {
    let verdicts = [Verdict::Pass, Verdict::Warn, Verdict::Inconclusive, Verdict::Fail];
    let verdicts = verdicts
        .map(|it| (labels([("verdict", it.to_string())]), f64::from(it == inspection.findings.verdict)));
    let findings = inspection.findings.findings.iter().map(|it| {
        let device = it.port_id().map(|id| id.to_string()).or(it.gpu.clone()).unwrap_or_default();
        (
            labels([
                ("code", it.code.to_string()),
                ("severity", it.severity.to_string()),
                ("device", device),
            ]),
            1.0,
        )
    });
    let port = |it: &PortRow| labels([("device", it.id.to_string()), ("role", it.role.to_string())]);
    let ports = || inspection.ports.iter();
    let events =
        journal.events.iter().map(|it| (labels([("action", it.entry.action.name().into())]), it.time as f64));
    [
        gauge("inspection_timestamp_seconds", "When the node was inspected.", [(String::new(), now as f64)]),
        gauge("inspection_verdict", "1 for the inspection's verdict.", verdicts),
        gauge("finding", "1 for each of the inspection's findings.", findings),
        gauge(
            "port_active",
            "1 if the port's link is active.",
            ports().map(|it| (port(it), f64::from(it.state == "active"))),
        ),
        gauge(
            "port_rate_bytes_per_second",
            "The link's nominal rate.",
            ports().filter_map(|it| Some((port(it), f64::from(it.rate_gbps?) * 125e6))),
        ),
        gauge("last_event_timestamp_seconds", "When a warden last took this action.", events),
    ]
    .concat()
}
