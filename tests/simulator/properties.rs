//! What must hold of every run, judged by what was really wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use fabric_check_contract::config::{DrainAction, HostList};
use fabric_check_core::model::finding::Severity;
use fabric_check_core::report::{Decision, Verdict};

use super::step::Run;
use super::world::{Ailment, Outage, Spot, User, World};

/// A ring, a rematch, the ring again with two retries, and three for GPUs.
const MOST_ROUNDS: usize = 8;
/// Two hearings' subjects and eight nodes' own readings, each with seven calls at most, at any size.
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
pub struct Tally {
    pub counts: BTreeMap<&'static str, u64>,
    /// The seeds that broke each property.
    pub breaches: BTreeMap<Property, Vec<u64>>,
}

impl World {
    fn is_faulty(&self, node: usize) -> bool {
        self.ailments.range((node, 0)..(node + 1, 0)).any(|entry| entry.1.is_the_nodes())
    }

    fn ailing_on(&self, rail: usize) -> usize {
        self.ailments.keys().filter(|spot| spot.1 == rail).count()
    }

    /// A switch has cut the node off, and nothing that the check can see tells that from a fault of its own.
    fn looks_faulty(&self, node: usize) -> bool {
        let is_forged = self.user.victim().is_some_and(|victim| victim.0 == node);
        self.outages.iter().any(|(&rail, &outage)| {
            let with_it = |leaf| {
                let side = move |it: usize| self.leaves[it] == leaf;
                (0..self.nodes.len()).filter(move |&it| side(it) == side(node))
            };
            let is_sound = |&it: &usize| it == node || self.ailment((it, rail)).is_none();
            let is_alone = |leaf| is_forged || with_it(leaf).filter(is_sound).count() == 1;
            let is_few = |leaf| {
                let cut = with_it(leaf).filter(is_sound).count();
                is_alone(leaf) || (cut <= self.config.drain.max_per_step && 2 * cut <= self.nodes.len())
            };
            match (outage, self.slurm_has_topology) {
                (Outage::SwitchOff(leaf), true) => self.leaves[node] == leaf && is_alone(leaf),
                (Outage::SwitchOff(leaf) | Outage::SwitchDropsAll(leaf), false) => {
                    self.leaves[node] == leaf && is_few(leaf)
                }
                (Outage::DeadUplink(leaf), false) => is_alone(leaf),
                _ => false,
            }
        })
    }

    /// A lasting failure, on a rail that works between two other nodes and on half of them or more.
    fn is_identifiable(&self, (node, rail): Spot, ailment: Ailment) -> bool {
        let (ailing, is_known) = (self.ailing_on(rail), self.nodes[node].ports[rail].expected);
        let shows = match ailment {
            Ailment::Dead | Ailment::CannotSend | Ailment::Corrupts | Ailment::Flaps | Ailment::DeadGpu => {
                true
            }
            Ailment::LinkDown | Ailment::Gone => is_known,
            _ => false,
        };
        shows && !self.outages.contains_key(&rail) && self.nodes.len() >= ailing + ailing.max(2)
    }

    /// Nothing stands between these faults and a drain.
    fn leaves_no_doubt(&self) -> bool {
        let (drain, port) = (&self.config.drain, &self.nodes[0].ports[0]);
        let nodes: BTreeSet<_> = self.ailments.keys().map(|spot| spot.0).collect();
        let has_fair_witness = |&node: &usize| {
            let mut sound = (0..self.nodes.len()).filter(|it| !nodes.contains(it));
            !self.slurm_has_topology || sound.any(|it| self.leaves[it] == self.leaves[node])
        };
        self.outages.is_empty()
            && self.ailments.iter().all(|(&spot, &ailment)| self.is_identifiable(spot, ailment))
            // It works as a receiver, so it is named as one of a pair.
            && !self.ailments.values().any(|&ailment| ailment == Ailment::CannotSend)
            && nodes.iter().all(has_fair_witness)
            && (self.controller_is_up
                && drain.action == DrainAction::Drain
                && nodes.len() <= drain.max_per_step)
            && (port.expected && port.network.is_some_and(|it| self.slurm_has_topology || !it.is_default_subnet()))
    }
}

fn names(run: &Run, world: &World, (node, rail): Spot) -> bool {
    let failures = run.report.findings.iter().filter(|finding| finding.severity == Severity::Fail);
    let on_rail = failures.filter(|it| it.device.as_ref().is_none_or(|device| World::number(device) == rail));
    let mut hosts = on_rail.filter_map(|finding| HostList::try_from(finding.hosts()?.to_owned()).ok());
    hosts.any(|hosts| hosts.contains(&world.nodes[node].name))
}

/// All start or none does, and no node uses a rail that another has had withdrawn.
fn is_unanimous(run: &Run, world: &World) -> bool {
    let starts = matches!(run.report.decision, Some(Decision::Start | Decision::Degrade));
    let uses = |node: usize, rail: usize| match &run.tasks[node] {
        Some(Some(devices)) => devices.split(',').any(|device| device == format!("rxe{rail}:1")),
        _ => world.nodes[node].ports[rail].expected || world.ailment((node, rail)) != Some(Ailment::Gone),
    };
    let is_everywhere =
        |&rail: &usize| (0..world.nodes.len()).all(|it| world.ailment((it, rail)) != Some(Ailment::Gone));
    let matches = |rail| (0..world.nodes.len()).all(|node| uses(node, rail) == uses(0, rail));
    run.probes_agreed
        && run.tasks.iter().all(|task| task.is_some() == starts)
        && (run.report.decision != Some(Decision::Degrade)
            || (0..world.rails).filter(is_everywhere).all(matches))
}

impl Tally {
    fn count(&mut self, what: &'static str, number: usize) {
        *self.counts.entry(what).or_default() += number as u64;
    }

    pub fn examine(&mut self, seed: u64, world: &World, run: &Run) {
        let drained = run.slurm.drained();
        let (faulty, others): (Vec<usize>, Vec<_>) = drained.iter().partition(|&&node| world.is_faulty(node));
        let (look_alikes, healthy): (Vec<usize>, Vec<_>) =
            others.iter().partition(|&&it| world.looks_faulty(it));
        let is_undisturbed = world.user == User::Honest && world.mishap.is_none();
        let identifiable =
            world.ailments.iter().filter(|it| is_undisturbed && world.is_identifiable(*it.0, *it.1));
        let (named, missed): (Vec<Spot>, Vec<_>) =
            identifiable.map(|it| it.0).partition(|&&it| names(run, world, it));
        let is_provable = is_undisturbed && world.leaves_no_doubt();
        let is_healthy = world.ailments.is_empty() && world.outages.is_empty();
        let callers = run.slurm.callers.borrow();
        let is_calm = is_undisturbed && world.outages.is_empty();
        let has_cause = |&node: &usize| world.ailments.keys().any(|spot| spot.0 == node);

        let holds = [
            (
                Property::NoHealthyNodeIsDrained,
                healthy.is_empty() && drained.len() <= world.config.drain.max_per_step,
            ),
            (Property::EveryTaskGetsTheSameDecision, is_unanimous(run, world)),
            (
                Property::EveryRunEndsInTime,
                (!run.is_complete || run.ended < world.config.timeout)
                    && run.rounds_of_proof <= MOST_ROUNDS
                    && (run.is_complete || !is_undisturbed || !world.controller_is_up)
                    && (run.is_complete || run.report.verdict >= Verdict::Inconclusive),
            ),
            (Property::AnIdentifiableFaultIsNamed, missed.is_empty()),
            (
                Property::AProvableFaultIsDrained,
                !is_provable || world.ailments.keys().all(|it| drained.contains(&it.0)),
            ),
            (
                Property::AHealthyJobPasses,
                !(is_healthy && is_undisturbed) || run.report.verdict == Verdict::Pass,
            ),
            (
                Property::TheControllerIsSpared,
                callers.len() <= MOST_CALLS
                    && (!(is_provable || is_calm && is_healthy) || callers.iter().all(has_cause)),
            ),
        ];
        for (property, _) in holds.into_iter().filter(|entry| !entry.1) {
            self.breaches.entry(property).or_default().push(seed);
        }
        if std::env::var_os("EXPLAIN").is_some() {
            explain(world, run);
        }
        self.count("runs", 1);
        self.count("runs with more than 512 nodes", (world.nodes.len() > 512).into());
        self.count("hearings tampered with", run.has_tampered.into());
        self.count("degraded steps", (run.report.decision == Some(Decision::Degrade)).into());
        self.count("drains of faulty nodes", faulty.len());
        self.count("false drains", healthy.len());
        let framed =
            look_alikes.iter().filter(|&&it| world.user.victim().is_some_and(|spot| spot.0 == it)).count();
        self.count(
            "drains of nodes cut off by a switch, where that looks the same",
            look_alikes.len() - framed,
        );
        self.count("drains of nodes cut off by a switch, at a forger's request", framed);
        self.count("identifiable faults", named.len() + missed.len());
        self.count("missed faults", missed.len());
    }

    pub fn merge(mut self, other: Self) -> Self {
        other.counts.into_iter().for_each(|(what, number)| *self.counts.entry(what).or_default() += number);
        other
            .breaches
            .into_iter()
            .for_each(|(property, seeds)| self.breaches.entry(property).or_default().extend(seeds));
        self
    }
}

fn explain(world: &World, run: &Run) {
    let World { leaves, slurm_has_topology, ailments, outages, mishap, user, request, config, rails, .. } =
        world;
    println!(
        "{rails} rails like {:?}\nleaves {leaves:?}, known: {slurm_has_topology}",
        world.nodes[0].ports[0]
    );
    println!("{ailments:?} {outages:?} {mishap:?} {user:?} {request} {:?}", config.drain);
    println!(
        "{}\n{:?}",
        fabric_check_core::report::text::render(&run.report).join("\n"),
        run.slurm.reasons.borrow()
    );
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts.iter().try_for_each(|(what, number)| writeln!(out, "{number:>9}  {what}"))
    }
}
