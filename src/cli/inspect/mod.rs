//! `fabric-check inspect`: this node's ports, GPUs and settings, with no traffic.

mod metrics;
pub mod rows;
mod tables;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use fabric_check_contract::config::Config;
use fabric_check_contract::settings::Library;
use fabric_check_core::inspect::{InspectData, InspectInput};
use fabric_check_core::model::environment::Environment;
use fabric_check_core::model::finding::{Code, Finding, Owner, Severity};
use fabric_check_core::model::layout::Role;
use fabric_check_core::topology::findings;
use fabric_check_core::transport::gid::GidChoice;

use self::rows::Inspection;
use super::output::CANNOT_WRITE;
use super::standalone::{Findings, Target};
use crate::sys::inspection;
use crate::sys::node::readings::ask_vendor_tools;
use crate::sys::node::state::StateFolder;
use crate::sys::node::{self, hardware};
use crate::sys::os::clock::unix_time;
use crate::sys::os::files::publish;
use crate::sys::os::log::tell_user;
use crate::sys::output::{print, to_json};
use crate::sys::warden::cables;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Save the error counters afterwards, so that later inspections count from now. Use it after a repair
    #[arg(long)]
    save_baseline: bool,
    /// Also write metrics to this file, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,
}

pub fn main(Arguments { target, save_baseline, prometheus }: &Arguments) -> ExitCode {
    let node = target.root_option.node();
    let config = target.config(&node);
    let (data, found) = match &config {
        Ok(config) => inspect(target.root_option.root(), config),
        Err(finding) => (None, vec![(**finding).clone()]),
    };
    let inspection = Inspection::new(Findings::of(&node, found), data.as_ref().map(InspectData::as_input));
    if target.json {
        print(&to_json(&inspection));
    } else if config.is_ok() {
        print(&tables::render(&inspection, unix_time()));
    }
    let state = StateFolder::under(target.root_option.root());
    if let Some(path) = prometheus {
        let metrics = metrics::render(&inspection, &state.journal().unwrap_or_default(), unix_time());
        if let Err(error) = publish(path, metrics.as_bytes()) {
            tell_user([format!("cannot write {}: {error}; name a file that you can write", path.display())]);
            return CANNOT_WRITE.into();
        }
    }
    if *save_baseline
        && let Some(data) = data
        && let Err(error) = state.save_baseline(&data.readings.now)
    {
        tell_user([format!("{error:#}; saving the baseline takes root")]);
        return CANNOT_WRITE.into();
    }
    inspection.findings.exit_code()
}

/// There is no data if the hardware could not be read in time.
pub fn inspect(root: &Path, config: &Config) -> (Option<InspectData>, Vec<Finding>) {
    let job = node::environment_of(root, None, node::variables());
    let topo_file = job.get("NCCL_TOPO_FILE").map(Path::new);
    let (hardware, layout, mut found) = match hardware::describe(root, config, topo_file, config.timeout) {
        Ok(described) => described,
        Err(not_checked) => return (None, vec![*not_checked]),
    };
    let inventory = node::inventory(root, &config.rails);
    found.extend(findings::down_or_missing_rails(&hardware, &layout, &config.rails, inventory));
    let is_root_here = root == Path::new("/") && nix::unistd::geteuid().is_root();
    if is_root_here {
        cables::record_now(config);
    }
    let mut data = inspection::read_node(root, hardware, layout, config, &job);
    if is_root_here {
        ask_vendor_tools(&mut data.readings.ports);
    }
    let node = data.as_input();
    found.extend(gid_index_warnings(&node, &job));
    found.extend(node.findings().into_iter().filter(|finding| finding.severity != Severity::Info));
    found.retain(|finding| !finding.is_silenced(&config.findings.silence));
    for finding in &mut found {
        if let Some(port) = node.all_ports().find(|port| finding.port_id().as_ref() == Some(&port.nic.id)) {
            finding.add_cable(&port.facts.cable);
        }
    }
    if !node.readings.is_complete {
        let not_checked = Finding::unchecked(Code::NotChecked, "a card did not answer in time");
        found.push(not_checked.with_remedy("have the NICs, the GPUs and their drivers checked"));
    }
    (Some(data), found)
}

/// Warns of each rail on which the chosen GID index is unusable. The job's own index counts only on the rails that
/// NCCL would use.
fn gid_index_warnings(node: &InspectInput<'_>, job: &Environment) -> Vec<Finding> {
    let is_set_by_job =
        matches!(node.traffic.gid, GidChoice::Pinned { setting, .. } if setting.owner() == Owner::Job);
    let owner = if is_set_by_job { Owner::Job } else { Owner::Site };
    let selection = job.settings().intended_selection(Library::Nccl);
    let mut warnings = Vec::new();
    for rail in node.ports().filter(|port| port.role == Role::Rail && port.nic.has_link()) {
        let port = &rail.nic.id;
        if is_set_by_job && !selection.selects(&port.device, port.number) {
            continue;
        }
        if let Err(error) = rail.gid_index(node.traffic) {
            let warning = Finding::new(Code::AddressSetting, Severity::Warn, owner, error.to_string());
            warnings.push(findings::at_port(port, warning));
        }
    }
    warnings
}
