//! What the probes ask the wardens to look at. Wardens trust none of it, and act on what they see themselves.

use std::collections::BTreeSet;

use crate::model::drain::FaultKey;
use crate::model::finding::FaultKind;
use crate::model::node::Node;
use crate::model::port_ref::{PortMemory, PortRef};

/// The most nodes of one check that are asked about their own ports. Each may call the controller.
pub const MAX_LOCAL_NODES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct ConfirmRequest {
    pub rail: u8,
    pub suspect: PortMemory,
    pub fault_kind: FaultKind,
    pub method: ConfirmMethod,
    pub may_drain: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConfirmMethod {
    /// The node can see it alone, on the port.
    LinkState,
    /// The node can see alone that it has too few ports.
    RailCount,
    /// It takes traffic with these partners; with none, by loopback.
    Traffic(Vec<PortRef>),
    /// It takes traffic with this partner's host memory. GPUDirect works for the witnesses.
    Gpu { partner: PortRef, witnesses: Vec<PortMemory> },
    /// It takes measurements with these partners, as the sender or as the receiver.
    Speed { sends: bool, partners: Vec<PortMemory> },
}

impl ConfirmRequest {
    pub fn is_local(&self) -> bool {
        matches!(self.method, ConfirmMethod::LinkState | ConfirmMethod::RailCount)
    }

    pub fn fault_key(&self, nodes: &[Node]) -> FaultKey {
        let gpu = self.suspect.pair(nodes).map(|lane| lane.gpu.clone());
        FaultKey { rail: self.rail, gpu, kind: self.fault_kind }
    }
}

/// Keeps the local referrals of a few nodes, those that may drain first. The docket bounds the others.
pub fn limit_local_requests(referrals: &mut Vec<ConfirmRequest>) {
    let mut local: Vec<_> = referrals.iter().filter(|it| it.is_local()).collect();
    local.sort_by_key(|it| !it.may_drain);
    let mut asked = BTreeSet::new();
    for referral in local {
        if asked.len() < MAX_LOCAL_NODES {
            asked.insert(referral.suspect.port_ref.node);
        }
    }
    referrals.retain(|it| !it.is_local() || asked.contains(&it.suspect.port_ref.node));
}
