//! The processes that the plugin and the program start. The launcher, the probe and the warden are each one loop
//! that performs the actions of a state machine in the core.

pub mod examine_image;
pub mod launcher;
pub mod look;
pub mod note_job;
pub mod probe;
pub mod query_library;
pub mod warden;
pub mod worker;
pub mod wrappers;
