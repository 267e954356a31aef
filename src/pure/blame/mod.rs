//! From evidence to findings: what is wrong, whose fault it is, and what the wardens should confirm.

mod gpu;
#[cfg(test)]
mod gpu_tests;
mod ports;
mod speed;
#[cfg(test)]
mod tests;
mod traffic;
mod wiring;

use std::collections::BTreeSet;

use super::evidence::Evidence;
use super::finding::{Code, Finding, Owner, Severity};
use super::port::{LinkState, Place, Seat};
use super::schedule::next_round;
use super::text::printable;

/// A failure for wardens to look at. They trust none of it, and act on what they see themselves.
#[derive(Clone, Debug, PartialEq)]
pub struct Referral {
    pub rail: usize,
    pub subject: Place,
    pub ground: Ground,
    pub may_drain: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ground {
    /// The node can see it alone.
    Link,
    /// It takes traffic with these partners; with none, by loopback.
    Traffic(Vec<Seat>),
    /// It takes traffic with this partner's host memory. GPUDirect works for the witnesses.
    Gpu { partner: Seat, witnesses: Vec<Place> },
}

#[derive(Debug, Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    pub referrals: Vec<Referral>,
}

/// A finding about one port, or about one GPU on it.
struct Charge {
    place: Place,
    finding: Finding,
    ground: Option<Ground>,
}

/// What the rules need to know about one rail.
struct RailView<'a> {
    evidence: &'a Evidence,
    seats: &'a [Seat],
    proven: usize,
    /// The schedule has run to its end, so every failure has had its retry.
    settled: bool,
}

impl RailView<'_> {
    fn node_has_a_proven_port(&self, seat: Seat) -> bool {
        self.evidence.seats_of(seat.node).any(|other| self.evidence.proven(other))
    }
}

/// Can be called after any round. `max_drains` is the step's cap.
pub fn judge(evidence: &Evidence, max_drains: usize) -> Judgement {
    let settled = next_round(evidence).is_empty();
    let (mut charges, mut judgement) = (Vec::new(), Judgement::default());
    for (rail, seats) in evidence.rails.iter().enumerate() {
        let proven = seats.iter().filter(|&&seat| evidence.proven(seat)).count();
        let view = RailView { evidence, seats, proven, settled };
        judgement
            .findings
            .extend(ports::absentees(&view).into_iter().map(|it| Finding { rail: Some(rail), ..it }));
        let mut of_rail = ports::charges(&view);
        of_rail.extend(traffic::charges(&view));
        traffic::insist_on_wrong_bytes(&view, &mut of_rail);
        let mut of_gpus = gpu::charges(&view);
        for charges in [&mut of_rail, &mut of_gpus] {
            let accused = accused_nodes(charges.iter());
            if accused > 1 && accused * 2 > seats.len() {
                charges.iter_mut().for_each(take_as_shared);
            }
        }
        charges.extend(of_rail.into_iter().chain(of_gpus).map(|charge| (rail, charge)));
    }
    if accused_nodes(charges.iter().map(|entry| &entry.1)) > max_drains.max(1) {
        charges.iter_mut().for_each(|(_, charge)| take_as_shared(charge));
    }

    let mut explained = BTreeSet::new();
    for (rail, Charge { place, finding, ground }) in charges {
        if finding.severity == Severity::Fail || finding.code.inconclusive() {
            explained.insert(place.seat.node);
        }
        let may_drain = finding.owner == Owner::Node && max_drains > 0;
        judgement.referrals.extend(ground.map(|ground| Referral { rail, subject: place, ground, may_drain }));
        judgement.findings.push(about(evidence, rail, place, finding));
    }
    let unexplained = (0..evidence.nodes.len()).filter(|node| !explained.contains(node));
    judgement.findings.extend(unexplained.filter_map(|node| nothing_proven(evidence, node)));
    judgement.findings.extend(evidence.notes.iter().cloned());
    judgement.findings.extend(gpu::unseen(evidence));
    judgement.findings.extend(wiring::findings(evidence));
    judgement.findings.extend(speed::findings(evidence));
    judgement
}

fn about(evidence: &Evidence, rail: usize, place: Place, finding: Finding) -> Finding {
    let id = &evidence.port(place.seat).id;
    Finding {
        rail: Some(rail),
        device: Some(printable(&id.device)),
        port: Some(id.number),
        gpu: place.lane(&evidence.nodes).map(|lane| printable(&lane.gpu)),
        ..finding.on(evidence.name(place.seat))
    }
}

fn accused_nodes<'a>(charges: impl Iterator<Item = &'a Charge>) -> usize {
    let accused = charges.filter(|charge| charge.finding.owner == Owner::Node);
    accused.map(|charge| charge.place.seat.node).collect::<BTreeSet<_>>().len()
}

/// Many nodes do not break at once; a switch does, or what the site has installed on all of them.
fn take_as_shared(charge: &mut Charge) {
    if charge.finding.owner == Owner::Node {
        let (owner, shared) = if charge.place.is_host() {
            (Owner::Fabric, "switch")
        } else {
            (Owner::Site, "drivers and firmware settings")
        };
        charge.finding.owner = owner;
        charge.finding.remedy =
            format!("several nodes fail at once: have the {shared} that they share checked");
    }
}

/// A node with no proven port has not passed, whatever else is or is not said about it.
fn nothing_proven(evidence: &Evidence, node: usize) -> Option<Finding> {
    let facts = &evidence.nodes[node];
    let finding = if evidence.seats_of(node).any(|seat| evidence.proven(seat)) {
        return None;
    } else if facts.ports.is_empty() {
        Finding::unchecked(Code::NoRdmaDevice, "no RDMA port to check")
    } else if facts.ports.iter().all(|port| matches!(port.state, LinkState::Down | LinkState::Waiting)) {
        Finding::new(Code::NoWorkingPort, Severity::Fail, Owner::Unknown, "no RDMA port has an active link")
    } else {
        Finding::unchecked(Code::NotChecked, "no RDMA port could be tested")
    };
    Some(finding.on(&facts.name))
}
