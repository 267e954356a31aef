//! From evidence to findings: what is wrong, whose fault it is, and what the wardens should confirm.

mod ports;
#[cfg(test)]
mod tests;
mod traffic;

use std::collections::BTreeSet;

use super::evidence::Evidence;
use super::finding::{Code, Finding, Owner, Severity};
use super::port::{LinkState, Seat};
use super::schedule::next_round;
use super::text::printable;

/// A failure for wardens to look at. They trust none of it, and act on what they see themselves.
#[derive(Clone, Debug, PartialEq)]
pub struct Referral {
    pub rail: usize,
    pub subject: Seat,
    pub ground: Ground,
    pub may_drain: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ground {
    /// The node can see it alone.
    Link,
    /// It takes traffic with these partners; with none, by loopback.
    Traffic(Vec<Seat>),
}

#[derive(Debug, Default)]
pub struct Judgement {
    pub findings: Vec<Finding>,
    pub referrals: Vec<Referral>,
}

/// A finding about one port.
struct Charge {
    seat: Seat,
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
        let accused = of_rail.iter().filter(|charge| charge.finding.owner == Owner::Node).count();
        if accused > 1 && accused * 2 > seats.len() {
            of_rail.iter_mut().for_each(take_as_shared);
        }
        charges.extend(of_rail.into_iter().map(|charge| (rail, charge)));
    }
    let accused = charges.iter().filter(|(_, charge)| charge.finding.owner == Owner::Node);
    if accused.map(|(_, charge)| charge.seat.node).collect::<BTreeSet<_>>().len() > max_drains.max(1) {
        charges.iter_mut().for_each(|(_, charge)| take_as_shared(charge));
    }

    let mut explained = BTreeSet::new();
    for (rail, Charge { seat, finding, ground }) in charges {
        if finding.severity == Severity::Fail || finding.code.inconclusive() {
            explained.insert(seat.node);
        }
        let may_drain = finding.owner == Owner::Node && max_drains > 0;
        judgement.referrals.extend(ground.map(|ground| Referral { rail, subject: seat, ground, may_drain }));
        let id = &evidence.port(seat).id;
        let (device, port) = (Some(printable(&id.device)), Some(id.number));
        judgement.findings.push(Finding {
            rail: Some(rail),
            device,
            port,
            ..finding.on(evidence.name(seat))
        });
    }
    let unexplained = (0..evidence.nodes.len()).filter(|node| !explained.contains(node));
    judgement.findings.extend(unexplained.filter_map(|node| nothing_proven(evidence, node)));
    judgement
}

/// Many nodes do not break at once; a switch does.
fn take_as_shared(charge: &mut Charge) {
    if charge.finding.owner == Owner::Node {
        charge.finding.owner = Owner::Fabric;
        charge.finding.remedy = "several nodes fail at once: have the switch that they share checked".into();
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
