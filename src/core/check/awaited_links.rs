//! Which links a check waits for. Links drop for a second or two on sound nodes, and a job that starts just then
//! should not be refused.

use std::collections::BTreeSet;

use super::evidence::Evidence;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::port::Usage;
use crate::model::port_ref::PortRef;

/// The links that are down and would refuse the job, and those that went down under a test. A port that may never
/// have been cabled refuses nothing, and so costs no wait.
pub fn awaited_links(evidence: &Evidence, findings: &[Finding]) -> Vec<PortRef> {
    let failures = || findings.iter().filter(|finding| finding.severity == Severity::Fail);
    let failed_ports: BTreeSet<_> =
        failures().filter_map(|finding| Some((finding.node.as_deref()?, finding.port_id()?))).collect();
    let without_any_link: BTreeSet<_> = failures()
        .filter(|finding| finding.code == Code::NoWorkingPort)
        .filter_map(|finding| finding.node.as_deref())
        .collect();
    if failed_ports.is_empty() && without_any_link.is_empty() && evidence.left_down.is_empty() {
        return Vec::new();
    }
    let is_awaited = |&port: &PortRef| {
        let facts = evidence.port(port);
        let node = evidence.node_name(port);
        let refuses_job = || {
            failed_ports.contains(&(node, facts.id.clone()))
                || (without_any_link.contains(node) && facts.usage != Usage::Uncabled)
        };
        evidence.left_down.contains(&port) || (facts.state.is_inactive() && refuses_job())
    };
    (0..evidence.nodes.len()).flat_map(|node| evidence.ports_of(node)).filter(is_awaited).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::blame::assess;
    use crate::fixtures::{PASS, cluster, examine, uncable, unplug};
    use crate::model::port::Port;

    /// `change` is applied to the last port of these nodes.
    fn awaited(size: usize, rails: u8, nodes: &[usize], change: fn(&mut Port)) -> Vec<usize> {
        let mut all = cluster(size, rails);
        nodes.iter().for_each(|&node| change(all[node].ports.last_mut().unwrap()));
        let evidence = examine(all, |_| PASS);
        awaited_links(&evidence, &assess(&evidence, 2).findings).iter().map(|port| port.node).collect()
    }

    #[test]
    fn a_link_is_awaited_only_if_it_would_refuse_the_job() {
        assert_eq!(awaited(3, 2, &[1], unplug), [1]);
        assert_eq!(awaited(1, 1, &[0], unplug), [0]);
        assert_eq!(awaited(3, 2, &[0, 1, 2], unplug), [0; 0]);
        assert_eq!(awaited(3, 2, &[0, 1, 2], uncable), [0; 0]);
    }
}
