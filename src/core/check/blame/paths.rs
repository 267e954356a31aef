//! Decides what the path sweep says of the fabric. Flows that fail twice between working ports are a dead path, and
//! flows that fail now and then are loss. Neither is any node's fault.

use super::port_finding::PortFinding;
use super::rail_view::RailView;
use crate::check::dead_path::DeadPath;
use crate::check::evidence::Evidence;
use crate::check::round::flow_plan::{Flow, FlowMiss};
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
    for rail in (0..evidence.rails.len()).filter(|&rail| sweep.misses(rail).next().is_some()) {
        let on_rail = |finding: Finding, is_meant: fn(FlowMiss) -> bool| {
            let flows =
                sweep.misses(rail).filter(|&(_, miss)| is_meant(miss)).map(|(id, _)| sweep.plan.get(id));
            let names =
                flows.flat_map(|flow| flow.link().distinct_ends()).map(|port| evidence.node_name(port));
            Finding { rail: Some(evidence.rail_number(rail)), nodes: Some(host_list(names)), ..finding }
        };
        let planned = count(sweep.plan.of_rail(rail).len(), "flow");
        let [corrupt, recovered, failed_once, unanswered] =
            [FlowMiss::Corrupt, FlowMiss::Recovered, FlowMiss::FailedOnce, FlowMiss::Unanswered]
                .map(|kind| sweep.count(rail, kind));
        let is_corruption_known = findings.iter().any(|finding| {
            finding.code == Code::PayloadCorrupt && finding.rail == Some(evidence.rail_number(rail))
        });
        if corrupt > 0 && !is_corruption_known {
            let message =
                format!("{} in {corrupt} of {planned} between these nodes", Fault::Corrupt.describe());
            let finding = Finding::new(Code::PayloadCorrupt, Severity::Fail, Owner::Unknown, message);
            findings.push(on_rail(finding, |miss| miss == FlowMiss::Corrupt));
        }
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
            let message = format!("{failed_once} of {planned} failed, and could not be tried again");
            findings.push(on_rail(Finding::unchecked(Code::NotChecked, message), |miss| {
                miss == FlowMiss::FailedOnce
            }));
        }
        // A dead port or a lost worker also leaves flows unanswered, and its links say more about it.
        let links_pass = |&port: &PortRef| evidence.tests(port).all(|test| test.passed());
        if unanswered > 0 && evidence.rails[rail].iter().all(links_pass) {
            let message = format!(
                "{unanswered} of {planned} were still waiting for an answer at the time limit; a path between the \
                 switches may be dead"
            );
            findings.push(on_rail(Finding::unchecked(Code::NotChecked, message), |miss| {
                miss == FlowMiss::Unanswered
            }));
        }
    }
}

fn describe(evidence: &Evidence, rail: usize, path: &DeadPath<'_>) -> String {
    let sweep = &evidence.sweep;
    let place = match path.shared_leaves().as_deref() {
        Some([leaf]) => format!("a path at leaf {leaf} is dead"),
        Some([one, other]) => format!("a path between leaves {one} and {other} is dead"),
        Some(_) => "a path above the leaves is dead, or several are".into(),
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
