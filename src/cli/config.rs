//! `fabric-check config`: validating a configuration, and writing a first one.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use fabric_check_contract as settings;
use fabric_check_contract::config::{Config, Rails};
use fabric_check_contract::handoff::REFUSED;
use fabric_check_core::model::fabric::PortId;
use fabric_check_core::model::finding::Code;
use fabric_check_core::model::layout::Role;
use fabric_check_core::report::Verdict;
use fabric_check_core::wording::printable;

use super::inspect::inspect;
use super::inspect::rows::{Inspection, PortRow};
use super::output::{BAD_CONFIGURATION, CANNOT_WRITE};
use super::standalone::{Findings, RootOption};
use crate::sys::os::files::{require_readable_by_all, trusted_config};
use crate::sys::os::log::tell_user;
use crate::sys::output::print;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate a configuration. Exits 0 if it is valid, and 78 if not.
    Check {
        /// The file to validate [default: /etc/slurm/fabric-check.toml]
        file: Option<PathBuf>,
    },
    /// Write a configuration from this node's rails. Exits 0, 69 if the node is not healthy, 73 if it cannot write,
    /// 78 on a bad configuration.
    Init {
        /// Where to write it. A file that exists is never replaced [default: standard output]
        file: Option<PathBuf>,
        #[command(flatten)]
        place: RootOption,
        /// The configuration whose ignored, management and storage ports are kept [default: /etc/slurm/fabric-check.toml]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
}

pub fn main(command: &Command) -> ExitCode {
    match command {
        Command::Check { file } => check(file.as_deref()),
        Command::Init { file, place, config } => init(file.as_deref(), place, config.as_deref()),
    }
}

fn check(file: Option<&Path>) -> ExitCode {
    if let Err(error) = settings::load(file) {
        tell_user([error.to_string()]);
        return BAD_CONFIGURATION.into();
    }
    let path = file.unwrap_or(Path::new(settings::DEFAULT_PATH));
    let state = if path.exists() { "is valid" } else { "does not exist, so the defaults apply" };
    print(&format!("{} {state}\n", path.display()));
    tell_user(trusted_config(file).err().map(|error| format!("wardens would do nothing with it: {error:#}")));
    tell_user(require_readable_by_all(path).err().map(|error| error.to_string()));
    ExitCode::SUCCESS
}

/// Nothing, if there are no ports.
fn port_list(key: &str, ports: impl IntoIterator<Item = impl ToString>) -> String {
    // JSON's strings are TOML's too.
    let quoted = ports.into_iter().map(|it| serde_json::Value::from(printable(&it.to_string())).to_string());
    quoted
        .reduce(|all, next| format!("{all}, {next}"))
        .map(|it| format!("{key} = [{it}]\n"))
        .unwrap_or_default()
}

fn configuration(node: &str, all: &[PortRow], rails: &[&PortRow], site: &Rails) -> String {
    // A device's bare name stands for all of its ports.
    let name = |PortId { device, number }: &PortId| {
        let has_several = all.iter().any(|it| it.id.device == *device && it.id.number != *number);
        if has_several { format!("{device}:{number}") } else { device.clone() }
    };
    let roles = [
        port_list("expect", rails.iter().map(|it| name(&it.id))),
        port_list("ignore", &site.ignore),
        port_list("management", &site.management),
        port_list("storage", &site.storage),
    ]
    .concat();
    let rates: Option<Vec<_>> = rails.iter().map(|it| it.rate_gbps).collect();
    let slowest = rates.and_then(|it| it.into_iter().reduce(f32::min)).filter(|&it| it >= 1.0);
    let min_rate = slowest.map(|gbps| format!("min_rate = \"{gbps} Gb/s\"\n")).unwrap_or_default();
    format!(
        "# From the rails of {}. For other kinds of node, add [[group]] tables.\nversion = 1\n\n\
         [rails]\n{roles}at_least = {}\n{min_rate}\n\
         [drain]\n# The first stage of rolling out. Next come \"annotate\" and \"drain\".\naction = \"report\"\n",
        printable(node),
        rails.len().min(64)
    )
}

/// It expects of every node what this one has, and keeps the roles that the site has corrected.
fn init(file: Option<&Path>, place: &RootOption, current: Option<&Path>) -> ExitCode {
    let node = place.node();
    let Rails { ignore, management, storage, .. } = match settings::load(current) {
        Ok(config) if config.groups.is_empty() => config.rails,
        Ok(config) => {
            tell_user(["the present [[group]] tables are not carried over; copy those that you still need"]);
            config.for_node(&node).rails
        }
        Err(error) => {
            tell_user([error.to_string()]);
            return BAD_CONFIGURATION.into();
        }
    };
    let site =
        Config { rails: Rails { ignore, management, storage, ..Rails::default() }, ..Config::default() };
    let (reading, found) = inspect(place.root(), &site);
    let inspection = Inspection::new(Findings::of(&node, found), reading.as_ref().map(|it| it.as_input()));
    let rails: Vec<_> = inspection.ports.iter().filter(|it| it.role == Role::Rail).collect();
    if inspection.findings.verdict != Verdict::Pass {
        tell_user(inspection.findings.render("this node").lines());
    }
    if inspection.findings.verdict > Verdict::Warn
        || inspection.findings.findings.iter().any(|it| matches!(it.code, Code::PortMissing | Code::PortDown))
        || rails.is_empty()
        || rails.iter().any(|it| it.state != "active")
    {
        tell_user(["nothing is written: run this on a healthy node, all of whose rails are up, \
                    or list a port that is not meant to work under rails.ignore"]);
        return REFUSED.into();
    }
    let text = configuration(&node, &inspection.ports, &rails, &site.rails);
    let Some(path) = file else {
        print(&text);
        return ExitCode::SUCCESS;
    };
    // Every user's srun reads it, whatever root's mask is.
    nix::sys::stat::umask(nix::sys::stat::Mode::empty());
    let created = File::options().write(true).create_new(true).mode(0o644).open(path);
    // A part of it would be valid, and would drain.
    let fill = |mut file: File| file.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(path)));
    if let Err(error) = created.and_then(fill) {
        tell_user([format!(
            "cannot write {}: {error}; name a new file, or none to print it",
            path.display()
        )]);
        return CANNOT_WRITE.into();
    }
    ExitCode::SUCCESS
}
