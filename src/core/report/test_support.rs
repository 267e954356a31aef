//! Reports with cables, times and paths, for the tests of their forms.

use std::net::IpAddr;

use super::nodes::Status;
use super::overview::Source;
use super::paths::{Coverage, DeadFlow, FlowEnd, RailPaths};
use super::step_report::Report;
use super::timestamp::Timestamp;
use crate::fixtures::{cluster, dead, report, unplug, with_history};
use crate::model::cable::Cable;

/// 2026-03-01 10:00:00 UTC.
const START: u64 = 1_772_359_200;

/// The given ports, as (node, rail), have no link.
pub fn with_links_down(nodes: usize, rails: u8, down: &[(usize, usize)]) -> Report {
    let mut nodes = with_history(cluster(nodes, rails));
    down.iter().for_each(|&(node, rail)| unplug(&mut nodes[node].ports[rail]));
    let mut report = report(nodes, dead(&[]));
    report.fold();
    report
}

/// Gives each rail leaves of its own, such as `r1-leaf0`, with a port for each of `per_leaf` nodes.
pub fn cabled(mut report: Report, per_leaf: usize) -> Report {
    for (index, node) in report.nodes.iter_mut().enumerate() {
        for port in &mut node.rails {
            port.cable = Some(Cable {
                switch: Some(format!("r{}-leaf{}", port.rail, index / per_leaf)),
                switch_id: Some(format!("0x{}{:03}", port.rail, index / per_leaf)),
                switch_port: Some((index % per_leaf + 1).to_string()),
                serial: Some(format!("MT{}{}", index + 1, port.rail)),
                rx_power_dbm: None,
                last_seen: START - 7200,
            });
        }
    }
    report
}

pub fn at_minute(minute: u64, mut report: Report) -> Report {
    report.time = Some(Timestamp::from_unix_time(START + 60 * minute));
    (report.cluster, report.user) = (Some("lab".into()), Some("ann".into()));
    report
}

pub fn sources(reports: &[Report]) -> Vec<Source<'_>> {
    let files = ["a.json", "b.json", "c.json", "d.json"].into_iter().cycle();
    reports.iter().zip(files).map(|(report, file)| Source { file, report }).collect()
}

pub fn covered(rail: usize) -> RailPaths {
    let coverage =
        Coverage { leaves: Some(2), flows_per_leaf: 64, paths: 16, confidence: 0.98392, every_pair: false };
    RailPaths {
        rail,
        status: Status::Pass,
        reason: None,
        flows_passed: 64,
        flows_dead: 0,
        coverage: Some(coverage),
        dead_at: Vec::new(),
        dead_flows: Vec::new(),
    }
}

/// One flow of rail 0 is dead, from n1 under the leaf at fault to n3 under another.
pub fn dead_path() -> RailPaths {
    let end = |node: u8, last_hop: Option<IpAddr>| FlowEnd {
        node: format!("n{node}"),
        device: "rxe0".into(),
        port: 1,
        leaf: Some(format!("r0-leaf{}", node / 3)),
        address: Some(IpAddr::from([10, 0, 0, node])),
        lid: None,
        last_hop,
        hops: last_hop.map(|_| 1),
    };
    let flow = DeadFlow {
        from: end(1, Some([10, 9, 9, 1].into())),
        to: end(3, None),
        udp_source_port: Some(49_170),
        flow_label: 18,
    };
    RailPaths {
        status: Status::Fail,
        flows_dead: 1,
        coverage: None,
        dead_at: vec!["r0-leaf0".into()],
        dead_flows: vec![flow],
        ..covered(0)
    }
}
