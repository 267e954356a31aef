//! What a node's layout makes of the ports that its history and the site expect.

use super::hardware::{Hardware, Nic};
use super::{Layout, Role, roles};
use crate::pure::node::port::{LinkState, Port};
use crate::settings::config::Rails;

/// Gives each port of the history's inventory its state and role. Only a rail stays known: a storage
/// port that has once carried a check is no reason to refuse a job.
pub fn place(ports: &mut [Port], hardware: &Hardware, layout: &Layout, rails: &Rails) {
    if has_rails_for_all_gpus(hardware, layout) {
        for port in ports.iter_mut().filter(|port| port.may_be_misremembered) {
            port.known = rails.expects(&port.id.device, port.id.number)
                || hardware.ports.iter().any(|nic| nic.id == port.id && nic.live());
        }
    }
    let relinked = with_known_links(ports, hardware).map(|it| roles::assign(&it, rails));
    for port in ports.iter_mut() {
        let (device, number) = (&port.id.device, port.id.number);
        match hardware.ports.iter().zip(&layout.ports).enumerate().find(|(_, it)| it.0.id == port.id) {
            Some((index, (nic, placed))) => {
                let former = relinked.as_ref().filter(|_| port.known && has_lost_link(nic));
                port.role = former.map_or(placed.role, |roles| roles[index].role());
                (port.state, port.model, port.capacity) = (nic.state, placed.model, placed.capacity);
            }
            None if rails.is_management(device, number) => port.role = Role::Management,
            None if rails.is_storage(device, number) => port.role = Role::Storage,
            None => {}
        }
        port.known &= port.role == Role::Rail;
    }
    if is_short(ports, rails) {
        let inactive = ports.iter_mut().filter(|it| it.role == Role::Rail && it.state != LinkState::Active);
        inactive.for_each(|port| port.known = true);
    }
}

/// The linked rails on the GPUs' PCIe switches divide evenly among the GPUs, so the node seems to lack none. Ports
/// elsewhere do not count, since a storage port can look like a rail once a GPU has lost its own.
fn has_rails_for_all_gpus(hardware: &Hardware, layout: &Layout) -> bool {
    let ports = hardware.ports.iter().zip(&layout.ports);
    let linked = ports.filter(|(nic, placed)| nic.live() && placed.role == Role::Rail);
    let beside =
        linked.filter(|(nic, _)| hardware.gpus.iter().any(|gpu| hardware.share_switch(gpu, nic))).count();
    beside > 0 && beside.is_multiple_of(hardware.gpus.len())
}

/// Fewer rails have a link than `rails.at_least`, so the site expects all those that have none.
pub fn is_short(ports: &[Port], rails: &Rails) -> bool {
    let may_work = |it: &&Port| matches!(it.state, LinkState::Active | LinkState::Unknown);
    ports.iter().filter(|port| port.role == Role::Rail).filter(may_work).count() < rails.at_least
}

/// The ports without a link that are not taken for rails. One of them could still be a rail that has failed.
pub fn unlinked(ports: &[Port]) -> usize {
    ports.iter().filter(|it| it.role == Role::Unused && it.state == LinkState::Down).count()
}

/// A virtual function goes down by design when its user leaves.
fn has_lost_link(nic: &Nic) -> bool {
    !nic.live() && !nic.is_virtual()
}

/// The node as it was when its known ports had their links; `None` if they still have.
fn with_known_links(ports: &[Port], hardware: &Hardware) -> Option<Hardware> {
    let is_missed = |nic: &Nic| has_lost_link(nic) && ports.iter().any(|it| it.known && it.id == nic.id);
    let mut earlier = hardware.ports.iter().any(is_missed).then(|| hardware.clone())?;
    for nic in earlier.ports.iter_mut().filter(|nic| is_missed(nic)) {
        (nic.state, nic.rate) = (LinkState::Active, None);
    }
    Some(earlier)
}
