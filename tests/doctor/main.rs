//! `fabric-check doctor`, on programs that are built here against Debian's libraries and against stand-ins.
#![cfg(test)]

mod addresses;
mod bootstrap;
mod devices;
mod libfabric;
mod loading;
mod nccl;
mod sandbox;
mod settings;
#[allow(dead_code, reason = "the tests of `inspect` use the rest")]
#[path = "../inspect/tree.rs"]
mod tree;
mod ucx;
