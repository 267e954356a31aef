//! Has glibc's dynamic loader list what a program would load. The loader stops before any of the program's code.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use fabric_check_contract::command::Launch;
use fabric_check_core::doctor::software::Damage;
use fabric_check_core::doctor::trace::{LoaderError, Trace, file_name};
use fabric_check_core::model::environment::Environment;

use super::binary::{self, Loader};
use super::child::{as_launched, in_working_folder};
use crate::sys::os::process::capture;

#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    Everything,
    AsAtStart,
}

/// The loader as the job will meet it.
pub struct JobLoader<'a> {
    pub launch: &'a Launch,
    pub variables: &'a Environment,
    /// This stands in for the job's program where there is none.
    pub own_program: &'a Path,
    pub deadline: Instant,
}

impl JobLoader<'_> {
    pub fn trace(&self, host: Option<&str>, plugins: &[String], binding: Binding) -> Option<Trace> {
        let mut command = self.loader_command(host, plugins, binding)?;
        let captured = capture(&mut command, self.deadline).ok()?;
        let has_ended_well = captured.status?.success();
        let mut trace = Trace::parse(&captured.lines);
        let mut files: Vec<_> = trace.loaded.iter().map(|library| library.path.clone()).collect();
        let has_refused_a_preload =
            |line: &String| line.contains("cannot be preloaded") && !line.contains("cannot open");
        // A file that is cut short kills the loader, or is turned down. Only the loader's log then shows which it was.
        if !has_ended_well || captured.lines.iter().any(has_refused_a_preload) {
            let log = capture(command.env("LD_DEBUG", "libs"), self.deadline).ok()?.lines;
            files.extend(log.iter().filter_map(|line| Some(line.split_once("trying file=")?.1.into())));
            files.extend(self.preloads(plugins).filter(|preload| preload.contains('/')).map(String::from));
            files.extend(host.map(String::from));
        }
        files.retain(|path| binary::damage(&in_working_folder(path, self.launch)) == Some(Damage::Fatal));
        let is_ignored = |path: &String| {
            let mut refused =
                self.preloads(&[]).filter(|preload| trace.absent.iter().any(|name| name == preload));
            has_ended_well && refused.any(|preload| preload == path || preload == file_name(path))
        };
        let (ignored, fatal): (Vec<_>, Vec<_>) = files.into_iter().partition(is_ignored);
        if let Some(path) = fatal.first() {
            return Some(Trace::of_damaged_file(path));
        }
        trace.damaged_preloads = ignored;
        // In a container, this program may need a newer C library than there is. That says nothing about the job.
        trace.errors.retain(|error| !matches!(error, LoaderError::Version { needed_by, .. } if self.own_program.as_os_str() == needed_by.as_str()));
        (has_ended_well || !trace.errors.is_empty()).then_some(trace)
    }

    fn preloads<'a>(&'a self, plugins: &'a [String]) -> impl Iterator<Item = &'a str> {
        let of_job = self.variables.get("LD_PRELOAD").into_iter().flat_map(|list| list.split([':', ' ']));
        of_job.chain(plugins.iter().map(String::as_str)).filter(|preload| !preload.is_empty())
    }

    fn loader_command(&self, host: Option<&str>, plugins: &[String], binding: Binding) -> Option<Command> {
        let host = host.map_or(self.own_program.into(), |host| in_working_folder(host, self.launch));
        let loader = match binary::loader(&host) {
            // A library names no loader, so this program's loader traces it.
            Loader::Unnamed => binary::loader(self.own_program),
            named => named,
        };
        let Loader::Glibc(loader) = loader else { return None };
        let mut command = as_launched(loader, self.launch);
        // LD_WARN makes the loader bind what a real start would.
        command.arg(host).env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_WARN", "1").env("LC_ALL", "C");
        command.env_remove("LD_DEBUG").env_remove("LD_DEBUG_OUTPUT").env_remove("LD_VERBOSE");
        command.env("LD_PRELOAD", self.preloads(plugins).collect::<Vec<_>>().join(":"));
        if binding == Binding::Everything {
            command.env("LD_BIND_NOW", "1");
        }
        Some(command)
    }
}
