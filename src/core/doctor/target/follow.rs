//! Follows a command to what it will really run: through launchers, along `#!` lines, and as far as a Python
//! environment or a container. No process is started.

use fabric_check_contract::command::apptainer::Apptainer;
use fabric_check_contract::command::{self, Launch};

use super::container::Container;
use super::paths::{Surroundings, absolute};
use super::python::{self, PythonJob};
use super::{Followed, Target, script};
use crate::doctor::application::{Application, OpaqueLaunch};
use crate::doctor::libraries::is_communication_library;
use crate::doctor::script_text::ScriptSigns;
use crate::doctor::software::{Files, Program};
use crate::doctor::trace::file_name;
use crate::model::environment::Environment;

/// Launchers and `#!` lines together. A script that names itself would otherwise never end.
const MAX_STAGES: usize = 32;
/// Each word costs a search of `PATH`.
const MAX_WORDS_TRIED_AS_PROGRAMS: usize = 16;
/// What glibc searches if `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// These run what a script tells them to, or start their command in an environment of their own. A version may
/// follow the name.
const INTERPRETERS: [&str; 30] = [
    "R",
    "Rscript",
    "bash",
    "conda",
    "csh",
    "dash",
    "fish",
    "gdb",
    "hatch",
    "java",
    "julia",
    "ksh",
    "lua",
    "make",
    "mamba",
    "micromamba",
    "mpiexec",
    "mpirun",
    "node",
    "pdm",
    "perl",
    "pipenv",
    "pipx",
    "pixi",
    "poetry",
    "ruby",
    "sh",
    "tcsh",
    "uv",
    "zsh",
];

/// `before` is what happens before the command starts. It must give the working folder, as an absolute path.
pub fn follow(application: &Application, before: Launch, job: &Environment, files: &dyn Files) -> Followed {
    let launch = before.then(Launch::of_plain_command(&application.command));
    let mut follower =
        Follower { job, files, launch, script: None, is_started_by_slurm: application.in_step };
    let mut application = application.clone();
    let target = match &application.pyxis {
        Some(pyxis) => Target::Container(Container::Pyxis(pyxis.clone(), application.command.clone())),
        None if application.hides_files() || application.command.is_empty() => Target::Unknown,
        None => (0..MAX_STAGES)
            .find_map(|_| follower.next_stage())
            .unwrap_or_else(|| Target::Opaque("the command starts too many others".into())),
    };
    let is_unseen = matches!(target, Target::Opaque(_) | Target::Program { may_start: Some(_), .. });
    let is_python = matches!(target, Target::Python(_));
    let mut may_start_container = false;
    if is_unseen || is_python {
        let script = follower.script_text(is_python);
        let texts = |words: &'_ [String]| words.iter().chain(&script).cloned().collect::<Vec<_>>();
        may_start_container =
            is_unseen && texts(&application.command).iter().any(|text| command::mentions_container(text));
        application.script = ScriptSigns::in_texts(&texts(&follower.launch.command), is_python);
    }
    let launch = follower.launch;
    application.folder.clone_from(&launch.folder);
    let doubt = launch.doubt.clone().map(OpaqueLaunch::ChangesEnvironment);
    application.opaque_launch = application.opaque_launch.or(doubt);
    let followed = Followed { application, launch, target };
    match (&followed.target, followed.launch.command.first()) {
        _ if may_start_container => {
            followed.in_unseen_container(Some("the command or its script names a runtime"))
        }
        (Target::Unknown, Some(program)) if command::starts_container(program) => {
            followed.in_unseen_container(None)
        }
        _ => followed,
    }
}

struct Follower<'a> {
    job: &'a Environment,
    files: &'a dyn Files,
    /// All the launchers so far, and the command that remains.
    launch: Launch,
    /// The script whose interpreter the remaining command is.
    script: Option<String>,
    /// Unlike a shell or a launcher, Slurm also looks for a command in the working folder.
    is_started_by_slurm: bool,
}

impl Follower<'_> {
    /// Takes the first word of the remaining command. Gives `None` if that only leads to another command.
    fn next_stage(&mut self) -> Option<Target> {
        let words = self.launch.command.clone();
        let word = words.first().map_or("", String::as_str);
        let Some((found, program)) = self.find(word) else { return Some(self.not_found(word)) };
        self.is_started_by_slurm = false;
        if command::starts_container(word) {
            let container = Apptainer::parse(&words).map(|given| Apptainer { program: found, ..given });
            return Some(
                container
                    .map_or(Target::Unknown, |apptainer| Target::Container(Container::Apptainer(apptainer))),
            );
        }
        let next = match program {
            Program::Damaged(damage) => return Some(Target::Damaged(found, damage)),
            Program::Unrunnable(reason) => return Some(Target::Absent(format!("{word} {reason}"))),
            Program::Script(_) if is_interpreter(word) => return Some(self.opaque(word, "a launcher")),
            Program::Script(start) => {
                let Some(interpreter) = script::interpreter(&found, &start, self.files) else {
                    return Some(self.opaque(word, "a script"));
                };
                self.script = Some(found.clone());
                Launch::of_plain_command(&[interpreter, vec![found], words[1..].into()].concat())
            }
            program => match command::step_through_one(&words) {
                Some(next) => next,
                None => return Some(self.application(&found, program)),
            },
        };
        self.launch = self.launch.clone().then(next);
        None
    }

    fn application(&self, found: &str, program: Program) -> Target {
        let Program::Linked(program) = program else {
            return self.opaque(found, if let Program::Opaque(kind) = program { kind } else { "unreadable" });
        };
        let arguments = &self.launch.command[1..];
        if python::is_interpreter(found) || python::is_interpreter(&program.path) {
            let job = PythonJob::find(found, program, arguments, &self.surroundings());
            return job.map_or_else(
                || self.opaque(found, "Python with no GPU framework that is known"),
                Target::Python,
            );
        }
        if is_interpreter(found) || is_interpreter(&program.path) || command::is_launcher(found) {
            return match self.script {
                Some(_) => self.opaque(found, "a script"),
                None => self.opaque(found, "an interpreter or a launcher"),
            };
        }
        let links_the_stack = program.needs.iter().any(|name| is_communication_library(name));
        let may_start = if links_the_stack {
            None
        } else {
            self.script.clone().or_else(|| self.program_among(arguments))
        };
        Target::Program { program, may_start }
    }

    fn program_among(&self, arguments: &[String]) -> Option<String> {
        let words = arguments.iter().filter(|word| !word.starts_with('-')).take(MAX_WORDS_TRIED_AS_PROGRAMS);
        // One argument may be a whole command line.
        let mut words =
            words.flat_map(|word| [word.as_str()].into_iter().chain(word.split_once(' ').map(|line| line.0)));
        words.find_map(|word| match self.find(word)? {
            // On some file systems every file is executable.
            (_, Program::Script(start)) if !start.starts_with("#!") => None,
            (found, _) => Some(found),
        })
    }

    /// The user's script is the one that a word names, or else the one that is run. Python's may be only `torchrun`.
    fn script_text(&self, is_python: bool) -> Option<String> {
        let mut operands = self.launch.command.iter().skip(1).filter(|word| !word.starts_with('-'));
        let named = operands.clone().find(|word| word.ends_with(".py")).filter(|_| is_python);
        let folder = self.launch.folder.as_deref().unwrap_or_default();
        let of_shell = operands.clone().find(|word| word.ends_with(".sh"));
        let mut paths = named.into_iter().chain(&self.script).chain(of_shell).chain(operands.next());
        paths.find_map(|path| self.files.text(&absolute(folder, path))).filter(|text| !text.contains('\0'))
    }

    /// A user knows the script's name, and not its interpreter's.
    fn opaque(&self, program: &str, kind: &str) -> Target {
        Target::Opaque(match &self.script {
            Some(script) => format!("{} is a script", file_name(script)),
            None => format!("{} is {kind}", file_name(program)),
        })
    }

    fn not_found(&self, word: &str) -> Target {
        match (&self.launch.doubt, &self.script) {
            (Some(launcher), _) => Target::Opaque(format!("{word} may be a command of {launcher}'s own")),
            (None, Some(script)) if word.ends_with('\r') => Target::Absent(format!(
                "{} has Windows line endings, so its interpreter is not found; convert it with dos2unix",
                file_name(script)
            )),
            (None, Some(script)) => Target::Absent(format!(
                "{word}, the interpreter of {}, is not found or cannot be executed",
                file_name(script)
            )),
            (None, None) => Target::Absent(format!("{word} is not found, or cannot be executed")),
        }
    }

    fn surroundings(&self) -> Surroundings<'_> {
        let variables = self.job.variables().map(|(name, value)| (name.into(), value.into()));
        let folder = self.launch.folder.as_deref().unwrap_or_default();
        Surroundings {
            variables: self.launch.apply(variables).into_iter().collect(),
            folder,
            files: self.files,
        }
    }

    /// Gives the path as it is found, before links are resolved.
    fn find(&self, word: &str) -> Option<(String, Program)> {
        let Surroundings { variables, folder, files } = self.surroundings();
        let is_path = word.contains('/');
        let on_path = variables.get("PATH").unwrap_or(DEFAULT_PATH).split(':').filter(|_| !is_path);
        let here = (is_path || self.is_started_by_slurm).then_some("");
        let mut paths = on_path.chain(here).map(|entry| absolute(&absolute(folder, entry), word));
        paths.find_map(|path| files.program(&path).map(|program| (path, program)))
    }
}

fn is_interpreter(path: &str) -> bool {
    INTERPRETERS.contains(&file_name(path).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}
