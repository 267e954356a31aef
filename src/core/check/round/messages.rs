//! What the nodes tell each other in a round.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::link_test::ConnectionId;
use super::maps::ByWorker;
use crate::model::error_counters::ErrorCounters;
use crate::model::gpu::GpuAccess;
use crate::model::operation::{ByOperation, OperationOutcome};
use crate::model::outcome::TestError;
use crate::model::port::Port;
use crate::model::port_ref::WorkerId;
use crate::transport::address::PortAddress;

/// What a partner needs to connect to one end of a link. All ends are alike, so a worker can make them before it
/// knows its partners.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionInfo {
    #[serde(with = "super::qp_numbers")]
    pub qp_nums: Vec<u32>,
    pub remote_addr: u64,
    pub rkey: u64,
    /// The payload's pattern and the first packet sequence number both derive from this.
    pub seed: u64,
    /// The NIC has atomics, and the memory has atomic access.
    pub takes_atomics: bool,
}

/// What a worker found as it opened its port, or its GPU.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Opened {
    Port(Port),
    Gpu(GpuAccess),
}

/// The connections that one worker has ready for a round.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub opened: Opened,
    pub address: Option<PortAddress>,
    pub connections: Vec<ConnectionInfo>,
}

impl Offer {
    pub fn without_connections(opened: Opened) -> Self {
        Self { opened, address: None, connections: Vec::new() }
    }
}

/// The offers of one node's workers.
pub type Offers = BTreeMap<WorkerId, Offer>;

pub fn ports_offered(offers: &Offers) -> Vec<Port> {
    let port = |offer: &Offer| match &offer.opened {
        Opened::Port(port) => Some(port.clone()),
        Opened::Gpu(_) => None,
    };
    offers.values().filter_map(port).collect()
}

/// Why a worker gave no result. None of these says anything about its link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum WorkerLost {
    #[error("the test process could not start: {0}")]
    NotStarted(String),
    /// The text is the process's exit status.
    #[error("the test process died ({0})")]
    Died(String),
    #[error("the test process hung")]
    Hung,
}

/// One node's results for one phase of a round: for each worker, a result for each of its connections.
pub type WorkerResults<T> = ByWorker<Result<Vec<T>, WorkerLost>>;

/// The state of one end of a link, and of the payload that it received. It is read after every node has heard the
/// results of the transfers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verification {
    pub port_active: bool,
    /// The port has had no link drop, new address or new subnet manager since the connection was made.
    pub steady: bool,
    /// The queue pairs were still able to answer.
    pub responsive: bool,
    /// Whether the receive buffer holds the partner's pattern; `None` if it could not be read.
    pub payload_intact: Option<bool>,
    /// These count the connection's own work requests. A port's first connection in host memory adds the port's
    /// counters.
    pub error_counters: Option<Box<ErrorCounters>>,
    /// The bytes that have crossed the port, in a round that measures one link at a time.
    pub port_bytes: Option<u64>,
    /// A sender gives how its operations ended, and a receiver what has arrived. It is `None` in a round that tries none.
    pub operations: Option<Box<ByOperation<OperationOutcome>>>,
}

pub fn connection_info(
    offers: &[Offers],
    (end, index): ConnectionId,
) -> Option<(&PortAddress, &ConnectionInfo)> {
    let offer = offers.get(end.port_ref.node)?.get(&end.worker_id())?;
    Some((offer.address.as_ref()?, offer.connections.get(index)?))
}

pub fn worker_result<T>(all: &[WorkerResults<T>], (end, index): ConnectionId) -> Result<&T, TestError> {
    match all.get(end.port_ref.node).and_then(|results| results.get(end.worker_id())) {
        Some(Err(lost)) => Err(TestError::Untested(lost.to_string())),
        Some(Ok(results)) if index < results.len() => Ok(&results[index]),
        _ => Err(TestError::Untested("a port was not ready".into())),
    }
}
