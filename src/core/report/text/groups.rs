//! The lines for findings. Findings that say the same thing about several ports share their lines.

use std::collections::{BTreeMap, BTreeSet};

use super::cables::cable_lines;
use crate::model::finding::{Finding, NodeOutcome};
use crate::report::fold::done_by_host_list;
use crate::report::step_report::Report;
use crate::wording::host_list;

const MAX_WHY_LINES: usize = 3;

/// Findings with the same code, message and remedy, on the same nodes of one or more rails.
pub(super) struct FindingGroup<'a> {
    pub first: &'a Finding,
    all: Vec<&'a Finding>,
}

pub(super) fn group_findings<'a>(
    findings: &'a [Finding],
    is_wanted: impl Fn(&Finding) -> bool,
) -> Vec<FindingGroup<'a>> {
    // The nodes of each rail are joined first, and then the rails that have the same nodes.
    let mut by_rail: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    for finding in findings.iter().filter(|finding| is_wanted(finding)) {
        let key = (finding.code, &finding.message, &finding.remedy, finding.rail);
        by_rail.entry(key).or_default().push(finding);
    }
    let mut by_nodes: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    for ((code, message, remedy, _), on_one_rail) in by_rail {
        let nodes: Vec<_> = on_one_rail.iter().map(|finding| finding.hosts()).collect();
        by_nodes.entry((code, nodes, message, remedy)).or_default().extend(on_one_rail);
    }
    by_nodes.into_values().filter_map(|all| Some(FindingGroup { first: all.first()?, all })).collect()
}

impl FindingGroup<'_> {
    pub fn failure_lines(&self, report: &Report) -> Vec<String> {
        let mut lines =
            vec![self.with_code(format!("  {}{}", self.description(), self.cable_clause(report)))];
        lines.extend(self.cable_lines(report));
        lines.extend(self.why_lines());
        lines.extend(self.done_lines());
        lines.push(format!("    next  {}", self.first.remedy));
        lines
    }

    pub fn warning_lines(&self, report: &Report) -> Vec<String> {
        let (description, cable) = (self.description(), self.cable_clause(report));
        let mut lines =
            vec![self.with_code(format!("  warning: {description}{cable}; {}", self.first.remedy))];
        lines.extend(self.cable_lines(report));
        lines.extend(self.why_lines());
        lines.extend(self.done_lines());
        lines
    }

    pub fn not_checked_lines(&self) -> Vec<String> {
        vec![self.with_code(format!("  not checked: {}", self.description()))]
    }

    pub fn note_lines(&self) -> Vec<String> {
        vec![self.with_code(format!("  note: {}", self.description()))]
    }

    /// Ends a line with the code that `fabric-check explain` takes.
    pub fn with_code(&self, line: String) -> String {
        format!("{line} [{}]", self.first.code)
    }

    /// Says where and what, as in `n2 rail 1 (mlx5_1): the link is down`.
    pub fn description(&self) -> String {
        let nodes = host_list(self.all.iter().filter_map(|finding| finding.hosts()));
        let rails: BTreeSet<_> = self.all.iter().filter_map(|finding| finding.rail).collect();
        let message = &self.first.message;
        if !rails.is_empty() {
            format!("{nodes} {}{}: {message}", rail_list(rails), self.devices())
        } else if !nodes.is_empty() {
            format!("{nodes}{}: {message}", self.devices())
        } else {
            message.clone()
        }
    }

    fn cable_clause(&self, report: &Report) -> String {
        let [Finding { cable: Some(cable), .. }] = self.all[..] else { return String::new() };
        format!("; {}", report.describe_cable(cable))
    }

    /// Where several ports share the first line, each of their cables gets a line of its own.
    fn cable_lines(&self, report: &Report) -> Vec<String> {
        let is_in_first_line = matches!(self.all[..], [Finding { node: Some(_), .. }]);
        if is_in_first_line { Vec::new() } else { cable_lines(&self.all, report) }
    }

    fn devices(&self) -> String {
        if let [only @ Finding { identity: Some(identity), .. }] = self.all[..]
            && let Some(port) = only.port_id()
        {
            return format!(" ({port}, {identity})");
        }
        let ports = comma_list(self.all.iter().filter_map(|finding| finding.port_id()).collect());
        let gpus = comma_list(self.all.iter().filter_map(|finding| finding.gpu.as_ref()).collect());
        match (ports.is_empty(), gpus.is_empty()) {
            (true, true) => String::new(),
            (true, false) => format!(" (GPU {gpus})"),
            (false, true) => format!(" ({ports})"),
            (false, false) => format!(" ({ports}, GPU {gpus})"),
        }
    }

    fn why_lines(&self) -> impl Iterator<Item = String> {
        let causes: BTreeSet<_> = self.all.iter().filter_map(|finding| finding.why.as_ref()).collect();
        causes.into_iter().take(MAX_WHY_LINES).map(|why| format!("    why   {why}"))
    }

    fn done_lines(&self) -> impl Iterator<Item = String> {
        // A node is drained once, however many of its ports fail, so its other outcomes are left out.
        let caused_drain = |finding: &Finding| finding.node_outcome == Some(NodeOutcome::Drained);
        let drains = self.all.iter().filter(|finding| caused_drain(finding));
        let drained_nodes: BTreeSet<_> = drains.map(|finding| &finding.node).collect();
        let findings = self.all.iter().copied();
        let shown =
            findings.filter(|finding| caused_drain(finding) || !drained_nodes.contains(&finding.node));
        let of_single_nodes = done_by_host_list(shown);

        // The `done` of a folded finding already names its nodes.
        let folded = self.all.iter().filter(|finding| finding.nodes.is_some());
        let of_folded: BTreeSet<_> = folded.filter_map(|finding| finding.done.clone()).collect();
        of_single_nodes.into_iter().chain(of_folded).map(|done| format!("    done  {done}"))
    }
}

fn comma_list(items: BTreeSet<impl ToString>) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

/// Formats `rail 1` or `rails 0,1`.
pub(in crate::report) fn rail_list(numbers: BTreeSet<usize>) -> String {
    format!("rail{} {}", if numbers.len() == 1 { "" } else { "s" }, comma_list(numbers))
}
