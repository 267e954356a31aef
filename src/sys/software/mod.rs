//! The job's software on this node. Its libraries run only in processes of their own.

mod binary;
mod child;
mod files;
pub mod image;
mod libfabric;
mod loader;
mod surroundings;
mod ucx;

use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use fabric_check_contract::command::{Launch, VariableChange};
use fabric_check_contract::config::Config;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::doctor::software::{
    Answer, AskError, FileIdentity, Files, Program, Question, Software, Ucx, release_prefix,
};
use fabric_check_core::doctor::target::{self, Followed};
use fabric_check_core::doctor::trace::Trace;
use fabric_check_core::model::environment::Environment;
use nix::sys::resource::{Resource, setrlimit};

pub use self::child::answer_line;
use self::child::{as_launched, in_working_folder, tagged_answer};
use self::files::NodeFiles;
use self::loader::{Binding, JobLoader};
pub use self::surroundings::read as surroundings;
use super::node;
use super::os::clock::with_timeout;
use super::os::library;
use super::os::process::capture;
use super::transport::verbs;

/// Without these settings, UCX and PSM catch a crash, and then write a file, wait for a debugger or exit quietly.
const NO_CRASH_HANDLERS: [(&str, &str); 3] =
    [("UCX_HANDLE_ERRORS", "none"), ("IPATH_NO_BACKTRACE", "1"), ("HFI_NO_BACKTRACE", "1")];

/// Follows the application's command on this host. `changes` are made to this process's variables first.
pub fn follow(application: &Application, changes: Vec<VariableChange>) -> Followed {
    let folder = match &application.folder {
        Some(folder) if Path::new(folder).is_dir() => path::absolute(folder).ok(),
        // Slurm starts a task whose folder is missing in /tmp.
        Some(_) => Some("/tmp".into()),
        None => env::current_dir().ok(),
    };
    let folder = Some(folder.map_or("/".into(), |folder| folder.to_string_lossy().into_owned()));
    let before = Launch { changes, folder, ..Launch::default() };
    target::follow::follow(application, before, &node::variables().collect(), &NodeFiles)
}

/// Follows the command, and labels the builds of its deciding files. No process is started.
pub fn identify(application: &Application, config: &Config) -> Option<(Followed, Vec<String>)> {
    let application = application.clone();
    with_timeout(config.budget().file_read_timeout(), move || {
        let followed = follow(&application, Vec::new());
        let label = |path: &String| {
            Some(format!(
                "{} {:?}",
                binary::build_label(Path::new(path))?,
                fs::metadata(path).ok()?.modified().ok()?
            ))
        };
        let builds = followed.deciding_files().iter().filter_map(label).collect();
        (followed, builds)
    })
}

pub struct SoftwareStack<'a> {
    pub launch: &'a Launch,
    /// The variables that the application gets.
    pub variables: Environment,
    /// In a container, this program may have been started through a loader that it has brought.
    pub own_program: PathBuf,
    pub library_timeout: Duration,
    /// The deadline is for all libraries together.
    pub deadline: Instant,
}

impl SoftwareStack<'_> {
    fn next_library_deadline(&self) -> Instant {
        self.deadline.min(Instant::now() + self.library_timeout)
    }

    fn loader(&self) -> JobLoader<'_> {
        let Self { launch, variables, own_program, .. } = self;
        JobLoader { launch, variables, own_program, deadline: self.next_library_deadline() }
    }

    /// The command that runs [`query_library`], in the environment in which `program` would load the library.
    fn query_command(&self, program: Option<&str>, library: &str, question: &Question) -> Command {
        let mut command = as_launched("/proc/self/exe", self.launch);
        command
            .arg0("fabric-check")
            .args(["query-library", "--"])
            .arg(in_working_folder(library, self.launch));
        command.arg(serde_json::to_string(question).unwrap_or_default());
        command.envs(NO_CRASH_HANDLERS);
        let defaults = libfabric::nvshmem_defaults(question);
        command.envs(defaults.into_iter().filter(|(name, _)| self.variables.get(name).is_none()));
        if let Some(rpath) = program.and_then(|program| binary::rpath(Path::new(program))) {
            let folders = [rpath.as_str()].into_iter().chain(self.variables.get("LD_LIBRARY_PATH"));
            command.env("LD_LIBRARY_PATH", folders.collect::<Vec<_>>().join(":"));
        }
        // The job's own log must not be written over.
        command.env_remove("UCX_LOG_FILE").env("UCX_LOG_LEVEL", "warn").env_remove("FI_LOG_LOCATION");
        command
    }
}

impl Files for SoftwareStack<'_> {
    fn program(&self, path: &str) -> Option<Program> {
        NodeFiles.program(path)
    }

    fn text(&self, path: &str) -> Option<String> {
        NodeFiles.text(path)
    }

    fn entries(&self, folder: &str) -> Vec<String> {
        NodeFiles.entries(folder)
    }

    fn real_path(&self, path: &str) -> Option<String> {
        NodeFiles.real_path(path)
    }
}

impl Software for SoftwareStack<'_> {
    fn trace(&self, host: Option<&str>, plugins: &[String]) -> Option<Trace> {
        self.loader().trace(host, plugins, Binding::Everything)
    }

    fn trace_start(&self, program: &str) -> Option<Trace> {
        self.loader().trace(Some(program), &[], Binding::AsAtStart)
    }

    fn identity(&self, path: &str) -> FileIdentity {
        let prefix = release_prefix(path);
        let path = fs::canonicalize(in_working_folder(path, self.launch)).unwrap_or_else(|_| path.into());
        FileIdentity {
            stated_release: prefix.and_then(|prefix| binary::number_after(&path, prefix)),
            build: binary::build_label(&path).unwrap_or_default(),
            path: path.to_string_lossy().into_owned(),
        }
    }

    fn mentions(&self, path: &str, texts: &[&str]) -> Option<bool> {
        binary::mentions(&in_working_folder(path, self.launch), texts)
    }

    fn ask(&self, program: Option<&str>, library: &str, question: &Question) -> Result<Answer, AskError> {
        if env::current_exe().is_ok_and(|running| running != self.own_program) {
            return Err(AskError::Unloadable("the container's C library is too old for fabric-check".into()));
        }
        let deadline = self.next_library_deadline();
        let mut command = self.query_command(program, library, question);
        let captured = capture(&mut command, deadline).map_err(|_| AskError::NotAsked)?;
        match (tagged_answer(&captured.lines), captured.status) {
            (Some(Ok(Answer::Ucx(ucx))), _) => Ok(Answer::Ucx(Ucx { log: captured.lines, ..ucx })),
            (Some(answer), _) => answer,
            (None, Some(status)) => Err(AskError::Crashed(status.to_string())),
            // A library that did not get its whole timeout has not been shown to hang.
            (None, None) if deadline == self.deadline => Err(AskError::NotAsked),
            (None, None) => Err(AskError::Hung),
        }
    }
}

/// The other side of [`Software::ask`]: loads the library into this process, and gives the line to print.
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
    answer_line(&answer)
}

/// Skips the libraries' exit handlers, which can take long or crash.
pub fn exit_without_handlers() -> ! {
    // SAFETY: `_exit` has no preconditions, and this process holds nothing that needs cleaning up.
    unsafe { libc::_exit(0) }
}
