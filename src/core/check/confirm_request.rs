//! What the probes ask the wardens to confirm. A request is only a hint, since the job's user could forge
//! it: wardens act on nothing but what they see themselves.

use std::collections::BTreeSet;

use crate::model::drain::FaultKey;
use crate::model::finding::FaultKind;
use crate::model::node::Node;
use crate::model::port_ref::{PortMemory, PortRef};

/// The most nodes of one check that get a local request. The limit protects slurmctld, which each may call.
pub const MAX_LOCAL_NODES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct ConfirmRequest {
    /// The rail's number as users see it.
    pub rail: u8,
    pub suspect: PortMemory,
    pub fault_kind: FaultKind,
    pub method: ConfirmMethod,
    /// If this is false, a confirmed fault only becomes a comment on the node.
    pub may_drain: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ConfirmMethod {
    /// The node's warden reads the port's state.
    LinkState,
    /// The node's warden counts its rails.
    RailCount,
    /// The wardens send traffic between the suspect and these partners, or by loopback if there is none.
    Traffic(Vec<PortRef>),
    /// The wardens test the GPU against this partner's host memory. GPUDirect works on the witnesses.
    Gpu { partner: PortRef, witnesses: Vec<PortMemory> },
    /// The wardens measure the suspect with these partners, as the sender or as the receiver.
    Speed { sends: bool, partners: Vec<PortMemory> },
}

impl ConfirmRequest {
    /// Whether the suspect's warden can confirm the fault with no other node.
    pub fn is_local(&self) -> bool {
        matches!(self.method, ConfirmMethod::LinkState | ConfirmMethod::RailCount)
    }

    pub fn fault_key(&self, nodes: &[Node]) -> FaultKey {
        let gpu = self.suspect.pair(nodes).map(|pair| pair.gpu.clone());
        FaultKey { rail: self.rail, gpu, kind: self.fault_kind }
    }
}

/// Keeps the local requests of at most [`MAX_LOCAL_NODES`] nodes, and prefers those that may drain.
/// The wardens' own plan limits the requests that need traffic.
pub fn limit_local_requests(requests: &mut Vec<ConfirmRequest>) {
    let mut local: Vec<_> = requests.iter().filter(|request| request.is_local()).collect();
    local.sort_by_key(|request| !request.may_drain);
    let mut kept_nodes = BTreeSet::new();
    for request in local {
        if kept_nodes.len() < MAX_LOCAL_NODES {
            kept_nodes.insert(request.suspect.port_ref.node);
        }
    }
    requests.retain(|request| !request.is_local() || kept_nodes.contains(&request.suspect.port_ref.node));
}
