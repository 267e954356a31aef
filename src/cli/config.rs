//! `fabric-check config`: validating a configuration, and writing a first one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use fabric_check_contract::config::{Config, Rails};
use fabric_check_contract::handoff::REFUSED;
use fabric_check_contract::{DEFAULT_PATH, load};
use fabric_check_core::model::fabric::PortId;
use fabric_check_core::model::finding::Code;
use fabric_check_core::model::layout::Role;
use fabric_check_core::report::Verdict;
use fabric_check_core::wording::printable;

use super::config_names;
use super::inspect::inspect;
use super::inspect::rows::{Inspection, PortRow};
use super::output::{BAD_CONFIGURATION, CANNOT_WRITE};
use super::standalone::{Findings, RootOption};
use crate::sys::os::files::{require_readable_by_all, trusted_config};
use crate::sys::os::log::tell_user;
use crate::sys::output::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate a configuration, and warn of names that match nothing. Exits 0 if it is valid, and 78 if not.
    Check {
        /// The file to validate [default: /etc/slurm/fabric-check.toml]
        file: Option<PathBuf>,
        #[command(flatten)]
        root: RootOption,
    },
    /// Write a configuration from this node's rails. Exits 0, 69 if the node is not healthy, 73 if it cannot write,
    /// 78 on a bad configuration.
    Init {
        /// Where to write it. A file that exists is never replaced [default: standard output]
        file: Option<PathBuf>,
        #[command(flatten)]
        root: RootOption,
        /// The configuration whose ignored, management and storage ports are kept [default: /etc/slurm/fabric-check.toml]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
}

pub fn main(command: &Command) -> ExitCode {
    match command {
        Command::Check { file, root } => check(file.as_deref(), root),
        Command::Init { file, root, config } => init(file.as_deref(), root, config.as_deref()),
    }
}

fn check(file: Option<&Path>, root: &RootOption) -> ExitCode {
    let config = match load(file) {
        Ok(config) => config,
        Err(error) => {
            tell_user([error.to_string()]);
            return BAD_CONFIGURATION.into();
        }
    };
    let path = file.unwrap_or(Path::new(DEFAULT_PATH));
    let state = if path.exists() { "is valid" } else { "does not exist, so the defaults apply" };
    print(&format!("{} {state}\n", path.display()));
    tell_user(
        trusted_config(file)
            .err()
            .map(|error| format!("no node will be drained or annotated with this file: {error:#}")),
    );
    tell_user(require_readable_by_all(path).err().map(|error| error.to_string()));
    config_names::check(&config, root);
    ExitCode::SUCCESS
}

/// The line `key = [...]`, or nothing if there are no ports.
fn port_list(key: &str, ports: impl IntoIterator<Item = impl ToString>) -> String {
    // A JSON string is a valid TOML string too.
    let quote = |name: String| serde_json::Value::from(printable(&name)).to_string();
    let quoted: Vec<_> = ports.into_iter().map(|port| quote(port.to_string())).collect();
    if quoted.is_empty() { String::new() } else { format!("{key} = [{}]\n", quoted.join(", ")) }
}

/// A device's bare name stands for all of its ports, so a port of a device with several gets its number.
fn port_name(PortId { device, number }: &PortId, ports: &[PortRow]) -> String {
    let has_several = ports.iter().any(|other| other.id.device == *device && other.id.number != *number);
    if has_several { format!("{device}:{number}") } else { device.clone() }
}

fn configuration_text(node: &str, ports: &[PortRow], rails: &[&PortRow], roles: &Rails) -> String {
    let lists = [
        port_list("expect", rails.iter().map(|rail| port_name(&rail.id, ports))),
        port_list("ignore", &roles.ignore),
        port_list("management", &roles.management),
        port_list("storage", &roles.storage),
    ]
    .concat();
    let rates: Option<Vec<_>> = rails.iter().map(|rail| rail.rate_gbps).collect();
    let slowest = rates.and_then(|rates| rates.into_iter().reduce(f32::min)).filter(|&gbps| gbps >= 1.0);
    let min_rate = slowest.map(|gbps| format!("min_rate = \"{gbps} Gb/s\"\n")).unwrap_or_default();
    format!(
        "# From the rails of {}. For other kinds of node, add [[group]] tables.\nversion = 1\n\n\
         [rails]\n{lists}at_least = {}\n{min_rate}\n\
         [drain]\n# The first stage of rolling out. Next come \"annotate\" and \"drain\".\naction = \"report\"\n",
        printable(node),
        rails.len().min(64)
    )
}

/// The default configuration, with only the roles that the site has corrected for this node.
fn with_roles_of(current: &Config, node: &str) -> Config {
    let Rails { ignore, management, storage, .. } = current.for_node(node).rails;
    Config { rails: Rails { ignore, management, storage, ..Rails::default() }, ..Config::default() }
}

fn is_healthy(findings: &Findings, rails: &[&PortRow]) -> bool {
    findings.verdict <= Verdict::Warn
        && !findings.findings.iter().any(|finding| matches!(finding.code, Code::PortMissing | Code::PortDown))
        && !rails.is_empty()
        && rails.iter().all(|rail| rail.is_active)
}

/// Writes a configuration that expects of every node what this one has.
fn init(file: Option<&Path>, root: &RootOption, current: Option<&Path>) -> ExitCode {
    let current = match load(current) {
        Ok(config) => config,
        Err(error) => {
            tell_user([error.to_string()]);
            return BAD_CONFIGURATION.into();
        }
    };
    if !current.groups.is_empty() {
        tell_user(["the present [[group]] tables are not carried over; copy those that you still need"]);
    }
    let node = root.node();
    let config = with_roles_of(&current, &node);
    let (reading, findings) = inspect(root.root(), &config);
    let inspection =
        Inspection::new(Findings::of(&node, findings), reading.as_ref().map(|reading| reading.as_input()));
    let rails: Vec<_> = inspection.ports.iter().filter(|port| port.role == Role::Rail).collect();
    if inspection.findings.verdict != Verdict::Pass {
        tell_user(inspection.findings.render("this node").lines());
    }
    if !is_healthy(&inspection.findings, &rails) {
        tell_user(["nothing is written: run this on a healthy node, all of whose rails are up, \
                    or list a port that is not meant to work under rails.ignore"]);
        return REFUSED.into();
    }
    let text = configuration_text(&node, &inspection.ports, &rails, &config.rails);
    let Some(path) = file else {
        print(&text);
        return ExitCode::SUCCESS;
    };
    if let Err(error) = write_new_file(path, &text) {
        tell_user([format!(
            "cannot write {}: {error}; name a new file, or none to print it",
            path.display()
        )]);
        return CANNOT_WRITE.into();
    }
    ExitCode::SUCCESS
}

fn write_new_file(path: &Path, text: &str) -> io::Result<()> {
    // Every user's srun must be able to read the file, whatever root's umask is.
    nix::sys::stat::umask(nix::sys::stat::Mode::empty());
    let mut file = File::options().write(true).create_new(true).mode(0o644).open(path)?;
    // A file that is cut short could be valid without its `action = "report"`, and would then drain nodes.
    file.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(path)))
}
