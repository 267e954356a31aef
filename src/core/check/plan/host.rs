//! Plans the tests in host memory. The number of rounds does not depend on the number of nodes.
//!
//! The first round is a ring on each rail. A port that has not passed in it is a suspect, and is tested
//! again with ports that have.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::check::evidence::Evidence;
use crate::check::parts::parts_of;
use crate::check::round::link_test::MAX_CONNECTIONS;
use crate::check::shortcut::empty_if;
use crate::model::fabric::Network;
use crate::model::link::{Link, ring};
use crate::model::location::Location;
use crate::model::outcome::TestError;
use crate::model::port_ref::PortRef;

/// The ring is followed by two retries, because the first may be needed just to find ports that work.
pub const MAX_ROUNDS: usize = 3;
/// In the first round a port has one connection to each neighbour.
pub const RING_CONNECTIONS: usize = 2;
/// The highest value of `drain.max_per_step`. More suspects than this are never drained.
const MAX_SUSPECTS: usize = 8;
/// Only this many ports of each pool are looked at, which keeps planning linear in the number of nodes.
const CANDIDATES_PER_POOL: usize = 4;

/// The links of the next round. The list is empty when nothing is left to learn.
pub fn next_round(evidence: &Evidence) -> Vec<Link> {
    empty_if(evidence.has_only_passes(), || rings_or_retries(evidence))
}

fn rings_or_retries(evidence: &Evidence) -> Vec<Link> {
    let mut links = Vec::new();
    for rail in &evidence.rails {
        let ports: Vec<_> = rail.iter().copied().filter(|&port| evidence.port(port).is_usable()).collect();
        match evidence.rounds {
            MAX_ROUNDS.. => {}
            // In a step of several nodes, a port that reaches only itself has proved nothing.
            _ if ports.len() == 1 && evidence.nodes.len() > 1 => {}
            0 => links.extend(ring(&ports, 1)),
            // Retries would only hit the dead path again, and wait for it.
            _ if ports.iter().all(|&port| evidence.is_excused_by_dead_path(port)) => {}
            _ if fabric_is_still_retrying(evidence, &ports) => {}
            _ => links.extend(retries(evidence, &ports)),
        }
    }
    links
}

/// A rail on which Slingshot has neither delivered nor given up gets nothing more, since that would only add to the
/// retries that outlast the step.
fn fabric_is_still_retrying(evidence: &Evidence, ports: &[PortRef]) -> bool {
    let never_failed = |&port: &PortRef| evidence.failures(port).next().is_none();
    ports.iter().all(|port| evidence.port(*port).transport.retries_for().is_some() && never_failed(port))
}

fn is_first_retry(evidence: &Evidence) -> bool {
    evidence.rounds == 1
}

fn retries(evidence: &Evidence, ports: &[PortRef]) -> Vec<Link> {
    let (proven, suspects): (Vec<_>, Vec<_>) = ports.iter().partition(|&&port| evidence.is_proven(port));
    if proven.is_empty() {
        return wider_ring(evidence, ports);
    }
    // A failure with a flapping port shows nothing, so such a port is a partner only for want of others.
    let steady: Vec<_> = proven.iter().copied().filter(|&port| !evidence.has_flapped(port)).collect();
    let mut plan = RetryPlan::new(evidence, if steady.len() < 2 { &proven } else { &steady });
    plan.test_with_partners(&suspects);
    plan.look_for_split(&suspects);
    plan.repeat_single_failures(&proven);
    plan.join_parts(&proven);
    for (turn, &port) in proven.iter().enumerate() {
        plan.cover_direction(port, turn, Direction::Send);
        plan.cover_direction(port, turn, Direction::Receive);
    }
    plan.links
}

/// When nothing has passed, a wider stride may find two working ports that were not neighbours.
fn wider_ring(evidence: &Evidence, ports: &[PortRef]) -> Vec<Link> {
    let stride = evidence.rounds + 1;
    if ports.len() >= 2 * stride {
        ring(ports, stride).collect()
    } else if is_first_retry(evidence) {
        ring(ports, 1).collect()
    } else {
        Vec::new()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Direction {
    Send,
    Receive,
}

/// One rail's links in a retry. No port gets more than [`MAX_CONNECTIONS`] connections.
struct RetryPlan<'a> {
    evidence: &'a Evidence,
    /// The proven ports that may serve as partners. The three maps hold the same ports.
    partners: &'a [PortRef],
    partners_by_network: HashMap<Option<Network>, Vec<PortRef>>,
    partners_by_location: HashMap<&'a Location, Vec<PortRef>>,
    partners_by_switch: HashMap<Option<&'a str>, Vec<PortRef>>,
    connections: HashMap<PortRef, usize>,
    /// The directions in which `links` tests each port with a proven partner that has not flapped.
    covered: HashSet<(PortRef, Direction)>,
    links: Vec<Link>,
}

impl<'a> RetryPlan<'a> {
    fn new(evidence: &'a Evidence, partners: &'a [PortRef]) -> Self {
        let mut plan = Self {
            evidence,
            partners,
            partners_by_network: HashMap::new(),
            partners_by_location: HashMap::new(),
            partners_by_switch: HashMap::new(),
            connections: HashMap::new(),
            covered: HashSet::new(),
            links: Vec::new(),
        };
        for &port in partners {
            plan.partners_by_network.entry(evidence.port(port).network).or_default().push(port);
            plan.partners_by_location.entry(&evidence.nodes[port.node].location).or_default().push(port);
            plan.partners_by_switch.entry(evidence.recorded_switch(port)).or_default().push(port);
        }
        plan
    }

    /// Each suspect that still needs witnesses sends to one partner and receives from another.
    fn test_with_partners(&mut self, suspects: &[PortRef]) {
        for (turn, &suspect) in suspects.iter().enumerate() {
            if is_first_retry(self.evidence) || self.evidence.witnesses(suspect).len() < 2 {
                let partners = self.best_partners(suspect, turn);
                if let Some(&to) = partners.first() {
                    self.add(Link { from: suspect, to });
                }
                if let Some(&from) = partners.get(1) {
                    self.add(Link { from, to: suspect });
                }
            }
        }
    }

    /// A dead uplink shows as suspects that reach each other, or as proven ports that do not.
    fn look_for_split(&mut self, suspects: &[PortRef]) {
        if suspects.is_empty() {
            return;
        }
        // If the suspects are few enough to be drained, each meets every other over the two retries.
        let widest_stride = if suspects.len() > MAX_SUSPECTS {
            1
        } else if is_first_retry(self.evidence) {
            (suspects.len() / 2).min(2)
        } else {
            suspects.len() / 2
        };
        let among_suspects = (1..=widest_stride).flat_map(|stride| ring(suspects, stride));
        for link in among_suspects.chain(ring(self.partners, 1)) {
            if link.from != link.to && self.evidence.tests_between(link.from, link.to).next().is_none() {
                self.add(link);
            }
        }
    }

    /// A link that failed once between two proven ports gets a second try, in the same direction.
    fn repeat_single_failures(&mut self, proven: &[PortRef]) {
        let evidence = self.evidence;
        for &port in proven {
            let links = evidence.tests(port).map(|test| test.link);
            let outgoing: BTreeSet<_> = links.filter(|link| link.from == port).collect();
            for link in outgoing {
                if evidence.is_proven(link.to) && evidence.failures_since_pass(link) == 1 {
                    self.add(link);
                }
            }
        }
    }

    /// Failures cut the ring into pieces. Testing the pieces with each other shows which of them share a side of a
    /// split, or that there is no split at all.
    fn join_parts(&mut self, proven: &[PortRef]) {
        let evidence = self.evidence;
        if proven.iter().all(|&port| evidence.witnesses(port).is_empty()) {
            return;
        }
        let firsts: Vec<_> = parts_of(evidence, proven).iter().map(|part| part[0]).collect();
        // The pieces of a rail with two sides alternate, so a stride of two joins them.
        for stride in (1..=(firsts.len() / 2).min(3)).rev() {
            for link in ring(&firsts, stride) {
                if evidence.tests_between(link.from, link.to).next().is_none() {
                    self.add(link);
                }
            }
        }
    }

    /// A port whose neighbour on one side dropped out of the ring has yet to send, or to receive.
    fn cover_direction(&mut self, port: PortRef, turn: usize, direction: Direction) {
        if has_result(self.evidence, port, direction) || self.covered.contains(&(port, direction)) {
            return;
        }
        if let Some(partner) = self.best_partners(port, turn).into_iter().find(|&partner| partner != port) {
            self.add(match direction {
                Direction::Send => Link { from: port, to: partner },
                Direction::Receive => Link { from: partner, to: port },
            });
        }
    }

    /// Picks two partners: the nearest, and among those the least tried. Each `turn` starts further along
    /// the pools, which spreads the suspects over the partners.
    fn best_partners(&self, port: PortRef, turn: usize) -> Vec<PortRef> {
        let evidence = self.evidence;
        let same_location =
            self.partners_by_location.get(&evidence.nodes[port.node].location).map(Vec::as_slice);
        let same_subnet = self.partners_by_network.get(&evidence.port(port).network).map(Vec::as_slice);
        let switch = evidence.recorded_switch(port);
        let same_switch = switch.and(self.partners_by_switch.get(&switch)).map(Vec::as_slice);
        let mut candidates = Vec::new();
        for pool in [same_switch, same_location, same_subnet, Some(self.partners)].into_iter().flatten() {
            for offset in 0..pool.len().min(CANDIDATES_PER_POOL) {
                let candidate = pool[(2 * turn + offset) % pool.len()];
                if self.has_room(candidate) && !candidates.contains(&candidate) {
                    candidates.push(candidate);
                }
            }
        }
        candidates.sort_by_key(|&candidate| {
            (evidence.distance(port, candidate), evidence.tests_between(port, candidate).count())
        });
        candidates.truncate(2);
        candidates
    }

    fn has_room(&self, port: PortRef) -> bool {
        self.connections.get(&port).is_none_or(|&connections| connections < MAX_CONNECTIONS)
    }

    /// A link is left out if either port has no room for it.
    fn add(&mut self, link: Link) {
        if !self.has_room(link.from) || !self.has_room(link.to) {
            return;
        }
        for (port, partner, direction) in
            [(link.from, link.to, Direction::Send), (link.to, link.from, Direction::Receive)]
        {
            *self.connections.entry(port).or_default() += 1;
            if self.evidence.is_proven(partner) && !self.evidence.has_flapped(partner) {
                self.covered.insert((port, direction));
            }
        }
        self.links.push(link);
    }
}

/// Whether the port has passed in this direction, or has failed in it with a proven partner.
fn has_result(evidence: &Evidence, port: PortRef, direction: Direction) -> bool {
    let mut tests = evidence.tests(port).filter(|test| match direction {
        Direction::Send => test.link.from == port,
        Direction::Receive => test.link.to == port,
    });
    tests.any(|test| match test.outcome {
        Ok(_) => true,
        Err(TestError::Failed(_)) => evidence.is_proven(test.link.partner_of(port)),
        Err(TestError::Untested(_)) => false,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PASS, cluster, dead, examine};

    fn node_pairs(links: &[Link]) -> Vec<(usize, usize)> {
        links.iter().map(|link| (link.from.node, link.to.node)).collect()
    }

    #[test]
    fn the_first_round_is_a_ring_or_a_loopback() {
        let first = |nodes| node_pairs(&next_round(&Evidence::new(cluster(nodes, 1))));
        assert_eq!(first(1), [(0, 0)]);
        assert_eq!(first(2), [(0, 1), (1, 0)]);
        assert_eq!(first(4), [(0, 1), (1, 2), (2, 3), (3, 0)]);
    }

    #[test]
    fn a_healthy_step_takes_one_round() {
        assert_eq!(examine(cluster(64, 8), dead(&[])).rounds, 1);
    }

    #[test]
    fn a_suspect_is_retried_with_other_partners() {
        let evidence = examine(cluster(6, 1), dead(&[(1, 0)]));
        let witnesses = evidence.witnesses(PortRef { node: 1, port: 0 });
        assert_eq!(witnesses.iter().map(|witness| witness.node).collect::<Vec<_>>(), [0, 2, 3, 4]);
        assert_eq!(evidence.rounds, 2);
    }

    #[test]
    fn a_port_whose_neighbour_drops_out_still_sends_and_receives() {
        let mut evidence = Evidence::new(cluster(4, 1));
        let lost = PortRef { node: 1, port: 0 };
        let outcome =
            |link: Link| if link.touches(lost) { Err(TestError::Untested("lost".into())) } else { PASS };
        evidence.record_round(next_round(&evidence).into_iter().map(|link| (link, outcome(link))));
        evidence.record_lost_worker(lost.host(), "crashed");
        assert_eq!(node_pairs(&next_round(&evidence)), [(0, 2)]);
    }

    #[test]
    fn a_few_working_ports_get_no_more_connections_than_they_can_hold() {
        let broken: Vec<_> = (2..40).map(|node| (node, 0)).collect();
        let mut evidence = Evidence::new(cluster(40, 1));
        let fabric = dead(&broken);
        evidence.record_round(next_round(&evidence).into_iter().map(|link| (link, fabric(link))));
        let links = next_round(&evidence);
        assert_eq!(
            links.iter().filter(|link| link.touches(PortRef { node: 0, port: 0 })).count(),
            MAX_CONNECTIONS
        );
    }
}
