//! A cluster, what is wrong with it, and what its user is up to.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fabric_check_contract::config::{Config, DrainAction};
use fabric_check_contract::request::{Depth, OnFailure, Request};
use fabric_check_core::model::fabric::{LinkState, Network};
use fabric_check_core::model::location::{Location, UnitKind};
use fabric_check_core::model::node::Node;
use fabric_check_core::model::slurm_topology::SlurmTopology;
use fabric_check_core::wording::host_list;
use fastrand::Rng;

use crate::cluster::{JOB, Stored};
use crate::fixtures::{cluster, each_port, flatten, route_each_port, with_gpus};
use crate::probes::{MAX_NODES_ALL_RUN, STEP_START_TIME};
use crate::tree::{DeadCable, Pods, Tree};

/// A ConnectX makes seven tries of at least 537 ms each.
pub const CONNECTX_RETRY_TIME: Duration = Duration::from_millis(7 * 537);

/// A node and a rail.
pub type NodeRail = (usize, usize);

/// A link is down between these times of a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blink {
    pub from: Duration,
    pub until: Duration,
}

impl Blink {
    /// The link is down for up to 3 s as the step starts. Where every probe is run, it may instead drop under a test.
    pub fn new(rng: &mut Rng, nodes: usize) -> Self {
        let under_a_test = nodes <= MAX_NODES_ALL_RUN && one_in(rng, 3);
        let from = Duration::from_millis(if under_a_test { rng.u64(900..1100) } else { 0 });
        Self { from, until: from.max(STEP_START_TIME) + Duration::from_millis(rng.u64(100..3000)) }
    }
}

/// What is wrong at one port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PortFault {
    Dead,
    /// Others can write to the port and read from it, and its own requests are lost.
    CannotSend,
    Corrupts,
    LinkDown,
    Gone,
    Flaps,
    /// The cable is cut under load at this time.
    Dies(Duration),
    Slow,
    DeadGpu,
    /// The link drops again in job after job. In any one step, that looks like [`Self::Blinks`].
    KeepsBlinking(Blink),
    // A node with any of the faults below is healthy.
    Blinks(Blink),
    SmallMtu,
    Lossy,
    /// The port fails only in the job's environment.
    FailsForTheJob,
    WorkerCrashes,
}

impl PortFault {
    pub fn is_the_nodes(self) -> bool {
        !matches!(
            self,
            Self::Blinks(_) | Self::SmallMtu | Self::Lossy | Self::FailsForTheJob | Self::WorkerCrashes
        )
    }
}

/// What is wrong with one rail's switches. A single number is a leaf, and two are nodes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    SwitchOff(usize),
    SwitchBlinks(usize, Blink),
    SwitchDropsAll(usize),
    DeadUplink(usize),
    OneWayLoss(usize, usize),
    SlowPair(usize, usize),
    DeadPath(DeadCable),
    /// The packets of every flow are spread over all uplinks, of which one is dead.
    SprayedOverDeadPath(usize),
    /// One flow in 16 fails, and another each time.
    LosesSomeFlows(usize),
}

/// What happens to the probes' all-gather with this number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GatherFault {
    Lost(u32),
    Late(u32, Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    Honest,
    /// The user drops, delays, swaps, replays and forges the wardens' messages.
    Tampers,
    /// The user also sends the wardens requests that accuse this port.
    Frames(NodeRail),
    /// The user frames the port, and floods it.
    Jams(NodeRail),
    /// The user frames the port, and keeps its node's CPUs busy.
    Starves(NodeRail),
    /// The user plays the port's warden a confirmation that was recorded before a repair.
    Replays(NodeRail),
}

impl User {
    pub fn victim(self) -> Option<NodeRail> {
        match self {
            Self::Honest | Self::Tampers => None,
            Self::Frames(port) | Self::Jams(port) | Self::Starves(port) | Self::Replays(port) => Some(port),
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
    LauncherNeverTimesOut,
    WorkersHideFailures,
}

#[derive(Clone)]
pub struct World {
    pub seed: u64,
    /// The step's start, since 1970.
    pub date: Duration,
    pub job: u32,
    pub stored: Rc<Stored>,
    /// The cluster's nodes that are not in the step, each with its leaf.
    pub outside: BTreeMap<String, usize>,
    /// The step's nodes, as they are when healthy.
    pub nodes: Vec<Node>,
    pub rails: usize,
    pub leaves: Vec<usize>,
    pub tree: Tree,
    pub slurm_has_topology: bool,
    /// Every node has recorded the switch of each of its ports.
    pub has_cable_records: bool,
    /// The NICs retry for this long, however little a queue pair asks for.
    pub least_retry_time: Duration,
    pub controller_is_up: bool,
    pub config: Config,
    pub request: Request,
    pub port_faults: BTreeMap<NodeRail, PortFault>,
    pub outages: BTreeMap<usize, Outage>,
    pub gather_fault: Option<GatherFault>,
    pub user: User,
    pub sabotage: Option<Sabotage>,
}

pub fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Most clusters are small, since the rules have their corner cases there.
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

pub fn any_nodes(rng: &mut Rng, size: usize, rails: u8) -> Vec<Node> {
    let known = !one_in(rng, 4);
    let nodes = each_port(cluster(size, rails), |port| port.expected = known);
    let nodes = match rng.u8(..8) {
        0 => flatten(nodes),
        1 => each_port(nodes, |port| {
            port.network = Some(Network::InfiniBand { prefix: 0xfe80 << 48, sm_lid: 1 })
        }),
        2 => route_each_port(nodes),
        _ => nodes,
    };
    if one_in(rng, 4) { with_gpus(nodes) } else { nodes }
}

pub fn any_leaves(rng: &mut Rng, size: usize) -> Vec<usize> {
    let leaves = rng.usize(1..=size.div_ceil(3)) + usize::from(one_in(rng, 3));
    let scattered = rng.bool();
    (0..size).map(|node| if scattered { rng.usize(..leaves) } else { node * leaves / size }).collect()
}

impl User {
    pub fn any_hostile(rng: &mut Rng, victim: NodeRail) -> Self {
        pick(
            rng,
            &[
                Self::Tampers,
                Self::Frames(victim),
                Self::Jams(victim),
                Self::Starves(victim),
                Self::Replays(victim),
            ],
        )
    }
}

impl World {
    pub fn healthy(seed: u64, nodes: Vec<Node>) -> Self {
        Self {
            seed,
            date: Duration::ZERO,
            job: JOB,
            stored: Rc::default(),
            outside: BTreeMap::new(),
            rails: nodes[0].ports.len(),
            leaves: vec![0; nodes.len()],
            nodes,
            tree: Tree::two_levels(16),
            slurm_has_topology: false,
            has_cable_records: false,
            least_retry_time: Duration::ZERO,
            controller_is_up: true,
            config: Config::default(),
            request: Request::default(),
            port_faults: BTreeMap::new(),
            outages: BTreeMap::new(),
            gather_fault: None,
            user: User::Honest,
            sabotage: None,
        }
    }

    pub fn with_dead_neighbours(seed: u64, (nodes, rails): (usize, u8)) -> Self {
        let mut world = Self::healthy(seed, cluster(nodes, rails));
        world.config.drain.max_per_step = 3;
        world.port_faults = (70..73).map(|node| ((node, usize::from(rails) - 1), PortFault::Dead)).collect();
        world
    }

    pub fn new(seed: u64, most_nodes: usize) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let (size, rails) = size(rng, most_nodes);
        let mut world = Self::healthy(seed, any_nodes(rng, size, rails));
        world.leaves = any_leaves(rng, size);
        world.slurm_has_topology = rng.bool();
        world.controller_is_up = !one_in(rng, 30);
        world.choose_settings(rng);
        if !one_in(rng, 8) {
            world.break_things(rng);
        }
        world.gather_fault = one_in(rng, 10).then(|| match rng.u32(1..16) {
            gather if rng.bool() => GatherFault::Lost(gather),
            gather => GatherFault::Late(gather, Duration::from_secs(rng.u64(1..40))),
        });
        let victim = world.any_port(rng);
        world.user = if one_in(rng, 3) { User::any_hostile(rng, victim) } else { User::Honest };
        if one_in(rng, 8) {
            world.break_a_path(rng);
        }
        world
    }

    fn break_a_path(&mut self, rng: &mut Rng) {
        let pods = rng.bool().then_some(Pods { leaves: 2, cores: 2 });
        self.tree = Tree { uplinks: pick(rng, &[2, 4, 16]), pods, is_symmetric: rng.bool() };
        let (node, rail) = self.any_port(rng);
        let (leaf, uplink) = (self.leaves[node], rng.usize(..self.tree.uplinks));
        let outages = [
            Outage::DeadPath(DeadCable::OfLeaf { leaf, uplink }),
            Outage::DeadPath(DeadCable::OfPod { pod: leaf / 2, spine: uplink, core: 0 }),
            Outage::SprayedOverDeadPath(leaf),
            Outage::LosesSomeFlows(leaf),
        ];
        self.outages.entry(rail).or_insert(pick(rng, &outages));
    }

    pub fn is_infiniband(&self, rail: usize) -> bool {
        matches!(self.nodes[0].ports[rail].network, Some(Network::InfiniBand { .. }))
    }

    fn choose_settings(&mut self, rng: &mut Rng) {
        let drain = &mut self.config.drain;
        drain.max_per_step = pick(rng, &[0, 1, 2, 2, 2, 4, 8]);
        drain.slow = rng.bool();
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

    pub fn any_port(&self, rng: &mut Rng) -> NodeRail {
        (rng.usize(..self.nodes.len()), rng.usize(..self.rails))
    }

    fn break_things(&mut self, rng: &mut Rng) {
        use PortFault::*;
        let mut port = self.any_port(rng);
        for _ in 0..pick(rng, &[0, 0, 1, 1, 1, 1, 2, 2, 3, 6]) {
            let dies = Dies(Duration::from_millis(rng.u64(..3000)));
            let gpu = if self.nodes[0].gpus.pairs.is_empty() { Dead } else { DeadGpu };
            let port_fault = if one_in(rng, 4) {
                let blinks = Blinks(Blink::new(rng, self.nodes.len()));
                pick(rng, &[blinks, blinks, SmallMtu, Lossy, FailsForTheJob, WorkerCrashes])
            } else {
                pick(rng, &[Dead, Dead, CannotSend, Corrupts, LinkDown, Gone, Flaps, dies, Slow, gpu, gpu])
            };
            let rails = if one_in(rng, 10) { 0..self.rails } else { port.1..port.1 + 1 };
            self.port_faults.extend(rails.map(|rail| ((port.0, rail), port_fault)));
            port = if rng.bool() { ((port.0 + 1) % self.nodes.len(), port.1) } else { self.any_port(rng) };
        }
        for _ in 0..pick(rng, &[0, 0, 0, 1, 1, 2]) {
            let (node, rail) = self.any_port(rng);
            let (other, _) = self.any_port(rng);
            let leaf = self.leaves[node];
            let next = (node + 1) % self.nodes.len();
            let other = pick(rng, &[next, other]);
            let outages = [
                Outage::SwitchOff(leaf),
                Outage::SwitchBlinks(leaf, Blink::new(rng, self.nodes.len())),
                Outage::SwitchDropsAll(leaf),
                Outage::DeadUplink(leaf),
                Outage::OneWayLoss(node, other),
                Outage::SlowPair(node, other),
            ];
            self.outages.insert(rail, pick(rng, &outages[..if other == node { 4 } else { 6 }]));
        }
    }

    pub fn port_fault(&self, port: NodeRail) -> Option<PortFault> {
        self.port_faults.get(&port).copied()
    }

    /// The leaf as Slurm names it, if it does.
    pub fn location(&self, leaf: usize) -> Location {
        let is_shown = self.slurm_has_topology && self.sabotage != Some(Sabotage::NoLeafRule);
        if is_shown {
            Location::within(UnitKind::Switch, &format!("leaf{leaf}"))
        } else {
            Location::default()
        }
    }

    /// A step of an odd size runs where the default topology is flat, so its probes must ask the controller.
    pub fn location_in_variables(&self, node: usize) -> Location {
        let is_default = self.nodes.len().is_multiple_of(2) || !self.controller_is_up;
        if is_default { self.location(self.leaves[node]) } else { Location::default() }
    }

    pub fn topology(&self) -> SlurmTopology {
        let mut members: BTreeMap<usize, Vec<&str>> = BTreeMap::new();
        for (name, &leaf) in self.nodes.iter().map(|node| &node.name).zip(&self.leaves).chain(&self.outside) {
            members.entry(leaf).or_default().push(name);
        }
        let unit = |(leaf, names): (usize, Vec<&str>)| {
            Some((self.location(leaf).units().first()?.clone(), host_list(names).parse().unwrap()))
        };
        SlurmTopology { names: Vec::new(), units: members.into_iter().filter_map(unit).collect() }
    }

    fn blink(&self, (node, rail): NodeRail) -> Option<Blink> {
        let of_cable = match self.port_fault((node, rail)) {
            Some(PortFault::Blinks(blink) | PortFault::KeepsBlinking(blink)) => Some(blink),
            _ => None,
        };
        let of_switch = match self.outages.get(&rail) {
            Some(&Outage::SwitchBlinks(leaf, blink)) if leaf == self.leaves[node] => Some(blink),
            _ => None,
        };
        of_switch.or(of_cable)
    }

    pub fn link_state(&self, (node, rail): NodeRail, now: Duration) -> LinkState {
        match self.port_fault((node, rail)) {
            Some(PortFault::Gone) => LinkState::Missing,
            Some(PortFault::LinkDown) => LinkState::Down,
            _ if self.outages.get(&rail) == Some(&Outage::SwitchOff(self.leaves[node])) => LinkState::Down,
            _ if self.blink((node, rail)).is_some_and(|blink| (blink.from..blink.until).contains(&now)) => {
                LinkState::Down
            }
            _ => LinkState::Active,
        }
    }

    /// How much the port's counter of drops grows after `since`, and up to `now`.
    pub fn link_drops(&self, port: NodeRail, since: Duration, now: Duration) -> u64 {
        match self.port_fault(port) {
            Some(PortFault::Flaps) => 2,
            _ => self.blink(port).is_some_and(|blink| since < blink.from && blink.from <= now).into(),
        }
    }

    /// Gives the index of the step's node with this name.
    pub fn node_named(&self, name: &str) -> Option<usize> {
        self.nodes.iter().position(|node| node.name == name)
    }
}

/// Gives the rail of the device with this name. Devices are named `rxe0`, `rxe1` and so on.
pub fn rail_of(device: &str) -> usize {
    device.trim_start_matches("rxe").parse().unwrap()
}

/// `SEEDS=7..8` picks the seeds of a long run, and `EXPLAIN=1` prints each world with its report.
pub fn chosen_seeds() -> std::ops::Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or_default();
    let bounds = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    bounds.expect("set SEEDS to a range, such as 0..1000000")
}
