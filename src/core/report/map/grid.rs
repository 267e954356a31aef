//! The mark of each node and rail. Nodes with the same marks share a row, so a map stays short at any size.

use std::collections::{BTreeMap, BTreeSet};

use crate::report::mark::Mark;
use crate::report::overview::Overview;
use crate::wording::{host_list, printable};

pub struct Row {
    pub hosts: String,
    pub count: usize,
    /// The first mark is for findings that concern no single rail. One for each of the map's rails follows.
    pub marks: Vec<Mark>,
}

pub struct Map {
    pub rails: Vec<usize>,
    /// The rows with the worst marks come first.
    pub rows: Vec<Row>,
}

impl Map {
    pub fn of(overview: &Overview<'_>) -> Self {
        let rails = rail_numbers(overview);
        let mut names_by_marks: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for node in &overview.nodes {
            let columns = [None].into_iter().chain(rails.iter().copied().map(Some));
            let marks: Vec<_> = columns.map(|rail| node.mark(rail)).collect();
            names_by_marks.entry((node.worst(), marks)).or_default().push(node.name);
        }
        let rows = names_by_marks
            .into_iter()
            .map(|((_, marks), names)| Row { count: names.len(), hosts: printable(&host_list(names)), marks })
            .collect();
        Self { rails, rows }
    }

    /// The marks that appear in this map.
    pub fn legend(&self) -> impl Iterator<Item = Mark> {
        Mark::LEGEND_ORDER.into_iter().filter(|mark| self.rows.iter().any(|row| row.marks.contains(mark)))
    }
}

fn rail_numbers(overview: &Overview<'_>) -> Vec<usize> {
    let of_ports = overview.nodes.iter().flat_map(|node| node.rails()).map(|(rail, _)| rail);
    let findings = overview.current_sources().flat_map(|(_, source)| &source.report.findings);
    of_ports.chain(findings.filter_map(|finding| finding.rail)).collect::<BTreeSet<_>>().into_iter().collect()
}
