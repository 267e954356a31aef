//! What the path sweep has covered, and its dead flows.

use std::collections::{BTreeMap, BTreeSet};

use super::groups::rail_list;
use super::tables::{Table, aligned};
use crate::model::fabric::PortId;
use crate::report::nodes::Status;
use crate::report::paths::{Coverage, FlowEnd, RailPaths};
use crate::wording::{count, or_dash};

/// The terminal shows this many of each rail's dead flows.
const MAX_FLOWS: usize = 8;

/// Rails that have the same account share it. The worst come first.
pub(in crate::report) fn coverage(all: &[RailPaths]) -> Vec<(Status, String, String)> {
    let mut rails_by_account: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for paths in all {
        rails_by_account.entry((paths.status, account(paths))).or_default().insert(paths.rail);
    }
    let mut groups: Vec<_> = rails_by_account.into_iter().collect();
    groups.sort_by_key(|&((status, _), ref rails)| {
        (status != Status::Fail, status == Status::Pass, rails.first().copied())
    });
    groups.into_iter().map(|((status, account), rails)| (status, rail_list(rails), account)).collect()
}

fn account(paths: &RailPaths) -> String {
    let passed = format!("{} passed", count(paths.flows_passed, "flow"));
    match (paths.status, &paths.coverage) {
        (Status::Fail, _) => {
            let place = if paths.dead_at.is_empty() {
                String::new()
            } else {
                format!(" at {}", paths.dead_at.join(" or "))
            };
            format!("a path is dead{place}; {} failed twice, and {passed}", count(paths.flows_dead, "flow"))
        }
        (Status::Pass, Some(coverage)) => format!("{passed}, {}", claim(coverage)),
        _ => {
            let reason = paths.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            let passed = if paths.flows_passed > 0 { format!("; {passed}") } else { String::new() };
            format!("not covered{reason}{passed}")
        }
    }
}

fn claim(&Coverage { leaves, flows_per_leaf, paths, confidence, every_pair }: &Coverage) -> String {
    if every_pair {
        return "which cover every pair of ports on different leaves".into();
    }
    // Flows that are hashed at random never make it certain, so this rounds down.
    let percent = ((confidence * 1000.0).floor() / 10.0).min(99.9);
    let spread = match leaves {
        Some(leaves) => format!("at least {flows_per_leaf} from each of {leaves} leaves"),
        None => "between random partners, since the leaves are unknown".into(),
    };
    let estimate = if leaves.is_none() { "an estimated " } else { "" };
    format!("{spread}; they would find one dead path of {paths} with {estimate}{percent}% confidence")
}

/// The flows of one rail. A column in which nothing is known is left out.
pub(in crate::report) fn dead_flow_table(paths: &RailPaths) -> Table {
    let port = |end: &FlowEnd| {
        Some(format!("{} {}", end.node, PortId { device: end.device.clone(), number: end.port }))
    };
    let address = |end: &FlowEnd| {
        end.address.map(|address| address.to_string()).or(end.lid.map(|lid| format!("LID {lid}")))
    };
    let last_hop = |end: &FlowEnd| {
        let distance = end.hops.map(|hops| format!(" (hop {hops})")).unwrap_or_default();
        end.last_hop.map(|router| format!("{router}{distance}"))
    };
    let headings =
        ["From", "Leaf", "Address", "To", "Leaf", "Address", "UDP source port", "Last hop", "Last hop back"];
    let mut rows = Vec::new();
    for flow in &paths.dead_flows {
        let ends =
            [&flow.from, &flow.to].into_iter().flat_map(|end| [port(end), end.leaf.clone(), address(end)]);
        let rest =
            [flow.udp_source_port.map(|port| port.to_string()), last_hop(&flow.from), last_hop(&flow.to)];
        rows.push(ends.chain(rest).collect::<Vec<_>>());
    }
    let known: Vec<_> =
        (0..headings.len()).filter(|&column| rows.iter().any(|row| row[column].is_some())).collect();
    let mut table = vec![known.iter().map(|&column| headings[column].into()).collect()];
    table.extend(rows.iter().map(|row| known.iter().map(|&column| or_dash(row[column].as_ref())).collect()));
    table
}

pub fn path_lines(all: &[RailPaths]) -> Vec<String> {
    let mut lines: Vec<_> =
        coverage(all).iter().map(|(_, rails, account)| format!("  paths of {rails}: {account}")).collect();
    for paths in all.iter().filter(|paths| !paths.dead_flows.is_empty()) {
        let mut table = dead_flow_table(paths);
        table.truncate(1 + MAX_FLOWS);
        table[0].iter_mut().for_each(|heading| heading.make_ascii_uppercase());
        lines.push(format!("  dead flows of rail {}:", paths.rail));
        lines.extend(aligned(table).iter().map(|line| format!("  {line}")));
        if paths.dead_flows.len() > MAX_FLOWS {
            lines.push(format!("    and {} more, which the JSON lists", paths.dead_flows.len() - MAX_FLOWS));
        }
    }
    lines
}
