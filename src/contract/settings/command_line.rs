//! What a task's own command does to its variables before the application starts.

use std::path::Path;

use super::step_script::{MAX_SCRIPT_BYTES, StepScript};
use crate::command::apptainer::Apptainer;
use crate::command::{Launch, VariableChange, file_name, starts_container, step_through};
use crate::timed::read_start;

/// Apptainer and Singularity give such a variable to the container without its prefix. It outranks the image's own
/// value, and survives `--cleanenv`. The later prefix wins.
pub const CONTAINER_PREFIXES: [&str; 2] = ["SINGULARITYENV_", "APPTAINERENV_"];
/// Most runtimes also have commands, such as `import` or `ps`, that start nothing.
const STARTING_COMMANDS: [&str; 4] = ["run", "exec", "start", "shell"];
const RUNTIMES_WITHOUT_COMMANDS: [&str; 3] = ["ch-run", "run-singularity", "shifter"];

pub struct CommandLine {
    /// The launchers on the host.
    outer: Launch,
    /// Apptainer's options, and the launchers in its container.
    inner: Option<Launch>,
    /// Apptainer drops the host's variables.
    has_clean_environment: bool,
    /// The index of the application's first word, if other words can go in front of it.
    pub application_start: Option<usize>,
}

fn assignment(text: &str) -> Option<VariableChange> {
    text.split_once('=').map(|(name, value)| VariableChange::Set(name.into(), value.into()))
}

/// `--env` outranks `--env-file`. It may hold several assignments, and a value may have commas too.
fn changes_by_options(apptainer: &Apptainer, folder: &Path) -> Vec<VariableChange> {
    let values = |name| {
        apptainer.options.iter().filter(move |option| option.name == name).flat_map(|option| &option.value)
    };
    let mut words = Vec::new();
    for file in values("--env-file") {
        let text = read_start(&folder.join(file), MAX_SCRIPT_BYTES).unwrap_or_default();
        words.extend(String::from_utf8_lossy(&text).lines().filter_map(shlex::split).flatten());
    }
    for list in values("--env") {
        let several = list.matches('=').count() > 1;
        let is_new = |piece: &str| piece.split_once('=').is_some_and(|(name, _)| !name.is_empty());
        let pieces: Vec<_> =
            list.split(',').map(|piece| if several { piece.trim_matches('"') } else { piece }).collect();
        words.extend(pieces.chunk_by(|_, next| !is_new(next)).map(|pieces| pieces.join(",")));
    }
    words.iter().filter_map(|word| assignment(word)).collect()
}

impl CommandLine {
    pub fn read(words: &[String]) -> Self {
        let outer = step_through(words);
        let Some(apptainer) = Apptainer::parse(&outer.command) else {
            return Self {
                application_start: start_of(&outer, words),
                outer,
                inner: None,
                has_clean_environment: false,
            };
        };
        let changes = changes_by_options(&apptainer, folder_of(&outer));
        let inner = Launch { changes, ..Launch::default() }.then(step_through(&apptainer.command));
        // What `run` does with its arguments is up to the image.
        let application_start =
            start_of(&inner, words).filter(|_| !apptainer.is_run && outer.start_in(words).is_some());
        let has_clean_environment =
            ["--cleanenv", "--containall", "--compat"].iter().any(|name| apptainer.has_option(name));
        Self { outer, inner: Some(inner), has_clean_environment, application_start }
    }

    /// The runtime, if the command starts a container whose variables we cannot follow.
    pub fn unknown_container(&self) -> Option<&str> {
        let (program, arguments) = self.outer.command.split_first().filter(|_| self.inner.is_none())?;
        let starts_one = RUNTIMES_WITHOUT_COMMANDS.contains(&file_name(program))
            || arguments.iter().any(|word| STARTING_COMMANDS.contains(&word.as_str()));
        (starts_container(program) && starts_one).then(|| file_name(program))
    }

    pub fn starts_apptainer(&self) -> bool {
        self.inner.is_some()
    }

    pub fn working_folder(&self) -> &Path {
        folder_of(&self.outer)
    }

    /// The variables that the application gets, apart from those of its image.
    pub fn apply(&self, variables: impl IntoIterator<Item = (String, String)>) -> Vec<(String, String)> {
        let on_host = self.outer.apply(variables);
        let Some(inner) = &self.inner else { return on_host };
        let prefixed = CONTAINER_PREFIXES.iter().flat_map(|prefix| {
            on_host.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value)))
        });
        let changes = prefixed.map(|(name, value)| VariableChange::Set(name.into(), value.clone())).collect();
        let passed_on = on_host.into_iter().filter(|(name, _)| !self.has_clean_environment || name == "HOME");
        inner.apply(Launch { changes, ..Launch::default() }.apply(passed_on))
    }

    /// The application, if it is a shell script. `search_path` is the task's `PATH`.
    pub fn script(&self, search_path: Option<&str>) -> Option<StepScript> {
        // A container has a PATH of its own.
        let search_path = search_path.filter(|_| self.inner.is_none()).unwrap_or_default();
        StepScript::find(
            &self.inner.as_ref().unwrap_or(&self.outer).command,
            self.working_folder(),
            search_path,
        )
    }
}

fn folder_of(launch: &Launch) -> &Path {
    Path::new(launch.folder.as_deref().unwrap_or_default())
}

/// `env` would take a name with `=` for one more variable.
fn start_of(launch: &Launch, words: &[String]) -> Option<usize> {
    launch.start_in(words).filter(|_| launch.command.first().is_some_and(|program| !program.contains('=')))
}
