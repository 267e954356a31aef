//! The page's tables of what was tested and measured.

use maud::{Markup, html};

use super::parts::{css_class, file_and_time, long_table, table, text};
use crate::report::map::grid::{Map, Row};
use crate::report::mark::Mark;
use crate::report::nodes::Status;
use crate::report::overview::Overview;
use crate::report::text::paths::{coverage, dead_flow_table};
use crate::report::text::tables::{reach_tables, speed_table};

/// One table has the dead flows of one rail in one report.
const MAX_FLOW_TABLES: usize = 32;

pub fn dead_flows(overview: &Overview<'_>, names_files: bool) -> Markup {
    let dead = overview.dead_paths();
    html! {
        @for &(index, paths) in dead.iter().take(MAX_FLOW_TABLES) {
            h2 { "Dead flows of rail " (paths.rail) }
            p.aside {
                @if names_files { (file_and_time(overview.sources[index])) ". " }
                @if paths.flows_dead > paths.dead_flows.len() {
                    "These are " (paths.dead_flows.len()) " of " (paths.flows_dead) ". "
                }
                "Each failed twice, in one direction or both, between ports that work otherwise."
                @if paths.dead_flows.iter().any(|flow| flow.udp_source_port.is_some()) {
                    " The destination port is 4791. A last hop is the last router that answered a trace, and the direction with the shorter trace is dead."
                }
            }
            (table(&dead_flow_table(paths)))
        }
        @if dead.len() > MAX_FLOW_TABLES {
            p { "The JSON has " (dead.len() - MAX_FLOW_TABLES) " more lists of dead flows." }
        }
    }
}

pub fn nodes_and_rails(map: &Map) -> Markup {
    let mut headings = ["Nodes", "Count", "Node"].map(String::from).to_vec();
    headings.extend(map.rails.iter().map(|rail| format!("Rail {rail}")));
    let row = |row: &Row| {
        html! {
            tr {
                td { div.hosts { (row.hosts) } }
                td { (row.count) }
                @for mark in &row.marks { td.mark.(css_class(*mark)) { (mark.label()) } }
            }
        }
    };
    html! {
        h2 { "Nodes and rails" }
        (long_table("grid", &headings, &map.rows, row))
        p.legend {
            @for mark in map.legend() {
                span { b.label.(css_class(mark)) { (mark.label()) } " " (mark.meaning()) } " "
            }
        }
    }
}

pub fn speeds(overview: &Overview<'_>) -> Markup {
    let speeds = speed_table(overview.ports());
    html! {
        @if !speeds.is_empty() {
            h2 { "Bandwidth and latency" }
            (table(&speeds))
            p.aside {
                "A range goes from the lowest port to the highest, and a dash means not measured. "
                "With all rails busy, a healthy rail may read well below its speed."
            }
        }
    }
}

pub fn path_coverage(overview: &Overview<'_>, names_files: bool) -> Markup {
    let mut rows = Vec::new();
    for (_, source) in overview.current_sources().filter(|(_, source)| !source.report.nodes.is_empty()) {
        let mut accounts = coverage(&source.report.paths);
        if accounts.is_empty() {
            let why = if source.report.nodes.len() == 1 {
                "one node has no paths"
            } else {
                "the report has no sweep"
            };
            accounts.push((Status::Skipped, "all".into(), format!("not covered: {why}")));
        }
        for (status, rails, account) in accounts {
            let mark = match status {
                Status::Fail => Mark::Fail,
                Status::Skipped => Mark::Skipped,
                Status::Pass => Mark::Pass,
            };
            rows.push((mark, rails, account, source));
        }
    }
    rows.sort_by_key(|&(mark, ..)| mark);
    let headings = ["Result", "Rails", "Sweep", "Report"];
    html! {
        h2 { "Paths between leaf switches" }
        (long_table("findings", &headings[..3 + usize::from(names_files)], &rows, |(mark, rails, account, source)| html! {
            tr {
                td.mark.(css_class(*mark)) { (mark.label()) }
                td { (rails) }
                td.prose { (text(account)) }
                @if names_files { td { (file_and_time(*source)) } }
            }
        }))
        p.aside { "A sweep covers only the paths between the nodes of its own check, on one rail at a time." }
    }
}

pub fn between_rails(overview: &Overview<'_>) -> Markup {
    let fabrics: Vec<_> =
        overview.current_sources().filter_map(|(_, source)| source.report.fabric.as_ref()).collect();
    let tables = reach_tables(fabrics.iter().flat_map(|fabric| &fabric.matrices));
    html! {
        h2 { "Between rails" }
        @if tables.iter().all(Vec::is_empty) {
            p { "Not tried. " code { "--fabric-check=full" } " tries every NIC with every other." }
        } @else {
            div.beside { @for rows in &tables { (table(rows)) } }
            p.aside { "ok: reaches; -: does not; 2/3: on some nodes; ?: not tried" }
        }
    }
}
