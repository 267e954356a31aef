//! Decides when the failures of several nodes have one cause, and takes the blame off those nodes.
//!
//! Many nodes do not break at once. A switch does, and so does what the site has installed on all of them.

use std::collections::{BTreeMap, BTreeSet};

use super::port_finding::PortFinding;
use super::rail_view::RailView;
use crate::check::confirm_request::ConfirmMethod;
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Owner};
use crate::model::location::{Location, Unit};
use crate::model::port::Slot;
use crate::model::port_ref::PortRef;

/// Applies when several ports fail under one leaf switch or in one block, and no port of the rail works there.
pub fn under_one_leaf(rail: &RailView<'_>, findings: &mut Vec<PortFinding>) {
    let units_of = |node: usize| rail.evidence.nodes[node].location.units();
    let failures = findings.iter().filter(|found| found.is_failure() && !is_inside_node(found));
    let mut failures_by_unit: BTreeMap<&Unit, usize> = BTreeMap::new();
    for unit in failures.flat_map(|found| units_of(found.node())) {
        *failures_by_unit.entry(unit).or_default() += 1;
    }
    failures_by_unit.retain(|_, failures| *failures > 1);
    if failures_by_unit.is_empty() {
        return;
    }
    for unit in rail.proven_ports().flat_map(|port| units_of(port.node)) {
        failures_by_unit.remove(unit);
    }
    for found in findings {
        let failed = units_of(found.node()).iter().filter(|unit| failures_by_unit.contains_key(unit));
        let failed: Location = failed.cloned().collect();
        if failed.is_known() && !is_inside_node(found) {
            blame_shared_cause_at(found, &failed);
        }
    }
}

/// Applies when more than half of `nodes` fail. Those are the nodes that have, or should have, the rail.
pub fn on_most_nodes(nodes: usize, findings: &mut [PortFinding]) {
    let failing = failing_nodes(findings);
    if failing > 1 && failing * 2 > nodes {
        findings.iter_mut().for_each(blame_shared_cause);
    }
}

/// The ports in one slot, either across the step or under one leaf switch or in one block.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SlotGroup<'a> {
    slot: Slot<'a>,
    /// `None` stands for the whole step.
    unit: Option<&'a Unit>,
}

#[derive(Default)]
struct DownCount {
    down: usize,
    total: usize,
}

/// Applies the two rules above to links that are down, by slot. Such a port shows no subnet, so its rail
/// is only a guess.
pub fn in_one_slot(evidence: &Evidence, findings: &mut [PortFinding]) {
    let is_down = |found: &PortFinding| found.is_failure() && found.finding.code == Code::PortDown;
    let mut counts: BTreeMap<SlotGroup<'_>, DownCount> = BTreeMap::new();
    for found in findings.iter().filter(|found| is_down(found)) {
        for group in slot_groups(evidence, found.port()) {
            counts.entry(group).or_default().down += 1;
        }
    }
    if counts.values().all(|count| count.down < 2) {
        return;
    }
    let all_ports = (0..evidence.nodes.len()).flat_map(|node| evidence.ports_of(node));
    for group in all_ports.flat_map(|port| slot_groups(evidence, port)) {
        counts.entry(group).and_modify(|count| count.total += 1);
    }
    let has_shared_cause = |group: &SlotGroup<'_>| {
        let DownCount { down, total } = counts[group];
        down > 1 && if group.unit.is_some() { down == total } else { down * 2 > total }
    };
    for found in findings.iter_mut().filter(|found| is_down(found)) {
        let failed: Vec<_> = slot_groups(evidence, found.port()).filter(has_shared_cause).collect();
        if !failed.is_empty() {
            blame_shared_cause_at(found, &failed.iter().filter_map(|group| group.unit.cloned()).collect());
        }
    }
}

fn slot_groups(evidence: &Evidence, port: PortRef) -> impl Iterator<Item = SlotGroup<'_>> {
    let slot = evidence.port(port).slot();
    let units = evidence.nodes[port.node].location.units().iter().map(Some);
    [None].into_iter().chain(units).map(move |unit| SlotGroup { slot, unit })
}

/// Applies when more nodes fail, over all rails, than one step may drain.
pub fn past_drain_cap(findings: &mut [PortFinding], max_drains: usize) {
    if failing_nodes(findings) > max_drains.max(1) {
        findings.iter_mut().for_each(blame_shared_cause);
    }
}

fn fails_its_node(found: &PortFinding) -> bool {
    found.is_failure() && found.finding.owner == Owner::Node
}

/// Whether the fault is of a kind that no switch could cause.
fn is_inside_node(found: &PortFinding) -> bool {
    !found.suspect.is_host()
        || found.confirm == Some(ConfirmMethod::RailCount)
        || matches!(found.finding.code, Code::DeviceUnusable | Code::PortMissing)
}

/// Counts the nodes that are blamed, and those that would be if they had a second witness.
fn failing_nodes(findings: &[PortFinding]) -> usize {
    let failures = findings.iter().filter(|found| {
        let lacks_witness =
            found.finding.code == Code::RailUnreachable && found.finding.owner == Owner::Unknown;
        fails_its_node(found) || lacks_witness
    });
    failures.map(PortFinding::node).collect::<BTreeSet<_>>().len()
}

fn blame_shared_cause(found: &mut PortFinding) {
    blame_shared_cause_at(found, &Location::default());
}

fn blame_shared_cause_at(found: &mut PortFinding, location: &Location) {
    if !fails_its_node(found) {
        return;
    }
    let (owner, cause) = if is_inside_node(found) {
        (Owner::Site, "drivers and settings".into())
    } else {
        (Owner::Fabric, location.to_string())
    };
    found.finding.owner = owner;
    found.finding.remedy = format!("several nodes fail at once: have the {cause} that they share checked");
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;
    use crate::model::location::{Unit, UnitKind};

    #[test]
    fn past_the_cap_the_fault_is_the_fabrics() {
        let found = blame(cluster(12, 1), dead(&[(1, 0), (5, 0), (9, 0)]));
        assert_eq!(found, each(&[2, 6, 10], "0 RailUnreachable Fail Fabric"));
    }

    #[test]
    fn a_dead_switch_or_block_is_the_fabrics_though_its_nodes_differ_in_the_other_topology() {
        let mut nodes = cluster(8, 1);
        for (index, node) in nodes.iter_mut().enumerate() {
            let units = [(UnitKind::Switch, index / 2), (UnitKind::Block, index % 4)];
            node.location = units
                .map(|(kind, name)| Unit { kind, topology: 0, name: name.to_string() })
                .into_iter()
                .collect();
        }
        let unplugged = |which: [usize; 2]| {
            let mut nodes = with_history(nodes.clone());
            which.iter().for_each(|&node| unplug(&mut nodes[node].ports[0]));
            blame(nodes, dead(&[]))
        };
        assert_eq!(unplugged([0, 1]), each(&[1, 2], "0 PortDown Fail Fabric"));
        assert_eq!(unplugged([0, 4]), each(&[1, 5], "0 PortDown Fail Fabric"));
        assert_eq!(unplugged([0, 2]), each(&[1, 3], "0 PortDown Fail Node!"));
    }
}
