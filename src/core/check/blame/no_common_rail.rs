//! Decides that a step has not passed if its nodes fall into groups with no proven rail in common. That
//! happens when some nodes have lost their HCA, and have proven only their management ports with each other.

use super::port_finding::rules_out_a_pass;
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Finding};
use crate::wording::host_list;

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// The node has proven no rail, and has a finding of its own.
    Unproven,
    /// Proven rails lead from the first proven node to this one.
    Connected,
    CutOff,
}

pub fn apply(evidence: &Evidence, findings: &mut Vec<Finding>) {
    if findings.iter().any(rules_out_a_pass) || has_rail_on_every_node(evidence) {
        return;
    }
    let reach_by_node = reach_by_node(evidence);
    if !reach_by_node.contains(&Reach::CutOff) {
        return;
    }
    let names = |wanted| {
        let nodes = evidence.nodes.iter().zip(&reach_by_node).filter(|&(_, &reach)| reach == wanted);
        host_list(nodes.map(|(node, _)| node.name.as_str()))
    };
    let connected = names(Reach::Connected);
    let cut_off = names(Reach::CutOff);
    let message =
        format!("{connected} and {cut_off} have no rail in common, so nothing was sent between them");
    let remedy = "keep the job to nodes of one kind; \
                  if they should be alike, compare `fabric-check inspect` on them";
    findings.push(Finding::unchecked(Code::NotChecked, message).with_remedy(remedy));
}

fn has_rail_on_every_node(evidence: &Evidence) -> bool {
    let mut full_rails = evidence.rails.iter().filter(|rail| rail.len() == evidence.nodes.len());
    full_rails.any(|rail| rail.iter().all(|&port| evidence.is_proven_rail(port)))
}

fn reach_by_node(evidence: &Evidence) -> Vec<Reach> {
    let mut nodes_by_rail: Vec<Vec<usize>> = evidence
        .rails
        .iter()
        .map(|rail| {
            rail.iter().filter(|&&port| evidence.is_proven_rail(port)).map(|port| port.node).collect()
        })
        .collect();
    let mut reach = vec![Reach::Unproven; evidence.nodes.len()];
    for &node in nodes_by_rail.iter().flatten() {
        reach[node] = Reach::CutOff;
    }
    if let Some(&first) = nodes_by_rail.iter().flatten().min() {
        reach[first] = Reach::Connected;
    }
    while let Some(rail) =
        nodes_by_rail.iter().position(|nodes| nodes.iter().any(|&node| reach[node] == Reach::Connected))
    {
        for node in nodes_by_rail.swap_remove(rail) {
            reach[node] = Reach::Connected;
        }
    }
    reach
}

#[cfg(test)]
mod tests {
    use crate::check::blame::assess;
    use crate::check::blame::test_support::*;
    use crate::model::fabric::Network;

    #[test]
    fn nodes_on_infiniband_and_nodes_on_roce_do_not_pass_together() {
        let mut nodes = cluster(4, 1);
        for node in &mut nodes[2..] {
            node.ports[0].network = Some(Network::InfiniBand { prefix: 1, sm_lid: 1 });
        }
        let evidence = examine(nodes, |_| PASS);
        assert_eq!(summary(&evidence), ["-/- NotChecked Warn Unknown"]);
        assert!(
            assess(&evidence, 2).findings[0].message.starts_with("n[1-2] and n[3-4] have no rail in common")
        );
    }
}
