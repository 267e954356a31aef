//! How the wardens' drain outcomes change a report.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::nodes::{Measurement, Status};
use super::step_report::{Action, ActionKind, Report};
use crate::model::drain::{DrainOutcome, FaultKey};
use crate::model::finding::{Code, FaultKind, Finding, NodeOutcome, Owner, Severity};
use crate::wording::printable;

/// A port that the wardens had no time for stays slow if it has less than this share of a cleared port's rate.
const SIMILAR_SPEED_SHARE: f32 = 0.5;

impl Report {
    /// Records the outcomes of all wardens. Each outcome comes with the name of its node.
    pub fn apply_drain_outcomes(&mut self, outcomes: &[(String, FaultKey, DrainOutcome)]) {
        for (node, key, outcome) in outcomes {
            self.apply_drain_outcome(node, key, outcome);
        }
        self.withdraw_slowness_that_did_not_repeat();
        blame_the_job_for_similar_failures(&mut self.findings);
    }

    /// The wardens measure only a sample of many slow ports. If none of the sample is slow again, the check was
    /// disturbed, and its similar figures mean no more.
    fn withdraw_slowness_that_did_not_repeat(&mut self) {
        let is_slowness = |finding: &Finding| {
            finding.fault_kind() == FaultKind::Speed && finding.code != Code::SpeedUnknown
        };
        let is_cleared = |finding: &Finding| finding.node_outcome == Some(NodeOutcome::NotReproduced);
        let (slow, mut kept): (Vec<_>, Vec<_>) = self.findings.iter().cloned().partition(is_slowness);
        if !slow.iter().any(is_cleared) {
            return;
        }
        let slow: Vec<_> = slow
            .into_iter()
            .map(|finding| (self.measurement_of(&finding).and_then(|measured| measured.gbps), finding))
            .collect();
        let sample = || slow.iter().filter(|(_, finding)| finding.node_outcome.is_some());
        let similar_gbps = sample()
            .filter_map(|(gbps, _)| Some(SIMILAR_SPEED_SHARE * (*gbps)?))
            .reduce(f32::min)
            .filter(|_| sample().all(|(_, finding)| is_cleared(finding)));
        let (withdrawn, still_slow): (Vec<_>, Vec<_>) = slow.into_iter().partition(|(gbps, finding)| {
            is_cleared(finding) || similar_gbps.is_some_and(|similar| *gbps >= Some(similar))
        });
        kept.extend(still_slow.into_iter().map(|(_, finding)| finding));

        for (_, finding) in withdrawn.iter().filter(|(_, finding)| finding.severity == Severity::Fail) {
            let fails_too = |other: &Finding| {
                other.severity == Severity::Fail
                    && (&other.node, other.rail, &other.gpu) == (&finding.node, finding.rail, &finding.gpu)
            };
            if !kept.iter().any(fails_too)
                && let Some(measured) = self.measurement_of(finding)
            {
                measured.status = Status::Pass;
            }
        }
        let Report { verdict, findings, .. } = Report::of_findings(kept);
        (self.verdict, self.findings) = (verdict, findings);
    }

    /// The result of the port, or of the GPU on it, that a finding is about.
    fn measurement_of(&mut self, finding: &Finding) -> Option<&mut Measurement> {
        let node = self.nodes.iter_mut().find(|node| finding.node.as_ref() == Some(&node.name))?;
        let rail = node.rails.iter_mut().find(|rail| Some(rail.rail) == finding.rail)?;
        if finding.gpu.is_none() {
            return Some(&mut rail.host);
        }
        let mut gpus = [&mut rail.gpu].into_iter().chain(&mut rail.other_gpus);
        gpus.find(|gpu| gpu.pci == finding.gpu).map(|gpu| &mut gpu.result)
    }

    /// Records one outcome in the most serious finding about that fault.
    pub fn apply_drain_outcome(&mut self, node: &str, key: &FaultKey, outcome: &DrainOutcome) {
        let matching = self.findings.iter_mut().filter(|finding| is_about(finding, node, key));
        if let Some(finding) = matching.min_by_key(|finding| Reverse(finding.severity)) {
            record_outcome(node, outcome, finding, &mut self.actions);
        }
    }

    /// The nodes that are out of service for this step's findings, whether this check or an earlier one
    /// drained them.
    pub fn drained_nodes(&self) -> impl Iterator<Item = &str> {
        let is_drained = |finding: &&Finding| {
            matches!(finding.node_outcome, Some(NodeOutcome::Drained | NodeOutcome::AlreadyDrained))
        };
        self.findings.iter().filter(is_drained).filter_map(|finding| finding.node.as_deref())
    }
}

fn is_about(finding: &Finding, node: &str, key: &FaultKey) -> bool {
    finding.node.as_deref() == Some(node)
        && finding.rail == Some(key.rail.into())
        && finding.gpu == key.gpu
        && finding.fault_kind() == key.kind
}

/// Writes an outcome into its finding, and adds any change of the node's state to the report's actions.
pub(super) fn record_outcome(
    node: &str,
    outcome: &DrainOutcome,
    finding: &mut Finding,
    actions: &mut Vec<Action>,
) {
    let (node_outcome, done) = match outcome {
        // Scripts match on these two texts.
        DrainOutcome::Drained => (NodeOutcome::Drained, "drained".into()),
        DrainOutcome::AlreadyDrained => {
            (NodeOutcome::AlreadyDrained, "already drained by fabric-check".into())
        }
        DrainOutcome::Annotated(why) => (NodeOutcome::Annotated, format!("annotated, not drained: {why}")),
        DrainOutcome::NotDrained(why) => (NodeOutcome::NotDrained, format!("confirmed, not drained: {why}")),
        DrainOutcome::Unconfirmed(why) => {
            (NodeOutcome::Unconfirmed, format!("not drained, since this could not be confirmed: {why}"))
        }
        DrainOutcome::NotReproduced if could_be_caused_by_the_job(finding) => {
            blame_the_job(finding);
            let done = "not drained: the same test passes outside the job's environment";
            (NodeOutcome::NotReproduced, done.into())
        }
        DrainOutcome::NotReproduced => (
            NodeOutcome::NotReproduced,
            "not drained: a second test outside the job did not show this".into(),
        ),
    };
    finding.node_outcome = Some(node_outcome);
    finding.done = Some(printable(&done));

    let kind = match node_outcome {
        NodeOutcome::Drained => ActionKind::Drain,
        NodeOutcome::Annotated => ActionKind::Annotate,
        _ => return,
    };
    let action = Action { node: node.into(), kind };
    if !actions.contains(&action) {
        actions.push(action);
    }
}

/// No job can take a link down, and a fault that only warns may well come and go.
fn could_be_caused_by_the_job(finding: &Finding) -> bool {
    finding.severity == Severity::Fail
        && !matches!(finding.code, Code::PortDown | Code::PortInactive | Code::PortFlapping)
}

fn blame_the_job(finding: &mut Finding) {
    finding.owner = Owner::Job;
    finding.remedy =
        "check the job's NCCL_IB_* settings, libraries and limits; if they are right, the fault has passed"
            .into();
}

/// The wardens retest only a sample of many similar failures. If the whole sample is the job's fault, so are
/// the rest. The sample on the failure's own rail decides, if there is one, and else the sample on all rails.
fn blame_the_job_for_similar_failures(findings: &mut [Finding]) {
    let samples_of = |finding: &Finding| [(finding.code, finding.rail), (finding.code, None)];
    // A sample's remedy becomes `None` as soon as one of its failures is not the job's.
    let mut job_remedies: BTreeMap<_, Option<String>> = BTreeMap::new();
    for finding in findings.iter() {
        if finding.severity != Severity::Fail || finding.node_outcome.is_none() {
            continue;
        }
        for sample in samples_of(finding) {
            let remedy = job_remedies.entry(sample).or_insert_with(|| Some(finding.remedy.clone()));
            if finding.owner != Owner::Job {
                *remedy = None;
            }
        }
    }
    for finding in findings.iter_mut().filter(|finding| finding.severity == Severity::Fail) {
        if let Some(Some(remedy)) = samples_of(finding).iter().find_map(|sample| job_remedies.get(sample)) {
            finding.owner = Owner::Job;
            finding.remedy.clone_from(remedy);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, cluster, examine_fully, report_of};
    use crate::report::Verdict;

    /// The first nodes of twelve send at these rates, and the wardens give `outcomes` for the first of them.
    fn after_retest(gbps: &[f32], floor: Option<f32>, outcomes: &[DrainOutcome]) -> Report {
        let mut nodes = cluster(12, 1);
        nodes.iter_mut().for_each(|node| node.speed_limits.min_gbps = floor);
        let evidence =
            examine_fully(nodes, |test| at(*gbps.get(test.link.from.port_ref.node).unwrap_or(&100.0)));
        let mut report = report_of(&evidence);
        assert_ne!(report.verdict, Verdict::Pass);
        let key = FaultKey { kind: FaultKind::Speed, ..FaultKey::rail(0) };
        let outcomes: Vec<_> = (1..)
            .zip(outcomes)
            .map(|(node, outcome)| (format!("n{node}"), key.clone(), outcome.clone()))
            .collect();
        report.apply_drain_outcomes(&outcomes);
        report
    }

    fn named(report: &Report) -> Vec<&str> {
        report.findings.iter().filter_map(Finding::hosts).collect()
    }

    #[test]
    fn slowness_that_the_retest_does_not_repeat_leaves_a_pass() {
        for floor in [None, Some(90.0)] {
            let report = after_retest(&[40.0], floor, &[DrainOutcome::NotReproduced]);
            assert_eq!((report.verdict, report.findings.len()), (Verdict::Pass, 0));
            assert!(report.nodes[0].rails[0].passes());
        }
    }

    #[test]
    fn a_sample_that_is_cleared_as_a_whole_clears_only_similar_figures() {
        let rates = [40.0, 40.0, 30.0, 5.0];
        let cleared = DrainOutcome::NotReproduced;
        assert_eq!(named(&after_retest(&rates, None, &[cleared.clone(), cleared.clone()])), ["n4"]);
        let confirmed = DrainOutcome::Annotated("slow".into());
        assert_eq!(named(&after_retest(&rates, None, &[cleared, confirmed])), ["n2", "n3", "n4"]);
    }
}
