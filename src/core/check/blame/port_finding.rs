//! What a rule finds about one port.

use std::collections::BTreeSet;

use crate::check::confirm_request::ConfirmMethod;
use crate::check::evidence::Evidence;
use crate::model::finding::{Finding, Severity};
use crate::model::port_ref::{PortMemory, PortRef};
use crate::wording::printable;

/// A finding about one port, or about one GPU on it.
pub struct PortFinding {
    /// A position in `Evidence::rails`.
    pub rail: usize,
    pub suspect: PortMemory,
    /// The rule leaves the node, rail and device empty. [`PortFinding::into_finding`] fills them in.
    pub finding: Finding,
    /// How the wardens can see the fault for themselves. Without it, the node is neither drained nor annotated.
    pub confirm: Option<ConfirmMethod>,
}

impl PortFinding {
    pub fn new(rail: usize, suspect: PortMemory, finding: Finding) -> Self {
        Self { rail, suspect, finding, confirm: None }
    }

    pub fn confirmed_by(self, method: impl Into<Option<ConfirmMethod>>) -> Self {
        Self { confirm: method.into(), ..self }
    }

    pub fn port(&self) -> PortRef {
        self.suspect.port_ref
    }

    pub fn node(&self) -> usize {
        self.port().node
    }

    pub fn is_failure(&self) -> bool {
        self.finding.severity == Severity::Fail
    }

    pub fn into_finding(self, evidence: &Evidence) -> Finding {
        let node = &evidence.nodes[self.node()];
        // A port that is absent has no id.
        let id = node.ports.get(self.port().port).map(|port| &port.id);
        Finding {
            rail: Some(evidence.rail_number(self.rail)),
            device: id.map(|id| printable(&id.device)),
            port: id.map(|id| id.number),
            gpu: self.suspect.pair(&evidence.nodes).map(|pair| printable(&pair.gpu)),
            ..self.finding.on_node(&node.name)
        }
    }
}

pub fn failed_ports(findings: &[PortFinding]) -> BTreeSet<PortRef> {
    findings.iter().filter(|found| found.is_failure()).map(PortFinding::port).collect()
}

/// Adds the `newer` findings, and drops the earlier ones about the same ports.
pub fn supersede(findings: &mut Vec<PortFinding>, newer: Vec<PortFinding>) {
    let suspects: BTreeSet<_> = newer.iter().map(|found| found.suspect).collect();
    findings.retain(|found| !suspects.contains(&found.suspect));
    findings.extend(newer);
}

/// Whether the finding already keeps the verdict from being a pass or a warning.
pub fn rules_out_a_pass(finding: &Finding) -> bool {
    finding.severity == Severity::Fail || finding.code.is_unchecked()
}
