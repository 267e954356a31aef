//! Which of a node's ports a job will use. No other is tested, unless the site expects it.

use fabric_check_contract::selection::{Library, Selection};

use crate::model::environment::Environment;
use crate::model::fabric::LinkState;
use crate::model::layout::Role;
use crate::model::port::{Port, Usage};

/// A variable with one of these endings only says where a library is installed, and not that the job uses it.
const INSTALLATION: [&str; 6] = ["_HOME", "_ROOT", "_DIR", "_PREFIX", "_PATH", "_VERSION"];

/// What the job's variables ask of one node.
pub struct JobSelection {
    /// Those that select some port here.
    lists: Vec<Selection>,
    nccl: Selection,
    /// The devices that have an active port.
    linked: Vec<String>,
    /// The rails are used whatever those say.
    pub takes_rails: bool,
}

fn selects(list: &Selection, port: &Port) -> bool {
    // No list reaches Slingshot or EFA.
    !port.transport.is_connectionless() && list.selects(port.listed_name(), port.id.number)
}

impl JobSelection {
    /// `ports` are those that can carry data, with their roles. With `every_rail`, lists only add to the rails.
    pub fn of(job: &Environment, ports: &[Port], has_gpus: bool, every_rail: bool) -> Self {
        let variable = |name: &str| job.untrimmed(name).map(String::from);
        let libraries = Library::ALL.into_iter().filter(|it| it.uses_rdma(&variable));
        let (unlisted, mut lists): (Vec<_>, Vec<_>) =
            libraries.map(|it| it.selection(&variable)).partition(|it| it.entries.is_empty());
        lists.retain(|list| ports.iter().any(|port| selects(list, port)));

        // Sites set variables of all libraries for all jobs, so only those count that fit the step.
        let fits = |it: &Selection| (it.library != Library::Ucx) == has_gpus;
        let settings = || job.names().filter(|name| !INSTALLATION.iter().any(|end| name.ends_with(end)));
        let is_configured = |it: &Selection| settings().any(|name| name.starts_with(it.library.prefix()));
        let rails = || ports.iter().filter(|port| port.role == Role::Rail);
        // Such as a GPU job's list that keeps MPI to the management port.
        let is_beside_the_point =
            |it: &Selection| has_gpus && !fits(it) && !rails().any(|rail| selects(it, rail));
        let takes_rails = every_rail
            || lists.iter().all(is_beside_the_point)
            || unlisted.iter().any(|it| fits(it) && is_configured(it))
            || rails().any(|rail| rail.transport.is_connectionless());
        let linked = ports.iter().filter(|it| it.state == LinkState::Active).map(|it| it.id.device.clone());
        Self { lists, nccl: Library::Nccl.selection(&variable), linked: linked.collect(), takes_rails }
    }

    /// `None` if the port is left alone. `is_doubtful` is of its role as a rail.
    pub fn usage(&self, port: &Port, is_doubtful: bool) -> Option<Usage> {
        let is_selected = self.lists.iter().any(|list| selects(list, port));
        let is_named = self.lists.iter().any(|list| list.spells_out(port.listed_name(), port.id.number));
        let is_idle = port.role == Role::Unused && port.state != LinkState::Active;
        match port.role {
            _ if !is_selected && !self.takes_rails => None,
            // A device's name also selects its ports that were never cabled.
            _ if is_idle && is_named && !self.linked.contains(&port.id.device) => Some(Usage::Possible),
            _ if is_idle => Some(Usage::Idle),
            _ if is_named => Some(Usage::Named),
            Role::Rail if is_doubtful && !port.expected => Some(Usage::Possible),
            Role::Rail => Some(Usage::Rail),
            _ if !is_selected => None,
            _ if port.state == LinkState::Active => Some(Usage::Possible),
            _ => Some(Usage::Idle),
        }
    }

    pub fn is_for_nccl(&self, port: &Port) -> bool {
        if self.nccl.entries.is_empty() { port.role == Role::Rail } else { selects(&self.nccl, port) }
    }

    /// Whether a library could take the port if the rails had no link.
    pub fn allows(&self, port: &Port) -> bool {
        self.takes_rails || self.lists.iter().any(|list| selects(list, port))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, unplug};
    use crate::model::fabric::PortId;
    use crate::model::transport::Transport;

    /// Two rails, a storage port, and a port with no cable.
    fn ports() -> Vec<Port> {
        let mut ports = cluster(1, 4).remove(0).ports;
        (ports[2].role, ports[3].role) = (Role::Storage, Role::Unused);
        unplug(&mut ports[3]);
        ports
    }

    /// The first letter of each port's usage.
    fn usages(ports: &[Port], variables: &str, has_gpus: bool) -> String {
        let pairs = variables.split_whitespace().filter_map(|word| word.split_once('='));
        let job = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let demand = JobSelection::of(&job, ports, has_gpus, false);
        let letter =
            |port| demand.usage(port, false).map_or("-".into(), |it| format!("{it:?}")[..1].to_owned());
        ports.iter().map(letter).collect()
    }

    #[test]
    fn a_job_uses_what_its_lists_select_or_else_the_rails() {
        for (variables, expected) in [
            ("", "RR-I"),
            ("NCCL_IB_HCA==rxe1", "-N--"),
            ("NCCL_IB_HCA=rxe", "RRPI"),
            ("NCCL_IB_HCA=^rxe0", "-RPI"),
            ("NCCL_IB_HCA=rxe0 NVSHMEM_HCA_LIST=rxe2:1 MORI_RDMA_DEVICES=rxe3", "N-NP"),
            ("UCX_NET_DEVICES=rxe0:1", "N---"),
            ("UCX_NET_DEVICES=rxe0:1 UCX_TLS=tcp", "RR-I"),
            ("UCX_NET_DEVICES=eth0", "RR-I"),
            ("NCCL_IB_HCA=absent", "RR-I"),
        ] {
            for has_gpus in [false, true] {
                assert_eq!(usages(&ports(), variables, has_gpus), expected, "{variables}");
            }
        }
    }

    #[test]
    fn a_library_with_no_list_takes_every_rail_if_the_job_shows_that_it_uses_it() {
        for (variables, without_gpus, with_gpus) in [
            ("UCX_NET_DEVICES=rxe0:1 NCCL_DEBUG=WARN", "N---", "NR-I"),
            ("NCCL_IB_HCA=rxe0 NVSHMEM_DEBUG=WARN", "N---", "NR-I"),
            ("NCCL_IB_HCA=rxe0 NVSHMEM_HOME=/opt UCX_VERSION=1.18", "N---", "N---"),
            ("NCCL_IB_HCA=rxe0 UCX_TLS=rc", "NR-I", "N---"),
            ("UCX_NET_DEVICES=rxe2:1", "--N-", "RRNI"),
        ] {
            let found = [false, true].map(|has_gpus| usages(&ports(), variables, has_gpus));
            assert_eq!(found, [without_gpus, with_gpus], "{variables}");
        }
    }

    #[test]
    fn naming_a_device_says_nothing_of_its_second_port() {
        let mut ports = ports();
        ports[3].id = PortId { number: 2, ..ports[0].id.clone() };
        assert_eq!(usages(&ports, "NCCL_IB_HCA==rxe0", true), "N--I");
    }

    #[test]
    fn no_list_keeps_a_job_off_slingshot() {
        let mut ports = ports();
        ports[..2].iter_mut().for_each(|port| port.transport = Transport::Libfabric("cxi".into()));
        assert_eq!(usages(&ports, "NCCL_IB_HCA=rxe2", true), "RRNI");
    }
}
