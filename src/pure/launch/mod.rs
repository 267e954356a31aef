//! What `launch` decides: how to start the probes, what their words mean, and the step's fate.

pub mod decision;
pub mod job;
pub mod pieces;
pub mod record;
pub mod reuse;
pub mod roll_call;
pub mod sibling;
pub mod sibling_gpus;
