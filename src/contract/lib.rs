//! What the plugin and the program both read: the flag's words, the configuration, and the names
//! through which they talk to each other.
#![forbid(unsafe_code)]

pub mod budget;
pub mod catalogue;
pub mod code;
pub mod config;
pub mod fault_label;
pub mod handoff;
pub mod nccl_files;
pub mod request;
pub mod selection;
pub mod site;
pub mod suggest;
pub mod withdrawal;

pub use crate::config::file::{ConfigError, DEFAULT_PATH, load, load_if};
