//! The doctor inside a job's container. The doctor outside has started it in place of the job's command.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use fabric_check_contract::command::VariableChange;
use fabric_check_core::doctor::Diagnosis;

use crate::sys::inspection::Doctor;
use crate::sys::os::log::tell_user;
use crate::sys::output::print;
use crate::sys::software::answer_line;
use crate::sys::software::image::Request;

#[derive(clap::Args)]
pub struct Arguments {
    request: PathBuf,
}

pub fn main(arguments: &Arguments) {
    match diagnose(arguments) {
        Ok(diagnosis) => print(&answer_line(&diagnosis)),
        Err(error) => tell_user([format!("{error:#}")]),
    }
}

fn diagnose(arguments: &Arguments) -> Result<Diagnosis> {
    let request: Request = serde_json::from_slice(&fs::read(&arguments.request)?)?;
    let deadline = Instant::now() + request.timeout;
    let config = fabric_check_contract::load(request.config_file.as_deref())?.for_node(&request.node);
    let below_image =
        request.variables_below_image.into_iter().filter(|(name, _)| std::env::var_os(name).is_none());
    let added = below_image
        .chain(request.variables_above_image)
        .map(|(name, value)| VariableChange::Set(name, value));
    let own_program = fs::canonicalize(&request.own_program)?;
    let doctor = Doctor {
        root: &request.root,
        node: &request.node,
        config_file: request.config_file.as_deref(),
        own_program: Some(&own_program),
        has_gpus: request.has_gpus,
        deadline,
    };
    doctor
        .read_node_and_diagnose(&config, &request.application, added.collect())
        .map_err(|finding| anyhow::anyhow!(finding.message))
}
