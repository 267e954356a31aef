//! Whether two witnesses show that a port's fault is its own, and not the fabric's.

use super::retest::Retest;
use crate::model::drain::DrainBlocker;
use crate::model::fabric::Network;
use crate::model::layout::Role;
use crate::model::link::Link;
use crate::model::port::Port;
use crate::model::port_ref::{PortMemory, PortRef};

/// There is no blocker if the witnesses reach each other on the suspect's rail and subnet, one of them is on
/// its leaf switch, and the job's user disturbed none of the three nodes.
pub(super) fn blocker(
    retest: &Retest,
    suspect: PortRef,
    witnesses: &[PortRef],
    witness_link: Option<Link<PortMemory>>,
) -> Option<DrainBlocker> {
    let port = suspect.of(&retest.nodes);
    if port.role != Role::Rail {
        return Some(DrainBlocker::NotARail);
    }
    let Some(witness_link) = witness_link else { return Some(DrainBlocker::TooFewWitnesses) };
    let leaf = &retest.nodes[suspect.node].leaf;
    if retest.outcome(witness_link).is_err() {
        Some(DrainBlocker::WitnessesFail)
    } else if port.network.is_none()
        || witnesses.iter().any(|witness| witness.of(&retest.nodes).network != port.network)
    {
        Some(DrainBlocker::WitnessOnOtherSubnet)
    } else if !are_on_one_rail(retest, suspect, witnesses) {
        Some(DrainBlocker::WitnessOnOtherRail)
    } else if witnesses.iter().all(|witness| retest.nodes[witness.node].leaf != *leaf) {
        Some(DrainBlocker::NoWitnessOnLeaf)
    } else if port.network.is_some_and(Network::is_default_subnet)
        && leaf.is_none()
        && !retest.policy.one_fabric
    {
        Some(DrainBlocker::WitnessOnOtherFabric)
    } else {
        retest.disturbance_at([suspect].iter().chain(witnesses).copied())
    }
}

/// Separate rails often reuse one subnet. Ports on one subnet are therefore on one rail only if they are in
/// the same slot of their nodes, or if none of the nodes has a second port on that subnet.
fn are_on_one_rail(retest: &Retest, suspect: PortRef, witnesses: &[PortRef]) -> bool {
    let witness_ports = || witnesses.iter().map(|witness| witness.of(&retest.nodes));
    let slot = suspect.of(&retest.nodes).slot();
    let in_same_slot = witness_ports().all(|port| port.slot() == slot);
    let are_alone = [suspect].iter().chain(witnesses).all(|&port| is_alone_on_its_subnet(retest, port));
    witness_ports().all(|port| port.role == Role::Rail) && (in_same_slot || are_alone)
}

/// A port that has a problem may not show its subnet, so it counts as being on this one.
fn is_alone_on_its_subnet(retest: &Retest, port_ref: PortRef) -> bool {
    let network = port_ref.of(&retest.nodes).network;
    let could_share = |port: &&Port| port.network == network || port.problem.is_some();
    retest.nodes[port_ref.node].ports.iter().filter(could_share).count() == 1
}
