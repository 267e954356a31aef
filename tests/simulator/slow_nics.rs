//! Steps on NICs that retry for as long as a ConnectX does. Each round with a silent link then takes a seventh of the
//! check's time, so several faults at once can use it up.

use std::collections::BTreeMap;

use fabric_check_core::report::Verdict;

use crate::properties::{Property, Totals};
use crate::world::{CONNECTX_RETRY_TIME, World};
use crate::{launcher, on_every_core};

/// With several faults, some may be left as not checked. Every other property holds with any number.
fn run_all(seeds: impl Iterator<Item = u64>) -> Totals {
    let [mut with_one_fault, mut with_several] = [Totals::default(), Totals::default()];
    for seed in seeds {
        let world = World { least_retry_time: CONNECTX_RETRY_TIME, ..World::new(seed, 48) };
        let run = launcher::run(&world);
        assert!(run.ended < world.config.timeout, "{seed}");
        assert!(run.is_complete || run.report.verdict >= Verdict::Inconclusive, "{seed}");
        let has_several = world.port_faults.len() + world.outages.len() > 1;
        let totals = if has_several { &mut with_several } else { &mut with_one_fault };
        totals.examine(seed, &world, &run);
    }
    for needs_time in [
        Property::EveryRunEndsInTime,
        Property::AnIdentifiableFaultIsNamed,
        Property::AProvableFaultIsDrained,
    ] {
        with_several.violations.remove(&needs_time);
    }
    with_one_fault.merge(with_several)
}

#[test]
fn one_fault_is_named_and_drained_in_time_and_no_number_of_faults_does_harm() {
    // In the last two, a full check tests GPUs on a port that can only receive.
    let totals = run_all((0..500).chain([34_071, 54_270]));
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
