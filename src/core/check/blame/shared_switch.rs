//! Blames a switch, by name, when the ports of several nodes fail and were last seen to be cabled to it.

use std::collections::{BTreeMap, BTreeSet};

use super::port_finding::PortFinding;
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Owner};
use crate::wording::{host_list, shortened};

const MAX_NAMES_CHARS: usize = 200;

/// The ports may be on any rails. Those of one node do not count as several, since one card may have them all.
pub fn apply(evidence: &Evidence, findings: &mut [PortFinding]) {
    let switch_of =
        |found: &PortFinding| evidence.recorded_switch(found.port()).filter(|_| has_failed(found));
    let mut nodes_by_switch: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
    for found in findings.iter() {
        if let Some(switch) = switch_of(found) {
            nodes_by_switch.entry(switch).or_default().insert(found.node());
        }
    }
    let mut switches_by_rail: BTreeMap<usize, BTreeSet<&str>> = BTreeMap::new();
    for found in findings.iter_mut() {
        if let Some(switch) = switch_of(found).filter(|switch| nodes_by_switch[switch].len() > 1) {
            switches_by_rail.entry(found.rail).or_default().insert(switch);
            found.finding.owner = Owner::Fabric;
        }
    }
    // The fabric's faults on one rail are folded into one finding, which has one remedy.
    let remedies: BTreeMap<_, _> =
        switches_by_rail.iter().map(|(rail, switches)| (rail, remedy(switches))).collect();
    for found in findings.iter_mut().filter(|found| has_failed(found) && found.finding.owner == Owner::Fabric)
    {
        if let Some(remedy) = remedies.get(&found.rail) {
            found.finding.remedy.clone_from(remedy);
        }
    }
}

/// Of two ports that fail only with each other, one may be sound. A port that waits for a subnet manager has a remedy
/// of its own.
fn has_failed(found: &PortFinding) -> bool {
    let finding = &found.finding;
    let is_own_failure = match finding.code {
        Code::PortDown | Code::PortFlapping => true,
        Code::PortInactive | Code::NoSharedPartition => false,
        _ => matches!(finding.owner, Owner::Node | Owner::Fabric),
    };
    found.is_failure() && found.suspect.is_host() && finding.is_about_a_link() && is_own_failure
}

fn remedy(switches: &BTreeSet<&str>) -> String {
    let names = shortened(&host_list(switches.iter().copied()), MAX_NAMES_CHARS);
    match switches.len() {
        1 => format!("several failed ports are cabled to switch {names}: have that switch checked"),
        _ => format!("several failed ports are cabled to each of the switches {names}: have those checked"),
    }
}

#[cfg(test)]
mod tests {
    use crate::check::blame::assess;
    use crate::check::blame::test_support::*;
    use crate::fixtures::{hosts, opened, run};
    use crate::model::cable::{Cable, with_distinct_names};
    use crate::model::node::Node;
    use crate::model::port_ref::PortRef;

    /// Each character of `switches` is a node's switch, on all its rails. Gives the findings, and the first remedy.
    fn blame_on(switches: &str, nodes: Vec<Node>, dead_ports: &[(usize, usize)]) -> (Vec<String>, String) {
        let mut evidence = opened(nodes);
        for (node, switch) in switches.chars().enumerate() {
            let name = Some(if switch.is_numeric() { "default".into() } else { format!("leaf-{switch}") });
            let cable = Cable { switch: name, switch_id: Some(format!("0x{switch}")), ..Cable::default() };
            let ports: Vec<PortRef> = evidence.ports_of(node).collect();
            evidence.cables.extend(ports.into_iter().map(|port| (port, cable.clone())));
        }
        evidence.cables = with_distinct_names(evidence.cables);
        let evidence = run(evidence, hosts(dead(dead_ports)));
        (summary(&evidence), assess(&evidence, 2).findings.remove(0).remedy)
    }

    #[test]
    fn ports_that_fail_on_one_switch_are_the_fabrics_and_the_switch_is_named() {
        let (found, remedy) = blame_on("aabbbb", cluster(6, 1), &[(0, 0), (1, 0)]);
        assert_eq!(found, each(&[1, 2], "0 RailUnreachable Fail Fabric"));
        assert_eq!(remedy, "several failed ports are cabled to switch leaf-a: have that switch checked");

        let mut nodes = with_history(cluster(6, 2));
        unplug(&mut nodes[0].ports[0]);
        let (found, _) = blame_on("aaaaaa", nodes, &[(3, 1)]);
        assert_eq!(found, ["n1/0 PortDown Fail Fabric", "n4/1 RailUnreachable Fail Fabric"]);
    }

    #[test]
    fn lone_faulty_nodes_beside_sound_neighbours_are_blamed_even_if_their_switches_have_one_name() {
        for switches in ["aaabbb", "111222"] {
            let (found, _) = blame_on(switches, cluster(6, 1), &[(0, 0), (3, 0)]);
            assert_eq!(found, each(&[1, 4], "0 RailUnreachable Fail Node!"));
        }
        let (found, _) = blame_on("aaaa", cluster(4, 2), &[(0, 0), (0, 1)]);
        assert_eq!(found, ["n1/0 RailUnreachable Fail Node!", "n1/1 RailUnreachable Fail Node!"]);
    }

    #[test]
    fn a_dead_port_is_tried_with_its_one_neighbour_and_is_not_blamed_without_any() {
        let far_apart = format!("a{}a{}", "b".repeat(20), "b".repeat(20));
        assert_eq!(blame_on(&far_apart, cluster(42, 1), &[(21, 0)]).0, ["n22/0 RailUnreachable Fail Node!"]);
        assert_eq!(blame_on("abbb", cluster(4, 1), &[(0, 0)]).0, ["n1/0 RailUnreachable Fail Fabric"]);
    }

    #[test]
    fn a_pair_that_cannot_tell_which_end_fails_does_not_blame_its_switch() {
        assert_eq!(
            blame_on("aa", cluster(2, 1), &[(0, 0)]).0,
            each(&[1, 2], "0 RailUnreachable Fail Unknown")
        );
    }
}
