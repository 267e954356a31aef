//! What the path sweep has shown of each rail.

use std::collections::BTreeSet;
use std::mem;

use super::round::flow_plan::{Flow, FlowId, FlowMiss, FlowPlan, FlowResults};
use crate::model::link::Link;
use crate::model::outcome::{TestError, TestOutcome};
use crate::model::port_ref::{PortMemory, PortRef};

#[derive(Debug, Default)]
pub struct SweepEvidence {
    pub plan: FlowPlan,
    pub results: FlowResults,
    /// The ends of each flow that has changed a byte, in this sweep or in one before the rails were corrected.
    pub corrupt_flows: Vec<Link>,
    /// Positions in `Evidence::rails`.
    rails_with_dead_path: BTreeSet<usize>,
    /// The ports on those rails that are known to work: they have passed a flow, or one of their flows was worth a
    /// second try.
    live_ports: BTreeSet<PortRef>,
}

impl SweepEvidence {
    pub fn record(&mut self, plan: FlowPlan, results: FlowResults) {
        self.keep_only_corruption();
        let corrupt = results.misses.iter().filter(|(_, miss)| **miss == FlowMiss::Corrupt);
        self.corrupt_flows.extend(corrupt.map(|(&id, _)| plan.get(id).link()));
        (self.plan, self.results) = (plan, results);
        for rail in 0..self.plan.0.len() {
            // Random loss also fails some flows twice, but lets more of them through at the second try.
            if self.dead_flows(rail).count() > self.count(rail, FlowMiss::Recovered) {
                self.rails_with_dead_path.insert(rail);
                let flows = self.passed(rail).chain(self.dead_flows(rail).map(|id| self.plan.get(id)));
                let ports: Vec<_> = flows.flat_map(|flow| flow.link().distinct_ends()).collect();
                self.live_ports.extend(ports);
            }
        }
    }

    pub fn keep_only_corruption(&mut self) {
        *self = Self { corrupt_flows: mem::take(&mut self.corrupt_flows), ..Self::default() };
    }

    pub fn misses(&self, rail: usize) -> impl Iterator<Item = (FlowId, FlowMiss)> {
        self.results.misses.range((rail, 0)..(rail + 1, 0)).map(|(&id, &miss)| (id, miss))
    }

    pub fn count(&self, rail: usize, kind: FlowMiss) -> usize {
        self.misses(rail).filter(|&(_, miss)| miss == kind).count()
    }

    /// The flows that passed at their first try.
    pub fn passed(&self, rail: usize) -> impl Iterator<Item = Flow> {
        let flows = self.plan.of_rail(rail).iter().enumerate();
        flows
            .filter(move |(position, _)| !self.results.misses.contains_key(&(rail, *position)))
            .map(|(_, &flow)| flow)
    }

    /// The flows that failed twice.
    pub fn dead_flows(&self, rail: usize) -> impl Iterator<Item = FlowId> {
        self.misses(rail).filter(|(_, miss)| matches!(miss, FlowMiss::Dead(_))).map(|(id, _)| id)
    }

    pub fn has_dead_path(&self, rail: usize) -> bool {
        self.rails_with_dead_path.contains(&rail)
    }

    pub fn has_any_dead_path(&self) -> bool {
        !self.rails_with_dead_path.is_empty()
    }

    /// Whether the port works, on a rail with a dead path. That path then explains its silent links.
    pub fn is_live_beside_dead_path(&self, port: PortRef) -> bool {
        self.live_ports.contains(&port)
    }
}

/// A port that has passed no flow has died since the ring: RoCE flows take many paths, and on InfiniBand two take the
/// ring's own. Its dead flows are taken out of `results`, and one is given as a failed link for the ring's retries.
pub fn take_dead_ports(plan: &FlowPlan, results: &mut FlowResults) -> Vec<(Link<PortMemory>, TestOutcome)> {
    if !results.misses.values().any(|miss| matches!(miss, FlowMiss::Dead(_))) {
        return Vec::new();
    }
    let has_passed = |id: &FlowId| matches!(results.misses.get(id), None | Some(FlowMiss::Recovered));
    let passed = plan.iter().filter(|(id, _)| has_passed(id));
    let working: BTreeSet<_> = passed.flat_map(|(_, flow)| flow.link().distinct_ends()).collect();
    let mut dead_ports = BTreeSet::new();
    let mut failures = Vec::new();
    for (&id, miss) in &mut results.misses {
        let flow = plan.get(id);
        let dead_end = flow.link().distinct_ends().find(|port| !working.contains(port));
        if let (FlowMiss::Dead(fault), Some(port)) = (*miss, dead_end) {
            *miss = FlowMiss::FailedWithItsPorts;
            if dead_ports.insert(port) {
                failures.push((flow.link().in_host_memory(), Err(TestError::Failed(fault))));
            }
        }
    }
    failures
}
