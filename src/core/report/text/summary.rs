//! The line for a pass, which says what was tested and claims no more.

use std::collections::BTreeSet;

use crate::model::finding::{Code, Owner};
use crate::model::gpu::{GpuPath, NoGpuReason};
use crate::model::layout::Role;
use crate::report::nodes::{GpuReport, Measurement, NodeReport, RailReport, Status};
use crate::report::step_report::Report;
use crate::wording::{count, printable, span};

pub(super) fn pass_line(report: &Report) -> String {
    let passed = PassedPorts::of(report);
    let bandwidth = bandwidth(&passed.measurements(), "one rail at a time");
    let rest = libraries(report) + &gaps(report);
    format!("{}, {}, {bandwidth}{rest} ({:.1} s)", extent(report), passed.memory(), report.seconds)
}

/// `reuse` names the earlier check, whose figures and warnings the user has already seen.
pub(super) fn reused_pass_line(report: &Report, reuse: &str, warning_count: usize) -> String {
    let memory = PassedPorts::of(report).memory();
    let warnings = match warning_count {
        0 => String::new(),
        _ => format!(", with {}", count(warning_count, "warning")),
    };
    format!("{}, {memory}{warnings}: {reuse}{}{}", extent(report), libraries(report), gaps(report))
}

/// Says how much has passed, as in `3 nodes x 2 rails ok`.
fn extent(report: &Report) -> String {
    let rails = on_each_node(report, "rail", |node| node.passed_ports().filter(|port| is_rail(port)).count());
    let others = on_each_node(report, "selected port", |node| {
        node.passed_ports().filter(|port| !is_rail(port)).count()
    });
    let ports = match (rails, others) {
        (Some(rails), Some(others)) => format!("{rails} and {others}"),
        (rails, others) => rails.or(others).unwrap_or("0 rails".into()),
    };
    let loopback = if report.nodes.len() == 1 { " by loopback" } else { "" };
    format!("{} x {ports} ok{loopback}", count(report.nodes.len(), "node"))
}

fn is_rail(port: &RailReport) -> bool {
    port.role == Role::Rail
}

/// Formats `2 rails`, or `1-2 rails` if the nodes differ. Returns `None` if no node has any.
fn on_each_node(report: &Report, noun: &str, count_on: impl Fn(&NodeReport) -> usize) -> Option<String> {
    let counts = || report.nodes.iter().map(&count_on);
    match (counts().min()?, counts().max()?) {
        (_, 0) => None,
        (fewest, most) if fewest == most => Some(count(most, noun)),
        (fewest, most) => Some(format!("{fewest}-{most} {noun}s")),
    }
}

/// Names the NCCL and NVSHMEM that the application will load. A warning tells of nodes that get different builds.
fn libraries(report: &Report) -> String {
    let first_copies =
        report.libraries.chunk_by(|first, next| first.name == next.name).map(|copies| &copies[0]);
    first_copies.map(|library| format!("; {}", printable(&library.to_string()))).collect()
}

/// Names what went unchecked. The check of a whole job leaves the job's software to the checks of its steps.
fn gaps(report: &Report) -> String {
    let unselected = on_each_node(report, "rail", NodeReport::unselected_rails)
        .map(|rails| format!("; not tested: {rails} that the job does not select"));
    let not_inspected: BTreeSet<_> = report
        .findings
        .iter()
        .filter(|finding| matches!(finding.code, Code::NotInspected | Code::DataDirectSkipped))
        .filter(|finding| finding.owner != Owner::Job || report.step.is_some())
        .map(|finding| format!("; {}", finding.message))
        .collect();
    unselected.into_iter().chain(not_inspected.into_iter().take(3)).collect()
}

/// The ports that the pass line's memory and bandwidth are about.
struct PassedPorts<'a> {
    /// Each node's rails that passed. For a node with none, these are the other ports that passed.
    ports: Vec<&'a RailReport>,
    /// The GPUs that passed through those ports.
    gpus: Vec<&'a GpuReport>,
    is_of_whole_job: bool,
}

impl<'a> PassedPorts<'a> {
    fn of(report: &'a Report) -> Self {
        let mut ports = Vec::new();
        for node in &report.nodes {
            let has_rail = node.passed_ports().any(is_rail);
            ports.extend(node.passed_ports().filter(|port| is_rail(port) || !has_rail));
        }
        let gpus =
            ports.iter().map(|port| &port.gpu).filter(|gpu| gpu.result.status == Status::Pass).collect();
        Self { ports, gpus, is_of_whole_job: report.is_of_whole_job() }
    }

    fn measurements(&self) -> Vec<&'a Measurement> {
        if self.gpus.is_empty() {
            self.ports.iter().map(|port| &port.host).collect()
        } else {
            self.gpus.iter().map(|gpu| &gpu.result).collect()
        }
    }

    fn memory(&self) -> String {
        if self.gpus.is_empty() {
            return match self.no_gpu_reason() {
                Some(reason) if self.is_of_whole_job && reason == NoGpuReason::NoneAllocated.describe() => {
                    "host memory only (the job has no GPUs)".into()
                }
                Some(reason) => format!("host memory only ({reason})"),
                None => "host memory only".into(),
            };
        }
        let paths = path_list(self.gpus.iter().filter_map(|gpu| gpu.path));
        if self.gpus.len() < self.ports.len() {
            format!("GPU memory via {paths} on {} of {} ports", self.gpus.len(), self.ports.len())
        } else {
            format!("GPU memory via {paths}")
        }
    }

    /// The reason that all ports share for having no GPU. A GPU that was skipped has a warning of its own.
    fn no_gpu_reason(&self) -> Option<&'a str> {
        let reason = self.ports.first()?.gpu.result.reason.as_deref()?;
        let has_that_reason =
            |gpu: &GpuReport| gpu.pci.is_none() && gpu.result.reason.as_deref() == Some(reason);
        self.ports.iter().all(|port| has_that_reason(&port.gpu)).then_some(reason)
    }
}

pub(super) fn path_list(paths: impl IntoIterator<Item = GpuPath>) -> String {
    let paths: BTreeSet<_> = paths.into_iter().collect();
    paths.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
}

/// Formats the range of the bandwidths. `if_alone` is the label for figures taken with the other rails idle.
pub(super) fn bandwidth(measurements: &[&Measurement], if_alone: &str) -> String {
    let is_concurrent = measurements.iter().any(|measurement| measurement.concurrent == Some(true));
    let label = if is_concurrent { "with all rails busy" } else { if_alone };
    let range = span(measurements.iter().filter_map(|measurement| measurement.gbps));
    range.map_or("-".into(), |range| format!("{range} Gb/s {label}"))
}
