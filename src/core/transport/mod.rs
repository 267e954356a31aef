//! The decisions that a worker makes as it drives a port, apart from the driver calls: addresses, CPUs,
//! payloads and completions.

pub mod address;
pub mod addressing;
pub mod affinity;
pub mod completions;
pub mod domain;
pub mod gid;
pub mod operations;
pub mod payload;
pub mod variables;
pub mod watchdog;
