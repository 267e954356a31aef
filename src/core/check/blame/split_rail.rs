//! Decides that a rail is split: its ports work within each of several parts, and not between them. Every port at a
//! boundary then gets the same finding, which the report shows once.

use super::port_finding::PortFinding;
use super::rail_view::RailView;
use crate::check::parts::parts_of;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::port_ref::PortRef;
use crate::wording::{host_list, shortened};

const MAX_PARTS_NAMED: usize = 4;
const MAX_HOST_LIST_CHARS: usize = 200;

pub fn apply(rail: &RailView<'_>, findings: &mut Vec<PortFinding>) {
    let is_at_boundary = |found: &PortFinding| found.finding.code == Code::PairUnreachable;
    if !findings.iter().any(is_at_boundary) {
        return;
    }
    let parts = parts_of(rail.evidence, &rail.proven_ports().collect::<Vec<_>>());
    if parts.len() < 2 {
        return;
    }
    let split = Finding::new(Code::PairUnreachable, Severity::Fail, Owner::Fabric, describe(rail, &parts))
        .with_remedy("have the switch or the uplinks between these groups of nodes checked");
    // The tests that look for the parts are not repeated, and the split explains their failures.
    findings.retain(|found| found.finding.code != Code::NotChecked || !rail.evidence.is_proven(found.port()));
    for found in findings.iter_mut().filter(|found| is_at_boundary(found)) {
        found.finding = split.clone();
    }
}

fn describe(rail: &RailView<'_>, parts: &[Vec<PortRef>]) -> String {
    let name = |part: &Vec<PortRef>| {
        let nodes = shortened(
            &host_list(part.iter().map(|&port| rail.evidence.node_name(port))),
            MAX_HOST_LIST_CHARS,
        );
        let switches: Option<Vec<_>> = part.iter().map(|&port| rail.evidence.recorded_switch(port)).collect();
        match switches {
            Some(switches) => format!("{nodes} on {}", shortened(&host_list(switches), MAX_HOST_LIST_CHARS)),
            None => nodes,
        }
    };
    let mut names: Vec<_> = parts.iter().take(MAX_PARTS_NAMED).map(name).collect();
    names.extend((parts.len() > MAX_PARTS_NAMED).then(|| "more".into()));
    format!(
        "the rail is split into {}: RDMA works within each group and not between them, so a switch is at fault",
        names.join(" and ")
    )
}

#[cfg(test)]
mod tests {
    use crate::check::blame::test_support::*;
    use crate::fixtures::{hosts, opened, report, report_of, run};
    use crate::model::cable::Cable;
    use crate::model::port_ref::PortRef;
    use crate::report::text::render;

    /// Each character of `sides` is the side of the split that a node is on.
    fn lines_for(sides: &str) -> Vec<String> {
        let side = |node: usize| sides.as_bytes()[node];
        let fabric = |link: crate::model::link::Link| {
            if side(link.from.node) == side(link.to.node) { PASS } else { SILENCE }
        };
        let mut lines = render(&report(cluster(sides.len(), 1), fabric));
        lines.retain(|line| line.ends_with(']'));
        lines
    }

    #[test]
    fn one_finding_names_the_parts_however_they_lie_in_the_ring() {
        for (sides, parts) in [
            ("aabb", "n[1-2] and n[3-4]"),
            ("abba", "n[1,4] and n[2-3]"),
            ("aabbaabb", "n[1-2,5-6] and n[3-4,7-8]"),
            ("aaabbbccc", "n[1-3] and n[4-6] and n[7-9]"),
        ] {
            let lines = lines_for(sides);
            assert!(lines.len() == 1 && lines[0].contains(&format!("split into {parts}: ")), "{lines:?}");
        }
    }

    #[test]
    fn each_part_is_named_with_its_recorded_switches() {
        let mut evidence = opened(cluster(5, 1));
        for (node, switch) in ["leaf1", "leaf1", "leaf2", "leaf2", "leaf3"].into_iter().enumerate() {
            let cable = Cable { switch_id: Some(switch.into()), ..Cable::default() };
            evidence.cables.insert(PortRef { node, port: 0 }, cable);
        }
        let fabric = hosts(|link| if (link.from.node < 2) == (link.to.node < 2) { PASS } else { SILENCE });
        let message = &report_of(&run(evidence, fabric)).findings[0].message;
        assert!(message.contains("split into n[1-2] on leaf1 and n[3-5] on leaf[2-3]: "), "{message}");
    }

    #[test]
    fn two_dead_paths_are_no_split() {
        let fabric = |link: crate::model::link::Link| {
            if [(1, 2), (3, 0)].contains(&(link.from.node, link.to.node)) { SILENCE } else { PASS }
        };
        let findings = report(cluster(4, 1), fabric).findings;
        assert!(!findings.is_empty() && findings.iter().all(|finding| !finding.message.contains("split")));
    }
}
