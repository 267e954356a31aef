//! What root does on a node. `machine` serves the probe's requests, `confirm` decides whether a fault is real and is
//! the node's, and `drain_policy` decides whether to drain for it.

pub mod cable_clause;
pub mod cluster_notes;
pub mod confirm;
pub mod drain_policy;
pub mod drain_reason;
pub mod drainer;
pub mod journal;
pub mod machine;
pub mod request;
pub mod session;
pub mod undecided_pair;
