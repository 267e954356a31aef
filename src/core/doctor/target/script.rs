//! Finds a script's interpreter.

use super::paths::parent;
use crate::doctor::software::Files;

/// Where a path is too long for `#!`, or has a space, pip and uv write a shell script whose second line starts so.
const PYTHON_BY_SHELL: &str = "'''exec' ";
/// uv's environments that can be moved have this for the script's own folder.
const OWN_FOLDER: &str = r#""$(dirname -- "$(realpath -- "$0")")""#;

/// Gives the words that come before the script's path when it is run. `start` is the script's first lines.
pub(super) fn interpreter(path: &str, start: &str, files: &dyn Files) -> Option<Vec<String>> {
    let mut lines = start.split('\n');
    let first_line = lines.next()?.strip_prefix("#!")?.trim_matches([' ', '\t']);
    if let Some(command) = lines.next().and_then(|line| line.strip_prefix(PYTHON_BY_SHELL)) {
        let folder = shlex::try_quote(parent(&files.real_path(path)?)).ok()?.into_owned();
        let words = shlex::split(&command.replace(OWN_FOLDER, &folder))?;
        let words: Vec<_> = words.into_iter().take_while(|word| word != "$0").collect();
        return words.first().is_some_and(|python| !python.contains(['$', '`'])).then_some(words);
    }
    // Linux passes the rest of the line as one argument, and does not search PATH.
    let (program, argument) = first_line.split_once([' ', '\t']).unwrap_or((first_line, ""));
    let program = if program.contains('/') { program.into() } else { format!("./{program}") };
    let argument = Some(argument.trim_start_matches([' ', '\t'])).filter(|argument| !argument.is_empty());
    (!first_line.is_empty()).then(|| [program].into_iter().chain(argument.map(String::from)).collect())
}
