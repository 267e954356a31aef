//! All that the probes have learnt. Every node holds the same.

use std::collections::{BTreeMap, BTreeSet};

use super::gpu_evidence::GpuEvidence;
use super::rails::{Rail, match_rails};
use super::round::messages::{Offers, Opened};
use super::test_result::{Positions, TestResult};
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
    /// What nodes found as they read themselves.
    pub notes: Vec<Finding>,
    /// The codes whose warnings the site expects.
    pub silence: Vec<Code>,
    /// The depth that was asked for.
    pub full: bool,
    /// The job may start on the rails that are left after a failure.
    pub may_degrade: bool,
    /// Wardens can tell the node's faults from the job's. `run` has none.
    pub has_wardens: bool,
    /// The variable which shows that the job sends between different rails.
    pub cross_rail_variable: Option<String>,
    /// How many rounds have tested these rails in host memory.
    pub rounds: usize,
    tests: Vec<TestResult>,
    /// Positions in `tests`, by node and port.
    by_seat: Vec<Vec<Positions>>,
    /// How many of `tests` have not passed.
    misses: usize,
    pub rematched: bool,
    /// Ports that reach another rail than the same slot of other nodes does.
    pub crossed: Vec<PortRef>,
    pub gpu: GpuEvidence,
    pub mesh: Mesh,
    pub speed_results: SpeedResults,
    pub counters_by_port: BTreeMap<PortRef, ErrorCounters>,
    /// Ports whose link was down at the end of their last round.
    pub left_down: BTreeSet<PortRef>,
    /// The nodes have agreed to leave the remaining measurements out.
    pub out_of_time: bool,
}

impl Evidence {
    pub fn new(nodes: Vec<Node>) -> Self {
        let by_seat = nodes.iter().map(|node| vec![Positions::new(); node.ports.len()]).collect();
        Self { rails: match_rails(&nodes), nodes, by_seat, ..Self::default() }
    }

    /// Takes a worker's latest word on its place.
    pub fn update(&mut self, place: PortMemory, found: Opened) {
        match (
            found,
            self.nodes.get_mut(place.port_ref.node).and_then(|it| it.ports.get_mut(place.port_ref.port)),
        ) {
            (Opened::Port(port), Some(facts)) => *facts = port,
            (Opened::Gpu(access), Some(_)) => self.gpu.access.insert(place, access),
            (_, None) => {}
        }
    }

    pub fn record_offers(&mut self, offers: &[Offers]) {
        for (node, offered) in offers.iter().enumerate() {
            offered
                .iter()
                .for_each(|(&at, offer)| self.update(PortMemory::at(node, at), offer.opened.clone()));
        }
    }

    pub fn error_counters(&self, seat: PortRef) -> ErrorCounters {
        self.counters_by_port.get(&seat).copied().unwrap_or_default()
    }

    pub fn lose_worker(&mut self, place: PortMemory, how: &str) {
        let port = self.nodes.get(place.port_ref.node).and_then(|node| node.ports.get(place.port_ref.port));
        let found = match port.filter(|_| place.is_host()) {
            Some(port) => {
                Opened::Port(Port { problem: Some(PortProblem::Unfinished(how.into())), ..port.clone() })
            }
            None => Opened::Gpu(GpuAccess::Unfinished(how.into())),
        };
        self.update(place, found);
    }

    pub fn record_round(&mut self, outcomes: impl IntoIterator<Item = (Link, TestOutcome)>) {
        outcomes.into_iter().for_each(|(link, outcome)| self.add(TestResult { link, outcome }));
        self.rounds += 1;
    }

    pub(super) fn add(&mut self, test: TestResult) {
        self.misses += usize::from(test.outcome.is_err());
        for seat in test.link.distinct_ends() {
            self.by_seat[seat.node][seat.port].push(self.tests.len());
        }
        self.tests.push(test);
    }

    /// Failures between ports that were wrongly matched show nothing. A wrong byte always does.
    pub(super) fn start_over(&mut self, rails: Vec<Rail>, crossed: Vec<PortRef>) {
        (self.rails, self.crossed, self.rounds, self.misses) = (rails, crossed, 0, 0);
        self.by_seat.iter_mut().flatten().for_each(Positions::clear);
        self.gpu.keep_only_wrong_bytes();
        let earlier = std::mem::take(&mut self.tests).into_iter();
        earlier.filter(TestResult::is_corrupt).for_each(|test| self.add(test));
    }

    /// The ring has run, and every test in host memory has passed.
    pub fn has_only_passes(&self) -> bool {
        self.rounds > 0 && self.misses == 0
    }

    /// The number that users see for a position in `rails`. It is the same whichever rails the job selects.
    pub fn rail_number(&self, rail: usize) -> usize {
        let firsts = self.rails.iter().take(rail + 1).filter_map(|seats| seats.first());
        rail + firsts.map(|&seat| self.port(seat).unselected_before).max().unwrap_or(0)
    }

    /// The ports of a rail that jobs compute over and that have passed.
    pub fn working_ports(&self, rail: usize) -> impl Iterator<Item = PortRef> {
        let seats = self.rails[rail].iter().copied();
        seats.filter(|&seat| self.proven(seat) && self.port(seat).role == Role::Rail)
    }

    pub fn port(&self, seat: PortRef) -> &Port {
        seat.of(&self.nodes)
    }

    pub fn name(&self, seat: PortRef) -> &str {
        &self.nodes[seat.node].name
    }

    pub fn ports_of(&self, node: usize) -> impl Iterator<Item = PortRef> + Clone + use<> {
        (0..self.nodes[node].ports.len()).map(move |port| PortRef { node, port })
    }

    pub fn tests(&self, seat: PortRef) -> impl Iterator<Item = &TestResult> {
        self.by_seat[seat.node][seat.port].iter().map(|&index| &self.tests[index])
    }

    /// The port has passed with some partner, and nothing has befallen it since.
    pub fn proven(&self, seat: PortRef) -> bool {
        self.port(seat).usable() && self.tests(seat).any(|test| self.misses == 0 || test.outcome.is_ok())
    }

    /// Each failed test of the port, as its partner and its fault.
    pub fn failures(&self, seat: PortRef) -> impl Iterator<Item = (PortRef, Fault)> {
        self.tests(seat).filter_map(move |test| match test.outcome {
            Err(TestError::Failed(fault)) => Some((test.link.partner_of(seat), fault)),
            _ => None,
        })
    }

    /// The proven ports with which this one has failed.
    pub fn witnesses(&self, seat: PortRef) -> BTreeSet<PortRef> {
        self.failures(seat).map(|failure| failure.0).filter(|&partner| self.proven(partner)).collect()
    }

    pub fn tests_between(&self, seat: PortRef, partner: PortRef) -> impl Iterator<Item = &TestResult> {
        self.tests(seat).filter(move |test| test.link.partner_of(seat) == partner)
    }

    /// Every test of this very link, in its direction.
    pub fn outcomes(&self, link: Link) -> impl Iterator<Item = &TestOutcome> {
        self.tests(link.from).filter(move |test| test.link == link).map(|test| &test.outcome)
    }

    pub fn failures_since_pass(&self, link: Link) -> usize {
        self.outcomes(link).fold(0, |failures, outcome| match outcome {
            Ok(_) => 0,
            Err(miss) => failures + usize::from(matches!(miss, TestError::Failed(_))),
        })
    }

    /// Lower is better: a fair witness shares the suspect's subnet, and one its leaf switch.
    pub fn distance(&self, a: PortRef, b: PortRef) -> (bool, bool) {
        (self.port(a).network != self.port(b).network, self.nodes[a.node].leaf != self.nodes[b.node].leaf)
    }
}

/// One rail in one kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpeedSeries {
    pub rail: usize,
    /// Which of each port's nearest GPUs; `None` for host memory.
    pub gpu: Option<usize>,
}

/// The rounds in which each series was measured alone: its ring, and any further looks.
pub type SpeedResults = BTreeMap<SpeedSeries, Vec<Vec<TestResult<PortMemory>>>>;

/// Each cell's tries, in order.
pub type Mesh = BTreeMap<Link, Vec<TestOutcome>>;
