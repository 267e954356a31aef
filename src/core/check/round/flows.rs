//! What a worker is told about the flows of the path sweep, and what it answers.
//!
//! A flow is one connected queue pair with a flow label of its own. Unlike the queue pairs of a link, flows fail
//! independently. Only a port's worker in host memory has them, and only over verbs. They are made after `Open`, and
//! outlive `Verify`, since partners may still be sending and a failed flow is tried again. The next `Open` ends them.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::model::outcome::TestError;
use crate::transport::addressing::VerbsAddress;

/// Labels from 1 to this give distinct UDP source ports. Linux replaces a label of 0 with one of its own.
pub const MAX_FLOW_LABEL: u16 = 0x3fff;
pub const ROCE_UDP_PORT: u16 = 4791;

/// The UDP source port that Linux and its drivers give a RoCE v2 queue pair with this label.
pub fn udp_source_port(label: u16) -> u16 {
    0xc000 | label
}

/// Flows are named by their index among the worker's own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FlowCommand {
    /// Makes this many flows, or as many as the NIC and the memlock limit allow. They replace any that the worker has.
    /// The answer is `Created`.
    Create(usize),
    /// Connects these flows. One that was connected before is reset first, and so keeps its number. `attempt` counts
    /// from 0, and changes the packet sequence numbers. The answer is `Outcomes`.
    Connect { peers: Vec<(usize, FlowPeer)>, attempt: u8 },
    /// On all these flows at once, writes one packet of the path's MTU to the peer, reads it back and compares it.
    /// At attempt 0, a flow fails if it stays silent. At a later one, it fails only when its NIC gives up. The answer is
    /// `Outcomes`.
    Send { indices: Vec<usize>, attempt: u8 },
    /// Says whether the port has stayed up since `Verify`. The answer is `Attested`.
    Attest,
    /// Finds the routers on the way of this flow. The answer is `Traced`.
    Trace(usize),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FlowAnswer {
    /// The error says why there is no flow at all.
    Created(Result<FlowOffer, String>),
    /// One for each flow of the command, in its order.
    Outcomes(Vec<Result<(), TestError>>),
    Attested(Attestation),
    Traced(Trace),
    /// The worker has made no flows, and so cannot carry out the command.
    NoFlows,
}

/// What partners need to connect to a worker's flows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlowOffer {
    #[serde(with = "super::qp_numbers")]
    pub qp_nums: Vec<u32>,
    pub remote_addr: u64,
    pub rkey: u32,
    /// The first packet sequence numbers derive from this.
    pub seed: u32,
}

/// The other end of one flow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlowPeer {
    pub address: VerbsAddress,
    /// The flow's index among the peer's, which also gives its place in the peer's buffer.
    pub index: usize,
    pub qp_num: u32,
    pub remote_addr: u64,
    pub rkey: u32,
    pub seed: u32,
    /// Both ends use the same label. It is 0 on InfiniBand, whose switches go by the LID.
    pub label: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attestation {
    /// The port is active, and has had no link drop, new address or new subnet manager.
    pub steady: bool,
    pub address: FlowAddress,
}

/// What switches go by when they choose a path to or from a port.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FlowAddress {
    RoceV2(IpAddr),
    /// RoCE v1 has no IP header, and no UDP port.
    RoceV1,
    Lid(u16),
}

/// The router that answered at each TTL, up to the last that did. It is empty if none did, or no trace is possible.
pub type Trace = Vec<Option<IpAddr>>;
