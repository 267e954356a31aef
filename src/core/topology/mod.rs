//! Which ports are rails, and which GPU goes with each.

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
#[cfg(test)]
mod tests;

use fabric_check_contract::config::Rails;

use self::hardware::Hardware;
use crate::model::layout::{Layout, PlacedGpu, PlacedPort, Role};

/// The layout's ports and GPUs are in the hardware's order.
pub fn lay_out(hardware: &Hardware, rails: &Rails) -> Layout {
    let roles = roles::assign(hardware, rails);
    let with_roles = || hardware.ports.iter().zip(&roles);
    let rail_ports: Vec<_> =
        with_roles().filter(|(_, why)| why.role() == Role::Rail).map(|it| it.0).collect();
    let pairs = pairing::pair(hardware, &rail_ports, rails);
    let ports = with_roles().map(|(port, why)| PlacedPort {
        id: port.id.clone(),
        pci: port.function.as_ref().map(|function| function.address.clone()),
        role: why.role(),
        reason: why.words(),
        is_doubtful: why.is_weak(),
        model: port.model(),
        capacity: capacity::to_host(port),
        gpu: pairs.iter().find(|pair| pair.port == port.id).map(|pair| pair.gpu.clone()),
    });
    let gpus = hardware.gpus.iter().map(|gpu| PlacedGpu {
        pci: gpu.function.address.clone(),
        vendor: gpu.vendor,
        model: gpu.function.model,
        device_nodes: gpu.device_nodes.clone(),
    });
    Layout { ports: ports.collect(), gpus: gpus.collect(), pairs }
}
