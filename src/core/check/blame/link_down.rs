//! Decides whether a port without an active link should have one, and whose fault that is. The port may
//! never have been cabled, so it is compared with the node's history and with the same port on other nodes.

use std::collections::HashMap;

use super::port_finding::PortFinding;
use super::rail_view::{NicLayout, RailView};
use crate::check::confirm_request::ConfirmMethod;
use crate::model::fabric::LinkState;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::layout::Role;
use crate::model::port::Usage;
use crate::model::port_ref::PortRef;
use crate::topology::findings;
use crate::wording::count;

#[derive(Clone, Copy)]
pub struct LinkFault {
    code: Code,
    description: &'static str,
}

impl LinkFault {
    pub fn of(state: LinkState) -> Option<Self> {
        match state {
            LinkState::Down => Some(Self { code: Code::PortDown, description: "the link is down" }),
            LinkState::Missing => Some(Self { code: Code::PortMissing, description: findings::DEVICE_GONE }),
            LinkState::Waiting => Some(Self {
                code: Code::PortInactive,
                description: "the link is up but no subnet manager has activated it",
            }),
            LinkState::Active | LinkState::Unknown => None,
        }
    }
}

/// The states of one rail's ports on some set of nodes.
#[derive(Clone, Copy, Default)]
struct PortCounts {
    active: usize,
    /// The active ports that the job needs.
    needed: usize,
    /// The active ports that have passed, and are rails by their role.
    proven: usize,
    inactive: usize,
}

/// One rail's ports, counted over the whole step and over each kind of node.
pub struct LinkCounts<'a> {
    all: PortCounts,
    by_layout: HashMap<&'a NicLayout<'a>, PortCounts>,
}

impl<'a> LinkCounts<'a> {
    pub fn of(rail: &RailView<'a>) -> Self {
        let mut all = PortCounts::default();
        let mut by_layout = HashMap::new();
        for &port in rail.ports {
            let facts = rail.evidence.port(port);
            let is_active = facts.state == LinkState::Active;
            for counts in [&mut all, by_layout.entry(rail.nic_layout(port.node)).or_default()] {
                counts.active += usize::from(is_active);
                counts.needed += usize::from(is_active && facts.is_needed());
                counts.proven += usize::from(rail.evidence.is_proven(port) && facts.role == Role::Rail);
                counts.inactive += usize::from(!is_active);
            }
        }
        Self { all, by_layout }
    }

    /// Returns `None` for a port that is taken as never cabled.
    pub fn blame(&self, rail: &RailView<'_>, port: PortRef, fault: LinkFault) -> Option<PortFinding> {
        let finding = self.finding(rail, port, fault)?;
        let confirm = (finding.severity == Severity::Fail).then_some(ConfirmMethod::LinkState);
        Some(rail.finding_on(port, finding).confirmed_by(confirm))
    }

    fn finding(&self, rail: &RailView<'_>, port: PortRef, fault: LinkFault) -> Option<Finding> {
        let LinkFault { code, description } = fault;
        let facts = rail.evidence.port(port);
        let all = self.all;
        let same_hardware = self.by_layout[rail.nic_layout(port.node)];
        let is_mostly_down = all.inactive > 1 && all.inactive * 2 > rail.ports.len();
        let likely_owner = if is_mostly_down { Owner::Fabric } else { Owner::Unknown };
        let active_on = |nodes: String| format!("{description}, while this port is active on {nodes}");

        if facts.is_needed() && facts.state == LinkState::Waiting {
            // A link that waits for its subnet manager has a cable.
            Some(Finding::new(code, Severity::Fail, Owner::Fabric, description))
        } else if facts.expected {
            Some(Finding::new(code, Severity::Fail, Owner::Node, description))
        } else if same_hardware.proven >= 2 && same_hardware.inactive == 1 {
            let message =
                format!("{description}, while this port works on every other node with the same hardware");
            Some(Finding::new(code, Severity::Fail, Owner::Unknown, message))
        } else if facts.is_needed() && all.active > 0 {
            Some(Finding::new(code, Severity::Fail, likely_owner, active_on(count(all.active, "other node"))))
        } else if same_hardware.needed >= same_hardware.inactive {
            let message = active_on(nodes_with_same_hardware(same_hardware.needed));
            Some(Finding::new(code, Severity::Fail, likely_owner, message))
        } else if same_hardware.active > 0 {
            let message = active_on(nodes_with_same_hardware(same_hardware.active));
            Some(Finding::new(Code::PortUnproven, Severity::Warn, Owner::Unknown, message))
        } else if facts.usage == Usage::Uncabled {
            None
        } else {
            let message = format!("{description}, and no node of the step has an active port on this rail");
            let remedy = "have the rail's cables and switches checked; if it is not meant to work, \
                          have its ports listed under rails.ignore";
            let owner = if all.inactive > 1 { Owner::Fabric } else { Owner::Unknown };
            Some(Finding::new(code, Severity::Warn, owner, message).with_remedy(remedy))
        }
    }
}

fn nodes_with_same_hardware(nodes: usize) -> String {
    format!("{} with the same hardware", count(nodes, "node"))
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;
    use crate::model::fabric::LinkState;
    use crate::model::layout::Role;
    use crate::model::node::Node;

    #[test]
    fn a_down_port_is_blamed_by_what_is_expected_of_it() {
        let down = |mut nodes: Vec<Node>, which: &[usize]| {
            which.iter().for_each(|&node| unplug(&mut nodes[node].ports[1]));
            blame(nodes, dead(&[]))
        };
        assert_eq!(down(with_history(cluster(3, 2)), &[1]), ["n2/1 PortDown Fail Node!"]);
        assert_eq!(down(with_history(cluster(1, 2)), &[0]), ["n1/1 PortDown Fail Node!"]);
        assert_eq!(down(with_history(cluster(2, 2)), &[0, 1]), each(&[1, 2], "1 PortDown Fail Fabric"));
        assert_eq!(down(cluster(3, 2), &[1]), ["n2/1 PortDown Fail Unknown"]);
        assert_eq!(down(cluster(2, 2), &[1]), ["n2/1 PortDown Fail Unknown"]);
        assert_eq!(down(cluster(4, 2), &[1, 2]), each(&[2, 3], "1 PortDown Fail Unknown"));
        assert_eq!(down(cluster(4, 2), &[1, 2, 3]), each(&[2, 3, 4], "1 PortDown Fail Fabric"));
        assert_eq!(down(cluster(3, 2), &[0, 1, 2]), each(&[1, 2, 3], "1 PortDown Warn Fabric"));
    }

    #[test]
    fn a_port_that_looks_uncabled_is_compared_with_nodes_with_the_same_hardware() {
        let uncabled = |mut nodes: Vec<Node>, which: &[usize]| {
            which.iter().for_each(|&node| uncable(&mut nodes[node].ports[1]));
            blame(nodes, dead(&[]))
        };
        assert_eq!(uncabled(cluster(3, 2), &[0, 1, 2]), NO_FINDINGS);
        assert_eq!(uncabled(cluster(3, 2), &[1]), ["n2/1 PortDown Fail Unknown"]);
        assert_eq!(uncabled(cluster(2, 2), &[1]), ["n2/1 PortDown Fail Unknown"]);
        assert_eq!(uncabled(cluster(3, 2), &[1, 2]), each(&[2, 3], "1 PortUnproven Warn Unknown"));
        for (size, role) in [(2, Role::Rail), (3, Role::Storage)] {
            assert_eq!(
                uncabled(with_optional_port(cluster(size, 2), role), &[1]),
                ["n2/1 PortUnproven Warn Unknown"]
            );
        }
    }

    #[test]
    fn a_port_without_a_subnet_manager_is_the_fabrics() {
        let mut nodes = with_history(cluster(3, 1));
        nodes[0].ports[0].state = LinkState::Waiting;
        assert_eq!(blame(nodes, dead(&[])), ["n1/0 PortInactive Fail Fabric"]);

        let mut nodes = cluster(3, 2);
        nodes.iter_mut().for_each(|node| node.ports[1].state = LinkState::Waiting);
        assert_eq!(blame(nodes, dead(&[])), each(&[1, 2, 3], "1 PortInactive Fail Fabric"));
    }
}
