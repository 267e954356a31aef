//! Tests of what the nodes' inspections add to a report.

use std::collections::BTreeMap;

use super::merge::add_inspections;
use super::node_inspection::{Component, NodeInspection};
use crate::doctor::software::FileIdentity;
use crate::fixtures::{cluster, dead, dead_gpus, examine_with, report, report_of, with_gpus};
use crate::model::drain::DrainOutcome;
use crate::model::fabric::PortId;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::report::step_report::{Report, Verdict};
use crate::report::text::render;
use crate::topology::findings::at_port;

fn port(number: u8) -> PortId {
    PortId { device: format!("rxe{number}"), number: 1 }
}

/// The inspections of identical nodes with two rails and a GPU. `change` alters that of n2.
fn inspections(nodes: usize, change: impl FnOnce(&mut NodeInspection)) -> BTreeMap<String, NodeInspection> {
    let firmware = Some("28.41".into());
    let driver = Some("mlx5_core 24.10".into());
    let rail = Component { model: 1, firmware, driver, link_mbps: Some(400_000), ..Component::default() };
    let gpu = Component {
        model: 2,
        pci: Some("0000:80:00.0".into()),
        bar_bytes: Some(128 << 30),
        ..Component::default()
    };
    let components = vec![
        Component { port: Some(port(0)), ..rail.clone() },
        Component { port: Some(port(1)), ..rail },
        gpu,
    ];
    let mut inspection = NodeInspection { components, is_complete: true, ..NodeInspection::default() };
    inspection.diagnosis.libraries.push((
        "libucp.so.0".into(),
        FileIdentity { path: "/a".into(), build: "1".into(), stated_release: None },
    ));
    let mut all: BTreeMap<_, _> = (1..=nodes).map(|node| (format!("n{node}"), inspection.clone())).collect();
    change(all.get_mut("n2").unwrap());
    all
}

fn healthy_with(inspections: &BTreeMap<String, NodeInspection>, silenced_codes: &[Code]) -> Report {
    let mut report = report_of(&examine_with(with_gpus(cluster(inspections.len(), 2)), dead_gpus(&[])));
    add_inspections(&mut report, inspections, silenced_codes);
    report
}

fn library(inspection: &mut NodeInspection) -> &mut FileIdentity {
    let (_, identity) = &mut inspection.diagnosis.libraries[0];
    identity
}

fn acs(gpu: &str) -> Finding {
    let finding = Finding::new(Code::AcsRedirect, Severity::Warn, Owner::Node, "ACS is on");
    Finding { gpu: Some(gpu.into()), ..at_port(&port(1), finding) }
}

#[test]
fn identical_nodes_have_no_findings_and_their_firmware_is_recorded() {
    let report = healthy_with(&inspections(3, |_| ()), &[]);
    assert_eq!((report.verdict, report.findings.len()), (Verdict::Pass, 0));
    assert_eq!(report.nodes[2].rails[1].firmware.as_deref(), Some("28.41"));
}

#[test]
fn the_node_that_differs_is_named() {
    type Change = fn(&mut NodeInspection);
    let cases: [(Change, &str); 5] = [
        (
            |n2| n2.components[1].firmware = Some("28.39".into()),
            "n2 rail 1 (rxe1): the firmware is 28.39, and 28.41 on n[1,3];",
        ),
        (
            |n2| n2.components[0].driver = Some("x".into()),
            "n2 rail 0 (rxe0): the driver is x, and mlx5_core 24.10 on n[1,3];",
        ),
        (
            |n2| n2.components[0].link_mbps = Some(2500),
            "n2 rail 0 (rxe0): the link's rate is 2.5 Gb/s, and 400 Gb/s on n[1,3];",
        ),
        (
            |n2| n2.components[2].bar_bytes = Some(256 << 20),
            "n2 (GPU 0000:80:00.0): the GPU's PCIe memory window (BAR) is 256 MiB, and 128 GiB",
        ),
        (|n2| library(n2).build = "2".into(), "n2: libucp.so.0 is /a (build 2), and /a (build 1) on n[1,3];"),
    ];
    for (change, expected) in cases {
        let lines = render(&healthy_with(&inspections(3, change), &[]));
        assert!(lines.len() == 2 && lines[1].starts_with(&format!("  warning: {expected}")), "{lines:?}");
    }
    let (change_firmware, _) = cases[0];
    let of_two = healthy_with(&inspections(2, change_firmware), &[]);
    assert_eq!(of_two.findings[0].owner, Owner::Unknown);
    assert_eq!(
        healthy_with(&inspections(3, change_firmware), &[Code::FirmwareDiffers]).verdict,
        Verdict::Pass
    );
}

#[test]
fn another_model_an_unknown_version_a_faster_link_and_another_mount_give_no_finding() {
    let report = healthy_with(
        &inspections(3, |n2| {
            n2.components[1] =
                Component { model: 9, firmware: Some("1.1".into()), ..n2.components[1].clone() };
            n2.components[0].firmware = None;
            n2.components[0].link_mbps = Some(800_000);
            library(n2).path = "/b".into();
        }),
        &[],
    );
    assert_eq!(report.findings, []);
}

#[test]
fn the_same_warning_on_most_nodes_is_the_sites_and_has_a_host_list() {
    let mut all = inspections(500, |_| ());
    all.values_mut().for_each(|inspection| inspection.findings.push(acs("g")));
    all.get_mut("n7").unwrap().drain_outcome = Some(DrainOutcome::Annotated("only that".into()));
    let report = healthy_with(&all, &[]);
    let [Finding { owner: Owner::Site, nodes, done, .. }] = &report.findings[..] else {
        panic!("{report:?}")
    };
    assert_eq!(
        (nodes.as_deref(), done.as_deref()),
        (Some("n[1-500]"), Some("n7 annotated, not drained: only that"))
    );
    assert_eq!(report.actions.len(), 1);
}

#[test]
fn a_setting_explains_the_failure_of_its_own_gpu_and_is_printed_once() {
    let lines = |gpu: &str| {
        let mut report = report_of(&examine_with(with_gpus(cluster(3, 2)), dead_gpus(&[(1, 1)])));
        add_inspections(&mut report, &inspections(3, |n2| n2.findings.push(acs(gpu))), &[]);
        render(&report).into_iter().filter(|line| line.contains("ACS is on")).collect::<Vec<_>>()
    };
    assert_eq!(lines("0000:81:00.0"), ["    why   ACS is on"]);
    assert!(matches!(&lines("0000:80:00.0")[..], [line] if line.starts_with("  warning")));
}

#[test]
fn a_warning_that_does_not_fit_in_the_why_line_keeps_a_line_of_its_own() {
    let warnings = ["first", "second", "third"]
        .map(|message| Finding { message: message.into(), ..acs("0000:81:00.0") });
    let mut report = report_of(&examine_with(with_gpus(cluster(3, 2)), dead_gpus(&[(1, 1)])));
    add_inspections(&mut report, &inspections(3, |n2| n2.findings.extend(warnings)), &[]);
    let lines = render(&report);
    assert_eq!(lines[2], "    why   first; second");
    assert!(
        matches!(&lines[4..], [line] if line.starts_with("  warning") && line.contains("third")),
        "{lines:?}"
    );
}

#[test]
fn a_clue_shows_only_beside_a_failure_and_a_gap_only_in_the_pass_line() {
    let clue =
        at_port(&port(1), Finding::new(Code::RailUnreachable, Severity::Info, Owner::Node, "no address"));
    let all = inspections(3, |n2| n2.findings.push(clue));
    assert_eq!(healthy_with(&all, &[]).findings, []);
    let mut failed = report(cluster(3, 2), dead(&[(1, 1)]));
    add_inspections(&mut failed, &all, &[]);
    assert_eq!(failed.findings[0].why.as_deref(), Some("no address"));

    let lines = render(&healthy_with(&inspections(3, |n2| n2.is_complete = false), &[]));
    assert!(
        matches!(&lines[..], [line] if line.contains("; a node was not inspected in time (")),
        "{lines:?}"
    );
}

#[test]
fn a_finding_that_nodes_share_keeps_its_cause() {
    let clue =
        at_port(&port(1), Finding::new(Code::RailUnreachable, Severity::Info, Owner::Node, "no address"));
    let mut all = inspections(8, |n2| n2.findings.push(clue.clone()));
    let why = |all: &_| {
        let mut failed = report(cluster(8, 2), dead(&[(0, 1), (1, 1), (2, 1)]));
        add_inspections(&mut failed, all, &[]);
        let [Finding { nodes: Some(_), why, .. }] = &failed.findings[..] else { panic!("{failed:?}") };
        why.clone().unwrap()
    };
    assert_eq!(why(&all), "on n2, no address");
    all.values_mut().for_each(|inspection| inspection.findings = vec![clue.clone()]);
    assert_eq!(why(&all), "no address");
}

#[test]
fn a_step_without_gpus_gets_no_findings_about_them() {
    let mut report = report(cluster(3, 2), dead(&[]));
    add_inspections(&mut report, &inspections(3, |n2| n2.findings.push(acs("g"))), &[]);
    assert_eq!(report.findings, []);
}
