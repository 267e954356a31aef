//! What a node's layout shows to be wrong, with no traffic.

use fabric_check_contract::config::{PortPattern, Rails};

use super::hardware::{Hardware, Nic};
use super::inventory;
use crate::model::fabric::{LinkState, PortId};
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::layout::{Layout, Role};
use crate::model::port::Port;
use crate::wording::{count, printable};

pub const GONE: &str = "the device carried an earlier check and is gone";

pub fn about(port: &PortId, finding: Finding) -> Finding {
    Finding { device: Some(printable(&port.device)), port: Some(port.number), ..finding }
}

/// GPUs that `rails.pairs` names for this node's ports, and that the node lacks.
pub fn of_pairs(hardware: &Hardware, rails: &Rails) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Nic { id, .. } in &hardware.ports {
        for address in rails.gpus_of(&id.device, id.number) {
            if !hardware.gpus.iter().any(|gpu| gpu.function.address == *address) {
                let message = format!("rails.pairs names the GPU {address}, which this node lacks");
                findings.push(about(
                    id,
                    Finding::new(Code::TopologySetting, Severity::Warn, Owner::Site, message),
                ));
            }
        }
    }
    findings
}

/// `ports` is the history's inventory, which tells of rails that no longer look like rails, or are gone.
pub fn of_links(hardware: &Hardware, layout: &Layout, rails: &Rails, mut ports: Vec<Port>) -> Vec<Finding> {
    inventory::place(&mut ports, hardware, layout, rails);
    let is_short = inventory::is_short(&ports, rails);
    let is_rail = |nic: &&Nic| ports.iter().any(|port| port.id == nic.id && port.role == Role::Rail);
    let present = || hardware.ports.iter().filter(is_rail);
    let lack = too_few(present().count(), inventory::unlinked(&ports), rails.at_least);
    let is_expected = |id: &PortId| is_short || rails.expects(&id.device, id.number);
    let down = present().filter_map(|nic| of_rail(nic, is_expected(&nic.id)));
    let mut findings: Vec<_> = down.chain(of_lost_ports(hardware, rails, &ports)).chain(lack).collect();

    let is_heeded = |nic: &&Nic| ports.iter().any(|it| it.id == nic.id && it.role != Role::NvlinkManagement);
    let heeded = || hardware.ports.iter().filter(|nic| !nic.subnet_management_only).filter(is_heeded);
    if heeded().next().is_none() && !findings.iter().any(|it| it.severity == Severity::Fail) {
        findings.push(Finding::unchecked(Code::NoRdmaDevice, "no RDMA port to check"));
    }
    if heeded().next().is_some() && heeded().all(|port| port.state.is_inactive()) {
        let message = "no RDMA port has an active link";
        findings.push(Finding::new(Code::NoWorkingPort, Severity::Fail, Owner::Unknown, message));
    }
    findings
}

/// `fewest` is `rails.at_least`. Where `unlinked` ports could make up the number, a switch may be at fault.
pub fn too_few(rails: usize, unlinked: usize, fewest: usize) -> Option<Finding> {
    let (owner, has) = match unlinked {
        _ if rails >= fewest => return None,
        0 => (Owner::Node, count(rails, "RDMA port")),
        _ => (
            if rails + unlinked < fewest { Owner::Node } else { Owner::Unknown },
            format!("{} besides {unlinked} without a link", count(rails, "RDMA port")),
        ),
    };
    Some(Finding::new(
        Code::PortMissing,
        Severity::Fail,
        owner,
        format!("has {has}, and the site expects {fewest}"),
    ))
}

fn gravity(is_expected: bool) -> (Severity, Owner) {
    if is_expected { (Severity::Fail, Owner::Node) } else { (Severity::Warn, Owner::Unknown) }
}

fn of_lost_ports(hardware: &Hardware, rails: &Rails, inventory: &[Port]) -> Vec<Finding> {
    // Not by the lost port's own name, which the kernel hands to the next card.
    let is_present =
        |name: &PortPattern| hardware.ports.iter().any(|it| name.matches(&it.id.device, it.id.number));
    let (severity, owner) = gravity(!rails.expect.iter().all(is_present));
    let is_lost = |port: &&Port| port.state == LinkState::Missing && port.expected;
    let finding = |port: &Port| about(&port.id, Finding::new(Code::PortMissing, severity, owner, GONE));
    inventory.iter().filter(is_lost).map(finding).collect()
}

fn of_rail(Nic { id, state, .. }: &Nic, is_expected: bool) -> Option<Finding> {
    let (severity, owner) = gravity(is_expected);
    let finding = match state {
        LinkState::Active => return None,
        LinkState::Down | LinkState::Missing => {
            Finding::new(Code::PortDown, severity, owner, "the link is down")
        }
        LinkState::Waiting => {
            Finding::new(Code::PortInactive, severity, Owner::Fabric, "the link waits for a subnet manager")
        }
        LinkState::Unknown => Finding::unchecked(Code::NotChecked, "the link's state cannot be read")
            .with_remedy("have the NIC and its driver checked"),
    };
    Some(about(id, finding))
}
