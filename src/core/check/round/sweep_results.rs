//! What the first try of the flows shows, and which of its failures may be those of a path.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::flow_plan::{FlowMiss, FlowPlan, FlowResults};
use super::link_test::{LinkTest, assign_connections};
use super::messages::worker_result;
use super::results::RoundResults;
use super::sweep::{Attempt, FlowError, FlowOffers};
use crate::model::link::Link;
use crate::model::outcome::{Fault, TestError, fault_of};
use crate::model::port_ref::PortRef;

/// The ports whose links in host memory have all failed in this way, in the phases that `so_far` has. A round with no
/// flows needs none.
pub(super) fn ports_failing_every_link(
    tests: &[LinkTest],
    so_far: &RoundResults,
    plan: &FlowPlan,
    fault: Fault,
) -> BTreeSet<PortRef> {
    if plan.is_empty() {
        return BTreeSet::new();
    }
    let failure = TestError::Failed(fault);
    let mut failed_links: BTreeMap<PortRef, usize> = BTreeMap::new();
    for (test, ends @ [sender, _]) in assign_connections(tests).filter(|(test, _)| test.link.is_host()) {
        let in_connecting = ends
            .iter()
            .any(|&end| matches!(worker_result(&so_far.connected, end), Ok(Err(error)) if *error == failure));
        let in_sending = so_far
            .transferred
            .iter()
            .any(|wave| matches!(worker_result(wave, sender), Ok(Some(Err(error))) if *error == failure));
        if in_connecting || in_sending {
            for port in test.link.port_refs().distinct_ends() {
                *failed_links.entry(port).or_default() += 1;
            }
        }
    }
    // A port has two links in a ring.
    failed_links.into_iter().filter(|&(_, links)| links > 1).map(|(port, _)| port).collect()
}

/// A failure that deserves a second try is left as [`FlowMiss::FailedOnce`].
pub fn first_results(
    plan: &FlowPlan,
    offers: &[FlowOffers],
    attempt: &Attempt,
    tests: &[LinkTest],
    links: &RoundResults,
) -> FlowResults {
    let mut results = FlowResults::default();
    for (node, offers) in offers.iter().enumerate() {
        let errors = offers.iter().filter_map(|(port, offer)| Some((*port, offer.as_ref().err()?)));
        results.errors.extend(errors.map(|(port, why)| (PortRef { node, port: port.into() }, why.clone())));
    }
    for (id, flow) in plan.iter() {
        results.misses.extend(attempt.outcome(flow).err().map(|error| match error {
            FlowError::Untested => (id, FlowMiss::Untested),
            FlowError::Failed(Fault::Corrupt) => (id, FlowMiss::Corrupt),
            FlowError::Failed(_) | FlowError::NoResult => (id, FlowMiss::FailedOnce),
        }));
    }
    if results.misses.values().any(|&miss| miss != FlowMiss::Untested) {
        leave_ports_to_the_links(&mut results, plan, tests, links);
    }
    results
}

/// A flow says something of its path only if its ports stayed up, and something else has joined them: a link, or other
/// flows. Otherwise a port is dead or the rail is split, and the retries of the links will show which.
fn leave_ports_to_the_links(
    results: &mut FlowResults,
    plan: &FlowPlan,
    tests: &[LinkTest],
    links: &RoundResults,
) {
    let in_host = links.outcomes(tests).into_iter().filter(|(link, _)| link.is_host());
    let ring: Vec<_> = in_host.map(|(link, outcome)| (link.port_refs(), outcome)).collect();
    let passed_flows = plan.iter().filter(|(id, _)| !results.misses.contains_key(id));
    let passed_flows: Vec<_> = passed_flows.map(|(_, flow)| flow.link()).collect();
    let passed_links = ring.iter().filter(|(_, outcome)| outcome.is_ok()).map(|&(link, _)| link);
    let failed_links = ring.iter().filter(|(_, outcome)| fault_of(outcome).is_some());

    let mut parts = Parts::default();
    let mut failed_pairs: BTreeSet<_> = failed_links.map(|&(link, _)| link.undirected()).collect();
    // A dead path kills a flow whichever end sends, so a port that only receives is at fault itself.
    let mut only_receive: BTreeSet<_> = passed_flows.iter().map(|flow| flow.to).collect();
    for link in passed_links.chain(passed_flows) {
        parts.join(link);
        failed_pairs.remove(&link.undirected());
        only_receive.remove(&link.from);
    }
    let steady: BTreeSet<_> = links.steady_ports().collect();

    let mut pairs_by_rail: BTreeMap<usize, BTreeSet<Link>> = BTreeMap::new();
    for (&id, miss) in results.misses.iter_mut().filter(|(_, miss)| **miss != FlowMiss::Untested) {
        let link = plan.get(id).link();
        if parts.root(link.from) != parts.root(link.to) || only_receive.contains(&link.from) {
            *miss = FlowMiss::FailedWithItsPorts;
        } else if *miss == FlowMiss::Corrupt {
            continue;
        } else if link.distinct_ends().all(|port| steady.contains(&port)) {
            pairs_by_rail.entry(id.0).or_default().insert(link.undirected());
        } else {
            *miss = FlowMiss::FailedWithItsPorts;
        }
    }
    // So will they if just two ports cannot reach each other at all, and the ring has come upon them.
    pairs_by_rail.retain(|_, pairs| pairs.len() == 1 && pairs.is_subset(&failed_pairs));
    for ((rail, _), miss) in &mut results.misses {
        if *miss == FlowMiss::FailedOnce && pairs_by_rail.contains_key(rail) {
            *miss = FlowMiss::FailedWithItsPorts;
        }
    }
}

/// The groups of ports that passes have joined, as a disjoint-set forest.
#[derive(Default)]
struct Parts {
    parents: HashMap<PortRef, PortRef>,
}

impl Parts {
    fn root(&mut self, mut port: PortRef) -> PortRef {
        while let Some(&parent) = self.parents.get(&port) {
            let grandparent = *self.parents.get(&parent).unwrap_or(&parent);
            self.parents.insert(port, grandparent);
            port = grandparent;
        }
        port
    }

    fn join(&mut self, link: Link) {
        let [one, other] = [link.from, link.to].map(|port| self.root(port));
        if one != other {
            self.parents.insert(one.max(other), one.min(other));
        }
    }
}
