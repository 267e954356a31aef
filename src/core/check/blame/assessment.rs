//! The result of all rules, and which of their findings go to the wardens.

use std::collections::BTreeSet;

use super::port_finding::PortFinding;
use crate::check::confirm_request::ConfirmRequest;
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, FaultKind, Finding, Owner};

#[derive(Debug, Default)]
pub struct Assessment {
    pub findings: Vec<Finding>,
    pub confirm_requests: Vec<ConfirmRequest>,
}

impl Assessment {
    /// The requests about faults for which `earlier` had none.
    pub fn confirm_requests_since(&self, earlier: &Self) -> Vec<ConfirmRequest> {
        let fault = |request: &ConfirmRequest| (request.suspect, request.fault_kind);
        let known: BTreeSet<_> = earlier.confirm_requests.iter().map(fault).collect();
        self.confirm_requests.iter().filter(|request| !known.contains(&fault(request))).cloned().collect()
    }

    pub(super) fn add_port_findings(
        &mut self,
        evidence: &Evidence,
        findings: Vec<PortFinding>,
        is_under_cap: bool,
    ) {
        for found in findings {
            self.confirm_requests.extend(confirm_request(evidence, &found, is_under_cap));
            self.findings.push(found.into_finding(evidence));
        }
    }
}

fn confirm_request(evidence: &Evidence, found: &PortFinding, is_under_cap: bool) -> Option<ConfirmRequest> {
    let method = found.confirm.clone()?;
    let fault_kind = found.finding.fault_kind();
    // A link's single drops can add up to a drain over several jobs.
    let is_drop = found.finding.code == Code::PortFlapping;
    let is_blamed = found.finding.owner == Owner::Node
        && (found.is_failure() || is_drop || fault_kind == FaultKind::Speed);
    let may_drain = is_under_cap && is_blamed;
    if !found.is_failure() && !is_drop {
        // The job will start, so it waits for the wardens only if they could change something on the node.
        let node = &evidence.nodes[found.node()];
        let could_annotate = node.annotation.is_none() && !node.reports_only;
        let could_act = could_annotate || (may_drain && node.drains_for_speed);
        if !could_act || found.finding.is_silenced(&evidence.silenced_codes) {
            return None;
        }
    }
    let rail = evidence.rail_number(found.rail).try_into().ok()?;
    Some(ConfirmRequest { rail, suspect: found.suspect, fault_kind, method, may_drain })
}
