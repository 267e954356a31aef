//! Finds the released files, runs the program, and compares JSON.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_fabric-check");

pub fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released/0.1.0").join(name)
}

pub fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn elements(array: &Value) -> &[Value] {
    array.as_array().unwrap()
}

pub fn fabric_check(arguments: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.env_clear().args(arguments);
    command
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn printed_by(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Reads `old` as a `T` and writes it again, which must keep every field and value.
#[track_caller]
pub fn round_trip<T: Serialize + DeserializeOwned>(old: &Value) -> Value {
    let typed: T = serde_json::from_value(old.clone()).unwrap();
    // `to_value` would widen an `f32`, and so change its digits.
    let new = serde_json::from_str(&serde_json::to_string(&typed).unwrap()).unwrap();
    assert_nothing_lost(old, &new);
    new
}

/// `new` may have more fields than `old`.
#[track_caller]
pub fn assert_nothing_lost(old: &Value, new: &Value) {
    assert_eq!(losses("", old, Some(new)), [""; 0], "these values are lost or changed");
}

fn losses(pointer: &str, old: &Value, new: Option<&Value>) -> Vec<String> {
    match (old, new) {
        (Value::Object(old), Some(Value::Object(new))) => {
            old.iter().flat_map(|(key, old)| losses(&format!("{pointer}/{key}"), old, new.get(key))).collect()
        }
        (Value::Array(old), Some(Value::Array(new))) if old.len() == new.len() => (0..old.len())
            .flat_map(|index| losses(&format!("{pointer}/{index}"), &old[index], new.get(index)))
            .collect(),
        _ if Some(old) == new => Vec::new(),
        _ => vec![pointer.into()],
    }
}

#[test]
fn a_new_field_is_no_loss_and_any_other_change_is() {
    let old = json!({"list": [{"dropped": null, "kept": 1, "other": 2}], "shorter": [1, 2]});
    let new = json!({"list": [{"added": 0, "kept": 1, "other": 3}], "shorter": [1]});
    assert_eq!(losses("", &old, Some(&new)), ["/list/0/dropped", "/list/0/other", "/shorter"]);
}
