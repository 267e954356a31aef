//! Decides whether a node lacks a port that it should have. Fewer rails than `rails.at_least` is a failure.
//! Merely lacking a port that otherwise identical nodes have is a warning.

use std::collections::BTreeSet;

use super::port_finding::PortFinding;
use super::rail_view::RailView;
use super::shared_cause;
use crate::check::confirm_request::ConfirmMethod;
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::layout::Role;
use crate::model::port_ref::PortRef;
use crate::topology::findings;
use crate::wording::count;

/// The nodes that have no port on this rail, and should.
pub fn on_rail(rail: &RailView<'_>) -> Vec<PortFinding> {
    let evidence = rail.evidence;
    let examples: Vec<_> = rail.proven_ports().take(2).collect();
    let is_compute_rail = examples.iter().any(|&port| evidence.port(port).role == Role::Rail);
    let mut found = Vec::new();
    for (node, facts) in evidence.nodes.iter().enumerate() {
        if rail.ports.binary_search_by_key(&node, |port| port.node).is_ok() {
            continue;
        }
        if is_compute_rail && facts.has_too_few_rails() {
            found.extend(too_few_rails(evidence, rail.index, node));
        } else if let Some(others) = others_with_port(rail, node, &examples) {
            let message = format!("has no port on this rail, which {others}");
            let finding = Finding::new(Code::PortMissing, Severity::Warn, Owner::Unknown, message)
                .with_remedy("if the node should have this NIC, have the card and its driver checked");
            found.push(rail.finding_on(PortRef::absent(node), finding));
        }
    }
    found
}

/// The nodes with too few rails that `earlier` does not name. No node of the step has the rail that they
/// lack, so that rail takes the next number.
pub fn on_no_rail(evidence: &Evidence, earlier: &[PortFinding]) -> Vec<PortFinding> {
    let counted = earlier.iter().filter(|found| found.confirm == Some(ConfirmMethod::RailCount));
    let named_nodes: BTreeSet<_> = counted.map(PortFinding::node).collect();
    let mut found: Vec<_> = (0..evidence.nodes.len())
        .filter(|node| !named_nodes.contains(node))
        .filter_map(|node| too_few_rails(evidence, evidence.rails.len(), node))
        .collect();
    shared_cause::on_most_nodes(evidence.nodes.len(), &mut found);
    found
}

fn too_few_rails(evidence: &Evidence, rail: usize, node: usize) -> Option<PortFinding> {
    let facts = &evidence.nodes[node];
    let finding = findings::too_few_rails(facts.rail_count(), facts.ports_without_link, facts.min_rails)?;
    Some(PortFinding::new(rail, PortRef::absent(node).host(), finding).confirmed_by(ConfirmMethod::RailCount))
}

/// Says which nodes show that `node` should have a port on this rail. It takes two of the proven `examples`, since one
/// node may have a card more than the rest. A step of two has only one to go by. Without that, a recheck with one
/// witness would resume a diskless node that has lost a card, once a boot has given the card's name to another.
fn others_with_port(rail: &RailView<'_>, node: usize, examples: &[PortRef]) -> Option<String> {
    let evidence = rail.evidence;
    if let ([_, _], &[only]) = (&evidence.nodes[..], rail.ports) {
        let (own, other) = (&evidence.nodes[node], &evidence.nodes[only.node]);
        let is_rail_with_link = evidence.port(only).role == Role::Rail && evidence.port(only).is_usable();
        let is_alike = only_lacks_ports(rail, node, only) && rail.nic_layout(node).len() == own.ports.len();
        let lacks_it = is_rail_with_link && is_alike && own.rail_count() < other.rail_count();
        return lacks_it.then(|| format!("{} has", other.name));
    }
    let lacks_it = examples.len() == 2 && examples.iter().all(|&port| only_lacks_ports(rail, node, port));
    lacks_it.then(|| format!("works on {}", count(rail.proven_count, "node")))
}

/// Whether `node` has nothing in the slot of `example`, and no port that the example's node lacks.
fn only_lacks_ports(rail: &RailView<'_>, node: usize, example: PortRef) -> bool {
    let own_layout = rail.nic_layout(node);
    let full_layout = rail.nic_layout(example.node);
    let missing_slot = rail.evidence.port(example).slot();
    !own_layout.is_empty()
        && own_layout.iter().all(|slot| *slot != missing_slot && full_layout.contains(slot))
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;

    #[test]
    fn a_node_that_lacks_a_port_is_pointed_out_only_among_nodes_with_the_same_hardware() {
        let mut nodes = cluster(3, 2);
        nodes[1].ports.pop();
        assert_eq!(blame(nodes.clone(), dead(&[])), ["n2/1 PortMissing Warn Unknown"]);
        nodes[1].ports[0].pci = Some("another kind of node".into());
        assert_eq!(blame(nodes, dead(&[])), NO_FINDINGS);
    }

    #[test]
    fn in_a_step_of_two_the_node_that_lacks_a_port_is_named_too() {
        let mut nodes = cluster(2, 2);
        nodes[1].ports.pop();
        let untested = "n1/1 PortUnproven Warn Unknown";
        assert_eq!(blame(nodes.clone(), dead(&[])), ["n2/1 PortMissing Warn Unknown", untested]);
        nodes[1].ports[0].pci = Some("another kind of node".into());
        assert_eq!(blame(nodes, dead(&[])), [untested]);
    }
}
