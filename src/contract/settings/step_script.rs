//! The shell script that a task runs, and what its text shows of the libraries' variables.

use std::path::Path;

use crate::command::file_name;
use crate::script_exports::{may_change, plain_exports};
use crate::timed::{on_file_system, read_start};

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
pub(super) const MAX_SCRIPT_BYTES: u64 = 1 << 20;

pub struct StepScript {
    /// What a message calls the script.
    pub name: String,
    text: String,
}

fn is_shell(program: &str) -> bool {
    SHELLS.contains(&file_name(program))
}

/// The first word after a shell's options, and whether `-c` makes it a command line.
fn operand_of_shell(arguments: &[String]) -> Option<(&str, bool)> {
    let mut words = arguments.iter();
    let mut is_command = false;
    loop {
        let word = words.next()?;
        let Some(letters) = word.strip_prefix(['-', '+']) else { return Some((word, is_command)) };
        if !letters.starts_with('-') {
            is_command |= letters.contains('c');
            // As in `-euo pipefail`, these letters take the next word.
            if letters.contains(['o', 'O']) {
                words.next();
            }
        }
    }
}

/// Reads the first file of this name in the folders, which are relative to the working folder.
fn read_first(name: &str, folders: &[&str], working_folder: &Path) -> Option<String> {
    let folders = if name.contains('/') { &[""] } else { folders };
    let paths: Vec<_> = folders.iter().map(|folder| working_folder.join(folder).join(name)).collect();
    let path = on_file_system(move || Ok(paths.into_iter().find(|path| path.is_file()))).ok()??;
    Some(String::from_utf8_lossy(&read_start(&path, MAX_SCRIPT_BYTES).ok()?).into())
}

impl StepScript {
    /// Slurm looks for a program on the PATH and then in the working folder, and a shell for its script in the other order.
    pub(super) fn find(command: &[String], working_folder: &Path, search_path: &str) -> Option<Self> {
        let (program, arguments) = command.split_first()?;
        let on_path: Vec<_> = search_path.split(':').collect();
        if !is_shell(program) {
            let text = read_first(program, &[&on_path[..], &[""]].concat(), working_folder)?;
            let has_shell = text.lines().next()?.strip_prefix("#!")?.split_whitespace().any(is_shell);
            return has_shell.then(|| Self { name: program.clone(), text });
        }
        let (operand, is_command) = operand_of_shell(arguments)?;
        if is_command {
            let commands: Vec<_> = operand.split([';', '&']).map(str::trim).collect();
            return Some(Self { name: "the command".into(), text: commands.join("\n") });
        }
        let text = read_first(operand, &[&[""], &on_path[..]].concat(), working_folder)?;
        Some(Self { name: operand.into(), text })
    }

    /// The plain exports, and the assignments at the start of a line, as in `NCCL_IB_HCA=mlx5 python train.py`.
    pub fn plain_settings(&self) -> Vec<(String, String)> {
        let as_export = |line: &str| {
            let assignments: Vec<_> = line.split(' ').take_while(|word| word.contains('=')).collect();
            if assignments.is_empty() || line.starts_with(['#', '\t']) {
                return format!("{line}\n");
            }
            format!("export {}\n", assignments.join(" "))
        };
        plain_exports(&self.text.lines().map(as_export).collect::<String>())
    }

    /// The value of a plain `export`, which holds for the rest of the script.
    pub fn exported(&self, name: &str) -> Option<String> {
        plain_exports(&self.text).into_iter().find_map(|(other, value)| (other == name).then_some(value))
    }

    /// Whether the script changes the variable in a way that only a shell can follow.
    pub fn hides_value_of(&self, name: &str) -> bool {
        may_change(&self.text, name) && self.plain_settings().iter().all(|(plain, _)| plain != name)
    }
}
