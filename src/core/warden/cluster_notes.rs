//! What earlier checks have written in Slurm about the cluster's nodes, and what that means for one more drain.

use fabric_check_contract::config::Drain;
use fabric_check_contract::fault_label::FaultLabel;

use super::cable_clause::switch_in;
use super::drain_policy::SlurmNodeNotes;
use super::drain_reason::{DrainReason, ReasonLabel, names_job};
use crate::model::drain::{ConfirmedFault, DrainBlocker};

#[derive(Debug, Default, PartialEq)]
pub struct ListedNode {
    pub name: String,
    pub partitions: Vec<String>,
    pub notes: SlurmNodeNotes,
}

impl ListedNode {
    pub fn is_drained_by_us(&self) -> bool {
        self.notes.our_reason().is_some()
    }

    /// The faults that the node's drain reason and its comment give, if they are ours.
    pub fn faults(&self) -> impl Iterator<Item = DrainReason> {
        let texts = [self.notes.our_reason().unwrap_or_default(), self.notes.comment()];
        texts.into_iter().filter_map(DrainReason::parse_start)
    }
}

/// Every node of the cluster, as the warden of one of them sees it.
pub struct ClusterNotes {
    own: ListedNode,
    pub others: Vec<ListedNode>,
}

/// The ways in which one switch can fail many ports alike.
#[derive(Clone, Copy, PartialEq)]
enum SwitchSymptom {
    /// A switch that was off can come back and still pass nothing, so a lost link and a dead port count together.
    NoTraffic,
    Slowness,
}

fn switch_symptom(label: FaultLabel) -> Option<SwitchSymptom> {
    match label {
        FaultLabel::LinkDown
        | FaultLabel::Flapping
        | FaultLabel::Inactive
        | FaultLabel::Dead
        | FaultLabel::Corrupts => Some(SwitchSymptom::NoTraffic),
        FaultLabel::Slow => Some(SwitchSymptom::Slowness),
        _ => None,
    }
}

/// The job's user chooses the rail's number, so the port's name counts too.
pub fn is_on_rail_of(note: &DrainReason, fault: &ConfirmedFault) -> bool {
    let mut ports = fault.port.iter().chain(&fault.other_ports_in_doubt);
    note.rail == Some(fault.key.rail) || ports.any(|port| note.port == Some(port.to_string()))
}

/// Whether so many other nodes have a fault that it is taken for a switch's. A site that lets one job drain more
/// than two nodes has said that so many can break at once.
pub fn is_too_common(other_nodes: usize, policy: &Drain) -> bool {
    other_nodes >= policy.max_per_step.max(2)
}

impl ClusterNotes {
    pub fn new(mut nodes: Vec<ListedNode>, own_name: &str) -> Self {
        let own = nodes.iter().position(|node| node.name == own_name).map(|index| nodes.remove(index));
        Self { own: own.unwrap_or_default(), others: nodes }
    }

    /// The cap that would be exceeded with the warden's own node drained.
    pub fn exceeded_cap(&self, job: u32, policy: &Drain) -> Option<DrainBlocker> {
        // `drain.max_per_step` applies to the whole job, since its user can start any number of steps.
        let reasons = || self.others.iter().filter_map(|node| node.notes.our_reason());
        if reasons().count() >= policy.max_per_cluster {
            Some(DrainBlocker::ClusterCap)
        } else if reasons().filter(|reason| names_job(reason, job)).count() >= policy.max_per_step {
            Some(DrainBlocker::JobCap)
        } else if self.own.partitions.iter().any(|partition| self.is_at_its_cap(partition, policy.max_share))
        {
            Some(DrainBlocker::PartitionCap)
        } else {
            None
        }
    }

    fn is_at_its_cap(&self, partition: &String, max_share: f64) -> bool {
        let members = || self.others.iter().filter(|node| node.partitions.contains(partition));
        let drained = members().filter(|node| node.is_drained_by_us()).count();
        drained as f64 / (members().count() + 1) as f64 >= max_share
    }

    /// The other nodes that have this fault anywhere, if it is one that the site's drivers could cause.
    pub fn count_site_wide(&self, fault: &ConfirmedFault) -> usize {
        let is_alike = |node: &&ListedNode| node.faults().any(|note| note.has_label(fault.label));
        if fault.may_be_site_wide { self.others.iter().filter(is_alike).count() } else { 0 }
    }

    /// The other nodes that have this fault on this rail, if it is one that a switch could cause. `switch` is the ID
    /// of the port's recorded switch, which rules out the notes that name any.
    pub fn nodes_with(&self, fault: &ConfirmedFault, switch: Option<&str>) -> Vec<&ListedNode> {
        self.with_symptom_of(fault, |note| {
            is_on_rail_of(note, fault) && switch.and(switch_in(note)).is_none()
        })
    }

    /// The same for the ports, of any rail, that the notes put on this switch.
    pub fn nodes_on(&self, fault: &ConfirmedFault, switch: &str) -> Vec<&ListedNode> {
        self.with_symptom_of(fault, |note| switch_in(note) == Some(switch))
    }

    fn with_symptom_of(
        &self,
        fault: &ConfirmedFault,
        is_near: impl Fn(&DrainReason) -> bool,
    ) -> Vec<&ListedNode> {
        let Some(symptom) = switch_symptom(fault.label) else { return Vec::new() };
        let is_alike = |note: DrainReason| {
            matches!(note.label, ReasonLabel::Known(label) if switch_symptom(label) == Some(symptom))
                && is_near(&note)
        };
        self.others.iter().filter(|node| node.faults().any(is_alike)).collect()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::model::drain::FaultKey;
    use crate::model::fabric::PortId;

    /// The nodes `n1`, `n2` and so on of one partition, as `n1` sees them. `reasons` and `comments` start at `n2`.
    pub fn cluster(size: usize, reasons: &[&str], comments: &[&str]) -> ClusterNotes {
        let node = |index: usize| {
            let text = |texts: &[&str]| {
                texts.get(index.wrapping_sub(1)).filter(|text| !text.is_empty()).map(ToString::to_string)
            };
            let notes = SlurmNodeNotes::new(true, text(reasons), text(comments));
            ListedNode { name: format!("n{}", index + 1), partitions: vec!["gpu".into()], notes }
        };
        ClusterNotes::new((0..size).map(node).collect(), "n1")
    }

    pub fn fault_on_rail_1(label: FaultLabel) -> ConfirmedFault {
        ConfirmedFault {
            key: FaultKey::rail(1),
            label,
            port: Some(PortId { device: "rxe1".into(), number: 1 }),
            other_ports_in_doubt: Vec::new(),
            may_be_site_wide: false,
            evidence: "silent".into(),
            blocker: None,
        }
    }

    fn most_drains(size: usize, policy: &Drain) -> usize {
        let is_capped =
            |&drained: &usize| cluster(size, &vec!["FC:old"; drained], &[]).exceeded_cap(7, policy).is_some();
        (0..size).find(is_capped).unwrap_or(size)
    }

    #[test]
    fn the_cap_is_a_count_and_a_share_that_is_rounded_up() {
        let by_default = [1, 2, 3, 5, 6, 12, 20, 1000].map(|size| most_drains(size, &Drain::default()));
        assert_eq!(by_default, [1, 1, 2, 2, 3, 5, 7, 8]);
        let a_tenth = Drain { max_share: 0.1, max_per_cluster: 99, ..Drain::default() };
        assert_eq!([30, 31].map(|size| most_drains(size, &a_tenth)), [3, 4]);
        assert_eq!(most_drains(3, &Drain { max_share: 1.0, ..Drain::default() }), 3);
    }

    #[test]
    fn every_partition_of_the_node_has_its_own_cap() {
        let mut notes = cluster(40, &["FC:old"], &[]);
        notes.others[0].partitions.push("debug".into());
        assert_eq!(notes.exceeded_cap(7, &Drain::default()), None);
        notes.own.partitions.push("debug".into());
        assert_eq!(notes.exceeded_cap(7, &Drain::default()), Some(DrainBlocker::PartitionCap));
    }

    #[test]
    fn only_our_drains_for_this_job_count_against_its_cap() {
        let cap = |reasons: &[&str]| cluster(40, reasons, &[]).exceeded_cap(7, &Drain::default());
        let ours = "FC:rail0 dead (job 7) [root@2026-01-01]";
        assert_eq!(cap(&[ours, "FC:rail0 dead (job 77)", "bad fan (job 7)"]), None);
        assert_eq!(cap(&[ours, ours]), Some(DrainBlocker::JobCap));
    }

    #[test]
    fn a_fault_is_shared_only_with_the_same_symptom_on_the_same_rail() {
        let reasons = ["FC:rail1 link down rxe1: x (job 1) ticket 12", "FC:rail1 dead rxe1: x (job 1)"];
        let comments = [
            "",
            "",
            "FC:rail7 flapping rxe1: x (job 2)",
            "FC:rail0 link down rxe0: x (job 2)",
            "FC:rail1 NIC gone rxe1: x (job 2)",
        ];
        let notes = cluster(8, &reasons, &comments);
        let names =
            |fault| notes.nodes_with(&fault, None).iter().map(|node| node.name.clone()).collect::<Vec<_>>();
        assert_eq!(names(fault_on_rail_1(FaultLabel::LinkDown)), ["n2", "n3", "n4"]);
        assert_eq!(names(fault_on_rail_1(FaultLabel::Slow)), [""; 0]);
        assert_eq!(names(fault_on_rail_1(FaultLabel::NicGone)), [""; 0]);

        let other_ports_in_doubt = vec![PortId { device: "rxe0".into(), number: 1 }];
        let on_both_rails = ConfirmedFault { other_ports_in_doubt, ..fault_on_rail_1(FaultLabel::LinkDown) };
        assert_eq!(names(on_both_rails), ["n2", "n3", "n4", "n5"]);
    }

    #[test]
    fn a_note_that_names_a_switch_counts_on_that_switch_alone_whatever_its_rail() {
        let reasons = [
            "FC:rail1 dead rxe1: x; cable to a port 1 (switch 0xa) (job 1)",
            "FC:rail0 link down rxe0: x; cable to b port 1 (switch 0xb) (job 1)",
            "FC:rail1 slow rxe1: x; cable to b port 2 (switch 0xb) (job 1)",
            "FC:rail1 dead rxe1: x (job 1)",
        ];
        let (notes, fault) = (cluster(8, &reasons, &[]), fault_on_rail_1(FaultLabel::Dead));
        let names = |nodes: Vec<&ListedNode>| nodes.iter().map(|node| node.name.clone()).collect::<Vec<_>>();
        assert_eq!(names(notes.nodes_on(&fault, "0xb")), ["n3"]);
        assert_eq!(names(notes.nodes_with(&fault, Some("0xb"))), ["n5"]);
        assert_eq!(names(notes.nodes_with(&fault, None)), ["n2", "n5"]);
    }

    #[test]
    fn a_gpu_fault_with_no_witness_is_shared_with_any_gpu_of_any_node() {
        let note = |rail| {
            let fault =
                ConfirmedFault { key: FaultKey::rail(rail), ..fault_on_rail_1(FaultLabel::GpuDirect) };
            DrainReason::new(&fault, 1).to_string()
        };
        let notes = cluster(8, &[&note(0), "FC:rail1 dead rxe1: x (job 1)"], &["", "", &note(5)]);
        let count = |may_be_site_wide| {
            notes.count_site_wide(&ConfirmedFault {
                may_be_site_wide,
                ..fault_on_rail_1(FaultLabel::GpuDirect)
            })
        };
        assert_eq!([count(true), count(false)], [2, 0]);
    }
}
