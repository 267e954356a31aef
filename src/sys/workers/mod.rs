//! The processes that drive ports, as a probe or a warden starts and orders them.

pub mod affinity;
pub mod gpus;
pub mod pool;
pub mod process;
