//! What must hold of every run, judged by what was really wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fabric_check_contract::config::{DrainAction, HostList};
use fabric_check_core::model::fabric::Network;
use fabric_check_core::model::finding::{Finding, Severity};
use fabric_check_core::report::text::render;
use fabric_check_core::report::{Decision, Verdict};

use crate::launcher::{Run, Task};
use crate::world::{NodeRail, Outage, PortFault, User, World, rail_of};

/// A check may need a ring, a rematch, the ring again with two retries, and three rounds for GPUs. It starts again
/// when a link comes back, at most twice.
const MOST_ROUNDS: usize = 3 * 8;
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
    ABlinkRefusesNoJob,
    TheControllerIsSpared,
    RepairedNodesReturn,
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

/// With no topology, nothing tells the first nodes behind a faulty switch from faulty nodes.
pub fn most_sound_drains_for_a_switch_fault(world: &World) -> usize {
    if world.slurm_has_topology || world.has_cable_records {
        0
    } else {
        world.config.drain.max_per_step.max(2)
    }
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
        !(world.slurm_has_topology || world.has_cable_records)
            || sound.any(|other| world.leaves[other] == world.leaves[node])
    };
    let switches: BTreeSet<_> =
        world.port_faults.keys().map(|&(node, rail)| (world.leaves[node], rail)).collect();
    let has_other_rail = world.port_faults.len() == 1 && world.rails > 1;
    let may_be_two_fabrics =
        |network: Network| matches!(network, Network::Flat | Network::Ip { bits: 31, .. });
    world.outages.is_empty()
        && world.port_faults.iter().all(|(&at, &fault)| is_identifiable(world, at, fault))
        // Such a port works as a receiver, so it is named as one of a pair.
        && !world.port_faults.values().any(|&fault| fault == PortFault::CannotSend)
        && nodes.iter().all(has_witness_on_its_leaf)
        && (!world.has_cable_records || switches.len() == world.port_faults.len())
        && (world.controller_is_up && drain.action == DrainAction::Drain && nodes.len() <= drain.max_per_step)
        && ((nodes.len() as f64) < drain.max_share * world.nodes.len() as f64 + 1.0)
        && port.network.is_some_and(|network| world.slurm_has_topology || has_other_rail || !may_be_two_fabrics(network))
        && port.expected
}

fn has_only_blinks(world: &World) -> bool {
    world.port_faults.values().all(|fault| matches!(fault, PortFault::Blinks(_)))
        && world.outages.values().all(|outage| matches!(outage, Outage::SwitchBlinks(..)))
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
    pub fn count(&mut self, what: &'static str, number: usize) {
        *self.counts.entry(what).or_default() += number as u64;
    }

    pub fn count_sound_drains(&mut self, world: &World, number: usize) {
        let what = match world.slurm_has_topology {
            true => "drains of sound nodes, with a topology",
            false => "drains of sound nodes, with no topology",
        };
        self.count(what, number);
    }

    pub fn require(&mut self, seed: u64, properties: impl IntoIterator<Item = (Property, bool)>) {
        for (property, _) in properties.into_iter().filter(|(_, holds)| !holds) {
            self.violations.entry(property).or_default().push(seed);
        }
    }

    pub fn examine(&mut self, seed: u64, world: &World, run: &Run) {
        let drains = world.stored.slurm.drains.borrow();
        let sound_drains =
            drains.iter().filter(|(name, _)| !is_faulty(world, world.node_named(name).unwrap())).count();
        let is_undisturbed = world.user == User::Honest && world.gather_fault.is_none();
        let identifiable = world
            .port_faults
            .iter()
            .filter(|&(&at, &fault)| is_undisturbed && is_identifiable(world, at, fault));
        let (named, missed): (Vec<NodeRail>, Vec<_>) =
            identifiable.map(|(at, _)| at).partition(|&&at| is_named(run, world, at));
        let must_drain = is_undisturbed && is_provable(world);
        let must_pass = is_undisturbed && world.port_faults.is_empty() && world.outages.is_empty();
        let must_start = is_undisturbed && has_only_blinks(world);
        let callers = &run.callers;
        let has_a_fault = |caller: &usize| world.port_faults.keys().any(|(node, _)| node == caller);

        let properties = [
            (
                Property::NoHealthyNodeIsDrained,
                sound_drains <= most_sound_drains_for_a_switch_fault(world) * world.outages.len()
                    && run.drained.len() <= world.config.drain.max_per_step,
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
            (
                Property::ABlinkRefusesNoJob,
                !must_start || (run.report.verdict <= Verdict::Warn && drains.is_empty()),
            ),
            (Property::AHealthyJobPasses, !must_pass || run.report.verdict == Verdict::Pass),
            (
                Property::TheControllerIsSpared,
                callers.len() <= MOST_CALLS
                    && (!(must_drain || must_pass) || callers.iter().all(has_a_fault)),
            ),
        ];
        self.require(seed, properties);
        if std::env::var_os("EXPLAIN").is_some() {
            explain(world, run);
        }

        self.count("runs", 1);
        self.count("runs with more than 512 nodes", (world.nodes.len() > 512).into());
        self.count("runs with a tampered confirmation", run.has_tampered.into());
        self.count("degraded steps", (run.report.decision == Some(Decision::Degrade)).into());
        self.count("drains of faulty nodes", drains.len() - sound_drains);
        self.count_sound_drains(world, sound_drains);
        self.count("steps that only a blinking link disturbed", (must_start && !must_pass).into());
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

pub fn explain(world: &World, run: &Run) {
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
    println!("all-gathers: {:.1?}; the end: {:.1?}", run.all_gathers, run.ended);
    println!("{}\n{:?}", render(&run.report).join("\n"), run.reasons);
}

impl fmt::Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.iter().try_for_each(|(what, number)| writeln!(out, "{number:>9}  {what}"))
    }
}
