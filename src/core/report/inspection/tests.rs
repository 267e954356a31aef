//! What the nodes' checkups add to a report.

use super::*;
use crate::doctor::examiner::Identity;
use crate::fixtures::{cluster, dead, dead_gpus, examine_with, report, report_of, with_gpus};
use crate::report::Verdict;
use crate::report::text::render;
use crate::topology::findings::about;

fn port(number: u8) -> PortId {
    PortId { device: format!("rxe{number}"), number: 1 }
}

/// Like nodes with two rails and a GPU, of which `change` alters the second.
fn checkups(nodes: usize, change: impl FnOnce(&mut NodeInspection)) -> BTreeMap<String, NodeInspection> {
    let (firmware, driver) = (Some("28.41".into()), Some("mlx5_core 24.10".into()));
    let rail = Component { model: 1, firmware, driver, megabits: Some(400_000), ..Component::default() };
    let gpu = Component {
        model: 2,
        pci: Some("0000:80:00.0".into()),
        bar_bytes: Some(128 << 30),
        ..Component::default()
    };
    let parts = vec![
        Component { port: Some(port(0)), ..rail.clone() },
        Component { port: Some(port(1)), ..rail },
        gpu,
    ];
    let mut checkup = NodeInspection { parts, is_complete: true, ..NodeInspection::default() };
    checkup
        .diagnosis
        .libraries
        .push(("libucp.so.0".into(), Identity { path: "/a".into(), build: "1".into() }));
    let mut all: BTreeMap<_, _> = (1..=nodes).map(|node| (format!("n{node}"), checkup.clone())).collect();
    change(all.get_mut("n2").unwrap());
    all
}

fn healthy_with(checkups: &BTreeMap<String, NodeInspection>, silence: &[Code]) -> Report {
    let mut report = report_of(&examine_with(with_gpus(cluster(checkups.len(), 2)), dead_gpus(&[])));
    add_to(&mut report, checkups, silence);
    report
}

fn acs(gpu: &str) -> Finding {
    let finding = Finding::new(Code::AcsRedirect, Severity::Warn, Owner::Node, "ACS is on");
    Finding { gpu: Some(gpu.into()), ..about(&port(1), finding) }
}

#[test]
fn like_nodes_raise_nothing_and_their_firmware_is_logged() {
    let report = healthy_with(&checkups(3, |_| ()), &[]);
    assert_eq!((report.verdict, report.findings.len()), (Verdict::Pass, 0));
    assert_eq!(report.nodes[2].rails[1].firmware.as_deref(), Some("28.41"));
}

#[test]
fn the_odd_one_out_is_named() {
    type Change = fn(&mut NodeInspection);
    let cases: [(Change, &str); 5] = [
        (
            |it| it.parts[1].firmware = Some("28.39".into()),
            "n2 rail 1 (rxe1): the firmware is 28.39, and 28.41 on n[1,3];",
        ),
        (
            |it| it.parts[0].driver = Some("x".into()),
            "n2 rail 0 (rxe0): the driver is x, and mlx5_core 24.10 on n[1,3];",
        ),
        (
            |it| it.parts[0].megabits = Some(2500),
            "n2 rail 0 (rxe0): the link's rate is 2.5 Gb/s, and 400 Gb/s on n[1,3];",
        ),
        (
            |it| it.parts[2].bar_bytes = Some(256 << 20),
            "n2 (GPU 0000:80:00.0): the GPU's window for NICs is 256 MiB, and 128 GiB",
        ),
        (
            |it| it.diagnosis.libraries[0].1.build = "2".into(),
            "n2: libucp.so.0 is /a (build 2), and /a (build 1) on n[1,3];",
        ),
    ];
    for (change, expected) in cases {
        let lines = render(&healthy_with(&checkups(3, change), &[]));
        assert!(lines.len() == 2 && lines[1].starts_with(&format!("  warning: {expected}")), "{lines:?}");
    }
    let of_two = healthy_with(&checkups(2, cases[0].0), &[]);
    assert_eq!(of_two.findings[0].owner, Owner::Unknown);
    assert_eq!(healthy_with(&checkups(3, cases[0].0), &[Code::FirmwareDiffers]).verdict, Verdict::Pass);
}

#[test]
fn another_model_an_unknown_version_a_faster_link_and_another_mount_are_no_oddities() {
    let report = healthy_with(
        &checkups(3, |it| {
            it.parts[1] = Component { model: 9, firmware: Some("1.1".into()), ..it.parts[1].clone() };
            (it.parts[0].firmware, it.parts[0].megabits) = (None, Some(800_000));
            it.diagnosis.libraries[0].1.path = "/b".into();
        }),
        &[],
    );
    assert_eq!(report.findings, []);
}

#[test]
fn the_same_warning_on_most_nodes_is_the_sites_and_has_a_host_list() {
    let mut all = checkups(500, |_| ());
    all.values_mut().for_each(|checkup| checkup.findings.push(acs("g")));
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
fn a_setting_explains_the_failure_of_its_own_gpu_and_is_said_once() {
    let lines = |gpu: &str| {
        let mut report = report_of(&examine_with(with_gpus(cluster(3, 2)), dead_gpus(&[(1, 1)])));
        add_to(&mut report, &checkups(3, |it| it.findings.push(acs(gpu))), &[]);
        render(&report).into_iter().filter(|line| line.contains("ACS is on")).collect::<Vec<_>>()
    };
    assert_eq!(lines("0000:81:00.0"), ["    why   ACS is on"]);
    assert!(matches!(&lines("0000:80:00.0")[..], [line] if line.starts_with("  warning")));
}

#[test]
fn a_clue_shows_only_beside_a_failure_and_a_gap_only_in_the_pass_line() {
    let clue =
        about(&port(1), Finding::new(Code::RailUnreachable, Severity::Info, Owner::Node, "no address"));
    let all = checkups(3, |it| it.findings.push(clue));
    assert_eq!(healthy_with(&all, &[]).findings, []);
    let mut failed = report(cluster(3, 2), dead(&[(1, 1)]));
    add_to(&mut failed, &all, &[]);
    assert_eq!(failed.findings[0].why.as_deref(), Some("no address"));

    let lines = render(&healthy_with(&checkups(3, |it| it.is_complete = false), &[]));
    assert!(
        matches!(&lines[..], [line] if line.contains("; a node was not inspected in time (")),
        "{lines:?}"
    );
}

#[test]
fn a_finding_that_nodes_share_keeps_its_cause() {
    let clue =
        about(&port(1), Finding::new(Code::RailUnreachable, Severity::Info, Owner::Node, "no address"));
    let mut all = checkups(8, |it| it.findings.push(clue.clone()));
    let why = |all: &_| {
        let mut failed = report(cluster(8, 2), dead(&[(0, 1), (1, 1), (2, 1)]));
        add_to(&mut failed, all, &[]);
        let [Finding { nodes: Some(_), why, .. }] = &failed.findings[..] else { panic!("{failed:?}") };
        why.clone().unwrap()
    };
    assert_eq!(why(&all), "on n2, no address");
    all.values_mut().for_each(|it| it.findings = vec![clue.clone()]);
    assert_eq!(why(&all), "no address");
}

#[test]
fn a_step_without_gpus_hears_nothing_of_them() {
    let mut report = report(cluster(3, 2), dead(&[]));
    add_to(&mut report, &checkups(3, |it| it.findings.push(acs("g"))), &[]);
    assert_eq!(report.findings, []);
}
