//! Drains or annotates a warden's own node, with as few calls to slurmctld as possible.

use anyhow::Result;
use fabric_check_contract::config::{Drain, DrainAction};
use fabric_check_contract::fault_label::FaultLabel;

use super::cluster_notes::{ClusterNotes, ListedNode, is_on_rail_of, is_too_common};
use super::drain_policy::{DrainDecision, SlurmNodeNotes, blocker_to_report, decide};
use super::drain_reason::DrainReason;
use super::journal::JournalEntry;
use super::undecided_pair;
use crate::model::drain::{ConfirmedFault, DrainBlocker, DrainOutcome};
use crate::model::node::Annotation;
use crate::wording::{host_list, shortened};

/// One drain clears at most this many other nodes' comments. Their own rechecks clear any more.
const MAX_SUSPECTS_CLEARED: usize = 8;

/// The calls that a warden makes to slurmctld. The user reads their errors as they are.
pub trait Controller {
    fn leaf_switches(&self, nodes: &[&str]) -> Result<Vec<Option<String>>>;
    /// Gives the job itself, or every component of a heterogeneous job.
    fn job_components(&self, job: u32) -> Result<Vec<u32>>;
    fn list_nodes(&self) -> Result<Vec<ListedNode>>;
    fn notes(&self, node: &str) -> Result<SlurmNodeNotes>;
    fn drain(&self, node: &str, reason: &str) -> Result<()>;
    fn undrain(&self, node: &str) -> Result<()>;
    fn set_comment(&self, node: &str, comment: &str) -> Result<()>;
}

/// A retest of two nodes in which nothing passed between them, and nothing disturbed either.
pub struct PairFailure {
    pub partner: String,
    /// The label that the node gets if it turns out to be at fault.
    pub label: FaultLabel,
    /// Slurm knows the node's leaf switch.
    pub has_leaf: bool,
}

/// What the other nodes' notes say about a fault.
#[derive(Default)]
struct Precedent {
    /// The nodes near this one that have the same fault.
    alike: Vec<String>,
    blocker: Option<DrainBlocker>,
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
        let mut fault = fault.clone();
        fault.blocker = fault.blocker.map(|blocker| blocker_to_report(blocker, &self.policy));
        let outcome = self.known_outcome(fault.blocker).unwrap_or_else(|| {
            match self.update_slurm(controller, &mut fault) {
                Ok(outcome) => {
                    self.remember(&fault, &outcome);
                    outcome
                }
                Err(error) => self.give_up(&error),
            }
        });
        self.add_to_journal(&fault, outcome)
    }

    /// Records a fault in the journal, and writes nothing to Slurm.
    pub fn note(&mut self, fault: &ConfirmedFault, why: DrainBlocker) -> DrainOutcome {
        self.add_to_journal(fault, DrainOutcome::NotDrained(why.to_string()))
    }

    fn add_to_journal(&mut self, fault: &ConfirmedFault, outcome: DrainOutcome) -> DrainOutcome {
        self.journal_entries.push(JournalEntry::of_fault(fault, self.reason_for(fault), &outcome));
        outcome
    }

    fn reason_for(&self, fault: &ConfirmedFault) -> String {
        DrainReason::new(fault, self.job).to_string()
    }

    /// Adds the partner to the node's `suspect` comment, or drains the node if that settles the question.
    pub fn act_on_pair(
        &mut self,
        controller: &dyn Controller,
        fault: &ConfirmedFault,
        pair: &PairFailure,
    ) -> DrainOutcome {
        if self.known_outcome(fault.blocker).is_some() {
            return self.act_on(controller, fault);
        }
        let partners = match controller.notes(&self.node) {
            Ok(notes) => undecided_pair::partners_with(&pair.partner, notes.comment(), fault),
            Err(error) => {
                self.give_up(&error);
                return self.act_on(controller, fault);
            }
        };
        // A dead leaf switch fails the same pairs. Where Slurm knows the switches, a recheck can rule that out.
        if undecided_pair::are_enough(&partners)
            && !pair.has_leaf
            && let Ok(notes) = self.read_cluster(controller)
            && undecided_pair::explains_every_failure(&self.node, fault, &notes)
        {
            let evidence = format!(
                "RDMA fails in three jobs; confirmed with {}",
                host_list(partners.iter().map(String::as_str))
            );
            let settled = ConfirmedFault { label: pair.label, evidence, blocker: None, ..fault.clone() };
            return self.act_on(controller, &settled);
        }
        let suspect = ConfirmedFault { evidence: undecided_pair::describe(&partners), ..fault.clone() };
        let outcome = self.act_on(controller, &suspect);
        // The partner's warden may have drained its node, and cleared its suspects, just before this comment.
        if matches!(outcome, DrainOutcome::Annotated(_))
            && partners.len() == 1
            && is_drained_for(controller, &pair.partner, fault)
            && controller.set_comment(&self.node, "").is_ok()
        {
            self.annotation = None;
            self.journal_entries.pop();
            let cleared = DrainOutcome::NotDrained(format!("{} is drained for this fault", pair.partner));
            self.comment_outcome = Some(cleared.clone());
            return self.add_to_journal(&suspect, cleared);
        }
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

    /// Adds the other nodes that have the same fault to its evidence.
    fn update_slurm(&self, controller: &dyn Controller, fault: &mut ConfirmedFault) -> Result<DrainOutcome> {
        // Reading every node costs the controller, so it is done only before a drain, or to name a leaf's nodes.
        let is_worth_reading = self.policy.action == DrainAction::Drain
            && matches!(
                fault.blocker,
                None | Some(DrainBlocker::NoWitnessOnLeaf | DrainBlocker::NoLinkWitnessOnLeaf)
            );
        let mut precedent = Precedent::default();
        if is_worth_reading {
            let read =
                self.read_cluster(controller).and_then(|notes| self.precedent(controller, fault, &notes));
            precedent =
                read.unwrap_or(Precedent { blocker: Some(DrainBlocker::DrainsNotCounted), ..precedent });
        }
        if !precedent.alike.is_empty() {
            let nodes = shortened(&host_list(precedent.alike.iter().map(String::as_str)), 60);
            fault.evidence += &format!("; the same on {nodes}, so check their switch");
        }
        self.write(controller, fault, precedent.blocker)
    }

    fn write(
        &self,
        controller: &dyn Controller,
        fault: &ConfirmedFault,
        cluster_blocker: Option<DrainBlocker>,
    ) -> Result<DrainOutcome> {
        let reason = self.reason_for(fault);
        // Slurm has no conditional update, so the notes are read as late as possible before the write.
        let notes = controller.notes(&self.node)?;
        match decide(fault.blocker, &self.policy, &notes, cluster_blocker) {
            DrainDecision::Drain => {
                controller.drain(&self.node, &reason)?;
                let Ok(cluster) = self.read_cluster(controller) else { return Ok(DrainOutcome::Drained) };
                if let Some(blocker) = self.undo_simultaneous_drain(controller, fault, &cluster) {
                    return self.write(controller, fault, Some(blocker));
                }
                self.clear_suspects(controller, fault, &notes, &cluster);
                Ok(DrainOutcome::Drained)
            }
            DrainDecision::AlreadyDrained => Ok(DrainOutcome::AlreadyDrained),
            DrainDecision::Annotate(blocker) => {
                controller.set_comment(&self.node, &reason)?;
                Ok(DrainOutcome::Annotated(blocker.to_string()))
            }
            DrainDecision::LeaveAlone(blocker) => {
                Ok(DrainOutcome::NotDrained(format!("{blocker}, and its comment is someone else's")))
            }
        }
    }

    fn read_cluster(&self, controller: &dyn Controller) -> Result<ClusterNotes> {
        Ok(ClusterNotes::new(controller.list_nodes()?, &self.node))
    }

    /// Where Slurm knows the switches, only the nodes under this node's leaf switch can share its fault.
    fn precedent(
        &self,
        controller: &dyn Controller,
        fault: &ConfirmedFault,
        cluster: &ClusterNotes,
    ) -> Result<Precedent> {
        let mut alike: Vec<_> =
            cluster.nodes_with(fault).into_iter().map(|node| node.name.as_str()).collect();
        if !alike.is_empty() {
            let mut leaves =
                controller.leaf_switches(&[&[self.node.as_str()], &alike[..]].concat())?.into_iter();
            let own_leaf = leaves.next().flatten();
            alike.retain(|_| leaves.next().flatten() == own_leaf);
        }
        let shared = is_too_common(alike.len(), &self.policy).then_some(DrainBlocker::SharedWithOtherNodes);
        let blocker = shared.or_else(|| cluster.exceeded_cap(self.job, &self.policy));
        Ok(Precedent { alike: alike.into_iter().map(String::from).collect(), blocker })
    }

    /// Wardens that look at the same moment all find room for a drain, so each looks again after its own. Gives
    /// the blocker if the drain was undone.
    fn undo_simultaneous_drain(
        &self,
        controller: &dyn Controller,
        fault: &ConfirmedFault,
        cluster: &ClusterNotes,
    ) -> Option<DrainBlocker> {
        let blocker = self.precedent(controller, fault, cluster).ok()?.blocker?;
        let is_still_ours = controller.notes(&self.node).ok()?.reason?.starts_with(&self.reason_for(fault));
        (is_still_ours && controller.undrain(&self.node).is_ok()).then_some(blocker)
    }

    /// The drain settles every undecided pair that this node was in. A comment that stays is left to a recheck.
    fn clear_suspects(
        &self,
        controller: &dyn Controller,
        fault: &ConfirmedFault,
        own: &SlurmNodeNotes,
        cluster: &ClusterNotes,
    ) {
        let is_suspect = !undecided_pair::partners_in(own.comment(), fault).is_empty();
        let partners = cluster
            .others
            .iter()
            .filter(|other| undecided_pair::is_suspect_because_of(other, &self.node, fault));
        let nodes = is_suspect.then_some(&self.node).into_iter().chain(partners.map(|other| &other.name));
        if let Err(error) =
            nodes.take(MAX_SUSPECTS_CLEARED).try_for_each(|node| controller.set_comment(node, ""))
        {
            tracing::warn!("cannot clear a suspect's comment: {error:#}");
        }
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

fn is_drained_for(controller: &dyn Controller, node: &str, fault: &ConfirmedFault) -> bool {
    let reason = controller.notes(node).ok().and_then(|notes| DrainReason::parse_start(notes.our_reason()?));
    reason.is_some_and(|reason| is_on_rail_of(&reason, fault))
}
