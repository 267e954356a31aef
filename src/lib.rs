//! Proves a Slurm step's RDMA rails before its application starts.
//!
//! This library is the inside of the `fabric-check` program, and offers no stable interface: script against the
//! commands and their JSON. CONTRIBUTING.md has a map of the source.

mod cli;
mod process;
mod sys;

#[cfg(test)]
#[path = "../tests/bench/inside/mod.rs"]
mod bench;
#[cfg(test)]
#[path = "../tests/fixtures/mod.rs"]
mod fixtures;
#[cfg(test)]
#[path = "../tests/real-gpu/mod.rs"]
mod real_gpu;

pub use cli::main;
