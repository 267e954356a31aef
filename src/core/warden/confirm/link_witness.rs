//! Whether another node shows that a link's fault is this node's, and not that of a switch which is off.
//!
//! A link that is down shows no subnet, so nothing says which of another node's ports is on the same rail. The other
//! node is therefore a witness only if it has lost no link that could be on that rail.

use serde::{Deserialize, Serialize};

use crate::model::drain::DrainBlocker;
use crate::model::fabric::PortId;

/// One port, as its warden describes it to the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkStatus {
    pub id: PortId,
    pub pci: Option<String>,
    /// The ID of the switch that the node has recorded for the port.
    pub switch: Option<String>,
    pub is_rail: bool,
    pub is_up: bool,
    /// How often the link has dropped since the warden started.
    pub drops: u64,
    /// The packets that the port has received during the retest, or 0 if it has no counter.
    pub packets: u64,
    /// The same for its network interface, whose packets the RDMA counters miss.
    pub ip_packets: u64,
}

impl LinkStatus {
    pub fn is_steady(&self) -> bool {
        self.is_up && self.drops == 0
    }

    /// Virtual machines of one kind have the same device names, and often not the same PCI addresses.
    fn is_counterpart_of(&self, other: &Self) -> bool {
        let has_same_slot = self.pci.is_some() && self.pci == other.pci && self.id.number == other.id.number;
        has_same_slot || self.id == other.id
    }
}

/// Another node of the same job, whose links were read after this node's.
pub struct LinkWitness<'a> {
    pub links: &'a [LinkStatus],
    /// It shares the node's leaf switch and its block, as far as Slurm knows any.
    pub is_neighbour: bool,
}

/// `own` is this node's links, and `port` is the one in question.
pub fn blocker(port: &PortId, own: &[LinkStatus], others: &[LinkWitness<'_>]) -> Option<DrainBlocker> {
    let cabled = own.iter().find(|link| link.id == *port && link.switch.is_some());
    let has_lost_link_to_switch = |other: &LinkWitness<'_>| {
        let mut lost = other.links.iter().filter(|link| link.is_rail && !link.is_steady());
        lost.any(|link| cabled.is_some_and(|cabled| link.switch == cabled.switch))
    };
    if others.iter().any(has_lost_link_to_switch) {
        return Some(DrainBlocker::SharedSwitch);
    }
    let witnesses: Vec<_> = others.iter().filter(|other| has_rail_up(other.links, port, own)).collect();
    if witnesses.is_empty() {
        return Some(DrainBlocker::NoLinkWitness);
    }
    let has_neighbour = witnesses.iter().any(|witness| witness.is_neighbour)
        && witnesses
            .iter()
            .any(|witness| cabled.is_none_or(|cabled| may_share_switch(witness.links, cabled)));
    (!has_neighbour).then_some(DrainBlocker::NoLinkWitnessOnLeaf)
}

/// A witness with no record of the same port counts, as it does where no node has any.
fn may_share_switch(witness: &[LinkStatus], cabled: &LinkStatus) -> bool {
    witness.iter().any(|link| link.is_steady() && link.switch == cabled.switch)
        || witness.iter().all(|link| link.switch.is_none() || !link.is_counterpart_of(cabled))
}

/// A port that is down on both nodes, such as one with no cable, counts for neither.
fn has_rail_up(witness: &[LinkStatus], port: &PortId, own: &[LinkStatus]) -> bool {
    let lost_there = || witness.iter().filter(|link| !link.is_steady());
    let is_lost_on_both = |link: &LinkStatus| {
        link.id != *port && !link.is_steady() && lost_there().any(|lost| lost.is_counterpart_of(link))
    };
    let (lost_on_both, rest): (Vec<_>, Vec<_>) = own.iter().partition(|link| is_lost_on_both(link));
    let Some(suspect) = rest.iter().find(|link| link.id == *port && !link.is_steady()) else { return false };
    let steady_rails = witness.iter().filter(|link| link.is_rail && link.is_steady()).count();
    steady_rails >= rest.iter().filter(|link| link.is_rail).count()
        && lost_there().all(|lost| {
            !lost.is_counterpart_of(suspect) && lost_on_both.iter().any(|link| link.is_counterpart_of(lost))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each character is a port: `U` is a rail that is up, `D` is down, `B` has dropped and come back, and `-` is a
    /// port that is down and is not a rail.
    fn links(states: &str) -> Vec<LinkStatus> {
        let link = |(index, state)| LinkStatus {
            id: PortId { device: format!("mlx5_{index}"), number: 1 },
            pci: Some(format!("0000:{index:02}:00.0")),
            switch: None,
            is_rail: state != '-',
            is_up: matches!(state, 'U' | 'B'),
            drops: u64::from(state != 'U'),
            packets: 0,
            ip_packets: 0,
        };
        states.chars().enumerate().map(link).collect()
    }

    /// The port in question is the first.
    fn blocker_with(own: &str, others: &[(&str, bool)]) -> Option<DrainBlocker> {
        let all: Vec<_> = others.iter().map(|(states, _)| links(states)).collect();
        let witnesses =
            all.iter().zip(others).map(|(links, &(_, is_neighbour))| LinkWitness { links, is_neighbour });
        blocker(&links(own)[0].id, &links(own), &witnesses.collect::<Vec<_>>())
    }

    #[test]
    fn one_node_with_the_rail_up_is_enough() {
        for (own, witness) in [("DU", "UU"), ("DD", "UU"), ("BU", "UU"), ("DU-", "UU-"), ("DD", "UD")] {
            assert_eq!(blocker_with(own, &[("DD", true), (witness, true)]), None, "{own} {witness}");
        }
    }

    #[test]
    fn a_node_that_may_have_lost_the_same_rail_is_no_witness() {
        // In the third and fourth, the witness's cables may be crossed. In the fifth, it may lack the rail.
        for witness in ["DU", "BU", "UD", "U-", "U", "-U", ""] {
            assert_eq!(
                blocker_with("DU", &[(witness, true)]),
                Some(DrainBlocker::NoLinkWitness),
                "{witness}"
            );
        }
        assert_eq!(blocker_with("DU", &[]), Some(DrainBlocker::NoLinkWitness));
    }

    #[test]
    fn a_link_that_was_up_when_the_witness_was_read_has_no_witness() {
        assert_eq!(blocker_with("UU", &[("UU", true)]), Some(DrainBlocker::NoLinkWitness));
    }

    #[test]
    fn a_recorded_switch_needs_a_witness_on_it_and_no_other_node_that_has_lost_it() {
        // Each letter is a port's switch, and `?` is no record.
        let cabled = |(states, switches): (&str, &str)| {
            let mut links = links(states);
            for (link, switch) in links.iter_mut().zip(switches.chars()).filter(|&(_, switch)| switch != '?')
            {
                link.switch = Some(switch.into());
            }
            links
        };
        for (others, expected) in [
            ([("UU", "cd"), ("UU", "ab")], None),
            ([("UU", "cd"), ("UU", "?d")], None),
            ([("DU", "cd"), ("UU", "ab")], None),
            ([("UU", "cd"), ("UU", "ef")], Some(DrainBlocker::NoLinkWitnessOnLeaf)),
            ([("DU", "ab"), ("UU", "ab")], Some(DrainBlocker::SharedSwitch)),
            ([("UD", "aa"), ("UU", "ab")], Some(DrainBlocker::SharedSwitch)),
        ] {
            let (own, all) = (cabled(("DU", "ab")), others.map(cabled));
            let witnesses = all.each_ref().map(|links| LinkWitness { links, is_neighbour: true });
            assert_eq!(blocker(&own[0].id, &own, &witnesses), expected, "{others:?}");
        }
    }

    #[test]
    fn a_witness_must_share_the_leaf_switch() {
        let blocker = blocker_with("DU", &[("UU", false), ("DU", true)]);
        assert_eq!(blocker, Some(DrainBlocker::NoLinkWitnessOnLeaf));
    }
}
