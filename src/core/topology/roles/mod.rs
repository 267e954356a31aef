//! Each port's role. Only rails are tested unless the job selects others, so in doubt a port is a rail.

mod contest;
mod kinds;
mod reason;

use fabric_check_contract::config::Rails;

use self::contest::{Contest, is_routed};
pub use self::reason::Reason;
use super::hardware::{Hardware, Nic};
use crate::model::fabric::{LinkLayer, LinkState};
use crate::model::layout::{Role, Vendor};

/// One for each of the hardware's ports.
pub fn assign(hardware: &Hardware, rails: &Rails) -> Vec<Reason> {
    let ports = &hardware.ports;
    let settle = |port| {
        configured(port, rails)
            .or(port.subnet_management_only.then_some(Reason::SubnetManagementOnly))
            .or_else(|| idle_function(port, ports))
            .or_else(|| manages_nvlink(port, hardware))
    };
    let settled: Vec<_> = ports.iter().map(settle).collect();
    let candidates = ports.iter().zip(&settled).filter(|it| it.1.is_none_or(|why| why.role() == Role::Rail));
    let contest = Contest::among(hardware, candidates.map(|it| it.0).collect());
    let judge = |port| match contest.judge(port) {
        why if why.role() == Role::Storage && is_routed(port) => Reason::DefaultRoute,
        why => why,
    };
    ports.iter().zip(settled).map(|(port, why)| why.unwrap_or_else(|| judge(port))).collect()
}

fn configured(port: &Nic, rails: &Rails) -> Option<Reason> {
    let (device, number) = (&port.id.device, port.id.number);
    let listed = [
        (rails.ignores(device, number), Role::Unused),
        (rails.expects(device, number) || !rails.gpus_of(device, number).is_empty(), Role::Rail),
        (rails.is_management(device, number), Role::Management),
        (rails.is_storage(device, number), Role::Storage),
    ];
    listed.into_iter().find(|entry| entry.0).map(|entry| Reason::Configured(entry.1))
}

/// Of a card's physical and virtual functions, those that are not set up to carry its traffic.
fn idle_function(port: &Nic, all: &[Nic]) -> Option<Reason> {
    let of_card = || all.iter().filter(|it| it.card() == port.card());
    if !port.is_virtual() {
        let only_virtual_have =
            |has: fn(&Nic) -> bool| !has(port) && all.iter().any(|it| it.is_virtual() && has(it));
        let has_handed_over = only_virtual_have(|it| it.has_device_file)
            || (port.layer == LinkLayer::Ethernet && only_virtual_have(|it| it.has_address));
        let is_parent = of_card().any(Nic::is_virtual) && !port.default_route;
        return (is_parent && has_handed_over).then_some(Reason::LeftToVirtualFunctions);
    }
    // If nothing else carries the card's traffic, its first virtual function is a rail that has failed.
    let others = || of_card().filter(|it| it.id != port.id);
    let is_covered = others().any(|it| match it.is_virtual() {
        true => it.state == LinkState::Active,
        false => idle_function(it, all).is_none(),
    });
    let is_first = of_card().find(|it| it.is_virtual()).is_some_and(|it| it.id == port.id);
    let unconnected = matches!(port.state, LinkState::Down | LinkState::Waiting);
    (unconnected && (is_covered || !is_first)).then_some(Reason::IdleFunction)
}

/// Only some of the chip's functions are marked, and only root can read the mark. Nobody would wire
/// a 400 Gb/s NIC for data with two lanes, and that everyone can see.
fn manages_nvlink(port: &Nic, hardware: &Hardware) -> Option<Reason> {
    if hardware.ports.iter().any(|other| other.marked_for_nvlink && other.card() == port.card()) {
        return Some(Reason::MarkedForNvlink);
    }
    let narrow = port.function.as_ref()?.wired_width()? <= 2;
    let has_nvidia_gpu = hardware.gpus.iter().any(|gpu| gpu.vendor == Vendor::Nvidia);
    (port.may_manage_nvlink() && narrow && has_nvidia_gpu).then_some(Reason::WiredForNvlink)
}
