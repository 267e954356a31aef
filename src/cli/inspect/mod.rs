//! `fabric-check inspect`: this node's ports, GPUs and settings, with no traffic.

mod metrics;
pub mod rows;
mod tables;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use fabric_check_contract::config::Config;
use fabric_check_contract::selection::Library;
use fabric_check_core::inspect::InspectInput;
use fabric_check_core::model::environment::Environment;
use fabric_check_core::model::finding::{Code, Finding, Owner, Severity};
use fabric_check_core::model::layout::Role;
use fabric_check_core::topology::findings;

use self::rows::Inspection;
use super::output::CANNOT_WRITE;
use super::standalone::{Findings, Target};
use crate::sys::inspection as checkup;
use crate::sys::node::readings::{InspectData, ask_vendor_tools};
use crate::sys::node::state::State;
use crate::sys::node::{self, hardware};
use crate::sys::os::clock::unix_time;
use crate::sys::os::files::publish;
use crate::sys::os::log::tell_user;
use crate::sys::output::{print, to_json};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    target: Target,
    /// Then save the counters, so that later inspections count from now. Use it after a repair
    #[arg(long)]
    save_baseline: bool,
    /// Also write metrics to this file, for node_exporter's textfile collector
    #[arg(long, value_name = "FILE")]
    prometheus: Option<PathBuf>,
}

pub fn main(Arguments { target, save_baseline, prometheus }: &Arguments) -> ExitCode {
    let node = target.place.node();
    let config = target.config(&node);
    let (reading, found) = match &config {
        Ok(config) => inspect(target.place.root(), config),
        Err(finding) => (None, vec![(**finding).clone()]),
    };
    let inspection = Inspection::new(Findings::of(&node, found), reading.as_ref().map(InspectData::as_input));
    if target.json {
        print(&to_json(&inspection));
    } else if config.is_ok() {
        print(&tables::render(&inspection));
    }
    let state = State::under(target.place.root());
    if let Some(path) = prometheus {
        let metrics = metrics::render(&inspection, &state.journal().unwrap_or_default(), unix_time());
        if let Err(error) = publish(path, metrics.as_bytes()) {
            tell_user([format!("cannot write {}: {error}; name a file that you can write", path.display())]);
            return CANNOT_WRITE.into();
        }
    }
    if let Some(Err(error)) =
        reading.filter(|_| *save_baseline).map(|it| state.save_baseline(&it.readings.now))
    {
        tell_user([format!("{error:#}; saving the baseline takes root")]);
        return CANNOT_WRITE.into();
    }
    inspection.findings.exit_code()
}

pub fn inspect(root: &Path, config: &Config) -> (Option<InspectData>, Vec<Finding>) {
    let job = node::job_environment();
    let topo_file = job.get("NCCL_TOPO_FILE").map(Path::new);
    let (hardware, layout, mut found) = match hardware::describe(root, config, topo_file, config.timeout) {
        Ok(described) => described,
        Err(gap) => return (None, vec![*gap]),
    };
    let inventory = node::inventory(root, &config.rails);
    found.extend(findings::of_links(&hardware, &layout, &config.rails, inventory));
    let mut reading = checkup::read(root, hardware, layout, config, &job);
    if root == Path::new("/") && nix::unistd::geteuid().is_root() {
        ask_vendor_tools(&mut reading.readings.ports);
    }
    let node = reading.as_input();
    found.extend(empty_slots(&node, &job));
    found.extend(node.findings().into_iter().filter(|finding| finding.severity != Severity::Info));
    found.retain(|finding| !finding.is_silenced(&config.findings.silence));
    if !node.readings.is_complete {
        let gap = Finding::unchecked(Code::NotChecked, "a card did not answer in time");
        found.push(gap.with_remedy("have the NICs, the GPUs and their drivers checked"));
    }
    (Some(reading), found)
}

fn empty_slots(node: &InspectInput<'_>, job: &Environment) -> Vec<Finding> {
    let of_job = node.traffic.gid_index.is_some_and(|(_, setting)| setting.owner() == Owner::Job);
    let owner = if of_job { Owner::Job } else { Owner::Site };
    let rails = node.ports().filter(|port| port.role == Role::Rail && port.nic.live());
    let list = Library::Nccl.selection(&|name| job.untrimmed(name).map(String::from));
    let rails = rails.filter(|rail| !of_job || list.selects(&rail.nic.id.device, rail.nic.id.number));
    let errors = rails.filter_map(|rail| Some((&rail.nic.id, rail.gid_index(node.traffic).err()?)));
    errors
        .map(|(id, why)| {
            findings::about(id, Finding::new(Code::AddressSetting, Severity::Warn, owner, why.to_string()))
        })
        .collect()
}
