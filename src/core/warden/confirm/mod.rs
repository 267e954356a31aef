//! The wardens' repeat of a failed test: what they are asked, and what their own results allow.
//!
//! The docket comes from the job's user. It only says what to test; every rule here must hold
//! whatever it contains.

pub mod confirmation;
mod gpu;
pub mod inspection;
pub mod local;
pub mod memlock;
pub mod plan;
mod speed;

use fabric_check_contract::fault_label::FaultLabel;
use serde::{Deserialize, Serialize};

pub use self::confirmation::{Confirmation, WardenHello};
pub use self::gpu::GpuCase;
pub use self::plan::{ConfirmPlan, Member};
pub use self::speed::SpeedCase;
use crate::check::blame::degradation as blemish;
use crate::model::fabric::Network;
use crate::model::finding::FaultKind;
use crate::model::layout::Role;
use crate::model::link::Link;
use crate::model::outcome::{Fault, TestError};
use crate::model::port::Port;
use crate::model::port_ref::{PortMemory, PortRef};
use crate::wording::host_list;

/// A job may select any port, and how the others are cabled says nothing about a node's health.
const NO_RAIL: &str = "the port is not one of the node's rails";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostCase {
    pub rail: u8,
    pub subject: PortRef,
    pub concern: FaultKind,
    pub partners: Vec<PortRef>,
    pub may_drain: bool,
}

/// What the wardens' test says about a case's subject.
#[derive(Debug, PartialEq)]
pub enum Conclusion {
    Cleared,
    Unconfirmed(String),
    /// The failure is real. `doubt` says why it may not be the node's, and forbids a drain.
    Confirmed {
        label: FaultLabel,
        evidence: String,
        doubt: Option<&'static str>,
    },
}

impl HostCase {
    fn subject_links(&self) -> Vec<Link> {
        let subject = self.subject;
        match self.partners[..] {
            [] => vec![Link { from: subject, to: subject }],
            [only] => vec![Link { from: subject, to: only }, Link { from: only, to: subject }],
            [first, second, ..] => {
                vec![Link { from: subject, to: first }, Link { from: second, to: subject }]
            }
        }
    }

    /// Each witness in the role that it has with the subject.
    fn witness_link(&self) -> Option<Link> {
        Some(Link { from: *self.partners.get(1)?, to: *self.partners.first()? })
    }

    fn links(&self) -> impl Iterator<Item = Link> {
        self.subject_links().into_iter().chain(self.witness_link())
    }

    fn seats(&self) -> impl Iterator<Item = PortRef> {
        [self.subject].into_iter().chain(self.partners.iter().copied())
    }
}

/// A way in which the job's user can make a healthy port fail.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Disturbance {
    PortHeld,
    NeighbourTableFull,
    OtherJob,
}

impl Disturbance {
    fn describe(self) -> &'static str {
        match self {
            Self::PortHeld => "a process of the job's user held the port or the GPU during the test",
            Self::NeighbourTableFull => "a node's neighbour (ARP) table overflowed during the test",
            Self::OtherJob => "a witness belongs to another job",
        }
    }
}

impl Confirmation {
    pub fn conclude(&self, case: &HostCase) -> Conclusion {
        let outcomes: Vec<_> =
            case.subject_links().into_iter().map(|link| self.outcome(link.in_host_memory())).collect();
        let mut faults = Vec::new();
        for outcome in &outcomes {
            match outcome {
                Ok(_) => {}
                Err(TestError::Untested(why)) => return Conclusion::Unconfirmed(why.clone()),
                Err(TestError::Failed(fault)) => faults.push(*fault),
            }
        }
        match faults.iter().min() {
            None => self.conclude_blemish(case),
            Some(_) if case.concern != FaultKind::Failure => {
                Conclusion::Unconfirmed("a transfer failed".into())
            }
            Some(_) if faults.len() < case.partners.len() => {
                Conclusion::Unconfirmed("it passed with one partner".into())
            }
            Some(&fault) => {
                let partners = host_list(case.partners.iter().map(|it| self.nodes[it.node].name.as_str()));
                let partners = if partners.is_empty() { "itself" } else { &partners };
                let evidence = format!("{}; confirmed with {partners}", fault.describe());
                let is_the_nodes = case.may_drain && faults.iter().copied().all(Fault::points_at_node);
                let doubt = self
                    .witness_doubt(
                        case.subject,
                        &case.partners,
                        case.witness_link().map(Link::in_host_memory),
                    )
                    .or(self.reaches_anyone(case.subject).then_some("it reaches another node"))
                    .or((!is_the_nodes).then_some("the fault may be the fabric's"));
                Conclusion::Confirmed { label: fault.label(), evidence, doubt }
            }
        }
    }

    /// Even a tiny transfer shows that its port is alive.
    fn reaches_anyone(&self, seat: PortRef) -> bool {
        self.outcomes.iter().any(|(link, outcome)| {
            link.touches(seat.host())
                && link.from.port_ref.node != link.to.port_ref.node
                && matches!(outcome, Ok(_) | Err(TestError::Failed(Fault::LargeLost | Fault::UnderLoad)))
        })
    }

    fn conclude_blemish(&self, case: &HostCase) -> Conclusion {
        let strain = self.strains.get(&case.subject).copied().unwrap_or_default();
        let own = case.subject.of(&self.nodes).mtu;
        let usual =
            case.partners.iter().filter_map(|it| it.of(&self.nodes).mtu).find(|&mtu| Some(mtu) != own);
        let Some(evidence) = blemish::shown(case.concern, &self.nodes, case.subject, strain, usual) else {
            return Conclusion::Cleared;
        };
        let label = match case.concern {
            FaultKind::Errors => FaultLabel::Errors,
            FaultKind::Loss => FaultLabel::Lossy,
            FaultKind::Mtu => FaultLabel::Mtu,
            _ => FaultLabel::SharedSubnet,
        };
        Conclusion::Confirmed { label, evidence, doubt: Some("the rail still works") }
    }

    /// Why these partners cannot show that a fault is the subject's. `control` is the link between them.
    fn witness_doubt(
        &self,
        seat: PortRef,
        partners: &[PortRef],
        control: Option<Link<PortMemory>>,
    ) -> Option<&'static str> {
        let (subject, leaf) = (seat.of(&self.nodes), |seat: PortRef| &self.nodes[seat.node].leaf);
        let ports = || partners.iter().map(|partner| partner.of(&self.nodes));
        let seats = || [seat].into_iter().chain(partners.iter().copied());
        if subject.role != Role::Rail {
            return Some(NO_RAIL);
        }
        let Some(control) = control else {
            return Some("it takes two other nodes to show which end is at fault");
        };
        if self.outcome(control).is_err() {
            Some("its partners do not reach each other either")
        } else if subject.network.is_none() || ports().any(|partner| partner.network != subject.network) {
            Some("its partners are on another subnet")
        } else if ports().any(|partner| partner.role != Role::Rail)
            || (!ports().all(|partner| partner.slot() == subject.slot())
                && !seats().all(|seat| self.is_alone_on_its_subnet(seat)))
        {
            // Separate rails often reuse one subnet, and healthy ports on them cannot reach each other.
            Some("its partners' ports may be on another rail")
        } else if partners.iter().all(|&partner| leaf(partner) != leaf(seat)) {
            Some("no partner shares its leaf switch, so an uplink may be at fault")
        } else if subject.network.is_some_and(Network::is_default_subnet)
            && leaf(seat).is_none()
            && !self.policy.one_fabric
        {
            Some("its partners may be on another fabric with the same default subnet (see drain.one_fabric)")
        } else {
            seats().find_map(|seat| self.disturbances[seat.node]).map(Disturbance::describe)
        }
    }

    fn is_alone_on_its_subnet(&self, seat: PortRef) -> bool {
        let network = seat.of(&self.nodes).network;
        let could_share = |port: &&Port| port.network == network || port.problem.is_some();
        self.nodes[seat.node].ports.iter().filter(could_share).count() == 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{PASS, SILENCE, cluster, dead, faulty, subnet};
    use crate::model::outcome::TestOutcome;

    fn seat(node: usize, port: usize) -> PortRef {
        PortRef { node, port }
    }

    fn case() -> HostCase {
        HostCase {
            rail: 0,
            subject: seat(0, 0),
            concern: FaultKind::Failure,
            partners: vec![seat(1, 0), seat(2, 0)],
            may_drain: true,
        }
    }

    fn hearing(case: &HostCase, fabric: impl Fn(Link) -> TestOutcome) -> Confirmation {
        let outcomes = case.links().map(|link| (link.in_host_memory(), fabric(link))).collect();
        Confirmation { outcomes, ..Confirmation::among(cluster(3, 2)) }
    }

    fn doubt(case: &HostCase, change: impl FnOnce(&mut Confirmation)) -> Option<&'static str> {
        let mut hearing = hearing(case, dead(&[(0, 0)]));
        change(&mut hearing);
        match hearing.conclude(case) {
            Conclusion::Confirmed { doubt, .. } => doubt,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn two_failures_and_a_pass_between_the_witnesses_leave_no_doubt() {
        assert_eq!(doubt(&case(), |_| {}), None);
    }

    #[test]
    fn a_pass_clears_and_anything_unfinished_confirms_nothing() {
        assert_eq!(hearing(&case(), dead(&[])).conclude(&case()), Conclusion::Cleared);
        assert!(matches!(hearing(&case(), dead(&[(1, 0)])).conclude(&case()), Conclusion::Unconfirmed(_)));
        let late = |_| Err(TestError::Untested("late".into()));
        assert_eq!(hearing(&case(), late).conclude(&case()), Conclusion::Unconfirmed("late".into()));
    }

    #[test]
    fn each_rule_alone_forbids_a_drain() {
        let case = case();
        let with = |fabric: &dyn Fn(Link) -> TestOutcome| hearing(&case, fabric).outcomes;
        let reply = Link { from: seat(1, 0), to: seat(0, 0) }.in_host_memory();
        let second_cannot_send =
            |link: Link| if link.from.node == 2 { SILENCE } else { dead(&[(0, 0)])(link) };
        let doubts = [
            ("each other", doubt(&case, |it| it.outcomes = with(&dead(&[(0, 0), (1, 0)])))),
            ("fabric's", doubt(&case, |it| it.outcomes = with(&faulty(&[(0, 0)], Fault::NoPartition)))),
            ("reaches", doubt(&case, |it| it.outcomes = with(&faulty(&[(0, 0)], Fault::LargeLost)))),
            ("reaches", doubt(&case, |it| it.outcomes.push((reply, PASS)))),
            ("each other", doubt(&case, |it| it.outcomes = with(&second_cannot_send))),
            ("another subnet", doubt(&case, |it| it.nodes[2].ports[0].network = subnet(7))),
            ("not one of", doubt(&case, |it| it.nodes[0].ports[0].role = Role::Management)),
            ("another rail", doubt(&case, |it| it.nodes[1].ports[0].role = Role::Storage)),
            ("leaf switch", doubt(&case, |it| it.nodes[0].leaf = Some("alone".into()))),
            ("held the port", doubt(&case, |it| it.disturbances[2] = Some(Disturbance::PortHeld))),
            ("ARP", doubt(&case, |it| it.disturbances[0] = Some(Disturbance::NeighbourTableFull))),
            ("fabric's", doubt(&HostCase { may_drain: false, ..case.clone() }, |_| {})),
            ("two other nodes", doubt(&HostCase { partners: vec![seat(1, 0)], ..case.clone() }, |_| {})),
        ];
        for (expected, doubt) in doubts {
            assert!(doubt.as_ref().is_some_and(|doubt| doubt.contains(expected)), "{expected}: {doubt:?}");
        }
    }

    #[test]
    fn a_pair_that_fails_one_way_is_confirmed_from_either_end() {
        let one_way =
            |link: Link| if link.from.node == 0 { Err(TestError::Failed(Fault::NoAnswer)) } else { PASS };
        for (subject, partner) in [(0, 1), (1, 0)] {
            let case = HostCase { subject: seat(subject, 0), partners: vec![seat(partner, 0)], ..case() };
            let conclusion = hearing(&case, one_way).conclude(&case);
            assert!(matches!(conclusion, Conclusion::Confirmed { doubt: Some(_), .. }), "{conclusion:?}");
        }
    }

    #[test]
    fn a_default_subnet_needs_a_shared_leaf_or_the_sites_word() {
        let link_local = Network::Ip { base: "fe80::".parse().unwrap(), bits: 64 };
        let infiniband = |prefix| Network::InfiniBand { prefix, manager: 1 };
        let doubt_on = |network, leaf: Option<&str>, one_fabric| {
            doubt(&case(), |it| {
                it.policy.one_fabric = one_fabric;
                for node in &mut it.nodes {
                    (node.ports[0].network, node.leaf) = (Some(network), leaf.map(String::from));
                }
            })
        };
        for network in [link_local, infiniband(0xfe80_0000_0000_0000)] {
            assert!(doubt_on(network, None, false).unwrap().contains("another fabric"));
            assert_eq!(doubt_on(network, Some("leaf"), false), None);
            assert_eq!(doubt_on(network, None, true), None);
        }
        assert_eq!(doubt_on(infiniband(0xfe80_0000_0000_0001), None, false), None);
    }

    #[test]
    fn witnesses_from_another_rail_with_the_same_subnet_prove_nothing() {
        let across = HostCase { partners: vec![seat(1, 1), seat(2, 1)], ..case() };
        let flatten = |it: &mut Confirmation| {
            it.nodes.iter_mut().flat_map(|node| &mut node.ports).for_each(|port| port.network = subnet(0));
        };
        assert!(doubt(&across, flatten).unwrap().contains("another rail"));
        assert_eq!(doubt(&case(), flatten), None);
        assert_eq!(doubt(&case(), |it| it.nodes[1].ports[0].pci = Some("elsewhere".into())), None);
    }
}
