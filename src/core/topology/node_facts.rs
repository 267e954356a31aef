//! Turns what a node has read of itself into its part of a check: the ports to test, and the GPUs that go with them.

use fabric_check_contract::config::{Config, DrainAction, GpuDirect, Rails};

use super::hardware::Hardware;
use super::inventory;
use super::job_selection::JobSelection;
use crate::model::environment::{Environment, GpuAllocation};
use crate::model::fabric::{LinkLayer, LinkState, PortId};
use crate::model::gpu::{GpuNicPair, GpuPath, NoGpuReason, NodeGpus};
use crate::model::history::History;
use crate::model::layout::{Distance, Layout, LayoutPair, Role};
use crate::model::node::Node;
use crate::model::port::{Port, Slot, Usage};
use crate::model::transport::Transport;

/// What a node has read of itself.
#[derive(Default)]
pub struct NodeFacts {
    /// Every port that the node has, with its state.
    pub present: Vec<Port>,
    /// This is `None` if sysfs could not be read in time.
    pub hardware: Option<Hardware>,
    pub layout: Layout,
    pub history: History,
    /// An administrator's test sets this, so that device lists in the environment do not narrow it.
    pub tests_every_rail: bool,
}

impl NodeFacts {
    /// The port's place among this node's rails, which are numbered in the order of their slots.
    pub fn rail_number(&self, config: &Config, id: &PortId) -> Option<usize> {
        let mut rails = self.inventory(config);
        rails.retain(|port| port.role == Role::Rail);
        rails.sort_by(|one, other| one.slot().cmp(&other.slot()));
        rails.iter().position(|rail| rail.id == *id)
    }

    /// Lists the ports that can carry a job's data and are not ignored, with the rails that are gone.
    pub fn inventory(&self, config: &Config) -> Vec<Port> {
        let mut ports = self.history.inventory(self.present.clone(), &config.rails);
        if self.hardware.is_none() {
            for port in &mut ports {
                inventory::expect_only_if_known_rail(port, &config.rails);
            }
        }
        let no_hardware = Hardware::default();
        let hardware = self.hardware.as_ref().unwrap_or(&no_hardware);
        inventory::apply_layout(&mut ports, hardware, &self.layout, &config.rails);
        ports.retain_mut(|port| {
            let nic = hardware.ports.iter().find(|nic| nic.id == port.id);
            port.transport =
                Transport::choose(&config.transport, nic.map_or(LinkLayer::Unknown, |nic| nic.layer));
            // One libfabric endpoint, driven by one thread, need not fill its link.
            port.capacity = port.capacity.filter(|_| port.transport == Transport::Verbs);
            port.data_direct =
                port.transport == Transport::Verbs && nic.is_some_and(|nic| nic.data_direct.is_some());
            let carries_data =
                port.role != Role::NvlinkManagement && !nic.is_some_and(|nic| nic.subnet_management_only);
            carries_data && (port.expected || port.state != LinkState::Missing)
        });
        ports
    }

    /// Lists the ports that the history takes for rails, and that the layout shows to be storage or management.
    pub fn non_rails_in_history(&self) -> Vec<PortId> {
        let placed_ports = self.layout.ports.iter();
        placed_ports
            .filter(|placed| matches!(placed.role, Role::Storage | Role::Management))
            .filter_map(|placed| self.present.iter().find(|port| port.id == placed.id))
            .filter(|port| self.history.has_carried(port))
            .map(|port| port.id.clone())
            .collect()
    }

    /// `config` is this node's. The caller fills in the node's name and its location.
    pub fn describe_for_check(&self, config: &Config, job: &Environment, allocation: GpuAllocation) -> Node {
        let all_ports = self.inventory(config);
        let has_gpus = allocation != GpuAllocation::None && !self.layout.gpus.is_empty();
        let selection = JobSelection::new(job, &all_ports, has_gpus, self.tests_every_rail);
        let ports = self.ports_to_test(&all_ports, &selection, &config.rails);
        Node {
            untested_ports: self.untested_ports(&all_ports, &ports),
            gpus: self.gpus_to_test(&ports, config.gpu.direct, job, allocation),
            ports,
            has_fallback_port: all_ports
                .iter()
                .any(|port| port.state == LinkState::Active && selection.allows(port)),
            ports_without_link: inventory::unused_ports_without_link(&all_ports),
            speed_limits: (&config.speed).into(),
            min_rails: config.rails.at_least,
            annotation: self.history.annotation.clone(),
            reports_only: config.drain.action == DrainAction::Report,
            drains_for_speed: config.drain.action == DrainAction::Drain && config.drain.slow,
            sweeps_paths: config.traffic.sweep_paths,
            ..Node::default()
        }
    }

    /// A check tests the ports that the job will use, and those that the site expects.
    fn ports_to_test(&self, all_ports: &[Port], selection: &JobSelection, rails: &Rails) -> Vec<Port> {
        let has_too_few_links = inventory::has_too_few_links(all_ports, rails);
        let has_spare_rails =
            all_ports.iter().filter(|port| port.role == Role::Rail).count() > rails.at_least;
        let mut ports = Vec::new();
        for port in all_ports {
            let site_expects = rails.expects(&port.id.device, port.id.number)
                || (has_too_few_links && port.expected && port.state != LinkState::Active);
            let job_usage = selection.usage(port, has_spare_rails && self.is_uncertain_rail(port));
            if let Some(usage) = job_usage.or(site_expects.then_some(Usage::Rail)) {
                let follows_nccl = selection.is_for_nccl(port);
                ports.push(Port {
                    usage,
                    follows_nccl,
                    gid_library: selection.gid_library(port),
                    ..port.clone()
                });
            }
        }
        count_unselected_rails(&mut ports, all_ports);
        // A job that has no better port needs those that it has. Without the layout, nobody knows which is better.
        if self.hardware.is_some() && !ports.iter().any(Port::is_needed) {
            for port in ports.iter_mut().filter(|port| port.usage == Usage::Possible) {
                port.usage = Usage::Rail;
            }
        }
        ports
    }

    fn is_uncertain_rail(&self, port: &Port) -> bool {
        self.hardware.is_none()
            || self.layout.ports.iter().any(|placed| placed.id == port.id && placed.is_assumed_rail)
    }

    /// The list is in the layout's order, and ends with the rails that are gone.
    fn untested_ports(&self, all_ports: &[Port], tested: &[Port]) -> Vec<(PortId, Role)> {
        let present = self.layout.ports.iter().map(|placed| (placed.id.clone(), placed.role));
        let missing = all_ports.iter().filter(|port| port.state == LinkState::Missing);
        let missing = missing.map(|port| (port.id.clone(), port.role));
        present.chain(missing).filter(|(id, _)| tested.iter().all(|port| port.id != *id)).collect()
    }

    fn gpus_to_test(
        &self,
        ports: &[Port],
        direct: GpuDirect,
        job: &Environment,
        allocation: GpuAllocation,
    ) -> NodeGpus {
        let no_gpus = |reason| NodeGpus { no_gpu_reason: Some(reason), ..NodeGpus::default() };
        let allocated = match allocation {
            GpuAllocation::None => return no_gpus(NoGpuReason::NoneAllocated),
            GpuAllocation::Visible if self.layout.gpus.is_empty() => {
                return no_gpus(NoGpuReason::NoneAllocated);
            }
            GpuAllocation::Visible => None,
            GpuAllocation::Counted(count) => Some(count),
        };
        if direct == GpuDirect::None {
            return no_gpus(NoGpuReason::SiteHasNone);
        }
        if !ports.is_empty() && ports.iter().all(|port| port.transport.is_on_sockets()) {
            return no_gpus(NoGpuReason::OnSockets);
        }
        let pairs: Vec<_> =
            self.layout.pairs.iter().filter_map(|pair| self.pair_to_test(pair, ports, direct)).collect();
        if pairs.is_empty() && !self.layout.pairs.is_empty() {
            return no_gpus(NoGpuReason::NotSelected);
        }
        let disabled_paths = [GpuPath::Peermem, GpuPath::Libfabric, GpuPath::Dmabuf]
            .into_iter()
            .filter_map(|path| Some((path, job.setting_that_disables(pairs.first()?.vendor, path)?)))
            .collect();
        let installed = self.layout.gpus.iter().map(|gpu| gpu.device_nodes.len().max(1)).sum();
        let data_direct_error =
            self.hardware.as_ref().and_then(|hardware| hardware.data_direct_error.clone());
        NodeGpus { pairs, no_gpu_reason: None, allocated, installed, disabled_paths, data_direct_error }
    }

    /// Returns `None` if the pair's port is not among the tested `ports`.
    fn pair_to_test(&self, pair: &LayoutPair, ports: &[Port], direct: GpuDirect) -> Option<GpuNicPair> {
        let port = ports.iter().position(|port| port.id == pair.port)?;
        let gpu = self.layout.gpus.iter().find(|gpu| gpu.pci == pair.gpu)?;
        // Few CPUs carry GPUDirect between their sockets, and jobs do not ask them to.
        let is_ports_own_gpu = self.layout.pairs.iter().find(|other| other.port == pair.port) == Some(pair);
        let is_meant_to_work = is_ports_own_gpu || pair.distance != Distance::Remote;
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
    }
}

/// Sets each tested port's `unselected_before`. A port that is not a rail comes after all the rails.
fn count_unselected_rails(tested: &mut [Port], all_ports: &[Port]) {
    let is_unselected =
        |rail: &&Port| rail.role == Role::Rail && tested.iter().all(|port| port.id != rail.id);
    let unselected: Vec<_> = all_ports.iter().filter(is_unselected).map(Port::slot).collect();
    for port in tested {
        let comes_before = |&&slot: &&Slot<'_>| port.role != Role::Rail || slot < port.slot();
        port.unselected_before = unselected.iter().filter(comes_before).count();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, unplug};
    use crate::model::layout::{LayoutGpu, LayoutPort, Vendor};
    use crate::topology::hardware::Nic;

    /// The node has a management port, a rail with a GPU, and a port with no cable.
    fn node_facts() -> NodeFacts {
        let mut present = cluster(1, 3).remove(0).ports;
        unplug(&mut present[2]);
        let placed_port = |(port, role): (&Port, Role)| LayoutPort {
            id: port.id.clone(),
            pci: port.pci.clone(),
            role,
            reason: "",
            is_assumed_rail: false,
            model: 7,
            capacity: Some(400.0),
            gpu: None,
        };
        let port = present[1].id.clone();
        let gpu = String::from("0000:80:00.0");
        let layout = Layout {
            ports: present
                .iter()
                .zip([Role::Management, Role::Rail, Role::Unused])
                .map(placed_port)
                .collect(),
            gpus: vec![LayoutGpu {
                pci: gpu.clone(),
                vendor: Vendor::Nvidia,
                model: 1,
                device_nodes: vec![],
            }],
            pairs: vec![LayoutPair { port, gpu, distance: Distance::Switch, capacity: None }],
        };
        let nics = present.iter().map(|port| Nic { state: port.state, ..Nic::new(port.id.clone(), None) });
        let hardware = Some(Hardware { ports: nics.collect(), ..Hardware::default() });
        NodeFacts { present, hardware, layout, ..NodeFacts::default() }
    }

    fn describe_for_check(facts: &NodeFacts, config: &str, allocation: GpuAllocation) -> Node {
        facts.describe_for_check(&toml::from_str(config).unwrap(), &Environment::default(), allocation)
    }

    #[test]
    fn a_management_port_is_not_tested_and_gpu_pairs_follow_the_ports_that_remain() {
        let node = describe_for_check(&node_facts(), "", GpuAllocation::Counted(1));
        assert_eq!(node.ports.iter().map(|port| port.id.to_string()).collect::<Vec<_>>(), ["rxe1", "rxe2"]);
        assert_eq!(node.untested_ports, [(node_facts().present[0].id.clone(), Role::Management)]);
        assert_eq!((node.gpus.pairs[0].port, node.ports[0].capacity), (0, Some(400.0)));
    }

    #[test]
    fn a_port_that_the_site_expects_is_tested_whatever_the_job_selects() {
        let job = [("NCCL_IB_HCA".into(), "rxe0".into())].into_iter().collect();
        let tested = |config| {
            let node = node_facts().describe_for_check(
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
        let unread = NodeFacts { present: node_facts().present, ..NodeFacts::default() };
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
    fn without_the_layout_a_port_that_the_first_release_remembered_is_not_reported_missing() {
        let missing = |more_fields: &str| {
            let port =
                format!(r#"{{"device": "gone", "port": 1, "pci": "a", "carried": true{more_fields}}}"#);
            let history = serde_json::from_str(&format!(r#"{{"schema": 1, "ports": [{port}]}}"#)).unwrap();
            NodeFacts { history, ..NodeFacts::default() }.inventory(&Config::default()).len()
        };
        let with_gpu = r#", "gpus": [{"pci": "g", "worked": true, "boot": "1"}]"#;
        assert_eq!(["", r#", "as_rail": true"#, with_gpu].map(missing), [0, 1, 1]);
    }

    #[test]
    fn only_a_rail_is_expected_for_having_passed_a_check() {
        let mut facts = node_facts();
        let ids: Vec<_> = facts.present[..2].iter().map(|port| port.id.clone()).collect();
        facts.history.record_rails(&facts.present, &ids);
        let expected: Vec<_> = facts.inventory(&Config::default()).iter().map(|port| port.expected).collect();
        assert_eq!((expected, facts.non_rails_in_history()), (vec![false, true, false], ids[..1].to_vec()));
        facts.history.forget_ports(&facts.present, &ids[..1]);
        assert_eq!(facts.non_rails_in_history(), []);
    }

    #[test]
    fn gpus_are_left_alone_unless_the_job_holds_them_and_the_site_has_gpudirect() {
        for (config, allocation, reason) in [
            ("", GpuAllocation::None, NoGpuReason::NoneAllocated),
            ("gpu.direct = 'none'", GpuAllocation::Counted(1), NoGpuReason::SiteHasNone),
            ("transport = 'libfabric:tcp'", GpuAllocation::Counted(1), NoGpuReason::OnSockets),
        ] {
            let gpus = describe_for_check(&node_facts(), config, allocation).gpus;
            assert_eq!((gpus.pairs.len(), gpus.no_gpu_reason), (0, Some(reason)));
        }
    }

    #[test]
    fn gpudirect_is_expected_by_the_configuration_or_the_history() {
        let expected = |facts: &NodeFacts, config| {
            describe_for_check(facts, config, GpuAllocation::Visible).gpus.pairs[0].expected
        };
        let mut facts = node_facts();
        assert!(!expected(&facts, "") && expected(&facts, "gpu.direct = 'expected'"));
        facts.history.record_gpu_test(&facts.present, &facts.present[1], "0000:80:00.0", true, "boot");
        assert!(expected(&facts, ""));
    }
}
