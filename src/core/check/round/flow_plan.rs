//! The flows that a round sweeps over the paths between leaf switches, and what becomes of them.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::flows::{FlowAddress, Trace};
use crate::model::link::Link;
use crate::model::outcome::Fault;
use crate::model::port_ref::PortRef;

/// One end of a flow. Its fields are narrow, since every node holds all flows of the step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FlowEnd {
    pub node: u32,
    pub port: u16,
    /// The flow's index among those of this port.
    pub index: u16,
}

impl FlowEnd {
    pub fn port_ref(self) -> PortRef {
        PortRef { node: self.node as usize, port: self.port.into() }
    }
}

/// `from` writes to `to` and reads back, so packets cross the fabric in both directions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flow {
    pub from: FlowEnd,
    pub to: FlowEnd,
    /// It is 0 on InfiniBand.
    pub label: u16,
}

impl Flow {
    pub fn link(self) -> Link {
        Link { from: self.from.port_ref(), to: self.to.port_ref() }
    }
}

/// A position in `Evidence::rails`, and one among that rail's flows.
pub type FlowId = (usize, usize);

/// The flows of each rail, in the order of `Evidence::rails`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FlowPlan(pub Rc<[Vec<Flow>]>);

impl FlowPlan {
    pub fn of_rail(&self, rail: usize) -> &[Flow] {
        self.0.get(rail).map_or(&[], Vec::as_slice)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Vec::is_empty)
    }

    pub fn get(&self, (rail, position): FlowId) -> Flow {
        self.0[rail][position]
    }

    pub fn iter(&self) -> impl Iterator<Item = (FlowId, Flow)> {
        self.0.iter().enumerate().flat_map(|(rail, flows)| {
            flows.iter().enumerate().map(move |(position, &flow)| ((rail, position), flow))
        })
    }
}

/// What became of a flow that did not pass at its first try.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FlowMiss {
    /// It showed nothing about its path.
    Untested,
    /// It failed while one of its ports was failing or changing, or across a split of the rail. The tests of links say
    /// more about that.
    FailedWithItsPorts,
    /// It failed, and its second try showed nothing: the flow could not be connected again, or its NIC had not given up
    /// by the time limit.
    FailedOnce,
    /// It failed, and then passed.
    Recovered,
    /// It failed twice, the second time in this way.
    Dead(Fault),
    Corrupt,
}

#[derive(Debug, Default)]
pub struct FlowResults {
    /// Every other flow of the plan has passed.
    pub misses: BTreeMap<FlowId, FlowMiss>,
    /// Why a port has made no flow.
    pub errors: BTreeMap<PortRef, String>,
    /// These are known for the ports of flows that were tried twice.
    pub addresses: BTreeMap<PortRef, FlowAddress>,
    /// Each is by its flow, and the end from which it was taken.
    pub traces: BTreeMap<(FlowId, PortRef), Trace>,
}
