//! The libraries that the command loads, and the plugins that those load later.

use std::collections::BTreeSet;

use super::application::{Application, OpaqueLaunch};
use super::examiner::Program;
use super::trace::{Complaint, Trace, file_name, stem};
use super::{Visit, finding, note};
use crate::model::finding::{Code, Finding, Owner};

/// The starts of the names of the libraries that talk to a fabric, or to its GPUs.
const STACK: [&str; 16] = [
    "libmpi",
    "libopen-",
    "libpmi",
    "libfabric",
    "libucp",
    "libuct",
    "libucs",
    "libucm",
    "libnccl",
    "librccl",
    "libnvshmem",
    "nvshmem_",
    "libibverbs",
    "libgdrapi",
    "libcuda",
    "libamdhip",
];
/// The parts of one installation.
const FAMILIES: [(&str, &[&str]); 2] = [
    ("UCX", &["libucp", "libuct", "libucs", "libucm"]),
    ("Open MPI", &["libopen-pal", "libopen-rte", "libmpi"]),
];
/// The release of libfabric that brought each version of its symbols.
const FABRIC_RELEASES: [(&str, &str); 6] =
    [("1.1", "1.5"), ("1.2", "1.7"), ("1.3", "1.9"), ("1.7", "1.20"), ("1.8", "2.0"), ("1.9", "2.5")];
const MAX_LISTED: usize = 32;
const MAX_COMPLAINTS: usize = 4;

pub fn is_of_the_stack(name: &str) -> bool {
    STACK.iter().any(|start| file_name(name).starts_with(start))
}

pub fn is_system_program(path: &str) -> bool {
    ["/usr/bin/", "/usr/sbin/", "/bin/"].iter().any(|folder| path.starts_with(folder))
}

pub(super) fn is_system_library(path: &str) -> bool {
    ["/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/"].iter().any(|folder| path.starts_with(folder))
}

pub fn not_inspected(application: &Application, program: Option<&Program>) -> Option<Finding> {
    let name = file_name(application.command.as_deref().unwrap_or_default());
    let message = match (&application.opaque_launch, program) {
        (Some(OpaqueLaunch::Hides(what)), _) => format!("the software of {what} was not inspected"),
        (_, Some(Program::Opaque(kind))) => format!("{name} is {kind}, and what it loads was not inspected"),
        (Some(OpaqueLaunch::Blurs(what)), _) => format!("what {what} changes was not inspected"),
        (None, _) => return None,
    };
    Some(Finding { owner: Owner::Job, ..note(message) })
}

pub(super) fn examine(visit: &mut Visit<'_>) {
    let application = visit.patient.application;
    let command = application
        .command
        .as_deref()
        .filter(|_| !matches!(application.opaque_launch, Some(OpaqueLaunch::Hides(_))));
    let program = command.map(|command| visit.examiner.program(command));
    not_inspected(application, program.as_ref()).into_iter().for_each(|note| visit.report(note));
    match program {
        Some(Program::Absent(why)) if application.opaque_launch.is_none() => {
            visit.report(finding(Code::CommandNotFound, !application.in_step, why));
        }
        Some(Program::Linked { path, needs }) => match visit.examiner.trace(Some(&path), &[]) {
            Some(trace) => {
                visit.trace = trace;
                judge(visit, &path);
                visit.program = Some((path, needs));
            }
            None => visit.report(note(format!(
                "the loader gave no answer, so {} was not inspected",
                file_name(&path)
            ))),
        },
        _ => {}
    }
}

fn judge(visit: &mut Visit<'_>, program: &str) {
    let (trace, is_certain) = (visit.trace.clone(), visit.patient.application.opaque_launch.is_none());
    for complaint in summarised(&trace.complaints) {
        let (code, message) = describe(&complaint, file_name(program));
        visit.report(finding(code, is_certain, message));
    }
    // Nodes may be at other patch levels of the system's own libraries.
    let (of_stack, others): (Vec<_>, Vec<_>) =
        trace.loaded.iter().map(|it| it.1.as_str()).partition(|it| is_of_the_stack(it));
    let own = others.into_iter().filter(|path| !is_system_library(path));
    let is_own = !of_stack.is_empty() || !is_system_program(program);
    is_own
        .then_some(program)
        .into_iter()
        .chain(of_stack)
        .chain(own)
        .take(MAX_LISTED)
        .for_each(|path| visit.list(path));
    mixtures(visit, &trace).into_iter().for_each(|it| visit.report(finding(Code::LibrariesMixed, false, it)));
}

/// A few, with the missing libraries as one.
fn summarised(complaints: &[Complaint]) -> Vec<Complaint> {
    let names = complaints
        .iter()
        .filter_map(|it| if let Complaint::Missing(name) = it { Some(&**name) } else { None });
    let names = names.take(MAX_LISTED).collect::<Vec<_>>().join(", ");
    let others = complaints.iter().filter(|it| !matches!(it, Complaint::Missing(_))).cloned();
    (!names.is_empty())
        .then_some(Complaint::Missing(names))
        .into_iter()
        .chain(others)
        .take(MAX_COMPLAINTS)
        .collect()
}

fn describe(complaint: &Complaint, subject: &str) -> (Code, String) {
    match complaint {
        Complaint::Missing(names) => {
            (Code::LibraryMissing, format!("{subject} needs {names}, which the loader does not find"))
        }
        Complaint::Unloadable(why) => (Code::LibraryMissing, format!("{subject} cannot be loaded: {why}")),
        Complaint::Symbol { symbol, user } => (
            Code::SymbolMissing,
            format!("{} needs the symbol {symbol}, which no library has", file_name(user)),
        ),
        Complaint::Version { library, version, user } => {
            let Some(number) = version.strip_prefix("FABRIC_") else {
                return (
                    Code::SymbolMissing,
                    format!("{} needs {version}, which {library} lacks", file_name(user)),
                );
            };
            let release = FABRIC_RELEASES.iter().find(|entry| entry.0 == number);
            let needs =
                release.map_or("a newer libfabric".into(), |entry| format!("libfabric {} or later", entry.1));
            (
                Code::LibfabricTooOld,
                format!("{} needs {needs} ({version}), and {library} is older", file_name(user)),
            )
        }
    }
}

fn mixtures(visit: &Visit<'_>, trace: &Trace) -> Vec<String> {
    let folder = |path: &str| visit.examiner.identity(path).folder().to_owned();
    let split =
        FAMILIES.iter().filter(|family| trace.path_of(family.1[0]).is_some()).filter_map(|(name, parts)| {
            let folders: BTreeSet<_> =
                parts.iter().filter_map(|part| trace.path_of(part)).map(folder).collect();
            (folders.len() > 1)
                .then(|| format!("{name} comes from both {}", Vec::from_iter(folders).join(" and ")))
        });
    let names: Vec<_> =
        trace.loaded.iter().map(|it| it.0.as_str()).filter(|name| is_of_the_stack(name)).collect();
    let doubled = names.iter().enumerate().filter_map(|(at, name)| {
        let other = names[..at].iter().find(|other| stem(other) == stem(name))?;
        Some(format!("both {other} and {name} are loaded"))
    });
    split.chain(doubled).collect()
}

/// A library that `dlopen` would find.
pub(super) struct Plugin {
    pub path: String,
    /// The program's libraries with the plugin's.
    pub trace: Trace,
    /// The code and the words of why it cannot be loaded.
    pub defect: Option<(Code, String)>,
}

/// The loader has not said whether a plugin is there.
pub(super) struct Unknown;

impl Visit<'_> {
    /// As the program stands when it loads these: what it has by then comes before a plugin's own choices.
    fn trace_with(&self, plugins: &[String]) -> Result<Trace, Unknown> {
        let paths = self.trace.loaded.iter().map(|library| &library.1);
        let loaded = paths.filter(|path| !path.contains([' ', ':']) && !file_name(path).starts_with("ld"));
        let program = self.program.as_ref().map(|program| program.0.as_str());
        self.examiner.trace(program, &loaded.chain(plugins).cloned().collect::<Vec<_>>()).ok_or(Unknown)
    }

    fn search(&self, owner: Option<&str>, names: &[String]) -> Result<Option<(String, Trace)>, Unknown> {
        let found_in = |trace: &Trace| {
            let found = names.iter().find_map(|name| trace.loaded.iter().find(|it| it.0 == file_name(name)));
            // A file that is loaded already is listed under its first name only.
            let is_absent = names.iter().all(|name| trace.absent.contains(name));
            if found.is_some() || is_absent { Ok(found.map(|it| it.1.clone())) } else { Err(Unknown) }
        };
        let trace = self.trace_with(names)?;
        if let Some(path) = found_in(&trace)? {
            return Ok(Some((path, trace)));
        }
        let Some(owner) = owner else { return Ok(None) };
        let Some(path) = found_in(&self.examiner.trace(Some(owner), names).ok_or(Unknown)?)? else {
            return Ok(None);
        };
        let trace = self.trace_with(std::slice::from_ref(&path))?;
        if trace.absent.is_empty() { Ok(Some((path, trace))) } else { Err(Unknown) }
    }

    /// The first of `names` that `owner` would find, by the program's search path or by its own.
    pub(super) fn plugin(
        &mut self,
        owner: Option<&str>,
        names: &[String],
    ) -> Result<Option<Plugin>, Unknown> {
        let found = self.search(owner, names);
        if let (Err(Unknown), Some(name)) = (&found, names.last()) {
            self.report(note(format!("the plugin {} was not inspected", stem(name))));
        }
        let Some((path, trace)) = found? else { return Ok(None) };
        let is_its_own = |complaint: &&Complaint| match complaint {
            Complaint::Symbol { user, .. } => *user == path && self.program.is_some(),
            Complaint::Missing(name) if self.trace.loaded.iter().any(|library| library.0 == *name) => false,
            other => !self.trace.complaints.contains(other),
        };
        let complaints: Vec<_> = trace.complaints.iter().filter(is_its_own).cloned().collect();
        let defect = summarised(&complaints).first().map(|it| match describe(it, file_name(&path)) {
            (Code::LibfabricTooOld, message) => (Code::LibfabricTooOld, message),
            (_, message) => (Code::PluginBroken, message),
        });
        self.list(&path);
        Ok(Some(Plugin { path, trace, defect }))
    }
}
