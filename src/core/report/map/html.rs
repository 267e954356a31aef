//! The map, the matrices and the findings as one web page, with no script and nothing to fetch.
//!
//! maud escapes markup, but not control characters. A report may come from any file, so its texts also go
//! through `printable`.

use std::cmp::Reverse;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::marks::{Map, Mark};
use crate::model::finding::Finding;
use crate::report::step_report::Report;
use crate::report::text::headline;
use crate::report::text::tables::reach_tables;
use crate::wording::printable;

/// More findings would stall a browser, and tell a reader nothing new.
const MAX_FINDINGS: usize = 500;

pub fn page(report: &Report) -> String {
    let title = match report.job.zip(report.step) {
        Some((job, step)) => format!("fabric-check: {}, step {job}.{step}", report.verdict),
        None => format!("fabric-check: {}", report.verdict),
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (title) }
                p { (printable(&headline(report))) }
                @if !report.nodes.is_empty() {
                    (map_section(&Map::of(report)))
                }
                (reach_section(report))
                (findings_section(&report.findings))
            }
        }
    };
    page.into_string() + "\n"
}

fn css_class(mark: Mark) -> &'static str {
    mark.into()
}

/// The sign in a node's square repeats its colour, for readers who cannot tell the colours apart.
fn sign(mark: Mark) -> &'static str {
    match mark {
        Mark::Fail | Mark::GpuFail => "X",
        Mark::Warn => "!",
        Mark::Skipped => "?",
        Mark::Pass | Mark::HostOnly | Mark::Absent => "",
    }
}

fn map_section(map: &Map) -> Markup {
    html! {
        h2 { "Nodes and rails" }
        div.wide {
            table {
                tr {
                    th { "Nodes" }
                    th { "Count" }
                    th { "Node" }
                    @for rail in &map.rails { th { "Rail " (rail) } }
                }
                @for row in &map.rows {
                    tr {
                        td { div.hosts { (row.hosts) } }
                        td { (row.count) }
                        @for mark in &row.marks { td.mark.(css_class(*mark)) { (mark.label()) } }
                    }
                }
            }
        }
        p {
            @for mark in map.legend() {
                span.(css_class(mark)) { "\u{a0}" (mark.label()) "\u{a0}" }
                " " (mark.meaning()) " \u{2003}"
            }
        }
        h2 { "Every node, in the step's order" }
        div.nodes {
            @for (name, mark) in &map.nodes {
                b.(css_class(*mark)) title={ (name) ": " (mark.meaning()) } { (sign(*mark)) }
            }
        }
    }
}

fn reach_section(report: &Report) -> Markup {
    let tables: Vec<_> =
        report.fabric.iter().flat_map(reach_tables).filter(|rows| !rows.is_empty()).collect();
    html! {
        h2 { "Between rails" }
        @for (index, rows) in tables.iter().enumerate() {
            @if index > 0 { br; }
            div.wide {
                table {
                    tr { @for heading in &rows[0] { th { (heading) } } }
                    @for row in &rows[1..] {
                        tr { @for cell in row { td { (cell) } } }
                    }
                }
            }
        }
        @if tables.is_empty() {
            p { "Not tried. " code { "--fabric-check=full" } " tries every NIC with every other." }
        } @else {
            p { "ok: reaches; -: does not; 2/3: on some nodes; ?: not tried" }
        }
    }
}

fn findings_section(findings: &[Finding]) -> Markup {
    let mut worst_first: Vec<_> = findings.iter().collect();
    worst_first.sort_by_key(|finding| Reverse(finding.severity));
    html! {
        h2 { "Findings" }
        @if findings.len() > MAX_FINDINGS {
            p { "These are the " (MAX_FINDINGS) " most serious of " (findings.len()) ". The JSON has them all." }
        }
        @if findings.is_empty() {
            p { "None." }
        } @else {
            div.wide {
                table.findings {
                    tr { th { "Severity" } th { "Code" } th { "Owner" } th { "Finding" } }
                    @for finding in worst_first.iter().take(MAX_FINDINGS) { (finding_row(finding)) }
                }
            }
        }
    }
}

fn finding_row(finding: &Finding) -> Markup {
    let rail = finding.rail.map(|rail| format!("rail {rail}"));
    let port = finding.port_id().map(|port| port.to_string());
    let location: Vec<_> = [rail, port, finding.gpu.clone()].into_iter().flatten().collect();
    let details =
        [("Why:", finding.why.as_ref()), ("Done:", finding.done.as_ref()), ("Next:", Some(&finding.remedy))];
    html! {
        tr {
            td { (finding.severity) }
            td { (finding.code) }
            td { (finding.owner) }
            td {
                b { (printable(finding.hosts().unwrap_or_default())) }
                " " (printable(&location.join(", ")))
                br;
                (printable(&finding.message))
                @for (label, detail) in details {
                    @if let Some(detail) = detail {
                        br;
                        b { (label) } " " (printable(detail))
                    }
                }
            }
        }
    }
}
