//! The hidden commands, which the plugin, the Makefile and other commands start.

pub mod check;
pub mod consult;
pub mod launcher;
pub mod probe;
pub mod warden;
pub mod worker;
