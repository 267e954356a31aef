//! What the Slurm plugin and the program share: the words of the flag, the configuration, the catalogue of
//! findings, and the orders that the program gives the plugin.
#![forbid(unsafe_code)]

pub mod budget;
pub mod catalogue;
pub mod code;
pub mod command;
pub mod config;
pub mod fault_label;
pub mod handoff;
pub mod pass_folder;
pub mod request;
pub mod script_exports;
pub mod settings;
pub mod site;
pub mod suggest;
pub mod timed;
pub mod withdrawal;

pub use crate::config::file::{ConfigError, DEFAULT_PATH, load, load_if};
