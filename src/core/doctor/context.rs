//! What every rule can ask about the job, and where it reports.

use super::application::Application;
use super::diagnosis::{Diagnosis, note, warning};
use super::resources::JobResources;
use super::software::{Answer, AskError, NvshmemProvider, Question, Software, TracedProgram};
use super::target::Target;
use super::target::paths::absolute;
use super::target::python::PythonJob;
use super::trace::{Trace, file_name, stem};
use crate::inspect::InspectInput;
use crate::model::environment::Environment;
use crate::model::fabric::LinkLayer;
use crate::model::finding::{Code, Finding};
use crate::model::layout::Vendor;

pub struct DoctorInput<'a> {
    /// The application as its launchers leave it.
    pub application: &'a Application,
    pub target: &'a Target,
    /// The variables that the application gets.
    pub job: &'a Environment,
    pub node: InspectInput<'a>,
    pub resources: &'a JobResources,
    /// The vendor of the job's GPUs, if it has any.
    pub gpus: Option<Vendor>,
}

/// The state of one run of the doctor.
pub struct Context<'a> {
    pub input: &'a DoctorInput<'a>,
    pub software: &'a dyn Software,
    /// This is `None` if the loader cannot list what the command loads, as for a shell script. For Python it is the
    /// interpreter.
    pub program: Option<TracedProgram>,
    /// The libraries that the program loads at its start, or that Python loads with its framework.
    pub trace: Trace,
    /// The first library whose rules found that it will call libfabric.
    pub libfabric_caller: Option<LibfabricCaller>,
    /// NCCL's rules have found that it will use its own transports.
    pub nccl_has_no_plugin: bool,
    pub diagnosis: Diagnosis,
}

/// How sure it is that the job uses a library. The least sure comes first.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum LibraryUse {
    No,
    /// The library's variables are set, but the program does not load it.
    Configured,
    /// Nothing shows what the job will load.
    Possible,
    /// The program loads the library, but may never call it.
    Linked,
    /// The program itself links the library, in an environment that is known.
    Certain,
}

/// The program, or a plugin of NCCL or NVSHMEM, that will call libfabric.
pub struct LibfabricCaller {
    /// The caller's copy of libfabric, or `None` for the copy that the program would get.
    pub libfabric_path: Option<String>,
    /// This is set if the caller is NVSHMEM.
    pub nvshmem_provider: Option<NvshmemProvider>,
    /// The job cannot run unless libfabric works for this caller.
    pub is_required: bool,
}

/// A network that only one libfabric provider can drive.
#[derive(Clone, Copy)]
pub struct LibfabricNetwork {
    pub name: &'static str,
    pub provider: &'static str,
}

impl<'a> Context<'a> {
    pub fn new(input: &'a DoctorInput<'a>, software: &'a dyn Software) -> Self {
        Self {
            input,
            software,
            program: None,
            trace: Trace::default(),
            libfabric_caller: None,
            nccl_has_no_plugin: false,
            diagnosis: Diagnosis::default(),
        }
    }

    pub fn report(&mut self, finding: Finding) {
        if !self.diagnosis.findings.contains(&finding) {
            self.diagnosis.findings.push(finding);
        }
    }

    pub fn report_all(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            self.report(finding);
        }
    }

    /// Adds the file to those whose builds are shown, and compared between nodes.
    pub fn record_file(&mut self, path: &str) {
        let name = file_name(path);
        if self.diagnosis.libraries.iter().all(|(recorded, _)| recorded != name) {
            self.diagnosis.libraries.push((name.into(), self.software.identity(path)));
        }
    }

    /// Images and modules say where a library is installed in variables that are not its settings.
    pub fn has_variables(&self, prefix: &str) -> bool {
        let mut names = self.input.job.names().filter_map(|name| name.strip_prefix(prefix));
        names.any(|rest| !["VERSION", "HOME", "DIR", "ROOT"].contains(&rest))
    }

    pub fn python(&self) -> Option<&'a PythonJob> {
        if let Target::Python(python) = self.input.target { Some(python) } else { None }
    }

    /// Whether the job may load any library at all, beyond those of the trace.
    pub fn may_load_more(&self) -> bool {
        self.program.is_none() || self.python().is_some()
    }

    /// Names a library with its release, if that is known.
    pub fn describe_file(&self, path: &str) -> String {
        let file = self.software.identity(path);
        match file.release() {
            Some(release) => format!("{} (release {release})", file.path),
            None => file.path,
        }
    }

    /// Gives the entries of `LD_PRELOAD` or `LD_LIBRARY_PATH`. Only the first may also be divided by spaces.
    pub fn list_in(&self, name: &str) -> Vec<&'a str> {
        let is_separator = |c| c == ':' || (c == ' ' && name == "LD_PRELOAD");
        let entries = self.input.job.get(name).unwrap_or_default().split(is_separator);
        entries.filter(|entry| !entry.is_empty()).collect()
    }

    pub fn is_same_file(&self, first: &str, second: &str) -> bool {
        self.real_path(first) == self.real_path(second)
    }

    /// The path may be relative to the job's working folder.
    pub fn real_path(&self, path: &str) -> Option<String> {
        self.software.real_path(&absolute(self.input.application.folder.as_deref().unwrap_or_default(), path))
    }

    /// `stems` are the library's file names without `.so`, and its variables start with `prefix`.
    pub fn use_of(&self, stems: &[&str], prefix: &str) -> LibraryUse {
        if self.path_of(stems).is_some() {
            let is_certain = self.input.application.opaque_launch.is_none() && self.program_links(stems);
            if is_certain { LibraryUse::Certain } else { LibraryUse::Linked }
        } else if self.has_no_command() {
            LibraryUse::Possible
        } else if !self.has_variables(prefix) {
            LibraryUse::No
        } else if self.may_load_more() {
            LibraryUse::Possible
        } else {
            LibraryUse::Configured
        }
    }

    /// Whether the program links the library directly, and not through another.
    pub fn program_links(&self, stems: &[&str]) -> bool {
        self.program.iter().flat_map(|program| &program.needs).any(|name| stems.contains(&stem(name)))
    }

    /// Whether the program's own file holds this text, such as the name of a function that it imports.
    pub fn program_mentions(&self, text: &str) -> bool {
        self.program_path().is_some_and(|path| self.file_mentions(path, text))
    }

    pub fn file_mentions(&self, path: &str, text: &str) -> bool {
        self.software.mentions(path, &[text]) == Some(true)
    }

    /// A program may link a library and never start it, and on a single node it may need no network at all.
    pub fn must_call(&self, function: &str) -> bool {
        self.input.application.spans_nodes() && self.program_mentions(function)
    }

    /// With no command, `fabric-check doctor` looks at whatever libraries the environment leads to.
    pub fn has_no_command(&self) -> bool {
        self.input.application.command.is_empty() && !self.input.application.in_step
    }

    pub fn program_path(&self) -> Option<&str> {
        self.program.as_ref().map(|program| program.path.as_str())
    }

    /// Gives the path of the first of these libraries that the program loads.
    pub fn path_of(&self, stems: &[&str]) -> Option<&str> {
        stems.iter().find_map(|stem| self.trace.path_of(stem))
    }

    pub fn loads(&self, stem: &str) -> bool {
        self.trace.path_of(stem).is_some()
    }

    /// Finds the program's own copy of a library, or else the one that it would get by asking for any of `sonames`.
    pub fn locate(&self, sonames: &[&str]) -> Option<String> {
        let stems: Vec<_> = sonames.iter().map(|name| stem(name)).collect();
        if let Some(path) = self.path_of(&stems) {
            return Some(path.into());
        }
        let names: Vec<_> = sonames.iter().map(|&name| name.into()).collect();
        let trace = self.software.trace(self.program_path(), &names)?;
        stems.iter().find_map(|stem| trace.path_of(stem)).map(String::from)
    }

    /// Gives the folder that the file is really in, after symbolic links.
    pub fn folder_of(&self, path: &str) -> String {
        self.software.identity(path).folder().into()
    }

    /// This is `None` on InfiniBand and RoCE, whose rails work without libfabric.
    pub fn libfabric_network(&self) -> Option<LibfabricNetwork> {
        self.input.node.rails().find_map(|rail| match rail.nic.layer {
            LinkLayer::Slingshot => Some(LibfabricNetwork { name: "Slingshot", provider: "cxi" }),
            LinkLayer::Efa => Some(LibfabricNetwork { name: "EFA", provider: "efa" }),
            _ => None,
        })
    }

    /// Puts a question to the library at `path`. If there is no answer, this reports why.
    pub fn ask(&mut self, path: &str, question: &Question) -> Option<Answer> {
        self.record_file(path);
        let finding = match self.software.ask(self.program_path(), path, question) {
            Ok(answer) => return Some(answer),
            Err(AskError::Crashed(status)) => {
                warning(Code::LibraryCrashed, format!("{path} crashed when it was tested ({status})"))
            }
            Err(AskError::Hung) => {
                let timeout = humantime::format_duration(self.input.node.config.doctor.patience);
                warning(Code::LibraryHung, format!("{path} hung when it was tested; no answer in {timeout}"))
            }
            // The loader's own errors have been reported, and they explain this one.
            Err(AskError::Unloadable(_)) if !self.trace.errors.is_empty() => return None,
            Err(AskError::Unloadable(reason)) => note(format!("{} was not inspected: {reason}", stem(path))),
            Err(AskError::NotAsked) => note(format!("{} was not inspected, for lack of time", stem(path))),
        };
        self.report(finding);
        None
    }
}
