//! Drains or annotates a warden's own node, with as few calls to slurmctld as possible.

use anyhow::Result;
use fabric_check_contract::config::{Drain, DrainAction};

use super::drain_policy::{DrainCount, DrainDecision, SlurmNodeNotes, blocker_to_report, decide};
use super::drain_reason::DrainReason;
use super::journal::JournalEntry;
use crate::model::drain::{ConfirmedFault, DrainBlocker, DrainOutcome};
use crate::model::node::Annotation;

/// The calls that a warden makes to slurmctld. The user reads their errors as they are.
pub trait Controller {
    fn leaf_switches(&self, nodes: &[&str]) -> Result<Vec<Option<String>>>;
    /// Gives the job itself, or every component of a heterogeneous job.
    fn job_components(&self, job: u32) -> Result<Vec<u32>>;
    fn count_our_drains(&self, job: u32) -> Result<DrainCount>;
    fn notes(&self, node: &str) -> Result<SlurmNodeNotes>;
    fn drain(&self, node: &str, reason: &str) -> Result<()>;
    fn undrain(&self, node: &str) -> Result<()>;
    fn set_comment(&self, node: &str, comment: &str) -> Result<()>;
}

/// Remembers what one warden has done in one check. A node is drained once and annotated once, however many
/// of its ports fail, and a controller that has failed is not called again.
pub struct Drainer {
    node: String,
    job: u32,
    policy: Drain,
    /// Once this is set, every further fault gets this outcome with no call to the controller.
    final_outcome: Option<DrainOutcome>,
    /// The outcome of the attempt to write a comment. Only a fault that can drain is worth another call.
    comment_outcome: Option<DrainOutcome>,
    /// The caller takes this and saves it in the node's history.
    pub annotation: Option<Annotation>,
    /// The caller takes these and saves them in the node's journal.
    pub journal_entries: Vec<JournalEntry>,
}

impl Drainer {
    pub fn new(node: &str, job: u32, policy: &Drain) -> Self {
        let reports_only = policy.action == DrainAction::Report;
        Self {
            node: node.into(),
            job,
            policy: policy.clone(),
            final_outcome: reports_only
                .then(|| DrainOutcome::NotDrained(DrainBlocker::ReportOnly.to_string())),
            comment_outcome: None,
            annotation: None,
            journal_entries: Vec::new(),
        }
    }

    /// Whether a further fault could still change anything in Slurm.
    pub fn may_act(&self) -> bool {
        self.final_outcome.is_none()
    }

    /// Records that the controller has failed.
    pub fn give_up(&mut self, error: &anyhow::Error) -> DrainOutcome {
        self.final_outcome.insert(DrainOutcome::NotDrained(format!("{error:#}"))).clone()
    }

    pub fn act_on(&mut self, controller: &dyn Controller, fault: &ConfirmedFault) -> DrainOutcome {
        let reason = DrainReason::new(fault, self.job).to_string();
        let blocker = fault.blocker.map(|blocker| blocker_to_report(blocker, &self.policy));
        let outcome = self.known_outcome(blocker).unwrap_or_else(|| {
            match self.update_slurm(controller, &reason, blocker) {
                Ok(outcome) => {
                    self.remember(fault, &outcome);
                    outcome
                }
                Err(error) => self.give_up(&error),
            }
        });
        self.journal_entries.push(JournalEntry::of_fault(fault, reason, &outcome));
        outcome
    }

    /// Gives the outcome if it follows from an earlier fault's.
    fn known_outcome(&self, blocker: Option<DrainBlocker>) -> Option<DrainOutcome> {
        if self.final_outcome.is_some() {
            return self.final_outcome.clone();
        }
        let blocker = blocker?;
        Some(match self.comment_outcome.as_ref()? {
            DrainOutcome::Annotated(_) => DrainOutcome::Annotated(blocker.to_string()),
            earlier => earlier.clone(),
        })
    }

    fn remember(&mut self, fault: &ConfirmedFault, outcome: &DrainOutcome) {
        if matches!(outcome, DrainOutcome::Drained | DrainOutcome::AlreadyDrained) {
            self.final_outcome = Some(DrainOutcome::AlreadyDrained);
            return;
        }
        // The history gets the annotation even if the comment is someone else's. Otherwise every later job
        // would wait for a retest, only to find that out again.
        self.annotation = Some(fault.annotation());
        self.comment_outcome = Some(outcome.clone());
        // The policy or the cap that has stopped this drain would stop the next one too.
        if fault.blocker.is_none() {
            self.final_outcome = Some(outcome.clone());
        }
    }

    fn update_slurm(
        &self,
        controller: &dyn Controller,
        reason: &str,
        blocker: Option<DrainBlocker>,
    ) -> Result<DrainOutcome> {
        let may_drain = blocker.is_none() && self.policy.action == DrainAction::Drain;
        let drained = if may_drain { controller.count_our_drains(self.job).ok() } else { None };
        // Slurm has no conditional update, so the notes are read as late as possible before the write.
        let notes = controller.notes(&self.node)?;
        match decide(blocker, &self.policy, &notes, drained) {
            DrainDecision::Drain => {
                controller.drain(&self.node, reason)?;
                match self.undo_drain_over_cap(controller, reason) {
                    Some(cap) => self.update_slurm(controller, reason, Some(cap)),
                    None => Ok(DrainOutcome::Drained),
                }
            }
            DrainDecision::AlreadyDrained => Ok(DrainOutcome::AlreadyDrained),
            DrainDecision::Annotate(blocker) => {
                controller.set_comment(&self.node, reason)?;
                Ok(DrainOutcome::Annotated(blocker.to_string()))
            }
            DrainDecision::LeaveAlone(blocker) => {
                Ok(DrainOutcome::NotDrained(format!("{blocker}, and its comment is someone else's")))
            }
        }
    }

    /// Wardens that count at the same moment all find room under a cap, so each counts again after it has
    /// drained. Gives the exceeded cap if the drain was undone.
    fn undo_drain_over_cap(&self, controller: &dyn Controller, reason: &str) -> Option<DrainBlocker> {
        let cap = controller.count_our_drains(self.job).ok()?.exceeded_cap(&self.policy)?;
        let is_still_ours = controller.notes(&self.node).ok()?.reason?.starts_with(reason);
        (is_still_ours && controller.undrain(&self.node).is_ok()).then_some(cap)
    }

    /// Removes the node's comment if it is ours, and says whether it did.
    pub fn clear_comment(&mut self, controller: &dyn Controller) -> Result<bool> {
        let is_ours = controller.notes(&self.node)?.has_our_comment();
        if is_ours {
            controller.set_comment(&self.node, "")?;
            self.journal_entries.push(JournalEntry::comment_cleared());
        }
        Ok(is_ours)
    }
}
