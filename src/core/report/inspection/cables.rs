//! Puts each port's addresses and recorded cable into the report.

use std::collections::BTreeMap;

use super::node_inspection::NodeInspection;
use crate::model::cable::{Cable, PortIdentity};
use crate::model::finding::Finding;
use crate::report::nodes::NodeReport;

pub(super) fn add_to_findings<'a>(
    findings: impl Iterator<Item = &'a mut Finding>,
    inspections: &BTreeMap<String, NodeInspection>,
) {
    for finding in findings {
        let inspection = finding.node.as_ref().and_then(|node| inspections.get(node));
        if let Some(port) = inspection.and_then(|inspection| inspection.cable_of(&finding.port_id()?)) {
            finding.add_cable(port);
        }
    }
}

pub(super) fn add_to_nodes(nodes: &mut [NodeReport], inspections: &BTreeMap<String, NodeInspection>) {
    for node in nodes {
        let Some(inspection) = inspections.get(&node.name) else { continue };
        for rail in &mut node.rails {
            if let Some(port) = inspection.cable_of(&rail.id()) {
                rail.identity = port.identity.as_ref().and_then(PortIdentity::cleaned);
                rail.cable = port.cable.as_ref().map(Cable::cleaned);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, dead, report};
    use crate::model::cable::PortCable;
    use crate::model::fabric::PortId;
    use crate::report::inspection::add_inspections;
    use crate::report::text::render;

    /// Only n2 has records, whose switch gives a name that would clear a terminal.
    fn lines(dead_ports: &[(usize, usize)]) -> Vec<String> {
        let record = |rail: u8| {
            let cable = Cable {
                switch: Some(format!("leaf{rail}\x1b[2J")),
                switch_port: Some("18".into()),
                serial: Some("MT2231".into()),
                ..Cable::default()
            };
            let identity = PortIdentity { guid: Some(format!("0x{rail}")), ..PortIdentity::default() };
            let port = PortId { device: format!("rxe{rail}"), number: 1 };
            (port, PortCable { identity: Some(identity), cable: Some(cable), is_current: true })
        };
        let inspection =
            NodeInspection { cables: [0, 1].map(record).into(), is_complete: true, ..Default::default() };
        let mut report = report(cluster(3, 2), dead(dead_ports));
        add_inspections(&mut report, &[("n2".into(), inspection)].into(), &[]);
        assert!(report.nodes[1].rails.iter().all(|rail| rail.cable.is_some() && rail.identity.is_some()));
        render(&report)
    }

    #[test]
    fn one_failed_port_has_its_cable_in_its_line_and_several_have_a_line_each() {
        assert_eq!(lines(&[]).len(), 1);
        let line = &lines(&[(1, 1)])[1];
        assert!(line.starts_with("  n2 rail 1 (rxe1, GUID 0x1): "), "{line}");
        assert!(line.ends_with("; cable MT2231 to leaf1_2J port 18 [rail-unreachable]"), "{line}");
        assert_eq!(
            lines(&[(1, 0), (1, 1)])[2..4],
            [
                "    link  n2 (rxe0, GUID 0x0): cable MT2231 to leaf0_2J port 18",
                "    link  n2 (rxe1, GUID 0x1): cable MT2231 to leaf1_2J port 18",
            ]
        );
    }
}
