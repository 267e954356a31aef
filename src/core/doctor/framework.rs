//! Rules about the libraries of a Python framework. The job may never import it, so they only warn.

use super::context::Context;
use super::diagnosis::warning;
use super::libraries::{is_communication_library, nccl, nvshmem};
use super::plugins::can_be_preloaded;
use super::target::paths::matching;
use super::target::python::{PythonJob, Requirement};
use super::trace::{LoaderError, Trace, stem};
use crate::inspect::version_order;
use crate::model::finding::{Code, Finding};

/// A framework opens the GPU's driver only where there is one, or its packages say that they need none.
const GPU_DRIVER: &str = "libcuda.so.1";

/// Has the loader list the framework's libraries as the interpreter will get them.
pub(super) fn trace(context: &Context<'_>, python: &PythonJob) -> Option<Trace> {
    let mut libraries = python.libraries.clone();
    let wheel_of =
        |stems: &[&str]| python.wheel_libraries.iter().find(|path| stems.contains(&stem(path))).cloned();
    if let Some(opener) = &python.opens_nccl {
        let by_name = context.software.trace(Some(opener), &["libnccl.so.2".into()])?;
        libraries.extend(by_name.path_of("libnccl").map(String::from).or_else(|| wheel_of(&nccl::STEMS)));
    }
    let mut trace = trace_libraries(context, python, &libraries)?;
    // A framework falls back on the wheels' copies, wherever Python finds those.
    let missing = trace.errors.iter().filter_map(|error| match error {
        LoaderError::Missing(name) => in_wheels(context, python, name),
        _ => None,
    });
    let lacks_nvshmem =
        uses_nvshmem(context, python) && nvshmem::STEMS.iter().all(|stem| trace.path_of(stem).is_none());
    let added: Vec<_> = missing.chain(wheel_of(&nvshmem::STEMS).filter(|_| lacks_nvshmem)).collect();
    if !added.is_empty() {
        trace = trace_libraries(context, python, &[libraries, added].concat())?;
    }
    if context.input.gpus.is_none() {
        trace.errors.retain(|error| *error != LoaderError::Missing(GPU_DRIVER.into()));
    }
    Some(trace)
}

fn trace_libraries(context: &Context<'_>, python: &PythonJob, libraries: &[String]) -> Option<Trace> {
    match libraries.first() {
        Some(first) if !libraries.iter().all(|path| can_be_preloaded(path)) => {
            let mut trace = context.software.trace(Some(first), &[])?;
            trace.add_loaded(first);
            Some(trace)
        }
        _ => context.software.trace(Some(&python.interpreter.path), libraries),
    }
}

fn in_wheels(context: &Context<'_>, python: &PythonJob, name: &str) -> Option<String> {
    let pattern = format!("nvidia/*/lib/{name}");
    python.package_folders.iter().find_map(|folder| matching(folder, &pattern, context.software).pop())
}

fn uses_nvshmem(context: &Context<'_>, python: &PythonJob) -> bool {
    python.has_nvshmem_user || context.has_variables("NVSHMEM_")
}

/// A framework links every library that some job may want. The other rules are to see only those that this job uses.
pub(super) fn forget_unused_libraries(context: &mut Context<'_>, python: &PythonJob) {
    let uses_nvshmem = uses_nvshmem(context, python);
    context.trace.loaded.retain(|library| match stem(&library.name) {
        stem if nvshmem::STEMS.contains(&stem) => uses_nvshmem,
        stem => python.uses_mpi || nccl::STEMS.contains(&stem) || !is_communication_library(stem),
    });
}

pub(super) fn outdated_libraries(context: &Context<'_>, python: &PythonJob) -> Vec<Finding> {
    python.requirements.iter().filter_map(|requirement| outdated(context, python, requirement)).collect()
}

/// Releases that differ only in their last number have the same functions.
fn outdated(
    context: &Context<'_>,
    python: &PythonJob,
    Requirement { wheel, release }: &Requirement,
) -> Option<Finding> {
    let (name, stems) =
        if wheel.contains("nccl") { ("NCCL", &["libnccl"][..]) } else { ("NVSHMEM", &nvshmem::STEMS[..]) };
    let file = context.software.identity(context.path_of(stems)?);
    let series = |release: &str| release.split('.').take(2).collect::<Vec<_>>().join(".");
    let loaded = file.release().filter(|loaded| version_order(&series(loaded), &series(release)).is_lt())?;
    let message = format!(
        "{} asks for {name} {release}, and will load {loaded} from {}",
        python.framework,
        file.folder()
    );
    let remedy =
        context.way_to_avoid(stems).unwrap_or_else(|| format!("run `pip install {wheel}=={release}`"));
    Some(warning(Code::LibraryTooOld, message).with_remedy(&remedy))
}
