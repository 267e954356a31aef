//! The report's account of the path sweep: what it covered on each rail, and which flows are dead.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::nodes::Status;

/// The test of the paths between the leaf switches of one rail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RailPaths {
    /// The number of the rail.
    pub rail: usize,
    /// `fail` if a path is dead, `pass` if `coverage` holds, and otherwise `skipped`.
    pub status: Status,
    /// Why no coverage is claimed, in words, or null if it is.
    pub reason: Option<String>,
    /// How many flows carried verified data. A flow is one connected queue pair.
    pub flows_passed: usize,
    /// How many flows failed twice.
    pub flows_dead: usize,
    /// What the passed flows have covered, or null unless the status is `pass`.
    pub coverage: Option<Coverage>,
    /// The leaf switches that the dead flows have in common. A path between just two leaves has both. The list is
    /// empty if the flows share none, or if the leaves are unknown.
    pub dead_at: Vec<String>,
    /// The dead flows, or the first 64 of them.
    pub dead_flows: Vec<DeadFlow>,
}

/// How sure the sweep is that no path of a rail is dead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Coverage {
    /// How many leaf switches the flows crossed between, or null if Slurm has no topology and partners were random.
    pub leaves: Option<usize>,
    /// The fewest flows that left any one leaf. With no topology it is an estimate, for two leaves of equal size.
    pub flows_per_leaf: usize,
    /// The number of equal-cost paths out of a leaf that `confidence` assumes.
    pub paths: usize,
    /// The chance that those flows would have found one dead path among that many.
    pub confidence: f64,
    /// On InfiniBand, whether every pair of ports on different leaves was tested. The step then has no other path, so
    /// `confidence` is 1.
    pub every_pair: bool,
}

/// A flow that failed twice, between ports that work otherwise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeadFlow {
    /// The end that sent first. Either direction may be the dead one.
    pub from: FlowEnd,
    /// The other end.
    pub to: FlowEnd,
    /// The UDP source port in both directions, whose destination port is 4791. It is null except on RoCE v2.
    pub udp_source_port: Option<u16>,
}

/// One end of a dead flow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlowEnd {
    /// The name of the node.
    pub node: String,
    /// The name of the RDMA device.
    pub device: String,
    /// The number of the port on that device.
    pub port: u8,
    /// The name of the port's leaf switch, or null if it is unknown.
    pub leaf: Option<String>,
    /// The port's IP address, or null except on RoCE v2.
    pub address: Option<IpAddr>,
    /// The port's LID, or null except on InfiniBand.
    pub lid: Option<u16>,
    /// The last router that answered a trace of this flow from this end, if the trace ended sooner than that of a flow
    /// that works. Otherwise it is null.
    pub last_hop: Option<IpAddr>,
}
