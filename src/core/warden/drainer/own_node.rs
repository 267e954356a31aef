//! Drains or annotates a warden's own node, with as few calls to slurmctld as possible.

use anyhow::Result;
use fabric_check_contract::config::{Drain, DrainAction};

use super::controller::Controller;
use crate::model::cable::{PortCable, PortCables};
use crate::model::drain::{ConfirmedFault, DrainBlocker, DrainOutcome};
use crate::model::fabric::PortId;
use crate::model::location::Location;
use crate::model::node::Annotation;
use crate::warden::cable_clause::{is_about_a_link, with_cable};
use crate::warden::cluster_notes::{ClusterNotes, ListedNode, is_too_common};
use crate::warden::drain_policy::{DrainDecision, blocker_to_report, decide};
use crate::warden::drain_reason::DrainReason;
use crate::warden::journal::JournalEntry;
use crate::wording::{host_list, shortened};

/// What the other nodes' notes say about a fault.
#[derive(Default)]
struct Precedent {
    /// The nodes near this one that have the same fault.
    alike: Vec<String>,
    /// The switch or the block that they share with this node.
    shared: String,
    blocker: Option<DrainBlocker>,
}

/// Remembers what one warden has done in one check. A node is drained once and annotated once, however many
/// of its ports fail, and a controller that has failed is not called again.
pub struct Drainer {
    pub(super) node: String,
    job: u32,
    policy: Drain,
    /// Once this is set, every further fault gets this outcome with no call to the controller.
    final_outcome: Option<DrainOutcome>,
    /// The outcome of the attempt to write a comment. Only a fault that can drain is worth another call.
    pub(super) comment_outcome: Option<DrainOutcome>,
    /// The caller takes this and saves it in the node's history.
    pub annotation: Option<Annotation>,
    /// The caller takes these and saves them in the node's journal.
    pub journal_entries: Vec<JournalEntry>,
    /// The caller renews these two before each fault. The date is in seconds since 1970.
    pub cables: PortCables,
    pub date: u64,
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
            cables: PortCables::new(),
            date: 0,
        }
    }

    /// The ID of the port's recorded switch.
    pub fn switch_of(&self, port: &PortId) -> Option<&str> {
        self.cables.get(port)?.switch_id()
    }

    fn cable_of(&self, fault: &ConfirmedFault) -> PortCable {
        let port = fault.port.as_ref().filter(|_| is_about_a_link(fault));
        port.and_then(|port| self.cables.get(port)).cloned().unwrap_or_default()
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

    pub(super) fn add_to_journal(&mut self, fault: &ConfirmedFault, outcome: DrainOutcome) -> DrainOutcome {
        self.journal_entries.push(JournalEntry::of_fault(
            fault,
            self.cable_of(fault),
            self.reason_for(fault),
            &outcome,
        ));
        outcome
    }

    fn reason_for(&self, fault: &ConfirmedFault) -> String {
        with_cable(DrainReason::new(fault, self.job), &self.cable_of(fault), self.date).to_string()
    }

    /// Gives the outcome if it follows from an earlier fault's.
    pub(super) fn known_outcome(&self, blocker: Option<DrainBlocker>) -> Option<DrainOutcome> {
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
            fault.evidence += &format!("; the same on {nodes}, so check their {}", precedent.shared);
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

    pub(super) fn read_cluster(&self, controller: &dyn Controller) -> Result<ClusterNotes> {
        Ok(ClusterNotes::new(controller.list_nodes()?, &self.node))
    }

    /// One other node with the fault on the port's recorded switch is enough to blame that switch. Without records, it
    /// takes more, and where Slurm has a topology they must share a leaf switch or a block with this node.
    fn precedent(
        &self,
        controller: &dyn Controller,
        fault: &ConfirmedFault,
        cluster: &ClusterNotes,
    ) -> Result<Precedent> {
        let names = |nodes: Vec<&ListedNode>| nodes.iter().map(|node| node.name.clone()).collect::<Vec<_>>();
        let port = self.cable_of(fault);
        let alike = names(port.switch_id().map(|switch| cluster.nodes_on(fault, switch)).unwrap_or_default());
        if !alike.is_empty() {
            return Ok(Precedent {
                alike,
                shared: "switch".into(),
                blocker: Some(DrainBlocker::SharedSwitch),
            });
        }
        let mut alike = names(cluster.nodes_with(fault, port.switch_id()));
        let mut location = Location::default();
        if !alike.is_empty() {
            let topology = controller.topology()?;
            location = topology.locate(&self.node);
            alike.retain(|node| topology.locate(node).overlaps(&location));
        }
        let shared = is_too_common(alike.len(), &self.policy).then_some(DrainBlocker::SharedWithOtherNodes);
        let site_wide = is_too_common(cluster.count_site_wide(fault), &self.policy)
            .then_some(DrainBlocker::MayBeSiteWide);
        let blocker = shared.or(site_wide).or_else(|| cluster.exceeded_cap(self.job, &self.policy));
        Ok(Precedent { alike, shared: location.to_string(), blocker })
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
