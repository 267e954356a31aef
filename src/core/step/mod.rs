//! One checked job or step: the launcher's and the probe's state machines, the messages between them, and the decision.

pub mod decision;
pub mod gres_request;
pub mod job;
pub mod job_note;
pub mod job_reuse;
pub mod launcher;
pub mod look;
pub mod messages;
pub mod pieces;
pub mod probe;
pub mod probe_step;
pub mod record;
pub mod reuse;
pub mod tracker;
