//! Tests of which cables and switches a report's findings point at.

use super::repairs::{Repairs, SuspectLink};
use super::step_report::Report;
use super::test_support::{at_minute, cabled, with_links_down};
use super::text::repair_lines;
use crate::fixtures::{cluster, dead, faulty, report};
use crate::model::drain::{DrainOutcome, FaultKey};
use crate::model::error_counters::ErrorCounters;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::outcome::Fault;

const NOTHING: [&str; 0] = [];

fn repairs(reports: &[Report]) -> Vec<String> {
    let Repairs { replace, miscabled, switches } = Repairs::of_reports(reports);
    let ports = |links: &[SuspectLink]| -> String {
        links.iter().map(|link| format!(" {}/{}", link.node, link.rail)).collect()
    };
    let mut lines = vec![format!("replace{}", ports(&replace)), format!("move{}", ports(&miscabled))];
    lines.retain(|line| line.contains(' '));
    lines.extend(
        switches
            .iter()
            .map(|one| format!("check {}:{}", one.switch.as_deref().unwrap_or("?"), ports(&one.ports))),
    );
    lines
}

/// Adds a warning about rail 0 of n2.
fn warned(mut report: Report, code: Code, owner: Owner) -> Report {
    report.add([Finding { rail: Some(0), ..Finding::new(code, Severity::Warn, owner, "").on_node("n2") }]);
    report
}

fn healthy() -> Report {
    cabled(with_links_down(4, 2, &[]), 4)
}

#[test]
fn a_cable_is_listed_once_with_its_ends_and_its_serial_number() {
    let down = warned(cabled(with_links_down(4, 2, &[(1, 0)]), 4), Code::PortErrors, Owner::Node);
    assert_eq!(
        repair_lines(&Repairs::of_reports(&[at_minute(0, down.clone()), at_minute(1, down)])),
        [
            "",
            "1 cable to replace:",
            "  NODE  RAIL  PORT  SWITCH             SWITCH PORT  SERIAL  WHY",
            "  n2    0     rxe0  r0-leaf0 (0x0000)  2            MT20    port-down,port-errors",
        ]
    );
    assert_eq!(repair_lines(&Repairs::of_reports(&[healthy()])), ["no cable to replace"]);
}

#[test]
fn a_dead_port_lists_its_cable_unless_something_else_explains_it() {
    let silent = || cabled(report(cluster(4, 1), dead(&[(1, 0)])), 4);
    assert_eq!(repairs(&[silent()]), ["replace n2/0"]);

    let [mut of_the_job, mut explained] = [silent(), silent()];
    of_the_job.apply_drain_outcome("n2", &FaultKey::rail(0), &DrainOutcome::NotReproduced);
    explained.findings[0].why = Some("it has no address".into());
    let either_end = cabled(report(cluster(2, 1), dead(&[(1, 0)])), 1);
    let corrupt = cabled(report(cluster(4, 1), faulty(&[(1, 0)], Fault::Corrupt)), 4);
    for report in [of_the_job, explained, either_end, corrupt] {
        assert!(!report.findings.is_empty());
        assert_eq!(repairs(&[report]), NOTHING);
    }
}

#[test]
fn of_the_warnings_only_those_about_the_link_itself_list_a_cable() {
    for code in [Code::PortErrors, Code::LinkRateLow, Code::PortFlapping] {
        assert_eq!(repairs(&[warned(healthy(), code, Owner::Node)]), ["replace n2/0"]);
        assert_eq!(repairs(&[warned(healthy(), code, Owner::Site)]), NOTHING);
    }
    for code in [Code::RailSlow, Code::PcieDegraded, Code::RailLossy, Code::PortDown] {
        assert_eq!(repairs(&[warned(healthy(), code, Owner::Node)]), NOTHING);
    }
    let mut one_drop = warned(healthy(), Code::PortFlapping, Owner::Node);
    one_drop.nodes[1].rails[0].error_counters =
        Some(ErrorCounters { link_drops: 1, ..ErrorCounters::default() });
    assert_eq!(repairs(&[one_drop]), NOTHING);
}

#[test]
fn a_switch_that_failed_ports_share_is_named_once_even_across_batches() {
    let whole = cabled(with_links_down(8, 1, &[(0, 0), (1, 0), (6, 0)]), 4);
    assert_eq!(repairs(&[whole]), ["replace n7/0", "check r0-leaf0: n1/0 n2/0"]);

    let [mut first, mut second] = [0, 4].map(|node| cabled(with_links_down(6, 1, &[(node, 0)]), 6));
    first.nodes.truncate(3);
    second.nodes.drain(..3);
    assert_eq!(repairs(&[first, second]), ["check r0-leaf0: n1/0 n5/0"]);
}

#[test]
fn more_faults_than_a_step_may_drain_are_still_cables_if_their_switches_differ() {
    let down = [(0, 0), (2, 0), (4, 0)];
    assert_eq!(repairs(&[cabled(with_links_down(8, 1, &down), 2)]), ["replace n1/0 n3/0 n5/0"]);
    assert_eq!(repairs(&[with_links_down(8, 1, &down)]), ["check ?: n1/0 n3/0 n5/0"]);
    assert_eq!(repairs(&[with_links_down(8, 3, &[(0, 0), (2, 1), (4, 2)])]), ["replace n1/0 n3/1 n5/2"]);
}

#[test]
fn with_no_record_slurms_leaf_is_named_only_if_the_rail_works_nowhere_under_it() {
    let under_leaves = |down| {
        let mut report = with_links_down(9, 1, down);
        (0..9).for_each(|node| report.nodes[node].leaf = Some(format!("leaf{}", node / 3)));
        repairs(&[report])
    };
    assert_eq!(under_leaves(&[(0, 0), (1, 0), (2, 0)]), ["check leaf0: n1/0 n2/0 n3/0"]);
    assert_eq!(under_leaves(&[(0, 0), (1, 0), (3, 0)]), ["replace n1/0 n2/0 n4/0"]);
}

#[test]
fn a_rail_that_works_nowhere_lists_no_cable() {
    let report = cabled(with_links_down(3, 2, &[(0, 1), (1, 1), (2, 1)]), 1);
    assert_eq!((report.findings.len(), repairs(&[report])), (1, Vec::new()));
}

#[test]
fn a_miscabled_port_is_to_be_moved_though_it_fails() {
    let silent = cabled(report(cluster(4, 1), dead(&[(1, 0)])), 4);
    assert_eq!(repairs(&[warned(silent, Code::RailCrossed, Owner::Fabric)]), ["move n2/0"]);
}

#[test]
fn a_cable_that_has_passed_since_is_not_listed() {
    let down = cabled(with_links_down(4, 2, &[(1, 0)]), 4);
    assert_eq!(repairs(&[at_minute(0, down), at_minute(1, healthy())]), NOTHING);
}
