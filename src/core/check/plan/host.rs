//! Who tests with whom in host memory. The number of rounds does not depend on the number of nodes.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::check::evidence::Evidence;
use crate::check::round::link_test::MAX_CONNECTIONS;
use crate::check::shortcut::empty_if;
use crate::check::test_result::TestResult;
use crate::model::fabric::Network;
use crate::model::link::{Link, ring};
use crate::model::outcome::TestError;
use crate::model::port_ref::PortRef;

/// The ring, and two retries: the first may be needed just to find ports that work.
pub const MAX_ROUNDS: usize = 3;
/// A port's ends in the first round: one for each neighbour.
pub const RING_CONNECTIONS: usize = 2;
/// The highest `drain.max_per_step`.
const MAX_SUSPECTS: usize = 8;

/// The links of the next round; none when there is nothing more to learn.
pub fn next_round(evidence: &Evidence) -> Vec<Link> {
    empty_if(evidence.has_only_passes(), || rings_or_retries(evidence))
}

fn rings_or_retries(evidence: &Evidence) -> Vec<Link> {
    let mut links = Vec::new();
    for rail in &evidence.rails {
        let seats: Vec<_> = rail.iter().copied().filter(|&seat| evidence.port(seat).usable()).collect();
        match evidence.rounds {
            MAX_ROUNDS.. => {}
            // Among other nodes, a port that reaches only itself has proved nothing.
            _ if seats.len() == 1 && evidence.nodes.len() > 1 => {}
            0 => links.extend(ring(&seats, 1)),
            _ => links.extend(retries(evidence, &seats)),
        }
    }
    links
}

fn retries(evidence: &Evidence, seats: &[PortRef]) -> Vec<Link> {
    let (proven, suspects): (Vec<_>, Vec<_>) = seats.iter().partition(|&&seat| evidence.proven(seat));
    let first_retry = evidence.rounds == 1;
    if proven.is_empty() {
        // A wider stride may find two working ports that were not neighbours.
        let stride = evidence.rounds + 1;
        return match seats.len() {
            size if size >= 2 * stride => ring(seats, stride).collect(),
            _ if first_retry => ring(seats, 1).collect(),
            _ => Vec::new(),
        };
    }
    // A failure with a port whose link comes and goes shows nothing.
    let steady: Vec<_> =
        proven.iter().copied().filter(|&seat| evidence.error_counters(seat).link_drops == 0).collect();
    let partners = if steady.len() < 2 { &proven } else { &steady };
    let mut pairing = Pairing::new(evidence, partners);
    for (turn, &suspect) in suspects.iter().enumerate() {
        if first_retry || evidence.witnesses(suspect).len() < 2 {
            for (index, partner) in pairing.partners(suspect, turn).into_iter().enumerate() {
                let (from, to) = if index == 0 { (suspect, partner) } else { (partner, suspect) };
                pairing.add(Link { from, to });
            }
        }
    }
    // A dead uplink shows as suspects that reach each other, or as working ports that do not.
    if !suspects.is_empty() {
        let untried =
            |link: &Link| link.from != link.to && evidence.tests_between(link.from, link.to).next().is_none();
        // Few enough to be drained: over the two retries, each meets every other.
        let strides = match (suspects.len(), first_retry) {
            (size @ ..=MAX_SUSPECTS, true) => 1..=(size / 2).min(2),
            (size @ ..=MAX_SUSPECTS, false) => 1..=size / 2,
            _ => 1..=1,
        };
        let among_suspects = strides.flat_map(|stride| ring(&suspects, stride));
        among_suspects.chain(ring(partners, 1)).filter(untried).for_each(|link| pairing.add(link));
    }
    // A link that failed between two working ports gets a second try, the same way round.
    for &seat in &proven {
        let sent: BTreeSet<_> =
            evidence.tests(seat).map(|test| test.link).filter(|it| it.from == seat).collect();
        let is_open = |link: &Link| evidence.proven(link.to) && evidence.failures_since_pass(*link) == 1;
        sent.into_iter().filter(is_open).for_each(|link| pairing.add(link));
    }
    // A port whose neighbour on one side dropped out has yet to send, or to receive.
    for (turn, &seat) in proven.iter().enumerate() {
        [true, false].into_iter().for_each(|sends| pairing.cover_role(seat, turn, sends));
    }
    pairing.links
}

/// Spreads suspects over the proven ports of one rail.
struct Pairing<'a> {
    evidence: &'a Evidence,
    proven: &'a [PortRef],
    by_network: HashMap<Option<Network>, Vec<PortRef>>,
    by_leaf: HashMap<&'a Option<String>, Vec<PortRef>>,
    load: HashMap<PortRef, usize>,
    /// Each port that `links` has send (true) or receive, with a proven and steady partner.
    roles: HashSet<(PortRef, bool)>,
    links: Vec<Link>,
}

impl<'a> Pairing<'a> {
    fn new(evidence: &'a Evidence, proven: &'a [PortRef]) -> Self {
        let (mut by_network, mut by_leaf) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for &seat in proven {
            by_network.entry(evidence.port(seat).network).or_default().push(seat);
            by_leaf.entry(&evidence.nodes[seat.node].leaf).or_default().push(seat);
        }
        let (load, roles) = (HashMap::new(), HashSet::new());
        Self { evidence, proven, by_network, by_leaf, load, roles, links: Vec::new() }
    }

    fn has_room(&self, seat: PortRef) -> bool {
        self.load.get(&seat).is_none_or(|&load| load < MAX_CONNECTIONS)
    }

    /// Two proven ports: near ones first, and among those the ones not yet tried. Only a few of each
    /// pool are looked at, which keeps planning linear in the number of nodes.
    fn partners(&self, suspect: PortRef, turn: usize) -> Vec<PortRef> {
        let evidence = self.evidence;
        let pools = [
            self.by_leaf.get(&evidence.nodes[suspect.node].leaf).map_or(&[][..], Vec::as_slice),
            self.by_network.get(&evidence.port(suspect).network).map_or(&[][..], Vec::as_slice),
            self.proven,
        ];
        let mut candidates = Vec::new();
        for pool in pools {
            for seat in (0..pool.len().min(4)).map(|step| pool[(2 * turn + step) % pool.len()]) {
                if self.has_room(seat) && !candidates.contains(&seat) {
                    candidates.push(seat);
                }
            }
        }
        candidates.sort_by_key(|&seat| {
            (evidence.distance(suspect, seat), evidence.tests_between(suspect, seat).count())
        });
        candidates.truncate(2);
        candidates
    }

    fn cover_role(&mut self, seat: PortRef, turn: usize, sends: bool) {
        let evidence = self.evidence;
        let shows = |test: &TestResult| match test.outcome {
            Ok(_) => true,
            Err(TestError::Failed(_)) => evidence.proven(test.link.partner_of(seat)),
            Err(TestError::Untested(_)) => false,
        };
        let mut in_role =
            evidence.tests(seat).filter(|it| seat == if sends { it.link.from } else { it.link.to });
        if !in_role.any(shows)
            && !self.roles.contains(&(seat, sends))
            && let Some(to) = self.partners(seat, turn).into_iter().find(|&partner| partner != seat)
        {
            let link = Link { from: seat, to };
            self.add(if sends { link } else { link.reversed() });
        }
    }

    fn add(&mut self, link: Link) {
        if self.has_room(link.from) && self.has_room(link.to) {
            *self.load.entry(link.from).or_default() += 1;
            *self.load.entry(link.to).or_default() += 1;
            let is_steady =
                |seat| self.evidence.proven(seat) && self.evidence.error_counters(seat).link_drops == 0;
            self.roles.extend(is_steady(link.to).then_some((link.from, true)));
            self.roles.extend(is_steady(link.from).then_some((link.to, false)));
            self.links.push(link);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PASS, cluster, dead, examine};

    fn pairs(links: &[Link]) -> Vec<(usize, usize)> {
        links.iter().map(|link| (link.from.node, link.to.node)).collect()
    }

    #[test]
    fn the_first_round_is_a_ring_or_a_loopback() {
        let first = |nodes| pairs(&next_round(&Evidence::new(cluster(nodes, 1))));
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
        assert_eq!(witnesses.iter().map(|seat| seat.node).collect::<Vec<_>>(), [0, 2, 3, 4]);
        assert_eq!(evidence.rounds, 2);
    }

    #[test]
    fn a_port_whose_neighbour_drops_out_still_sends_and_receives() {
        let mut evidence = Evidence::new(cluster(4, 1));
        let lost = PortRef { node: 1, port: 0 };
        let outcome =
            |link: Link| if link.touches(lost) { Err(TestError::Untested("lost".into())) } else { PASS };
        evidence.record_round(next_round(&evidence).into_iter().map(|link| (link, outcome(link))));
        evidence.lose_worker(lost.host(), "crashed");
        assert_eq!(pairs(&next_round(&evidence)), [(0, 2)]);
    }

    #[test]
    fn a_few_working_ports_are_not_swamped() {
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
