//! The note that a refusal leaves on its job, such as `FC:refused n2 rail1 port-down`.
//!
//! Root writes it at the request of the job's user, so it is made of numbers, a finding's code and a node's name.

use std::collections::BTreeSet;
use std::fmt;

use fabric_check_contract::config::HostList;
use fabric_check_contract::handoff::Subject;
use serde::{Deserialize, Serialize};

use crate::model::finding::{Code, Finding, Severity};
use crate::report::Report;

const MARK: &str = "FC:";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobNote {
    /// This is `None` if the whole job was refused.
    step: Option<u32>,
    code: Code,
    node: Option<String>,
    /// How many more nodes have a failure.
    other_nodes: usize,
    rail: Option<usize>,
}

/// Whether a job's `AdminComment` has a note already. The first refusal is the one that explains the job's end.
pub fn has_note(comment: &str) -> bool {
    comment.split_whitespace().any(|word| word.starts_with(MARK))
}

impl JobNote {
    /// The note is about the first failure, or else about what `strict` found unchecked.
    pub fn of(report: &Report) -> Option<Self> {
        let has_failed = |finding: &&Finding| finding.severity == Severity::Fail;
        let unchecked = || report.findings.iter().find(|finding| finding.code.is_unchecked());
        let cause = report.findings.iter().find(has_failed).or_else(unchecked)?;
        let by_node = report.findings_by_node();
        let failed: BTreeSet<_> =
            by_node.iter().filter(|(_, finding)| has_failed(finding)).map(|&(node, _)| node).collect();
        let first_listed = by_node.iter().find(|(_, finding)| *finding == cause);
        Some(Self {
            step: report.step.filter(|_| report.subject == Some(Subject::Step)),
            code: cause.code,
            node: cause.node.clone().or(first_listed.map(|&(node, _)| report.nodes[node].name.clone())),
            other_nodes: failed.len().saturating_sub(1),
            rail: cause.rail,
        })
    }

    pub fn names(&self, node: &str) -> bool {
        self.node.as_deref() == Some(node)
    }

    /// The job's new `AdminComment`, or `None` if it stays as it is. A node that is not one of `job_nodes` is left out.
    pub fn added_to(mut self, comment: &str, job_nodes: &[HostList]) -> Option<String> {
        self.node.take_if(|node| !job_nodes.iter().any(|list| list.contains(node)));
        let separator = if comment.is_empty() { "" } else { " " };
        (!has_note(comment)).then(|| format!("{comment}{separator}{self}"))
    }
}

impl fmt::Display for JobNote {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { step, code, node, other_nodes, rail } = self;
        let words = [
            step.map(|step| format!("step{step}")),
            node.as_ref()
                .map(|node| if *other_nodes > 0 { format!("{node}+{other_nodes}") } else { node.clone() }),
            rail.map(|rail| format!("rail{rail}")),
            Some(code.to_string()),
        ];
        write!(out, "{MARK}refused {}", words.into_iter().flatten().collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, dead, report};

    #[test]
    fn a_note_names_the_step_the_node_the_rail_and_the_code() {
        let note = |report: &Report| JobNote::of(report).map(|note| note.to_string());
        let mut failed = report(cluster(5, 2), dead(&[(1, 1)]));
        assert_eq!(note(&failed).unwrap(), "FC:refused n2 rail1 rail-unreachable");
        failed = report(cluster(5, 2), dead(&[(1, 1), (3, 0)]));
        (failed.subject, failed.step) = (Some(Subject::Step), Some(4));
        assert!(
            note(&failed).unwrap().starts_with("FC:refused step4 n")
                && note(&failed).unwrap().contains("+1 rail")
        );
        assert_eq!(
            note(&Report::unchecked(Code::CheckUnfinished, "")).unwrap(),
            "FC:refused check-unfinished"
        );
        assert_eq!(note(&report(cluster(3, 1), dead(&[]))), None);
    }

    #[test]
    fn a_note_follows_other_text_comes_once_and_names_only_the_jobs_nodes() {
        let note = JobNote::of(&report(cluster(3, 1), dead(&[(1, 0)]))).unwrap();
        let added = |comment, nodes: &str| note.clone().added_to(comment, &[nodes.parse().unwrap()]);
        assert_eq!(added("ticket 12", "n[1-3]").unwrap(), "ticket 12 FC:refused n2 rail0 rail-unreachable");
        assert_eq!(added("", "n[7-9]").unwrap(), "FC:refused rail0 rail-unreachable");
        assert_eq!(added("ticket 12 FC:refused n1 port-down", "n[1-3]"), None);
    }
}
