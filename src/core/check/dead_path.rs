//! Where a rail's dead flows point: to the leaf switches that they share, and to the last routers that answered.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::evidence::Evidence;
use super::round::flow_plan::{Flow, FlowId};
use super::round::flows::{FlowAddress, udp_source_port};
use crate::model::port_ref::PortRef;
use crate::wording::{host_list, printable};

/// The firmware of these NICs makes a UDP source port from a flow label by a rule that is not published.
const BROADCOM: u32 = 0x14e4;

pub struct DeadPath<'a> {
    evidence: &'a Evidence,
    /// The flows that failed twice. Those whose trace ended soonest come first.
    pub flows: Vec<(FlowId, Flow)>,
    /// A node may be under a different leaf on each rail, which the records of its cables know and Slurm does not.
    has_recorded_switches: bool,
}

impl<'a> DeadPath<'a> {
    pub fn on_rail(evidence: &'a Evidence, rail: usize) -> Option<Self> {
        let sweep = &evidence.sweep;
        if !sweep.has_dead_path(rail) {
            return None;
        }
        let flows: Vec<_> = sweep.dead_flows(rail).map(|id| (id, sweep.plan.get(id))).collect();
        let mut path = Self { evidence, flows: flows.clone(), has_recorded_switches: false };
        path.has_recorded_switches =
            path.ports().iter().all(|&port| evidence.recorded_switch(port).is_some());
        let mut flows = flows;
        flows.sort_by_key(|&(id, flow)| path.shorter_trace(id, flow).map_or(usize::MAX, |(_, hop)| hop.ttl));
        Some(Self { flows, ..path })
    }

    pub fn ports(&self) -> BTreeSet<PortRef> {
        self.flows.iter().flat_map(|(_, flow)| flow.link().distinct_ends()).collect()
    }

    pub fn leaf_of(&self, port: PortRef) -> Option<String> {
        if self.has_recorded_switches {
            return self.evidence.recorded_switch(port).map(printable);
        }
        let units = self.evidence.nodes[port.node].location.units();
        // Switches sort before blocks.
        let finest = units.chunk_by(|one, other| one.kind == other.kind).next()?;
        Some(printable(&host_list(finest.iter().map(|unit| unit.name.as_str()))))
    }

    /// Whether [`Self::leaf_of`] gives Slurm's blocks, for want of its switches.
    pub fn has_only_blocks(&self) -> bool {
        let has_switch = |port: &PortRef| self.evidence.nodes[port.node].location.has_switch();
        !self.has_recorded_switches && !self.ports().iter().any(has_switch)
    }

    /// The leaves that every dead flow touches, or `None` if some port's leaf is unknown.
    pub fn shared_leaves(&self) -> Option<Vec<String>> {
        let of_flow =
            |(_, flow): &(FlowId, Flow)| flow.link().distinct_ends().map(|port| self.leaf_of(port)).collect();
        Some(shared(self.flows.iter().map(of_flow).collect::<Option<Vec<_>>>()?))
    }

    pub fn shared_ports(&self) -> Vec<PortRef> {
        shared(self.flows.iter().map(|(_, flow)| flow.link().distinct_ends().collect()).collect())
    }

    pub fn address_of(&self, port: PortRef) -> Option<FlowAddress> {
        self.evidence.sweep.results.addresses.get(&port).copied()
    }

    /// There is none unless both ends are known to send RoCE v2 from this port.
    pub fn udp_source_port(&self, flow: Flow) -> Option<u16> {
        let follows_linux = |port| {
            matches!(self.address_of(port), Some(FlowAddress::RoceV2(_)))
                && self.evidence.port(port).model >> 16 != BROADCOM
        };
        flow.link().distinct_ends().all(follows_linux).then(|| udp_source_port(flow.label))
    }

    /// A trace takes the flow's path only if it has the flow's UDP ports.
    pub fn last_hop(&self, id: FlowId, from: PortRef) -> Option<Hop> {
        self.udp_source_port(self.evidence.sweep.plan.get(id))?;
        let trace = self.evidence.sweep.results.traces.get(&(id, from))?;
        trace
            .iter()
            .enumerate()
            .rev()
            .find_map(|(index, &router)| Some(Hop { router: router?, ttl: index + 1 }))
    }

    /// The end from which the flow's trace ended sooner. That is the direction in which the flow is dead.
    pub fn shorter_trace(&self, id: FlowId, flow: Flow) -> Option<(PortRef, Hop)> {
        let traces = flow.link().distinct_ends().filter_map(|port| Some((port, self.last_hop(id, port)?)));
        traces.min_by_key(|(_, hop)| hop.ttl)
    }
}

#[derive(Clone, Copy)]
pub struct Hop {
    pub router: IpAddr,
    pub ttl: usize,
}

fn shared<T: Ord>(sets: Vec<BTreeSet<T>>) -> Vec<T> {
    let intersect = |mut all: BTreeSet<T>, next: BTreeSet<T>| {
        all.retain(|item| next.contains(item));
        all
    };
    sets.into_iter().reduce(intersect).into_iter().flatten().collect()
}
