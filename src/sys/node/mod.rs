//! Reading this node: its hardware, its condition, its stored files and its environment.

pub mod counters;
pub mod hardware;
pub mod holders;
pub mod identity;
pub mod readings;
pub mod rooted;
pub mod state;
pub mod sysfs;

use std::path::Path;
use std::{env, fs};

use fabric_check_contract::budget::Budget;
use fabric_check_contract::config::{Config, Rails};
use fabric_check_contract::nccl_files;
use fabric_check_core::model::environment::Environment;
use fabric_check_core::model::finding::Finding;
use fabric_check_core::model::port::Port;
use fabric_check_core::topology::node_facts::NodeFacts;

use self::rooted::Rooted;
use self::state::State;
use self::sysfs::Sysfs;
use super::os::clock::one_within;

/// Those that are text.
pub fn variables() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// With what NCCL's files add, unless the home folder is stuck.
pub fn job_variables() -> impl Iterator<Item = (String, String)> {
    let from_files = || nccl_files::settings(&|name| env::var(name).ok());
    variables().chain(one_within(Budget::default().discovery_timeout(), from_files).unwrap_or_default())
}

pub fn job_environment() -> Environment {
    job_variables().collect()
}

/// `config` is this node's. Also gives what is wrong with the settings of its layout.
pub fn read(config: &Config, job: &Environment) -> (NodeFacts, Vec<Finding>) {
    let topo_file = job.get("NCCL_TOPO_FILE").map(Path::new);
    let history = State::of_this_node().history();
    let mut machine = NodeFacts { present: Sysfs::system().ports(), history, ..NodeFacts::default() };
    let (hardware, layout, findings) =
        match hardware::describe(Path::new("/"), config, topo_file, config.budget().discovery_timeout()) {
            Ok(described) => described,
            Err(gap) => return (machine, vec![*gap]),
        };
    for port in &mut machine.present {
        port.state = hardware.ports.iter().find(|nic| nic.id == port.id).map_or(port.state, |nic| nic.state);
    }
    (NodeFacts { hardware: Some(hardware), layout, ..machine }, findings)
}

/// The ports under `root`, as its history marks them, and those that it has lost. A stuck disk is no history.
pub fn inventory(root: &Path, rails: &Rails) -> Vec<Port> {
    let owned = root.to_owned();
    let history = one_within(Budget::default().discovery_timeout(), move || State::under(&owned).history())
        .unwrap_or_default();
    history.inventory(Sysfs::under(&Rooted::at(root)).ports(), rails)
}

pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}
