//! Decides what the path sweep says of the fabric. Flows that fail twice between working ports are a dead path, and
//! flows that fail now and then are loss. Neither is any node's fault.

use std::collections::BTreeMap;

use super::port_finding::PortFinding;
use super::rail_view::RailView;
use crate::check::dead_path::DeadPath;
use crate::check::evidence::Evidence;
use crate::check::round::flow_plan::{Flow, FlowId, FlowMiss};
use crate::check::round::flows::FlowAddress;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::outcome::Fault;
use crate::model::port_ref::PortRef;
use crate::wording::{count, host_list};

/// The report has the rest.
const MAX_UDP_PORTS_NAMED: usize = 4;

/// A dead path also silences links now and then. That says nothing more about a port that carries other flows.
pub fn excuse_live_ports(rail: &RailView<'_>, findings: &mut Vec<PortFinding>) {
    let evidence = rail.evidence;
    findings.retain(|found| {
        let is_of_silence = matches!(
            found.finding.code,
            Code::RailUnreachable
                | Code::PathMtu
                | Code::RailLossy
                | Code::PairUnreachable
                | Code::RailUnstable
                | Code::NotChecked
        );
        !(is_of_silence && evidence.is_excused_by_dead_path(found.port()))
    });
}

pub fn apply(evidence: &Evidence, findings: &mut Vec<Finding>) {
    let sweep = &evidence.sweep;
    report_corruption(evidence, findings);
    for rail in (0..evidence.rails.len()).filter(|&rail| sweep.misses(rail).next().is_some()) {
        let on_rail = |finding: Finding, is_meant: fn(FlowMiss) -> bool| {
            let flows =
                sweep.misses(rail).filter(|&(_, miss)| is_meant(miss)).map(|(id, _)| sweep.plan.get(id));
            let names =
                flows.flat_map(|flow| flow.link().distinct_ends()).map(|port| evidence.node_name(port));
            Finding { rail: Some(evidence.rail_number(rail)), nodes: Some(host_list(names)), ..finding }
        };
        let planned = count(sweep.plan.of_rail(rail).len(), "flow");
        let [recovered, failed_once] =
            [FlowMiss::Recovered, FlowMiss::FailedOnce].map(|kind| sweep.count(rail, kind));
        if let Some(path) = DeadPath::on_rail(evidence, rail) {
            let finding =
                Finding::new(Code::PathDead, Severity::Fail, Owner::Fabric, describe(evidence, rail, &path));
            findings.push(on_rail(finding, |miss| matches!(miss, FlowMiss::Dead(_))));
            continue;
        }
        if recovered > 0 {
            let failed = recovered + sweep.dead_flows(rail).count();
            let message = format!(
                "{failed} of {planned} failed, and {recovered} of those then passed; packets are lost at random, or \
                 adaptive routing or spraying hides a dead path"
            );
            let finding = Finding::new(Code::PathLossy, Severity::Warn, Owner::Fabric, message);
            findings.push(on_rail(finding, |miss| matches!(miss, FlowMiss::Recovered | FlowMiss::Dead(_))));
        }
        if failed_once > 0 {
            let message = format!(
                "{failed_once} of {planned} failed, and their second try gave no result; a path between the \
                 switches may be dead"
            );
            findings.push(on_rail(Finding::unchecked(Code::NotChecked, message), |miss| {
                miss == FlowMiss::FailedOnce
            }));
        }
    }
}

/// A rail on which the links have shown corruption too needs no second finding.
fn report_corruption(evidence: &Evidence, findings: &mut Vec<Finding>) {
    let mut by_rail: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for flow in &evidence.sweep.corrupt_flows {
        let rail = evidence.rail_of(flow.from).map(|rail| evidence.rail_number(rail));
        by_rail.entry(rail).or_default().push(flow);
    }
    for (rail, flows) in by_rail {
        if findings.iter().any(|finding| finding.code == Code::PayloadCorrupt && finding.rail == rail) {
            continue;
        }
        let names = flows.iter().flat_map(|flow| flow.distinct_ends()).map(|port| evidence.node_name(port));
        let message =
            format!("{} in {} between these nodes", Fault::Corrupt.describe(), count(flows.len(), "flow"));
        let finding = Finding::new(Code::PayloadCorrupt, Severity::Fail, Owner::Unknown, message);
        findings.push(Finding { rail, nodes: Some(host_list(names)), ..finding });
    }
}

fn describe(evidence: &Evidence, rail: usize, path: &DeadPath<'_>) -> String {
    let sweep = &evidence.sweep;
    let (leaf, leaves) = if path.has_only_blocks() { ("block", "blocks") } else { ("leaf", "leaves") };
    let is_silent = |(id, _): &(FlowId, Flow)| matches!(sweep.results.misses[id], FlowMiss::Dead(fault) if fault.is_silence());
    let place = match path.shared_leaves().as_deref() {
        // A missing route or partition stops a flow before it takes any path.
        _ if !path.flows.iter().any(is_silent) => "some ports cannot connect".into(),
        Some([name]) => format!("a path at {leaf} {name} is dead"),
        Some([one, other]) => format!("a path between {leaves} {one} and {other} is dead"),
        Some(_) => format!("a path above the {leaves} is dead, or several are"),
        None => "a path between the switches is dead".into(),
    };
    let mut clauses = vec![format!(
        "{place}: {} of {} failed twice, between ports that work otherwise",
        path.flows.len(),
        count(sweep.plan.of_rail(rail).len(), "flow")
    )];
    // A few flows can share a port by chance.
    if let [port] = path.shared_ports()[..]
        && path.flows.len() > 3
    {
        clauses.push(format!("all of them have {}'s {}", evidence.node_name(port), evidence.port(port).id));
    }
    if let Some(&(id, flow)) = path.flows.first() {
        clauses.push(example(evidence, path, flow));
        if let Some(&FlowMiss::Dead(fault)) = sweep.results.misses.get(&id)
            && !fault.is_silence()
        {
            clauses.push(fault.describe());
        }
        clauses.extend(path.shorter_trace(id, flow).map(|(port, hop)| {
            format!("the last hop that answers a trace from {} is {}", evidence.node_name(port), hop.router)
        }));
    }
    clauses.join("; ")
}

/// Names one pair of ports as a switch's engineer would look for them.
fn example(evidence: &Evidence, path: &DeadPath<'_>, flow: Flow) -> String {
    let name = |port: PortRef| match path.address_of(port) {
        Some(FlowAddress::RoceV2(address)) => format!("{} ({address})", evidence.node_name(port)),
        Some(FlowAddress::Lid(lid)) => format!("{} (LID {lid})", evidence.node_name(port)),
        _ => evidence.node_name(port).into(),
    };
    let link = flow.link();
    let of_pair = path.flows.iter().filter(|(_, other)| [link, link.reversed()].contains(&other.link()));
    let udp_ports: Vec<_> = of_pair
        .filter_map(|&(_, flow)| Some(path.udp_source_port(flow)?.to_string()))
        .take(MAX_UDP_PORTS_NAMED)
        .collect();
    let by = match &udp_ports[..] {
        [] => String::new(),
        [port] => format!(" on UDP source port {port}"),
        ports => format!(" on UDP source ports {}", ports.join(", ")),
    };
    format!("for example {} with {}{by}", name(link.from), name(link.to))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::blame::test_support::*;
    use crate::check::plan::sweep::plan;
    use crate::check::round::flow_plan::FlowResults;
    use crate::fixtures::report_of;
    use crate::model::location::{Location, UnitKind};
    use crate::report::{Report, Verdict};

    /// Two nodes, each in a unit of its own, whose first flows have these results.
    fn swept(kind: UnitKind, misses: &[FlowMiss]) -> Evidence {
        let mut nodes = cluster(2, 1);
        for (node, name) in nodes.iter_mut().zip(["a", "b"]) {
            (node.location, node.sweeps_paths) = (Location::within(kind, name), true);
        }
        let mut evidence = examine(nodes, |_| PASS);
        let misses = misses.iter().enumerate().map(|(position, &miss)| ((0, position), miss)).collect();
        let plan = plan(&evidence);
        evidence.sweep.record(plan, FlowResults { misses, ..FlowResults::default() });
        evidence
    }

    fn report(kind: UnitKind, misses: &[FlowMiss]) -> Report {
        report_of(&swept(kind, misses))
    }

    #[test]
    fn a_corrupt_flow_outlasts_a_correction_of_the_rails_and_the_next_sweep() {
        let mut evidence = swept(UnitKind::Switch, &[FlowMiss::Corrupt]);
        evidence.replace_rails(evidence.rails.clone(), Vec::new());
        let plan = plan(&evidence);
        evidence.sweep.record(plan, FlowResults::default());
        assert!(evidence.has_corruption());
        assert!(summary(&evidence).contains(&"-/0 PayloadCorrupt Fail Unknown".into()));
    }

    #[test]
    fn the_finding_says_only_what_the_flows_show() {
        for (kind, fault, start) in [
            (UnitKind::Switch, Fault::NoAnswer, "a path between leaves a and b is dead: 1 of 32 flows"),
            (UnitKind::Block, Fault::NoAnswer, "a path between blocks a and b is dead: "),
            (UnitKind::Switch, Fault::NoPartition, "some ports cannot connect: "),
        ] {
            let message = &report(kind, &[FlowMiss::Dead(fault)]).findings[0].message;
            assert!(message.starts_with(start), "{message}");
        }
    }

    #[test]
    fn no_failed_flow_leaves_a_claim_of_coverage() {
        use FlowMiss::*;
        let dead = Dead(Fault::NoAnswer);
        for (misses, verdict) in [
            (&[FailedWithItsPorts][..], Verdict::Pass),
            (&[Recovered, dead], Verdict::Warn),
            (&[FailedOnce], Verdict::Inconclusive),
            (&[Recovered, dead, dead], Verdict::Fail),
            (&[Corrupt], Verdict::Fail),
        ] {
            let report = report(UnitKind::Switch, misses);
            assert_eq!((report.verdict, &report.paths[0].coverage), (verdict, &None), "{misses:?}");
        }
        assert!(report(UnitKind::Switch, &[]).paths[0].coverage.is_some());
    }
}
