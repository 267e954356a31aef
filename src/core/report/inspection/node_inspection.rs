//! What one node sends to the launcher about its hardware and the job's software.

use serde::{Deserialize, Serialize};

use crate::check::tcp::TcpAttempt;
use crate::doctor::Diagnosis;
use crate::doctor::offers::Bootstrap;
use crate::inspect::InspectInput;
use crate::inspect::facts::{Card, PfcSetup};
use crate::model::cable::{PortCable, PortCables};
use crate::model::drain::{ConfirmedFault, DrainOutcome};
use crate::model::fabric::PortId;
use crate::model::finding::{Code, Finding};
use crate::report::step_report::Verdict;
use crate::topology::capacity::nominal_rate;
use crate::warden::confirm::inspection::fault_to_annotate;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeInspection {
    /// A warning here goes into the report. A note is only a clue, which may explain a failure of the traffic.
    pub(super) findings: Vec<Finding>,
    pub(super) components: Vec<Component>,
    /// This also has the ports that are no rails by their role, such as one that has lost its link.
    pub(super) cables: Vec<(PortId, PortCable)>,
    pub(super) diagnosis: Diagnosis,
    /// Every card answered in time.
    pub is_complete: bool,
    /// What the node's warden did about [`Self::fault_to_annotate`].
    pub drain_outcome: Option<DrainOutcome>,
    /// This node's connections to its neighbours.
    pub tcp_attempts: Vec<TcpAttempt>,
}

/// A rail's NIC or a GPU, with the values that should be equal on nodes with the same hardware.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Component {
    /// A GPU has no port.
    pub port: Option<PortId>,
    pub pci: Option<String>,
    pub model: u32,
    pub firmware: Option<String>,
    pub driver: Option<String>,
    pub link_mbps: Option<u64>,
    pub qos: Option<PfcSetup>,
    pub bar_bytes: Option<u64>,
}

impl Component {
    fn of(card: &Card, pci: Option<&String>, model: u32) -> Self {
        let driver = card.driver.as_ref().map(|driver| {
            format!("{} {}", driver.name, driver.version.as_deref().unwrap_or("of the kernel"))
        });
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

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the cast saturates")]
fn to_mbps(gbps: f32) -> u64 {
    (gbps * 1000.0) as u64
}

impl NodeInspection {
    pub fn has_gpus(&self) -> bool {
        self.components.iter().any(|component| component.port.is_none())
    }

    pub fn of(node: &InspectInput<'_>, mut diagnosis: Diagnosis) -> Self {
        let mut components = Vec::new();
        for rail in node.rails() {
            let pci = rail.nic.function.as_ref().map(|function| &function.address);
            components.push(Component {
                port: Some(rail.nic.id.clone()),
                link_mbps: nominal_rate(rail.nic).map(to_mbps),
                qos: rail.facts.qos.pfc_setup(),
                ..Component::of(&rail.facts.card, pci, rail.nic.model())
            });
        }
        for (gpu, card) in node.layout.gpus.iter().zip(&node.readings.gpus) {
            components.push(Component::of(card, Some(&gpu.pci), gpu.model));
        }
        let mut findings = node.findings();
        // The traffic test reports these faults with better evidence.
        findings.retain(|finding| {
            !matches!(finding.code, Code::MtuMismatch | Code::NoSharedPartition | Code::DeviceUnusable)
        });
        diagnosis.remarks.clear();
        let ports = node.all_ports().filter(|port| port.facts.cable != PortCable::default());
        let cables = ports.map(|port| (port.nic.id.clone(), port.facts.cable.clone())).collect();
        Self {
            findings,
            components,
            cables,
            diagnosis,
            is_complete: node.readings.is_complete,
            ..Self::default()
        }
    }

    /// For a step that reuses its job's check, and so needs only the doctor.
    pub fn of_software(mut diagnosis: Diagnosis) -> Self {
        diagnosis.remarks.clear();
        Self { diagnosis, is_complete: true, ..Self::default() }
    }

    pub fn renew_cables(&mut self, cables: PortCables) {
        for (port, new) in cables {
            if new.cable.is_some() && self.cable_of(&port).is_none_or(|known| known.cable != new.cable) {
                self.cables.retain(|(other, _)| *other != port);
                self.cables.push((port, new));
            }
        }
    }

    pub(super) fn cable_of(&self, port: &PortId) -> Option<&PortCable> {
        self.cables.iter().find_map(|(id, cable)| (id == port).then_some(cable))
    }

    pub fn bootstrap(&self) -> &Bootstrap {
        &self.diagnosis.bootstrap
    }

    pub fn verdict_of_doctor(&self) -> Verdict {
        Verdict::of_all(&self.diagnosis.findings)
    }

    /// The first warning that the node's warden could write in its Slurm comment.
    pub fn fault_to_annotate(&self) -> Option<ConfirmedFault> {
        fault_to_annotate(&self.findings, 0)
    }
}
