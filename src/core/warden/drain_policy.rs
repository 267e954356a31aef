//! Whether a confirmed fault drains its node, or only becomes the node's comment.
//!
//! # When a node is drained
//!
//! A fault that [`confirm`](super::confirm) has shown to be the node's own drains the node. Three things can
//! still prevent that: the site has turned draining off, the node has a drain reason that someone else wrote,
//! or [the other nodes' notes](super::cluster_notes) show that a cap is reached or that the fault is a switch's.
//!
//! A confirmed fault that does not drain is written to the node's Slurm comment, unless someone else wrote
//! that comment. [`DrainBlocker`] lists every rule that prevents a drain.

use fabric_check_contract::config::{Drain, DrainAction};

use super::drain_reason::is_ours;
use crate::model::drain::DrainBlocker;

/// A node's drain reason and comment in Slurm.
#[derive(Debug, Default, PartialEq)]
pub struct SlurmNodeNotes {
    pub reason: Option<String>,
    comment: Option<String>,
}

impl SlurmNodeNotes {
    /// Our reason counts only while the node is drained: with no accounting storage, Slurm 24.11 leaves the
    /// reason on a node that has been resumed.
    pub fn new(is_drained: bool, reason: Option<String>, comment: Option<String>) -> Self {
        Self { reason: reason.filter(|reason| is_drained || !is_ours(reason)), comment }
    }

    pub fn our_reason(&self) -> Option<&str> {
        self.reason.as_deref().filter(|reason| is_ours(reason))
    }

    pub fn comment(&self) -> &str {
        self.comment.as_deref().unwrap_or_default()
    }

    pub fn has_our_comment(&self) -> bool {
        self.comment.as_deref().is_some_and(is_ours)
    }
}

#[derive(Debug, PartialEq)]
pub enum DrainDecision {
    Drain,
    AlreadyDrained,
    Annotate(DrainBlocker),
    /// The node can be neither drained nor annotated, since someone else wrote its comment.
    LeaveAlone(DrainBlocker),
}

/// With a cap of 0, the job's check blames no node alone. The cap is then the reason to give, and not the fabric.
pub fn blocker_to_report(blocker: DrainBlocker, policy: &Drain) -> DrainBlocker {
    match blocker {
        DrainBlocker::MayBeFabric | DrainBlocker::MayBeSiteWide if policy.max_per_step == 0 => {
            DrainBlocker::DrainsOff
        }
        blocker => blocker,
    }
}

/// `blocker` is the fault's own, and `cluster_blocker` is what the other nodes' notes have against a drain.
pub fn decide(
    blocker: Option<DrainBlocker>,
    policy: &Drain,
    notes: &SlurmNodeNotes,
    cluster_blocker: Option<DrainBlocker>,
) -> DrainDecision {
    if notes.our_reason().is_some() {
        return DrainDecision::AlreadyDrained;
    }
    match blocker.or_else(|| policy_blocker(policy, notes)).or(cluster_blocker) {
        None => DrainDecision::Drain,
        Some(blocker) if notes.comment.is_none() || notes.has_our_comment() => {
            DrainDecision::Annotate(blocker)
        }
        Some(blocker) => DrainDecision::LeaveAlone(blocker),
    }
}

fn policy_blocker(policy: &Drain, notes: &SlurmNodeNotes) -> Option<DrainBlocker> {
    if policy.action != DrainAction::Drain || policy.max_per_step == 0 {
        return Some(DrainBlocker::DrainsOff);
    }
    notes.reason.is_some().then_some(DrainBlocker::ForeignReason)
}

#[cfg(test)]
mod tests {
    use DrainBlocker::*;

    use super::*;

    #[test]
    fn a_drain_needs_no_blocker_of_its_own_and_none_from_other_nodes() {
        let decision = |own, cluster| decide(own, &Drain::default(), &SlurmNodeNotes::default(), cluster);
        assert_eq!(decision(None, None), DrainDecision::Drain);
        assert_eq!(decision(Some(MayBeFabric), Some(JobCap)), DrainDecision::Annotate(MayBeFabric));
        assert_eq!(decision(None, Some(JobCap)), DrainDecision::Annotate(JobCap));
    }

    #[test]
    fn the_site_can_turn_drains_off() {
        let decision = |policy| decide(None, &policy, &SlurmNodeNotes::default(), None);
        let annotate = DrainDecision::Annotate(DrainsOff);
        assert_eq!(decision(Drain { action: DrainAction::Annotate, ..Drain::default() }), annotate);
        assert_eq!(decision(Drain { max_per_step: 0, ..Drain::default() }), annotate);
        assert_eq!(decision(Drain { action: DrainAction::Drain, ..Drain::default() }), DrainDecision::Drain);
    }

    #[test]
    fn a_cap_of_zero_is_not_reported_as_a_fault_of_the_fabric() {
        let no_drains = Drain { max_per_step: 0, ..Drain::default() };
        let reported = [MayBeFabric, MayBeSiteWide, TooFewWitnesses]
            .map(|blocker| blocker_to_report(blocker, &no_drains));
        assert_eq!(reported, [DrainsOff, DrainsOff, TooFewWitnesses]);
        assert_eq!(blocker_to_report(MayBeFabric, &Drain::default()), MayBeFabric);
    }

    #[test]
    fn other_peoples_reasons_and_comments_are_never_replaced() {
        let decision = |blocker, reason: Option<&str>, comment: Option<&str>| {
            let notes =
                SlurmNodeNotes { reason: reason.map(String::from), comment: comment.map(String::from) };
            decide(blocker, &Drain::default(), &notes, None)
        };
        assert_eq!(decision(None, Some("bad fan"), None), DrainDecision::Annotate(ForeignReason));
        assert_eq!(decision(None, Some("bad fan"), Some("RMA 12")), DrainDecision::LeaveAlone(ForeignReason));
        assert_eq!(decision(Some(MayBeFabric), None, Some("FC:old")), DrainDecision::Annotate(MayBeFabric));
        assert_eq!(decision(None, None, Some("RMA 12")), DrainDecision::Drain);
        assert_eq!(decision(None, Some("FC:rail0 dead"), None), DrainDecision::AlreadyDrained);
    }
}
