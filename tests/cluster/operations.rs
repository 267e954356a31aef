//! The operations besides write and read, as the report gives them.

use serde_json::Value;

use super::rails;

/// For each port in order, the status in this memory of atomic access, write with immediate, send and fetch-and-add.
pub fn operations(report: &Value, memory: &str) -> Vec<String> {
    let names = ["atomic_access", "write_with_immediate", "send", "fetch_and_add"];
    let pointers = names.map(|name| format!("/{memory}/operations/{name}/status"));
    rails(report, &pointers.each_ref().map(String::as_str))
}

pub const ALL_PASS: &str = "pass pass pass pass";
