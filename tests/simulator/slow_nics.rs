//! Steps on NICs that retry for as long as a ConnectX does. Each round with a silent link then takes a seventh of the
//! check's time, so several faults at once can use it up.

use std::collections::BTreeMap;

use fabric_check_contract::request::Depth;
use fabric_check_core::report::Verdict;

use crate::properties::{Property, Totals};
use crate::world::{CONNECTX_RETRY_TIME, World};
use crate::{launcher, on_every_core};

/// Several faults, or the further rounds of a full check, may use up the time. Every other property holds even then.
fn run_all(seeds: impl Iterator<Item = u64>) -> Totals {
    let [mut with_time, mut short_of_time] = [Totals::default(), Totals::default()];
    for seed in seeds {
        let world = World { least_retry_time: CONNECTX_RETRY_TIME, ..World::new(seed, 48) };
        let run = launcher::run(&world);
        assert!(run.ended < world.config.timeout, "{seed}");
        assert!(run.is_complete || run.report.verdict >= Verdict::Inconclusive, "{seed}");
        let has_several = world.port_faults.len() + world.outages.len() > 1;
        let totals = if has_several || world.request.depth == Depth::Full {
            &mut short_of_time
        } else {
            &mut with_time
        };
        totals.examine(seed, &world, &run);
    }
    for needs_time in [
        Property::EveryRunEndsInTime,
        Property::AnIdentifiableFaultIsNamed,
        Property::AProvableFaultIsDrained,
    ] {
        short_of_time.violations.remove(&needs_time);
    }
    with_time.merge(short_of_time)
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
