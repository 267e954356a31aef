//! Where the nodes have recorded their switches, a faulty switch drains no node, and a faulty node is still drained.

use std::collections::BTreeMap;

use crate::properties::Totals;
use crate::world::World;
use crate::{over_time, run_all};

#[test]
fn the_properties_hold_with_no_drain_for_a_switch() {
    let totals = run_all(0..700, |seed| World { has_cable_records: true, ..World::new(seed, 64) });
    assert_eq!(totals.violations, BTreeMap::new());
    assert!(totals.counts["drains of faulty nodes"] > 50, "{totals}");
}

#[test]
fn a_faulty_switch_drains_no_node_in_any_number_of_jobs_without_a_topology() {
    let totals = (0..60).map(over_time::run_with_cable_records).fold(Totals::default(), Totals::merge);
    assert_eq!(totals.violations, BTreeMap::new());
    assert_eq!(totals.counts["drains of sound nodes, with no topology"], 0);
    for exercised in ["drains of faulty nodes", "switch faults, with no topology"] {
        assert!(totals.counts[exercised] > 20, "{totals}");
    }
}
