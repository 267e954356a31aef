//! The report's account of the path sweep: what it covered on each rail, and which flows are dead.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::nodes::Status;
use crate::check::dead_path::DeadPath;
use crate::check::evidence::Evidence;
use crate::check::plan::sweep::{Effort, Members};
use crate::check::round::flow_plan::{Flow, FlowId, FlowMiss};
use crate::check::round::flows::FlowAddress;
use crate::model::port_ref::PortRef;
use crate::model::transport::Transport;
use crate::wording::printable;

const MAX_DEAD_FLOWS: usize = 64;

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
    /// The fewest flows that left any one leaf. With no topology it is an estimate, for a leaf that has four of the
    /// step's ports, or half of them in a step of under eight nodes.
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
    /// The UDP source port in both directions, whose destination port is 4791. It is null except on RoCE v2,
    /// and for Broadcom's NICs, whose firmware chooses it.
    pub udp_source_port: Option<u16>,
    /// The flow label that both ends gave their queue pairs. It is 0 on InfiniBand.
    pub flow_label: u16,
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
    /// The last router that answered a trace of this flow from this end. It is null if none did, or if the flow was
    /// not traced: only the first few on RoCE v2 are.
    pub last_hop: Option<IpAddr>,
    /// That router's distance from this end, in hops. The flow is dead in the direction of the shorter trace.
    pub hops: Option<usize>,
}

impl RailPaths {
    pub(super) fn of_every_rail(evidence: &Evidence) -> Vec<Self> {
        let rails = if evidence.nodes.len() > 1 { evidence.rails.len() } else { 0 };
        (0..rails).map(|rail| Self::of(evidence, rail)).collect()
    }

    fn of(evidence: &Evidence, rail: usize) -> Self {
        let skipped = Self {
            rail: evidence.rail_number(rail),
            status: Status::Skipped,
            reason: None,
            flows_passed: evidence.sweep.passed(rail).count(),
            flows_dead: evidence.sweep.dead_flows(rail).count(),
            coverage: None,
            dead_at: Vec::new(),
            dead_flows: Vec::new(),
        };
        if let Some(path) = DeadPath::on_rail(evidence, rail) {
            let flows = path.flows.iter().take(MAX_DEAD_FLOWS);
            return Self {
                status: Status::Fail,
                reason: Some("a path is dead".into()),
                dead_at: path.shared_leaves().unwrap_or_default(),
                dead_flows: flows.map(|&(id, flow)| DeadFlow::of(evidence, &path, id, flow)).collect(),
                ..skipped
            };
        }
        match Coverage::of(evidence, rail) {
            Ok(coverage) => Self { status: Status::Pass, coverage: Some(coverage), ..skipped },
            Err(reason) => Self { reason: Some(printable(&reason)), ..skipped },
        }
    }
}

impl Coverage {
    /// The error says why no coverage can be claimed.
    fn of(evidence: &Evidence, rail: usize) -> Result<Self, String> {
        let sweep = &evidence.sweep;
        if let Some(reason) = why_nothing_is_covered(evidence, rail) {
            return Err(reason.into());
        }
        // A port that could have taken part, and did not, still counts for its leaf.
        let ports = evidence.rails[rail].iter().copied().filter(|&port| evidence.port(port).is_usable());
        let members = Members::new(evidence, ports.collect());
        let leaf_of = |port| members.ports.binary_search(&port).ok().map(|member| members.leaves[member]);
        let mut flows_by_leaf = vec![0; members.leaf_sizes.len()];
        for [from, to] in
            sweep.passed(rail).map(|flow| [flow.from, flow.to].map(|end| leaf_of(end.port_ref())))
        {
            [from, to].into_iter().flatten().filter(|_| from != to).for_each(|leaf| flows_by_leaf[leaf] += 1);
        }
        let fewest = flows_by_leaf.iter().copied().min().unwrap_or(0);
        if fewest == 0 || members.ports.len() < 2 {
            let mut errors = evidence.rails[rail].iter().filter_map(|&port| {
                let why = sweep.results.errors.get(&port)?;
                Some(format!(
                    "{}'s {} could make no flow: {why}",
                    evidence.node_name(port),
                    evidence.port(port).id
                ))
            });
            return Err(errors
                .next()
                .unwrap_or_else(|| "the flows of some nodes could not be tested".into()));
        }
        let flows = flows_by_leaf.iter().sum::<usize>() / 2;
        // The ring's neighbours are not random partners, and often share a leaf.
        let of_ring =
            if members.is_infiniband && !members.tests_every_pair() { members.ports.len() } else { 0 };
        let flows_per_leaf = if members.has_topology {
            fewest
        } else {
            members.estimated_flows_per_leaf(flows.saturating_sub(of_ring))
        };
        let pairs =
            members.leaf_sizes.iter().map(|size| size * (members.ports.len() - size)).sum::<usize>() / 2;
        let every_pair = members.is_infiniband && flows == pairs;
        let paths = Effort::of(evidence.full).paths;
        let all_miss = (0..flows_per_leaf).fold(1.0, |chance, _| chance * (1.0 - 1.0 / paths as f64));
        Ok(Self {
            leaves: members.has_topology.then_some(members.leaf_sizes.len()),
            flows_per_leaf,
            paths,
            // It is rounded down, so that only a certainty reads as 1.
            confidence: if every_pair { 1.0 } else { (((1.0 - all_miss) * 1e4).floor() / 1e4).min(0.9999) },
            every_pair,
        })
    }
}

fn why_nothing_is_covered(evidence: &Evidence, rail: usize) -> Option<&'static str> {
    let sweep = &evidence.sweep;
    let ports = || evidence.rails[rail].iter().copied();
    if sweep.plan.of_rail(rail).is_empty() {
        return Some(if ports().any(|port| !evidence.nodes[port.node].sweeps_paths) {
            "traffic.sweep_paths is off"
        } else if ports().any(|port| evidence.port(port).transport != Transport::Verbs) {
            "libfabric gives no choice of path"
        } else {
            "the rail has fewer than two working ports"
        });
    }
    if sweep.count(rail, FlowMiss::Recovered) > 0
        || ports().any(|port| evidence.error_counters(port).is_lossy())
    {
        Some("packets are lost, and with adaptive routing or spraying that is all that a dead path shows")
    } else if sweep.count(rail, FlowMiss::FailedOnce) > 0 {
        Some("some flows failed, and their second try gave no result")
    } else if sweep.misses(rail).any(|(_, miss)| miss != FlowMiss::Untested)
        || ports().any(|port| evidence.failures(port).next().is_some())
    {
        Some("some transfers on this rail have failed")
    } else {
        None
    }
}

impl DeadFlow {
    fn of(evidence: &Evidence, path: &DeadPath<'_>, id: FlowId, flow: Flow) -> Self {
        let end = |port: PortRef| {
            let (address, lid) = match path.address_of(port) {
                Some(FlowAddress::RoceV2(address)) => (Some(address), None),
                Some(FlowAddress::Lid(lid)) => (None, Some(lid)),
                _ => (None, None),
            };
            let hop = path.last_hop(id, port);
            FlowEnd {
                node: printable(evidence.node_name(port)),
                device: printable(&evidence.port(port).id.device),
                port: evidence.port(port).id.number,
                leaf: path.leaf_of(port),
                address,
                lid,
                last_hop: hop.map(|hop| hop.router),
                hops: hop.map(|hop| hop.ttl),
            }
        };
        Self {
            from: end(flow.from.port_ref()),
            to: end(flow.to.port_ref()),
            udp_source_port: path.udp_source_port(flow),
            flow_label: flow.label,
        }
    }
}
