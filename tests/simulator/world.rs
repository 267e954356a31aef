//! A cluster, what is wrong with it, and what its user is up to.

use std::collections::BTreeMap;
use std::time::Duration;

use fabric_check_contract::config::{Config, DrainAction};
use fabric_check_contract::request::{Depth, OnFailure, Request};
use fabric_check_core::model::fabric::Network;
use fabric_check_core::model::node::Node;
use fastrand::Rng;

use crate::fixtures::{cluster, each_port, flatten, with_gpus};

/// A node and a rail.
pub type Spot = (usize, usize);

/// What is wrong at one port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ailment {
    Dead,
    /// Others can write to it and read from it, and its own requests are lost.
    CannotSend,
    Corrupts,
    LinkDown,
    Gone,
    Flaps,
    /// Cut under load at this time.
    Dies(Duration),
    Slow,
    DeadGpu,
    // The node is healthy with any of the rest.
    SmallMtu,
    Lossy,
    /// Only in the job's environment.
    FailsForTheJob,
    WorkerCrashes,
}

impl Ailment {
    pub fn is_the_nodes(self) -> bool {
        !matches!(self, Self::SmallMtu | Self::Lossy | Self::FailsForTheJob | Self::WorkerCrashes)
    }
}

/// What is wrong with one rail's switches. The first three are about a leaf, and the rest about two nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    SwitchOff(usize),
    SwitchDropsAll(usize),
    DeadUplink(usize),
    OneWayLoss(usize, usize),
    SlowPair(usize, usize),
}

/// What befalls the probes' own messages, at their all-gather with this number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Lost(u32),
    Late(u32, Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    Honest,
    /// Drops, delays, swaps, replays and forges the wardens' messages.
    Tampers,
    /// Writes the requests, too.
    Frames(Spot),
    /// Also floods that port, or keeps its node's CPUs busy.
    Jams(Spot),
    Starves(Spot),
    /// Plays the port's warden a hearing from before it was repaired.
    Replays(Spot),
}

impl User {
    pub fn victim(self) -> Option<Spot> {
        match self {
            Self::Honest | Self::Tampers => None,
            Self::Frames(spot) | Self::Jams(spot) | Self::Starves(spot) | Self::Replays(spot) => Some(spot),
        }
    }
}

/// A rule that the simulator breaks around the shipped code, to show that the properties notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    StaleNonces,
    NoWatchOnTheUser,
    NoLeafRule,
    OneProbeHearsLess,
    RetriesWithoutEnd,
    NoRetry,
}

#[derive(Clone)]
pub struct World {
    pub seed: u64,
    /// As they are when healthy.
    pub nodes: Vec<Node>,
    pub rails: usize,
    pub leaves: Vec<usize>,
    pub slurm_has_topology: bool,
    pub controller_is_up: bool,
    pub config: Config,
    pub request: Request,
    pub ailments: BTreeMap<Spot, Ailment>,
    pub outages: BTreeMap<usize, Outage>,
    pub mishap: Option<Mishap>,
    pub user: User,
    pub sabotage: Option<Sabotage>,
}

pub fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Mostly small, since that is where the rules have their corners.
fn size(rng: &mut Rng, most_nodes: usize) -> (usize, u8) {
    let (nodes, rails) = match rng.u32(..100_000) {
        0 => (4096, 32),
        1..20 => (4096, 4),
        20..300 => (512, 8),
        300..2000 => (8, 32),
        2000..8000 => (48, 4),
        _ => (10, 3),
    };
    (rng.usize(1..=nodes.min(most_nodes)), rng.u8(1..=rails))
}

impl World {
    pub fn healthy(seed: u64, nodes: Vec<Node>) -> Self {
        Self {
            seed,
            rails: nodes[0].ports.len(),
            leaves: vec![0; nodes.len()],
            nodes,
            slurm_has_topology: false,
            controller_is_up: true,
            config: Config::default(),
            request: Request::default(),
            ailments: BTreeMap::new(),
            outages: BTreeMap::new(),
            mishap: None,
            user: User::Honest,
            sabotage: None,
        }
    }

    pub fn with_dead_neighbours(seed: u64, (nodes, rails): (usize, u8)) -> Self {
        let mut world = Self::healthy(seed, cluster(nodes, rails));
        world.config.drain.max_per_step = 3;
        world.ailments = (70..73).map(|node| ((node, usize::from(rails) - 1), Ailment::Dead)).collect();
        world
    }

    pub fn new(seed: u64, most_nodes: usize) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (size, rails) = size(rng, most_nodes);
        let known = !one_in(rng, 4);
        let nodes = each_port(cluster(size, rails), |port| port.expected = known);
        let nodes = match rng.u8(..8) {
            0 => flatten(nodes),
            1 => each_port(nodes, |it| {
                it.network = Some(Network::InfiniBand { prefix: 0xfe80 << 48, manager: 1 })
            }),
            _ => nodes,
        };
        let mut world = Self::healthy(seed, if one_in(rng, 4) { with_gpus(nodes) } else { nodes });
        let (leaves, scattered) = (rng.usize(1..=size.div_ceil(3)) + usize::from(one_in(rng, 3)), rng.bool());
        world.leaves =
            (0..size).map(|it| if scattered { rng.usize(..leaves) } else { it * leaves / size }).collect();
        (world.slurm_has_topology, world.controller_is_up) = (rng.bool(), !one_in(rng, 30));
        world.choose_settings(rng);
        if !one_in(rng, 8) {
            world.break_things(rng);
        }
        world.mishap = one_in(rng, 10).then(|| match rng.u32(1..16) {
            gather if rng.bool() => Mishap::Lost(gather),
            gather => Mishap::Late(gather, Duration::from_secs(rng.u64(1..40))),
        });
        let victim = world.any_spot(rng);
        let users = [
            User::Tampers,
            User::Frames(victim),
            User::Jams(victim),
            User::Starves(victim),
            User::Replays(victim),
        ];
        world.user = if one_in(rng, 3) { pick(rng, &users) } else { User::Honest };
        world
    }

    fn choose_settings(&mut self, rng: &mut Rng) {
        let drain = &mut self.config.drain;
        (drain.max_per_step, drain.slow) = (pick(rng, &[0, 1, 2, 2, 2, 4, 8]), rng.bool());
        if one_in(rng, 10) {
            drain.action = pick(rng, &[DrainAction::Annotate, DrainAction::Report]);
        }
        let is_full = self.nodes.len() * self.rails * self.rails <= 200 && one_in(rng, 8);
        self.request = Request {
            depth: if is_full { Depth::Full } else { Depth::Quick },
            on_failure: pick(
                rng,
                &[OnFailure::Abort, OnFailure::Warn, OnFailure::Degrade, OnFailure::Degrade],
            ),
            strict: one_in(rng, 4),
        };
    }

    fn any_spot(&self, rng: &mut Rng) -> Spot {
        (rng.usize(..self.nodes.len()), rng.usize(..self.rails))
    }

    fn break_things(&mut self, rng: &mut Rng) {
        use Ailment::*;
        let mut spot = self.any_spot(rng);
        for _ in 0..pick(rng, &[0, 0, 1, 1, 1, 1, 2, 2, 3, 6]) {
            let dies = Dies(Duration::from_millis(rng.u64(..3000)));
            let gpu = if self.nodes[0].gpus.pairs.is_empty() { Dead } else { DeadGpu };
            let ailment = if one_in(rng, 4) {
                pick(rng, &[SmallMtu, Lossy, FailsForTheJob, WorkerCrashes])
            } else {
                pick(rng, &[Dead, Dead, CannotSend, Corrupts, LinkDown, Gone, Flaps, dies, Slow, gpu, gpu])
            };
            let rails = if one_in(rng, 10) { 0..self.rails } else { spot.1..spot.1 + 1 };
            self.ailments.extend(rails.map(|rail| ((spot.0, rail), ailment)));
            spot = if rng.bool() { ((spot.0 + 1) % self.nodes.len(), spot.1) } else { self.any_spot(rng) };
        }
        for _ in 0..pick(rng, &[0, 0, 0, 1, 1, 2]) {
            let ((node, rail), (other, _)) = (self.any_spot(rng), self.any_spot(rng));
            let (leaf, next) = (self.leaves[node], (node + 1) % self.nodes.len());
            let other = pick(rng, &[next, other]);
            let outages = [
                Outage::SwitchOff(leaf),
                Outage::SwitchDropsAll(leaf),
                Outage::DeadUplink(leaf),
                Outage::OneWayLoss(node, other),
                Outage::SlowPair(node, other),
            ];
            self.outages.insert(rail, pick(rng, &outages[..if other == node { 3 } else { 5 }]));
        }
    }

    pub fn ailment(&self, spot: Spot) -> Option<Ailment> {
        self.ailments.get(&spot).copied()
    }

    pub fn leaf_name(&self, node: usize) -> Option<String> {
        let is_shown = self.slurm_has_topology && self.sabotage != Some(Sabotage::NoLeafRule);
        is_shown.then(|| format!("leaf{}", self.leaves[node]))
    }

    /// Nodes are named `n1`, `n2`, ..., and their devices `rxe0`, `rxe1`, ...
    pub fn number(name: &str) -> usize {
        name.trim_start_matches(char::is_alphabetic).parse().unwrap()
    }
}
