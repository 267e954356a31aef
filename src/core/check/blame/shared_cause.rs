//! Decides when the failures of several nodes have one cause, and takes the blame off those nodes.
//!
//! Many nodes do not break at once. A switch does, and so does what the site has installed on all of them.

use std::collections::{BTreeMap, BTreeSet};

use super::port_finding::PortFinding;
use super::rail_view::RailView;
use crate::check::confirm_request::ConfirmMethod;
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Owner};
use crate::model::port::Slot;
use crate::model::port_ref::PortRef;

/// Applies when several ports fail under one leaf switch, and no port of the rail works there.
pub fn under_one_leaf(rail: &RailView<'_>, findings: &mut Vec<PortFinding>) {
    let leaf_of = |node: usize| rail.evidence.nodes[node].leaf.as_deref();
    let failures = findings.iter().filter(|found| found.is_failure() && !is_inside_node(found));
    let mut failures_by_leaf: BTreeMap<&str, usize> = BTreeMap::new();
    for leaf in failures.filter_map(|found| leaf_of(found.node())) {
        *failures_by_leaf.entry(leaf).or_default() += 1;
    }
    failures_by_leaf.retain(|_, failures| *failures > 1);
    if failures_by_leaf.is_empty() {
        return;
    }
    for leaf in rail.proven_ports().filter_map(|port| leaf_of(port.node)) {
        failures_by_leaf.remove(leaf);
    }
    for found in findings {
        if !is_inside_node(found)
            && leaf_of(found.node()).is_some_and(|leaf| failures_by_leaf.contains_key(leaf))
        {
            blame_shared_cause(found);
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

/// The ports in one slot, either across the step or under one leaf switch.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SlotGroup<'a> {
    slot: Slot<'a>,
    /// `None` stands for the whole step.
    leaf: Option<&'a str>,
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
    let has_shared_cause = |group: SlotGroup<'_>| {
        let DownCount { down, total } = counts[&group];
        down > 1 && if group.leaf.is_some() { down == total } else { down * 2 > total }
    };
    for found in findings {
        if is_down(found) && slot_groups(evidence, found.port()).any(has_shared_cause) {
            blame_shared_cause(found);
        }
    }
}

fn slot_groups(evidence: &Evidence, port: PortRef) -> impl Iterator<Item = SlotGroup<'_>> {
    let slot = evidence.port(port).slot();
    let under_leaf =
        evidence.nodes[port.node].leaf.as_deref().map(|leaf| SlotGroup { slot, leaf: Some(leaf) });
    [SlotGroup { slot, leaf: None }].into_iter().chain(under_leaf)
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
    if !fails_its_node(found) {
        return;
    }
    let (owner, cause) =
        if is_inside_node(found) { (Owner::Site, "drivers and settings") } else { (Owner::Fabric, "switch") };
    found.finding.owner = owner;
    found.finding.remedy = format!("several nodes fail at once: have the {cause} that they share checked");
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;

    #[test]
    fn past_the_cap_the_fault_is_the_fabrics() {
        let found = blame(cluster(12, 1), dead(&[(1, 0), (5, 0), (9, 0)]));
        assert_eq!(found, each(&[2, 6, 10], "0 RailUnreachable Fail Fabric"));
    }
}
