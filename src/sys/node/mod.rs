//! Reads this node's hardware, counters, stored files and environment.

pub mod cables;
pub mod counters;
pub mod drain_marker;
pub mod ethtool;
pub mod hardware;
pub mod holders;
pub mod identity;
mod netlink;
pub mod network;
pub mod readings;
pub mod rooted;
mod routes;
pub mod schedule;
pub mod state;
pub mod state_path;
pub mod sysfs;

use std::path::Path;
use std::{env, fs};

use fabric_check_contract::budget::Budget;
use fabric_check_contract::config::{Config, Rails};
use fabric_check_contract::settings::{CommandLine, JobSettings, Library, Places};
use fabric_check_core::doctor::application::Application;
use fabric_check_core::model::environment::Environment;
use fabric_check_core::model::fabric::PortId;
use fabric_check_core::model::finding::Finding;
use fabric_check_core::model::gpu::GpuPath;
use fabric_check_core::model::layout::{Role, Vendor};
use fabric_check_core::model::port::Port;
use fabric_check_core::topology::lay_out;
use fabric_check_core::topology::node_facts::NodeFacts;
use fabric_check_core::transport::variables::allows_data_direct;

use self::rooted::RootedPath;
use self::state::StateFolder;
use self::sysfs::Sysfs;
use super::os::clock::with_timeout;

/// The starts of the names of other variables that lead to the job's files of settings, or choose its addresses.
const OTHER_SETTINGS: [&str; 4] = ["HOME", "GLOO_", "MASTER_", "OMPI_MCA_"];

/// The environment's variables, without any that is not UTF-8.
pub fn variables() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// Adds the libraries' files of settings to the variables of a job that runs in `working_folder`, or else here. The
/// node's own files are taken from under `root`.
pub fn environment_of(
    root: &Path,
    working_folder: Option<&Path>,
    variables: impl IntoIterator<Item = (String, String)>,
) -> Environment {
    let job = JobSettings::from_iter(variables);
    let places = Places {
        working_folder: working_folder.map(Into::into).unwrap_or_default(),
        ..Places::of_job(&|name| job.variable(name).map(String::from))
    }
    .with_system_files(|file| RootedPath::at(root).join(file).host_path().ok());
    job.with_files(&places).into()
}

/// Our own variables, with the settings that the application gets after its command's launchers, such as `env`.
pub fn job_environment(application: &Application) -> Environment {
    // Not all tasks run the command that is known, as with --multi-prog.
    let is_command_in_doubt = application.hides_files() && application.pyxis.is_none();
    let command = CommandLine::read(if is_command_in_doubt { &[] } else { &application.command });
    let is_setting = |(name, _): &(String, String)| {
        Library::of_setting(name).is_some() || OTHER_SETTINGS.iter().any(|start| name.starts_with(start))
    };
    let settings = command.apply(variables()).into_iter().filter(is_setting);
    let folder = Path::new(application.folder.as_deref().unwrap_or_default()).join(command.working_folder());
    environment_of(
        Path::new("/"),
        Some(&folder),
        variables().filter(|other| !is_setting(other)).chain(settings),
    )
}

/// `config` must already be narrowed to this node. The findings are about settings that describe the topology.
pub fn read_facts(config: &Config, job: &Environment) -> (NodeFacts, Vec<Finding>) {
    let topo_file = job.get("NCCL_TOPO_FILE").map(Path::new);
    let history = StateFolder::of_this_node().history();
    let mut facts = NodeFacts { present: Sysfs::system().ports(), history, ..NodeFacts::default() };
    let (mut hardware, mut layout, findings) =
        match hardware::describe(Path::new("/"), config, topo_file, config.budget().discovery_timeout()) {
            Ok(described) => described,
            Err(not_checked) => return (facts, vec![*not_checked]),
        };
    let has_dmabuf = job.preferred_path(Vendor::Nvidia) == GpuPath::Dmabuf;
    if !has_dmabuf || !allows_data_direct(&|name| job.get(name).map(String::from)) {
        hardware.forget_data_direct();
        layout = lay_out(&hardware, &config.rails);
    }
    for port in &mut facts.present {
        if let Some(nic) = hardware.ports.iter().find(|nic| nic.id == port.id) {
            port.state = nic.state;
        }
    }
    (NodeFacts { hardware: Some(hardware), layout, ..facts }, findings)
}

/// The ports under `root`, and the ports that its history expects but that are gone. A history that cannot be read
/// in time counts as empty.
pub fn inventory(root: &Path, rails: &Rails) -> Vec<Port> {
    let state = StateFolder::under(root);
    let history =
        with_timeout(Budget::default().discovery_timeout(), move || state.history()).unwrap_or_default();
    history.inventory(Sysfs::under(&RootedPath::at(root)).ports(), rails)
}

/// Leaves out the ports that manage NVLink switches, since reading their counters floods the kernel's log. Only a node
/// that may have such ports pays for working out its layout.
pub fn ports_with_readable_counters(config: &Config) -> Vec<PortId> {
    let sysfs = Sysfs::system();
    let ports = sysfs.ports().into_iter().map(|port| port.id);
    let (mut doubtful, mut others): (Vec<_>, Vec<_>) =
        ports.partition(|id| hardware::may_manage_nvlink(&sysfs, id));
    if !doubtful.is_empty()
        && let Ok((_, layout, _)) =
            hardware::describe(Path::new("/"), config, None, config.budget().discovery_timeout())
    {
        doubtful.retain(|id| {
            layout.ports.iter().any(|port| port.id == *id && port.role != Role::NvlinkManagement)
        });
        others.append(&mut doubtful);
    }
    others
}

pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}
