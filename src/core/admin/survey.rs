//! Ranking the nodes of a survey, which may have been checked in many steps.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::finding::{Code, Owner, Severity};
use crate::report::{RailReport, Report, Verdict};
use crate::wording::figure;

/// The batches of a survey are judged apart, so a batch that is slow throughout shows only here.
const SLOW_SHARE: f32 = 0.8;

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Suspicion {
    /// The failure is the node's own.
    Faulty,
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
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Suspect {
    pub node: String,
    pub suspicion: Suspicion,
    /// The gravest first.
    pub reasons: Vec<String>,
}

/// Even batches of about `size`. Three nodes are the fewest that show which one is at fault.
pub fn batches(nodes: &[String], size: usize) -> Vec<&[String]> {
    let count = nodes.len().div_ceil(size).min(nodes.len() / 3).max(1);
    (0..count).map(|at| &nodes[at * nodes.len() / count..(at + 1) * nodes.len() / count]).collect()
}

fn passed_alone(rail: &RailReport) -> Option<f32> {
    rail.host.gbps_alone().filter(|_| rail.passes())
}

/// `unchecked` has each node that gave no result, with why.
pub fn rank(reports: &[Report], unchecked: &[(String, String)]) -> Vec<Suspect> {
    let mut charges: BTreeMap<&str, Vec<(Suspicion, String)>> = BTreeMap::new();
    let mut charge = |node, suspicion, why| charges.entry(node).or_default().push((suspicion, why));
    unchecked.iter().for_each(|(node, why)| charge(node, Suspicion::Unchecked, why.clone()));
    for report in reports {
        let general = report.findings.iter().filter(|it| it.hosts().is_none() && it.code.is_unchecked());
        let general = general.flat_map(|finding| (0..report.nodes.len()).map(move |node| (node, finding)));
        for (node, finding) in report.findings_by_node().into_iter().chain(general) {
            let suspicion = match (finding.severity, finding.owner) {
                _ if finding.code.is_unchecked() || finding.code == Code::GpuSkipped => Suspicion::Unchecked,
                (Severity::Fail, Owner::Node) => Suspicion::Faulty,
                (Severity::Fail, _) => Suspicion::Failed,
                (Severity::Warn, _) => Suspicion::Warned,
                (Severity::Info, _) => continue,
            };
            let done = finding.done.as_ref().map(|done| format!(" ({done})")).unwrap_or_default();
            charge(&report.nodes[node].name, suspicion, finding.message_with_port() + &done);
        }
    }
    let mut like: BTreeMap<_, Vec<(f32, &str)>> = BTreeMap::new();
    for node in reports.iter().flat_map(|report| &report.nodes) {
        for (rail, gbps) in node.rails.iter().filter_map(|rail| Some((rail, passed_alone(rail)?))) {
            like.entry((node.rails.len(), rail.rail, &rail.device)).or_default().push((gbps, &node.name));
        }
    }
    for ((_, _, device), mut figures) in like {
        figures.sort_by(|a, b| a.0.total_cmp(&b.0));
        let median = figures[figures.len() / 2].0;
        for (gbps, node) in figures.into_iter().take_while(|it| it.0 < SLOW_SHARE * median) {
            charge(
                node,
                Suspicion::Slow,
                format!("{device}: {} Gb/s, and the survey's median is {}", figure(gbps), figure(median)),
            );
        }
    }
    let suspect = |(node, mut charges): (&str, Vec<(Suspicion, String)>)| {
        charges.sort();
        Suspect {
            node: node.into(),
            suspicion: charges[0].0,
            reasons: charges.into_iter().map(|it| it.1).collect(),
        }
    };
    let mut suspects: Vec<_> = charges.into_iter().map(suspect).collect();
    suspects.sort_by_key(|it| (it.suspicion, std::cmp::Reverse(it.reasons.len())));
    suspects
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, cluster, dead, examine_fully, report, report_of};

    #[test]
    fn no_batch_is_too_small_to_name_a_node() {
        let sizes = |nodes, size| {
            batches(&vec![String::new(); nodes], size).iter().map(|it| it.len()).collect::<Vec<_>>()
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
        let ranked: Vec<_> = ranked.iter().map(|it| format!("{} {:?}", it.node, it.suspicion)).collect();
        assert_eq!(ranked, ["n2 Faulty", "n99 Unchecked", "n4 Slow", "n5 Slow"]);
    }
}
