//! One round of testing: what the nodes tell each other, and what that proves about each link.
//!
//! A round takes four all-gathers: offers, ready, sent and checked. Links that must not run side by side
//! are put in waves, each with a "sent" of its own. Probes and wardens run the same round.

pub mod by_place;
pub mod meeting;
pub mod parcel;
pub mod strain;
pub mod transcript;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use self::by_place::{ByPortMemory, ByWorker};
use self::strain::ErrorCounters;
use super::node::gpu::GpuAccess;
use super::node::place::{PortMemory, PortRef, WorkerId};
use super::node::port::Port;
use super::transport::PortAddress;

/// The most link ends that a port holds while a failure is retried.
pub const MAX_CONNECTIONS: usize = 8;

/// `from` writes to `to` and reads from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link<T = PortRef> {
    pub from: T,
    pub to: T,
}

impl<T: Copy + PartialEq> Link<T> {
    pub fn partner_of(self, end: T) -> T {
        if self.from == end { self.to } else { self.from }
    }

    pub fn touches(self, end: T) -> bool {
        self.from == end || self.to == end
    }

    /// A loopback has one.
    pub fn distinct_ends(self) -> impl Iterator<Item = T> {
        [self.from, self.to].into_iter().take(1 + usize::from(self.from != self.to))
    }

    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }
}

impl Link {
    pub fn in_host_memory(self) -> Link<PortMemory> {
        Link { from: self.from.host(), to: self.to.host() }
    }
}

impl Link<PortMemory> {
    pub fn port_refs(self) -> Link {
        Link { from: self.from.port_ref, to: self.to.port_ref }
    }

    pub fn is_host(self) -> bool {
        self.from.is_host() && self.to.is_host()
    }
}

/// Each member sends to the one `stride` after it.
pub fn ring<T: Copy>(members: &[T], stride: usize) -> impl Iterator<Item = Link<T>> {
    let link = move |(index, &from)| Link { from, to: members[(index + stride) % members.len()] };
    members.iter().enumerate().map(link)
}

/// What follows a link's verified transfer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sampling {
    None,
    /// A short sample of the bandwidth, while other links run.
    Concurrent,
    /// A longer one, with nothing else running on either node.
    Alone,
}

/// A link to test in a round.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinkTest {
    pub link: Link<PortMemory>,
    pub sampling: Sampling,
    /// Whether to measure the latency, which takes host memory at both ends.
    pub ping: bool,
    pub wave: usize,
}

impl LinkTest {
    pub fn new(link: Link<PortMemory>, effort: Sampling) -> Self {
        Self { link, sampling: effort, ping: false, wave: 0 }
    }
}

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

/// A failure that the NIC reported, that the payload showed, or a silence through which both ends kept
/// polling. A deadline of our own is never one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Fault {
    Corrupt,
    NoAnswer,
    NoRoute,
    /// Any other completion status.
    Rejected(u32),
    /// A completion with this errno, from libfabric.
    Errored(i32),
    NoPartition,
    LargeLost,
    UnderLoad,
}

impl Fault {
    /// Whether a broken node is the likely cause when one port shows this with every partner.
    /// The others point at a switch, the subnet manager or other people's traffic.
    pub fn points_at_node(self) -> bool {
        !matches!(self, Self::NoPartition | Self::LargeLost | Self::UnderLoad)
    }

    /// Short enough to follow `FC:rail12 ` within the 20 characters that `sinfo -R` shows.
    pub fn label(self) -> &'static str {
        match self {
            Self::Corrupt => "corrupts",
            Self::NoAnswer | Self::NoRoute | Self::Rejected(_) | Self::Errored(_) => "dead",
            Self::NoPartition => "no P_Key",
            Self::LargeLost => "path MTU",
            Self::UnderLoad => "lossy",
        }
    }

    pub fn describe(self) -> String {
        match self {
            Self::Corrupt => "data arrives changed".into(),
            Self::NoAnswer => "the port is ACTIVE but RDMA gets no answer".into(),
            Self::NoRoute => "the port is ACTIVE but addresses do not resolve".into(),
            Self::Rejected(status) => format!("RDMA ends with completion status {status}"),
            Self::Errored(errno) => format!("RDMA ends with {}", std::io::Error::from_raw_os_error(errno)),
            Self::NoPartition => "no InfiniBand partition is shared".into(),
            Self::LargeLost => "tiny transfers pass and those larger than the MTU are lost".into(),
            Self::UnderLoad => "single transfers pass and the connection breaks under load".into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TestError {
    Failed(Fault),
    Untested(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PerfSample {
    /// Zero if no sample was asked for.
    pub gbps: f32,
    /// Half of a one-byte write's round trip, in microseconds.
    pub latency: Option<f32>,
    /// Only for a link that was measured alone.
    pub load: Option<BackgroundLoad>,
}

/// What else may have held a link back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BackgroundLoad {
    /// What the link itself moved.
    pub bytes: u64,
    /// The share of the sample for which its sender waited for a CPU.
    pub cpu_wait_share: f32,
    /// Either port carried other traffic; `None` if a port has no counter to say.
    pub other_traffic: Option<bool>,
}

pub type TestOutcome = Result<PerfSample, TestError>;

pub fn fault_of(outcome: &TestOutcome) -> Option<Fault> {
    match outcome {
        Err(TestError::Failed(fault)) => Some(*fault),
        _ => None,
    }
}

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

/// An end, as its place and its position among that place's ends.
pub type ConnectionId = (PortMemory, usize);

/// Gives each trial its two ends. Every node derives the same from the same list.
pub fn assign_connections(trials: &[LinkTest]) -> impl Iterator<Item = (&LinkTest, [ConnectionId; 2])> {
    let mut used = ByPortMemory::default();
    let mut next = move |place| {
        let count = used.get_or(place, || 0);
        *count += 1;
        (place, *count - 1)
    };
    trials.iter().map(move |trial| (trial, [next(trial.link.from), next(trial.link.to)]))
}

/// One of a node's ends in a round.
pub struct LocalConnection<'a> {
    pub test: &'a LinkTest,
    pub sends: bool,
    pub peer: ConnectionId,
}

/// Each station's duties, in the order of its ends.
pub type LocalConnections<'a> = BTreeMap<WorkerId, Vec<LocalConnection<'a>>>;

pub fn local_connections(node: Option<usize>, trials: &[LinkTest]) -> LocalConnections<'_> {
    let mut duties = LocalConnections::new();
    for (trial, [from, to]) in assign_connections(trials) {
        for (own, sends, peer) in [(from, true, to), (to, false, from)] {
            if Some(own.0.port_ref.node) == node {
                duties.entry(own.0.worker_id()).or_default().push(LocalConnection {
                    test: trial,
                    sends,
                    peer,
                });
            }
        }
    }
    duties
}

/// How many ends each station of `node` needs.
pub fn connections_needed(trials: &[LinkTest], node: usize) -> BTreeMap<WorkerId, usize> {
    let mut needed = BTreeMap::new();
    let places = trials.iter().flat_map(|trial| [trial.link.from, trial.link.to]);
    for place in places.filter(|place| place.port_ref.node == node) {
        *needed.entry(place.worker_id()).or_default() += 1;
    }
    needed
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pure::node::place::MemoryKind;

    const STATION: WorkerId = (0, MemoryKind::Host);

    #[test]
    fn a_loopback_link_takes_two_ends_of_one_port() {
        let place = PortMemory::at(0, STATION);
        let trials = [LinkTest::new(Link { from: place, to: place }, Sampling::Concurrent)];
        assert_eq!(assign_connections(&trials).collect::<Vec<_>>(), [(&trials[0], [(place, 0), (place, 1)])]);
        assert_eq!(connections_needed(&trials, 0), [(STATION, 2)].into());
    }
}
