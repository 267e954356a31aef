//! Finds the nodes whose firmware, drivers, links or libraries differ from those of the step's other nodes.

use std::collections::BTreeMap;

use super::node_inspection::{Component, NodeInspection};
use crate::inspect::commonest;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::topology::findings::at_port;
use crate::wording::{bytes, host_list, printable};

/// A message counts the nodes of a host list that is longer than this, in place of naming them.
const MAX_HOST_LIST_CHARS: usize = 60;

type Inspections = BTreeMap<String, NodeInspection>;

pub(super) fn differences(inspections: &Inspections) -> Vec<Finding> {
    let mut findings = Vec::new();
    for outlier in component_outliers(inspections, |component| component.firmware.as_deref()) {
        findings.push(outlier.finding(Code::FirmwareDiffers, "the firmware", String::from));
    }
    for outlier in component_outliers(inspections, |component| component.driver.as_deref()) {
        findings.push(outlier.finding(Code::DriverDiffers, "the driver", String::from));
    }
    for outlier in component_outliers(inspections, |component| component.qos.as_ref()) {
        findings.push(outlier.finding(Code::QosMismatch, "the QoS setting", |setup| setup.to_string()));
    }
    for outlier in component_outliers(inspections, |component| component.link_mbps) {
        let rate = |mbps| format!("{} Gb/s", mbps as f64 / 1000.0);
        findings.extend(outlier.finding_if_lower(Code::LinkRateLow, "the link's rate", rate));
    }
    for outlier in component_outliers(inspections, |component| component.bar_bytes) {
        findings.extend(outlier.finding_if_lower(
            Code::GpuBarSmall,
            "the GPU's PCIe memory window (BAR)",
            bytes,
        ));
    }
    findings.extend(library_differences(inspections));
    findings
}

/// One node's value of something that the nodes should agree on.
struct Reading<'a, T> {
    node: &'a str,
    value: T,
    /// A library belongs to no component.
    component: Option<&'a Component>,
}

/// A reading that differs from the most common one.
struct Outlier<'a, T> {
    reading: Reading<'a, T>,
    usual_value: T,
    /// The nodes that have the usual value, in words.
    usual_nodes: String,
    /// Only a majority for the usual value shows which of the nodes are wrong.
    is_minority: bool,
}

fn outliers<T: Ord + Copy>(readings: Vec<Reading<'_, T>>) -> Vec<Outlier<'_, T>> {
    let Some(usual_value) = commonest(readings.iter().map(|reading| reading.value)) else {
        return Vec::new();
    };
    let (usual, unusual): (Vec<_>, Vec<_>) =
        readings.into_iter().partition(|reading| reading.value == usual_value);
    if unusual.is_empty() {
        return Vec::new();
    }
    let mut usual_nodes = host_list(usual.iter().map(|reading| reading.node));
    if usual_nodes.len() > MAX_HOST_LIST_CHARS {
        usual_nodes = format!("{} other nodes", usual.len());
    }
    let is_minority = unusual.len() < usual.len();
    unusual
        .into_iter()
        .map(|reading| Outlier { reading, usual_value, usual_nodes: usual_nodes.clone(), is_minority })
        .collect()
}

/// Compares each node's first component of a model with the other nodes' first, and so on. Virtual machines
/// and replaced boards change PCI addresses, but keep this order.
fn component_outliers<'a, T: Ord + Copy>(
    inspections: &'a Inspections,
    value_of: impl Fn(&'a Component) -> Option<T>,
) -> impl Iterator<Item = Outlier<'a, T>> {
    let mut comparable: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (node, inspection) in inspections {
        for (index, component) in inspection.components.iter().enumerate() {
            let Some(value) = value_of(component) else { continue };
            let earlier = &inspection.components[..index];
            let position = earlier.iter().filter(|other| other.model == component.model).count();
            let key = (component.model, component.port.is_some(), position);
            comparable.entry(key).or_default().push(Reading { node, value, component: Some(component) });
        }
    }
    comparable.into_values().flat_map(outliers)
}

impl<T: Ord + Copy> Outlier<'_, T> {
    fn finding(&self, code: Code, subject: &str, show: impl Fn(T) -> String) -> Finding {
        let own = show(self.reading.value);
        let usual = show(self.usual_value);
        let message = format!("{subject} is {own}, and {usual} on {}", self.usual_nodes);
        let owner = if self.is_minority { Owner::Node } else { Owner::Unknown };
        let finding = Finding::new(code, Severity::Warn, owner, message).on_node(self.reading.node);
        match self.reading.component {
            Some(Component { port: Some(port), .. }) => at_port(port, finding),
            Some(gpu) => Finding { gpu: gpu.pci.as_deref().map(printable), ..finding },
            None => finding,
        }
    }

    /// A higher value is no fault, and a lower one is the node's fault even without a majority.
    fn finding_if_lower(&self, code: Code, subject: &str, show: impl Fn(T) -> String) -> Option<Finding> {
        let is_lower = self.reading.value < self.usual_value;
        is_lower.then(|| Finding { owner: Owner::Node, ..self.finding(code, subject, show) })
    }
}

/// The copies of one library on all nodes. They are compared by build, since one build may have several paths.
#[derive(Default)]
struct LibraryCopies<'a> {
    builds: Vec<Reading<'a, &'a str>>,
    path_by_build: BTreeMap<&'a str, &'a str>,
}

fn library_differences(inspections: &Inspections) -> Vec<Finding> {
    let mut libraries: BTreeMap<&str, LibraryCopies<'_>> = BTreeMap::new();
    for (node, inspection) in inspections {
        for (name, file) in inspection.diagnosis.libraries.iter().filter(|(_, file)| !file.build.is_empty()) {
            let copies = libraries.entry(name).or_default();
            copies.builds.push(Reading { node, value: &file.build, component: None });
            copies.path_by_build.insert(&file.build, &file.path);
        }
    }
    let mut findings = Vec::new();
    for (name, LibraryCopies { builds, path_by_build }) in libraries {
        let show = |build: &str| format!("{} (build {build})", path_by_build[build]);
        for outlier in outliers(builds) {
            findings
                .push(Finding { owner: Owner::Job, ..outlier.finding(Code::LibrariesDiffer, name, show) });
        }
    }
    findings
}
