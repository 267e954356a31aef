//! From a node's layout to what it brings to a check: the ports to test, and the GPUs that go with them.

use fabric_check_contract::config::{Config, DrainAction, GpuDirect, Rails};

use super::hardware::Hardware;
use super::inventory;
use super::job_selection::JobSelection;
use crate::model::environment::{Environment, GpuAllocation};
use crate::model::fabric::{LinkLayer, LinkState, PortId};
use crate::model::gpu::{GpuNicPair, GpuPath, NoGpuReason, NodeGpus};
use crate::model::history::History;
use crate::model::layout::{Distance, Layout, Role};
use crate::model::node::Node;
use crate::model::port::{Port, Slot, Usage};
use crate::model::transport::Transport;

/// What a node has read of itself.
#[derive(Default)]
pub struct NodeFacts {
    /// Every port, with its state.
    pub present: Vec<Port>,
    /// `None` if it could not be read in time.
    pub hardware: Option<Hardware>,
    pub layout: Layout,
    pub history: History,
    /// For an administrator's test, which the lists in the environment must not narrow.
    pub tests_every_rail: bool,
}

impl NodeFacts {
    /// The ports that can carry a job's data and are not ignored, with the rails that are gone.
    pub fn inventory(&self, config: &Config) -> Vec<Port> {
        let mut ports = self.history.inventory(self.present.clone(), &config.rails);
        if self.hardware.is_none() {
            ports.iter_mut().for_each(|port| inventory::distrust_history(port, &config.rails));
        }
        let unread = Hardware::default();
        let hardware = self.hardware.as_ref().unwrap_or(&unread);
        inventory::place(&mut ports, hardware, &self.layout, &config.rails);
        ports.retain_mut(|port| {
            let nic = hardware.ports.iter().find(|nic| nic.id == port.id);
            port.transport =
                Transport::choose(&config.transport, nic.map_or(LinkLayer::Unknown, |nic| nic.layer));
            // One libfabric endpoint, driven by one thread, need not fill its link.
            port.capacity = port.capacity.filter(|_| port.transport == Transport::Verbs);
            let carries_data =
                port.role != Role::NvlinkManagement && !nic.is_some_and(|it| it.subnet_management_only);
            carries_data && (port.expected || port.state != LinkState::Missing)
        });
        ports
    }

    /// The ports that the history takes for rails, and that the layout shows to be none.
    pub fn non_rails_in_history(&self) -> Vec<PortId> {
        let others =
            self.layout.ports.iter().filter(|it| matches!(it.role, Role::Storage | Role::Management));
        let others = others.filter_map(|placed| self.present.iter().find(|port| port.id == placed.id));
        others.filter(|port| self.history.has_carried(port)).map(|port| port.id.clone()).collect()
    }

    /// `config` is this node's. The name and the leaf switch are left to the caller.
    pub fn describe_for_check(&self, config: &Config, job: &Environment, holding: GpuAllocation) -> Node {
        let all = self.inventory(config);
        let has_gpus = holding != GpuAllocation::None && !self.layout.gpus.is_empty();
        let demand = JobSelection::of(job, &all, has_gpus, self.tests_every_rail);
        let ports = self.in_use(&all, &demand, &config.rails);
        // In the layout's order, and then the rails that are gone.
        let placed = self.layout.ports.iter().map(|it| (it.id.clone(), it.role));
        let gone = all.iter().filter(|it| it.state == LinkState::Missing).map(|it| (it.id.clone(), it.role));
        let set_aside =
            placed.chain(gone).filter(|(id, _)| ports.iter().all(|port| port.id != *id)).collect();
        let gpus = self.gpus(&ports, config.gpu.direct, job, holding);
        Node {
            ports,
            untested_ports: set_aside,
            has_fallback_port: all.iter().any(|port| port.state == LinkState::Active && demand.allows(port)),
            ports_without_link: inventory::unlinked(&all),
            gpus,
            speed_limits: (&config.speed).into(),
            min_rails: config.rails.at_least,
            annotation: self.history.annotation.clone(),
            reports_only: config.drain.action == DrainAction::Report,
            drains_for_speed: config.drain.action == DrainAction::Drain && config.drain.slow,
            ..Node::default()
        }
    }

    /// Those that the job will use or the site expects.
    fn in_use(&self, all: &[Port], demand: &JobSelection, rails: &Rails) -> Vec<Port> {
        let is_short = inventory::is_short(all, rails);
        let has_spare_rails = all.iter().filter(|port| port.role == Role::Rail).count() > rails.at_least;
        let in_use = |port: &Port| {
            let is_doubtful = self.hardware.is_none()
                || self.layout.ports.iter().any(|it| it.id == port.id && it.is_doubtful);
            let is_expected = rails.expects(&port.id.device, port.id.number)
                || (is_short && port.expected && port.state != LinkState::Active);
            let usage =
                demand.usage(port, is_doubtful && has_spare_rails).or(is_expected.then_some(Usage::Rail))?;
            Some(Port { usage, follows_nccl: demand.is_for_nccl(port), ..port.clone() })
        };
        let mut ports: Vec<_> = all.iter().filter_map(in_use).collect();
        let is_unselected = |rail: &&Port| rail.role == Role::Rail && ports.iter().all(|it| it.id != rail.id);
        let unselected: Vec<_> = all.iter().filter(is_unselected).map(Port::slot).collect();
        for port in &mut ports {
            let comes_before = |&&slot: &&Slot<'_>| port.role != Role::Rail || slot < port.slot();
            port.unselected_before = unselected.iter().filter(comes_before).count();
        }
        // A job that has nothing better needs what it has. Without the layout, nobody knows what is better.
        if self.hardware.is_some() && !ports.iter().any(Port::is_needed) {
            ports.iter_mut().filter(|it| it.usage == Usage::Possible).for_each(|it| it.usage = Usage::Rail);
        }
        ports
    }

    fn gpus(&self, ports: &[Port], direct: GpuDirect, job: &Environment, holding: GpuAllocation) -> NodeGpus {
        let absent = |why| NodeGpus { no_gpu_reason: Some(why), ..NodeGpus::default() };
        let granted = match holding {
            GpuAllocation::None => return absent(NoGpuReason::NoneAllocated),
            GpuAllocation::Visible if self.layout.gpus.is_empty() => {
                return absent(NoGpuReason::NoneAllocated);
            }
            _ if direct == GpuDirect::None => return absent(NoGpuReason::SiteHasNone),
            _ if !ports.is_empty() && ports.iter().all(|port| port.transport.is_on_sockets()) => {
                return absent(NoGpuReason::OnSockets);
            }
            GpuAllocation::Visible => None,
            GpuAllocation::Counted(count) => Some(count),
        };
        let lanes = self.layout.pairs.iter().filter_map(|pair| {
            let port = ports.iter().position(|port| port.id == pair.port)?;
            let gpu = self.layout.gpus.iter().find(|gpu| gpu.pci == pair.gpu)?;
            // Few CPUs carry GPUDirect between their sockets, and jobs do not ask them to.
            let is_own = self.layout.pairs.iter().find(|other| other.port == pair.port) == Some(pair);
            let is_meant_to_work = is_own || pair.distance != Distance::Remote;
            Some(GpuNicPair {
                port,
                gpu: gpu.pci.clone(),
                vendor: gpu.vendor,
                model: gpu.model,
                distance: pair.distance,
                capacity: pair.capacity.filter(|_| ports[port].transport == Transport::Verbs),
                expected: (direct == GpuDirect::Expected && is_meant_to_work)
                    || self.history.gpudirect_has_worked(&self.present, &ports[port], &gpu.pci),
            })
        });
        let lanes: Vec<_> = lanes.collect();
        if lanes.is_empty() && !self.layout.pairs.is_empty() {
            return absent(NoGpuReason::NotSelected);
        }
        let setting = |path| Some((path, job.rules_out(lanes.first()?.vendor, path)?));
        let ruled_out =
            [GpuPath::Peermem, GpuPath::Libfabric, GpuPath::Dmabuf].into_iter().filter_map(setting).collect();
        let installed = self.layout.gpus.iter().map(|gpu| gpu.device_nodes.len().max(1)).sum();
        NodeGpus { pairs: lanes, no_gpu_reason: None, granted, installed, ruled_out }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, unplug};
    use crate::model::layout::{Pair, PlacedGpu, PlacedPort, Vendor};
    use crate::topology::hardware::Nic;

    /// A management port, a rail with a GPU, and a port with no cable.
    fn machine() -> NodeFacts {
        let mut present = cluster(1, 3).remove(0).ports;
        unplug(&mut present[2]);
        let place = |(port, role): (&Port, Role)| PlacedPort {
            id: port.id.clone(),
            pci: port.pci.clone(),
            role,
            reason: "",
            is_doubtful: false,
            model: 7,
            capacity: Some(400.0),
            gpu: None,
        };
        let (port, gpu) = (present[1].id.clone(), String::from("0000:80:00.0"));
        let layout = Layout {
            ports: present.iter().zip([Role::Management, Role::Rail, Role::Unused]).map(place).collect(),
            gpus: vec![PlacedGpu {
                pci: gpu.clone(),
                vendor: Vendor::Nvidia,
                model: 1,
                device_nodes: vec![],
            }],
            pairs: vec![Pair { port, gpu, distance: Distance::Switch, capacity: None }],
        };
        let nics = present.iter().map(|port| Nic { state: port.state, ..Nic::new(port.id.clone(), None) });
        let hardware = Some(Hardware { ports: nics.collect(), ..Hardware::default() });
        NodeFacts { present, hardware, layout, ..NodeFacts::default() }
    }

    fn describe_for_check(machine: &NodeFacts, config: &str, holding: GpuAllocation) -> Node {
        machine.describe_for_check(&toml::from_str(config).unwrap(), &Environment::default(), holding)
    }

    #[test]
    fn a_management_port_is_set_aside_and_lanes_follow_the_ports_that_remain() {
        let node = describe_for_check(&machine(), "", GpuAllocation::Counted(1));
        assert_eq!(node.ports.iter().map(|port| port.id.to_string()).collect::<Vec<_>>(), ["rxe1", "rxe2"]);
        assert_eq!(node.untested_ports, [(machine().present[0].id.clone(), Role::Management)]);
        assert_eq!((node.gpus.pairs[0].port, node.ports[0].capacity), (0, Some(400.0)));
    }

    #[test]
    fn a_port_that_the_site_expects_is_tested_whatever_the_job_selects() {
        let job = [("NCCL_IB_HCA".into(), "rxe0".into())].into_iter().collect();
        let tested = |config| {
            let node = machine().describe_for_check(
                &toml::from_str(config).unwrap(),
                &job,
                GpuAllocation::Counted(1),
            );
            (node.ports.iter().map(|port| port.follows_nccl).collect::<Vec<_>>(), node.gpus.no_gpu_reason)
        };
        assert_eq!(tested(""), (vec![true], Some(NoGpuReason::NotSelected)));
        assert_eq!(tested("rails.expect = ['rxe1']"), (vec![true, false], None));
    }

    #[test]
    fn without_the_layout_no_port_is_taken_to_be_needed() {
        let unread = NodeFacts { present: machine().present, ..NodeFacts::default() };
        let needed = |config| {
            describe_for_check(&unread, config, GpuAllocation::None)
                .ports
                .iter()
                .map(Port::is_needed)
                .collect::<Vec<_>>()
        };
        assert_eq!(needed(""), [false; 3]);
        assert_eq!(needed("rails.expect = ['rxe1']"), [false, true, false]);
    }

    #[test]
    fn without_the_layout_a_port_that_the_first_release_remembered_is_not_missed() {
        let missed = |more: &str| {
            let port = format!(r#"{{"device": "gone", "port": 1, "pci": "a", "carried": true{more}}}"#);
            let history = serde_json::from_str(&format!(r#"{{"schema": 1, "ports": [{port}]}}"#)).unwrap();
            NodeFacts { history, ..NodeFacts::default() }.inventory(&Config::default()).len()
        };
        let with_gpu = r#", "gpus": [{"pci": "g", "worked": true, "boot": "1"}]"#;
        assert_eq!(["", r#", "as_rail": true"#, with_gpu].map(missed), [0, 1, 1]);
    }

    #[test]
    fn only_a_rail_is_known_for_having_carried_a_check() {
        let mut machine = machine();
        let ids: Vec<_> = machine.present[..2].iter().map(|port| port.id.clone()).collect();
        machine.history.remember(&machine.present, &ids);
        let known: Vec<_> = machine.inventory(&Config::default()).iter().map(|port| port.expected).collect();
        assert_eq!((known, machine.non_rails_in_history()), (vec![false, true, false], ids[..1].to_vec()));
        machine.history.forget(&machine.present, &ids[..1]);
        assert_eq!(machine.non_rails_in_history(), []);
    }

    #[test]
    fn gpus_are_left_alone_unless_the_job_holds_them_and_the_site_has_gpudirect() {
        for (config, holding, why) in [
            ("", GpuAllocation::None, NoGpuReason::NoneAllocated),
            ("gpu.direct = 'none'", GpuAllocation::Counted(1), NoGpuReason::SiteHasNone),
            ("transport = 'libfabric:tcp'", GpuAllocation::Counted(1), NoGpuReason::OnSockets),
        ] {
            let gpus = describe_for_check(&machine(), config, holding).gpus;
            assert_eq!((gpus.pairs.len(), gpus.no_gpu_reason), (0, Some(why)));
        }
    }

    #[test]
    fn gpudirect_is_expected_by_the_configuration_or_the_history() {
        let known = |machine: &NodeFacts, config| {
            describe_for_check(machine, config, GpuAllocation::Visible).gpus.pairs[0].expected
        };
        let mut machine = machine();
        assert!(!known(&machine, "") && known(&machine, "gpu.direct = 'expected'"));
        machine.history.remember_gpu(&machine.present, &machine.present[1], "0000:80:00.0", true, "boot");
        assert!(known(&machine, ""));
    }
}
