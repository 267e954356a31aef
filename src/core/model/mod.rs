//! Plain data that every other folder shares.

pub mod cable;
pub mod cable_records;
pub mod drain;
pub mod environment;
pub mod error_counters;
pub mod fabric;
pub mod finding;
pub mod gpu;
pub mod history;
pub mod layout;
pub mod link;
pub mod link_drops;
pub mod location;
pub mod node;
pub mod operation;
pub mod outcome;
pub mod phases;
pub mod port;
pub mod port_problem;
pub mod port_ref;
pub mod slurm_topology;
pub mod transport;
pub mod versioned;
