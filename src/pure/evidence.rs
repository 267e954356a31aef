//! All that the probes have learnt. Every node holds the same.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::finding::Finding;
use super::gpudirect::GpuEvidence;
use super::node::Node;
use super::node::gpu::GpuAccess;
use super::node::place::{PortMemory, PortRef};
use super::node::port::{Port, PortProblem};
use super::plan::mesh::Mesh;
use super::plan::rails::{Rail, match_rails};
use super::plan::rematch::{Rematch, rematch};
use super::plan::{Purpose, Round};
use super::round::strain::ErrorCounters;
use super::round::transcript::RoundResults;
use super::round::{Fault, Link, Offers, Opened, TestError, TestOutcome};
use super::speed::SpeedResults;
use super::topology::Role;

#[derive(Clone, Debug)]
pub struct TestResult<T = PortRef> {
    pub link: Link<T>,
    pub outcome: TestOutcome,
}

impl<T> TestResult<T> {
    pub fn is_corrupt(&self) -> bool {
        self.outcome == Err(TestError::Failed(Fault::Corrupt))
    }
}

/// Those of one place's tests, in a list of all. A pass leaves two.
pub type Positions = SmallVec<[usize; 2]>;

#[derive(Debug, Default)]
pub struct Evidence {
    pub nodes: Vec<Node>,
    pub rails: Vec<Rail>,
    /// What nodes found as they read themselves.
    pub notes: Vec<Finding>,
    /// The codes whose warnings the site expects.
    pub silence: Vec<String>,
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

    /// Takes all that the nodes have said in a round.
    pub fn record_results(&mut self, round: &Round, offers: &[Offers], transcript: &RoundResults) {
        // What befalls a measurement is told with it, and takes back nothing that was proved.
        if !round.is_measurement() {
            self.record_offers(offers);
            transcript.lost_workers().for_each(|(place, how)| self.lose_worker(place, how));
        }
        for (seat, strain) in transcript.error_counters() {
            *self.counters_by_port.entry(seat).or_default() += strain;
        }
        for (seat, word) in transcript.attestations() {
            let _ = if word.port_active { self.left_down.remove(&seat) } else { self.left_down.insert(seat) };
        }
        self.record(round.purpose, transcript.outcomes(&round.tests));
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

    pub fn record(&mut self, purpose: Purpose, outcomes: Vec<(Link<PortMemory>, TestOutcome)>) {
        let in_host = outcomes.iter().filter(|entry| entry.0.is_host());
        let in_host = in_host.map(|(link, outcome)| (link.port_refs(), outcome.clone()));
        match purpose {
            Purpose::Rails => {
                self.gpu.record(&outcomes);
                self.record_round(in_host);
            }
            Purpose::Gpus => {
                self.gpu.record(&outcomes);
                self.gpu.rounds += 1;
                in_host.for_each(|(link, outcome)| self.add(TestResult { link, outcome }));
            }
            Purpose::Rematch => {
                if let Some(corrected) = rematch(self, &in_host.collect()) {
                    self.start_over(corrected);
                }
                self.rematched = true;
            }
            Purpose::Mesh => {
                in_host.for_each(|(link, outcome)| self.mesh.entry(link).or_default().push(outcome))
            }
            Purpose::Speed(series) => {
                let tests = outcomes.into_iter().map(|(link, outcome)| TestResult { link, outcome });
                self.speed_results.entry(series).or_default().push(tests.collect());
            }
        }
    }

    pub fn record_round(&mut self, outcomes: impl IntoIterator<Item = (Link, TestOutcome)>) {
        outcomes.into_iter().for_each(|(link, outcome)| self.add(TestResult { link, outcome }));
        self.rounds += 1;
    }

    fn add(&mut self, test: TestResult) {
        self.misses += usize::from(test.outcome.is_err());
        for seat in test.link.distinct_ends() {
            self.by_seat[seat.node][seat.port].push(self.tests.len());
        }
        self.tests.push(test);
    }

    /// Failures between ports that were wrongly matched show nothing. A wrong byte always does.
    fn start_over(&mut self, Rematch { rails, crossed }: Rematch) {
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
