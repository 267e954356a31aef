//! What a node's layout makes of the ports that its history and the site expect.

use fabric_check_contract::config::Rails;

use super::hardware::{Hardware, Nic};
use super::roles;
use crate::model::fabric::LinkState;
use crate::model::layout::{Layout, Role};
use crate::model::port::Port;

/// Gives each port of the history's inventory its state and role. Only a rail stays known: a storage
/// port that has once carried a check is no reason to refuse a job.
pub fn place(ports: &mut [Port], hardware: &Hardware, layout: &Layout, rails: &Rails) {
    excuse_misremembered(ports, hardware, layout, rails);
    let relinked = with_known_links(ports, hardware).map(|it| roles::assign(&it, rails));
    for port in ports.iter_mut() {
        let (device, number) = (&port.id.device, port.id.number);
        match hardware.ports.iter().zip(&layout.ports).enumerate().find(|(_, it)| it.0.id == port.id) {
            Some((index, (nic, placed))) => {
                let former = relinked.as_ref().filter(|_| port.expected && has_lost_link(nic));
                port.role = former.map_or(placed.role, |roles| roles[index].role());
                (port.state, port.model, port.capacity) = (nic.state, placed.model, placed.capacity);
            }
            None if rails.is_management(device, number) => port.role = Role::Management,
            None if rails.is_storage(device, number) => port.role = Role::Storage,
            None => {}
        }
        port.expected &= port.role == Role::Rail;
    }
    if is_short(ports, rails) {
        let inactive = ports.iter_mut().filter(|it| it.role == Role::Rail && it.state != LinkState::Active);
        inactive.for_each(|port| port.expected = true);
    }
}

/// A lost port that may never have been a rail still counts as one, unless the layout shows otherwise.
///
/// Each GPU is built with the same number of rails. If the rails beside the GPUs still divide evenly among them, the
/// node has lost either no rail or one for each GPU at least.
fn excuse_misremembered(ports: &mut [Port], hardware: &Hardware, layout: &Layout, rails: &Rails) {
    let is_lost =
        |port: &Port| port.expected && !hardware.ports.iter().any(|nic| nic.id == port.id && nic.live());
    let (lost, gpus) = (ports.iter().filter(|port| is_lost(port)).count(), &hardware.gpus);
    // Elsewhere, a storage port can look like a rail once a GPU has lost its own.
    let is_beside_a_gpu = |nic: &Nic| gpus.iter().any(|gpu| hardware.share_switch(gpu, nic));
    let placed = hardware.ports.iter().zip(&layout.ports);
    let left = placed.filter(|(nic, it)| it.role == Role::Rail && nic.live() && is_beside_a_gpu(nic)).count();
    if left > 0 && left.is_multiple_of(gpus.len()) && lost < gpus.len() {
        ports.iter_mut().filter(|port| is_lost(port)).for_each(|port| distrust_history(port, rails));
    }
}

/// Unless the history says that the port was a rail, it is then known only if the site expects it.
pub fn distrust_history(port: &mut Port, rails: &Rails) {
    port.expected &= !port.role_in_history_unknown || rails.expects(port.listed_name(), port.id.number);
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
    let is_missed = |nic: &Nic| has_lost_link(nic) && ports.iter().any(|it| it.expected && it.id == nic.id);
    let mut earlier = hardware.ports.iter().any(is_missed).then(|| hardware.clone())?;
    for nic in earlier.ports.iter_mut().filter(|nic| is_missed(nic)) {
        (nic.state, nic.rate) = (LinkState::Active, None);
    }
    Some(earlier)
}
