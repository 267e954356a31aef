//! Whether a check has disproved the Slurm comment that an earlier check left on a node.
//!
//! The node keeps an [`Annotation`] of what that comment is about, so a healthy node need not ask slurmctld.

use super::evidence::Evidence;
use super::speed::SpeedTable;
use crate::model::finding::{FaultKind, Finding, Severity};
use crate::model::layout::Role;
use crate::model::node::Annotation;
use crate::model::port_ref::{PortMemory, PortRef};

/// The port or GPU that the annotation is about, if it is part of this check.
pub(super) fn annotated_memory(
    evidence: &Evidence,
    node: usize,
    annotation: &Annotation,
) -> Option<PortMemory> {
    let id = annotation.port.as_ref()?;
    let port = evidence.ports_of(node).find(|&port| evidence.port(port).id == *id)?;
    let Some(address) = &annotation.gpu else { return Some(port.host()) };
    port.gpu_memories(&evidence.nodes)
        .find(|gpu| gpu.pair(&evidence.nodes).is_some_and(|pair| pair.gpu == *address))
}

/// Whether this check has tested what the node's comment is about, and found no fault of that kind.
pub fn is_comment_outdated(evidence: &Evidence, findings: &[Finding], node: usize) -> bool {
    let facts = &evidence.nodes[node];
    let Some(annotation) = &facts.annotation else { return false };
    // Traffic says nothing about a setting.
    if annotation.fault_kind == FaultKind::Setting {
        return false;
    }
    let mut own_findings = findings.iter().filter(|finding| finding.node.as_ref() == Some(&facts.name));
    if own_findings.clone().any(|finding| finding.severity == Severity::Fail) {
        return false;
    }
    let Some(memory) = annotated_memory(evidence, node, annotation) else {
        let is_unselected_rail = facts
            .untested_ports
            .iter()
            .any(|(id, role)| Some(id) == annotation.port.as_ref() && *role == Role::Rail);
        return annotation.gpu.is_none()
            && !is_unselected_rail
            && evidence.ports_of(node).any(|port| reaches_another_node(evidence, port));
    };
    let device = Some(&evidence.port(memory.port_ref).id.device);
    if own_findings
        .any(|finding| finding.device.as_ref() == device && finding.fault_kind() == annotation.fault_kind)
    {
        return false;
    }
    let working = if memory.is_host() {
        reaches_another_node(evidence, memory.port_ref).then_some(memory)
    } else {
        evidence.gpu.working(memory)
    };
    working.is_some_and(|memory| annotation.fault_kind != FaultKind::Speed || was_measured(evidence, memory))
}

/// A one-node step tests by loopback, which does not show that the port reaches the fabric.
fn reaches_another_node(evidence: &Evidence, port: PortRef) -> bool {
    evidence.is_proven(port) && evidence.nodes.len() > 1
}

fn was_measured(evidence: &Evidence, memory: PortMemory) -> bool {
    let mut tables = evidence.speed_results.keys().map(|&series| SpeedTable::alone(evidence, series));
    tables.any(|table| table.links_of(memory).next().is_some())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::blame::assess;
    use crate::fixtures::{PASS, at, cluster, dead, examine, with_history};
    use crate::model::link::Link;
    use crate::model::outcome::TestOutcome;

    fn is_outdated(
        size: usize,
        kind: FaultKind,
        gpu: Option<&str>,
        fabric: impl Fn(Link) -> TestOutcome,
    ) -> bool {
        let mut nodes = with_history(cluster(size, 2));
        let port = Some(nodes[0].ports[1].id.clone());
        nodes[0].annotation = Some(Annotation { port, gpu: gpu.map(String::from), fault_kind: kind });
        let evidence = examine(nodes, fabric);
        is_comment_outdated(&evidence, &assess(&evidence, 2).findings, 0)
    }

    fn first_node_sends_at(gbps: f32) -> impl Fn(Link) -> TestOutcome {
        move |link| if link.from.node == 0 { at(gbps) } else { PASS }
    }

    #[test]
    fn only_a_pass_of_the_same_port_with_another_node_outdates_a_comment() {
        assert!(is_outdated(3, FaultKind::Failure, None, |_| PASS));
        assert!(!is_outdated(3, FaultKind::Failure, None, dead(&[(0, 1)])));
        assert!(!is_outdated(1, FaultKind::Failure, None, |_| PASS));
        assert!(!is_outdated(3, FaultKind::Failure, Some("a GPU that the job lacks"), |_| PASS));
    }

    #[test]
    fn a_warning_on_a_node_with_a_comment_goes_to_the_wardens_only_if_they_could_drain() {
        let requests = |drains_for_speed| {
            let mut nodes = cluster(3, 1);
            nodes[0].annotation = Some(Annotation { port: None, gpu: None, fault_kind: FaultKind::Mtu });
            nodes[0].drains_for_speed = drains_for_speed;
            assess(&examine(nodes, first_node_sends_at(10.0)), 2).confirm_requests.len()
        };
        assert_eq!([false, true].map(requests), [0, 1]);
    }

    #[test]
    fn a_rail_that_was_slow_is_measured_alone_even_by_a_quick_check() {
        assert!(is_outdated(3, FaultKind::Speed, None, |_| PASS));
        assert!(!is_outdated(3, FaultKind::Speed, None, first_node_sends_at(50.0)));
    }
}
