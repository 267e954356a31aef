//! Many nodes do not break at once; a switch does, or what the site has installed on all of them.

use std::collections::{BTreeMap, BTreeSet};

use super::{ConfirmMethod, PortFinding, RailView};
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Owner, Severity};
use crate::model::port_ref::PortRef;

/// `members` is how many nodes have, or should have, a port on the rail.
pub(super) fn within_rail(members: usize, charges: &mut [PortFinding]) {
    let accused = accused_nodes(charges.iter());
    if accused > 1 && accused * 2 > members {
        charges.iter_mut().for_each(take_as_shared);
    }
}

/// Several ports fail under one leaf switch, and none there works.
pub(super) fn within_leaf(rail: &RailView<'_>, charges: &mut [PortFinding]) {
    let evidence = rail.evidence;
    let leaf = |node: usize| evidence.nodes[node].leaf.as_deref();
    let mut failed: BTreeMap<&str, usize> = BTreeMap::new();
    for charge in charges.iter().filter(|it| it.finding.severity == Severity::Fail && !is_inside_node(it)) {
        leaf(charge.place.port_ref.node).into_iter().for_each(|leaf| *failed.entry(leaf).or_default() += 1);
    }
    failed.retain(|_, ports| *ports > 1);
    for seat in
        rail.seats.iter().filter(|&&seat| !failed.is_empty() && evidence.proven(seat)).collect::<Vec<_>>()
    {
        leaf(seat.node).and_then(|leaf| failed.remove(leaf));
    }
    let is_under_it =
        |it: &&mut PortFinding| leaf(it.place.port_ref.node).is_some_and(|leaf| failed.contains_key(leaf));
    charges.iter_mut().filter(|it| !is_inside_node(it)).filter(is_under_it).for_each(take_as_shared);
}

/// The same two rules for ports without a link, by their slots. Such a port shows no subnet, so its rail is a guess.
pub(super) fn within_slot(evidence: &Evidence, charges: &mut [(usize, PortFinding)]) {
    let is_down =
        |it: &PortFinding| (it.finding.code, it.finding.severity) == (Code::PortDown, Severity::Fail);
    // The whole step, and the node's leaf switch if it is known.
    let scopes = |seat: PortRef| {
        let leaf = evidence.nodes[seat.node].leaf.as_deref();
        [None].into_iter().chain(leaf.map(Some)).map(move |leaf| (evidence.port(seat).slot(), leaf))
    };
    let mut counts: BTreeMap<_, (usize, usize)> = BTreeMap::new();
    for scope in charges.iter().filter(|it| is_down(&it.1)).flat_map(|it| scopes(it.1.place.port_ref)) {
        counts.entry(scope).or_default().0 += 1;
    }
    if counts.values().all(|&(down, _)| down < 2) {
        return;
    }
    for scope in (0..evidence.nodes.len()).flat_map(|node| evidence.ports_of(node)).flat_map(scopes) {
        counts.entry(scope).and_modify(|count| count.1 += 1);
    }
    let is_shared = |scope: (_, Option<_>)| {
        let (down, all) = counts[&scope];
        down > 1 && if scope.1.is_some() { down == all } else { down * 2 > all }
    };
    let charges = charges.iter_mut().map(|entry| &mut entry.1);
    charges.filter(|it| is_down(it) && scopes(it.place.port_ref).any(is_shared)).for_each(take_as_shared);
}

pub(super) fn past_cap(charges: &mut [(usize, PortFinding)], max_drains: usize) {
    if accused_nodes(charges.iter().map(|entry| &entry.1)) > max_drains.max(1) {
        charges.iter_mut().for_each(|(_, charge)| take_as_shared(charge));
    }
}

fn is_accusation(charge: &PortFinding) -> bool {
    charge.finding.owner == Owner::Node && charge.finding.severity == Severity::Fail
}

/// No switch could cause it.
fn is_inside_node(charge: &PortFinding) -> bool {
    !charge.place.is_host()
        || charge.ground == Some(ConfirmMethod::RailCount)
        || matches!(charge.finding.code, Code::DeviceUnusable | Code::PortMissing)
}

/// With those that failed in the same way and only lacked a second witness.
fn accused_nodes<'a>(charges: impl Iterator<Item = &'a PortFinding>) -> usize {
    let lacks_witness =
        |it: &PortFinding| (it.finding.code, it.finding.owner) == (Code::RailUnreachable, Owner::Unknown);
    charges
        .filter(|it| is_accusation(it) || lacks_witness(it))
        .map(|it| it.place.port_ref.node)
        .collect::<BTreeSet<_>>()
        .len()
}

fn take_as_shared(charge: &mut PortFinding) {
    if is_accusation(charge) {
        let (owner, shared) = if is_inside_node(charge) {
            (Owner::Site, "drivers and settings")
        } else {
            (Owner::Fabric, "switch")
        };
        charge.finding.owner = owner;
        charge.finding.remedy =
            format!("several nodes fail at once: have the {shared} that they share checked");
    }
}
