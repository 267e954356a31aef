//! A report as a map of nodes and rails. Nodes that look alike share a row, so it stays short at any size.

pub mod html;
pub mod terminal;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::{NodeReport, RailReport, Report, Status};
use crate::model::finding::Severity;
use crate::wording::{host_list, printable};

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Fail,
    GpuFail,
    Skipped,
    Warn,
    HostOnly,
    Pass,
    Absent,
}

impl Mark {
    const ALL: [Self; 7] =
        [Self::Pass, Self::HostOnly, Self::Warn, Self::Skipped, Self::GpuFail, Self::Fail, Self::Absent];

    /// Its word and its meaning.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Fail => ("FAIL", "failed"),
            Self::GpuFail => ("GPU!", "failed in GPU memory"),
            Self::Skipped => ("?", "not checked"),
            Self::Warn => ("warn", "passed with a warning"),
            Self::HostOnly => ("host", "passed in host memory, its GPU not checked"),
            Self::Pass => ("ok", "passed"),
            Self::Absent => ("-", "no port, or no finding"),
        }
    }

    fn of(rail: &RailReport) -> Self {
        match (rail.host.status, rail.gpu.result.status) {
            (Status::Fail, _) => Self::Fail,
            (_, Status::Fail) => Self::GpuFail,
            (Status::Skipped, _) => Self::Skipped,
            (_, Status::Skipped) if rail.gpu.pci.is_some() => Self::HostOnly,
            _ => Self::Pass,
        }
    }
}

pub struct Row {
    pub hosts: String,
    pub count: usize,
    /// For what concerns no one rail, and then for each of the map's rails.
    pub marks: Vec<Mark>,
}

pub struct Map {
    pub rails: Vec<usize>,
    /// The gravest first.
    pub rows: Vec<Row>,
    /// Each node's gravest mark, in the report's order.
    pub nodes: Vec<(String, Mark)>,
}

fn gravest(marks: &[Mark]) -> Mark {
    marks.iter().copied().min().unwrap_or(Mark::Absent)
}

impl Map {
    pub fn of(report: &Report) -> Self {
        let of_ports = report.nodes.iter().flat_map(|node| &node.rails).map(|it| it.rail);
        let rails = of_ports.chain(report.findings.iter().filter_map(|it| it.rail)).collect::<BTreeSet<_>>();
        let rails: Vec<_> = rails.into_iter().collect();
        let column =
            |rail: Option<usize>| rail.and_then(|it| rails.binary_search(&it).ok()).map_or(0, |at| at + 1);
        let bare = |node: &NodeReport| {
            let mut marks = vec![Mark::Absent; rails.len() + 1];
            marks[0] = if node.rails.is_empty() { Mark::Skipped } else { Mark::Absent };
            node.rails.iter().for_each(|rail| marks[column(Some(rail.rail))] = Mark::of(rail));
            marks
        };
        let mut all: Vec<_> = report.nodes.iter().map(bare).collect();
        for (node, finding) in report.findings_by_node() {
            let mark = match finding.severity {
                _ if finding.code.is_unchecked() && finding.gpu.is_none() => Mark::Skipped,
                Severity::Fail if finding.gpu.is_some() => Mark::GpuFail,
                Severity::Fail => Mark::Fail,
                Severity::Warn => Mark::Warn,
                Severity::Info => continue,
            };
            let cell = &mut all[node][column(finding.rail)];
            *cell = mark.min(*cell);
        }
        let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for (node, marks) in report.nodes.iter().zip(&all) {
            alike.entry((gravest(marks), marks.clone())).or_default().push(&node.name);
        }
        let row = |((_, marks), names): ((Mark, _), Vec<&str>)| Row {
            count: names.len(),
            hosts: printable(&host_list(names)),
            marks,
        };
        let nodes = report
            .nodes
            .iter()
            .zip(&all)
            .map(|(node, marks)| (printable(&node.name), gravest(marks)))
            .collect();
        Self { rows: alike.into_iter().map(row).collect(), nodes, rails }
    }

    /// Those that it uses.
    fn legend(&self) -> impl Iterator<Item = Mark> {
        Mark::ALL.into_iter().filter(|mark| self.rows.iter().any(|row| row.marks.contains(mark)))
    }
}
