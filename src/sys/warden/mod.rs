//! What only wardens need: sealed messages, and a watch on the job's user.

pub mod disturbance;
pub mod link;
pub mod munge;
pub mod seal;
