//! How long each phase of a check takes.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::wording::printable;

/// A phase of a check. The phases are listed in the order in which they begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// srun asks Slurm's controller about the step, and looks for a recent pass to reuse.
    Prepare,
    /// Slurm starts the check on each node.
    Start,
    /// Each node reads its ports, GPUs and PCIe layout.
    Discover,
    /// Each node starts its test processes and GPU runtimes, and registers memory.
    Open,
    /// The nodes run their all-gathers, each of which waits for the slowest node.
    Exchange,
    /// The ports resolve addresses and connect.
    Connect,
    /// The ports send the payloads and take the speed samples.
    Transfer,
    /// The ports make, connect and use the queue pairs that test the paths between leaf switches.
    Sweep,
    /// The receivers flush the payloads and compare them.
    Verify,
    /// Each node unpacks the results, plans further tests and draws conclusions.
    Decide,
    /// Each node waits for the inspection of its hardware and of the job's software.
    Inspect,
    /// A failure is tested again outside the job, and its node may be drained.
    Confirm,
    /// Each node stops its test processes, and updates its history and its Slurm comment.
    Upkeep,
    /// Slurm ends the check's step.
    Finish,
}

/// The microseconds that one node spent in each phase.
pub type PhaseTimes = BTreeMap<Phase, u32>;

pub fn microseconds(time: Duration) -> u32 {
    time.as_micros().try_into().unwrap_or(u32::MAX)
}

/// The time that the nodes spent in one phase.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PhaseReport {
    /// The name of the phase.
    phase: Phase,
    /// The mean time over the nodes, in seconds. The means of all phases add up to the time of the check.
    seconds: f64,
    /// The time that the slowest node took, in seconds.
    longest: f64,
    /// The name of the slowest node.
    node: String,
}

/// One phase's microseconds over the nodes that have been added so far.
struct PhaseTotal<'a> {
    sum: f64,
    longest: u32,
    slowest_node: &'a str,
}

pub fn summarise<'a>(nodes: impl IntoIterator<Item = (&'a str, &'a PhaseTimes)>) -> Vec<PhaseReport> {
    let mut totals = BTreeMap::new();
    let mut node_count = 0.0;
    for (node, times) in nodes {
        node_count += 1.0;
        for (&phase, &time) in times {
            let total =
                totals.entry(phase).or_insert(PhaseTotal { sum: 0.0, longest: time, slowest_node: node });
            total.sum += f64::from(time);
            if time > total.longest {
                total.longest = time;
                total.slowest_node = node;
            }
        }
    }
    totals
        .into_iter()
        .map(|(phase, total)| PhaseReport {
            phase,
            seconds: (total.sum / node_count).round() / 1e6,
            longest: f64::from(total.longest) / 1e6,
            node: printable(total.slowest_node),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phase_has_its_mean_and_its_slowest_node() {
        let quick = PhaseTimes::from([(Phase::Open, 100_000)]);
        let slow = PhaseTimes::from([(Phase::Confirm, 2_000_000), (Phase::Open, 300_000)]);
        assert_eq!(
            serde_json::to_value(summarise([("n1", &quick), ("n2", &slow)])).unwrap(),
            serde_json::json!([
                {"phase": "open", "seconds": 0.2, "longest": 0.3, "node": "n2"},
                {"phase": "confirm", "seconds": 1.0, "longest": 2.0, "node": "n2"},
            ])
        );
    }
}
