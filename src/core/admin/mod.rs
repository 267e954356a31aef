//! The rules behind the administrator's commands `recheck`, `survey` and `selftest`, and behind the timer that runs `recheck`.

pub mod availability;
pub mod named_nodes;
pub mod recheck;
pub mod slurm_settings;
pub mod survey;
pub mod timer;
pub mod waiting;
pub mod witnesses;
