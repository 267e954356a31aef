//! What only a real kernel can show. These tests need a running lab: `make lab-test`.
#![cfg(test)]

mod administration;
#[path = "../cluster/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the native cluster's tests use the rest")]
mod cluster;
mod gres;
mod memory;
mod paths;
mod pcie;
mod soft_roce;
mod support;
