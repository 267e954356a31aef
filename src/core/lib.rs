//! Every decision and protocol of fabric-check. Nothing here does I/O, reads a clock or uses `unsafe`.
//!
//! Data flows forward, and a module imports only those that come before it in this list:
//!
//! - `wording`, `machine`: small pieces of text, and the type that drives a state machine.
//! - `model`: plain data, such as nodes, ports, links and findings.
//! - `transport`, `topology`: how a port is addressed, which ports are rails, and which GPU goes with each.
//! - `inspect`, `doctor`: rules about one node's hardware, and about the job's software.
//! - `check`: plans the link tests, holds their results, and turns those into findings.
//! - `warden`: root's state machine, which confirms a fault and drains the node.
//! - `report`, `admin`: the JSON report and its text, and the rules of `survey` and `recheck`.
//! - `step`: the state machines of the probe and the launcher.
#![forbid(unsafe_code)]

pub mod admin;
pub mod check;
pub mod doctor;
pub mod inspect;
pub mod machine;
pub mod model;
pub mod report;
pub mod step;
pub mod topology;
pub mod transport;
pub mod warden;
pub mod wording;

#[cfg(test)]
#[path = "../../tests/fixtures/mod.rs"]
mod fixtures;

// The fixtures also serve tests outside this crate, so they call it by its name.
#[cfg(test)]
extern crate self as fabric_check_core;
