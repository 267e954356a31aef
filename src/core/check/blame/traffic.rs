//! Ports that were up and open: what their transfers show.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{ConfirmMethod, PortFinding, RailView, has_proven_a_rail};
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::link::Link;
use crate::model::outcome::{Fault, TestError};
use crate::model::port_ref::PortRef;
use crate::wording::{count, host_list};

pub(super) fn charges(rail: &RailView<'_>) -> Vec<PortFinding> {
    let usable: Vec<_> =
        rail.seats.iter().copied().filter(|&seat| rail.evidence.port(seat).usable()).collect();
    let is_needed = usable.iter().any(|&seat| rail.evidence.port(seat).is_needed());
    let split = is_split(rail);
    let charge = |&seat: &PortRef| {
        let (finding, partners) = match worst_fault(rail, seat) {
            None if rail.evidence.proven(seat) => return None,
            None => (untested(rail, seat)?, None),
            Some(_) if !rail.settled => (
                Finding::unchecked(Code::NotChecked, "a transfer failed, and its retry did not finish"),
                None,
            ),
            Some(_) if rail.evidence.proven(seat) => failed_with_some(rail, seat)?,
            Some(fault) if rail.proven > 0 => failed_with_all(rail, seat, fault, split),
            Some(fault) => nothing_passes(rail, seat, fault, is_needed),
        };
        Some(PortFinding { place: seat.host(), finding, ground: partners.map(ConfirmMethod::Traffic) })
    };
    usable.iter().filter_map(charge).collect()
}

/// A NIC retransmits what is lost, but nothing repairs a wrong byte, so once is enough. Where the
/// other rules have failed neither end of such a transfer, both fail.
pub(super) fn insist_on_wrong_bytes(rail: &RailView<'_>, charges: &mut Vec<PortFinding>) {
    let failed = charges.iter().filter(|charge| charge.finding.severity == Severity::Fail);
    let failed: BTreeSet<_> = failed.map(|charge| charge.place.port_ref).collect();
    let charge = |&seat: &PortRef| {
        let unanswered = |&(partner, fault): &_| fault == Fault::Corrupt && !failed.contains(&partner);
        let (partner, fault) = rail.evidence.failures(seat).find(unanswered)?;
        let message = format!("{} with {}", fault.describe(), rail.evidence.name(partner));
        let finding = Finding::new(Code::PayloadCorrupt, Severity::Fail, Owner::Unknown, message);
        let partners = if partner == seat { Vec::new() } else { vec![partner] };
        Some(PortFinding { place: seat.host(), finding, ground: Some(ConfirmMethod::Traffic(partners)) })
    };
    let added: Vec<_> = rail.seats.iter().filter(|seat| !failed.contains(seat)).filter_map(charge).collect();
    charges.retain(|old| added.binary_search_by_key(&old.place, |new| new.place).is_err());
    charges.extend(added);
}

/// A finding, with the partners against which wardens should repeat the test.
type Blame = (Finding, Option<Vec<PortRef>>);

fn worst_fault(rail: &RailView<'_>, seat: PortRef) -> Option<Fault> {
    rail.evidence.failures(seat).map(|failure| failure.1).min()
}

/// Two ports that work do not reach each other. Then a port that fails with two more may just be
/// in another part of the fabric.
fn is_split(rail: &RailView<'_>) -> bool {
    let evidence = rail.evidence;
    let apart = |seat, other| evidence.tests_between(seat, other).all(|test| test.outcome.is_err());
    let mut proven = rail.seats.iter().copied().filter(|&seat| evidence.proven(seat));
    proven.any(|seat| evidence.witnesses(seat).into_iter().any(|other| apart(seat, other)))
}

fn code(fault: Fault) -> Code {
    match fault {
        Fault::Corrupt => Code::PayloadCorrupt,
        Fault::NoAnswer | Fault::NoRoute | Fault::Rejected(_) | Fault::Errored(_) => Code::RailUnreachable,
        Fault::NoPartition => Code::NoSharedPartition,
        Fault::LargeLost => Code::PathMtu,
        Fault::UnderLoad => Code::RailLossy,
    }
}

fn names(rail: &RailView<'_>, seats: &[PortRef]) -> String {
    host_list(seats.iter().map(|&seat| rail.evidence.name(seat)))
}

fn untested(rail: &RailView<'_>, seat: PortRef) -> Option<Finding> {
    let evidence = rail.evidence;
    let why = evidence.tests(seat).filter_map(|test| match &test.outcome {
        Err(TestError::Untested(why)) => Some(why),
        _ => None,
    });
    if let Some(why) = why.last() {
        return Some(Finding::unchecked(Code::NotChecked, format!("the test did not finish: {why}")));
    }
    // A like node's port that is down, or any in trouble, has a finding of its own that says more.
    let is_named = |other: &PortRef| {
        let port = evidence.port(*other);
        port.is_needed() || port.problem.is_some() || rail.build(other.node) == rail.build(seat.node)
    };
    let message = "not tested: no other node of the step has an active port on this rail";
    (!rail.seats.iter().filter(|&&other| other != seat).any(is_named))
        .then(|| Finding::new(Code::PortUnproven, Severity::Warn, Owner::Unknown, message))
}

/// The port works with someone. A partner that works with nobody takes the blame for their failure.
fn failed_with_some(rail: &RailView<'_>, seat: PortRef) -> Option<Blame> {
    let evidence = rail.evidence;
    let partners: Vec<_> = evidence.witnesses(seat).into_iter().collect();
    let what = evidence.failures(seat).find(|failure| partners.contains(&failure.0))?.1.describe();
    let links =
        partners.iter().flat_map(|&other| [Link { from: seat, to: other }, Link { from: other, to: seat }]);
    let worst = links
        .map(|link| (evidence.failures_since_pass(link), link.partner_of(seat)))
        .min_by_key(|it| Reverse(it.0));
    Some(match worst {
        Some((2.., partner)) => {
            let message =
                format!("{what}, between ports that work otherwise; fails with {}", evidence.name(partner));
            (Finding::new(Code::PairUnreachable, Severity::Fail, Owner::Fabric, message), Some(vec![partner]))
        }
        Some((1, partner)) => {
            let message =
                format!("a transfer with {} failed, and could not be repeated", evidence.name(partner));
            (Finding::unchecked(Code::NotChecked, message), None)
        }
        _ => {
            let message = format!("failed with {} once, and then passed: {what}", names(rail, &partners));
            (Finding::new(Code::RailUnstable, Severity::Warn, Owner::Unknown, message), None)
        }
    })
}

fn failed_with_all(rail: &RailView<'_>, seat: PortRef, fault: Fault, split: bool) -> Blame {
    let evidence = rail.evidence;
    let mut witnesses: Vec<_> = evidence.witnesses(seat).into_iter().collect();
    if witnesses.is_empty() || evidence.failures(seat).count() < 2 {
        let message = "a transfer failed, and could not be repeated with a working partner";
        return (Finding::unchecked(Code::NotChecked, message), None);
    }
    // A port that dies under load fails that way first, and as a dead one from then on.
    let points_at_node = |witness| {
        evidence.failures(seat).filter(|it| it.0 == witness).last().is_some_and(|it| it.1.points_at_node())
    };
    witnesses.sort_by_key(|&witness| (evidence.distance(seat, witness), !points_at_node(witness)));
    witnesses.truncate(2);
    let distances: Vec<_> = witnesses.iter().map(|&witness| evidence.distance(seat, witness)).collect();
    let (owner, caveat) = if witnesses.len() < 2 {
        (Owner::Unknown, "")
    } else if distances.iter().any(|distance| distance.0) {
        (Owner::Fabric, " on another subnet")
    } else if distances.iter().all(|distance| distance.1) {
        (Owner::Fabric, " on other leaf switches")
    } else if split {
        (Owner::Fabric, " in one part of a split fabric")
    } else if witnesses.iter().copied().all(points_at_node) {
        (Owner::Node, "")
    } else {
        (Owner::Fabric, "")
    };
    let message =
        format!("{}; tried with {}{caveat}, where the rail works", fault.describe(), names(rail, &witnesses));
    (Finding::new(code(fault), Severity::Fail, owner, message), Some(witnesses))
}

/// No transfer passed anywhere on this rail, so nothing tells one port from another.
fn nothing_passes(rail: &RailView<'_>, seat: PortRef, fault: Fault, is_needed: bool) -> Blame {
    let (what, ports) = (fault.describe(), rail.usable);
    if !is_needed && has_proven_a_rail(rail.evidence, seat.node) {
        let message = format!("reaches nobody, and is not known to be a rail: {what}");
        return (Finding::new(Code::PortUnproven, Severity::Warn, Owner::Unknown, message), None);
    }
    let (owner, scope) = match ports {
        1 => (Owner::Unknown, "even by loopback".into()),
        2 => (Owner::Unknown, "and no third node can show which end is at fault".into()),
        _ => (Owner::Fabric, format!("on all {}", count(ports, "node"))),
    };
    let partner = rail.evidence.failures(seat).map(|failure| failure.0).find(|&partner| partner != seat);
    let finding = Finding::new(code(fault), Severity::Fail, owner, format!("{what}, {scope}"));
    (finding, Some(partner.into_iter().collect()))
}
