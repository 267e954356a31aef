//! Plans the path sweep: which ports connect flows to which, so that every path out of a leaf switch is likely to carry
//! some. The flows of a port are bounded, whatever the size of the step.
//!
//! RoCE switches hash each flow to a path, so every flow counts. InfiniBand switches go by the destination's LID, so
//! only another partner adds a path. There, one dead cable can carry all of a port's flows to other leaves, so each port
//! also has flows to its two neighbours in the ring. Those tell such a cable from a port that has died since the ring.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;

use super::host::RING_CONNECTIONS;
use crate::check::evidence::Evidence;
use crate::check::round::flow_plan::{Flow, FlowEnd, FlowPlan};
use crate::check::round::flows::MAX_FLOW_LABEL;
use crate::model::fabric::Network;
use crate::model::link::{Link, ring};
use crate::model::port_ref::PortRef;
use crate::model::transport::Transport;

/// A port has at most this many partners. On Ethernet each takes an entry in the kernel's neighbour table, whose default
/// size is 1,024 for all of a node's ports.
const MAX_PARTNERS: usize = 32;
/// With no topology, the sweep is sized for a leaf that has this many of the step's ports.
const ASSUMED_PORTS_PER_LEAF: usize = 4;
/// With no topology, the most flows that all ports of a large rail have together.
const MAX_UNAIMED_FLOWS: usize = 1 << 16;

/// How hard a sweep looks.
#[derive(Clone, Copy)]
pub struct Effort {
    /// The number of equal-cost paths among which one dead path is to be found.
    pub paths: usize,
    /// That many flows all miss one such path less than one time in a hundred.
    flows_per_leaf: usize,
    /// A leaf with many ports has as many uplinks, so its flows must grow with its ports.
    least_per_port: usize,
    pub most_per_port: usize,
}

impl Effort {
    pub fn of(full: bool) -> Self {
        match full {
            false => Self { paths: 16, flows_per_leaf: 72, least_per_port: 16, most_per_port: 32 },
            true => Self { paths: 64, flows_per_leaf: 384, least_per_port: 32, most_per_port: 256 },
        }
    }
}

/// The ports of one rail that take part, and the leaf switches that they are under.
pub struct Members {
    pub ports: Vec<PortRef>,
    /// A number for each port's leaf. Where the leaves are unknown, each port counts as alone on its own.
    pub leaves: Vec<usize>,
    /// How many of the ports each leaf has.
    pub leaf_sizes: Vec<usize>,
    pub has_topology: bool,
    pub is_infiniband: bool,
}

impl Members {
    pub fn of(evidence: &Evidence, rail: usize) -> Self {
        let takes_part = |&port: &PortRef| {
            let facts = evidence.port(port);
            facts.is_usable() && facts.transport == Transport::Verbs && evidence.nodes[port.node].sweeps_paths
        };
        Self::new(evidence, evidence.rails[rail].iter().copied().filter(takes_part).collect())
    }

    pub fn new(evidence: &Evidence, ports: Vec<PortRef>) -> Self {
        let mut numbers = HashMap::new();
        let mut number_of = |port: &PortRef| {
            let next = numbers.len();
            *numbers.entry(&evidence.nodes[port.node].location).or_insert(next)
        };
        let mut leaves: Vec<_> = ports.iter().map(&mut number_of).collect();
        let is_infiniband =
            ports.iter().any(|&port| matches!(evidence.port(port).network, Some(Network::InfiniBand { .. })));
        // A block may span several leaves, so a test of every route must take in the pairs within it.
        let hides_routes = is_infiniband
            && ports.len() <= MAX_PARTNERS + 1
            && !numbers.keys().all(|location| location.has_switch());
        // One location for all says nothing: it may be a block, or a switch that stands for the whole cluster.
        let has_topology = numbers.len() > 1 && !hides_routes;
        if !has_topology {
            leaves = (0..ports.len()).collect();
        }
        let mut leaf_sizes = vec![0; leaves.iter().max().map_or(0, |last| last + 1)];
        leaves.iter().for_each(|&leaf| leaf_sizes[leaf] += 1);
        Self { ports, leaves, leaf_sizes, has_topology, is_infiniband }
    }

    pub fn tests_every_pair(&self) -> bool {
        self.is_infiniband && self.ports.len() <= MAX_PARTNERS + 1
    }

    /// With no topology, how many of the rail's `flows` between random partners leave the assumed leaf.
    pub fn estimated_flows_per_leaf(&self, flows: usize) -> usize {
        let all = self.ports.len();
        let inside = ASSUMED_PORTS_PER_LEAF.min(all / 2);
        2 * flows * inside * (all - inside) / (all * (all - 1))
    }

    /// How many flows each port should have.
    fn wanted(&self, effort: Effort) -> Vec<usize> {
        if !self.has_topology {
            let is_enough = |&each: &usize| {
                self.estimated_flows_per_leaf(each * self.ports.len() / 2) >= effort.flows_per_leaf
            };
            let most =
                (MAX_UNAIMED_FLOWS / self.ports.len()).clamp(effort.least_per_port, effort.most_per_port);
            return vec![(effort.least_per_port..most).find(is_enough).unwrap_or(most); self.ports.len()];
        }
        let of_leaf =
            |&leaf: &usize| effort.flows_per_leaf.div_ceil(self.leaf_sizes[leaf]).max(effort.least_per_port);
        self.leaves.iter().map(of_leaf).collect()
    }
}

pub fn plan(evidence: &Evidence) -> FlowPlan {
    let mut rng = Rng::with_seed(evidence.seed);
    let of_rail = |rail| flows_of(&Members::of(evidence, rail), Effort::of(evidence.full), &mut rng);
    FlowPlan((0..evidence.rails.len()).map(of_rail).collect())
}

fn flows_of(members: &Members, effort: Effort, rng: &mut Rng) -> Vec<Flow> {
    if members.ports.len() < 2 {
        return Vec::new();
    }
    let pairs =
        if members.tests_every_pair() { every_pair(members) } else { random_pairs(members, effort, rng) };
    let labels = (1..=MAX_FLOW_LABEL).cycle().skip(rng.usize(..usize::from(MAX_FLOW_LABEL)));
    let mut counts = vec![0; members.ports.len()];
    let mut next_end = |member: usize| {
        let PortRef { node, port } = members.ports[member];
        counts[member] += 1;
        Some(FlowEnd { node: node.try_into().ok()?, port: port.try_into().ok()?, index: counts[member] - 1 })
    };
    let flow = |(pair, label): (Link<usize>, u16)| {
        let label = if members.is_infiniband { 0 } else { label };
        Some(Flow { from: next_end(pair.from)?, to: next_end(pair.to)?, label })
    };
    pairs.into_iter().zip(labels).filter_map(flow).collect()
}

fn ring_pairs(members: &Members) -> Vec<Link<usize>> {
    ring(&Vec::from_iter(0..members.ports.len()), 1).collect()
}

/// Each port sends on about half of its flows.
fn every_pair(members: &Members) -> Vec<Link<usize>> {
    let of_ring: HashSet<_> = ring_pairs(members).into_iter().map(Link::undirected).collect();
    let pairs = (0..members.ports.len()).flat_map(|from| (0..from).map(move |to| Link { from, to }));
    pairs
        .filter(|pair| {
            members.leaves[pair.from] != members.leaves[pair.to] || of_ring.contains(&pair.undirected())
        })
        .map(|pair| if (pair.from + pair.to) % 2 == 0 { pair } else { pair.reversed() })
        .collect()
}

/// Each pass matches the ports at random across leaves, and so gives a port at most one flow. A match becomes a flow
/// if either end wants more.
fn random_pairs(members: &Members, effort: Effort, rng: &mut Rng) -> Vec<Link<usize>> {
    let mut wanted = members.wanted(effort);
    let seeds: Vec<_> = (0..MAX_PARTNERS).map(|_| rng.u64(..)).collect();
    let passes = if members.is_infiniband { MAX_PARTNERS - RING_CONNECTIONS } else { effort.most_per_port };
    let mut pairs = if members.is_infiniband { ring_pairs(members) } else { Vec::new() };
    let mut known: HashSet<_> = pairs.iter().map(|pair| pair.undirected()).collect();
    for &seed in seeds.iter().cycle().take(passes) {
        if wanted.iter().all(|&flows| flows == 0) {
            break;
        }
        for pair in random_matching(&members.leaves, seed) {
            if wanted[pair.from] + wanted[pair.to] > 0
                && (!members.is_infiniband || known.insert(pair.undirected()))
            {
                pair.distinct_ends().for_each(|end| wanted[end] = wanted[end].saturating_sub(1));
                pairs.push(pair);
            }
        }
    }
    pairs
}

fn random_matching(leaves: &[usize], seed: u64) -> Vec<Link<usize>> {
    let mut order: Vec<_> = (0..leaves.len()).collect();
    Rng::with_seed(seed).shuffle(&mut order);
    // The ports that wait for a partner are all under one leaf.
    let mut waiting = Vec::new();
    let mut pairs = Vec::new();
    for to in order {
        match waiting.pop_if(|&mut from| leaves[from] != leaves[to]) {
            Some(from) => pairs.push(Link { from, to }),
            None => waiting.push(to),
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::fixtures::{cluster, each_port, leaf};
    use crate::model::location::{Location, UnitKind};

    /// Each number of `leaves` is how many nodes a leaf has.
    fn flows(leaves: &[usize], full: bool, is_infiniband: bool) -> (Vec<Flow>, Vec<usize>) {
        let leaf_of: Vec<_> = leaves.iter().enumerate().flat_map(|(leaf, &size)| vec![leaf; size]).collect();
        let mut nodes = cluster(leaf_of.len(), 1);
        if is_infiniband {
            nodes =
                each_port(nodes, |port| port.network = Some(Network::InfiniBand { prefix: 1, sm_lid: 1 }));
        }
        for (node, number) in nodes.iter_mut().zip(&leaf_of) {
            (node.location, node.sweeps_paths) = (leaf(&format!("leaf{number}")), true);
        }
        let mut evidence = Evidence::new(nodes);
        evidence.full = full;
        (plan(&evidence).of_rail(0).to_vec(), leaf_of)
    }

    fn partners(flows: &[Flow]) -> BTreeMap<u32, Vec<u32>> {
        let mut partners: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (own, other) in flows.iter().flat_map(|flow| [(flow.from, flow.to), (flow.to, flow.from)]) {
            let known = partners.entry(own.node).or_default();
            assert_eq!(usize::from(own.index), known.len());
            known.push(other.node);
        }
        partners
    }

    #[test]
    fn every_leaf_gets_its_flows_and_no_port_more_than_its_share() {
        let shapes: [&[usize]; 6] = [&[1, 1], &[4, 4], &[30, 2], &[3; 11], &[32; 128], &[1, 32, 32, 32, 32]];
        for (leaves, full) in shapes.into_iter().flat_map(|leaves| [(leaves, false), (leaves, true)]) {
            let effort = Effort::of(full);
            let (flows, leaf_of) = flows(leaves, full, false);
            assert!(
                flows.iter().all(|flow| leaf_of[flow.from.node as usize] != leaf_of[flow.to.node as usize])
            );
            let mut of_leaf = vec![0; leaves.len()];
            for (node, partners) in partners(&flows) {
                assert!(partners.len() <= effort.most_per_port, "{leaves:?}");
                assert!(BTreeSet::from_iter(&partners).len() <= MAX_PARTNERS);
                of_leaf[leaf_of[node as usize]] += partners.len();
            }
            // A few small leaves cannot match a large one flow for flow, and an odd port sits a pass out.
            let smallest = leaves.iter().min().unwrap();
            let least = effort.flows_per_leaf.min(smallest * effort.most_per_port * 9 / 10);
            assert!(of_leaf.iter().all(|&flows| flows >= least), "{leaves:?} {of_leaf:?}");
        }
    }

    #[test]
    fn flows_between_two_ports_have_different_labels() {
        let (flows, _) = flows(&[1, 1], true, false);
        let labels: BTreeSet<_> = flows.iter().map(|flow| flow.label).collect();
        assert!(labels.len() == 256 && !labels.contains(&0));
    }

    #[test]
    fn infiniband_gets_other_partners_and_not_more_flows() {
        // Six links of the ring stay within a leaf.
        assert_eq!(flows(&[4, 4], true, true).0.len(), 4 * 4 + 6);
        assert_eq!(flows(&[5], false, true).0.len(), 10);
        for partners in partners(&flows(&[16; 8], false, true).0).values() {
            assert!(
                (18..=MAX_PARTNERS).contains(&partners.len())
                    && BTreeSet::from_iter(partners).len() == partners.len()
            );
        }
    }

    #[test]
    fn a_small_infiniband_step_also_tests_the_pairs_within_a_block() {
        let mut nodes = each_port(cluster(8, 1), |port| {
            port.network = Some(Network::InfiniBand { prefix: 1, sm_lid: 1 })
        });
        for (index, node) in nodes.iter_mut().enumerate() {
            node.location = Location::within(UnitKind::Block, ["a", "b"][index / 4]);
            node.sweeps_paths = true;
        }
        assert_eq!(plan(&Evidence::new(nodes)).of_rail(0).len(), 8 * 7 / 2);
    }

    #[test]
    fn one_node_has_no_flows() {
        assert_eq!(flows(&[1], false, false).0, []);
    }
}
