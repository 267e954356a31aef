//! Rules about the libraries of a Python framework. The job may never import it, so they only warn.

use super::context::Context;
use super::diagnosis::warning;
use super::libraries::{is_communication_library, nccl, nvshmem};
use super::newer_copy::way_to_newer_copy;
use super::plugins::can_be_preloaded;
use super::target::paths::matching;
use super::target::python::{NCCL, PythonJob, Requirement};
use super::trace::{LoaderError, Trace, file_name, stem};
use crate::inspect::version_order;
use crate::model::finding::{Code, Finding};

/// A framework opens the GPU's driver only where there is one, or its packages say that they need none.
const GPU_DRIVER: &str = "libcuda.so.1";
const WHEEL_FOLDERS: [&str; 2] = ["nvidia/*/lib", "cusparselt/lib"];
/// A library that is found in a wheel may need one from another.
const MAX_RETRACES: usize = 4;

/// Has the loader list the framework's libraries as the interpreter will get them.
pub(super) fn trace(context: &Context<'_>, python: &PythonJob) -> Option<Trace> {
    let wheels = wheel_files(context, python);
    let of_environment =
        |stems: &[&str]| python.wheel_libraries.iter().find(|path| stems.contains(&stem(path))).cloned();
    let mut libraries = python.libraries.clone();
    if let Some(opener) = &python.opens_nccl {
        let by_name = context.software.trace(Some(opener), &[NCCL.into()])?;
        if by_name.errors.contains(&LoaderError::Damaged(opener.clone())) {
            return Some(by_name);
        }
        let found = by_name.path_of("libnccl").map(String::from);
        let left_to_loader = found.clone().filter(|_| !opens_from_wheel(context, python, NCCL));
        libraries.extend(left_to_loader.or_else(|| of_environment(&nccl::STEMS)).or(found));
    }
    let mut trace = trace_libraries(context, python, &libraries)?;
    for _ in 0..MAX_RETRACES {
        let mut added = taken_from_wheels(context, python, &trace, &wheels);
        if uses_nvshmem(context, python) && nvshmem::STEMS.iter().all(|stem| trace.path_of(stem).is_none()) {
            added.extend(of_environment(&nvshmem::STEMS));
        }
        added.retain(|path| !libraries.contains(path));
        if added.is_empty() {
            break;
        }
        libraries.extend(added);
        trace = trace_libraries(context, python, &libraries)?;
    }
    if context.input.gpus.is_none() {
        trace.errors.retain(|error| *error != LoaderError::Missing(GPU_DRIVER.into()));
    }
    Some(trace)
}

/// Gives the wheels' copies of the libraries that the loader does not find, or that the framework does not leave to it.
fn taken_from_wheels(
    context: &Context<'_>,
    python: &PythonJob,
    trace: &Trace,
    wheels: &[String],
) -> Vec<String> {
    let in_wheels = |name: &str| wheels.iter().find(|path| file_name(path) == name);
    let missing = trace.errors.iter().filter_map(|error| match error {
        LoaderError::Missing(name) => in_wheels(name),
        _ => None,
    });
    let opened = trace.loaded.iter().filter(|library| opens_from_wheel(context, python, &library.name));
    let replaced = opened.filter_map(|library| {
        in_wheels(&library.name).filter(|wheel| !context.is_same_file(wheel, &library.path))
    });
    missing.chain(replaced).cloned().collect()
}

/// A copy in `LD_PRELOAD` is there before the framework opens any.
fn opens_from_wheel(context: &Context<'_>, python: &PythonJob, name: &str) -> bool {
    python.opened_from_wheels.iter().any(|opened| opened == stem(name))
        && !context.list_in("LD_PRELOAD").iter().any(|preload| stem(preload) == stem(name))
}

/// The libraries of NVIDIA's wheels, in the order of Python's folders.
fn wheel_files(context: &Context<'_>, python: &PythonJob) -> Vec<String> {
    let mut files = Vec::new();
    for packages in &python.package_folders {
        for folder in WHEEL_FOLDERS.iter().flat_map(|pattern| matching(packages, pattern, context.software)) {
            files.extend(context.software.entries(&folder).iter().map(|name| format!("{folder}/{name}")));
        }
    }
    files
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

/// JAX looks for NCCL only at its first collective. Only a job with GPUs on several nodes is likely to make one.
pub(super) fn absent_nccl(context: &Context<'_>, python: &PythonJob) -> Option<Finding> {
    let needs_nccl =
        python.framework == "JAX" && context.input.gpus.is_some() && context.input.application.spans_nodes();
    (needs_nccl && context.trace.errors.is_empty() && !context.loads("libnccl")).then(|| {
        warning(
            Code::LibraryMissing,
            format!("JAX needs {NCCL} between GPUs, and the loader does not find it"),
        )
        .with_remedy("install NCCL's wheel, or add NCCL's folder to LD_LIBRARY_PATH")
    })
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
        way_to_newer_copy(context, stems).unwrap_or_else(|| format!("run `pip install {wheel}=={release}`"));
    Some(warning(Code::LibraryTooOld, message).with_remedy(&remedy))
}
