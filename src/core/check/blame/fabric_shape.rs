//! Decides whether it matters that some NICs cannot reach other rails. A rail-only fabric is a healthy
//! design, unless the job sends between rails. A fabric that connects only some of them is a warning.
//!
//! The tests are those of the round that finds the shape, in `plan/mesh.rs`.

use crate::check::evidence::Evidence;
use crate::check::plan::mesh::{self, FabricShape};
use crate::model::finding::{Code, Finding, Owner, Severity};

pub fn apply(evidence: &Evidence, findings: &mut Vec<Finding>) {
    // A dead path fails pairs of NICs at random, whatever the shape.
    if !evidence.full || evidence.sweep.has_any_dead_path() {
        return;
    }
    let cross_rail_use = evidence
        .cross_rail_variable
        .as_ref()
        .map(|variable| format!(", and {variable} suggests that this job sends between rails"));
    findings.push(match mesh::shape(&mesh::port_matrices(evidence), &evidence.mesh) {
        Some(FabricShape::Full) => return,
        Some(FabricShape::RailOnly) => rail_only(cross_rail_use),
        Some(FabricShape::Partial) => {
            let message =
                format!("some NICs reach other rails, and some do not{}", cross_rail_use.unwrap_or_default());
            Finding::new(Code::FabricPartial, Severity::Warn, Owner::Fabric, message)
        }
        None => Finding::unchecked(Code::NotChecked, "not every NIC was tried with every other"),
    });
}

fn rail_only(cross_rail_use: Option<String>) -> Finding {
    let shape = "the fabric is rail-only: no NIC reaches another rail";
    match cross_rail_use {
        Some(usage) => {
            Finding::new(Code::FabricRailOnly, Severity::Warn, Owner::Job, format!("{shape}{usage}"))
        }
        None => {
            let message =
                format!("{shape}; that is healthy, but NVSHMEM-style jobs that cross rails will hang");
            Finding::new(Code::FabricRailOnly, Severity::Info, Owner::Fabric, message)
        }
    }
}
