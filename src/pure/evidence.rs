//! All that the probes have learnt. Every node holds the same.

use std::collections::BTreeSet;

use super::port::{Node, Port, Seat};
use super::rails::{Rail, match_rails};
use super::round::{Fault, Link, Miss, Outcome};

#[derive(Clone, Debug)]
pub struct Test {
    pub link: Link,
    pub outcome: Outcome,
}

#[derive(Debug)]
pub struct Evidence {
    pub nodes: Vec<Node>,
    pub rails: Vec<Rail>,
    /// How many rounds have ended.
    pub rounds: usize,
    tests: Vec<Test>,
    /// Positions in `tests`, by node and port.
    by_seat: Vec<Vec<Vec<usize>>>,
}

impl Evidence {
    pub fn new(nodes: Vec<Node>) -> Self {
        let by_seat = nodes.iter().map(|node| vec![Vec::new(); node.ports.len()]).collect();
        Self { rails: match_rails(&nodes), nodes, rounds: 0, tests: Vec::new(), by_seat }
    }

    pub fn record_round(&mut self, outcomes: impl IntoIterator<Item = (Link, Outcome)>) {
        for (link, outcome) in outcomes {
            for seat in BTreeSet::from([link.from, link.to]) {
                self.by_seat[seat.node][seat.port].push(self.tests.len());
            }
            self.tests.push(Test { link, outcome });
        }
        self.rounds += 1;
    }

    pub fn port(&self, seat: Seat) -> &Port {
        seat.of(&self.nodes)
    }

    pub fn port_mut(&mut self, seat: Seat) -> Option<&mut Port> {
        self.nodes.get_mut(seat.node)?.ports.get_mut(seat.port)
    }

    pub fn name(&self, seat: Seat) -> &str {
        &self.nodes[seat.node].name
    }

    pub fn seats_of(&self, node: usize) -> impl Iterator<Item = Seat> + Clone + use<> {
        (0..self.nodes[node].ports.len()).map(move |port| Seat { node, port })
    }

    pub fn tests(&self, seat: Seat) -> impl Iterator<Item = &Test> {
        self.by_seat[seat.node][seat.port].iter().map(|&index| &self.tests[index])
    }

    /// The port has passed with some partner, and nothing has befallen it since.
    pub fn proven(&self, seat: Seat) -> bool {
        self.port(seat).usable() && self.tests(seat).any(|test| test.outcome.is_ok())
    }

    /// Each failed test of the port, as its partner and its fault.
    pub fn failures(&self, seat: Seat) -> impl Iterator<Item = (Seat, Fault)> {
        self.tests(seat).filter_map(move |test| match test.outcome {
            Err(Miss::Failed(fault)) => Some((test.link.partner_of(seat), fault)),
            _ => None,
        })
    }

    /// The proven ports with which this one has failed.
    pub fn witnesses(&self, seat: Seat) -> BTreeSet<Seat> {
        self.failures(seat).map(|failure| failure.0).filter(|&partner| self.proven(partner)).collect()
    }

    pub fn tests_between(&self, seat: Seat, partner: Seat) -> impl Iterator<Item = &Test> {
        self.tests(seat).filter(move |test| test.link.partner_of(seat) == partner)
    }

    /// Every test of this very link, in its direction.
    pub fn outcomes(&self, link: Link) -> impl Iterator<Item = &Outcome> {
        self.tests(link.from).filter(move |test| test.link == link).map(|test| &test.outcome)
    }

    /// Lower is better: a fair witness shares the suspect's subnet, and one its leaf switch.
    pub fn distance(&self, a: Seat, b: Seat) -> (bool, bool) {
        (self.port(a).network != self.port(b).network, self.nodes[a.node].leaf != self.nodes[b.node].leaf)
    }
}
