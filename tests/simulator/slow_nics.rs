//! Steps on NICs that retry for as long as a ConnectX does. Each round with a silent link then takes a seventh of the
//! check's time, so several faults at once can use it up.

use std::collections::BTreeMap;

use fabric_check_contract::request::Depth;
use fabric_check_core::report::Verdict;

use crate::properties::{Property, Totals};
use crate::world::{CONNECTX_RETRY_TIME, World};
use crate::{launcher, on_every_core};

const NEED_TIME: [Property; 3] =
    [Property::EveryRunEndsInTime, Property::AnIdentifiableFaultIsNamed, Property::AProvableFaultIsDrained];

/// Several faults, or the further rounds of a full check, may use up the time. Every other property holds even then.
fn run(seed: u64) -> Totals {
    let world = World { least_retry_time: CONNECTX_RETRY_TIME, ..World::new(seed, 48) };
    let run = launcher::run(&world);
    let mut totals = Totals::default();
    totals.examine(seed, &world, &run);
    if world.port_faults.len() + world.outages.len() > 1 || world.request.depth == Depth::Full {
        totals.violations.retain(|property, _| !NEED_TIME.contains(property));
    }
    let has_finished = run.is_complete && totals.counts["missed faults"] == 0;
    assert!(run.ended < world.config.timeout, "{seed}");
    assert!(has_finished || run.report.verdict >= Verdict::Inconclusive, "{seed}");
    totals
}

fn run_all(seeds: impl Iterator<Item = u64>) -> Totals {
    seeds.map(run).fold(Totals::default(), Totals::merge)
}

#[test]
fn one_fault_is_named_and_drained_in_time_and_no_number_of_faults_does_harm() {
    let totals = run_all(0..500);
    assert_eq!(totals.violations, BTreeMap::new());
    assert!(totals.counts["drains of faulty nodes"] > 50, "{totals}");
}

#[test]
#[ignore = "make simulate"]
fn simulate_slow_nics() {
    let totals = on_every_core(|seeds| run_all(seeds.step_by(5)));
    println!("{totals}");
    assert_eq!(totals.violations, BTreeMap::new());
}
