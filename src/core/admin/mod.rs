//! The rules behind the administrator's commands `recheck` and `survey`, and behind the timer that runs `recheck`.

pub mod availability;
pub mod recheck;
pub mod survey;
pub mod timer;
pub mod waiting;
pub mod witnesses;
