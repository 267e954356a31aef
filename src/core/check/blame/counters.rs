//! Ports that were up and open: what their events, counters and settings show.

use std::collections::BTreeSet;

use super::{ConfirmMethod, PortFinding, RailView, degradation as blemish};
use crate::inspect::commonest;
use crate::model::finding::{Code, FaultKind, Finding, Owner, Severity};
use crate::model::port_ref::PortRef;
use crate::wording::count;

/// Adds to what the transfers have shown. A link that went down explains more than a transfer that did
/// not finish; a port that has failed needs no lesser finding.
pub(super) fn amend(rail: &RailView<'_>, charges: &mut Vec<PortFinding>) {
    let failed = charges.iter().filter(|charge| charge.finding.severity == Severity::Fail);
    let failed: BTreeSet<_> = failed.map(|charge| charge.place.port_ref).collect();
    let seats = || rail.seats.iter().copied().filter(|seat| !failed.contains(seat));
    let flaps: Vec<_> = seats().filter_map(|seat| flapping(rail, seat)).collect();
    charges.retain(|old| flaps.binary_search_by_key(&old.place, |new| new.place).is_err());
    charges.extend(flaps);

    let charged: BTreeSet<_> = charges.iter().map(|charge| charge.place.port_ref).collect();
    let usual_mtu = commonest(rail.seats.iter().filter_map(|&seat| rail.evidence.port(seat).mtu));
    let sound = seats().filter(|&seat| rail.evidence.proven(seat) && !charged.contains(&seat));
    charges.extend(sound.filter_map(|seat| blemished(rail, seat, usual_mtu)));
}

fn flapping(rail: &RailView<'_>, seat: PortRef) -> Option<PortFinding> {
    let evidence = rail.evidence;
    let (drops, port) = (evidence.error_counters(seat).link_drops, evidence.port(seat));
    if drops == 0 || !port.usable() {
        return None;
    }
    let is_expected = port.expected || evidence.proven(seat) || rail.proven >= 2;
    let has_recovered = drops == 1 && evidence.proven(seat) && !evidence.left_down.contains(&seat);
    let severity = if is_expected && !has_recovered { Severity::Fail } else { Severity::Warn };
    let times = count(usize::try_from(drops).unwrap_or(usize::MAX), "time");
    let message = format!("the link went down during the test; {times}");
    let finding = Finding::new(Code::PortFlapping, severity, Owner::Node, message);
    Some(PortFinding { place: seat.host(), finding, ground: Some(ConfirmMethod::LinkState) })
}

fn blemished(rail: &RailView<'_>, seat: PortRef, usual_mtu: Option<u16>) -> Option<PortFinding> {
    let evidence = rail.evidence;
    // A partner that dies, or whose link drops, leaves gaps too.
    let is_explained = evidence.tests(seat).any(|test| test.outcome.is_err());
    let concerns = blemish::ALL.into_iter().filter(|&it| it != FaultKind::Loss || !is_explained);
    let shown =
        |it| Some((it, blemish::shown(it, &evidence.nodes, seat, evidence.error_counters(seat), usual_mtu)?));
    let (concern, message) = concerns.into_iter().find_map(shown)?;
    let (code, owner) = match concern {
        FaultKind::Errors => (Code::PortErrors, Owner::Node),
        FaultKind::Loss => (Code::RailLossy, Owner::Fabric),
        FaultKind::Mtu if rail.proven > 2 => (Code::MtuMismatch, Owner::Node),
        FaultKind::Mtu => (Code::MtuMismatch, Owner::Unknown),
        _ => (Code::SharedSubnet, Owner::Site),
    };
    let partners = evidence.tests(seat).map(|test| test.link.partner_of(seat));
    let partners: BTreeSet<_> = partners.filter(|&it| it.node != seat.node && evidence.proven(it)).collect();
    let ground = ConfirmMethod::Traffic(partners.into_iter().take(2).collect());
    let finding = Finding::new(code, Severity::Warn, owner, message);
    Some(PortFinding { place: seat.host(), finding, ground: Some(ground) })
}
