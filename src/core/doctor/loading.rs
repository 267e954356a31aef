//! Rules about the command and the libraries that it loads at its start.

use std::collections::BTreeSet;

use super::application::{Application, OpaqueLaunch};
use super::context::Context;
use super::diagnosis::{LoadedRelease, fail_if, note, warning};
use super::libraries::{is_communication_library, is_fabric_or_gpu_library};
use super::software::{Damage, TracedProgram};
use super::target::Target;
use super::target::python::PythonJob;
use super::trace::{LoaderError, Trace, file_name, is_system_library, stem};
use super::{framework, late_symbols, loader_errors};
use crate::model::finding::{Code, Finding, Owner};

/// The files of each of these products must come from one folder. The first file shows that the product is in use.
const INSTALLATIONS: [(&str, &[&str]); 2] = [
    ("UCX", &["libucp", "libuct", "libucs", "libucm"]),
    ("Open MPI", &["libopen-pal", "libopen-rte", "libmpi"]),
];
/// The check names the copy that the job gets of each of these.
const NAMED_LIBRARIES: [(&str, &str); 3] =
    [("NCCL", "libnccl"), ("RCCL", "librccl"), ("NVSHMEM", "libnvshmem_host")];
const MAX_RECORDED_FILES: usize = 32;

pub fn is_system_program(path: &str) -> bool {
    ["/usr/bin/", "/usr/sbin/", "/bin/"].iter().any(|folder| path.starts_with(folder))
}

/// Gives a note on the part of the job's software that the doctor cannot see, if there is one.
pub fn not_inspected(application: &Application, target: &Target) -> Option<Finding> {
    let message = match (&application.opaque_launch, target) {
        (Some(OpaqueLaunch::HidesFiles(launch)), _) => format!("the software of {launch} was not inspected"),
        (_, Target::Opaque(reason)) => format!("{reason}, and what it loads was not inspected"),
        (_, Target::Program { program, may_start: Some(other) }) => {
            format!("{} may start {}, which was not inspected", file_name(&program.path), file_name(other))
        }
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
    let is_certain = application.opaque_launch.is_none();
    let target = context.input.target;
    if !matches!(target, Target::Program { .. }) {
        context.report_all(not_inspected(application, target));
    }
    match target {
        Target::Absent(reason) if is_certain => {
            context.report(fail_if(!application.in_step, Code::CommandNotFound, reason));
        }
        Target::Damaged(path, Damage::Fatal) => {
            context.report(fail_if(
                is_certain,
                Code::FileDamaged,
                format!("{path} is damaged: it is cut short"),
            ));
        }
        Target::Damaged(path, Damage::Harmless) => {
            let message =
                format!("{path} is damaged: it is cut short after its code, and was not inspected further");
            context.report(warning(Code::FileDamaged, message));
        }
        Target::Program { program, may_start } => check_program(context, program, may_start.as_deref()),
        Target::Python(python) => check_python(context, python),
        Target::Absent(_) | Target::Unknown | Target::Opaque(_) | Target::Container(_) => {}
    }
}

fn check_program(context: &mut Context<'_>, program: &TracedProgram, may_start: Option<&str>) {
    let Some(whole) = context.software.trace(Some(&program.path), &[]) else {
        return report_no_answer(context, file_name(&program.path));
    };
    // A program that loads the stack through another library is the application, and no launcher.
    let may_start =
        may_start.filter(|_| !whole.loaded.iter().any(|library| is_communication_library(&library.name)));
    let target = Target::Program { program: program.clone(), may_start: may_start.map(String::from) };
    context.report_all(not_inspected(context.input.application, &target));

    let mut trace = whole.clone();
    if whole.errors.iter().any(LoaderError::is_symbol) {
        trace.errors = context.software.trace_start(&program.path).map_or(Vec::new(), |start| start.errors);
    }
    let is_certain = context.input.application.opaque_launch.is_none();
    check_trace(context, trace, &program.path, is_certain);
    if context.trace.errors.is_empty() {
        context.report_all(late_symbols::check(context, &whole.errors, &program.path));
    }
    if may_start.is_none() {
        context.program = Some(program.clone());
        name_libraries(context);
    }
}

/// Python binds every symbol of a library as it imports it.
fn check_python(context: &mut Context<'_>, python: &PythonJob) {
    let Some(trace) = framework::trace(context, python) else {
        return report_no_answer(context, python.framework);
    };
    check_trace(context, trace, python.libraries.first().unwrap_or(&python.interpreter.path), false);
    context.report_all(framework::outdated_libraries(context, python));
    context.report_all(framework::absent_nccl(context, python));
    framework::forget_unused_libraries(context, python);
    context.program = Some(python.interpreter.clone());
    name_libraries(context);
}

fn report_no_answer(context: &mut Context<'_>, name: &str) {
    context.report(note(format!("the loader gave no answer, so {name} was not inspected")));
}

fn check_trace(context: &mut Context<'_>, trace: Trace, program: &str, is_certain: bool) {
    context.trace = trace;
    // Loading a damaged library would only crash.
    if context.trace.has_damaged_file() {
        context.trace.loaded.clear();
    }
    for failure in loader_errors::describe(context, &context.trace.errors, program) {
        let finding = fail_if(is_certain, failure.code, failure.message);
        context.report(match failure.remedy {
            Some(remedy) => finding.with_remedy(&remedy),
            None => finding,
        });
    }
    for path in context.trace.damaged_preloads.clone() {
        let message = format!(
            "{path} is damaged: it is cut short, so the job will run without this part of LD_PRELOAD"
        );
        context.report(warning(Code::FileDamaged, message));
    }
    for path in files_to_record(context, program) {
        context.record_file(&path);
    }
    context.report_all(mixed_installations(context));
    context.report_all(loaded_twice(context));
}

fn name_libraries(context: &mut Context<'_>) {
    for (name, stem) in NAMED_LIBRARIES {
        let Some(file) = context.trace.path_of(stem).map(|path| context.software.identity(path)) else {
            continue;
        };
        let release = file.release().map(String::from);
        context.diagnosis.releases.push(LoadedRelease { name: name.into(), release, path: file.path });
    }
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
