//! What `launch` decides: how to start the probes, what their words mean, and the step's fate.

pub mod decision;
pub mod gpu_request;
pub mod job;
pub mod pieces;
pub mod probe_step;
pub mod record;
pub mod reuse;
pub mod tracker;
