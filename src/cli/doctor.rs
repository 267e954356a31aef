//! `fabric-check doctor`: the software that a command would get. The command is not run.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use fabric_check_contract::config::Config;
use fabric_check_core::doctor::Diagnosis;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::model::environment::Environment;
use fabric_check_core::model::finding::Finding;
use fabric_check_core::wording::printable;
use serde::Serialize;

use super::output::table;
use super::standalone::{Findings, Target};
use crate::sys::inspection;
use crate::sys::node::{self, hardware};
use crate::sys::output::{print, to_json};

/// No job waits for this command, so its deadline allows for more libraries and plugins than any diagnosis loads.
const MAX_LIBRARIES: u32 = 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// The application [default: the libfabric, UCX and libibverbs that this environment loads]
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
    path: &'a str,
    build: &'a str,
    release: Option<&'a str>,
}

pub fn main(Arguments { target, command }: &Arguments) -> ExitCode {
    let node = target.root_option.node();
    let job = node::environment_of(target.root_option.root(), None, node::variables());
    let program = command.first().map(|program| program.to_string_lossy().into_owned());
    let application = Application::of_command(program, &job);
    let config = target.config(&node);
    let diagnosis =
        config.clone().and_then(|config| diagnose(target.root_option.root(), &config, &application, &job));
    let Diagnosis { findings, libraries, remarks, .. } = diagnosis
        .unwrap_or_else(|not_checked| Diagnosis { findings: vec![*not_checked], ..Diagnosis::default() });
    let findings = Findings::of(&node, findings);
    let command = application.command.as_deref();
    if target.json {
        let libraries = libraries
            .iter()
            .map(|(name, file)| Library {
                name,
                path: &file.path,
                build: &file.build,
                release: file.release(),
            })
            .collect();
        print(&to_json(&Json { findings: &findings, command, libraries, remarks: &remarks }));
    } else if config.is_ok() {
        let rows = libraries.into_iter().map(|(name, file)| [name, file.path, file.build]).collect();
        let remarks: String = remarks.iter().map(|remark| printable(remark) + "\n").collect();
        let blank_line = if remarks.is_empty() { "" } else { "\n" };
        let verdict = findings.render(command.unwrap_or("the environment"));
        print(&format!("{}{remarks}{blank_line}{verdict}", table(["FILE", "PATH", "BUILD"], rows)));
    }
    findings.exit_code()
}

/// The error says why nothing could be checked.
fn diagnose(
    root: &Path,
    config: &Config,
    application: &Application,
    job: &Environment,
) -> Result<Diagnosis, Box<Finding>> {
    let (hardware, layout, _) = hardware::describe(root, config, None, config.timeout)?;
    let data = inspection::read_node(root, hardware, layout, config, job);
    let deadline = Instant::now() + config.doctor.patience * MAX_LIBRARIES;
    Ok(inspection::run_doctor(root, &data, application, job, deadline))
}
