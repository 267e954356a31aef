//! The shipped decision code, run on made-up clusters and a virtual clock. One seed fixes a whole run.
#![cfg(test)]
#![expect(clippy::cast_possible_truncation, reason = "sizes here are small")]

mod fabric;
#[path = "../fixtures/mod.rs"]
mod fixtures;
mod fuzz;
mod properties;
mod slurm;
mod step;
mod wardens;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread;

use self::properties::{Property, Tally};
use self::world::{Sabotage, World};

fn run_all(seeds: impl Iterator<Item = u64>, world: impl Fn(u64) -> World) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds {
        let world = world(seed);
        tally.examine(seed, &world, &step::run(&world));
    }
    tally
}

/// `SEEDS=7..8` picks them, and `EXPLAIN=1` prints each world with its report.
fn chosen_seeds() -> Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or_default();
    let bounds = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    bounds.expect("set SEEDS to a range, such as 0..1000000")
}

#[test]
fn the_properties_hold() {
    let tally = run_all(0..3000, |seed| World::new(seed, 4096));
    assert_eq!(tally.breaches, BTreeMap::new());
    // The properties would also hold of a checker that never did anything.
    for exercised in
        ["drains of faulty nodes", "identifiable faults", "degraded steps", "hearings tampered with"]
    {
        assert!(tally.counts[exercised] > 100, "{tally}");
    }
}

#[test]
fn the_properties_hold_at_the_largest_sizes() {
    let sizes = [(4096, 1), (4096, 2), (96, 32)];
    let tally = run_all(0..3, |seed| World::with_dead_neighbours(seed, sizes[seed as usize]));
    assert_eq!((&tally.breaches, tally.counts["drains of faulty nodes"]), (&BTreeMap::new(), 9));
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    for seed in 0..50 {
        let [first, second] = [(); 2].map(|()| step::run(&World::new(seed, 64)));
        assert_eq!(
            (first.report, first.slurm.drained(), first.ended),
            (second.report, second.slurm.drained(), second.ended)
        );
    }
}

/// Two switches off on a fabric with one subnet; a port that cannot send, and a dead GPU, among flapping ports.
#[test]
fn the_properties_hold_for_rare_combinations() {
    let tally = run_all([565_567, 297_098, 677_294].into_iter(), |seed| World::new(seed, 4096));
    assert_eq!(tally.breaches, BTreeMap::new());
}

#[test]
fn each_property_fails_when_a_rule_is_broken() {
    for (sabotage, property) in [
        (Sabotage::StaleNonces, Property::NoHealthyNodeIsDrained),
        (Sabotage::NoWatchOnTheUser, Property::NoHealthyNodeIsDrained),
        (Sabotage::NoLeafRule, Property::NoHealthyNodeIsDrained),
        (Sabotage::OneProbeHearsLess, Property::EveryTaskGetsTheSameDecision),
        (Sabotage::RetriesWithoutEnd, Property::EveryRunEndsInTime),
        (Sabotage::NoRetry, Property::AnIdentifiableFaultIsNamed),
    ] {
        let breaks = |seed| {
            let world = |seed| World { sabotage: Some(sabotage), ..World::new(seed, 12) };
            run_all(seed..seed + 1, world).breaches.contains_key(&property)
        };
        assert!((0..3000).any(breaks), "{sabotage:?} went unnoticed");
    }
}

#[test]
#[ignore = "make simulate"]
fn simulate_at_length() {
    let (seeds, threads) = (chosen_seeds(), thread::available_parallelism().map_or(1, usize::from));
    let mut tally = thread::scope(|scope| {
        let share = |thread| seeds.clone().skip(thread).step_by(threads);
        let start = |seeds| scope.spawn(move || run_all(seeds, |seed| World::new(seed, 4096)));
        let running: Vec<_> = (0..threads).map(share).map(start).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).fold(Tally::default(), Tally::merge)
    });
    if seeds.end - seeds.start >= 1000 {
        tally = tally.merge(run_all(0..1, |seed| World::with_dead_neighbours(seed, (4096, 32))));
    }
    println!("{tally}");
    assert_eq!(tally.breaches, BTreeMap::new());
}
