//! Whether a confirmed fault drains its node, or only becomes the node's comment.
//!
//! # When a node is drained
//!
//! A fault that [`confirm`](super::confirm) has shown to be the node's own drains the node. Three things can
//! still prevent that: the site has turned draining off, the node has a drain reason that someone else wrote,
//! or fabric-check has already drained as many nodes as it may for this job or in the cluster.
//!
//! A confirmed fault that does not drain is written to the node's Slurm comment, unless someone else wrote
//! that comment. [`DrainBlocker`] lists every rule that prevents a drain.

use fabric_check_contract::config::{Drain, DrainAction};

use super::drain_reason::{is_ours, names_job};
use crate::model::drain::DrainBlocker;

/// How many nodes fabric-check has drained.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DrainCount {
    cluster: usize,
    /// `drain.max_per_step` applies to the whole job, since its user can start any number of steps.
    job: usize,
}

impl DrainCount {
    pub fn from_reasons(reasons: impl Iterator<Item = String>, job: u32) -> Self {
        let mut count = Self::default();
        for reason in reasons.filter(|reason| is_ours(reason)) {
            count.cluster += 1;
            count.job += usize::from(names_job(&reason, job));
        }
        count
    }

    fn plus_one(self) -> Self {
        Self { cluster: self.cluster + 1, job: self.job + 1 }
    }

    pub fn exceeded_cap(self, policy: &Drain) -> Option<DrainBlocker> {
        if self.cluster > policy.max_per_cluster {
            Some(DrainBlocker::ClusterCap)
        } else if self.job > policy.max_per_step {
            Some(DrainBlocker::JobCap)
        } else {
            None
        }
    }
}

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

/// `blocker` is the fault's own, and `drained` is `None` if the drained nodes could not be counted.
pub fn decide(
    blocker: Option<DrainBlocker>,
    policy: &Drain,
    notes: &SlurmNodeNotes,
    drained: Option<DrainCount>,
) -> DrainDecision {
    if notes.our_reason().is_some() {
        return DrainDecision::AlreadyDrained;
    }
    match blocker.or_else(|| policy_blocker(policy, notes, drained)) {
        None => DrainDecision::Drain,
        Some(blocker) if notes.comment.is_none() || notes.has_our_comment() => {
            DrainDecision::Annotate(blocker)
        }
        Some(blocker) => DrainDecision::LeaveAlone(blocker),
    }
}

fn policy_blocker(
    policy: &Drain,
    notes: &SlurmNodeNotes,
    drained: Option<DrainCount>,
) -> Option<DrainBlocker> {
    if policy.action != DrainAction::Drain || policy.max_per_step == 0 {
        return Some(DrainBlocker::DrainsOff);
    }
    if notes.reason.is_some() {
        return Some(DrainBlocker::ForeignReason);
    }
    match drained {
        Some(drained) => drained.plus_one().exceeded_cap(policy),
        None => Some(DrainBlocker::DrainsNotCounted),
    }
}

#[cfg(test)]
mod tests {
    use DrainBlocker::*;

    use super::*;

    #[test]
    fn a_drain_needs_no_blocker_a_count_and_room_under_the_caps() {
        let decision =
            |blocker, drained| decide(blocker, &Drain::default(), &SlurmNodeNotes::default(), drained);
        let count = |cluster, job| Some(DrainCount { cluster, job });
        assert_eq!(decision(None, count(7, 1)), DrainDecision::Drain);
        assert_eq!(decision(Some(MayBeFabric), count(0, 0)), DrainDecision::Annotate(MayBeFabric));
        assert_eq!(decision(None, None), DrainDecision::Annotate(DrainsNotCounted));
        assert_eq!(decision(None, count(8, 0)), DrainDecision::Annotate(ClusterCap));
        assert_eq!(decision(None, count(2, 2)), DrainDecision::Annotate(JobCap));
    }

    #[test]
    fn only_our_reasons_are_counted() {
        let reasons =
            ["FC:rail0 dead (job 7) [root@2026-01-01]", "FC:rail0 dead (job 77)", "bad fan (job 7)"];
        assert_eq!(
            DrainCount::from_reasons(reasons.map(String::from).into_iter(), 7),
            DrainCount { cluster: 2, job: 1 }
        );
    }

    #[test]
    fn the_site_can_turn_drains_off() {
        let decision =
            |policy| decide(None, &policy, &SlurmNodeNotes::default(), Some(DrainCount::default()));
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
            decide(blocker, &Drain::default(), &notes, Some(DrainCount::default()))
        };
        assert_eq!(decision(None, Some("bad fan"), None), DrainDecision::Annotate(ForeignReason));
        assert_eq!(decision(None, Some("bad fan"), Some("RMA 12")), DrainDecision::LeaveAlone(ForeignReason));
        assert_eq!(decision(Some(MayBeFabric), None, Some("FC:old")), DrainDecision::Annotate(MayBeFabric));
        assert_eq!(decision(None, None, Some("RMA 12")), DrainDecision::Drain);
        assert_eq!(decision(None, Some("FC:rail0 dead"), None), DrainDecision::AlreadyDrained);
    }
}
