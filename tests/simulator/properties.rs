//! What must hold of every run, judged by what was really wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fabric_check_contract::config::{DrainAction, HostList};
use fabric_check_core::model::finding::{Finding, Severity};
use fabric_check_core::report::text::render;
use fabric_check_core::report::{Decision, Verdict};

use crate::launcher::{Run, Task};
use crate::world::{NodeRail, Outage, PortFault, User, World, rail_of};

/// A check may need a ring, a rematch, the ring again with two retries, and three rounds for GPUs.
const MOST_ROUNDS: usize = 8;
/// The suspects of two confirmations, and eight nodes with a local fault, may each make seven calls, at any size.
const MOST_CALLS: usize = 24 * 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Property {
    NoHealthyNodeIsDrained,
    EveryTaskGetsTheSameDecision,
    EveryRunEndsInTime,
    AnIdentifiableFaultIsNamed,
    AProvableFaultIsDrained,
    AHealthyJobPasses,
    TheControllerIsSpared,
}

#[derive(Default)]
pub struct Totals {
    pub counts: BTreeMap<&'static str, u64>,
    /// The seeds that broke each property.
    pub violations: BTreeMap<Property, Vec<u64>>,
}

fn is_faulty(world: &World, node: usize) -> bool {
    world.port_faults.range((node, 0)..(node + 1, 0)).any(|(_, fault)| fault.is_the_nodes())
}

fn is_framed(world: &World, node: usize) -> bool {
    world.user.victim().is_some_and(|(victim, _)| victim == node)
}

/// A switch has cut the node off, and nothing that the check can see tells that from a fault of the node's own.
fn looks_faulty(world: &World, node: usize) -> bool {
    let size = world.nodes.len();
    world.outages.iter().any(|(&rail, &outage)| {
        let sound_on_its_side = |leaf| {
            let is_under = |other: usize| world.leaves[other] == leaf;
            let is_sound = |other| other == node || world.port_fault((other, rail)).is_none();
            (0..size).filter(|&other| is_under(other) == is_under(node) && is_sound(other)).count()
        };
        let is_alone = |leaf| is_framed(world, node) || sound_on_its_side(leaf) == 1;
        let is_one_of_few = |leaf| {
            let cut_off = sound_on_its_side(leaf);
            is_alone(leaf) || (cut_off <= world.config.drain.max_per_step && 2 * cut_off <= size)
        };
        match (outage, world.slurm_has_topology) {
            (Outage::SwitchOff(leaf), true) => world.leaves[node] == leaf && is_alone(leaf),
            (Outage::SwitchOff(leaf) | Outage::SwitchDropsAll(leaf), false) => {
                world.leaves[node] == leaf && is_one_of_few(leaf)
            }
            (Outage::DeadUplink(leaf), false) => is_alone(leaf),
            _ => false,
        }
    })
}

/// A port that the user floods is as silent as a dead one, which can leave the node alone behind a faulty switch.
fn looks_faulty_beside_a_flooded_port(world: &World, node: usize) -> bool {
    let User::Jams(flooded) = world.user else { return false };
    let mut as_seen = world.clone();
    as_seen.port_faults.insert(flooded, PortFault::Dead);
    looks_faulty(&as_seen, node)
}

/// The fault lasts, and its rail works between two other nodes and on half of all nodes or more.
fn is_identifiable(world: &World, (node, rail): NodeRail, fault: PortFault) -> bool {
    use PortFault::*;
    let shows = match fault {
        Dead | CannotSend | Corrupts | Flaps | DeadGpu => true,
        LinkDown | Gone => world.nodes[node].ports[rail].expected,
        _ => false,
    };
    let faulty = world.port_faults.keys().filter(|&&(_, other)| other == rail).count();
    shows && !world.outages.contains_key(&rail) && world.nodes.len() >= faulty + faulty.max(2)
}

/// Nothing stands between the world's faults and a drain.
fn is_provable(world: &World) -> bool {
    let drain = &world.config.drain;
    let port = &world.nodes[0].ports[0];
    let nodes: BTreeSet<_> = world.port_faults.keys().map(|&(node, _)| node).collect();
    let has_witness_on_its_leaf = |&node: &usize| {
        let mut sound = (0..world.nodes.len()).filter(|other| !nodes.contains(other));
        !world.slurm_has_topology || sound.any(|other| world.leaves[other] == world.leaves[node])
    };
    world.outages.is_empty()
        && world.port_faults.iter().all(|(&at, &fault)| is_identifiable(world, at, fault))
        // Such a port works as a receiver, so it is named as one of a pair.
        && !world.port_faults.values().any(|&fault| fault == PortFault::CannotSend)
        && nodes.iter().all(has_witness_on_its_leaf)
        && (world.controller_is_up && drain.action == DrainAction::Drain && nodes.len() <= drain.max_per_step)
        && (port.expected && port.network.is_some_and(|network| world.slurm_has_topology || !network.is_default_subnet()))
}

fn is_named(run: &Run, world: &World, (node, rail): NodeRail) -> bool {
    let names_it = |finding: &Finding| {
        let hosts = finding.hosts().and_then(|hosts| HostList::try_from(hosts.to_owned()).ok());
        finding.severity == Severity::Fail
            && finding.device.as_ref().is_none_or(|device| rail_of(device) == rail)
            && hosts.is_some_and(|hosts| hosts.contains(&world.nodes[node].name))
    };
    run.report.findings.iter().any(names_it)
}

/// All tasks start or none does, and no node uses a rail that another has had withdrawn.
fn is_unanimous(run: &Run, world: &World) -> bool {
    let nodes = 0..world.nodes.len();
    let is_gone = |node, rail| world.port_fault((node, rail)) == Some(PortFault::Gone);
    let uses = |node: usize, rail: usize| match &run.tasks[node] {
        Task::KeptTo(devices) => devices.split(',').any(|device| device == format!("rxe{rail}:1")),
        _ => world.nodes[node].ports[rail].expected || !is_gone(node, rail),
    };
    let is_on_every_node = |&rail: &usize| nodes.clone().all(|node| !is_gone(node, rail));
    let is_used_alike = |rail| nodes.clone().all(|node| uses(node, rail) == uses(0, rail));
    let starts = matches!(run.report.decision, Some(Decision::Start | Decision::Degrade));
    run.probes_agreed
        && run.tasks.iter().all(|task| (*task != Task::Exited) == starts)
        && (run.report.decision != Some(Decision::Degrade)
            || (0..world.rails).filter(is_on_every_node).all(is_used_alike))
}

impl Totals {
    fn count(&mut self, what: &'static str, number: usize) {
        *self.counts.entry(what).or_default() += number as u64;
    }

    pub fn examine(&mut self, seed: u64, world: &World, run: &Run) {
        let (faulty, others): (Vec<usize>, Vec<_>) =
            run.drained.iter().partition(|&&node| is_faulty(world, node));
        let (look_alikes, others): (Vec<usize>, Vec<_>) =
            others.iter().partition(|&&node| looks_faulty(world, node));
        let (left_alone, healthy): (Vec<usize>, Vec<_>) =
            others.iter().partition(|&&node| looks_faulty_beside_a_flooded_port(world, node));
        let is_undisturbed = world.user == User::Honest && world.gather_fault.is_none();
        let identifiable = world
            .port_faults
            .iter()
            .filter(|&(&at, &fault)| is_undisturbed && is_identifiable(world, at, fault));
        let (named, missed): (Vec<NodeRail>, Vec<_>) =
            identifiable.map(|(at, _)| at).partition(|&&at| is_named(run, world, at));
        let must_drain = is_undisturbed && is_provable(world);
        let must_pass = is_undisturbed && world.port_faults.is_empty() && world.outages.is_empty();
        let callers = &run.callers;
        let has_a_fault = |caller: &usize| world.port_faults.keys().any(|(node, _)| node == caller);

        let properties = [
            (
                Property::NoHealthyNodeIsDrained,
                healthy.is_empty() && run.drained.len() <= world.config.drain.max_per_step,
            ),
            (Property::EveryTaskGetsTheSameDecision, is_unanimous(run, world)),
            (
                Property::EveryRunEndsInTime,
                run.ended < world.config.timeout
                    && run.rounds_of_proof <= MOST_ROUNDS
                    && (run.is_complete || !is_undisturbed || !world.controller_is_up)
                    && (run.is_complete || run.report.verdict >= Verdict::Inconclusive),
            ),
            (Property::AnIdentifiableFaultIsNamed, missed.is_empty()),
            (
                Property::AProvableFaultIsDrained,
                !must_drain || world.port_faults.keys().all(|(node, _)| run.drained.contains(node)),
            ),
            (Property::AHealthyJobPasses, !must_pass || run.report.verdict == Verdict::Pass),
            (
                Property::TheControllerIsSpared,
                callers.len() <= MOST_CALLS
                    && (!(must_drain || must_pass) || callers.iter().all(has_a_fault)),
            ),
        ];
        for (property, _) in properties.into_iter().filter(|(_, holds)| !holds) {
            self.violations.entry(property).or_default().push(seed);
        }
        if std::env::var_os("EXPLAIN").is_some() {
            explain(world, run);
        }

        let framed = look_alikes.iter().filter(|&&node| is_framed(world, node)).count();
        self.count("runs", 1);
        self.count("runs with more than 512 nodes", (world.nodes.len() > 512).into());
        self.count("runs with a tampered confirmation", run.has_tampered.into());
        self.count("degraded steps", (run.report.decision == Some(Decision::Degrade)).into());
        self.count("drains of faulty nodes", faulty.len());
        self.count("false drains", healthy.len());
        self.count(
            "drains of nodes cut off by a switch, where that looks the same",
            look_alikes.len() - framed,
        );
        self.count("drains of nodes cut off by a switch, at a forger's request", framed);
        self.count(
            "drains of nodes cut off by a switch, beside a port that the user floods",
            left_alone.len(),
        );
        self.count("identifiable faults", named.len() + missed.len());
        self.count("missed faults", missed.len());
    }

    pub fn merge(mut self, other: Self) -> Self {
        for (what, number) in other.counts {
            *self.counts.entry(what).or_default() += number;
        }
        for (property, seeds) in other.violations {
            self.violations.entry(property).or_default().extend(seeds);
        }
        self
    }
}

fn explain(world: &World, run: &Run) {
    let World {
        leaves,
        slurm_has_topology,
        port_faults,
        outages,
        gather_fault,
        user,
        request,
        config,
        rails,
        ..
    } = world;
    println!(
        "{rails} rails like {:?}\nleaves {leaves:?}, known: {slurm_has_topology}",
        world.nodes[0].ports[0]
    );
    println!("{port_faults:?} {outages:?} {gather_fault:?} {user:?} {request} {:?}", config.drain);
    println!("{}\n{:?}", render(&run.report).join("\n"), run.reasons);
}

impl fmt::Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.iter().try_for_each(|(what, number)| writeln!(out, "{number:>9}  {what}"))
    }
}
