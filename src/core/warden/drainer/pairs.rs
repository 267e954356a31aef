//! Writes and removes the `suspect` comments of [undecided pairs](crate::warden::undecided_pair).

use fabric_check_contract::fault_label::FaultLabel;

use super::controller::Controller;
use super::own_node::Drainer;
use crate::model::drain::{ConfirmedFault, DrainOutcome};
use crate::warden::cluster_notes::{ClusterNotes, is_on_rail_of};
use crate::warden::drain_policy::SlurmNodeNotes;
use crate::warden::drain_reason::{CONFIRMED_WITH, DrainReason};
use crate::warden::undecided_pair;
use crate::wording::host_list;

/// One drain clears at most this many other nodes' comments. Their own rechecks clear any more.
const MAX_SUSPECTS_CLEARED: usize = 8;

/// A retest of two nodes in which nothing passed between them, and nothing disturbed either.
pub struct PairFailure {
    pub partner: String,
    /// The label that the node gets if it turns out to be at fault.
    pub label: FaultLabel,
    /// Slurm knows the node's leaf switch or its block, or the node has recorded the port's switch.
    pub has_location: bool,
}

impl Drainer {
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
        // A dead switch or uplink fails the same pairs. Where the switch is known, a recheck can rule that out.
        if undecided_pair::are_enough(&partners)
            && !pair.has_location
            && let Ok(notes) = self.read_cluster(controller)
            && undecided_pair::explains_every_failure(&self.node, fault, &notes)
        {
            let evidence = format!(
                "RDMA fails in three jobs; {CONFIRMED_WITH}{}",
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

    /// The drain settles every undecided pair that this node was in. A comment that stays is left to a recheck.
    pub(super) fn clear_suspects(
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
}

fn is_drained_for(controller: &dyn Controller, node: &str, fault: &ConfirmedFault) -> bool {
    let reason = controller.notes(node).ok().and_then(|notes| DrainReason::parse_start(notes.our_reason()?));
    reason.is_some_and(|reason| is_on_rail_of(&reason, fault))
}
