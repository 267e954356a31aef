//! Two nodes that cannot reach each other, with no third to show which of them is at fault.
//!
//! Each gets a `suspect` comment that names the other. The comment gains a name with each new partner, and so serves
//! as the node's memory from job to job.

use fabric_check_contract::fault_label::FaultLabel;

use super::cluster_notes::{ClusterNotes, ListedNode, is_on_rail_of};
use super::drain_reason::DrainReason;
use crate::model::drain::ConfirmedFault;

/// Two faulty partners are within what independent faults explain, so it takes three to blame the node.
const PARTNERS_TO_BLAME: usize = 3;
const BEFORE_PARTNERS: &str = "RDMA fails with ";
const AFTER_PARTNERS: &str = "; either end, or a switch, may be at fault";

/// The evidence of a `suspect` comment.
pub fn describe(partners: &[String]) -> String {
    format!("{BEFORE_PARTNERS}{}{AFTER_PARTNERS}", partners.join(","))
}

/// The partners that a comment names, if it is about an undecided pair on the fault's rail.
pub fn partners_in(comment: &str, fault: &ConfirmedFault) -> Vec<String> {
    let note = DrainReason::parse(comment)
        .filter(|note| note.has_label(FaultLabel::Suspect) && is_on_rail_of(note, fault));
    let names = note.as_ref().and_then(|note| note.evidence.strip_prefix(BEFORE_PARTNERS)?.split_once(';'));
    names.map_or(Vec::new(), |(names, _)| names.split(',').map(String::from).collect())
}

/// The latest partners of a node with this comment, now that it has failed with `partner`.
pub fn partners_with(partner: &str, comment: &str, fault: &ConfirmedFault) -> Vec<String> {
    let mut partners = partners_in(comment, fault);
    partners.retain(|earlier| earlier != partner);
    partners.push(partner.into());
    partners.split_off(partners.len().saturating_sub(PARTNERS_TO_BLAME))
}

pub fn are_enough(partners: &[String]) -> bool {
    partners.len() >= PARTNERS_TO_BLAME
}

/// Whether `other` is a suspect only because it has failed with `node`.
pub fn is_suspect_because_of(other: &ListedNode, node: &str, fault: &ConfirmedFault) -> bool {
    partners_in(other.notes.comment(), fault) == [node]
}

/// Whether every failure that is on record for this rail involves `node`. A dead switch fails other pairs too.
pub fn explains_every_failure(node: &str, fault: &ConfirmedFault, notes: &ClusterNotes) -> bool {
    let has_failed = |other: &&ListedNode| {
        other.faults().any(|note| {
            [FaultLabel::Suspect, FaultLabel::Dead, FaultLabel::Corrupts]
                .into_iter()
                .any(|label| note.has_label(label) && is_on_rail_of(&note, fault))
        })
    };
    let mut failed = notes.others.iter().filter(has_failed);
    failed.all(|other| is_suspect_because_of(other, node, fault) && !other.is_drained_by_us())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::warden::cluster_notes::tests::{cluster, fault_on_rail_1};

    fn comment(partners: &[&str]) -> String {
        let evidence = describe(&partners.iter().map(ToString::to_string).collect::<Vec<_>>());
        DrainReason::new(&ConfirmedFault { evidence, ..fault_on_rail_1(FaultLabel::Suspect) }, 7).to_string()
    }

    #[test]
    fn a_comment_keeps_the_latest_three_partners() {
        let fault = fault_on_rail_1(FaultLabel::Dead);
        assert_eq!(partners_with("n2", "", &fault), ["n2"]);
        assert_eq!(partners_with("n2", &comment(&["n2"]), &fault), ["n2"]);
        assert_eq!(partners_with("n5", &comment(&["n2", "n3", "n4"]), &fault), ["n3", "n4", "n5"]);
        assert_eq!(partners_with("n3", &comment(&["n2"]).replace('1', "0"), &fault), ["n3"]);
    }

    #[test]
    fn any_failure_without_the_node_leaves_it_undecided() {
        let fault = fault_on_rail_1(FaultLabel::Dead);
        let is_settled = |third: &str| {
            explains_every_failure("n1", &fault, &cluster(5, &[], &[&comment(&["n1"]), "", third]))
        };
        assert!(is_settled(&comment(&["n1"])) && is_settled("FC:rail0 dead rxe0: silent (job 3)"));
        assert!(!is_settled(&comment(&["n5"])) && !is_settled(&comment(&["n1", "n5"])));
        assert!(!is_settled("FC:rail1 dead rxe1: silent (job 3)"));
    }
}
