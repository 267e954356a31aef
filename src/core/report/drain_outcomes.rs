//! What the wardens' rulings change in a report.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Action, ActionKind, Report};
use crate::model::drain::{DrainOutcome, FaultKey};
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::wording::printable;

/// A finding's `done`, when its node was drained for it.
pub const DRAINED: &str = "drained";
const ALREADY_DRAINED: &str = "already drained by fabric-check";

impl Report {
    /// Takes the wardens' rulings, each with its node.
    pub fn apply_drain_outcomes(&mut self, rulings: &[(String, FaultKey, DrainOutcome)]) {
        rulings.iter().for_each(|(node, matter, ruling)| self.apply(node, matter, ruling));
        // Wardens examine a few of many like failures. If all of those are the job's, so are the rest.
        // Those on the same rail speak first.
        let keys = |it: &Finding| [(it.code, it.rail), (it.code, None)];
        let mut examined: BTreeMap<_, Option<Finding>> = BTreeMap::new();
        for finding in self.findings.iter().filter(|it| it.severity == Severity::Fail && it.done.is_some()) {
            for key in keys(finding) {
                let sample = examined.entry(key).or_insert_with(|| Some(finding.clone()));
                sample.take_if(|_| finding.owner != Owner::Job);
            }
        }
        for finding in self.findings.iter_mut().filter(|it| it.severity == Severity::Fail) {
            if let Some(Some(sample)) = keys(finding).iter().find_map(|key| examined.get(key)) {
                (finding.owner, finding.remedy) = (sample.owner, sample.remedy.clone());
            }
        }
    }

    pub fn apply(&mut self, node: &str, matter: &FaultKey, ruling: &DrainOutcome) {
        let wanted = (Some(node), Some(matter.rail.into()), &matter.gpu, matter.kind);
        let about = |it: &&mut Finding| (it.node.as_deref(), it.rail, &it.gpu, it.fault_kind()) == wanted;
        let mut findings = std::mem::take(&mut self.findings);
        if let Some(gravest) = findings.iter_mut().filter(about).min_by_key(|it| Reverse(it.severity)) {
            self.record(node, gravest, ruling);
        }
        self.findings = findings;
    }

    /// Notes a ruling in its finding, and among the actions.
    pub fn record(&mut self, node: &str, finding: &mut Finding, ruling: &DrainOutcome) {
        let is_about_the_link =
            matches!(finding.code, Code::PortDown | Code::PortInactive | Code::PortFlapping);
        let (done, action) = match ruling {
            DrainOutcome::Drained => (DRAINED.into(), Some(ActionKind::Drain)),
            DrainOutcome::AlreadyDrained => (ALREADY_DRAINED.into(), None),
            DrainOutcome::Annotated(why) => {
                (format!("annotated, not drained: {why}"), Some(ActionKind::Annotate))
            }
            DrainOutcome::NotDrained(why) => (format!("confirmed, not drained: {why}"), None),
            DrainOutcome::Unconfirmed(why) => {
                (format!("not drained, since this could not be confirmed: {why}"), None)
            }
            // No job can take a link down, and what only warns may well come and go.
            DrainOutcome::NotReproduced if is_about_the_link || finding.severity != Severity::Fail => {
                ("not drained: its warden does not see this now".into(), None)
            }
            DrainOutcome::NotReproduced => {
                finding.owner = Owner::Job;
                finding.remedy = "check the job's NCCL_IB_* settings, libraries and limits; \
                                  if they are right, the fault has passed"
                    .into();
                ("not drained: the same test passes outside the job's environment".into(), None)
            }
        };
        finding.done = Some(printable(&done));
        let action = action.map(|action| Action { node: node.into(), action });
        self.actions.extend(action.filter(|action| !self.actions.contains(action)));
    }

    /// The nodes that are out of service for this step's findings, since now or before.
    pub fn drained_nodes(&self) -> impl Iterator<Item = &str> {
        let drained =
            self.findings.iter().filter(|it| matches!(it.done.as_deref(), Some(DRAINED | ALREADY_DRAINED)));
        drained.filter_map(|finding| finding.node.as_deref())
    }
}
