//! Each port's role: rail, storage, management, NVLink management or unused.
//!
//! # How a port becomes a rail
//!
//! Device names play no part, since they differ between nodes with the same hardware. The rules apply in this order:
//!
//! 1. A port that the `[rails]` configuration lists has the role that it is given there.
//! 2. Ports that carry no job's data are set aside: management sub-devices, idle SR-IOV functions, and the
//!    ConnectX-7 through which an HGX B200 board manages its NVSwitches. The rest are the *candidates*, together with
//!    the configured rails.
//! 3. The candidates are grouped by model and link layer, and one group is the node's *main kind* (`main_kind.rs`).
//!    That is normally the group which shares PCIe switches with the most GPUs.
//! 4. The Ethernet card with the default route is taken out of the main kind, if the node has rails without it
//!    (`front_end.rs`).
//! 5. Each candidate is compared with the main kind (`comparison.rs`):
//!    - A port of the main kind with a link is a rail, unless every GPU has a nearer one.
//!    - A port of another kind with a link is a rail if it looks like the replacement for one.
//!    - A port of the main kind without a link is a failed rail if it looks as if it was cabled, and else unused.
//! 6. Any other port with a link is management if it is Ethernet and has the default route, and else storage.
//!
//! On a DGX H100, for example, the eight ConnectX-7 beside the GPUs are rails. The storage cards are ConnectX-7
//! too, but every GPU has a nearer one.
//!
//! Only rails are tested unless the job selects other ports, so a port that could be either counts as a rail.

mod comparison;
mod front_end;
mod main_kind;
mod reason;

use fabric_check_contract::config::Rails;

use self::comparison::Comparison;
pub use self::reason::Reason;
use super::hardware::{Hardware, Nic};
use crate::model::fabric::{LinkLayer, LinkState};
use crate::model::layout::{Role, Vendor};

/// Returns the reason for each port's role, in the hardware's order.
pub fn assign(hardware: &Hardware, rails: &Rails) -> Vec<Reason> {
    let fixed: Vec<_> = hardware.ports.iter().map(|port| fixed_role(port, hardware, rails)).collect();
    let ports = || hardware.ports.iter().zip(&fixed);
    let candidates = ports().filter(|(_, fixed)| fixed.is_none_or(|reason| reason.role() == Role::Rail));
    let comparison = Comparison::new(hardware, candidates.map(|(port, _)| port).collect());
    ports().map(|(port, fixed)| fixed.unwrap_or_else(|| compared_role(port, &comparison))).collect()
}

/// Applies steps 1 and 2, which do not depend on the node's main kind.
fn fixed_role(port: &Nic, hardware: &Hardware, rails: &Rails) -> Option<Reason> {
    configured_role(port, rails)
        .map(Reason::Configured)
        .or(port.subnet_management_only.then_some(Reason::SubnetManagementOnly))
        .or_else(|| idle_sriov_function(port, &hardware.ports))
        .or_else(|| nvlink_management(port, hardware))
}

/// Applies steps 5 and 6.
fn compared_role(port: &Nic, comparison: &Comparison<'_>) -> Reason {
    let reason = comparison.classify(port);
    if reason.role() == Role::Storage && port.is_ethernet_with_default_route() {
        Reason::DefaultRoute
    } else {
        reason
    }
}

fn configured_role(port: &Nic, rails: &Rails) -> Option<Role> {
    let device = &port.id.device;
    let number = port.id.number;
    if rails.ignores(device, number) {
        Some(Role::Unused)
    } else if rails.expects(device, number) || !rails.gpus_of(device, number).is_empty() {
        Some(Role::Rail)
    } else if rails.is_management(device, number) {
        Some(Role::Management)
    } else if rails.is_storage(device, number) {
        Some(Role::Storage)
    } else {
        None
    }
}

/// With SR-IOV, only some of a card's physical and virtual functions are set up to carry its traffic.
fn idle_sriov_function(port: &Nic, all: &[Nic]) -> Option<Reason> {
    if port.is_virtual() {
        is_idle_virtual_function(port, all).then_some(Reason::IdleVirtualFunction)
    } else {
        leaves_traffic_to_virtual_functions(port, all).then_some(Reason::LeftToVirtualFunctions)
    }
}

/// In a pod only the virtual functions have device files, and with switchdev only they have addresses.
fn leaves_traffic_to_virtual_functions(physical: &Nic, all: &[Nic]) -> bool {
    let virtual_functions = || all.iter().filter(|port| port.is_virtual());
    let gave_up_device_file =
        !physical.has_device_file && virtual_functions().any(|port| port.has_device_file);
    let gave_up_address = physical.layer == LinkLayer::Ethernet
        && !physical.has_address
        && virtual_functions().any(|port| port.has_address);
    let has_virtual_functions = virtual_functions().any(|port| port.card() == physical.card());
    has_virtual_functions && !physical.default_route && (gave_up_device_file || gave_up_address)
}

fn is_idle_virtual_function(port: &Nic, all: &[Nic]) -> bool {
    if !matches!(port.state, LinkState::Down | LinkState::Waiting) {
        return false;
    }
    let on_card = || all.iter().filter(|other| other.card() == port.card());
    let carries_traffic = |other: &Nic| {
        if other.is_virtual() {
            other.state == LinkState::Active
        } else {
            !leaves_traffic_to_virtual_functions(other, all)
        }
    };
    // If nothing else carries the card's traffic, its first virtual function is a rail that has failed.
    let is_first = on_card().find(|other| other.is_virtual()).is_some_and(|first| first.id == port.id);
    !is_first || on_card().filter(|other| other.id != port.id).any(carries_traffic)
}

/// The chip's vital product data (VPD) mark only some of its functions, and only root can read them. Any user can
/// see the second sign: nobody wires a 400 Gb/s NIC for data with two PCIe lanes.
fn nvlink_management(port: &Nic, hardware: &Hardware) -> Option<Reason> {
    if hardware.ports.iter().any(|other| other.marked_for_nvlink && other.card() == port.card()) {
        return Some(Reason::MarkedForNvlink);
    }
    let is_narrow = port.function.as_ref()?.wired_width()? <= 2;
    let has_nvidia_gpu = hardware.gpus.iter().any(|gpu| gpu.vendor == Vendor::Nvidia);
    (port.may_manage_nvlink() && is_narrow && has_nvidia_gpu).then_some(Reason::WiredForNvlink)
}
