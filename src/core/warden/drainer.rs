//! Draining or annotating a warden's own node, with as few calls to the controller as that takes.

use anyhow::Result;
use fabric_check_contract::config::{Drain, DrainAction};

use super::drain_policy::{DrainCount, DrainDecision, SlurmNodeNotes, decide};
use super::journal::JournalEntry;
use crate::model::drain::{ConfirmedFault, DrainOutcome};
use crate::model::node::Annotation;

/// Slurm's controller, as a warden needs it. An error is ready for the user to read.
pub trait Controller {
    fn leaf_switches(&self, nodes: &[&str]) -> Result<Vec<Option<String>>>;
    /// The job itself, or all the parts of a heterogeneous one.
    fn parts_of_job(&self, job: u32) -> Result<Vec<u32>>;
    fn count_our_drains(&self, job: u32) -> Result<DrainCount>;
    fn notes(&self, node: &str) -> Result<SlurmNodeNotes>;
    fn drain(&self, node: &str, reason: &str) -> Result<()>;
    fn undrain(&self, node: &str) -> Result<()>;
    fn set_comment(&self, node: &str, comment: &str) -> Result<()>;
}

/// What one warden has done in one check. A node is drained once and annotated once, however many of its
/// ports fail, and a controller that has failed is not called again.
pub struct Drainer {
    node: String,
    job: u32,
    policy: Drain,
    /// The answer to any further fault.
    settled: Option<DrainOutcome>,
    /// The answer to a further fault that cannot drain.
    commented: Option<DrainOutcome>,
    /// For the node's history, and for its journal. The caller takes both.
    pub annotation: Option<Annotation>,
    pub journal_entries: Vec<JournalEntry>,
}

impl Drainer {
    pub fn new(node: &str, job: u32, policy: &Drain) -> Self {
        let settled = (policy.action == DrainAction::Report)
            .then(|| DrainOutcome::NotDrained("the site has chosen to report only".into()));
        let (node, policy) = (node.into(), policy.clone());
        Self { node, job, policy, settled, commented: None, annotation: None, journal_entries: Vec::new() }
    }

    pub fn may_act(&self) -> bool {
        self.settled.is_none()
    }

    pub fn give_up(&mut self, error: &anyhow::Error) -> DrainOutcome {
        self.settled.insert(DrainOutcome::NotDrained(format!("{error:#}"))).clone()
    }

    pub fn act_on(&mut self, controller: &dyn Controller, conviction: &ConfirmedFault) -> DrainOutcome {
        let reason = conviction.reason(self.job);
        let ruling = match (&self.settled, &self.commented, conviction.blocker) {
            (Some(settled), ..) => settled.clone(),
            (None, Some(DrainOutcome::Annotated(_)), Some(doubt)) => DrainOutcome::Annotated(doubt.into()),
            (None, Some(earlier), Some(_)) => earlier.clone(),
            _ => {
                self.try_to(controller, conviction, conviction.blocker).unwrap_or_else(|it| self.give_up(&it))
            }
        };
        self.journal_entries.push(JournalEntry::of(conviction, reason, &ruling));
        ruling
    }

    fn try_to(
        &mut self,
        controller: &dyn Controller,
        conviction: &ConfirmedFault,
        doubt: Option<&str>,
    ) -> Result<DrainOutcome> {
        let reason = conviction.reason(self.job);
        let may_drain = doubt.is_none() && self.policy.action == DrainAction::Drain;
        let drained = may_drain.then(|| controller.count_our_drains(self.job).ok()).flatten();
        // Read last: Slurm has no conditional update, so keep the gap before writing short.
        let ruling = match decide(doubt, &self.policy, &controller.notes(&self.node)?, drained) {
            DrainDecision::Drain => {
                controller.drain(&self.node, &reason)?;
                if let Some(cap) = self.step_back(controller, &reason) {
                    return self.try_to(controller, conviction, Some(cap));
                }
                DrainOutcome::Drained
            }
            DrainDecision::AlreadyDrained => DrainOutcome::AlreadyDrained,
            DrainDecision::Annotate(why) => {
                controller.set_comment(&self.node, &reason).map(|()| DrainOutcome::Annotated(why))?
            }
            DrainDecision::Leave(why) => DrainOutcome::NotDrained(why),
        };
        if matches!(ruling, DrainOutcome::Drained | DrainOutcome::AlreadyDrained) {
            self.settled = Some(DrainOutcome::AlreadyDrained);
        } else {
            // Noted even if the comment is someone else's, or every job would pay to find that out.
            self.annotation = Some(conviction.annotation());
            self.commented = Some(ruling.clone());
            // What has stopped this drain would stop the next.
            self.settled = conviction.blocker.is_none().then(|| ruling.clone());
        }
        Ok(ruling)
    }

    /// Wardens that count at the same moment all find room, so each counts again once it has drained.
    /// Gives the cap for which the drain was taken back.
    fn step_back(&self, controller: &dyn Controller, reason: &str) -> Option<&'static str> {
        let cap = controller.count_our_drains(self.job).ok()?.excess(&self.policy)?;
        let still_ours = controller.notes(&self.node).ok()?.reason?.starts_with(reason);
        (still_ours && controller.undrain(&self.node).is_ok()).then_some(cap)
    }

    /// Removes the node's comment if it is ours, and says whether it did.
    pub fn clear_comment(&mut self, controller: &dyn Controller) -> Result<bool> {
        let is_ours = controller.notes(&self.node)?.has_our_comment();
        if is_ours {
            controller.set_comment(&self.node, "")?;
            self.journal_entries.push(JournalEntry::of_a_cleared_comment());
        }
        Ok(is_ours)
    }
}
