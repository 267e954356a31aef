//! Whether two witnesses show that a port's fault is its own, and not the fabric's.

use super::retest::Retest;
use crate::check::subnets;
use crate::model::drain::DrainBlocker;
use crate::model::fabric::Network;
use crate::model::layout::Role;
use crate::model::link::Link;
use crate::model::outcome::fault_of;
use crate::model::port::Port;
use crate::model::port_ref::{PortMemory, PortRef};

/// There is no blocker if the witnesses reach each other, one of them shares the suspect's leaf switch and block, no
/// other node fails on its recorded switch, and [`doubt`] has nothing against them.
pub(super) fn blocker(
    retest: &Retest,
    suspect: PortRef,
    witnesses: &[PortRef],
    witness_link: Option<Link<PortMemory>>,
) -> Option<DrainBlocker> {
    let location = &retest.nodes[suspect.node].location;
    if suspect.of(&retest.nodes).role != Role::Rail {
        return Some(DrainBlocker::NotARail);
    }
    let Some(witness_link) = witness_link else { return Some(DrainBlocker::TooFewWitnesses) };
    if retest.outcome(witness_link).is_err() {
        return Some(DrainBlocker::WitnessesFail);
    }
    let has_neighbour = witnesses.iter().any(|witness| retest.nodes[witness.node].location == *location)
        && witnesses.iter().any(|witness| may_share_switch(retest, suspect, *witness));
    doubt(retest, suspect, witnesses)
        .or(fails_elsewhere_on_switch(retest, suspect).then_some(DrainBlocker::SharedSwitch))
        .or((!has_neighbour).then_some(DrainBlocker::NoWitnessOnLeaf))
}

/// A port with no record counts as on any switch.
fn may_share_switch(retest: &Retest, one: PortRef, other: PortRef) -> bool {
    retest.switches.get(&one).zip(retest.switches.get(&other)).is_none_or(|(one, other)| one == other)
}

/// Whether another node's port on the suspect's recorded switch has failed every transfer of the retest.
fn fails_elsewhere_on_switch(retest: &Retest, suspect: PortRef) -> bool {
    let has_failed = |port: PortRef| {
        let mut tests = retest.outcomes.iter().filter(|(link, _)| link.touches(port.host())).peekable();
        tests.peek().is_some() && tests.all(|(_, outcome)| fault_of(outcome).is_some())
    };
    let own = retest.switches.get(&suspect);
    retest
        .switches
        .iter()
        .any(|(&port, switch)| port.node != suspect.node && Some(switch) == own && has_failed(port))
}

/// Gives a reason why these ports could fail with each other although all of them and their switches are sound.
pub(super) fn doubt(retest: &Retest, suspect: PortRef, witnesses: &[PortRef]) -> Option<DrainBlocker> {
    let port = suspect.of(&retest.nodes);
    let all = || [suspect].into_iter().chain(witnesses.iter().copied());
    let is_routed = subnets::each_has_its_own(&retest.nodes, all());
    let is_one_subnet =
        port.network.is_some() && all().all(|other| other.of(&retest.nodes).network == port.network);
    let may_be_two_fabrics = is_routed || port.network.is_some_and(Network::is_default_subnet);
    if !is_one_subnet && !is_routed {
        Some(DrainBlocker::WitnessOnOtherSubnet)
    } else if !are_on_one_rail(retest, suspect, witnesses, is_routed) {
        Some(DrainBlocker::WitnessOnOtherRail)
    } else if may_be_two_fabrics && !are_on_one_fabric(retest, suspect, witnesses) {
        Some(DrainBlocker::WitnessOnOtherFabric)
    } else if all().any(|port| subnets::has_arp_flux(&retest.nodes, port)) {
        Some(DrainBlocker::ArpFlux)
    } else if port.transport.is_on_sockets() {
        Some(DrainBlocker::RetestOverSockets)
    } else {
        retest.disturbance_at(all())
    }
}

/// Where Slurm knows the switches, the rule about leaf switches answers this.
fn are_on_one_fabric(retest: &Retest, suspect: PortRef, witnesses: &[PortRef]) -> bool {
    let has_path_record = |&witness: &PortRef| {
        let link = Link { from: witness, to: suspect };
        [link, link.reversed()].iter().any(|link| retest.path_records.contains(link))
    };
    retest.nodes[suspect.node].location.has_switch()
        || retest.policy.one_fabric
        || has_other_working_rail(retest, suspect, witnesses)
        || witnesses.iter().any(has_path_record)
}

/// Whether another rail of the suspect's node has passed with one of the witnesses' nodes.
pub(super) fn has_other_working_rail(retest: &Retest, suspect: PortRef, witnesses: &[PortRef]) -> bool {
    retest.outcomes.iter().any(|(link, outcome)| {
        let Link { from, to } = link.port_refs();
        outcome.is_ok()
            && from.node == suspect.node
            && from != suspect
            && witnesses.iter().any(|witness| witness.node == to.node)
            && [from, to].iter().all(|port| port.of(&retest.nodes).role == Role::Rail)
    })
}

/// Separate rails often reuse one subnet. Ports on one subnet are therefore on one rail only if they are in
/// the same slot of their nodes, or if none of the nodes has a second port on that subnet. Routed ports
/// have only their slots to go by.
fn are_on_one_rail(retest: &Retest, suspect: PortRef, witnesses: &[PortRef], is_routed: bool) -> bool {
    let witness_ports = || witnesses.iter().map(|witness| witness.of(&retest.nodes));
    let slot = suspect.of(&retest.nodes).slot();
    let in_same_slot = witness_ports().all(|port| port.slot() == slot);
    let are_alone = [suspect].iter().chain(witnesses).all(|&port| is_alone_on_its_subnet(retest, port));
    witness_ports().all(|port| port.role == Role::Rail) && (in_same_slot || (are_alone && !is_routed))
}

/// A port that has a problem may not show its subnet, so it counts as being on this one.
fn is_alone_on_its_subnet(retest: &Retest, port_ref: PortRef) -> bool {
    let network = port_ref.of(&retest.nodes).network;
    let could_share = |port: &&Port| port.network == network || port.problem.is_some();
    retest.nodes[port_ref.node].ports.iter().filter(could_share).count() == 1
}
