//! The doctor's child processes: what they inherit, and how they answer.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use fabric_check_contract::command::{Launch, VariableChange};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The tag marks the answer among whatever a library or a container prints.
const ANSWER_TAG: &str = "fabric-check/answer ";

/// A command that gets the variables and the working folder that the launchers give the application.
pub fn as_launched(program: impl AsRef<OsStr>, launch: &Launch) -> Command {
    let mut command = Command::new(program);
    for change in &launch.changes {
        match change {
            VariableChange::Clear => command.env_clear(),
            VariableChange::Unset(name) => command.env_remove(name),
            VariableChange::Set(name, value) => command.env(name, value),
        };
    }
    command.current_dir(in_working_folder("", launch));
    command
}

pub fn tagged_answer<T: DeserializeOwned>(lines: &[String]) -> Option<T> {
    lines.iter().find_map(|line| serde_json::from_str(line.split_once(ANSWER_TAG)?.1).ok())
}

pub fn answer_line(answer: &impl Serialize) -> String {
    format!("\n{ANSWER_TAG}{}\n", serde_json::to_string(answer).unwrap_or_default())
}

/// The loader gives relative paths for the relative entries of `LD_LIBRARY_PATH`.
pub fn in_working_folder(path: &str, launch: &Launch) -> PathBuf {
    Path::new(launch.folder.as_deref().unwrap_or("/")).join(path)
}
