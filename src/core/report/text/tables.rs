//! The tables of the full depth: each rail's speed, and which rail reaches which.

use std::collections::{BTreeMap, BTreeSet};

use super::summary::{bandwidth, path_list};
use crate::check::plan::mesh::FabricShape;
use crate::report::fabric::{Fabric, Matrix};
use crate::report::nodes::{RailReport, Status};
use crate::report::step_report::Report;
use crate::wording::{or_dash, span};

/// Rows of cells, of which the first row is the heading. An empty table has no heading.
pub type Table = Vec<Vec<String>>;

pub(super) fn table_lines(report: &Report, fabric: &Fabric) -> Vec<String> {
    let mut lines = aligned(speed_table(report.nodes.iter().flat_map(|node| &node.rails)));
    let shape = match fabric.shape {
        Some(FabricShape::Full) => "fully connected",
        Some(FabricShape::RailOnly) => "rail-only",
        Some(FabricShape::Partial) => "partly connected",
        None if fabric.matrices.is_empty() => return lines,
        None => "unknown",
    };
    lines
        .push(format!("  the fabric is {shape}; ok: reaches, -: does not, 2/3: on some nodes, ?: not tried"));
    lines.extend(reach_tables(fabric.matrices.iter()).into_iter().flat_map(aligned));
    lines
}

pub fn speed_table<'a>(ports: impl Iterator<Item = &'a RailReport>) -> Table {
    let mut ports_by_rail: BTreeMap<usize, Vec<&RailReport>> = BTreeMap::new();
    for port in ports {
        ports_by_rail.entry(port.rail).or_default().push(port);
    }
    if ports_by_rail.is_empty() {
        return Table::new();
    }
    let mut table = vec![["", "host memory", "latency", "GPU memory", "via"].map(String::from).into()];
    table.extend(ports_by_rail.iter().map(|(&rail, ports)| speed_row(rail, ports)));
    table
}

fn speed_row(rail: usize, ports: &[&RailReport]) -> Vec<String> {
    let in_host_memory: Vec<_> = ports.iter().map(|port| &port.host).collect();
    let in_gpu_memory: Vec<_> = ports.iter().map(|port| &port.gpu.result).collect();
    let latency = span(ports.iter().filter_map(|port| port.host.latency_us));
    let paths = ports.iter().flat_map(|port| &port.gpu.paths);
    let working_paths =
        path_list(paths.filter(|&(_, &status)| status == Status::Pass).map(|(&path, _)| path));
    vec![
        format!("rail {rail}"),
        bandwidth(&in_host_memory, "alone"),
        or_dash(latency.map(|range| range + " us")),
        bandwidth(&in_gpu_memory, "alone"),
        or_dash(Some(working_paths).filter(|list| !list.is_empty())),
    ]
}

/// The table for links between nodes, and the table for links inside a node.
pub fn reach_tables<'a>(matrices: impl Iterator<Item = &'a Matrix> + Clone) -> [Table; 2] {
    [
        reach_table("between nodes", matrices.clone().filter(|matrix| !matrix.is_inside_a_node())),
        reach_table("inside a node", matrices.filter(|matrix| matrix.is_inside_a_node())),
    ]
}

/// Lays the matrices of all nodes over each other.
fn reach_table<'a>(heading: &str, matrices: impl Iterator<Item = &'a Matrix>) -> Table {
    let mut results: BTreeMap<(usize, usize), Vec<Option<bool>>> = BTreeMap::new();
    for matrix in matrices {
        for (&from, row) in matrix.rows.iter().zip(&matrix.reaches) {
            for (&to, &reaches) in matrix.columns.iter().zip(row) {
                let is_same_port = matrix.is_inside_a_node() && from == to;
                if !is_same_port {
                    results.entry((from, to)).or_default().push(reaches);
                }
            }
        }
    }
    let rails: BTreeSet<_> = results.keys().flat_map(|&(from, to)| [from, to]).collect();
    if rails.is_empty() {
        return Table::new();
    }
    let mut heading_row = vec![heading.to_owned()];
    heading_row.extend(rails.iter().map(usize::to_string));
    let mut table = vec![heading_row];
    for &from in &rails {
        let mut row = vec![format!("rail {from}")];
        row.extend(
            rails.iter().map(|&to| results.get(&(from, to)).map_or(String::new(), |all| reach_cell(all))),
        );
        table.push(row);
    }
    table
}

fn reach_cell(results: &[Option<bool>]) -> String {
    if results.contains(&None) {
        return "?".into();
    }
    match results.iter().filter(|&&reaches| reaches == Some(true)).count() {
        0 => "-".into(),
        passed if passed < results.len() => format!("{passed}/{}", results.len()),
        _ => "ok".into(),
    }
}

pub fn aligned(table: Table) -> Vec<String> {
    let mut lines = vec![String::new(); table.len()];
    for column in 0..table.first().map_or(0, Vec::len) {
        let width = table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        for (line, row) in lines.iter_mut().zip(&table) {
            // A width in a format string has a limit, and a text in a saved report has none.
            *line += &format!("  {}{}", row[column], " ".repeat(width - row[column].chars().count()));
        }
    }
    lines.iter().map(|line| line.trim_end().to_owned()).collect()
}
