//! What each node's inspection and doctor add to a step's report.

mod compare;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{NodeReport, Report, fold};
use crate::doctor::Diagnosis;
use crate::inspect::InspectInput;
use crate::inspect::facts::Card;
use crate::model::drain::{ConfirmedFault, DrainOutcome};
use crate::model::fabric::PortId;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::topology::capacity::nominal_rate;
use crate::warden::confirm::inspection::{fault_to_annotate, label};
use crate::wording::printable;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeInspection {
    /// Warnings and clues about the node.
    findings: Vec<Finding>,
    parts: Vec<Component>,
    diagnosis: Diagnosis,
    pub is_complete: bool,
    /// What its warden did about the first warning.
    pub drain_outcome: Option<DrainOutcome>,
}

/// A rail or a GPU, by all that like nodes should agree on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Component {
    /// `None` for a GPU.
    port: Option<PortId>,
    pci: Option<String>,
    model: u32,
    firmware: Option<String>,
    driver: Option<String>,
    megabits: Option<u64>,
    qos: Option<String>,
    bar_bytes: Option<u64>,
}

impl Component {
    fn of(card: &Card, pci: Option<&String>, model: u32) -> Self {
        let driver = card.driver.as_ref();
        let driver =
            driver.map(|it| format!("{} {}", it.name, it.version.as_deref().unwrap_or("of the kernel")));
        Self {
            pci: pci.cloned(),
            model,
            firmware: card.firmware.clone(),
            driver,
            bar_bytes: card.bar_bytes,
            ..Self::default()
        }
    }
}

impl NodeInspection {
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
    pub fn of(node: &InspectInput<'_>, mut diagnosis: Diagnosis) -> Self {
        let rails = node.rails().map(|rail| Component {
            port: Some(rail.nic.id.clone()),
            megabits: nominal_rate(rail.nic).map(|gbps| (gbps * 1000.0) as u64),
            qos: rail.facts.qos.summary(),
            ..Component::of(
                &rail.facts.card,
                rail.nic.function.as_ref().map(|it| &it.address),
                rail.nic.model(),
            )
        });
        let gpus = node.layout.gpus.iter().zip(&node.readings.gpus);
        let gpus = gpus.map(|(gpu, card)| Component::of(card, Some(&gpu.pci), gpu.model));
        let mut findings = node.findings();
        // The traffic test says these with better evidence.
        findings.retain(|it| {
            !matches!(it.code, Code::MtuMismatch | Code::NoSharedPartition | Code::DeviceUnusable)
        });
        diagnosis.remarks.clear();
        let is_complete = node.readings.is_complete;
        Self { findings, parts: rails.chain(gpus).collect(), diagnosis, is_complete, drain_outcome: None }
    }

    pub fn fault_to_annotate(&self) -> Option<ConfirmedFault> {
        fault_to_annotate(&self.findings, 0)
    }
}

/// Call it once the traffic's findings are settled. It folds them. `silence` is the site's list of codes.
pub fn add_to(report: &mut Report, checkups: &BTreeMap<String, NodeInspection>, silence: &[Code]) {
    let (mut found, mut clues) = (Vec::new(), Vec::new());
    for (node, checkup) in checkups {
        let (mut own, hints): (Vec<_>, _) = checkup
            .findings
            .iter()
            .map(|it| it.clone().on(node))
            .partition(|it| it.severity != Severity::Info);
        if let Some((finding, ruling)) =
            own.iter_mut().find(|it| label(it).is_some()).zip(checkup.drain_outcome.as_ref())
        {
            report.record(node, finding, ruling);
        }
        let gap = Finding::new(
            Code::NotInspected,
            Severity::Info,
            Owner::Unknown,
            "a node was not inspected in time",
        );
        let rest = checkup.diagnosis.findings.iter().cloned().chain((!checkup.is_complete).then_some(gap));
        found.extend(own.into_iter().chain(rest.map(|it| it.on(node))));
        clues.extend::<Vec<_>>(hints);
    }
    take_as_the_sites(&mut found, checkups.len());
    let said: BTreeSet<_> = found.iter().map(subject).collect();
    found.extend(compare::odd_ones(checkups).into_iter().filter(|it| !said.contains(&subject(it))));

    let nodes: BTreeMap<_, _> = report.nodes.iter().map(|node| (node.name.as_str(), node)).collect();
    found.retain_mut(|finding| place(finding, &nodes) && !finding.is_silenced(silence));
    explain(&mut report.findings, &found, &clues);
    let said: BTreeSet<_> =
        report.findings.iter().flat_map(|it| [subject(it), (it.code, it.node.clone(), None)]).collect();
    found.retain(|it| it.severity == Severity::Fail || !said.contains(&subject(it)));
    report.fold();
    report.add(fold::identical(found));
    for node in &mut report.nodes {
        checkups.get(&node.name).into_iter().for_each(|checkup| log_firmware(node, &checkup.parts));
    }
}

fn subject(finding: &Finding) -> (Code, Option<String>, Option<String>) {
    (finding.code, finding.node.clone(), finding.device.clone())
}

fn take_as_the_sites(findings: &mut [Finding], nodes: usize) {
    let mut sufferers: BTreeMap<Code, BTreeSet<Option<String>>> = BTreeMap::new();
    for finding in findings.iter().filter(|it| it.owner == Owner::Node) {
        sufferers.entry(finding.code).or_default().insert(finding.node.clone());
    }
    let is_common = |code| sufferers.get(&code).is_some_and(|it| it.len() > 1 && it.len() * 2 > nodes);
    findings
        .iter_mut()
        .filter(|it| it.owner == Owner::Node && is_common(it.code))
        .for_each(|it| it.owner = Owner::Site);
}

/// Gives it its rail's number, and says whether it still stands.
fn place(finding: &mut Finding, nodes: &BTreeMap<&str, &NodeReport>) -> bool {
    let node = finding.node.as_deref().and_then(|name| nodes.get(name));
    let mut rails = node.into_iter().flat_map(|node| &node.rails);
    // A step without GPUs has no use for word of them.
    if finding.gpu.is_some() && finding.done.is_none() && rails.clone().all(|rail| rail.gpu.pci.is_none()) {
        return false;
    }
    let Some(rail) =
        rails.find(|it| (Some(&it.device), Some(it.port)) == (finding.device.as_ref(), finding.port))
    else {
        return true;
    };
    // A failure with a rail could be degraded around, and the job's settings cannot.
    finding.rail = Some(rail.rail).filter(|_| finding.severity != Severity::Fail);
    // Traffic has passed, so there is a provider somewhere.
    !(finding.code == Code::ProviderMissing && rail.passes())
}

/// What can cause what the traffic has shown, the likeliest first.
fn causes(effect: Code) -> &'static [Code] {
    use Code::*;
    match effect {
        GpudirectFailed | GpuPayloadCorrupt | GpudirectPathBroken => {
            &[AcsRedirect, IommuTranslating, PcieErrors, FirmwareOld]
        }
        GpudirectUnavailable => &[GpudirectUnavailable, GpuBarSmall],
        PayloadCorrupt => &[PcieErrors, IommuTranslating, FirmwareOld],
        RailSlow | BandwidthBelowFloor | LatencyAboveLimit => {
            &[LinkRateLow, PcieDegraded, BondDegraded, AcsRedirect, IommuTranslating, PortErrors, QosMismatch]
        }
        RailLossy | RailUnstable => &[PortErrors, PortFlapping, QosMismatch, CongestionControlOff, RailLossy],
        RailUnreachable | PortDown => &[PortFlapping, PcieErrors, PortErrors, RailUnreachable],
        PortMissing | NoRdmaDevice => &[DriverMissing],
        NotChecked => &[DriverMissing, ProviderMissing],
        _ => &[],
    }
}

fn explain(effects: &mut [Finding], warnings: &[Finding], clues: &[Finding]) {
    let mut by_node: BTreeMap<_, Vec<_>> = BTreeMap::new();
    warnings.iter().chain(clues).for_each(|it| by_node.entry(&it.node).or_default().push(it));
    for effect in effects.iter_mut().filter(|it| it.node.is_some() && it.owner != Owner::Job) {
        let is_there = |cause: &&&Finding| match (&cause.gpu, &effect.gpu) {
            (Some(_), gpu) => cause.gpu == *gpu,
            _ => cause.device.is_none() || cause.port_id() == effect.port_id(),
        };
        let near = || by_node.get(&effect.node).into_iter().flatten().filter(is_there);
        let why = causes(effect.code).iter().flat_map(|&code| near().filter(move |it| it.code == code));
        effect.why = why.take(2).map(|cause| cause.message.clone()).reduce(|a, b| format!("{a}; {b}"));
    }
}

fn log_firmware(node: &mut NodeReport, parts: &[Component]) {
    let firmware = |part: Option<&Component>| part?.firmware.as_deref().map(printable);
    for rail in &mut node.rails {
        let id = rail.id();
        rail.firmware = firmware(parts.iter().find(|part| part.port.as_ref() == Some(&id)));
        for gpu in [&mut rail.gpu].into_iter().chain(&mut rail.other_gpus) {
            gpu.firmware = firmware(parts.iter().find(|part| part.port.is_none() && part.pci == gpu.pci));
        }
    }
}
