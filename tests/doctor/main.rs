//! `fabric-check doctor`, on programs that are built here against Debian's libraries and against stand-ins.
#![cfg(test)]

mod addresses;
mod bootstrap;
mod damaged;
mod devices;
mod field_reports;
mod launchers;
mod libfabric;
mod loading;
mod nccl;
mod nccl_jobs;
mod node_faults;
mod nvshmem;
mod python;
mod sandbox;
mod settings;
mod tcp_fallback;
#[allow(dead_code, reason = "the tests of `inspect` use the rest")]
#[path = "../inspect/tree.rs"]
mod tree;
mod ucx;
