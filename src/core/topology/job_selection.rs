//! Which of a node's ports a job will use. No other is tested, unless the site expects it.

use fabric_check_contract::settings::{Library, Release, Selection};

use crate::model::environment::Environment;
use crate::model::fabric::LinkState;
use crate::model::layout::Role;
use crate::model::port::{Port, Usage};
use crate::transport::variables;

/// A variable with one of these endings only says where a library is installed, and not that the job uses it.
const INSTALLATION_SUFFIXES: [&str; 6] = ["_HOME", "_ROOT", "_DIR", "_PREFIX", "_PATH", "_VERSION"];

/// What the job's device lists, such as `NCCL_IB_HCA`, select on one node.
pub struct JobSelection {
    /// The lists that select some port of this node.
    lists: Vec<Selection>,
    nccl: Selection,
    /// The lists of the libraries whose variables choose a GID. Those that carry the bulk traffic come first.
    gid_choosers: Vec<Selection>,
    devices_with_active_port: Vec<String>,
    /// The job uses all the rails, whatever its lists say.
    uses_all_rails: bool,
    /// The job has a list that only some releases heed, as NVSHMEM's without its switch. The others take any rail.
    may_use_all_rails: bool,
}

fn selects(list: &Selection, port: &Port) -> bool {
    // No list applies to Slingshot or EFA.
    !port.transport.is_connectionless() && list.selects(port.listed_name(), port.id.number)
}

/// Sites set the variables of all libraries for all jobs, so the step's GPUs decide which library carries its bulk
/// traffic: UCX does in a step without GPUs, and the others do in a step with them.
fn is_main_library(library: Library, has_gpus: bool) -> bool {
    if library == Library::Ucx { !has_gpus } else { has_gpus }
}

/// A library with no list takes the rails.
fn is_used_by(list: &Selection, port: &Port) -> bool {
    if list.has_list { selects(list, port) } else { port.role == Role::Rail }
}

fn is_configured(library: Library, job: &Environment) -> bool {
    let is_setting = |name: &str| !INSTALLATION_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    job.names().any(|name| name.starts_with(library.prefix()) && is_setting(name))
}

impl JobSelection {
    /// `ports` are the ports that can carry data, with their roles. With `every_rail`, lists only add to the rails.
    pub fn new(job: &Environment, ports: &[Port], has_gpus: bool, every_rail: bool) -> Self {
        let variable = |name: &str| job.get(name).map(String::from);
        let selection = |library| job.settings().intended_selection(library);
        let libraries = Library::ALL.into_iter().filter(|library| library.uses_rdma(&variable));
        let choosers =
            libraries.clone().filter(|&library| variables::gid_choice(library, &variable).is_some());
        let mut gid_choosers: Vec<_> = choosers.map(selection).collect();
        gid_choosers.sort_by_key(|list| !is_main_library(list.library, has_gpus));
        let (empty_lists, mut lists): (Vec<_>, Vec<_>) =
            libraries.map(selection).partition(|list| !list.has_list);
        lists.retain(|list| ports.iter().any(|port| selects(list, port)));

        let rails = || ports.iter().filter(|port| port.role == Role::Rail);
        // A GPU job may keep MPI to the management port, which says nothing about the GPUs' traffic.
        let is_for_side_traffic = |list: &Selection| {
            has_gpus && !is_main_library(list.library, has_gpus) && !rails().any(|rail| selects(list, rail))
        };
        let main_library_has_no_list = empty_lists
            .iter()
            .any(|list| is_main_library(list.library, has_gpus) && is_configured(list.library, job));
        let uses_all_rails = every_rail
            || lists.iter().all(is_for_side_traffic)
            || main_library_has_no_list
            || rails().any(|rail| rail.transport.is_connectionless());
        let may_use_all_rails = lists.iter().any(|list| {
            is_main_library(list.library, has_gpus)
                && !job.settings().selection_in(list.library, Release::NEWEST).has_list
        });
        let active_ports = ports.iter().filter(|port| port.state == LinkState::Active);
        Self {
            lists,
            nccl: selection(Library::Nccl),
            gid_choosers,
            devices_with_active_port: active_ports.map(|port| port.id.device.clone()).collect(),
            uses_all_rails,
            may_use_all_rails,
        }
    }

    /// Returns `None` for a port that the job leaves alone. An uncertain rail could be a storage port.
    pub fn usage(&self, port: &Port, is_uncertain_rail: bool) -> Option<Usage> {
        if !self.allows(port) {
            return (self.may_use_all_rails && port.role == Role::Rail).then_some(Usage::Possible);
        }
        let is_named = self.lists.iter().any(|list| list.lists_by_name(port.listed_name(), port.id.number));
        let is_active = port.state == LinkState::Active;
        if port.role == Role::Unused && !is_active {
            // A device's name also selects its ports that were never cabled, which matter only if it has no other.
            let may_be_meant = is_named && !self.devices_with_active_port.contains(&port.id.device);
            Some(if may_be_meant { Usage::Possible } else { Usage::Uncabled })
        } else if is_named {
            Some(Usage::Named)
        } else if port.role == Role::Rail {
            Some(if is_uncertain_rail && !port.expected { Usage::Possible } else { Usage::Rail })
        } else if self.is_listed(port) {
            Some(if is_active { Usage::Possible } else { Usage::Uncabled })
        } else {
            None
        }
    }

    pub fn is_for_nccl(&self, port: &Port) -> bool {
        is_used_by(&self.nccl, port)
    }

    /// The library whose variables choose the port's GID.
    pub fn gid_library(&self, port: &Port) -> Option<Library> {
        self.gid_choosers.iter().find(|list| is_used_by(list, port)).map(|list| list.library)
    }

    /// Whether a library could take the port if the rails had no link.
    pub fn allows(&self, port: &Port) -> bool {
        self.uses_all_rails || self.is_listed(port)
    }

    fn is_listed(&self, port: &Port) -> bool {
        self.lists.iter().any(|list| selects(list, port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, unplug};
    use crate::model::fabric::PortId;
    use crate::model::transport::Transport;

    /// The node has two rails, a storage port, and a port with no cable.
    fn ports() -> Vec<Port> {
        let mut ports = cluster(1, 4).remove(0).ports;
        ports[2].role = Role::Storage;
        ports[3].role = Role::Unused;
        unplug(&mut ports[3]);
        ports
    }

    /// Returns the first letter of each port's usage.
    fn usages(ports: &[Port], variables: &str, has_gpus: bool) -> String {
        let pairs = variables.split_whitespace().filter_map(|variable| variable.split_once('='));
        let job = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let selection = JobSelection::new(&job, ports, has_gpus, false);
        let letter = |port| {
            selection.usage(port, false).map_or("-".into(), |usage| format!("{usage:?}")[..1].to_owned())
        };
        ports.iter().map(letter).collect()
    }

    #[test]
    fn a_job_uses_what_its_lists_select_or_else_the_rails() {
        for (variables, expected) in [
            ("", "RR-U"),
            ("NCCL_IB_HCA==rxe1", "-N--"),
            ("NCCL_IB_HCA=rxe", "RRPU"),
            ("NCCL_IB_HCA=^rxe0", "-RPU"),
            (
                "NCCL_IB_HCA=rxe0 NVSHMEM_HCA_LIST=rxe2:1 NVSHMEM_ENABLE_NIC_PE_MAPPING=1 MORI_RDMA_DEVICES=rxe3",
                "N-NP",
            ),
            ("UCX_NET_DEVICES=rxe0:1", "N---"),
            ("UCX_NET_DEVICES=rxe0:1 UCX_TLS=tcp", "RR-U"),
            ("UCX_NET_DEVICES=eth0", "RR-U"),
            ("NCCL_IB_HCA=absent", "RR-U"),
        ] {
            for has_gpus in [false, true] {
                assert_eq!(usages(&ports(), variables, has_gpus), expected, "{variables}");
            }
        }
    }

    #[test]
    fn a_library_with_no_list_takes_every_rail_if_the_job_shows_that_it_uses_it() {
        for (variables, without_gpus, with_gpus) in [
            ("UCX_NET_DEVICES=rxe0:1 NCCL_DEBUG=WARN", "N---", "NR-U"),
            ("NCCL_IB_HCA=rxe0 NVSHMEM_DEBUG=WARN", "N---", "NR-U"),
            ("NCCL_IB_HCA=rxe0 NVSHMEM_HOME=/opt UCX_VERSION=1.18", "N---", "N---"),
            ("NCCL_IB_HCA=rxe0 UCX_TLS=rc", "NR-U", "N---"),
            ("UCX_NET_DEVICES=rxe2:1", "--N-", "RRNU"),
            ("NVSHMEM_HCA_LIST=rxe0", "N---", "NP--"),
            ("NVSHMEM_HCA_LIST=rxe0 NVSHMEM_ENABLE_NIC_PE_MAPPING=1", "N---", "N---"),
        ] {
            let found = [false, true].map(|has_gpus| usages(&ports(), variables, has_gpus));
            assert_eq!(found, [without_gpus, with_gpus], "{variables}");
        }
    }

    #[test]
    fn naming_a_device_says_nothing_of_its_second_port() {
        let mut ports = ports();
        ports[3].id = PortId { number: 2, ..ports[0].id.clone() };
        assert_eq!(usages(&ports, "NCCL_IB_HCA==rxe0", true), "N--U");
    }

    #[test]
    fn no_list_keeps_a_job_off_slingshot() {
        let mut ports = ports();
        ports[..2].iter_mut().for_each(|port| port.transport = Transport::Libfabric("cxi".into()));
        assert_eq!(usages(&ports, "NCCL_IB_HCA=rxe2", true), "RRNU");
    }

    #[test]
    fn a_ports_gid_follows_the_library_that_carries_the_bulk_traffic_on_it() {
        for (variables, without_gpus, with_gpus) in [
            ("NCCL_DEBUG=WARN", "---", "---"),
            ("UCX_IB_GID_INDEX=3", "UU-", "UU-"),
            ("UCX_IB_GID_INDEX=3 UCX_TLS=tcp", "---", "---"),
            ("UCX_IB_GID_INDEX=3 MORI_IB_GID_INDEX=5", "UU-", "MM-"),
            ("UCX_IB_GID_INDEX=3 UCX_NET_DEVICES=rxe[1-2] NCCL_IB_ROCE_VERSION_NUM=1", "NUU", "NNU"),
        ] {
            let pairs = variables.split(' ').filter_map(|variable| variable.split_once('='));
            let job = pairs.map(|(name, value)| (name.into(), value.into())).collect();
            let found = [false, true].map(|has_gpus| {
                let selection = JobSelection::new(&job, &ports(), has_gpus, false);
                let letter = |port| selection.gid_library(port).map_or("-", |library| &library.prefix()[..1]);
                ports()[..3].iter().map(letter).collect::<String>()
            });
            assert_eq!(found, [without_gpus, with_gpus], "{variables}");
        }
    }
}
