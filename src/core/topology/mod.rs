//! Which ports are rails, and which GPU goes with each.
//!
//! [`lay_out`] takes a node's `hardware`, gives each port a role (`roles`), and pairs the rails with the GPUs
//! (`pairing`). `inventory` then adds the rails that the node's history remembers, `job_selection` keeps the
//! ports that the job will use, and `node_facts` puts all this together for a check.

pub mod capacity;
pub mod findings;
pub mod hardware;
pub mod inventory;
pub mod job_selection;
pub mod nccl;
pub mod node_facts;
mod pairing;
pub mod pci;
mod roles;
pub mod routes;
#[cfg(test)]
mod tests;

use fabric_check_contract::config::Rails;

use self::hardware::Hardware;
use crate::model::layout::{Layout, LayoutGpu, LayoutPort, Role};

/// The layout's ports and GPUs are in the hardware's order.
pub fn lay_out(hardware: &Hardware, rails: &Rails) -> Layout {
    let reasons = roles::assign(hardware, rails);
    let ports_with_reasons = || hardware.ports.iter().zip(&reasons);
    let rail_ports: Vec<_> = ports_with_reasons()
        .filter(|(_, reason)| reason.role() == Role::Rail)
        .map(|(port, _)| port.towards_gpus())
        .collect();
    let pairs = pairing::pair(hardware, &rail_ports.iter().collect::<Vec<_>>(), rails);
    let ports = ports_with_reasons().map(|(port, reason)| LayoutPort {
        id: port.id.clone(),
        pci: port.function.as_ref().map(|function| function.address.clone()),
        role: reason.role(),
        reason: reason.text(),
        is_assumed_rail: reason.is_uncertain(),
        model: port.model(),
        capacity: capacity::to_host(port),
        gpu: pairs.iter().find(|pair| pair.port == port.id).map(|pair| pair.gpu.clone()),
    });
    let gpus = hardware.gpus.iter().map(|gpu| LayoutGpu {
        pci: gpu.function.address.clone(),
        vendor: gpu.vendor,
        model: gpu.function.model,
        device_nodes: gpu.device_nodes.clone(),
    });
    Layout { ports: ports.collect(), gpus: gpus.collect(), pairs }
}
