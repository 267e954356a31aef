//! Compares the addresses that each node's libraries will offer with the TCP connections that were tried.
//!
//! These findings are only warnings, since a job of several nodes may connect its processes only within each node.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::node_inspection::NodeInspection;
use crate::check::tcp::{TcpAttempt, TcpOutcome};
use crate::doctor::offers::{Offer, TcpLibrary};
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::report::nodes::NodeReport;
use crate::wording::host_list;

type Inspections = BTreeMap<String, NodeInspection>;

/// An attempt, with the name of the node that made it.
type AttemptFrom<'a> = (&'a str, &'a TcpAttempt);

/// The attempts that have an outcome, by the node and the address that they went to.
struct Attempts<'a>(BTreeMap<&'a str, BTreeMap<IpAddr, Vec<AttemptFrom<'a>>>>);

impl<'a> Attempts<'a> {
    fn of(inspections: &'a Inspections) -> Self {
        let mut all = Self(BTreeMap::new());
        for (from, inspection) in inspections {
            for attempt in inspection.tcp_attempts.iter().filter(|it| it.outcome != TcpOutcome::Unknown) {
                all.0.entry(&attempt.node).or_default().entry(attempt.ip).or_default().push((from, attempt));
            }
        }
        all
    }

    fn to(&self, node: &str, ip: IpAddr) -> &[AttemptFrom<'a>] {
        self.0.get(node).and_then(|by_address| by_address.get(&ip)).map_or(&[], Vec::as_slice)
    }

    /// One attempt for each of the node's addresses to which no connection has failed.
    fn reached(&self, node: &str) -> impl Iterator<Item = &'a TcpAttempt> {
        let by_address = self.0.get(node).into_iter().flat_map(BTreeMap::values);
        by_address.filter(|all| all.iter().all(|(_, it)| !it.outcome.has_failed())).map(|all| all[0].1)
    }
}

/// Whether an earlier check has reached every address that these nodes will offer, and that a probe can judge.
pub fn has_reached_all_offers(nodes: &[NodeReport], inspections: &Inspections) -> bool {
    nodes.iter().all(|node| unproven_offers(node, inspections).all(|offer| offer.library.has_fixed_port()))
}

fn unproven_offers<'a>(
    node: &'a NodeReport,
    inspections: &'a Inspections,
) -> impl Iterator<Item = &'a Offer> {
    let offers =
        inspections.get(&node.name).into_iter().flat_map(|inspection| &inspection.bootstrap().offers);
    offers.filter(|offer| !node.reached_addresses.contains(&offer.ip))
}

/// Records the addresses that were reached, and gives the findings about the others.
pub(super) fn judge(nodes: &mut [NodeReport], inspections: &Inspections) -> Vec<Finding> {
    let attempts = Attempts::of(inspections);
    for node in nodes.iter_mut() {
        node.reached_addresses.extend(attempts.reached(&node.name).map(|attempt| attempt.ip));
    }
    let mut findings = Vec::new();
    for node in nodes.iter().filter(|_| nodes.len() > 1) {
        for offer in unproven_offers(node, inspections) {
            findings.extend(explain(&node.name, offer, &attempts, inspections));
        }
    }
    findings
}

fn explain(node: &str, offer: &Offer, attempts: &Attempts<'_>, inspections: &Inspections) -> Option<Finding> {
    let Offer { library, interface, ip } = offer;
    let (failed, passed): (Vec<_>, Vec<_>) =
        attempts.to(node, *ip).iter().copied().partition(|(_, attempt)| attempt.outcome.has_failed());
    let is_proof = |(_, attempt): &&AttemptFrom<'_>| attempt.is_own_address || !library.has_fixed_port();
    let Some(&(from, attempt)) = failed.iter().find(is_proof) else {
        let message = if failed.is_empty() {
            format!("the address that {library} will offer on {interface} was not tried from another node")
        } else {
            format!("the port that {library} will offer on {interface} was not tried, and others are closed")
        };
        return Some(Finding::new(Code::NotInspected, Severity::Info, Owner::Unknown, message).on_node(node));
    };
    let cause = match attempt.outcome {
        _ if attempt.is_own_address => "other nodes have the same address",
        TcpOutcome::Refused => "the connection is refused",
        TcpOutcome::NoRoute => "there is no route to it, or a firewall rejects it",
        _ => "there is no answer",
    };
    let warning = |node: &str, message: String| {
        let finding = Finding::new(Code::BootstrapAddress, Severity::Warn, Owner::Job, message).on_node(node);
        finding.with_remedy(&remedy(node, offer, attempts))
    };
    // The message leaves out what differs from node to node, so that a step's nodes fold into one finding.
    let offered = format!("the address that {library} will offer on {interface}");
    if passed.is_empty() {
        return Some(warning(node, format!("other nodes cannot connect to {offered}: {cause}")));
    }
    let offered_by = |to: &str| inspections.get(to).into_iter().flat_map(|it| &it.bootstrap().offers);
    let is_for_library =
        |it: &&TcpAttempt| offered_by(&it.node).any(|of| of.library == *library && of.ip == it.ip);
    let own: Vec<_> = inspections[from].tcp_attempts.iter().filter(is_for_library).collect();
    if own.len() < 2 || own.iter().any(|attempt| !attempt.outcome.has_failed()) {
        let others = host_list(passed.iter().map(|&(from, _)| from));
        return Some(warning(
            node,
            format!("{from} cannot connect to {offered}, although {others} can: {cause}"),
        ));
    }
    // That node reaches neither neighbour. It is named once, and not again if nobody reaches it either.
    let is_unreached = |offer: &Offer| {
        let all = attempts.to(from, offer.ip);
        offer.library == *library && !all.is_empty() && all.iter().all(|(_, it)| it.outcome.has_failed())
    };
    let is_first =
        own.iter().find(|it| attempts.to(&it.node, it.ip).iter().any(|(_, it)| !it.outcome.has_failed()));
    (is_first.is_some_and(|first| first.node == node) && !offered_by(from).any(is_unreached))
        .then(|| warning(from, format!("this node cannot connect to {offered} of other nodes: {cause}")))
}

fn remedy(node: &str, offer: &Offer, attempts: &Attempts<'_>) -> String {
    let variable = offer.library.variable();
    let repair = format!("have the firewall and the routes of {} checked", offer.interface);
    match attempts.reached(node).find(|other| other.interface != offer.interface) {
        Some(other) if offer.library == TcpLibrary::TorchRendezvous => {
            format!("set {variable}={}, which other nodes reach; or {repair}", other.ip)
        }
        Some(other) => format!("set {variable}={}, which other nodes reach; or {repair}", other.interface),
        None => format!("{repair}; or set {variable} to a network that all nodes share"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::tcp::neighbours;
    use crate::fixtures::{cluster, dead, report};
    use crate::report::inspection::add_inspections;

    /// NCCL will offer ib0's address, and eno1 always works. `outcome` is given the indices of the two nodes.
    fn findings(size: usize, outcome: impl Fn(usize, usize) -> TcpOutcome) -> Vec<String> {
        let ip =
            |network: u32, node: usize| IpAddr::V4((network << 24 | u32::try_from(node).unwrap()).into());
        let inspect = |me: usize| {
            let mut inspection = NodeInspection { is_complete: true, ..NodeInspection::default() };
            let offer = Offer { library: TcpLibrary::Nccl, interface: "ib0".into(), ip: ip(10, me) };
            inspection.diagnosis.bootstrap.offers.push(offer);
            for to in neighbours(me, size) {
                for (interface, ip, outcome) in
                    [("ib0", ip(10, to), outcome(me, to)), ("eno1", ip(11, to), TcpOutcome::Connected)]
                {
                    let node = format!("n{}", to + 1);
                    inspection.tcp_attempts.push(TcpAttempt {
                        node,
                        interface: interface.into(),
                        ip,
                        is_own_address: false,
                        outcome,
                    });
                }
            }
            (format!("n{}", me + 1), inspection)
        };
        let mut report = report(cluster(size, 1), dead(&[]));
        add_inspections(&mut report, &(0..size).map(inspect).collect(), &[]);
        assert!(report.actions.is_empty() && report.findings.iter().all(|it| it.severity != Severity::Fail));
        report.findings.iter().map(|it| format!("{}: {}", it.hosts().unwrap(), it.message)).collect()
    }

    fn cut(is_cut: impl Fn(usize, usize) -> bool) -> impl Fn(usize, usize) -> TcpOutcome {
        move |from, to| if is_cut(from, to) { TcpOutcome::NoAnswer } else { TcpOutcome::Connected }
    }

    #[test]
    fn one_finding_names_the_node_at_fault() {
        const OFFERED: &str = "the address that NCCL will offer on ib0";
        let unreached =
            |nodes| [format!("{nodes}: other nodes cannot connect to {OFFERED}: there is no answer")];
        for size in [3, 4, 4096] {
            assert_eq!(findings(size, cut(|_, _| false)), [""; 0]);
            assert_eq!(findings(size, cut(|_, to| to == 1)), unreached("n2".to_owned()));
            assert_eq!(findings(size, cut(|from, to| from == 1 || to == 1)), unreached("n2".into()));
            assert_eq!(findings(size, cut(|_, _| true)), unreached(format!("n[1-{size}]")));
            assert_eq!(
                findings(size, cut(|from, _| from == 1)),
                [format!("n2: this node cannot connect to {OFFERED} of other nodes: there is no answer")]
            );
            assert_eq!(
                findings(size, cut(|from, to| (from, to) == (0, 1))),
                [format!("n2: n1 cannot connect to {OFFERED}, although n3 can: there is no answer")]
            );
        }
    }

    #[test]
    fn an_attempt_without_an_outcome_is_neither_a_fault_nor_a_pass() {
        let outcome = |_, to| if to == 1 { TcpOutcome::Unknown } else { TcpOutcome::Connected };
        assert_eq!(
            findings(3, outcome),
            ["n2: the address that NCCL will offer on ib0 was not tried from another node"]
        );
    }
}
