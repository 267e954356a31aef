//! Combines today's layout with the rails that the node's history remembers and that the site expects.

use fabric_check_contract::config::Rails;

use super::hardware::{Hardware, Nic};
use super::roles;
use crate::model::fabric::LinkState;
use crate::model::layout::{Layout, Role};
use crate::model::port::Port;

/// Gives each port of the history's inventory its state and role. Only a rail stays expected, since a storage port
/// that once passed a check is no reason to refuse a job.
pub fn apply_layout(ports: &mut [Port], hardware: &Hardware, layout: &Layout, rails: &Rails) {
    excuse_lost_non_rails(ports, hardware, layout, rails);
    // A rail that has lost its link may look like a port that was never cabled, so it gets the role it had with one.
    let former_roles = with_links_restored(ports, hardware).map(|restored| roles::assign(&restored, rails));
    for port in ports.iter_mut() {
        if let Some(index) = hardware.ports.iter().position(|nic| nic.id == port.id)
            && let Some(placed) = layout.ports.get(index)
        {
            let nic = &hardware.ports[index];
            port.role = match &former_roles {
                Some(reasons) if port.expected && has_lost_link(nic) => reasons[index].role(),
                _ => placed.role,
            };
            port.state = nic.state;
            port.model = placed.model;
            port.capacity = placed.capacity;
        } else if rails.is_management(&port.id.device, port.id.number) {
            port.role = Role::Management;
        } else if rails.is_storage(&port.id.device, port.id.number) {
            port.role = Role::Storage;
        }
        port.expected &= port.role == Role::Rail;
    }
    if has_too_few_links(ports, rails) {
        for port in ports.iter_mut().filter(|port| port.role == Role::Rail) {
            port.expected |= port.state != LinkState::Active;
        }
    }
}

/// A lost port whose role the history does not record counts as a rail, unless the layout shows that it was none.
///
/// Each GPU is built with the same number of rails. If the rails beside the GPUs still divide evenly among them, the
/// node has lost either no rail or at least one for each GPU.
fn excuse_lost_non_rails(ports: &mut [Port], hardware: &Hardware, layout: &Layout, rails: &Rails) {
    let is_lost =
        |port: &Port| port.expected && !hardware.ports.iter().any(|nic| nic.id == port.id && nic.has_link());
    let lost = ports.iter().filter(|port| is_lost(port)).count();
    let gpus = hardware.gpus.len();
    // Away from the GPUs' switches, a storage port can look like a rail once a GPU has lost its own.
    let placed_ports = hardware.ports.iter().zip(&layout.ports);
    let rails_left = placed_ports
        .filter(|(nic, placed)| {
            placed.role == Role::Rail && nic.has_link() && hardware.shares_switch_with_a_gpu(nic)
        })
        .count();
    if rails_left > 0 && rails_left.is_multiple_of(gpus) && lost < gpus {
        for port in ports.iter_mut().filter(|port| is_lost(port)) {
            expect_only_if_known_rail(port, rails);
        }
    }
}

/// The port stays expected only if the history says that it was a rail, or if `rails.expect` lists it.
pub fn expect_only_if_known_rail(port: &mut Port, rails: &Rails) {
    port.expected &= !port.role_in_history_unknown || rails.expects(port.listed_name(), port.id.number);
}

/// Whether fewer rails have a link than `rails.at_least`. The site then expects every rail that has none.
pub fn has_too_few_links(ports: &[Port], rails: &Rails) -> bool {
    let may_work = |port: &&Port| matches!(port.state, LinkState::Active | LinkState::Unknown);
    ports.iter().filter(|port| port.role == Role::Rail).filter(may_work).count() < rails.at_least
}

/// Counts the ports without a link that are not taken for rails. Any of them could still be a rail that has failed.
pub fn unused_ports_without_link(ports: &[Port]) -> usize {
    ports.iter().filter(|port| port.role == Role::Unused && port.state == LinkState::Down).count()
}

/// A virtual function goes down by design when its user leaves.
fn has_lost_link(nic: &Nic) -> bool {
    !nic.has_link() && !nic.is_virtual()
}

/// Returns the node as it was when its expected ports had their links, or `None` if they still have them.
fn with_links_restored(ports: &[Port], hardware: &Hardware) -> Option<Hardware> {
    let is_lost =
        |nic: &Nic| has_lost_link(nic) && ports.iter().any(|port| port.expected && port.id == nic.id);
    let mut restored = hardware.ports.iter().any(is_lost).then(|| hardware.clone())?;
    for nic in restored.ports.iter_mut().filter(|nic| is_lost(nic)) {
        nic.state = LinkState::Active;
        nic.rate = None;
    }
    Some(restored)
}
