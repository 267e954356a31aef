//! Reads `sh -c LINE`, if the line is one command with its assignments, redirections and pipes.

use super::launch::{Launch, VariableChange};
use super::options::Syntax;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
/// A login shell and an interactive one are left out, since their start-up files usually set the job up.
const SYNTAX: Syntax = Syntax { without_value: "-c -e -u -v -x --norc --noprofile", with_value: "-o" };
/// The shell replaces a word that has one of these, or ends the command there.
const SPECIAL_CHARACTERS: [char; 12] = ['$', '`', '~', '*', '?', '{', '(', '<', '>', '|', '&', '!'];

pub(super) fn read(name: &str, arguments: &[String]) -> Option<Launch> {
    let (options, operands) = SYNTAX.read(arguments).filter(|_| SHELLS.contains(&name))?;
    read_line(name, operands.first().filter(|_| options.iter().any(|option| option.name == "-c"))?)
}

/// The launch is always in doubt, since a shell may have a start-up file, a function or a command of its own.
pub(super) fn read_line(shell: &str, line: &str) -> Option<Launch> {
    let line = line.replace("\\\n", "");
    let line = line.trim().trim_end_matches(';');
    let without_redirections = line.replace(">&", ">").replace("&>", ">").replace("|&", "|");
    if without_redirections.contains([';', '\n', '&']) || line.contains("||") {
        return None;
    }
    let mut words = shlex::split(line)?.into_iter().peekable();
    let is_literal = |word: &String| !word.contains(SPECIAL_CHARACTERS);
    let mut changes = Vec::new();
    while let Some(word) = words.next_if(|word| is_assignment(word)) {
        let (name, value) = word.split_once('=').filter(|_| is_literal(&word))?;
        changes.push(VariableChange::Set(name.into(), value.into()));
    }
    words.next_if(|word| word == "exec");
    let command: Vec<_> = words.take_while(is_literal).collect();
    (!command.is_empty()).then(|| Launch {
        changes,
        folder: None,
        doubt: Some(format!("{shell} -c")),
        command,
    })
}

fn is_assignment(word: &str) -> bool {
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    word.split_once('=').is_some_and(|(name, _)| is_name(name))
}
