//! Reads a command line as far as its application: through launchers such as `env` and `numactl`, and into Apptainer.
//!
//! Only the words are read here. The doctor also looks at the files that they name.

pub mod apptainer;
mod launch;
mod launchers;
mod options;
mod shell;
#[cfg(test)]
mod tests;

pub use self::launch::{Launch, VariableChange};
use self::options::tool_name;

/// The words travel in one argument of the check's own step, and Linux allows that 128 KiB.
const MAX_COMMAND_BYTES: usize = 16 << 10;
const MAX_LAUNCHERS: usize = 16;

const OTHER_CONTAINER_RUNTIMES: [&str; 9] =
    ["ch-run", "docker", "enroot", "podman", "podman-hpc", "run-singularity", "sarus", "shifter", "udocker"];

/// Steps through the first launcher. Gives `None` if the first word is no launcher, or if its options are not known.
pub fn step_through_one(words: &[String]) -> Option<Launch> {
    let (program, arguments) = words.split_first()?;
    let name = tool_name(program)?;
    shell::read(name, arguments).or_else(|| launchers::read(name, arguments))
}

pub fn step_through(words: &[String]) -> Launch {
    let mut launch = Launch::of_plain_command(words);
    for _ in 0..MAX_LAUNCHERS {
        let Some(next) = step_through_one(&launch.command) else { break };
        launch = launch.then(next);
    }
    launch
}

/// Whether the program is a launcher by its name, whether or not its options can be read.
pub fn is_launcher(program: &str) -> bool {
    tool_name(program).is_some_and(launchers::is_known)
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A runtime may be in any folder, since users often bring their own.
pub fn starts_container(program: &str) -> bool {
    let name = file_name(program);
    apptainer::NAMES.contains(&name) || OTHER_CONTAINER_RUNTIMES.contains(&name)
}

/// Whether a script, or a shell's command line, names a container runtime outside its comments.
pub fn mentions_container(text: &str) -> bool {
    let lines = text.lines().map(str::trim_start).filter(|line| !line.starts_with('#'));
    lines.flat_map(|line| line.split([' ', '\t', ';', '&', '|', '(', '=', '"', '\''])).any(starts_container)
}

/// Gives as many of the words as are worth reading. A launcher's words come first, so little is lost.
pub fn leading_words(words: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut bytes = 0;
    let fits = |word: &String| {
        bytes += word.len() + 1;
        bytes <= MAX_COMMAND_BYTES
    };
    words.into_iter().take_while(fits).collect()
}
