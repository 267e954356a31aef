//! Rules about the command and the libraries that it loads at its start.

use std::collections::BTreeSet;

use super::application::{Application, OpaqueLaunch};
use super::context::{Context, TracedProgram};
use super::diagnosis::{fail_if, note, warning};
use super::libraries::is_fabric_or_gpu_library;
use super::loader_errors;
use super::software::Program;
use super::trace::{file_name, is_system_library, stem};
use crate::model::finding::{Code, Finding, Owner};

/// The files of each of these products must come from one folder. The first file shows that the product is in use.
const INSTALLATIONS: [(&str, &[&str]); 2] = [
    ("UCX", &["libucp", "libuct", "libucs", "libucm"]),
    ("Open MPI", &["libopen-pal", "libopen-rte", "libmpi"]),
];
const MAX_RECORDED_FILES: usize = 32;

pub fn is_system_program(path: &str) -> bool {
    ["/usr/bin/", "/usr/sbin/", "/bin/"].iter().any(|folder| path.starts_with(folder))
}

/// Gives a note on the part of the job's software that the doctor cannot see, if there is one.
pub fn not_inspected(application: &Application, program: Option<&Program>) -> Option<Finding> {
    let name = file_name(application.command.as_deref().unwrap_or_default());
    let message = match (&application.opaque_launch, program) {
        (Some(OpaqueLaunch::HidesFiles(launch)), _) => format!("the software of {launch} was not inspected"),
        (_, Some(Program::Opaque(kind))) => format!("{name} is {kind}, and what it loads was not inspected"),
        (Some(OpaqueLaunch::ChangesEnvironment(cause)), _) => {
            format!("changes made by {cause} were not inspected")
        }
        (None, _) => return None,
    };
    Some(Finding { owner: Owner::Job, ..note(message) })
}

/// Also fills in the context's `program` and `trace`, which all later rules read.
pub(super) fn check(context: &mut Context<'_>) {
    let application = context.input.application;
    let command = application.command.as_deref().filter(|_| !application.hides_files());
    let program = command.map(|command| context.software.program(command));
    context.report_all(not_inspected(application, program.as_ref()));
    match program {
        Some(Program::Absent(reason)) if application.opaque_launch.is_none() => {
            context.report(fail_if(!application.in_step, Code::CommandNotFound, reason));
        }
        Some(Program::Linked { path, needs }) => check_program(context, TracedProgram { path, needs }),
        _ => {}
    }
}

fn check_program(context: &mut Context<'_>, program: TracedProgram) {
    let Some(trace) = context.software.trace(Some(&program.path), &[]) else {
        let name = file_name(&program.path);
        context.report(note(format!("the loader gave no answer, so {name} was not inspected")));
        return;
    };
    context.trace = trace;
    let is_certain = context.input.application.opaque_launch.is_none();
    for failure in loader_errors::describe(&context.trace.errors, &program.path) {
        context.report(fail_if(is_certain, failure.code, failure.message));
    }
    for path in files_to_record(context, &program.path) {
        context.record_file(&path);
    }
    context.report_all(mixed_installations(context));
    context.report_all(loaded_twice(context));
    context.program = Some(program);
}

/// The system's own files are left out unless they are for the fabric or the GPUs, since nodes may be at different
/// patch levels.
fn files_to_record(context: &Context<'_>, program: &str) -> Vec<String> {
    let paths = context.trace.loaded.iter().map(|library| library.path.as_str());
    let (mut files, others): (Vec<_>, Vec<_>) = paths.partition(|path| is_fabric_or_gpu_library(path));
    if !files.is_empty() || !is_system_program(program) {
        files.insert(0, program);
    }
    files.extend(others.into_iter().filter(|path| !is_system_library(path)));
    files.into_iter().take(MAX_RECORDED_FILES).map(String::from).collect()
}

fn mixed_installations(context: &Context<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (product, stems) in INSTALLATIONS.iter().filter(|(_, stems)| context.loads(stems[0])) {
        let paths = stems.iter().filter_map(|stem| context.trace.path_of(stem));
        let folders: BTreeSet<_> = paths.map(|path| context.folder_of(path)).collect();
        if folders.len() > 1 {
            let folders = Vec::from_iter(folders).join(" and ");
            findings.push(warning(Code::LibrariesMixed, format!("{product} comes from both {folders}")));
        }
    }
    findings
}

/// Finds two releases of one library, such as `libmpi.so.12` and `libmpi.so.40`.
fn loaded_twice(context: &Context<'_>) -> Vec<Finding> {
    let names = context.trace.loaded.iter().map(|library| library.name.as_str());
    let names: Vec<_> = names.filter(|name| is_fabric_or_gpu_library(name)).collect();
    let mut findings = Vec::new();
    for (index, name) in names.iter().enumerate() {
        if let Some(earlier) = names[..index].iter().find(|earlier| stem(earlier) == stem(name)) {
            findings.push(warning(Code::LibrariesMixed, format!("both {earlier} and {name} are loaded")));
        }
    }
    findings
}
