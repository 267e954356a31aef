//! Where a check's seconds go.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::wording::printable;

/// In their order. docs/performance.md says what each holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Prepare,
    Start,
    Discover,
    Open,
    Exchange,
    Connect,
    Transfer,
    Verify,
    Decide,
    Inspect,
    Confirm,
    Upkeep,
    Finish,
}

/// One node's, in microseconds.
pub type PhaseTimes = BTreeMap<Phase, u32>;

pub fn microseconds(time: std::time::Duration) -> u32 {
    time.as_micros().try_into().unwrap_or(u32::MAX)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PhaseReport {
    phase: Phase,
    /// The mean over the nodes, so that the phases add up to the check.
    seconds: f64,
    longest: f64,
    /// The one that took longest.
    node: String,
}

pub fn summarise<'a>(nodes: impl IntoIterator<Item = (&'a str, &'a PhaseTimes)>) -> Vec<PhaseReport> {
    let (mut phases, mut count) = (BTreeMap::new(), 0.0);
    for (node, times) in nodes {
        count += 1.0;
        for (&phase, &time) in times {
            let (sum, longest, slowest) = phases.entry(phase).or_insert((0.0, time, node));
            *sum += f64::from(time);
            if time > *longest {
                (*longest, *slowest) = (time, node);
            }
        }
    }
    let report = |(phase, (sum, longest, node)): (Phase, (f64, u32, &str))| PhaseReport {
        phase,
        seconds: (sum / count).round() / 1e6,
        longest: f64::from(longest) / 1e6,
        node: printable(node),
    };
    phases.into_iter().map(report).collect()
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
