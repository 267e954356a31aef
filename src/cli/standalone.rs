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
    #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().try_map(existing_folder))]
    root: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Target {
    #[command(flatten)]
    pub root_option: RootOption,
    /// Print JSON instead of tables
    #[arg(long)]
    pub json: bool,
    /// The configuration [default: /etc/slurm/fabric-check.toml]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

fn existing_folder(path: PathBuf) -> anyhow::Result<PathBuf> {
    anyhow::ensure!(path.is_dir(), "not a directory; name the one that holds sys/ and proc/");
    Ok(path)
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
    /// Loads the configuration for `node`. An error is printed here, and is returned as a finding for the JSON.
    pub fn config(&self, node: &str) -> Result<Config, Box<Finding>> {
        match fabric_check_contract::load(self.config.as_deref()) {
            Ok(config) => Ok(config.for_node(node)),
            Err(error) => {
                tell_user([error.to_string()]);
                Err(Finding::unchecked(Code::BadConfiguration, error.to_string()).into())
            }
        }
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
            Report::of_findings(findings.into_iter().map(|finding| finding.on_node(node)).collect());
        Self { schema: 1, verdict, node: node.into(), findings }
    }

    /// The verdict on `subject`, and then the findings. Findings that differ only in their device share a line.
    pub fn render(&self, subject: &str) -> String {
        let mut groups: Vec<Vec<&Finding>> = Vec::new();
        for finding in &self.findings {
            match groups.iter_mut().find(|group| has_same_text(group[0], finding)) {
                Some(group) => group.push(finding),
                None => groups.push(vec![finding]),
            }
        }
        let mut lines = vec![format!("{}: {subject}: {}", self.node, self.verdict)];
        lines.extend(groups.iter().map(|group| group_line(group)));
        lines.iter().map(|line| printable(line) + "\n").collect()
    }

    pub fn exit_code(&self) -> ExitCode {
        let is_misconfigured = self.findings.iter().any(|finding| finding.code == Code::BadConfiguration);
        if is_misconfigured { BAD_CONFIGURATION.into() } else { exit_code(self.verdict) }
    }
}

fn has_same_text(first: &Finding, second: &Finding) -> bool {
    first.severity == second.severity && first.message == second.message && first.remedy == second.remedy
}

fn group_line(group: &[&Finding]) -> String {
    let Finding { severity, code, message, remedy, .. } = group[0];
    let devices: Vec<_> = group.iter().filter_map(|finding| device_name(finding)).collect();
    let devices = if devices.is_empty() { String::new() } else { devices.join(", ") + ": " };
    format!("  {severity}: {devices}{message}; {remedy} [{code}]")
}

fn device_name(finding: &Finding) -> Option<String> {
    match (finding.port_id(), &finding.gpu) {
        (Some(port), Some(gpu)) => Some(format!("{port} with GPU {gpu}")),
        (Some(port), None) => Some(port.to_string()),
        (None, Some(gpu)) => Some(format!("GPU {gpu}")),
        (None, None) => None,
    }
}
