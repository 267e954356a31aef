//! The worker processes of a probe or a warden.

pub mod affinity;
pub mod gpus;
pub mod pool;
mod process;
