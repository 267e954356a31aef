//! The shipped launcher, probes and wardens, driven on made-up clusters by a virtual clock. One seed fixes a whole run.
//!
//! `launcher`, `probes` and `warden` are the drivers, as `src/process` is for the real processes.
#![cfg(test)]
#![expect(clippy::cast_possible_truncation, reason = "sizes here are small")]

mod attacks;
mod bystanders;
mod cluster;
mod fabric;
#[path = "../fixtures/mod.rs"]
mod fixtures;
mod flows;
mod fuzz;
mod incidents;
mod launcher;
mod node;
mod over_time;
mod paths;
mod probes;
mod properties;
mod quotas;
mod recorded_switches;
mod slow_nics;
mod slurm;
mod timer;
mod tree;
mod warden;
mod workers;
mod world;

use std::collections::BTreeMap;
use std::iter::{Skip, StepBy};
use std::ops::Range;
use std::thread;

use self::properties::{Property, Totals};
use self::world::{Sabotage, World, chosen_seeds};

fn run_all(seeds: impl Iterator<Item = u64>, world: impl Fn(u64) -> World) -> Totals {
    let mut totals = Totals::default();
    for seed in seeds {
        let world = world(seed);
        totals.examine(seed, &world, &launcher::run(&world));
    }
    totals
}

#[test]
fn the_properties_hold() {
    let totals = run_all(0..3000, |seed| World::new(seed, 4096));
    assert_eq!(totals.violations, BTreeMap::new());
    // The properties would also hold of a checker that never did anything.
    for exercised in [
        "drains of faulty nodes",
        "identifiable faults",
        "degraded steps",
        "runs with a tampered confirmation",
    ] {
        assert!(totals.counts[exercised] > 100, "{totals}");
    }
}

fn run_over_time(seeds: impl Iterator<Item = u64>) -> Totals {
    seeds.map(over_time::run).fold(Totals::default(), Totals::merge)
}

#[test]
fn the_properties_hold_over_time() {
    let totals = run_over_time(0..100);
    assert_eq!(totals.violations, BTreeMap::new());
    for exercised in
        ["drains of faulty nodes", "switch faults, with a topology", "nodes that the timer resumed"]
    {
        assert!(totals.counts[exercised] > 20, "{totals}");
    }
}

#[test]
fn a_switch_that_keeps_blinking_drains_at_most_two_nodes() {
    let totals = (0..12).map(over_time::run_with_a_blinking_switch).fold(Totals::default(), Totals::merge);
    assert_eq!(totals.violations, BTreeMap::new());
    assert!(totals.counts["drains of sound nodes, with no topology"] > 0, "{totals}");
}

#[test]
fn the_properties_hold_at_the_largest_sizes() {
    let sizes = [(4096, 1), (4096, 2), (96, 32)];
    let totals = run_all(0..3, |seed| World::with_dead_neighbours(seed, sizes[seed as usize]));
    assert_eq!((&totals.violations, totals.counts["drains of faulty nodes"]), (&BTreeMap::new(), 9));
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    for seed in 0..50 {
        let [first, second] = [(); 2].map(|()| launcher::run(&World::new(seed, 64)));
        assert_eq!((first.report, first.drained, first.ended), (second.report, second.drained, second.ended));
    }
}

/// These seeds have links that blink one after another, checks that have little time left after a wait for a link,
/// and ports that die between the ring and the path sweep.
#[test]
fn the_properties_hold_for_rare_combinations() {
    let totals = run_all(
        [
            11_704, 18_845, 20_334, 36_052, 58_767, 84_559, 97_213, 2_002_801, 2_006_569, 2_021_827,
            2_032_213, 2_044_921, 4_027_324, 4_037_846,
        ]
        .into_iter(),
        |seed| World::new(seed, 4096),
    );
    assert_eq!(totals.violations, BTreeMap::new());
}

#[test]
fn each_property_fails_when_a_rule_is_broken() {
    for (sabotage, property) in [
        (Sabotage::StaleNonces, Property::NoHealthyNodeIsDrained),
        (Sabotage::NoWatchOnTheUser, Property::NoHealthyNodeIsDrained),
        (Sabotage::NoLeafRule, Property::NoHealthyNodeIsDrained),
        (Sabotage::OneProbeHearsLess, Property::EveryTaskGetsTheSameDecision),
        (Sabotage::LauncherNeverTimesOut, Property::EveryRunEndsInTime),
        (Sabotage::WorkersHideFailures, Property::AnIdentifiableFaultIsNamed),
    ] {
        let breaks = |seed| {
            let world = |seed| World { sabotage: Some(sabotage), ..World::new(seed, 12) };
            run_all(seed..seed + 1, world).violations.contains_key(&property)
        };
        assert!((0..3000).any(breaks), "{sabotage:?} went unnoticed");
    }
}

/// Shares the chosen seeds among the machine's cores.
fn on_every_core(run: impl Fn(StepBy<Skip<Range<u64>>>) -> Totals + Sync) -> Totals {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let share = |thread| chosen_seeds().skip(thread).step_by(threads);
        let running: Vec<_> = (0..threads).map(share).map(|seeds| scope.spawn(|| run(seeds))).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).fold(Totals::default(), Totals::merge)
    })
}

#[test]
#[ignore = "make simulate"]
fn simulate_single_steps() {
    let mut totals = on_every_core(|seeds| run_all(seeds, |seed| World::new(seed, 4096)));
    if chosen_seeds().count() >= 1000 {
        totals = totals.merge(run_all(0..1, |seed| World::with_dead_neighbours(seed, (4096, 32))));
    }
    println!("{totals}");
    assert_eq!(totals.violations, BTreeMap::new());
}

#[test]
#[ignore = "make simulate"]
fn simulate_over_time() {
    // Each cluster runs some forty steps.
    let totals = on_every_core(|seeds| run_over_time(seeds.step_by(20)));
    println!("{totals}");
    assert_eq!(totals.violations, BTreeMap::new());
}
