//! A finding: one thing that is wrong, or that could not be checked.

use std::fmt::Display;

pub use fabric_check_contract::code::{Code, Owner, Severity};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::cable::{Cable, PortCable, PortIdentity};
use super::fabric::PortId;
use crate::wording::printable;

/// The kind of fault that a warden is asked to confirm. The history file stores these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    Failure,
    Speed,
    Errors,
    Loss,
    Mtu,
    SharedSubnet,
    /// The node's inspection found the fault, with no traffic.
    Setting,
}

/// What became of a node after the retest, a second test that runs outside the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NodeOutcome {
    /// The node was drained for this finding.
    Drained,
    /// fabric-check had already drained the node.
    AlreadyDrained,
    /// The fault was written in the node's Slurm comment, and the node was not drained.
    Annotated,
    /// The retest confirmed the fault, and the node was left as it was.
    NotDrained,
    /// The retest did not show the fault.
    NotReproduced,
    /// The retest could not run, or proved nothing.
    Unconfirmed,
}

/// One thing that is wrong, or that could not be checked. Fields that do not apply are null.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The stable name of this kind of finding. `fabric-check explain CODE` describes it.
    #[schemars(schema_with = "names_of::<Code>")]
    pub code: Code,
    /// `fail` fails the check, `warn` is a warning, and `info` is a note that does not affect the verdict.
    #[schemars(schema_with = "names_of::<Severity>")]
    pub severity: Severity,
    /// Where the fault lies: in the node, the job, the fabric or the site's settings.
    #[schemars(schema_with = "names_of::<Owner>")]
    pub owner: Owner,
    /// The name of the node, if the finding is about one node.
    pub node: Option<String>,
    /// A Slurm host list, in place of `node`, if several nodes share the finding.
    pub nodes: Option<String>,
    /// The number of the rail.
    pub rail: Option<usize>,
    /// The name of the RDMA device, such as `mlx5_0`.
    pub device: Option<String>,
    /// The number of the port on that device.
    pub port: Option<u8>,
    /// The PCI address of the GPU, if the finding is about a GPU or its memory.
    pub gpu: Option<String>,
    /// What was found, in words.
    pub message: String,
    /// What to do about it, in words.
    pub remedy: String,
    /// The likely cause according to the node's inspection, in words.
    pub why: Option<String>,
    /// What was done to the node, or why nothing was done, in words.
    pub done: Option<String>,
    // Version 0.1.0 does not write the fields below, so its reports need them to be optional. They are
    // always written, since findings also travel as postcard, which cannot skip a field.
    /// What `done` says, as a value for scripts. It is null if the nodes in `nodes` differ in this.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub node_outcome: Option<NodeOutcome>,
    /// Whether this finding is also given as the cause of another, in that finding's `why`.
    #[serde(default)]
    #[schemars(skip_serializing_if = "std::ops::Not::not")]
    pub is_cause: bool,
    /// The port's interface and addresses, if the finding is about the link of one port of one node.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Box<PortIdentity>>,
    /// The cable that was last seen in that port.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub cable: Option<Box<Cable>>,
}

/// The schema of an enum from the contract crate, which the plugin links and which therefore lacks schemars.
fn names_of<T: VariantArray + Display>(_: &mut SchemaGenerator) -> Schema {
    let names: Vec<_> = T::VARIANTS.iter().map(T::to_string).collect();
    json_schema!({"type": "string", "enum": names})
}

impl Finding {
    pub fn new(code: Code, severity: Severity, owner: Owner, message: impl AsRef<str>) -> Self {
        Self {
            code,
            severity,
            owner,
            node: None,
            nodes: None,
            rail: None,
            device: None,
            port: None,
            gpu: None,
            message: printable(message.as_ref()),
            remedy: code.remedy().into(),
            why: None,
            done: None,
            node_outcome: None,
            is_cause: false,
            identity: None,
            cable: None,
        }
    }

    /// Makes the finding for a code that says that something could not be checked.
    pub fn unchecked(code: Code, message: impl AsRef<str>) -> Self {
        let owner = if code == Code::BadConfiguration { Owner::Site } else { Owner::Unknown };
        Self::new(code, Severity::Warn, owner, message)
    }

    pub fn on_node(self, node: &str) -> Self {
        Self { node: Some(printable(node)), ..self }
    }

    pub fn fault_kind(&self) -> FaultKind {
        match self.code {
            Code::RailSlow | Code::BandwidthBelowFloor | Code::LatencyAboveLimit | Code::SpeedUnknown => {
                FaultKind::Speed
            }
            Code::PortErrors => FaultKind::Errors,
            Code::RailLossy if self.severity != Severity::Fail => FaultKind::Loss,
            Code::MtuMismatch => FaultKind::Mtu,
            Code::SharedSubnet => FaultKind::SharedSubnet,
            _ => FaultKind::Failure,
        }
    }

    /// Whether the cause could be the port's cable, or the switch port at its other end.
    pub fn is_about_a_link(&self) -> bool {
        use Code::*;
        let codes = [
            RailUnreachable,
            PayloadCorrupt,
            PathMtu,
            RailLossy,
            NoSharedPartition,
            RailUnstable,
            PortDown,
            PortInactive,
            PortFlapping,
            PortErrors,
            RailSlow,
            BandwidthBelowFloor,
            LatencyAboveLimit,
            RailCrossed,
            LinkRateLow,
            BondDegraded,
        ];
        self.gpu.is_none() && codes.contains(&self.code)
    }

    /// `port` is the finding's own. A finding about anything but its link stays as it is.
    pub fn add_cable(&mut self, port: &PortCable) {
        if self.is_about_a_link() {
            self.identity = port.identity.as_ref().and_then(PortIdentity::cleaned).map(Box::new);
            self.cable = port.cable.as_ref().map(|cable| cable.cleaned().into());
        }
    }

    /// The message, preceded by the name of the port if the finding has one.
    pub fn message_with_port(&self) -> String {
        self.port_id().map_or_else(|| self.message.clone(), |port| format!("{port}: {}", self.message))
    }

    pub fn port_id(&self) -> Option<PortId> {
        Some(PortId { device: self.device.clone()?, number: self.port? })
    }

    /// The node or the host list that the finding is about.
    pub fn hosts(&self) -> Option<&str> {
        self.node.as_deref().or(self.nodes.as_deref())
    }

    pub fn with_remedy(self, remedy: &str) -> Self {
        Self { remedy: printable(remedy), ..self }
    }

    /// A site can silence warnings and notes, but never a failure.
    pub fn is_silenced(&self, silenced_codes: &[Code]) -> bool {
        self.severity != Severity::Fail && silenced_codes.contains(&self.code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_never_silenced() {
        let silenced = |severity| {
            Finding::new(Code::RailLossy, severity, Owner::Fabric, "").is_silenced(&[Code::RailLossy])
        };
        assert_eq!([Severity::Info, Severity::Warn, Severity::Fail].map(silenced), [true, true, false]);
    }
}
