//! Turns evidence into findings: what is wrong, whose fault it is, and what the wardens should confirm.
//!
//! Each rule is a file of this folder, with its tests. To add one, write a function of the type
//! [`PortRule`] or [`StepRule`], declare its module below, and put it in [`PORT_RULES`] or [`STEP_RULES`].

// These hold the types that the rules share.
mod assessment;
mod port_finding;
mod rail_view;
#[cfg(test)]
mod test_support;

// These hold the rules.
mod cabling;
mod corruption;
mod data_direct;
pub mod degradation;
mod fabric_shape;
mod failed_transfers;
mod flapping;
mod gpudirect;
#[cfg(test)]
mod gpudirect_tests;
mod link_down;
mod missing_gpu;
mod missing_port;
mod no_common_rail;
mod no_proven_rail;
mod paths;
mod shared_cause;
mod shared_switch;
mod slowness;
#[cfg(test)]
mod slowness_tests;
mod split_rail;
#[cfg(test)]
mod tests;
mod unanswered;
mod unusable_port;

pub use self::assessment::Assessment;
use self::port_finding::PortFinding;
use self::rail_view::{RailView, StepCache};
use super::confirm_request::limit_local_requests;
use super::evidence::Evidence;
use crate::model::finding::{Code, Finding};

/// A rule about the ports of one rail. It is given what the rules before it have found on that rail, and
/// may add to those findings, change them or replace them.
type PortRule = fn(&RailView<'_>, &mut Vec<PortFinding>);

/// These run in order for each rail. Only a port's finding can lead to a drain.
const PORT_RULES: &[PortRule] = &[
    unusable_port::apply,
    failed_transfers::apply,
    split_rail::apply,
    unanswered::apply,
    paths::excuse_live_ports,
    corruption::apply,
    flapping::apply,
    degradation::apply,
    // This rule stays last, because it takes back the blame that the others have put on nodes.
    shared_cause::under_one_leaf,
];

/// A rule about whole nodes or the whole fabric. It is given every finding so far.
type StepRule = fn(&Evidence, &mut Vec<Finding>);

/// These run in order, once, after the ports of all rails.
const STEP_RULES: &[StepRule] = &[
    no_common_rail::apply,
    // Each node has made some findings about itself before any traffic.
    |evidence, findings| findings.extend_from_slice(&evidence.local_findings),
    missing_gpu::apply,
    data_direct::apply,
    cabling::apply,
    paths::apply,
    fabric_shape::apply,
];

/// Runs every rule. The evidence may be that of any round, and `max_drains` is `drain.max_per_step`.
pub fn assess(evidence: &Evidence, max_drains: usize) -> Assessment {
    let cache = StepCache::of(evidence);
    let rails = (0..evidence.rails.len()).map(|rail| RailView::new(evidence, rail, &cache));
    let mut on_ports: Vec<_> = rails.flat_map(|rail| assess_rail(&rail)).collect();
    on_ports.extend(missing_port::on_no_rail(evidence, &on_ports));
    shared_cause::in_one_slot(evidence, &mut on_ports);
    shared_cause::past_drain_cap(&mut on_ports, max_drains);
    shared_switch::apply(evidence, &mut on_ports);
    let unproven_nodes = no_proven_rail::find(evidence, &on_ports);

    let mut assessment = Assessment::default();
    assessment.add_port_findings(evidence, on_ports, max_drains > 0);
    assessment.findings.extend(unproven_nodes);
    for rule in STEP_RULES {
        rule(evidence, &mut assessment.findings);
    }

    // Slow ports are counted against the cap by themselves, so that they never excuse a dead port.
    let slow_ports = slowness::find(evidence);
    let is_under_cap = slowness::blamed_nodes(&slow_ports) <= max_drains;
    assessment.add_port_findings(evidence, slow_ports, is_under_cap);
    assessment.findings.extend(slowness::unmeasured_rails(evidence));
    assessment.findings.extend(evidence.is_proof_unfinished.then(|| {
        Finding::unchecked(
            Code::CheckUnfinished,
            "after the wait for a link, no time was left to repeat every test",
        )
    }));

    assessment.findings.retain(|finding| !finding.is_silenced(&evidence.silenced_codes));
    limit_local_requests(&mut assessment.confirm_requests);
    assessment
}

fn assess_rail(rail: &RailView<'_>) -> Vec<PortFinding> {
    let mut on_ports = Vec::new();
    for rule in PORT_RULES {
        rule(rail, &mut on_ports);
    }
    let mut findings = missing_port::on_rail(rail);
    let expected_ports = rail.ports.len() + findings.len();
    findings.extend(on_ports);
    shared_cause::on_most_nodes(expected_ports, &mut findings);

    let mut on_gpus = gpudirect::find(rail);
    paths::excuse_live_ports(rail, &mut on_gpus);
    shared_cause::on_most_nodes(rail.ports.len(), &mut on_gpus);
    findings.extend(on_gpus);
    findings
}
