//! One round of link tests, which probes and wardens run alike. `run` has the protocol.

pub mod flows;
pub mod gather_message;
pub mod link_test;
pub mod maps;
pub mod messages;
pub mod results;
pub mod run;
pub mod worker_command;
pub mod workers;
