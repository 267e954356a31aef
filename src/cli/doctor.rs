//! `fabric-check doctor`: the software that a command would get. The command is not run.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Instant;

use fabric_check_core::doctor::Diagnosis;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::doctor::examiner::Identity;
use fabric_check_core::wording::printable;
use serde::Serialize;

use super::output::table;
use super::standalone::{Findings, Target};
use crate::sys::inspection as checkup;
use crate::sys::node::{self, hardware};
use crate::sys::output::{print, to_json};

/// More libraries and plugins than one diagnosis waits for.
const MAX_WAITS: u32 = 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// The application [default: whatever libraries the environment leads to]
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Serialize)]
struct Json<'a> {
    #[serde(flatten)]
    findings: &'a Findings,
    command: Option<&'a str>,
    libraries: Vec<Library<'a>>,
    remarks: &'a [String],
}

#[derive(Serialize)]
struct Library<'a> {
    name: &'a str,
    #[serde(flatten)]
    file: &'a Identity,
}

pub fn main(Arguments { target, command }: &Arguments) -> ExitCode {
    let (node, job) = (target.place.node(), node::job_environment());
    let application =
        Application::of_command(command.first().map(|it| it.to_string_lossy().into_owned()), &job);
    let config = target.config(&node);
    let root = target.place.root();
    let diagnosis = config.clone().and_then(|config| {
        let (hardware, layout, _) = hardware::describe(root, &config, None, config.timeout)?;
        let reading = checkup::read(root, hardware, layout, &config, &job);
        let deadline = Instant::now() + config.doctor.patience * MAX_WAITS;
        Ok(checkup::examine(root, &reading, &application, &job, deadline))
    });
    let Diagnosis { findings, libraries, remarks } =
        diagnosis.unwrap_or_else(|gap| Diagnosis { findings: vec![*gap], ..Diagnosis::default() });
    let (findings, command) = (Findings::of(&node, findings), application.command.as_deref());
    if target.json {
        let libraries = libraries.iter().map(|(name, file)| Library { name, file }).collect();
        print(&to_json(&Json { findings: &findings, command, libraries, remarks: &remarks }));
    } else if config.is_ok() {
        let rows = libraries.into_iter().map(|(name, file)| [name, file.path, file.build]).collect();
        let remarks: String = remarks.iter().map(|remark| printable(remark) + "\n").collect();
        let gap = if remarks.is_empty() { "" } else { "\n" };
        let verdict = findings.render(command.unwrap_or("the environment"));
        print(&format!("{}{remarks}{gap}{verdict}", table(["FILE", "PATH", "BUILD"], rows)));
    }
    findings.exit_code()
}
