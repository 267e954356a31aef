//! Everything that the probes have learnt in a check. Every node holds an identical copy.

use std::collections::{BTreeMap, BTreeSet};

use super::gpu_evidence::GpuEvidence;
use super::link_waits::LinkWaits;
use super::operation_evidence::OperationEvidence;
use super::rails::{Rail, match_rails};
use super::round::messages::{Offers, Opened};
use super::sweep_evidence::SweepEvidence;
use super::test_result::{ResultStore, TestResult};
use crate::model::cable::Cable;
use crate::model::error_counters::ErrorCounters;
use crate::model::finding::{Code, Finding};
use crate::model::gpu::GpuAccess;
use crate::model::layout::Role;
use crate::model::link::Link;
use crate::model::node::Node;
use crate::model::outcome::{Fault, TestError, TestOutcome};
use crate::model::port::Port;
use crate::model::port_problem::PortProblem;
use crate::model::port_ref::{PortMemory, PortRef};

#[derive(Debug, Default)]
pub struct Evidence {
    pub nodes: Vec<Node>,
    pub rails: Vec<Rail>,
    /// The findings that each node made about itself before any traffic.
    pub local_findings: Vec<Finding>,
    /// The codes whose warnings the site has silenced.
    pub silenced_codes: Vec<Code>,
    /// Whether the depth is `full` rather than `quick`.
    pub full: bool,
    /// The job may start on the rails that are left after a failure.
    pub may_degrade: bool,
    /// Only wardens can tell a node's fault from the job's, and `fabric-check run` has none.
    pub has_wardens: bool,
    /// The job's environment variable which shows that it sends between different rails.
    pub cross_rail_variable: Option<String>,
    /// How many rounds have tested these rails in host memory.
    pub rounds: usize,
    host: ResultStore<PortRef>,
    /// Whether the one round that corrects `rails` has run.
    pub rematched: bool,
    /// Ports that are cabled to a different rail than the same slot of other nodes.
    pub crossed: Vec<PortRef>,
    /// What each node has recorded of its cables. The nodes share that only once the check has found a fault.
    pub cables: BTreeMap<PortRef, Cable>,
    pub gpu: GpuEvidence,
    pub operations: OperationEvidence,
    /// A random number that all nodes share, so that each check sweeps other flows.
    pub seed: u64,
    pub sweep: SweepEvidence,
    pub mesh: Mesh,
    pub speed_results: SpeedResults,
    pub counters_by_port: BTreeMap<PortRef, ErrorCounters>,
    /// Ports whose link was down at the end of their last round.
    pub left_down: BTreeSet<PortRef>,
    pub link_waits: LinkWaits,
    /// These ports dropped during the latest measurement, whose results were therefore not recorded.
    pub dropped_in_measurement: Vec<PortRef>,
    /// The nodes have agreed to skip the remaining rounds.
    pub out_of_time: bool,
    /// One of those rounds could have proven a port or found a fault.
    pub is_proof_unfinished: bool,
}

/// What lies between two ports. A witness that sorts lower is fairer, since less of the fabric can
/// explain its failure with the suspect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FabricDistance {
    pub other_subnet: bool,
    pub other_location: bool,
    /// Both ports have a recorded switch, and it is not the same.
    pub other_switch: bool,
}

/// The measurements of one rail in one kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpeedSeries {
    pub rail: usize,
    /// A position among each port's nearest GPUs, or `None` for host memory.
    pub gpu: Option<usize>,
}

/// The rounds in which each series was measured alone: first its ring, and then any retries.
pub type SpeedResults = BTreeMap<SpeedSeries, Vec<Vec<TestResult<PortMemory>>>>;

/// The outcomes of each link in the test of every NIC with every other, oldest first.
pub type Mesh = BTreeMap<Link, Vec<TestOutcome>>;

impl Evidence {
    pub fn new(nodes: Vec<Node>) -> Self {
        Self { rails: match_rails(&nodes), host: ResultStore::for_ports_of(&nodes), nodes, ..Self::default() }
    }

    /// Records what a worker has last reported of its port or GPU. An unknown port is ignored.
    pub fn record_opened(&mut self, memory: PortMemory, opened: Opened) {
        let PortRef { node, port } = memory.port_ref;
        let Some(known) = self.nodes.get_mut(node).and_then(|node| node.ports.get_mut(port)) else {
            return;
        };
        match opened {
            Opened::Port(port) => *known = port,
            Opened::Gpu(access) => self.gpu.access.insert(memory, access),
        }
    }

    pub fn record_offers(&mut self, offers_by_node: &[Offers]) {
        for (node, offers) in offers_by_node.iter().enumerate() {
            for (&worker, offer) in offers {
                self.record_opened(PortMemory::at(node, worker), offer.opened.clone());
            }
        }
    }

    pub fn record_lost_worker(&mut self, memory: PortMemory, why: &str) {
        let PortRef { node, port } = memory.port_ref;
        let opened = match self.nodes.get(node).and_then(|node| node.ports.get(port)) {
            Some(port) if memory.is_host() => {
                Opened::Port(Port { problem: Some(PortProblem::Unfinished(why.into())), ..port.clone() })
            }
            _ => Opened::Gpu(GpuAccess::Unfinished(why.into())),
        };
        self.record_opened(memory, opened);
    }

    /// Records a ring or a retry in host memory.
    pub fn record_round(&mut self, outcomes: impl IntoIterator<Item = (Link, TestOutcome)>) {
        self.record_host_outcomes(outcomes);
        self.rounds += 1;
    }

    pub(super) fn record_host_outcomes(&mut self, outcomes: impl IntoIterator<Item = (Link, TestOutcome)>) {
        for (link, outcome) in outcomes {
            self.host.add(TestResult { link, outcome });
        }
    }

    /// Starts again on corrected rails. A failure between wrongly matched ports shows nothing, but
    /// corrupt data is a fault between any two ports, so those results stay.
    pub(super) fn replace_rails(&mut self, rails: Vec<Rail>, crossed: Vec<PortRef>) {
        self.rails = rails;
        self.crossed = crossed;
        self.rounds = 0;
        self.host.keep_only_corruption();
        self.gpu.keep_only_corruption();
        self.sweep.keep_only_corruption();
    }

    pub fn port(&self, port: PortRef) -> &Port {
        port.of(&self.nodes)
    }

    /// The name of the port's node.
    pub fn node_name(&self, port: PortRef) -> &str {
        &self.nodes[port.node].name
    }

    pub fn ports_of(&self, node: usize) -> impl Iterator<Item = PortRef> + Clone + use<> {
        (0..self.nodes[node].ports.len()).map(move |port| PortRef { node, port })
    }

    /// The number that users see for a position in `rails`. A rail keeps its number whichever rails the
    /// job selects.
    pub fn rail_number(&self, rail: usize) -> usize {
        let first_ports = self.rails.iter().take(rail + 1).filter_map(|ports| ports.first());
        rail + first_ports.map(|&port| self.port(port).unselected_before).max().unwrap_or(0)
    }

    /// The position in `rails` of the port's rail.
    pub fn rail_of(&self, port: PortRef) -> Option<usize> {
        self.rails.iter().position(|rail| rail.binary_search(&port).is_ok())
    }

    /// The name of the switch that was last seen at the other end of the port's cable.
    pub fn recorded_switch(&self, port: PortRef) -> Option<&str> {
        self.cables.get(&port)?.switch_name()
    }

    pub fn distance(&self, one: PortRef, other: PortRef) -> FabricDistance {
        FabricDistance {
            other_subnet: self.port(one).network != self.port(other).network,
            other_location: self.nodes[one.node].location != self.nodes[other.node].location,
            other_switch: self
                .recorded_switch(one)
                .zip(self.recorded_switch(other))
                .is_some_and(|(one, other)| one != other),
        }
    }

    /// How much the port's counters have grown during the check.
    pub fn error_counters(&self, port: PortRef) -> ErrorCounters {
        self.counters_by_port.get(&port).copied().unwrap_or_default()
    }

    pub fn has_flapped(&self, port: PortRef) -> bool {
        self.error_counters(port).link_drops > 0
    }

    /// Whether any transfer has changed a byte, in host memory or in a GPU's.
    pub fn has_corruption(&self) -> bool {
        self.host.has_corruption() || self.gpu.has_corruption() || !self.sweep.corrupt_flows.is_empty()
    }

    /// Whether the ring has run, and every test in host memory has passed.
    pub fn has_only_passes(&self) -> bool {
        self.rounds > 0 && self.host.all_passed()
    }

    /// Whether the port has passed with some partner, and is still usable.
    pub fn is_proven(&self, port: PortRef) -> bool {
        if !self.port(port).is_usable() {
            return false;
        }
        // In a healthy step the index is enough, which saves reading each port's results.
        if self.host.all_passed() {
            self.host.has_tested(port)
        } else {
            self.tests(port).any(TestResult::passed)
        }
    }

    /// The rail's proven ports, without those that serve storage or management.
    pub fn working_ports(&self, rail: usize) -> impl Iterator<Item = PortRef> {
        let ports = self.rails[rail].iter().copied();
        ports.filter(|&port| self.is_proven(port) && self.port(port).role == Role::Rail)
    }

    /// A storage or management port that the job's device list matches only by a prefix never stands in
    /// for a rail.
    pub fn counts_as_rail(&self, port: PortRef) -> bool {
        let port = self.port(port);
        port.role == Role::Rail || port.is_needed()
    }

    pub fn is_proven_rail(&self, port: PortRef) -> bool {
        self.is_proven(port) && self.counts_as_rail(port)
    }

    pub fn has_proven_rail(&self, node: usize) -> bool {
        self.ports_of(node).any(|port| self.is_proven_rail(port))
    }

    /// Every test in host memory in which the port sent or received.
    pub fn tests(&self, port: PortRef) -> impl Iterator<Item = &TestResult> {
        self.host.tests(port)
    }

    pub fn tests_between(&self, port: PortRef, partner: PortRef) -> impl Iterator<Item = &TestResult> {
        self.tests(port).filter(move |test| test.link.partner_of(port) == partner)
    }

    /// The partner and the fault of each test that the port has failed.
    pub fn failures(&self, port: PortRef) -> impl Iterator<Item = (PortRef, Fault)> {
        self.tests(port).filter_map(move |test| test.fault().map(|fault| (test.link.partner_of(port), fault)))
    }

    /// Whether a dead path on the port's rail explains all that the port has failed with partners that work.
    pub fn is_excused_by_dead_path(&self, port: PortRef) -> bool {
        let is_live = |port| self.sweep.is_live_beside_dead_path(port);
        is_live(port) && self.failures(port).all(|(partner, fault)| fault.is_silence() || !is_live(partner))
    }

    /// The proven ports with which this port has failed.
    pub fn witnesses(&self, port: PortRef) -> BTreeSet<PortRef> {
        self.failures(port).map(|(partner, _)| partner).filter(|&partner| self.is_proven(partner)).collect()
    }

    /// How often the link has failed, in its own direction, since it last passed.
    pub fn failures_since_pass(&self, link: Link) -> usize {
        self.host.outcomes(link).fold(0, |failures, outcome| match outcome {
            Ok(_) => 0,
            Err(TestError::Failed(_)) => failures + 1,
            Err(TestError::Untested(_)) => failures,
        })
    }
}
