//! A line for the cable of each port, under a finding that names several ports.

use std::collections::BTreeMap;

use fabric_check_contract::config::HostList;

use crate::model::cable::{Cable, PortIdentity};
use crate::model::fabric::PortId;
use crate::model::finding::{Finding, Owner};
use crate::report::step_report::Report;

const MAX_LINES: usize = 8;

struct CabledPort<'a> {
    node: &'a str,
    id: PortId,
    identity: Option<&'a PortIdentity>,
    cable: &'a Cable,
}

pub(super) fn cable_lines(findings: &[&Finding], report: &Report) -> Vec<String> {
    let mut ports = Vec::new();
    for finding in findings {
        ports.extend(own_port(finding));
        ports.extend(folded_ports(finding, report));
    }
    let line = |CabledPort { node, id, identity, cable }: &CabledPort<'_>| {
        let identity = identity.map(|identity| format!(", {identity}")).unwrap_or_default();
        format!("    link  {node} ({id}{identity}): {}", report.describe_cable(cable))
    };
    let mut lines: Vec<_> = ports.iter().take(MAX_LINES).map(line).collect();
    if ports.len() > MAX_LINES {
        lines.push(format!("    link  and {} more, which the JSON report lists", ports.len() - MAX_LINES));
    }
    lines
}

fn own_port(finding: &Finding) -> Option<CabledPort<'_>> {
    Some(CabledPort {
        node: finding.node.as_deref()?,
        id: finding.port_id()?,
        identity: finding.identity.as_deref(),
        cable: finding.cable.as_deref()?,
    })
}

/// A finding that several nodes share has no cable of its own. Where the fabric is blamed, ports that share a switch
/// are left out: that switch is the suspect, and not their cables.
fn folded_ports<'a>(finding: &Finding, report: &'a Report) -> Vec<CabledPort<'a>> {
    let may_be_cables = finding.is_about_a_link() && matches!(finding.owner, Owner::Node | Owner::Fabric);
    let hosts =
        finding.nodes.as_ref().filter(|_| may_be_cables).and_then(|list| list.parse::<HostList>().ok());
    let Some(hosts) = hosts else { return Vec::new() };
    let nodes = report.nodes.iter().filter(|node| hosts.contains(&node.name));
    let mut ports: Vec<_> = nodes
        .filter_map(|node| {
            let port = node.rails.iter().find(|port| Some(port.rail) == finding.rail)?;
            let (identity, cable) = (port.identity.as_ref(), port.cable.as_ref()?);
            Some(CabledPort { node: &node.name, id: port.id(), identity, cable })
        })
        .collect();
    if finding.owner == Owner::Fabric {
        let mut ports_by_switch: BTreeMap<_, usize> = BTreeMap::new();
        ports.iter().for_each(|port| *ports_by_switch.entry(&port.cable.switch_id).or_default() += 1);
        ports.retain(|port| port.cable.switch_id.is_none() || ports_by_switch[&port.cable.switch_id] == 1);
    }
    ports
}

#[cfg(test)]
mod tests {
    use crate::report::test_support::{at_minute, cabled, with_links_down};
    use crate::report::text::render;

    fn link_lines(nodes: usize, per_leaf: usize, down: &[usize]) -> Vec<String> {
        let down: Vec<_> = down.iter().map(|&node| (node, 1)).collect();
        let report = at_minute(0, cabled(with_links_down(nodes, 2, &down), per_leaf));
        assert!(report.findings[0].nodes.is_some());
        render(&report).into_iter().filter(|line| line.starts_with("    link  ")).collect()
    }

    #[test]
    fn a_failure_of_several_nodes_names_each_cable_that_is_alone_on_its_switch() {
        assert_eq!(
            link_lines(12, 3, &[0, 1, 3, 8]),
            [
                "    link  n4 (rxe1): cable MT41 to r1-leaf1 port 1, last seen 2 h ago",
                "    link  n9 (rxe1): cable MT91 to r1-leaf2 port 3, last seen 2 h ago",
            ]
        );
        let lines = link_lines(30, 3, &[0, 3, 6, 9, 12, 15, 18, 21, 24, 27]);
        assert_eq!(lines[8..], ["    link  and 2 more, which the JSON report lists"]);
    }
}
