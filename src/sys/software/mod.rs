//! The job's software on this node. Its libraries run only in processes of their own.

mod binary;
mod libfabric;
mod surroundings;
mod ucx;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use fabric_check_contract::config::Config;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::doctor::software::{
    Answer, AskError, FileIdentity, Program, Question, Software, Ucx, release_prefix,
};
use fabric_check_core::doctor::trace::Trace;
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{AccessFlags, access};

use self::binary::Loader;
pub use self::surroundings::read as surroundings;
use super::os::clock::with_timeout;
use super::os::library;
use super::os::process::capture;
use super::transport::verbs;

/// The tag marks the answer among whatever the library itself prints.
const ANSWER_TAG: &str = "fabric-check/answer ";
/// Without these settings, UCX and PSM catch a crash, and then write a file, wait for a debugger or exit quietly.
const NO_CRASH_HANDLERS: [(&str, &str); 3] =
    [("UCX_HANDLE_ERRORS", "none"), ("IPATH_NO_BACKTRACE", "1"), ("HFI_NO_BACKTRACE", "1")];

pub struct SoftwareStack {
    working_folder: PathBuf,
    /// Unlike a shell, Slurm also looks for a command in the working folder.
    searches_working_folder: bool,
    library_timeout: Duration,
    /// The deadline is for all libraries together.
    deadline: Instant,
}

impl SoftwareStack {
    pub fn of(application: &Application, library_timeout: Duration, deadline: Instant) -> Self {
        let working_folder = match &application.folder {
            Some(folder) if Path::new(folder).is_dir() => folder.into(),
            // Slurm starts a task whose folder is missing in /tmp.
            Some(_) => "/tmp".into(),
            None => env::current_dir().unwrap_or("/".into()),
        };
        Self { working_folder, searches_working_folder: application.in_step, library_timeout, deadline }
    }

    /// What kind of program the command is on this host, and a label of its build. No process is started.
    pub fn identify_program(application: &Application, command: &str, config: &Config) -> (Program, String) {
        let application = application.clone();
        let command = command.to_owned();
        let identify = move || {
            let stack = Self::of(&application, Duration::ZERO, Instant::now());
            let build = stack.find_command(&command).and_then(|path| binary::build_label(&path));
            (stack.program(&command), build.unwrap_or_default())
        };
        with_timeout(config.budget().file_read_timeout(), identify)
            .unwrap_or((Program::Absent(String::new()), String::new()))
    }

    fn next_library_deadline(&self) -> Instant {
        self.deadline.min(Instant::now() + self.library_timeout)
    }

    fn find_command(&self, command: &str) -> Option<PathBuf> {
        let is_path = command.contains('/');
        let mut folders = Vec::new();
        if !is_path {
            folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or("/usr/bin:/bin".into())));
        }
        if is_path || self.searches_working_folder {
            folders.push(PathBuf::new());
        }
        let mut files = folders.iter().map(|folder| self.working_folder.join(folder).join(command));
        files.find(|file| file.is_file() && access(file, AccessFlags::X_OK).is_ok())
    }

    /// The command that runs [`query_library`], in the environment in which `program` would load the library.
    fn query_command(&self, program: Option<&str>, library: &str, question: &Question) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("fabric-check").args(["query-library", "--"]).arg(self.working_folder.join(library));
        command.arg(serde_json::to_string(question).unwrap_or_default());
        command.current_dir(&self.working_folder).envs(NO_CRASH_HANDLERS);
        let defaults = libfabric::nvshmem_defaults(question);
        command.envs(defaults.into_iter().filter(|(name, _)| env::var_os(name).is_none()));
        if let Some(rpath) = program.and_then(|program| binary::rpath(Path::new(program))) {
            let folders = [rpath].into_iter().chain(env::var("LD_LIBRARY_PATH"));
            command.env("LD_LIBRARY_PATH", folders.collect::<Vec<_>>().join(":"));
        }
        // The job's own log must not be written over.
        command.env_remove("UCX_LOG_FILE").env("UCX_LOG_LEVEL", "warn").env_remove("FI_LOG_LOCATION");
        command
    }
}

impl Software for SoftwareStack {
    fn program(&self, command: &str) -> Program {
        match self.find_command(command) {
            Some(path) => binary::classify(&path),
            None => Program::Absent(format!("{command} is not found, or cannot be executed")),
        }
    }

    fn trace(&self, host: Option<&str>, plugins: &[String]) -> Option<Trace> {
        let own_program = env::current_exe().ok()?;
        let host = host.map_or(own_program.clone(), |host| self.working_folder.join(host));
        let loader = match binary::loader(&host) {
            // A library names no loader, so this program's loader traces it.
            Loader::Unnamed => binary::loader(&own_program),
            named => named,
        };
        let Loader::Glibc(loader) = loader else { return None };
        let mut command = Command::new(loader);
        // The loader stops before any of the program's code. LD_WARN makes it bind what a real start would.
        command
            .arg(host)
            .current_dir(&self.working_folder)
            .env("LD_TRACE_LOADED_OBJECTS", "1")
            .env("LD_WARN", "1");
        command.env_remove("LD_DEBUG").env_remove("LD_VERBOSE").env("LC_ALL", "C");
        if !plugins.is_empty() {
            let preloads = env::var("LD_PRELOAD").into_iter().chain(plugins.iter().cloned());
            command.env("LD_PRELOAD", preloads.collect::<Vec<_>>().join(":")).env("LD_BIND_NOW", "1");
        }
        let captured = capture(&mut command, self.next_library_deadline()).ok()?;
        let trace = Trace::parse(&captured.lines);
        (captured.status?.success() || !trace.errors.is_empty()).then_some(trace)
    }

    fn identity(&self, path: &str) -> FileIdentity {
        let prefix = release_prefix(path);
        let path = fs::canonicalize(self.working_folder.join(path)).unwrap_or_else(|_| path.into());
        FileIdentity {
            stated_release: prefix.and_then(|prefix| binary::number_after(&path, prefix)),
            build: binary::build_label(&path).unwrap_or_default(),
            path: path.to_string_lossy().into_owned(),
        }
    }

    fn mentions(&self, path: &str, texts: &[&str]) -> Option<bool> {
        binary::mentions(&self.working_folder.join(path), texts)
    }

    fn ask(&self, program: Option<&str>, library: &str, question: &Question) -> Result<Answer, AskError> {
        let deadline = self.next_library_deadline();
        let mut command = self.query_command(program, library, question);
        let captured = capture(&mut command, deadline).map_err(|_| AskError::NotAsked)?;
        let answer = captured.lines.iter().find_map(|line| {
            let (_, json) = line.split_once(ANSWER_TAG)?;
            serde_json::from_str(json).ok()
        });
        match (answer, captured.status) {
            (Some(Ok(Answer::Ucx(ucx))), _) => Ok(Answer::Ucx(Ucx { log: captured.lines, ..ucx })),
            (Some(answer), _) => answer,
            (None, Some(status)) => Err(AskError::Crashed(status.to_string())),
            // A library that did not get its whole timeout has not been shown to hang.
            (None, None) if deadline == self.deadline => Err(AskError::NotAsked),
            (None, None) => Err(AskError::Hung),
        }
    }
}

/// The other side of [`Examiner::ask`]: loads the library into this process, and gives the line to print.
pub fn query_library(path: &Path, question: &Question) -> String {
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let answer = library::load(path).and_then(|library| match question {
        Question::Libfabric { providers, nvshmem_provider } => {
            libfabric::ask(library, providers, *nvshmem_provider).map(Answer::Libfabric)
        }
        Question::Ucx => ucx::ask(library).map(Answer::Ucx),
        Question::Verbs => verbs::device_names(library).map(Answer::Verbs),
    });
    // SAFETY: a null stream stands for all of C's streams, whose buffers may hold a library's error messages.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let answer = answer.map_err(|error| AskError::Unloadable(format!("{error:#}")));
    format!("\n{ANSWER_TAG}{}\n", serde_json::to_string(&answer).unwrap_or_default())
}

/// Skips the libraries' exit handlers, which can take long or crash.
pub fn exit_without_handlers() -> ! {
    // SAFETY: `_exit` has no preconditions, and this process holds nothing that needs cleaning up.
    unsafe { libc::_exit(0) }
}
