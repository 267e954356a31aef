//! A fault that a warden has confirmed, and what became of it.

use fabric_check_contract::fault_label::FaultLabel;
use serde::{Deserialize, Serialize};

use super::fabric::PortId;
use super::finding::FaultKind;

/// A fault that this warden has seen for itself.
#[derive(Debug, PartialEq)]
pub struct ConfirmedFault {
    pub key: FaultKey,
    pub label: FaultLabel,
    pub port: Option<PortId>,
    pub evidence: String,
    /// Why it may not be the node's fault. Any doubt forbids a drain.
    pub blocker: Option<&'static str>,
}

/// What a ruling is about, on the warden's own node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultKey {
    pub rail: u8,
    pub gpu: Option<String>,
    pub kind: FaultKind,
}

impl FaultKey {
    pub fn rail(rail: u8) -> Self {
        Self { rail, gpu: None, kind: FaultKind::Failure }
    }
}

/// A warden's word on one referral.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DrainOutcome {
    Drained,
    AlreadyDrained,
    Annotated(String),
    /// Confirmed, and left alone.
    NotDrained(String),
    NotReproduced,
    Unconfirmed(String),
}
