//! How the wardens' drain outcomes change a report.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::step_report::{Action, ActionKind, Report};
use crate::model::drain::{DrainOutcome, FaultKey};
use crate::model::finding::{Code, Finding, NodeOutcome, Owner, Severity};
use crate::wording::printable;

impl Report {
    /// Records the outcomes of all wardens. Each outcome comes with the name of its node.
    pub fn apply_drain_outcomes(&mut self, outcomes: &[(String, FaultKey, DrainOutcome)]) {
        for (node, key, outcome) in outcomes {
            self.apply_drain_outcome(node, key, outcome);
        }
        blame_the_job_for_similar_failures(&mut self.findings);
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
