//! What only wardens need: sealed messages, a watch on the job's user, and queries to the subnet manager.

pub mod cables;
pub mod disturbance;
#[cfg(test)]
mod ibsim;
pub mod link;
pub mod munge;
pub mod seal;
pub mod subnet_manager;
mod umad;
