//! Finds the cables that lead to another rail's switch.
//!
//! Nothing says how a site means to be cabled. So a node is compared only with nodes that have the same hardware and
//! hang on the same switches, and only where those agree with each other.

use std::collections::{BTreeMap, BTreeSet};

use super::node_inspection::NodeInspection;
use crate::model::cable::Cable;
use crate::model::fabric::PortId;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::topology::findings::at_port;

/// It takes two nodes that agree to show that a third is wrong.
const NODES_TO_OUTVOTE_ONE: usize = 2;
/// Several nodes may be cabled differently on purpose, so each of them takes this many.
const NODES_TO_OUTVOTE_EACH: usize = 4;

/// The switch of each of a node's rails, in PCI order. A cable that may have moved since its record has none.
type Cabling<'a> = Vec<Option<&'a str>>;
/// A rail's port, and its cable unless that may have moved.
type Rail<'a> = (&'a PortId, Option<&'a Cable>);
/// A node's name and its rails.
type NodeRails<'a> = (&'a str, Vec<Rail<'a>>);

pub(super) fn find(inspections: &BTreeMap<String, NodeInspection>) -> Vec<Finding> {
    let mut by_hardware: BTreeMap<Vec<_>, BTreeMap<Cabling<'_>, Vec<NodeRails<'_>>>> = BTreeMap::new();
    for (node, inspection) in inspections {
        let nics = || inspection.components.iter().filter_map(|nic| Some((&nic.pci, nic.port.as_ref()?)));
        let slots = nics().map(|(pci, port)| (pci, port.number)).collect();
        let cable = |port| inspection.cable_of(port).filter(|known| known.is_current)?.cable.as_ref();
        let rails: Vec<_> = nics().map(|(_, port)| (port, cable(port))).collect();
        let cabling = rails.iter().map(|&(_, cable)| cable?.switch_id.as_deref()).collect();
        by_hardware.entry(slots).or_default().entry(cabling).or_default().push((node, rails));
    }
    by_hardware.values().flat_map(among_like_nodes).collect()
}

fn among_like_nodes(nodes_by_cabling: &BTreeMap<Cabling<'_>, Vec<NodeRails<'_>>>) -> Vec<Finding> {
    let mut findings = BTreeMap::new();
    let shared = || nodes_by_cabling.iter().filter(|(_, nodes)| nodes.len() >= NODES_TO_OUTVOTE_ONE);
    for (usual, agreeing) in shared() {
        let odd: Vec<_> =
            nodes_by_cabling.iter().filter(|(cabling, _)| is_variant_of(cabling, usual)).collect();
        let odd_nodes: usize = odd.iter().map(|(_, nodes)| nodes.len()).sum();
        if odd_nodes > 1 && agreeing.len() < NODES_TO_OUTVOTE_EACH * odd_nodes {
            continue;
        }
        for &(cabling, nodes) in &odd {
            for rail in differences(cabling, usual) {
                let others = shared().map(|(other, _)| other).filter(|other| !is_variant_of(other, usual));
                let served: BTreeSet<_> = others.flat_map(|other| rails_on(other, cabling[rail])).collect();
                if served.is_empty() || served.contains(&rail) {
                    continue;
                }
                for (node, rails) in nodes {
                    findings
                        .insert((*node, rail), miscabled(node, rails, rail, &served, agreeing[0].1[rail]));
                }
            }
        }
    }
    findings.into_values().flatten().collect()
}

fn rails_on<'a>(cabling: &'a Cabling<'_>, switch: Option<&'a str>) -> impl Iterator<Item = usize> {
    (0..cabling.len()).filter(move |&rail| cabling[rail] == switch)
}

fn differences<'a>(one: &'a Cabling<'_>, other: &'a Cabling<'_>) -> impl Iterator<Item = usize> {
    (0..one.len()).filter(|&rail| one[rail].zip(other[rail]).is_some_and(|(one, other)| one != other))
}

/// Whether the cabling differs from the usual one, and yet has only its switches, or has most of its cables.
fn is_variant_of(cabling: &Cabling<'_>, usual: &Cabling<'_>) -> bool {
    let same = cabling.iter().zip(usual).filter(|(own, usual)| own.is_some() && own == usual).count();
    let has_its_switches = || cabling.iter().all(|switch| switch.is_none() || usual.contains(switch));
    (2 * same > usual.len() || has_its_switches()) && differences(cabling, usual).next().is_some()
}

/// `served` is the rails that other nodes have on the port's switch, and `sound` is the same port of a usual node.
fn miscabled(
    node: &str,
    rails: &[Rail<'_>],
    rail: usize,
    served: &BTreeSet<usize>,
    sound: Rail<'_>,
) -> Option<Finding> {
    let switch = |(_, cable): Rail<'_>| cable?.cleaned().switch_name().map(String::from);
    let served: Vec<_> = served.iter().map(|&rail| rails[rail].0.to_string()).collect();
    let message = format!(
        "is miscabled: {} is the switch for {}, and other nodes have this port on {}",
        switch(rails[rail])?,
        served.join(","),
        switch(sound)?
    );
    let finding = Finding::new(Code::RailCrossed, Severity::Warn, Owner::Fabric, message).on_node(node);
    Some(at_port(rails[rail].0, finding))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::cable::PortCable;
    use crate::report::inspection::node_inspection::Component;

    /// Each word is a node, and each of its letters is a port's switch. A capital is an old record, and `-` is none.
    fn findings(site: &str) -> Vec<Finding> {
        let port = |(index, switch): (usize, char)| {
            let id = PortId { device: format!("mlx5_{index}"), number: 1 };
            let switch_id = Some(switch.to_lowercase().collect());
            let cable = (switch != '-').then(|| Cable { switch_id, ..Cable::default() });
            let nic =
                Component { port: Some(id.clone()), pci: Some(index.to_string()), ..Component::default() };
            (nic, (id, PortCable { identity: None, cable, is_current: switch.is_lowercase() }))
        };
        let node = |(switches, number): (&str, u32)| {
            let (components, cables) = switches.chars().enumerate().map(port).unzip();
            (format!("n{number}"), NodeInspection { components, cables, ..NodeInspection::default() })
        };
        find(&site.split(' ').zip(1..).map(node).collect())
    }

    #[test]
    fn a_cable_that_leads_to_another_rails_switch_is_miscabled() {
        for (site, expected) in [
            ("ab ba ab", "n2/mlx5_0 n2/mlx5_1"),
            ("abcd abcd abcc", "n3/mlx5_3"),
            ("ab ab cd cd dc", "n5/mlx5_0 n5/mlx5_1"),
            ("abcd abcd efgh efgh abce", "n5/mlx5_3"),
            ("aabb aabb abab", "n3/mlx5_1 n3/mlx5_2"),
            ("ab ab -- b-", "n4/mlx5_0"),
            ("ab ab ab ab ab ab ab ab aa aa", "n10/mlx5_1 n9/mlx5_1"),
        ] {
            let name = |found: Finding| format!("{}/{}", found.node.unwrap(), found.device.unwrap());
            assert_eq!(
                findings(site).into_iter().map(name).collect::<Vec<_>>().join(" "),
                expected,
                "{site}"
            );
        }
        let message = "is miscabled: b is the switch for mlx5_1, and other nodes have this port on a";
        assert_eq!(findings("ab ba ab")[0].message, message);
    }

    #[test]
    fn no_sound_way_of_cabling_is_miscabled() {
        for (site, kind) in [
            ("abcd abcd abcd", "one leaf for each rail"),
            ("abcd abcd abcd efgh efgh ijkl", "several leaves for each rail"),
            ("abcd abcd abcd abch ebch ebch", "leaves of different sizes"),
            ("aaaa aaaa aaaa bbbb", "all of a node's ports on one leaf"),
            ("aaaa aaaa aaab bbbb bbbb", "leaves that are filled port by port"),
            ("ab ca bc ab ca ab", "ports that take the switches in turn"),
            ("abab abab cdcd", "two planes"),
            ("ab ba ab ba ab ab", "a pair of switches that takes either port"),
            ("ab ba", "too few nodes to tell"),
            ("ab ab BA", "an old record"),
            ("AB AB ba", "old records of the others"),
            ("ab ab -- a- -b", "no record"),
            ("ab ab ax", "a switch that no other node has"),
            ("ab ab baa", "other hardware"),
        ] {
            assert_eq!(findings(site), [], "{kind}");
        }
    }
}
