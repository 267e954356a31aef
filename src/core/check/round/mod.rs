//! One round of link tests, which probes and wardens run alike.

pub mod link_test;
pub mod maps;
pub mod messages;
pub mod results;
pub mod worker_command;
