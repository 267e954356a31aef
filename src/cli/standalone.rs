//! What `inspect` and `doctor` share: their options, their findings, and how they print.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::{PathBufValueParser, TypedValueParser};
use fabric_check_contract::config::Config;
use fabric_check_core::model::finding::{Code, Finding};
use fabric_check_core::report::{Report, Verdict};
use fabric_check_core::wording::printable;
use serde::Serialize;

use super::output::{BAD_CONFIGURATION, exit_code};
use crate::sys::node::identity::{name_under, node_name};
use crate::sys::os::log::tell_user;

#[derive(clap::Args)]
pub struct RootOption {
    /// Take the hardware from a copy of a node: a folder that stands for /, with sys/ and proc/ in it
    #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().try_map(folder))]
    root: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    pub place: RootOption,
    /// Print JSON instead of tables
    #[arg(long)]
    pub json: bool,
    /// The configuration [default: /etc/slurm/fabric-check.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn folder(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.is_dir() { Ok(path) } else { Err("not a directory; name the one that holds sys/ and proc/") }
}

impl RootOption {
    pub fn root(&self) -> &Path {
        self.root.as_deref().unwrap_or(Path::new("/"))
    }

    pub fn node(&self) -> String {
        self.root.as_deref().and_then(name_under).unwrap_or_else(node_name)
    }
}

impl Target {
    /// The user has been told of an error.
    pub fn config(&self, node: &str) -> Result<Config, Box<Finding>> {
        fabric_check_contract::load(self.config.as_deref()).map(|config| config.for_node(node)).map_err(
            |error| {
                tell_user([error.to_string()]);
                Finding::unchecked(Code::BadConfiguration, error.to_string()).into()
            },
        )
    }
}

/// The start of either command's JSON.
#[derive(Serialize)]
pub struct Findings {
    schema: u32,
    pub verdict: Verdict,
    pub node: String,
    pub findings: Vec<Finding>,
}

impl Findings {
    pub fn of(node: &str, findings: Vec<Finding>) -> Self {
        let Report { verdict, findings, .. } =
            Report::of_findings(findings.into_iter().map(|it| it.on(node)).collect());
        Self { schema: 1, verdict, node: node.into(), findings }
    }

    /// The verdict on `subject`, and a line for each thing that is said, of however many ports.
    pub fn render(&self, subject: &str) -> String {
        let mut groups: Vec<Vec<&Finding>> = Vec::new();
        for finding in &self.findings {
            let is_same = |it: &Finding| {
                (it.severity, &it.message, &it.remedy)
                    == (finding.severity, &finding.message, &finding.remedy)
            };
            match groups.iter_mut().find(|group| is_same(group[0])) {
                Some(group) => group.push(finding),
                None => groups.push(vec![finding]),
            }
        }
        let line = |group: Vec<&Finding>| {
            let place = |it: &&Finding| match (it.port_id(), &it.gpu) {
                (Some(port), Some(gpu)) => Some(format!("{port} with GPU {gpu}")),
                (port, gpu) => port.map(|it| it.to_string()).or(gpu.as_ref().map(|gpu| format!("GPU {gpu}"))),
            };
            let places = group.iter().filter_map(place).reduce(|all, next| format!("{all}, {next}"));
            let (Finding { severity, code, message, remedy, .. }, places) =
                (group[0], places.map(|it| it + ": "));
            format!(
                "  {}: {}{message}; {remedy} [{}]",
                severity.to_string(),
                places.unwrap_or_default(),
                code.to_string()
            )
        };
        let summary = format!("{}: {subject}: {}", self.node, self.verdict.to_string());
        [summary]
            .into_iter()
            .chain(groups.into_iter().map(line))
            .map(|line| printable(&line) + "\n")
            .collect()
    }

    pub fn exit_code(&self) -> ExitCode {
        let is_misconfigured = self.findings.iter().any(|it| it.code == Code::BadConfiguration);
        if is_misconfigured { BAD_CONFIGURATION.into() } else { exit_code(self.verdict) }
    }
}
