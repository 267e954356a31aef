//! Tests of the terminal map and the web page.

use super::{html, terminal};
use crate::fixtures::{cluster, dead, dead_gpus, examine_with, report, report_of, with_gpus};
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::report::nodes::Status;
use crate::report::operations::{OperationFailure, OperationResult, Operations};
use crate::report::paths::RailPaths;
use crate::report::step_report::Report;
use crate::report::test_support::{at_minute, cabled, covered, dead_path, sources, with_links_down};

/// The parts must come in this order.
#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no `{part}` in what is left: {rest}")).1;
    }
}

/// Rail 0 has a dead path, and rail 1 a link that is down. The sweep has covered rails 1 and 2, and not rail 3.
fn with_every_fault(nodes: usize, rails: u8, per_leaf: usize) -> Report {
    let mut report = at_minute(0, cabled(with_links_down(nodes, rails, &[(nodes - 1, 1)]), per_leaf));
    let sprayed = RailPaths {
        status: Status::Skipped,
        reason: Some("packets are sprayed".into()),
        coverage: None,
        ..covered(3)
    };
    report.paths = vec![dead_path(), covered(1), covered(2), sprayed];
    report
}

#[test]
fn nodes_with_the_same_marks_share_a_row_and_the_worst_come_first() {
    let report = report_of(&examine_with(with_gpus(cluster(600, 2)), dead_gpus(&[(6, 1)])));
    let drawn = terminal::draw(&report, false);
    assert_eq!(
        drawn.lines().take(4).collect::<Vec<_>>(),
        [
            "NODES        COUNT node   r0   r1",
            "n7               1    -   ok GPU!",
            "n[1-6,8-600]   599    -   ok   ok",
            "ok: passed; GPU!: failed in GPU memory; -: no port, or no finding",
        ]
    );
    assert!(!drawn.contains('\x1b') && terminal::draw(&report, true).contains("\x1b[1;31mGPU!"));
}

#[test]
fn markup_and_control_characters_in_a_report_are_neutralised() {
    let mut report = report(cluster(3, 1), dead(&[(1, 0)]));
    let hostile = "\"><script>\x1b[2J\n&";
    report.nodes[0].name = hostile.into();
    let finding = &mut report.findings[0];
    finding.message = hostile.into();
    finding.remedy = hostile.into();
    finding.device = Some(hostile.into());
    finding.done = Some(hostile.into());
    finding.nodes = Some(hostile.into());
    let page = html::page(&report);
    assert!(
        !page.contains("<script")
            && !page.contains('\x1b')
            && page.contains("&quot;&gt;&lt;script&gt; [2J &amp;")
    );
    assert!(!terminal::draw(&report, false).contains('\x1b'));
}

#[test]
fn no_text_of_any_field_becomes_markup() {
    fn spoil(value: &mut serde_json::Value, key: &str) {
        let enums = [
            "verdict",
            "code",
            "severity",
            "owner",
            "role",
            "transport",
            "status",
            "time",
            "address",
            "last_hop",
        ];
        match value {
            serde_json::Value::String(text)
                if !enums.contains(&key) && !["pass", "fail", "skipped"].contains(&&**text) =>
            {
                text.push_str("\"><script>\x1b\u{202e}");
            }
            serde_json::Value::Array(items) => items.iter_mut().for_each(|item| spoil(item, key)),
            serde_json::Value::Object(fields) => fields.iter_mut().for_each(|(key, item)| spoil(item, key)),
            _ => {}
        }
    }
    let mut json = serde_json::to_value(with_every_fault(4, 4, 2)).unwrap();
    spoil(&mut json, "");
    let reports = [serde_json::from_value(json).unwrap()];
    let mut sources = sources(&reports);
    sources[0].file = "<script>\x1b";
    for page in [html::page(&reports[0]), html::page_of_several(&sources, &["<script>\x1b".into()])] {
        assert_has(&page, &["MT41&quot;&gt;&lt;script&gt;"]);
        for outside in ["<script", "\x1b", "\u{202e}", "src=", "href=", "url(", "@import"] {
            assert!(!page.contains(outside), "{outside}");
        }
    }
    let text = terminal::draw(&reports[0], false) + &terminal::draw_several(&sources, false);
    assert!(text.contains("<script>") && !text.contains(['\x1b', '\u{202e}']));
}

#[test]
fn the_text_ends_with_the_coverage_the_dead_flows_and_the_origin() {
    let text = terminal::draw(&with_every_fault(4, 4, 2), false);
    assert_eq!(
        text.lines().skip_while(|line| !line.starts_with("  paths")).collect::<Vec<_>>(),
        [
            "  paths of rail 0: a path is dead at r0-leaf0; 1 flow failed twice, and 64 flows passed",
            "  paths of rail 3: not covered: packets are sprayed; 64 flows passed",
            "  paths of rails 1,2: 64 flows passed, at least 64 from each of 2 leaves; they would find one dead path of 16 with 98.3% confidence",
            "  dead flows of rail 0:",
            "    FROM     LEAF      ADDRESS   TO       LEAF      ADDRESS   UDP SOURCE PORT  LAST HOP",
            "    n1 rxe0  r0-leaf0  10.0.0.1  n3 rxe0  r0-leaf1  10.0.0.3  49170            10.9.9.1 (hop 1)",
            "  checked 2026-03-01 10:00:00 UTC, cluster lab, user ann",
        ]
    );
}

#[test]
fn the_page_shows_the_cable_the_dead_path_the_speeds_and_the_coverage() {
    assert_has(
        &html::page(&with_every_fault(4, 4, 2)),
        &[
            "2026-03-01 10:00:00 UTC, cluster lab, user ann",
            "<td>port-down</td>",
            "1 cable to replace",
            "<h3>r1-leaf1 ",
            ">1X</b>",
            "cable MT41 to r1-leaf1 port 2, last seen 2 h ago",
            "X dead path on rail 0</b></div><h3>r0-leaf0 ",
            ">0P</b>",
            "<td>10.0.0.1</td>",
            "<td>10.0.0.3</td><td>49170</td><td>10.9.9.1 (hop 1)</td>",
            "<td>rail 0</td><td>100 Gb/s with all rails busy</td><td>2.00 us</td>",
            "not covered: packets are sprayed",
            "one dead path of 16 with 98.3% confidence",
        ],
    );
}

#[test]
fn a_healthy_page_marks_nothing_and_claims_no_sweep_that_the_report_lacks() {
    let mut report = cabled(with_links_down(4, 2, &[]), 2);
    report.paths.clear();
    let page = html::page(&report);
    assert_has(&page, &["<p>None.</p>", "<h3>r0-leaf0 ", ">n1<", ">n2<", "<h3>r0-leaf1 ", "not covered"]);
    assert!(["Fail\"", "dead path", "to replace", "confidence"].iter().all(|fault| !page.contains(fault)));
}

#[test]
fn a_page_of_1024_nodes_is_small_and_has_its_faults_first() {
    let page = html::page(&with_every_fault(1024, 8, 32));
    assert_has(
        &page,
        &["<h3>r1-leaf31 ", ">n1024<", "<h3>r0-leaf0 ", "Bandwidth and latency", "<h3>r0-leaf1 "],
    );
    assert_eq!((page.matches("<h3>").count(), page.matches(" title=").count()), (256, 8192));
    assert!(page.len() < 600_000, "{}", page.len());
}

#[test]
fn several_reports_make_one_map_in_which_a_repaired_fault_is_history() {
    let reports = [(0, 0), (1, 2)]
        .map(|(minute, node)| at_minute(minute, cabled(with_links_down(4, 1, &[(node, 0)]), 4)));
    assert_has(
        &html::page_of_several(&sources(&reports), &["c.json: it is empty".into()]),
        &[
            "<h1>fabric-check: 2 reports: 2 fail</h1>",
            "c.json: it is empty",
            "<b>n3</b>",
            "b.json, 2026-03-01 10:01:00 UTC",
            "1 cable to replace",
            "Earlier findings",
            "<b>n1</b>",
        ],
    );
    assert_has(
        &terminal::draw_several(&sources(&reports), false),
        &[
            "cluster lab, 2 reports: 2 fail\n",
            "  fail     2026-03-01 10:01:00 UTC  ann   -         n[1-4]  b.json\n",
            "n3         1    - FAIL\nn1         1    -  was\nn[2,4]     2    -   ok\n",
            "b.json: FAILED\n",
            "1 cable to replace",
        ],
    );
}

#[test]
fn the_page_counts_each_operation_and_calls_none_passed_that_was_not_tried() {
    let mut report = with_links_down(3, 1, &[]);
    let passed = || OperationResult { status: Status::Pass, failure: None, reason: None };
    let refused = OperationResult {
        status: Status::Fail,
        failure: Some(OperationFailure::Always),
        reason: Some("no atomics".into()),
    };
    for (node, fetch_and_add) in report.nodes.iter_mut().zip([Some(passed()), Some(refused), None]) {
        node.rails[0].host.operations = fetch_and_add.map(|fetch_and_add| {
            Box::new(Operations {
                atomic_access: passed(),
                write_with_immediate: passed(),
                send: passed(),
                fetch_and_add,
            })
        });
    }
    assert_has(
        &html::page(&report),
        &[
            "<td>write and read</td>",
            "3 passed",
            "3 not tested</b> the step has no GPUs",
            "<td>fetch-and-add</td>",
            "1 failed</b> no atomics",
            "1 passed",
            "1 not tested",
            "3 not tested",
        ],
    );
}

#[test]
fn the_ports_at_a_dead_path_are_not_shown_as_failed() {
    let mut report = cabled(with_links_down(4, 1, &[]), 2);
    let finding = Finding::new(Code::PathDead, Severity::Fail, Owner::Fabric, "a path is dead");
    report.add([Finding { rail: Some(0), nodes: Some("n[1-3]".into()), ..finding }]);
    let text = terminal::draw(&report, false);
    assert_has(&text, &["n[1-3]     3    - PATH\nn4         1    -   ok\n"]);
}
