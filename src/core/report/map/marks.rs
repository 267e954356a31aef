//! The mark of each node and rail. Nodes with the same marks share a row, so a map stays short at any size.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::finding::{Finding, Severity};
use crate::report::nodes::{RailReport, Status};
use crate::report::step_report::Report;
use crate::wording::{host_list, printable};

/// The worst mark sorts first. The name of each variant is also its class in `page.css`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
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
    const LEGEND_ORDER: [Self; 7] =
        [Self::Pass, Self::HostOnly, Self::Warn, Self::Skipped, Self::GpuFail, Self::Fail, Self::Absent];

    pub fn label(self) -> &'static str {
        match self {
            Self::Fail => "FAIL",
            Self::GpuFail => "GPU!",
            Self::Skipped => "?",
            Self::Warn => "warn",
            Self::HostOnly => "host",
            Self::Pass => "ok",
            Self::Absent => "-",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Fail => "failed",
            Self::GpuFail => "failed in GPU memory",
            Self::Skipped => "not checked",
            Self::Warn => "passed with a warning",
            Self::HostOnly => "passed in host memory, its GPU not checked",
            Self::Pass => "passed",
            Self::Absent => "no port, or no finding",
        }
    }

    fn of_rail(rail: &RailReport) -> Self {
        match (rail.host.status, rail.gpu.result.status) {
            (Status::Fail, _) => Self::Fail,
            (_, Status::Fail) => Self::GpuFail,
            (Status::Skipped, _) => Self::Skipped,
            (_, Status::Skipped) if rail.gpu.pci.is_some() => Self::HostOnly,
            _ => Self::Pass,
        }
    }

    fn of_finding(finding: &Finding) -> Self {
        if finding.code.is_unchecked() && finding.gpu.is_none() {
            return Self::Skipped;
        }
        match finding.severity {
            Severity::Fail if finding.gpu.is_some() => Self::GpuFail,
            Severity::Fail => Self::Fail,
            Severity::Warn => Self::Warn,
            Severity::Info => Self::Absent,
        }
    }
}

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
    /// Each node's name and worst mark, in the report's order.
    pub nodes: Vec<(String, Mark)>,
}

impl Map {
    pub fn of(report: &Report) -> Self {
        let rails = rail_numbers(report);
        let mut nodes = Vec::new();
        let mut names_by_marks: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for (node, marks) in report.nodes.iter().zip(marks_by_node(report, &rails)) {
            let worst = marks.iter().copied().min().unwrap_or(Mark::Absent);
            nodes.push((printable(&node.name), worst));
            names_by_marks.entry((worst, marks)).or_default().push(&node.name);
        }
        let rows = names_by_marks
            .into_iter()
            .map(|((_, marks), names)| Row { count: names.len(), hosts: printable(&host_list(names)), marks })
            .collect();
        Self { rails, rows, nodes }
    }

    /// The marks that appear in this map.
    pub fn legend(&self) -> impl Iterator<Item = Mark> {
        Mark::LEGEND_ORDER.into_iter().filter(|mark| self.rows.iter().any(|row| row.marks.contains(mark)))
    }
}

fn rail_numbers(report: &Report) -> Vec<usize> {
    let of_ports = report.nodes.iter().flat_map(|node| &node.rails).map(|port| port.rail);
    let of_findings = report.findings.iter().filter_map(|finding| finding.rail);
    of_ports.chain(of_findings).collect::<BTreeSet<_>>().into_iter().collect()
}

fn marks_by_node(report: &Report, rails: &[usize]) -> Vec<Vec<Mark>> {
    const NODE_COLUMN: usize = 0;
    let column_of = |rail: usize| rails.binary_search(&rail).map_or(NODE_COLUMN, |index| index + 1);

    let mut all_marks = vec![vec![Mark::Absent; rails.len() + 1]; report.nodes.len()];
    for (node, marks) in report.nodes.iter().zip(&mut all_marks) {
        if node.rails.is_empty() {
            marks[NODE_COLUMN] = Mark::Skipped;
        }
        for port in &node.rails {
            marks[column_of(port.rail)] = Mark::of_rail(port);
        }
    }
    for (node, finding) in report.findings_by_node() {
        let mark = &mut all_marks[node][finding.rail.map_or(NODE_COLUMN, column_of)];
        *mark = Mark::of_finding(finding).min(*mark);
    }
    all_marks
}
