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
