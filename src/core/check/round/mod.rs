//! One round of link tests, which probes and wardens run alike. `run` has the protocol.

pub mod exchange;
pub mod flow_plan;
pub mod flows;
pub mod gather_message;
pub mod link_test;
pub mod maps;
pub mod messages;
mod qp_numbers;
pub mod results;
pub mod run;
pub mod sweep;
pub mod sweep_results;
pub mod sweep_retry;
pub mod worker_command;
pub mod workers;
