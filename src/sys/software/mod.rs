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
use fabric_check_core::doctor::examiner::{Answer, Examiner, Identity, Program, Question, Silence, Ucx};
use fabric_check_core::doctor::trace::Trace;
use nix::sys::resource::{Resource, setrlimit};

pub use self::surroundings::read as surroundings;
use super::os::clock::one_within;
use super::os::library;
use super::os::process::capture;
use super::transport::verbs;

/// Starts the line of a consultation's output that is not the library's own.
const TAG: &str = "fabric-check/answer ";
/// These libraries catch a crash, and then write a file, wait for a debugger or exit quietly.
const PLAIN_CRASHES: [(&str, &str); 3] =
    [("UCX_HANDLE_ERRORS", "none"), ("IPATH_NO_BACKTRACE", "1"), ("HFI_NO_BACKTRACE", "1")];

pub struct SoftwareStack {
    folder: PathBuf,
    /// Slurm also looks for a command in the working folder.
    searches_folder: bool,
    patience: Duration,
    deadline: Instant,
}

impl SoftwareStack {
    /// `patience` is for each library, and `deadline` for all.
    pub fn of(application: &Application, patience: Duration, deadline: Instant) -> Self {
        // A task whose folder is missing starts in /tmp.
        let folder = application
            .folder
            .as_ref()
            .map(|it| if Path::new(it).is_dir() { it.into() } else { "/tmp".into() });
        let folder = folder.or_else(|| env::current_dir().ok()).unwrap_or("/".into());
        Self { folder, searches_folder: application.in_step, patience, deadline }
    }

    /// What the command is on this host, and its build. No process is started.
    pub fn identify_program(application: &Application, command: &str, config: &Config) -> (Program, String) {
        let application = application.clone();
        let command = command.to_owned();
        let look = move || {
            let stack = Self::of(&application, Duration::ZERO, Instant::now());
            let build = stack.find(&command).and_then(|path| binary::build(&path));
            (stack.program(&command), build.unwrap_or_default())
        };
        one_within(config.budget().file_read_timeout(), look)
            .unwrap_or((Program::Absent(String::new()), String::new()))
    }

    fn deadline(&self) -> Instant {
        self.deadline.min(Instant::now() + self.patience)
    }

    fn find(&self, command: &str) -> Option<PathBuf> {
        let path = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
        let searched = env::split_paths(&path).filter(|_| !command.contains('/'));
        let here = (self.searches_folder || command.contains('/')).then(PathBuf::new);
        let mut files = searched.chain(here).map(|folder| self.folder.join(folder).join(command));
        files.find(|file| file.is_file() && nix::unistd::access(file, nix::unistd::AccessFlags::X_OK).is_ok())
    }
}

impl Examiner for SoftwareStack {
    fn program(&self, command: &str) -> Program {
        match self.find(command) {
            Some(path) => binary::classify(&path),
            None => Program::Absent(format!("{command} is not found, or cannot be executed")),
        }
    }

    fn trace(&self, host: Option<&str>, plugins: &[String]) -> Option<Trace> {
        let own = env::current_exe().ok()?;
        let host = host.map_or(own.clone(), |host| self.folder.join(host));
        // A library names no loader.
        let loader = binary::loader(&host).unwrap_or_else(|| binary::loader(&own).flatten())?;
        let mut command = Command::new(loader);
        // It stops before any of the program's code. LD_WARN has it bind what a real start would.
        command.arg(host).current_dir(&self.folder).env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_WARN", "1");
        command.env_remove("LD_DEBUG").env_remove("LD_VERBOSE").env("LC_ALL", "C");
        if !plugins.is_empty() {
            let preloads = env::var("LD_PRELOAD").into_iter().chain(plugins.iter().cloned());
            command.env("LD_PRELOAD", preloads.collect::<Vec<_>>().join(":")).env("LD_BIND_NOW", "1");
        }
        let said = capture(&mut command, self.deadline()).ok()?;
        let trace = Trace::parse(&said.lines);
        (said.status?.success() || !trace.complaints.is_empty()).then_some(trace)
    }

    fn identity(&self, path: &str) -> Identity {
        let path = fs::canonicalize(self.folder.join(path)).unwrap_or_else(|_| path.into());
        Identity {
            build: binary::build(&path).unwrap_or_default(),
            path: path.to_string_lossy().into_owned(),
        }
    }

    fn mentions(&self, path: &str, texts: &[&str]) -> Option<bool> {
        binary::mentions(&self.folder.join(path), texts)
    }

    fn ask(&self, program: Option<&str>, library: &str, question: &Question) -> Result<Answer, Silence> {
        let (mut command, deadline) = (Command::new("/proc/self/exe"), self.deadline());
        command.arg0("fabric-check").args(["consult", "--"]).arg(self.folder.join(library));
        command
            .arg(serde_json::to_string(question).unwrap_or_default())
            .current_dir(&self.folder)
            .envs(PLAIN_CRASHES);
        command.envs(libfabric::defaults(question).filter(|(name, _)| env::var_os(name).is_none()));
        if let Some(inherited) = program.and_then(|program| binary::inherited_path(Path::new(program))) {
            let folders = [inherited].into_iter().chain(env::var("LD_LIBRARY_PATH"));
            command.env("LD_LIBRARY_PATH", folders.collect::<Vec<_>>().join(":"));
        }
        // The job's own log must not be written over.
        command.env_remove("UCX_LOG_FILE").env("UCX_LOG_LEVEL", "warn").env_remove("FI_LOG_LOCATION");
        let said = capture(&mut command, deadline).map_err(|_| Silence::NotAsked)?;
        let answer = said.lines.iter().find_map(|line| serde_json::from_str(line.split_once(TAG)?.1).ok());
        match (answer, said.status) {
            (Some(Ok(Answer::Ucx(ucx))), _) => Ok(Answer::Ucx(Ucx { said: said.lines, ..ucx })),
            (Some(answer), _) => answer,
            (None, Some(status)) => Err(Silence::Crashed(status.to_string())),
            (None, None) if deadline == self.deadline => Err(Silence::NotAsked),
            (None, None) => Err(Silence::Hung),
        }
    }
}

/// The other side of [`Examiner::ask`]: loads the library into this process, and gives the line to print.
pub fn consult(path: &Path, question: &Question) -> String {
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let answer = library::load(path).and_then(|library| match question {
        Question::Libfabric { providers, as_nvshmem } => {
            libfabric::ask(library, providers, *as_nvshmem).map(Answer::Libfabric)
        }
        Question::Ucx => ucx::ask(library).map(Answer::Ucx),
        Question::Verbs => verbs::device_names(library).map(Answer::Verbs),
    });
    // SAFETY: a null stream stands for all of C's, which may hold a library's complaints.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let answer = answer.map_err(|error| Silence::Unloadable(format!("{error:#}")));
    format!("\n{TAG}{}\n", serde_json::to_string(&answer).unwrap_or_default())
}

/// Skips the libraries' exit handlers, which can take long or crash.
pub fn end_consultation() -> ! {
    // SAFETY: ends this process, which holds nothing that needs more.
    unsafe { libc::_exit(0) }
}
