//! Decides what to say of single ports after tests between different rails: a port that is cabled to the
//! wrong rail is a warning, and corrupt data in the test of every NIC with every other is a failure.
//!
//! The tests are those of the rounds that find these faults, in `plan/rematch.rs` and `plan/mesh.rs`.

use std::collections::BTreeMap;

use super::port_finding::PortFinding;
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::outcome::{Fault, fault_of};
use crate::model::port_ref::PortRef;

pub fn apply(evidence: &Evidence, findings: &mut Vec<Finding>) {
    let mut by_port: BTreeMap<PortRef, Finding> = BTreeMap::new();
    for &port in &evidence.crossed {
        let message = "is miscabled: it reaches a different rail than the same port of other nodes";
        by_port.insert(port, Finding::new(Code::RailCrossed, Severity::Warn, Owner::Fabric, message));
    }
    for (link, outcomes) in &evidence.mesh {
        if outcomes.iter().any(|outcome| fault_of(outcome) == Some(Fault::Corrupt)) {
            for port in [link.from, link.to] {
                by_port.insert(port, corrupt_with(evidence, link.partner_of(port)));
            }
        }
    }
    for (port, finding) in by_port {
        if let Some(rail) = evidence.rail_of(port) {
            findings.push(PortFinding::new(rail, port.host(), finding).into_finding(evidence));
        }
    }
}

fn corrupt_with(evidence: &Evidence, partner: PortRef) -> Finding {
    let node = evidence.node_name(partner);
    let port = &evidence.port(partner).id;
    let message = format!("{} in a transfer with {node}'s {port}", Fault::Corrupt.describe());
    Finding::new(Code::PayloadCorrupt, Severity::Fail, Owner::Unknown, message)
}
