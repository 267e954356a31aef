//! Proves a Slurm step's RDMA rails before its application starts.
//!
//! This library is the inside of the `fabric-check` program and its plugin, and offers no stable
//! interface: script against the commands and their JSON.
//!
//! Imports point one way: `commands` to `adapters` to `pure` to `settings`.

#[doc(hidden)]
pub mod settings;

#[cfg(feature = "program")]
mod adapters;
#[cfg(test)]
#[cfg(feature = "program")]
#[path = "../tests/bench/inside/mod.rs"]
mod bench;
#[cfg(feature = "program")]
mod commands;
#[cfg(feature = "program")]
mod pure;
#[cfg(test)]
#[cfg(feature = "program")]
#[path = "../tests/real-gpu/mod.rs"]
mod real_gpu;
#[cfg(test)]
#[cfg(feature = "program")]
#[path = "../tests/simulator/mod.rs"]
mod simulator;

#[cfg(feature = "program")]
#[doc(hidden)]
pub use commands::main;
