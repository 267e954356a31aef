//! Ranking the nodes of a survey, which may have been checked in many steps.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::report::{Report, Verdict};
use crate::wording::figure;

/// A port is slow if it reaches less than this share of the survey's median.
const SLOW_SHARE: f32 = 0.8;

/// With fewer nodes than this, a check cannot show which node is at fault.
const MIN_BATCH_SIZE: usize = 3;

/// The most serious variant sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Suspicion {
    /// The node has a failure that is its own fault.
    Faulty,
    /// The node has a failure whose owner is the fabric, the site or the job, or is unknown.
    Failed,
    Unchecked,
    Slow,
    Warned,
}

impl Suspicion {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Faulty | Self::Failed => Verdict::Fail,
            Self::Unchecked => Verdict::Inconclusive,
            Self::Slow | Self::Warned => Verdict::Warn,
        }
    }

    fn of(finding: &Finding) -> Option<Self> {
        if finding.code.is_unchecked() || finding.code == Code::GpuSkipped {
            return Some(Self::Unchecked);
        }
        match finding.severity {
            Severity::Fail if finding.owner == Owner::Node => Some(Self::Faulty),
            Severity::Fail => Some(Self::Failed),
            Severity::Warn => Some(Self::Warned),
            Severity::Info => None,
        }
    }
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Suspect {
    pub node: String,
    pub suspicion: Suspicion,
    /// The most serious reason comes first. There is always at least one.
    pub reasons: Vec<String>,
}

/// One reason to suspect a node. These sort by node, and the most serious of a node's first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Symptom<'a> {
    node: &'a str,
    suspicion: Suspicion,
    reason: String,
}

/// Splits the nodes into even batches of about `size`.
pub fn batches(nodes: &[String], size: usize) -> Vec<&[String]> {
    let count = nodes.len().div_ceil(size).min(nodes.len() / MIN_BATCH_SIZE).max(1);
    let start_of = |batch: usize| batch * nodes.len() / count;
    (0..count).map(|batch| &nodes[start_of(batch)..start_of(batch + 1)]).collect()
}

/// Lists the suspects, the worst first. `unchecked` has each node that gave no result, with the reason.
pub fn rank(reports: &[Report], unchecked: &[(String, String)]) -> Vec<Suspect> {
    let mut symptoms = slow_ports(reports);
    symptoms.extend(reports.iter().flat_map(symptoms_in_findings));
    for (node, reason) in unchecked {
        symptoms.push(Symptom { node, suspicion: Suspicion::Unchecked, reason: reason.clone() });
    }
    symptoms.sort();

    let mut suspects = Vec::new();
    for of_node in symptoms.chunk_by(|a, b| a.node == b.node) {
        let worst = &of_node[0];
        let reasons = of_node.iter().map(|symptom| symptom.reason.clone()).collect();
        suspects.push(Suspect { node: worst.node.into(), suspicion: worst.suspicion, reasons });
    }
    suspects.sort_by_key(|suspect| (suspect.suspicion, Reverse(suspect.reasons.len())));
    suspects
}

fn symptoms_in_findings(report: &Report) -> Vec<Symptom<'_>> {
    let mut findings = report.findings_by_node();
    for finding in &report.findings {
        // What stopped the whole check has left every node unchecked.
        if finding.hosts().is_none() && finding.code.is_unchecked() {
            findings.extend((0..report.nodes.len()).map(|node| (node, finding)));
        }
    }
    let mut symptoms = Vec::new();
    for (node, finding) in findings {
        let Some(suspicion) = Suspicion::of(finding) else { continue };
        let reason = match &finding.done {
            Some(done) => format!("{} ({done})", finding.message_with_port()),
            None => finding.message_with_port(),
        };
        symptoms.push(Symptom { node: &report.nodes[node].name, suspicion, reason });
    }
    symptoms
}

/// Compares ports across batches. Each batch's own check cannot notice that all of its nodes are slow.
fn slow_ports(reports: &[Report]) -> Vec<Symptom<'_>> {
    // Ports are comparable if they have the same rail and name, on nodes with equally many rails.
    let mut comparable: BTreeMap<_, Vec<(f32, &str)>> = BTreeMap::new();
    for node in reports.iter().flat_map(|report| &report.nodes) {
        for port in node.passed_ports() {
            if let Some(gbps) = port.host.gbps_alone() {
                comparable
                    .entry((node.rails.len(), port.rail, &port.device))
                    .or_default()
                    .push((gbps, &node.name));
            }
        }
    }
    let mut symptoms = Vec::new();
    for ((_, _, device), mut speeds) in comparable {
        speeds.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        let (median, _) = speeds[speeds.len() / 2];
        for (gbps, node) in speeds.into_iter().take_while(|&(gbps, _)| gbps < SLOW_SHARE * median) {
            let reason =
                format!("{device}: {} Gb/s, and the survey's median is {}", figure(gbps), figure(median));
            symptoms.push(Symptom { node, suspicion: Suspicion::Slow, reason });
        }
    }
    symptoms
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, cluster, dead, examine_fully, report, report_of};

    #[test]
    fn no_batch_is_too_small_to_name_a_node() {
        let sizes = |nodes, size| {
            batches(&vec![String::new(); nodes], size).iter().map(|batch| batch.len()).collect::<Vec<_>>()
        };
        assert_eq!([sizes(65, 64), sizes(7, 3), sizes(2, 64)], [vec![32, 33], vec![3, 4], vec![2]]);
    }

    #[test]
    fn faults_come_first_and_a_batch_that_is_slow_throughout_is_noticed() {
        let measured = |first: usize, count, gbps| {
            let nodes = cluster(first + count, 1).split_off(first);
            report_of(&examine_fully(nodes, |_| at(gbps)))
        };
        let reports = [measured(3, 2, 100.0), measured(5, 4, 400.0), report(cluster(3, 1), dead(&[(1, 0)]))];
        let ranked = rank(&reports, &[("n99".into(), "it is down".into())]);
        let ranked: Vec<_> =
            ranked.iter().map(|suspect| format!("{} {:?}", suspect.node, suspect.suspicion)).collect();
        assert_eq!(ranked, ["n2 Faulty", "n99 Unchecked", "n4 Slow", "n5 Slow"]);
    }
}
