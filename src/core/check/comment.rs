//! A node's own note of what its comment is about, so that a healthy node need not ask the controller.

use super::evidence::Evidence;
use super::speed::SpeedTable;
use crate::model::fabric::PortId;
use crate::model::finding::{FaultKind, Finding, Severity};
use crate::model::layout::Role;
use crate::model::node::{Annotation, Node};
use crate::model::port_ref::{PortMemory, PortRef};

impl Annotation {
    /// What it is about, if the node still has that.
    pub fn port_memory(&self, evidence: &Evidence, node: usize) -> Option<PortMemory> {
        let seat =
            evidence.ports_of(node).find(|&seat| Some(&evidence.port(seat).id) == self.port.as_ref())?;
        let Some(gpu) = &self.gpu else { return Some(seat.host()) };
        seat.gpu_memories(&evidence.nodes)
            .find(|it| it.pair(&evidence.nodes).is_some_and(|it| it.gpu == *gpu))
    }
}

/// Whether this check has tested what the node's comment is about, and found nothing of the kind.
pub fn is_comment_outdated(evidence: &Evidence, findings: &[Finding], node: usize) -> bool {
    let Node { name, annotation: Some(annotation), untested_ports: set_aside, .. } = &evidence.nodes[node]
    else {
        return false;
    };
    let own = || findings.iter().filter(|finding| finding.node.as_ref() == Some(name));
    // Loopback does not show that a port reaches anyone.
    let reaches = |seat: PortRef| evidence.proven(seat) && evidence.nodes.len() > 1;
    // Traffic says nothing about a setting.
    if annotation.concern == FaultKind::Setting || own().any(|finding| finding.severity == Severity::Fail) {
        return false;
    }
    let Some(place) = annotation.port_memory(evidence, node) else {
        let is_left_out = |it: &(PortId, Role)| Some(&it.0) == annotation.port.as_ref() && it.1 == Role::Rail;
        return annotation.gpu.is_none()
            && !set_aside.iter().any(is_left_out)
            && evidence.ports_of(node).any(reaches);
    };
    let device = Some(&evidence.port(place.port_ref).id.device);
    let recurs = own().any(|it| it.device.as_ref() == device && it.fault_kind() == annotation.concern);
    let working =
        if place.is_host() { reaches(place.port_ref).then_some(place) } else { evidence.gpu.working(place) };
    let was_measured = |place| {
        evidence
            .speed_results
            .keys()
            .any(|&it| SpeedTable::alone(evidence, it).links_of(place).next().is_some())
    };
    !recurs && working.is_some_and(|place| annotation.concern != FaultKind::Speed || was_measured(place))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::blame::assess;
    use crate::fixtures::{PASS, at, cluster, dead, examine, with_history};
    use crate::model::link::Link;
    use crate::model::outcome::TestOutcome;

    fn outdated(
        size: usize,
        concern: FaultKind,
        gpu: Option<&str>,
        fabric: impl Fn(Link) -> TestOutcome,
    ) -> bool {
        let mut nodes = with_history(cluster(size, 2));
        let port = Some(nodes[0].ports[1].id.clone());
        nodes[0].annotation = Some(Annotation { port, gpu: gpu.map(String::from), concern });
        let evidence = examine(nodes, fabric);
        is_comment_outdated(&evidence, &assess(&evidence, 2).findings, 0)
    }

    #[test]
    fn only_a_pass_of_the_same_thing_with_another_node_outdates_it() {
        assert!(outdated(3, FaultKind::Failure, None, |_| PASS));
        assert!(!outdated(3, FaultKind::Failure, None, dead(&[(0, 1)])));
        assert!(!outdated(1, FaultKind::Failure, None, |_| PASS));
        assert!(!outdated(3, FaultKind::Failure, Some("a GPU that the job lacks"), |_| PASS));
    }

    #[test]
    fn a_comment_spares_later_jobs_the_wardens_unless_they_could_drain() {
        let referrals = |drains_for_speed| {
            let mut nodes = cluster(3, 1);
            nodes[0].annotation = Some(Annotation { port: None, gpu: None, concern: FaultKind::Mtu });
            nodes[0].drains_for_speed = drains_for_speed;
            assess(&examine(nodes, |link| if link.from.node == 0 { at(10.0) } else { PASS }), 2)
                .confirm_requests
                .len()
        };
        assert_eq!([false, true].map(referrals), [0, 1]);
    }

    #[test]
    fn a_rail_that_was_slow_is_measured_alone_even_by_a_quick_check() {
        assert!(outdated(3, FaultKind::Speed, None, |_| PASS));
        assert!(!outdated(3, FaultKind::Speed, None, |link| if link.from.node == 0 {
            at(50.0)
        } else {
            PASS
        }));
    }
}
