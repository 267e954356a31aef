//! Decides what to say of a node that has proven no rail. Such a node has not passed, even if no other
//! rule has found anything wrong with it.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use super::port_finding::{PortFinding, rules_out_a_pass};
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::node::Node;
use crate::wording::host_list;

/// A node is left out if a finding on one of its ports already rules out a pass.
pub fn find(evidence: &Evidence, on_ports: &[PortFinding]) -> Vec<Finding> {
    let decisive = on_ports.iter().filter(|found| rules_out_a_pass(&found.finding));
    let explained: BTreeSet<_> = decisive.map(PortFinding::node).collect();
    // Both of these read every node, so they are worked out once at most.
    let nodes_with_ports = LazyCell::new(|| {
        host_list(evidence.nodes.iter().filter(|node| !node.ports.is_empty()).map(|node| node.name.as_str()))
    });
    let any_node_has_link =
        LazyCell::new(|| (0..evidence.nodes.len()).any(|node| has_rail_with_link(evidence, node)));

    let mut findings = Vec::new();
    for (node, facts) in evidence.nodes.iter().enumerate() {
        let is_behind_dead_path =
            || evidence.ports_of(node).any(|port| evidence.is_excused_by_dead_path(port));
        if explained.contains(&node) || evidence.has_proven_rail(node) || is_behind_dead_path() {
            continue;
        }
        let finding = if facts.ports.is_empty() {
            no_rdma_port(&nodes_with_ports)
        } else if has_rail_with_link(evidence, node) {
            Finding::unchecked(Code::NotChecked, "no RDMA port could be tested")
        } else if facts.has_fallback_port && !*any_node_has_link {
            // The rails may never have been cabled, and the job would then run over its other ports.
            Finding::unchecked(Code::NotChecked, "no rail has a link, so none was tested").with_remedy(
                "have the fabric checked; if jobs use another port, have that listed under rails.expect",
            )
        } else {
            no_active_link(facts)
        };
        findings.push(finding.on_node(&facts.name));
    }
    findings
}

fn has_rail_with_link(evidence: &Evidence, node: usize) -> bool {
    evidence
        .ports_of(node)
        .any(|port| evidence.counts_as_rail(port) && !evidence.port(port).state.is_inactive())
}

fn no_rdma_port(nodes_with_ports: &str) -> Finding {
    if nodes_with_ports.is_empty() {
        return Finding::unchecked(Code::NoRdmaDevice, "no RDMA port to check");
    }
    let message = format!("no RDMA port, unlike {nodes_with_ports}; a job that mixes the two can hang");
    Finding::new(Code::NoRdmaDevice, Severity::Warn, Owner::Job, message)
        .with_remedy("keep the job to nodes of one kind; if this one has a NIC, have its driver checked")
}

fn no_active_link(node: &Node) -> Finding {
    let subject = if node.has_fallback_port {
        "no rail"
    } else if node.has_unselected_rail() {
        "no port that the job selects"
    } else {
        "no RDMA port"
    };
    Finding::new(Code::NoWorkingPort, Severity::Fail, Owner::Unknown, format!("{subject} has an active link"))
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;
    use crate::model::layout::Role;
    use crate::model::port_problem::PortProblem;

    #[test]
    fn what_was_not_tested_is_never_a_pass() {
        assert_eq!(blame(cluster(2, 0), dead(&[])), each(&[1, 2], "- NoRdmaDevice Warn Unknown"));

        let mut nodes = cluster(2, 1);
        nodes[1].ports[0].problem = Some(PortProblem::Unfinished("crashed".into()));
        assert_eq!(blame(nodes, dead(&[])), ["n2/0 NotChecked Warn Unknown", "n1/- NotChecked Warn Unknown"]);

        let mut nodes = cluster(1, 1);
        unplug(&mut nodes[0].ports[0]);
        assert_eq!(
            blame(nodes, dead(&[])),
            ["n1/0 PortDown Warn Unknown", "n1/- NoWorkingPort Fail Unknown"]
        );
    }

    #[test]
    fn a_storage_port_that_the_job_may_use_does_not_stand_in_for_rails_without_links() {
        let mut nodes = with_optional_port(cluster(2, 2), Role::Storage);
        for node in &mut nodes {
            unplug(&mut node.ports[0]);
            node.has_fallback_port = true;
        }
        let expected = [each(&[1, 2], "0 PortDown Warn Fabric"), each(&[1, 2], "- NotChecked Warn Unknown")];
        assert_eq!(blame(nodes, dead(&[])), expected.concat());
    }
}
