//! Tests of the terminal map and the web page.

use super::{html, terminal};
use crate::fixtures::{cluster, dead, dead_gpus, examine_with, report, report_of, with_gpus};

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
