//! The page's findings, and the repairs that they call for.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::parts::{css_class, file_and_time, long_table, table, text};
use crate::model::finding::{Finding, Severity};
use crate::report::mark::Mark;
use crate::report::overview::{Overview, Source};
use crate::report::repairs::Repairs;
use crate::report::text::repairs::repair_tables;

pub fn standing(overview: &Overview<'_>, names_files: bool) -> Markup {
    let findings = worst_first(overview, true);
    html! {
        h2 { "Findings" }
        @if findings.is_empty() { p { "None." } } @else { (finding_table(&findings, names_files)) }
    }
}

pub fn outdated(overview: &Overview<'_>) -> Markup {
    let mut findings = worst_first(overview, false);
    findings.retain(|(_, finding)| finding.severity != Severity::Info);
    html! {
        @if !findings.is_empty() {
            h2 { "Earlier findings" }
            p.aside { "Another report's result stands for their ports." }
            (finding_table(&findings, true))
        }
    }
}

pub fn repairs(overview: &Overview<'_>) -> Markup {
    html! {
        @for (title, rows) in repair_tables(&Repairs::of(overview)) {
            h2 { (title) }
            (table(&rows))
        }
    }
}

fn worst_first<'a>(overview: &Overview<'a>, that_stand: bool) -> Vec<(Source<'a>, &'a Finding)> {
    let mut all = Vec::new();
    for (index, &source) in overview.sources.iter().enumerate().rev() {
        let findings =
            source.report.findings.iter().filter(|finding| overview.stands(index, finding) == that_stand);
        all.extend(findings.map(|finding| (source, finding)));
    }
    all.sort_by_key(|(_, finding)| Reverse(finding.severity));
    all
}

fn finding_table(findings: &[(Source<'_>, &Finding)], names_files: bool) -> Markup {
    let headings = ["Severity", "Code", "Owner", "Finding"];
    long_table("findings", &headings, findings, |&(source, finding)| {
        finding_row(source, finding, names_files)
    })
}

fn finding_row(source: Source<'_>, finding: &Finding, names_file: bool) -> Markup {
    let rail = finding.rail.map(|rail| format!("rail {rail}"));
    let port = finding.port_id().map(|port| port.to_string());
    let identity = finding.identity.as_ref().filter(|identity| !identity.is_empty()).map(ToString::to_string);
    let location: Vec<_> = [rail, port, identity, finding.gpu.clone()].into_iter().flatten().collect();
    let details = [
        ("Link:", finding.cable.as_ref().map(|cable| source.report.describe_cable(cable))),
        ("Why:", finding.why.clone()),
        ("Done:", finding.done.clone()),
        ("Next:", Some(finding.remedy.clone())),
        ("Report:", names_file.then(|| file_and_time(source))),
    ];
    let mark = match finding.severity {
        Severity::Fail => Mark::Fail,
        Severity::Warn => Mark::Warn,
        Severity::Info => Mark::Absent,
    };
    html! {
        tr {
            td.(css_class(mark)) { (finding.severity) }
            td { (finding.code) }
            td { (finding.owner) }
            td {
                // A long host list scrolls, and must not take the rail with it.
                @if let Some(nodes) = &finding.nodes { div.hosts { b { (text(nodes)) } } }
                div {
                    @if let Some(node) = &finding.node { b { (text(node)) } " " }
                    (text(location.join(", ")))
                }
                (text(&finding.message))
                @for (label, detail) in details {
                    @if let Some(detail) = detail {
                        br;
                        b { (label) } " " (text(detail))
                    }
                }
            }
        }
    }
}
