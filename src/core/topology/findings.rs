//! The faults that a node's layout shows with no traffic.

use fabric_check_contract::config::{PortPattern, Rails};

use super::hardware::{Hardware, Nic};
use super::inventory;
use crate::model::fabric::{LinkState, PortId};
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::layout::{Layout, Role};
use crate::model::port::Port;
use crate::wording::{count, printable};

pub const DEVICE_GONE: &str = "the device worked in an earlier check and is gone";

/// Attaches the finding to a port.
pub fn at_port(port: &PortId, finding: Finding) -> Finding {
    Finding { device: Some(printable(&port.device)), port: Some(port.number), ..finding }
}

/// Warns of each GPU that `rails.pairs` names for one of this node's ports, and that the node lacks.
pub fn missing_paired_gpus(hardware: &Hardware, rails: &Rails) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Nic { id, .. } in &hardware.ports {
        for address in rails.gpus_of(&id.device, id.number) {
            if !hardware.gpus.iter().any(|gpu| gpu.function.address == *address) {
                let message = format!("rails.pairs names the GPU {address}, which this node lacks");
                let finding = Finding::new(Code::TopologySetting, Severity::Warn, Owner::Site, message);
                findings.push(at_port(id, finding));
            }
        }
    }
    findings
}

/// Reports the rails that are down or missing. `ports` is the history's inventory, which also has the rails that are
/// gone or that look like unused ports.
pub fn down_or_missing_rails(
    hardware: &Hardware,
    layout: &Layout,
    rails: &Rails,
    mut ports: Vec<Port>,
) -> Vec<Finding> {
    inventory::apply_layout(&mut ports, hardware, layout, rails);
    let expects_every_rail = inventory::has_too_few_links(&ports, rails);
    let is_rail = |nic: &&Nic| ports.iter().any(|port| port.id == nic.id && port.role == Role::Rail);
    let present_rails: Vec<_> = hardware.ports.iter().filter(is_rail).collect();

    let mut findings = Vec::new();
    for rail in &present_rails {
        let is_expected = expects_every_rail || rails.expects(&rail.id.device, rail.id.number);
        findings.extend(inactive_link(rail, is_expected));
    }
    findings.extend(missing_ports(hardware, rails, &ports));
    findings.extend(too_few_rails(
        present_rails.len(),
        inventory::unused_ports_without_link(&ports),
        rails.at_least,
    ));

    let carries_data = |nic: &&Nic| {
        !nic.subnet_management_only
            && ports.iter().any(|port| port.id == nic.id && port.role != Role::NvlinkManagement)
    };
    let data_ports: Vec<_> = hardware.ports.iter().filter(carries_data).collect();
    if data_ports.is_empty() {
        if !findings.iter().any(|finding| finding.severity == Severity::Fail) {
            findings.push(Finding::unchecked(Code::NoRdmaDevice, "no RDMA port to check"));
        }
    } else if data_ports.iter().all(|port| port.state.is_inactive()) {
        let message = "no RDMA port has an active link";
        findings.push(Finding::new(Code::NoWorkingPort, Severity::Fail, Owner::Unknown, message));
    }
    findings
}

/// Holds the node to `rails.at_least`. If its ports without a link could make up the number, a switch may be at
/// fault, so the node is not blamed.
pub fn too_few_rails(rails: usize, ports_without_link: usize, min_rails: usize) -> Option<Finding> {
    if rails >= min_rails {
        return None;
    }
    let owner = if rails + ports_without_link < min_rails { Owner::Node } else { Owner::Unknown };
    let mut ports = count(rails, "RDMA port");
    if ports_without_link > 0 {
        ports += &format!(" besides {ports_without_link} without a link");
    }
    let message = format!("has {ports}, and the site expects {min_rails}");
    Some(Finding::new(Code::PortMissing, Severity::Fail, owner, message))
}

fn severity_and_owner(is_expected: bool) -> (Severity, Owner) {
    if is_expected { (Severity::Fail, Owner::Node) } else { (Severity::Warn, Owner::Unknown) }
}

fn missing_ports(hardware: &Hardware, rails: &Rails, inventory: &[Port]) -> Vec<Finding> {
    // The kernel hands a lost port's name to the next card, so any name of `rails.expect` may be the one that is absent.
    let is_present =
        |name: &PortPattern| hardware.ports.iter().any(|nic| name.matches(&nic.id.device, nic.id.number));
    let (severity, owner) = severity_and_owner(!rails.expect.iter().all(is_present));
    let missing = inventory.iter().filter(|port| port.state == LinkState::Missing && port.expected);
    missing
        .map(|port| at_port(&port.id, Finding::new(Code::PortMissing, severity, owner, DEVICE_GONE)))
        .collect()
}

fn inactive_link(rail: &Nic, is_expected: bool) -> Option<Finding> {
    let (severity, owner) = severity_and_owner(is_expected);
    let finding = match rail.state {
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
    Some(at_port(&rail.id, finding))
}
