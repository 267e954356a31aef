//! Ranking the nodes of a survey, which may have been checked in many steps.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::check::speed::gbps_if_idle;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::slurm_topology::SlurmTopology;
use crate::report::{NodeReport, RailReport, Report, Verdict};
use crate::wording::figure;

/// A port is slow if it reaches less than this share of the survey's median.
const SLOW_SHARE: f32 = 0.8;

/// How often the nodes that look slow are measured again. Other work can only lower a figure, so the best counts.
pub const MAX_REPEATS: usize = 2;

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
            // The nodes at its ends are sound.
            Severity::Fail if finding.code == Code::PathDead => None,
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

/// Splits the nodes into even batches of about `size`, each within one of `blocks`. Slurm refuses a job that spans two
/// and would fit in one. Nodes that are alone in their blocks have no other chance, and are tried together.
pub fn batches(nodes: &[String], blocks: &SlurmTopology, size: usize) -> Vec<Vec<String>> {
    let (mut groups, alone): (Vec<_>, Vec<_>) =
        blocks.group(nodes.iter().cloned(), |node| node).into_iter().partition(|group| group.len() > 1);
    groups.extend((!alone.is_empty()).then(|| alone.concat()));
    groups.iter().flat_map(|group| even_batches(group, size)).collect()
}

fn even_batches(nodes: &[String], size: usize) -> Vec<Vec<String>> {
    let count = nodes.len().div_ceil(size).min(nodes.len() / MIN_BATCH_SIZE).max(1);
    let start_of = |batch: usize| batch * nodes.len() / count;
    (0..count).map(|batch| nodes[start_of(batch)..start_of(batch + 1)].to_vec()).collect()
}

/// The groups of nodes to measure again, in the repeat that has this number. Each has two nodes of its block that do
/// not look slow, and other ones in each repeat, since a port also reads low if its partner is slow.
pub fn batches_to_repeat(
    reports: &[Report],
    repeats: &[Report],
    blocks: &SlurmTopology,
    size: usize,
    number: usize,
) -> Vec<Vec<String>> {
    let slow: BTreeSet<_> = low_figures(reports, repeats).iter().map(|low| &low.node.name).collect();
    let is_sound =
        |node: &&&NodeReport| !slow.contains(&node.name) && node.rails.iter().all(RailReport::passes);
    let mut batches = Vec::new();
    for block in blocks.group(reports.iter().flat_map(|report| &report.nodes), |node| &node.name) {
        let partners = block.iter().filter(is_sound).map(|node| &node.name).cycle().skip(2 * number).take(2);
        let slow: Vec<_> = block.iter().map(|node| &node.name).filter(|name| slow.contains(name)).collect();
        for some in slow.chunks(size.saturating_sub(2).max(1)) {
            let nodes: BTreeSet<_> = some.iter().copied().chain(partners.clone()).collect();
            batches.push(nodes.into_iter().cloned().collect());
        }
    }
    batches
}

/// Lists the suspects, the worst first. `repeats` are the reports of [`batches_to_repeat`], of which only the speeds
/// count. `unchecked` has each node that gave no result, with the reason.
pub fn rank(reports: &[Report], repeats: &[Report], unchecked: &[(String, String)]) -> Vec<Suspect> {
    let low = low_figures(reports, repeats);
    let mut symptoms: Vec<_> = low.iter().filter(|low| low.is_repeated).map(LowFigure::symptom).collect();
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

/// A port whose best figure is far below the survey's median.
struct LowFigure<'a> {
    node: &'a NodeReport,
    port: &'a RailReport,
    gbps: f32,
    median: f32,
    /// Two measurements were lower than other work on the node explains.
    is_repeated: bool,
}

impl<'a> LowFigure<'a> {
    fn symptom(&self) -> Symptom<'a> {
        let Self { node, port, gbps, median, .. } = *self;
        let reason =
            format!("{}: {} Gb/s, and the survey's median is {}", port.id(), figure(gbps), figure(median));
        Symptom { node: &node.name, suspicion: Suspicion::Slow, reason }
    }
}

/// Each port that was measured alone, with its Gb/s.
fn figures(reports: &[Report]) -> impl Iterator<Item = (&NodeReport, &RailReport, f32)> {
    let nodes = reports.iter().flat_map(|report| &report.nodes);
    nodes.flat_map(|node| {
        node.passed_ports().filter_map(move |port| Some((node, port, port.host.gbps_alone()?)))
    })
}

/// Compares ports across batches. Each batch's own check cannot notice that all of its nodes are slow.
fn low_figures<'a>(reports: &'a [Report], repeats: &[Report]) -> Vec<LowFigure<'a>> {
    // Ports are comparable if they have the same rail and name, on nodes with equally many rails.
    let mut comparable: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (node, port, gbps) in figures(reports) {
        comparable.entry((node.rails.len(), port.rail, &port.device)).or_default().push((node, port, gbps));
    }
    let mut tries: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (node, port, gbps) in figures(reports).chain(figures(repeats)) {
        tries.entry((&node.name, port.id())).or_default().push((gbps, port.host.busy_share.unwrap_or(0.0)));
    }
    let mut low = Vec::new();
    for mut ports in comparable.into_values() {
        ports.sort_by(|(.., one), (.., other)| one.total_cmp(other));
        let (.., median) = ports[ports.len() / 2];
        let is_low = |gbps| gbps < SLOW_SHARE * median;
        for (node, port, _) in ports {
            let tries = &tries[&(&node.name, port.id())];
            let gbps = tries.iter().map(|&(gbps, _)| gbps).fold(0.0, f32::max);
            let unexplained =
                tries.iter().filter(|&&(gbps, busy_share)| is_low(gbps_if_idle(gbps, busy_share)));
            if is_low(gbps) {
                low.push(LowFigure { node, port, gbps, median, is_repeated: unexplained.count() > 1 });
            }
        }
    }
    low
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, cluster, dead, examine_fully, report, report_of};

    #[test]
    fn no_batch_is_too_small_to_name_a_node() {
        let sizes = |nodes, size| {
            batches(&vec![String::new(); nodes], &SlurmTopology::default(), size)
                .iter()
                .map(|batch| batch.len())
                .collect::<Vec<_>>()
        };
        assert_eq!([sizes(65, 64), sizes(7, 3), sizes(2, 64)], [vec![32, 33], vec![3, 4], vec![2]]);
    }

    /// `count` nodes, of which the first is the one after `before`.
    fn measured(before: usize, count: usize, gbps: f32) -> Report {
        report_of(&examine_fully(cluster(before + count, 1).split_off(before), |_| at(gbps)))
    }

    #[test]
    fn faults_come_first_and_a_batch_that_is_slow_throughout_is_noticed() {
        let reports = [measured(3, 2, 100.0), measured(5, 4, 400.0), report(cluster(3, 1), dead(&[(1, 0)]))];
        let ranked = rank(&reports, &[measured(3, 2, 100.0)], &[("n99".into(), "it is down".into())]);
        let ranked: Vec<_> =
            ranked.iter().map(|suspect| format!("{} {:?}", suspect.node, suspect.suspicion)).collect();
        assert_eq!(ranked, ["n2 Faulty", "n99 Unchecked", "n4 Slow", "n5 Slow"]);
    }

    #[test]
    fn a_low_figure_counts_only_if_it_repeats_and_other_work_does_not_explain_it() {
        let reports = [measured(0, 2, 100.0), measured(2, 4, 400.0)];
        let mut busy = measured(0, 2, 100.0);
        busy.nodes.iter_mut().for_each(|node| node.rails[0].host.busy_share = Some(0.75));
        let repeats = [vec![], vec![measured(0, 2, 390.0)], vec![busy], vec![measured(0, 2, 110.0)]];
        assert_eq!(repeats.map(|repeats| rank(&reports, &repeats, &[]).len()), [0, 0, 0, 2]);
    }

    #[test]
    fn slow_nodes_are_measured_again_with_changing_partners_until_they_are_fast() {
        let reports = [measured(0, 2, 100.0), measured(2, 4, 400.0)];
        let none = SlurmTopology::default();
        assert_eq!(batches_to_repeat(&reports, &[], &none, 64, 0), [["n1", "n2", "n3", "n4"]]);
        assert_eq!(batches_to_repeat(&reports, &[], &none, 3, 1), [["n1", "n5", "n6"], ["n2", "n5", "n6"]]);
        assert!(batches_to_repeat(&reports, &[measured(0, 2, 390.0)], &none, 64, 1).is_empty());
    }

    #[test]
    fn no_batch_spans_two_blocks_unless_its_nodes_are_alone_in_theirs() {
        let blocks = SlurmTopology::of_blocks(&["n[1,3,5]", "n[2,4,6]", "n7", "n8"]);
        let nodes: Vec<_> = (1..=8).map(|number| format!("n{number}")).collect();
        assert_eq!(
            batches(&nodes, &blocks, 64),
            [&["n1", "n3", "n5"][..], &["n2", "n4", "n6"], &["n7", "n8"]]
        );
        let reports = [measured(0, 2, 100.0), measured(2, 4, 400.0)];
        assert_eq!(
            batches_to_repeat(&reports, &[], &blocks, 64, 0),
            [["n1", "n3", "n5"], ["n2", "n4", "n6"]]
        );
    }
}
