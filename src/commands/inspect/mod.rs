//! `fabric-check inspect`: this node's ports and GPUs, with no traffic.

mod inspection;
mod tables;

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::builder::{PathBufValueParser, TypedValueParser};

use self::inspection::Inspection;
use super::survey::node_name;
use super::{BAD_CONFIGURATION, INCONCLUSIVE, print};
use crate::adapters::log::tell_user;
use crate::adapters::machine;
use crate::pure::addressing::{Tuning, choose_gid};
use crate::pure::finding::{Code, Finding, Owner, Severity};
use crate::pure::port::Trouble;
use crate::pure::report::Verdict;
use crate::pure::topology::hardware::{Layer, Nic};
use crate::pure::topology::{Role, findings};
use crate::settings::config::Config;
use crate::settings::handoff::REFUSED;

#[derive(clap::Args)]
pub struct Arguments {
    /// Inspect a copy of a node: a folder that stands for /, with sys/ and proc/ in it
    #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().try_map(folder))]
    root: Option<PathBuf>,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// The configuration [default: /etc/slurm/fabric-check.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn folder(path: PathBuf) -> Result<PathBuf, &'static str> {
    if path.is_dir() { Ok(path) } else { Err("not a directory; name the one that holds sys/ and proc/") }
}

pub fn main(arguments: &Arguments) -> ExitCode {
    let node = arguments.root.as_deref().and_then(machine::host_name).unwrap_or_else(node_name);
    let config = crate::settings::load(arguments.config.as_deref());
    let inspection = match &config {
        Ok(config) => {
            inspect(&node, arguments.root.as_deref().unwrap_or(Path::new("/")), &config.for_node(&node))
        }
        Err(error) => {
            tell_user([error.to_string()]);
            Inspection::of_findings(
                &node,
                vec![Finding::unchecked(Code::BadConfiguration, error.to_string())],
            )
        }
    };
    if arguments.json {
        print(&(serde_json::to_string_pretty(&inspection).unwrap_or_default() + "\n"));
    } else if config.is_ok() {
        print(&tables::render(&inspection));
    }
    match inspection.verdict {
        _ if config.is_err() => BAD_CONFIGURATION.into(),
        Verdict::Pass | Verdict::Warn => ExitCode::SUCCESS,
        Verdict::Inconclusive => INCONCLUSIVE.into(),
        Verdict::Fail => REFUSED.into(),
    }
}

fn inspect(node: &str, root: &Path, config: &Config) -> Inspection {
    let topo_file = env::var_os("NCCL_TOPO_FILE").map(PathBuf::from);
    let (hardware, layout, mut found) = machine::describe(root, config, topo_file.as_deref());
    found.extend(findings::of_links(&hardware, &layout, &config.rails));

    let tuning = Tuning::of_site(&config.traffic).for_job(|name| env::var(name).ok());
    let mut gid_indexes = Vec::new();
    for (port, placed) in hardware.ports.iter().zip(&layout.ports) {
        let index = gid_index(root, port, &tuning);
        if let (Err(message), Role::Rail, true) = (&index, placed.role, port.live()) {
            let of_job = tuning.gid_index.as_ref().is_some_and(|(_, setting)| setting.starts_with("NCCL_"));
            let owner = if of_job { Owner::Job } else { Owner::Site };
            let finding = Finding::new(Code::AddressSetting, Severity::Warn, owner, message);
            found.push(findings::about(&port.id, finding));
        }
        gid_indexes.push(index.ok().flatten());
    }
    Inspection::of_findings(node, found).showing(&hardware, &layout, &gid_indexes)
}

/// An error is a setting that names an empty slot.
fn gid_index(root: &Path, port: &Nic, tuning: &Tuning) -> Result<Option<u32>, String> {
    match port.layer {
        Layer::InfiniBand => Ok(Some(0)),
        Layer::Ethernet => match choose_gid(&machine::gid_table(root, &port.id), tuning) {
            Err(Trouble::BadSetting(message)) => Err(message),
            chosen => Ok(chosen.ok().map(|gid| gid.index)),
        },
        Layer::Efa | Layer::Slingshot | Layer::Unknown => Ok(None),
    }
}
