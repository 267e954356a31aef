//! Runs the program, and folds its JSON into lines that a test can compare.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::tree::Tree;

/// `make arm-test` names a script that starts the program under an emulator, as cargo's runner does not reach it.
pub const PROGRAM: &str = match option_env!("FABRIC_CHECK_PROGRAM") {
    Some(script) => script,
    None => env!("CARGO_BIN_EXE_fabric-check"),
};

pub struct Outcome {
    pub status: i32,
    pub json: Value,
}

pub struct Printed {
    pub status: i32,
    pub output: String,
    pub error: String,
}

pub fn run(root: &Path, config: &str, variables: &[(&str, &str)], options: &[&str]) -> Printed {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config).unwrap();
    let mut command = Command::new(PROGRAM);
    command.arg("inspect").arg("--root").arg(root).arg("--config").arg(file.path()).args(options);
    let output = command.env_clear().envs(variables.iter().copied()).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Printed { status: output.status.code().unwrap(), output: text(output.stdout), error: text(output.stderr) }
}

impl Tree {
    pub fn inspect(&self) -> Outcome {
        self.inspect_with("", &[])
    }

    pub fn inspect_with(&self, config: &str, variables: &[(&str, &str)]) -> Outcome {
        let Printed { status, output, error } = run(self.root(), config, variables, &["--json"]);
        Outcome { status, json: serde_json::from_str(&output).expect(&error) }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// `0000:19:00.0` is `19`, and `0101:00:00.0` is `0101:00`.
fn short(address: &Value) -> &str {
    let address = text(address);
    let address = address.strip_prefix("0000:").unwrap_or(address);
    address.strip_suffix(":00.0").unwrap_or(address)
}

fn port_name(port: &Value) -> String {
    match port["port"].as_u64() {
        Some(1) => text(&port["device"]).into(),
        _ => format!("{}:{}", text(&port["device"]), port["port"]),
    }
}

fn joined(words: impl Iterator<Item = String>, separator: &str) -> String {
    words.collect::<Vec<_>>().join(separator)
}

impl Outcome {
    pub fn list(&self, key: &str) -> std::slice::Iter<'_, Value> {
        self.json[key].as_array().unwrap().iter()
    }

    pub fn port(&self, name: &str) -> &Value {
        self.list("ports").find(|port| port_name(port) == name).expect(name)
    }

    /// The ports by role, as in `rail: a b; unused: c`.
    pub fn roles(&self) -> String {
        let groups = ["rail", "storage", "management", "nvlink-management", "unused"].map(|role| {
            (role, joined(self.list("ports").filter(|port| port["role"] == role).map(port_name), " "))
        });
        joined(
            groups
                .iter()
                .filter(|(_, ports)| !ports.is_empty())
                .map(|(role, ports)| format!("{role}: {ports}")),
            "; ",
        )
    }

    /// Each GPU with its ports, as in `13>a,b 23>c`.
    pub fn pairs(&self) -> String {
        let gpu = |gpu: &Value| {
            format!(
                "{}>{}",
                short(&gpu["pci"]),
                joined(gpu["ports"].as_array().unwrap().iter().map(port_name), ",")
            )
        };
        joined(self.list("gpus").map(gpu), " ")
    }

    /// The distances that occur among the pairs.
    pub fn distances(&self) -> String {
        let pairs = || self.list("gpus").flat_map(|gpu| gpu["ports"].as_array().unwrap());
        let occurs = |distance: &&str| pairs().any(|pair| pair["distance"] == *distance);
        joined(["switch", "numa", "remote"].into_iter().filter(occurs).map(String::from), " ")
    }

    /// The exit status, the verdict and the findings, as in `0 warn: port-down mlx5_1`.
    pub fn verdict(&self) -> String {
        let finding = |finding: &Value| match finding["device"] {
            Value::Null => format!(": {}", text(&finding["code"])),
            _ => format!(": {} {}", text(&finding["code"]), port_name(finding)),
        };
        format!(
            "{} {}{}",
            self.status,
            text(&self.json["verdict"]),
            joined(self.list("findings").map(finding), "")
        )
    }
}
