//! The faults that a node's settings and counters show with no traffic.
//!
//! A rule gives a warning or a clue. A warning stands by itself. Healthy nodes have clues too, so a clue (a finding
//! of severity `Info`) is shown only as the cause of a failure that has the same code.

pub mod baseline;
mod counters;
pub mod drivers;
pub mod facts;
pub mod far_end;
mod firmware;
mod input;
mod links;
mod pcie;
mod qos;
pub mod transceiver;
pub mod vendor_tools;

pub use self::firmware::{known_version, version_order};
pub use self::input::{InspectData, InspectInput, PortView, commonest};
use crate::model::finding::Finding;

const RULES: [fn(&InspectInput<'_>) -> Vec<Finding>; 6] = [
    links::findings,
    counters::findings,
    pcie::findings,
    drivers::findings,
    firmware::findings,
    qos::findings,
];

impl InspectInput<'_> {
    /// Gives the warnings and clues of all the rules, except those that the site has silenced.
    pub fn findings(&self) -> Vec<Finding> {
        let findings = RULES.iter().flat_map(|rule| rule(self));
        findings.filter(|finding| !finding.is_silenced(&self.config.findings.silence)).collect()
    }
}
