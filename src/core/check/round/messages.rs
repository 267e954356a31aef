//! What the nodes tell each other in a round.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::link_test::ConnectionId;
use super::maps::ByWorker;
use crate::model::error_counters::ErrorCounters;
use crate::model::gpu::GpuAccess;
use crate::model::outcome::TestError;
use crate::model::port::Port;
use crate::model::port_ref::WorkerId;
use crate::transport::address::PortAddress;

/// The handles of one end of a link. Ends are alike, so they can be made before partners are known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConnectionInfo {
    pub queue_pairs: Vec<u32>,
    pub buffer: u64,
    pub key: u64,
    /// Gives the end's pattern and its first packet number.
    pub seed: u64,
}

/// What a worker found as it opened its station.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Opened {
    Port(Port),
    Gpu(GpuAccess),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub opened: Opened,
    pub address: Option<PortAddress>,
    pub connections: Vec<ConnectionInfo>,
}

impl Offer {
    pub fn without_connections(found: Opened) -> Self {
        Self { opened: found, address: None, connections: Vec::new() }
    }
}

pub type Offers = BTreeMap<WorkerId, Offer>;

pub fn ports_offered(offers: &Offers) -> Vec<Port> {
    let port = |offer: &Offer| match &offer.opened {
        Opened::Port(port) => Some(port.clone()),
        Opened::Gpu(_) => None,
    };
    offers.values().filter_map(port).collect()
}

/// A node's word on each end of each station, or on why the station's worker gave none.
pub type WorkerResults<T> = ByWorker<Result<Vec<T>, String>>;

/// An end's word after it has heard the results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attestation {
    pub port_active: bool,
    /// No event has told of a drop of the link, a new address or a new subnet manager since it was made.
    pub steady: bool,
    /// Its queue pairs were still able to answer.
    pub listening: bool,
    /// Its inbox holds the partner's pattern; `None` if it could not be read.
    pub verified: Option<bool>,
    /// The end's own requests; a port's first end in host memory also gives the port's counters.
    pub error_counters: Option<Box<ErrorCounters>>,
    /// The bytes that have crossed its port, in a round that measures alone.
    pub port_bytes: Option<u64>,
}

pub fn connection_info(
    offers: &[Offers],
    (place, end): ConnectionId,
) -> Option<(&PortAddress, &ConnectionInfo)> {
    let offer = offers.get(place.port_ref.node)?.get(&place.worker_id())?;
    Some((offer.address.as_ref()?, offer.connections.get(end)?))
}

pub fn worker_result<T>(all: &[WorkerResults<T>], (place, end): ConnectionId) -> Result<&T, TestError> {
    match all.get(place.port_ref.node).and_then(|answers| answers.get(place.worker_id())) {
        Some(Err(lost)) => Err(TestError::Untested(lost.clone())),
        Some(Ok(ends)) if end < ends.len() => Ok(&ends[end]),
        _ => Err(TestError::Untested("a port was not ready".into())),
    }
}
