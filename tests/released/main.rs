//! Opens the files that released versions wrote. README.md says how each was made.
#![cfg(test)]

mod configuration;
mod reports;
mod state;
mod support;
#[path = "../inspect/tree.rs"]
#[allow(dead_code, reason = "the tests of `inspect` use the rest")]
mod tree;
