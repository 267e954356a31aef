//! Every decision, as functions from facts to actions. Nothing here does I/O or reads a clock.
#![forbid(unsafe_code)]

pub mod addressing;
pub mod blame;
pub mod confirm;
pub mod draining;
pub mod evidence;
pub mod finding;
pub mod gpu;
pub mod gpu_settings;
pub mod gpudirect;
pub mod history;
pub mod mesh;
pub mod outfit;
pub mod payload;
pub mod plan;
pub mod port;
pub mod rails;
pub mod rematch;
pub mod render;
pub mod report;
pub mod roll_call;
pub mod round;
pub mod schedule;
pub mod session;
pub mod sibling;
pub mod sibling_gpus;
pub mod speed;
pub mod text;
pub mod topology;

#[cfg(test)]
pub mod model;
