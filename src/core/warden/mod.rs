//! What root does about a node: its messages, its drains and its journal.

pub mod confirm;
pub mod drain_policy;
pub mod drain_reason;
pub mod drainer;
pub mod journal;
pub mod request;
pub mod session;
