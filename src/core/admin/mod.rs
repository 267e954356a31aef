//! The rules behind the administrator's commands `recheck` and `survey`.

pub mod availability;
pub mod recheck;
pub mod survey;
