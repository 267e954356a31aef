//! What a simulated node reads of itself, in place of sysfs and its history file.

use std::time::Duration;

use fabric_check_core::inspect::InspectData;
use fabric_check_core::inspect::facts::NodeReadings;
use fabric_check_core::model::cable::{Cable, PortCable, PortCables};
use fabric_check_core::model::environment::Environment;
use fabric_check_core::model::fabric::LinkState;
use fabric_check_core::model::history::History;
use fabric_check_core::model::layout::{Layout, LayoutGpu, LayoutPair, LayoutPort};
use fabric_check_core::model::node::Node;
use fabric_check_core::model::port::Port;
use fabric_check_core::topology::hardware::Hardware;
use fabric_check_core::topology::node_facts::NodeFacts;
use fabric_check_core::transport::addressing::TrafficSettings;

use crate::world::World;

/// The ports that the node has now.
pub fn present_ports(world: &World, node: usize, now: Duration) -> Vec<Port> {
    let read = |(rail, port): (usize, &Port)| {
        let state = world.link_state((node, rail), now);
        let network = port.network.filter(|_| state == LinkState::Active);
        (state != LinkState::Missing).then(|| Port { state, network, ..port.clone() })
    };
    world.nodes[node].ports.iter().enumerate().filter_map(read).collect()
}

pub fn history(world: &World, node: usize) -> History {
    let healthy = &world.nodes[node];
    if let Some(written) = world.stored.histories.borrow().get(&healthy.name) {
        return written.clone();
    }
    let mut history = History::default();
    if healthy.ports[0].expected {
        history.record_rails(
            &healthy.ports,
            &healthy.ports.iter().map(|port| port.id.clone()).collect::<Vec<_>>(),
        );
    }
    history
}

/// Each rail has a switch of its own in each leaf.
pub fn cables(world: &World, node: usize) -> PortCables {
    let record = |(rail, port): (usize, &Port)| {
        let switch_id = Some(format!("leaf{}-rail{rail}", world.leaves[node]));
        let cable =
            Cable { switch_id, switch_port: Some(world.nodes[node].name.clone()), ..Cable::default() };
        (port.id.clone(), PortCable { cable: Some(cable), ..PortCable::default() })
    };
    world.nodes[node].ports.iter().enumerate().filter(|_| world.has_cable_records).map(record).collect()
}

pub fn facts(world: &World, node: usize, now: Duration) -> NodeFacts {
    let present = present_ports(world, node, now);
    let layout = layout(&world.nodes[node], &present);
    let history = history(world, node);
    NodeFacts { present, hardware: Some(Hardware::default()), layout, history, tests_every_rail: false }
}

/// Every port is a rail. The rules that would find that out have tests of their own, on real machines' shapes.
fn layout(healthy: &Node, present: &[Port]) -> Layout {
    let mut layout = Layout::default();
    for Port { id, pci, role, model, .. } in present.iter().cloned() {
        layout.ports.push(LayoutPort {
            id,
            pci,
            role,
            reason: "",
            is_assumed_rail: false,
            model,
            capacity: None,
            gpu: None,
        });
    }
    for pair in &healthy.gpus.pairs {
        let gpu = pair.gpu.clone();
        layout.gpus.push(LayoutGpu {
            pci: gpu.clone(),
            vendor: pair.vendor,
            model: pair.model,
            device_nodes: Vec::new(),
        });
        let port = healthy.ports[pair.port].id.clone();
        if present.iter().any(|present| present.id == port) {
            layout.pairs.push(LayoutPair { port, gpu, distance: pair.distance, capacity: None });
        }
    }
    layout
}

/// Slurm gives the job all of each node's GPUs.
pub fn job_environment(world: &World) -> Environment {
    let gpus = world.nodes[0].gpus.pairs.len();
    [("SLURM_JOB_ID", 1), ("SLURM_GPUS_ON_NODE", gpus)]
        .map(|(name, value)| (name.into(), value.to_string()))
        .into_iter()
        .collect()
}

/// An inspection that finds nothing.
pub fn inspection(world: &World) -> InspectData {
    InspectData {
        hardware: Hardware::default(),
        layout: Layout::default(),
        readings: NodeReadings { is_complete: true, ..NodeReadings::default() },
        config: world.config.clone(),
        traffic: TrafficSettings::from_config(&world.config.traffic),
    }
}
