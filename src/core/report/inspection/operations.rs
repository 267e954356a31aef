//! Compares the operations that have failed on each port with those that the job's libraries need.
//!
//! It reads only the report, so a step that reuses its job's check is judged by its own needs. No finding here goes to
//! a warden, and so none drains a node.

use std::collections::BTreeMap;

use strum::VariantArray;

use super::node_inspection::NodeInspection;
use crate::doctor::needs::{Certainty, LibraryNeeds, Need};
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::operation::Operation;
use crate::report::nodes::{GpuReport, NodeReport, RailReport, Status};
use crate::report::operations::{OperationFailure, OperationResult};
use crate::wording::host_list;

const MAX_WITNESSES: usize = 2;

type Inspections = BTreeMap<String, NodeInspection>;

/// One operation on one port, in host memory or in one GPU's.
#[derive(Clone, Copy)]
struct Tried<'a> {
    node: &'a str,
    rail: &'a RailReport,
    gpu: Option<&'a GpuReport>,
    operation: Operation,
    result: &'a OperationResult,
}

/// Nodes should agree on an operation where they have the same NIC and GPU on the same rail.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    rail: usize,
    nic_model: u32,
    gpu_model: Option<u32>,
    operation: Operation,
}

/// A few nodes of each kind on which the operation passes.
type Witnesses<'a> = BTreeMap<Kind, Vec<&'a str>>;

pub(super) fn judge(nodes: &[NodeReport], inspections: &Inspections) -> Vec<Finding> {
    if !nodes.iter().flat_map(tries_of).any(|tried| tried.result.status == Status::Fail) {
        return Vec::new();
    }
    let witnesses = find_witnesses(nodes, inspections);
    nodes.iter().flat_map(|node| judge_node(node, inspections, &witnesses)).collect()
}

/// Each port's host memory comes before its GPUs.
fn tries_of(node: &NodeReport) -> impl Iterator<Item = Tried<'_>> {
    node.rails.iter().flat_map(move |rail| {
        let gpus = [&rail.gpu].into_iter().chain(&rail.other_gpus).map(|gpu| (Some(gpu), &gpu.result));
        let memories = [(None, &rail.host)].into_iter().chain(gpus);
        memories.filter_map(|(gpu, memory)| Some((gpu, memory.operations.as_ref()?))).flat_map(
            move |(gpu, all)| {
                let tried = move |&operation| Tried {
                    node: &node.name,
                    rail,
                    gpu,
                    operation,
                    result: all.get(operation),
                };
                Operation::VARIANTS.iter().map(tried)
            },
        )
    })
}

fn find_witnesses<'a>(nodes: &'a [NodeReport], inspections: &Inspections) -> Witnesses<'a> {
    let mut witnesses = Witnesses::new();
    for tried in nodes.iter().flat_map(tries_of).filter(|tried| tried.result.status == Status::Pass) {
        let Some(kind) = tried.kind(inspections) else { continue };
        let names = witnesses.entry(kind).or_default();
        if names.len() < MAX_WITNESSES && !names.contains(&tried.node) {
            names.push(tried.node);
        }
    }
    witnesses
}

fn judge_node(node: &NodeReport, inspections: &Inspections, witnesses: &Witnesses<'_>) -> Vec<Finding> {
    let libraries = inspections.get(&node.name).map_or(&[][..], |inspection| &inspection.diagnosis.needs);
    let needs = || libraries.iter().flat_map(|library| library.needs.iter().map(move |need| (library, need)));
    let refusal = needs().find_map(|(library, need)| Some((need.operation, refusal(node, library, need)?)));
    let (refused, refusal) = refusal.unzip();
    let mut findings = Vec::from_iter(refusal);

    // A port that fails an operation in host memory is not reported again for each of its GPUs.
    let mut reported_in_host = Vec::new();
    for tried in tries_of(node).filter(|tried| tried.result.status == Status::Fail) {
        let is_corrupt = tried.result.failure == Some(OperationFailure::Corrupt);
        let subject = (tried.rail.rail, tried.operation, is_corrupt);
        if reported_in_host.contains(&subject) || (refused == Some(tried.operation) && !is_corrupt) {
            continue;
        }
        let finding = if is_corrupt {
            Some(tried.corruption())
        } else {
            let like_nodes = tried.kind(inspections).and_then(|kind| witnesses.get(&kind));
            let others = like_nodes.into_iter().flatten().copied().filter(|&other| other != node.name);
            tried.warning(
                needs().find(|(library, need)| tried.serves(library, need)),
                &others.collect::<Vec<_>>(),
            )
        };
        reported_in_host.extend((finding.is_some() && tried.gpu.is_none()).then_some(subject));
        findings.extend(finding);
    }
    findings
}

/// A library need not use every port that it may take, so the job is certain to fail only if all of them do. No
/// `degrade` can cure that, so the finding names no rail.
fn refusal(node: &NodeReport, library: &LibraryNeeds, need: &Need) -> Option<Finding> {
    let is_fatal = |tried: &Tried<'_>| {
        let paths = tried.gpu.iter().flat_map(|gpu| gpu.paths.values());
        tried.result.failure == Some(OperationFailure::Always)
            && match need.certainty {
                Certainty::Possible => false,
                Certainty::UnlessAnotherPathRegisters => {
                    paths.filter(|&&status| status != Status::Fail).count() == 1
                }
                Certainty::Certain => true,
            }
    };
    let tries: Vec<_> = tries_of(node).filter(|tried| tried.serves(library, need)).collect();
    let first = tries.first().filter(|_| tries.iter().all(is_fatal))?;
    let message = format!(
        "{}; {} needs it, and it fails on every port that it may use",
        first.symptom(),
        library.library
    );
    let finding =
        Finding::new(Code::OperationFailed, Severity::Fail, Owner::Site, message).on_node(&node.name);
    Some(with_way_out(finding, need))
}

fn with_way_out(finding: Finding, need: &Need) -> Finding {
    let Some(way_out) = &need.way_out else { return finding };
    let remedy = format!("{way_out}; or {}", finding.remedy);
    finding.with_remedy(&remedy)
}

impl Tried<'_> {
    fn serves(&self, library: &LibraryNeeds, need: &Need) -> bool {
        (need.operation, need.in_gpu_memory) == (self.operation, self.gpu.is_some())
            && library.ports.contains(&self.rail.id())
    }

    /// A step that reuses its job's check inspects no hardware, and that check has compared the nodes.
    fn kind(&self, inspections: &Inspections) -> Option<Kind> {
        let mut components = inspections.get(self.node)?.components.iter();
        let port = Some(self.rail.id());
        let nic_model = components.clone().find(|nic| nic.port == port)?.model;
        let gpu_model = match self.gpu {
            Some(gpu) => Some(components.find(|it| it.port.is_none() && it.pci == gpu.pci)?.model),
            None => None,
        };
        Some(Kind { rail: self.rail.rail, nic_model, gpu_model, operation: self.operation })
    }

    fn symptom(&self) -> String {
        let memory = if self.gpu.is_some() { "GPU" } else { "host" };
        let reason = self.result.reason.as_deref().unwrap_or_default();
        format!("{} fails in {memory} memory: {reason}", self.operation)
    }

    /// Nothing repairs a wrong byte, whatever the job is known to use.
    fn corruption(&self) -> Finding {
        let code = if self.gpu.is_some() { Code::GpuPayloadCorrupt } else { Code::PayloadCorrupt };
        self.on_port(Finding::new(code, Severity::Fail, Owner::Unknown, self.symptom()))
    }

    /// Atomics that all like nodes lack are how the site is built, and concern only a job that may need them.
    fn warning(&self, need: Option<(&LibraryNeeds, &Need)>, like_nodes: &[&str]) -> Option<Finding> {
        if self.operation.is_optional() && need.is_none() && like_nodes.is_empty() {
            return None;
        }
        let mut parts = vec![self.symptom()];
        parts.extend(need.map(|(library, _)| format!("{} may need it", library.library)));
        if !like_nodes.is_empty() {
            parts.push(format!(
                "it passes on {}, with the same hardware",
                host_list(like_nodes.iter().copied())
            ));
        }
        let owner =
            if self.result.failure == Some(OperationFailure::Always) { Owner::Site } else { Owner::Unknown };
        let finding =
            self.on_port(Finding::new(Code::OperationFailed, Severity::Warn, owner, parts.join("; ")));
        Some(need.into_iter().fold(finding, |finding, (_, need)| with_way_out(finding, need)))
    }

    fn on_port(&self, finding: Finding) -> Finding {
        Finding {
            rail: Some(self.rail.rail),
            device: Some(self.rail.device.clone()),
            port: Some(self.rail.port),
            gpu: self.gpu.and_then(|gpu| gpu.pci.clone()),
            ..finding.on_node(self.node)
        }
    }
}
