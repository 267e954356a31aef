//! Merges the inspections of all nodes into the step's report.

use std::collections::{BTreeMap, BTreeSet};

use super::node_inspection::{Component, NodeInspection};
use super::{bootstrap, cables, causes, compare, miscabling, operations};
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::report::drain_outcomes::record_outcome;
use crate::report::fold;
use crate::report::nodes::{NodeReport, RailReport};
use crate::report::step_report::{Action, Report};
use crate::warden::confirm::inspection::label;
use crate::wording::printable;

const MAX_LISTED_LIBRARIES: usize = 16;

/// Adds the inspections, which are keyed by node name. This also folds the report's findings, so the drain
/// outcomes must have been applied first.
pub fn add_inspections(
    report: &mut Report,
    inspections: &BTreeMap<String, NodeInspection>,
    silenced_codes: &[Code],
) {
    let mut added = Vec::new();
    let mut clues = Vec::new();
    for (node, inspection) in inspections {
        added.extend(findings_to_report(node, inspection, &mut report.actions));
        let notes = inspection.findings.iter().filter(|finding| finding.severity == Severity::Info);
        clues.extend(notes.map(|note| note.clone().on_node(node)));
    }
    blame_the_site_for_common_faults(&mut added, inspections.len());
    add_differences_between_nodes(&mut added, inspections);
    added.extend(miscabling::find(inspections));
    added.extend(bootstrap::judge(&mut report.nodes, inspections));

    let nodes: BTreeMap<_, _> = report.nodes.iter().map(|node| (node.name.as_str(), node)).collect();
    added.retain_mut(|finding| {
        let node = finding.node.as_deref().and_then(|name| nodes.get(name));
        let rails = node.map_or(&[][..], |node| &node.rails);
        set_rail_number(finding, rails);
        applies_to_the_step(finding, rails) && !finding.is_silenced(silenced_codes)
    });
    causes::explain(&mut report.findings, added.iter_mut().chain(&mut clues));
    drop_repeats(&mut added, &report.findings);
    let of_operations = operations::judge(&report.nodes, inspections);
    added.extend(of_operations.into_iter().filter(|finding| !finding.is_silenced(silenced_codes)));

    let releases = inspections.values().flat_map(|inspection| &inspection.diagnosis.releases);
    report.libraries =
        BTreeSet::from_iter(releases).into_iter().take(MAX_LISTED_LIBRARIES).cloned().collect();
    report.nvshmem_file_in_container =
        inspections.values().find_map(|inspection| inspection.diagnosis.nvshmem_file_in_container.clone());

    cables::add_to_findings(report.findings.iter_mut().chain(&mut added), inspections);
    cables::add_to_nodes(&mut report.nodes, inspections);
    report.fold();
    report.add(fold::identical(added));
    for node in &mut report.nodes {
        if let Some(inspection) = inspections.get(&node.name) {
            record_firmware(node, &inspection.components);
        }
    }
}

/// One node's hardware warnings, with the warden's outcome, followed by its doctor's findings.
fn findings_to_report(node: &str, inspection: &NodeInspection, actions: &mut Vec<Action>) -> Vec<Finding> {
    let warnings = inspection.findings.iter().filter(|finding| finding.severity != Severity::Info);
    let mut findings: Vec<_> = warnings.cloned().collect();
    let annotated = findings.iter_mut().find(|finding| label(finding).is_some());
    if let (Some(finding), Some(outcome)) = (annotated, &inspection.drain_outcome) {
        record_outcome(node, outcome, finding, actions);
    }
    findings.extend(inspection.diagnosis.findings.iter().cloned());
    if !inspection.is_complete {
        let message = "a node was not inspected in time";
        findings.push(Finding::new(Code::NotInspected, Severity::Info, Owner::Unknown, message));
    }
    findings.into_iter().map(|finding| finding.on_node(node)).collect()
}

/// A fault that several nodes have, and more than half of all, comes from how the site sets its nodes up.
fn blame_the_site_for_common_faults(findings: &mut [Finding], node_count: usize) {
    let mut nodes_by_code: BTreeMap<Code, BTreeSet<Option<String>>> = BTreeMap::new();
    // No way of setting up a node loses it a GPU.
    for finding in
        findings.iter().filter(|finding| finding.owner == Owner::Node && finding.code != Code::GpuLost)
    {
        nodes_by_code.entry(finding.code).or_default().insert(finding.node.clone());
    }
    for finding in findings.iter_mut().filter(|finding| finding.owner == Owner::Node) {
        let affected = nodes_by_code.get(&finding.code).map_or(0, BTreeSet::len);
        if affected > 1 && affected * 2 > node_count {
            finding.owner = Owner::Site;
        }
    }
}

/// Two findings with the same subject would tell the reader the same thing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Subject {
    code: Code,
    node: Option<String>,
    device: Option<String>,
}

impl Subject {
    fn of(finding: &Finding) -> Self {
        Self { code: finding.code, node: finding.node.clone(), device: finding.device.clone() }
    }
}

fn add_differences_between_nodes(
    findings: &mut Vec<Finding>,
    inspections: &BTreeMap<String, NodeInspection>,
) {
    let reported: BTreeSet<_> = findings.iter().map(Subject::of).collect();
    let differences = compare::differences(inspections).into_iter();
    findings.extend(differences.filter(|finding| !reported.contains(&Subject::of(finding))));
}

/// Drops what the traffic test has already reported for the same device or the same node. Failures stay.
fn drop_repeats(added: &mut Vec<Finding>, of_traffic: &[Finding]) {
    let mut reported = BTreeSet::new();
    for finding in of_traffic {
        reported.insert(Subject::of(finding));
        reported.insert(Subject { device: None, ..Subject::of(finding) });
    }
    added.retain(|finding| finding.severity == Severity::Fail || !reported.contains(&Subject::of(finding)));
}

fn rail_of<'a>(finding: &Finding, rails: &'a [RailReport]) -> Option<&'a RailReport> {
    rails.iter().find(|rail| finding.device.as_ref() == Some(&rail.device) && finding.port == Some(rail.port))
}

fn set_rail_number(finding: &mut Finding, rails: &[RailReport]) {
    if let Some(rail) = rail_of(finding, rails) {
        // `degrade` withdraws the rail of a failure. That cannot cure a failure of the job's settings.
        finding.rail = (finding.severity != Severity::Fail).then_some(rail.rail);
    }
}

fn applies_to_the_step(finding: &Finding, rails: &[RailReport]) -> bool {
    // A step without GPUs hears of them only if the warden has acted on the finding. A lost GPU may be why a
    // step has none.
    let concerns_gpus = finding.code == Code::GpuLost || rails.iter().any(|rail| rail.gpu.pci.is_some());
    if finding.gpu.is_some() && finding.node_outcome.is_none() && !concerns_gpus {
        return false;
    }
    // If traffic has passed, the port has a provider, even though the inspection did not find it.
    !(finding.code == Code::ProviderMissing && rail_of(finding, rails).is_some_and(RailReport::passes))
}

fn record_firmware(node: &mut NodeReport, components: &[Component]) {
    let firmware_of = |component: &Component| component.firmware.as_deref().map(printable);
    for rail in &mut node.rails {
        let port = Some(rail.id());
        rail.firmware = components.iter().find(|nic| nic.port == port).and_then(firmware_of);
        for gpu in [&mut rail.gpu].into_iter().chain(&mut rail.other_gpus) {
            let mut gpu_components = components.iter().filter(|component| component.port.is_none());
            gpu.firmware = gpu_components.find(|component| component.pci == gpu.pci).and_then(firmware_of);
        }
    }
}
