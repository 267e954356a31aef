//! `fabric-check doctor`: the software that a command would get. The command is not run.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Instant;

use fabric_check_contract::command::leading_words;
use fabric_check_core::doctor::Diagnosis;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::model::finding::Code;
use fabric_check_core::report::Verdict;
use fabric_check_core::wording::printable;
use serde::Serialize;

use super::output::table;
use super::standalone::{Findings, Target};
use crate::sys::inspection::{Doctor, has_gpus};
use crate::sys::node;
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
    let job = node::variables().collect();
    let words = leading_words(command.iter().map(|word| word.to_string_lossy().into_owned()));
    let application = Application::of_command(words, &job);
    let config = target.config(&node);
    let diagnosis = config.clone().and_then(|config| {
        let doctor = Doctor {
            root: target.root_option.root(),
            node: &node,
            config_file: target.config.as_deref(),
            own_program: None,
            has_gpus: has_gpus(&job, &config),
            deadline: Instant::now() + config.doctor.patience * MAX_LIBRARIES,
        };
        doctor.read_node_and_diagnose(&config, &application, Vec::new())
    });
    let Diagnosis { findings, libraries, releases, mut remarks, .. } = diagnosis
        .unwrap_or_else(|not_checked| Diagnosis { findings: vec![*not_checked], ..Diagnosis::default() });
    remarks.extend(releases.iter().map(|release| format!("the job will load {release}")));
    let mut findings = Findings::of(&node, findings);
    // A script that calls the doctor before its program goes on unless the program is certain to fail.
    let exit_code = findings.exit_code();
    if findings.verdict == Verdict::Pass
        && findings.findings.iter().any(|note| note.code == Code::NotInspected)
    {
        findings.verdict = Verdict::Inconclusive;
    }
    let command = application.command.first().map(String::as_str);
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
    exit_code
}
