//! How the rails are cabled and joined.

use std::collections::BTreeMap;

use super::about;
use crate::check::evidence::Evidence;
use crate::check::plan::mesh::{self, FabricShape};
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::outcome::{Fault, fault_of};
use crate::model::port_ref::PortRef;

pub(super) fn findings(evidence: &Evidence) -> Vec<Finding> {
    let mut about_ports: BTreeMap<PortRef, Finding> = BTreeMap::new();
    for &seat in &evidence.crossed {
        let message = "reaches another rail than the port in this slot of other nodes";
        about_ports.insert(seat, Finding::new(Code::RailCrossed, Severity::Warn, Owner::Fabric, message));
    }
    for (link, tries) in &evidence.mesh {
        for seat in [link.from, link.to] {
            if tries.iter().any(|outcome| fault_of(outcome) == Some(Fault::Corrupt)) {
                let other = link.partner_of(seat);
                let (name, port) = (evidence.name(other), &evidence.port(other).id);
                let message = format!("{} with {name}'s {port}", Fault::Corrupt.describe());
                about_ports.insert(
                    seat,
                    Finding::new(Code::PayloadCorrupt, Severity::Fail, Owner::Unknown, message),
                );
            }
        }
    }
    let place = |(seat, finding): (PortRef, Finding)| {
        let rail = evidence.rails.iter().position(|rail| rail.binary_search(&seat).is_ok())?;
        Some(about(evidence, rail, seat.host(), finding))
    };
    about_ports.into_iter().filter_map(place).chain(shape(evidence)).collect()
}

fn shape(evidence: &Evidence) -> Option<Finding> {
    if !evidence.full {
        return None;
    }
    let (code, what) = match mesh::shape(&mesh::port_matrices(evidence), &evidence.mesh) {
        Some(FabricShape::Full) => return None,
        Some(FabricShape::RailOnly) => {
            (Code::FabricRailOnly, "the fabric is rail-only: no NIC reaches another rail")
        }
        Some(FabricShape::Partial) => (Code::FabricPartial, "some NICs reach other rails, and some do not"),
        None => {
            return Some(Finding::unchecked(Code::NotChecked, "not every NIC was tried with every other"));
        }
    };
    Some(match (&evidence.cross_rail_variable, code) {
        (Some(variable), _) => {
            let owner = if code == Code::FabricRailOnly { Owner::Job } else { Owner::Fabric };
            let message = format!("{what}, and {variable} suggests that this job sends between rails");
            Finding::new(code, Severity::Warn, owner, message)
        }
        (None, Code::FabricRailOnly) => {
            let message =
                format!("{what}; that is healthy, but NVSHMEM-style jobs that cross rails will hang");
            Finding::new(code, Severity::Info, Owner::Fabric, message)
        }
        (None, _) => Finding::new(code, Severity::Warn, Owner::Fabric, what),
    })
}
