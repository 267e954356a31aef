//! Finds the plugins that a library will load with `dlopen`, by having the loader list them as preloads.

use super::context::Context;
use super::diagnosis::note;
use super::loader_errors::{self, LoadFailure};
use super::trace::{LoaderError, Trace, file_name, stem};
use crate::model::finding::Code;

/// A file that `dlopen` would find.
pub(super) struct Plugin {
    pub path: String,
    /// The program's libraries together with the plugin's.
    pub trace: Trace,
    /// This is set if the plugin cannot be loaded.
    pub failure: Option<LoadFailure>,
}

/// The loader has not shown whether the plugin is there, so it must not be reported as missing.
pub(super) struct NoAnswer;

/// Finds the first of `names` that the library `owner` would load, by the program's search path or by its own.
pub(super) fn find(
    context: &mut Context<'_>,
    owner: Option<&str>,
    names: &[String],
) -> Result<Option<Plugin>, NoAnswer> {
    let result = search(context, owner, names);
    match (&result, names.last()) {
        (Ok(Some(plugin)), _) => context.record_file(&plugin.path),
        (Err(NoAnswer), Some(name)) => {
            context.report(note(format!("the plugin {} was not inspected", stem(name))))
        }
        _ => {}
    }
    result
}

fn search(context: &Context<'_>, owner: Option<&str>, names: &[String]) -> Result<Option<Plugin>, NoAnswer> {
    let trace = trace_program_with(context, names)?;
    if let Some(path) = first_loaded(&trace, names)? {
        return Ok(Some(new_plugin(context, path, trace)));
    }
    let Some(owner) = owner else { return Ok(None) };
    let owners_trace = context.software.trace(Some(owner), names).ok_or(NoAnswer)?;
    let Some(path) = first_loaded(&owners_trace, names)? else { return Ok(None) };
    if owners_trace.has_damaged_file() {
        return Ok(Some(new_plugin(context, path, owners_trace)));
    }
    let trace = trace_program_with(context, std::slice::from_ref(&path))?;
    if trace.absent.is_empty() { Ok(Some(new_plugin(context, path, trace))) } else { Err(NoAnswer) }
}

/// `LD_PRELOAD` has no way to quote a path.
pub(super) fn can_be_preloaded(path: &str) -> bool {
    !path.contains([' ', ':']) && !file_name(path).starts_with("ld")
}

/// The program's libraries are preloaded first, because a plugin gets the copies that are already loaded. PyTorch's
/// own are left out, since they take long to bind and no plugin needs them.
fn trace_program_with(context: &Context<'_>, plugins: &[String]) -> Result<Trace, NoAnswer> {
    let may_be_needed = |path: &str| context.python().is_none() || !file_name(path).starts_with("libtorch");
    let loaded = context.trace.loaded.iter().map(|library| &library.path);
    let loaded = loaded.filter(|path| can_be_preloaded(path) && may_be_needed(path));
    let preloads: Vec<_> = loaded.chain(plugins).cloned().collect();
    context.software.trace(context.program_path(), &preloads).ok_or(NoAnswer)
}

fn first_loaded(trace: &Trace, names: &[String]) -> Result<Option<String>, NoAnswer> {
    let loaded_as = |name: &String| trace.loaded.iter().find(|library| library.name == file_name(name));
    match names.iter().find_map(loaded_as) {
        Some(library) => Ok(Some(library.path.clone())),
        None if names.iter().all(|name| trace.absent.contains(name)) => Ok(None),
        // A file that is loaded already is listed under its first name only.
        None => Err(NoAnswer),
    }
}

fn new_plugin(context: &Context<'_>, path: String, trace: Trace) -> Plugin {
    let is_due_to_plugin = |error: &&LoaderError| match error {
        // A program that could not be traced may have the symbol itself.
        LoaderError::Symbol { needed_by, .. } => *needed_by == path && context.program.is_some(),
        LoaderError::Missing(name) if context.trace.loaded.iter().any(|library| library.name == *name) => {
            false
        }
        other => !context.trace.errors.contains(other),
    };
    let errors: Vec<_> = trace.errors.iter().filter(is_due_to_plugin).cloned().collect();
    let failure = loader_errors::describe(context, &errors, &path).into_iter().next().map(|failure| {
        match failure.code {
            Code::LibfabricTooOld | Code::FileDamaged => failure,
            _ => LoadFailure { code: Code::PluginBroken, ..failure },
        }
    });
    Plugin { path, trace, failure }
}
