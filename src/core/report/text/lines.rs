//! Which lines each verdict prints, and in which order.

use std::collections::BTreeSet;

use fabric_check_contract::handoff::Subject;

use super::groups::{FindingGroup, group_findings, rail_list};
use super::summary::{pass_line, reused_pass_line};
use super::tables::table_lines;
use crate::model::finding::{Code, Finding, Severity};
use crate::report::step_report::{Decision, Report, Reused, Verdict};

/// Each section shows at most this many groups of findings.
const MAX_GROUPS: usize = 8;

pub fn render(report: &Report) -> Vec<String> {
    let findings = &report.findings;
    let unchecked = group_findings(findings, |finding| finding.code.is_unchecked());
    let explained = devices_with_a_why_line(findings);
    let warnings = group_findings(findings, |finding| needs_a_warning_line(finding, &explained));
    let reuse = report.reused.map(reuse_clause);
    if let Some(reuse) = reuse.as_ref().filter(|_| report.verdict != Verdict::Fail) {
        return vec![reused_pass_line(report, reuse, warnings.len())];
    }

    let mut lines = Vec::new();
    match report.verdict {
        Verdict::Pass | Verdict::Warn => lines.push(pass_line(report)),
        Verdict::Inconclusive if report.was_interrupted() => {
            return vec![format!("interrupted{}", decision_clause(report))];
        }
        Verdict::Inconclusive => lines.push(inconclusive_line(report, &unchecked)),
        Verdict::Fail => {
            let failures = group_findings(findings, |finding| finding.severity == Severity::Fail);
            lines.push(format!("FAILED{}", decision_clause(report)));
            lines.extend(section(&failures, |group| group.failure_lines(report)));
            lines.extend(section(&unchecked, FindingGroup::not_checked_lines));
        }
    }
    lines.extend(section(&warnings, |group| group.warning_lines(report)));
    lines.extend(notes(findings));
    if let Some(fabric) = &report.fabric {
        lines.extend(table_lines(report, fabric));
    }
    lines.extend(reuse.iter().chain(&report.remark).map(|remark| format!("  {remark}")));
    lines
}

/// The lines for those findings that are only notes.
pub fn notes(findings: &[Finding]) -> Vec<String> {
    section(&group_findings(findings, needs_a_note_line), FindingGroup::note_lines)
}

/// The first line of [`render`].
pub fn headline(report: &Report) -> String {
    render(report).into_iter().next().unwrap_or_default()
}

/// The lines for a step that reuses its job's check. The user has seen that, so only the doctor's `new` findings follow.
pub fn render_new(report: &Report, new: &[Finding]) -> Vec<String> {
    let reuse = report.reused.map(reuse_clause).unwrap_or_default();
    let failures = group_findings(new, |finding| finding.severity == Severity::Fail);
    let warnings = group_findings(new, |finding| needs_a_warning_line(finding, &BTreeSet::new()));
    let mut lines = vec![match report.verdict {
        Verdict::Fail if failures.is_empty() => format!("FAILED{}: {reuse}", decision_clause(report)),
        _ => headline(report),
    }];
    lines.extend(section(&failures, |group| group.failure_lines(report)));
    lines.extend(section(&warnings, |group| group.warning_lines(report)));
    lines.extend(report.remark.iter().map(|remark| format!("  {remark}")));
    lines
}

fn reuse_clause(Reused { step, whole_job, age }: Reused) -> String {
    let checked = if whole_job { "the job".into() } else { format!("step {step}") };
    format!("reusing the check of {checked}, {age} s ago")
}

fn decision_clause(report: &Report) -> String {
    let subject = report.subject.unwrap_or(Subject::Job);
    match report.decision {
        Some(Decision::Start) => format!(", starting the {subject} anyway"),
        Some(Decision::Degrade) => {
            let rails = rail_list(report.withdrawn_rails.iter().copied().collect());
            format!(", starting the {subject} without {rails}")
        }
        Some(Decision::Requeue) => ", requeueing the job".into(),
        Some(Decision::Refuse) => format!(", {subject} not started"),
        None => String::new(),
    }
}

fn inconclusive_line(report: &Report, unchecked: &[FindingGroup<'_>]) -> String {
    let start = format!("inconclusive{}: ", decision_clause(report));
    // The line names what stopped the check, in preference to the ports that this left unchecked.
    let shown = unchecked
        .iter()
        .min_by_key(|group| (group.first.code == Code::NotChecked, group.first.rail.is_none()));
    let Some(shown) = shown else { return start };
    let others = match unchecked.len() - 1 {
        0 => String::new(),
        count => format!(" (and {count} more)"),
    };
    shown.with_code(format!("{start}{}{others}", shown.description()))
}

/// A finding's node and device.
type Device<'a> = (&'a Option<String>, &'a Option<String>);

/// A finding that something was not checked prints no `why`.
fn devices_with_a_why_line(findings: &[Finding]) -> BTreeSet<Device<'_>> {
    let explained = findings.iter().filter(|effect| effect.why.is_some() && !effect.code.is_unchecked());
    explained.map(|effect| (&effect.node, &effect.device)).collect()
}

/// A warning needs no line of its own if a `why` line for the same node and device repeats it, and it has no
/// `done` line to show.
fn needs_a_warning_line(finding: &Finding, explained: &BTreeSet<Device<'_>>) -> bool {
    let is_repeated =
        finding.is_cause && finding.done.is_none() && explained.contains(&(&finding.node, &finding.device));
    finding.severity == Severity::Warn && !finding.code.is_unchecked() && !is_repeated
}

/// What was not inspected gets no line, so that a pass stays one line.
fn needs_a_note_line(finding: &Finding) -> bool {
    finding.severity == Severity::Info && finding.code != Code::NotInspected
}

fn section<'a>(
    groups: &[FindingGroup<'a>],
    lines_of: impl Fn(&FindingGroup<'a>) -> Vec<String>,
) -> Vec<String> {
    let mut lines: Vec<_> = groups.iter().take(MAX_GROUPS).flat_map(lines_of).collect();
    if groups.len() > MAX_GROUPS {
        lines.push(format!("  and {} more, which the JSON report lists", groups.len() - MAX_GROUPS));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{
        PASS, SILENCE, cluster, dead, dead_gpus, examine_fully, examine_with, gpu, hosts, opened, report,
        report_of, run, with_gpus,
    };
    use crate::model::drain::{DrainOutcome, FaultKey};
    use crate::model::finding::Owner;
    use crate::model::gpu::{GpuAccess, GpuPath};
    use crate::model::port_problem::PortProblem;

    fn render(report: &Report, decision: Decision) -> Vec<String> {
        let mut report = report.clone();
        report.decision = Some(decision);
        super::render(&report)
    }

    #[test]
    fn a_pass_is_one_line_that_claims_no_more_than_was_tested() {
        let line = |nodes| render(&report(nodes, dead(&[])), Decision::Start);
        assert_eq!(
            line(cluster(64, 8)),
            [
                "64 nodes x 8 rails ok, host memory only (the step has no GPUs), 100 Gb/s with all rails busy (0.0 s)"
            ]
        );
        assert_eq!(
            line(cluster(1, 1)),
            [
                "1 node x 1 rail ok by loopback, host memory only (the step has no GPUs), 100 Gb/s with all rails busy (0.0 s)"
            ]
        );
        let mut uneven = cluster(3, 2);
        uneven[0].ports.pop();
        let lines = line(uneven);
        assert!(lines[0].starts_with("3 nodes x 1-2 rails ok"));
        assert!(
            lines[1].starts_with("  warning: n1 rail 1: has no port on this rail, which works on 2 nodes;")
        );
    }

    #[test]
    fn a_pass_does_not_mention_that_a_script_hides_its_software() {
        let mut report = report(cluster(3, 2), dead(&[]));
        let plain_pass = render(&report, Decision::Start);
        report.add([Finding::new(Code::NotInspected, Severity::Info, Owner::Job, "bash was not inspected")]);
        assert_eq!(render(&report, Decision::Start), plain_pass);
    }

    #[test]
    fn a_pass_says_that_an_inspection_did_not_finish() {
        let mut report = report(cluster(3, 2), dead(&[]));
        let message = "the job's software was not inspected in time";
        report.add([Finding::new(Code::NotInspected, Severity::Info, Owner::Unknown, message)]);
        let lines = render(&report, Decision::Start);
        assert!(lines.len() == 1 && lines[0].ends_with(&format!("; {message} (0.0 s)")), "{lines:?}");
    }

    #[test]
    fn the_first_line_of_each_finding_ends_with_its_code() {
        let finding =
            |code, severity| Finding::new(code, severity, Owner::Node, "what").with_remedy("remedy");
        let report = Report::of_findings(vec![
            finding(Code::PortDown, Severity::Fail),
            finding(Code::NodeSilent, Severity::Warn),
            finding(Code::RailSlow, Severity::Warn),
            finding(Code::FabricRailOnly, Severity::Info),
        ]);
        assert_eq!(
            render(&report, Decision::Refuse),
            [
                "FAILED, job not started",
                "  what [port-down]",
                "    next  remedy",
                "  not checked: what [node-silent]",
                "  warning: what; remedy [rail-slow]",
                "  note: what [fabric-rail-only]",
            ]
        );
    }

    #[test]
    fn a_pass_in_gpu_memory_names_the_paths_and_what_was_left_out() {
        let line = |access: GpuAccess| {
            let mut evidence = opened(with_gpus(cluster(3, 2)));
            evidence.gpu.access.insert(gpu(1, 1), access);
            render(&report_of(&run(evidence, |_| PASS)), Decision::Start).remove(0)
        };
        assert_eq!(
            line(GpuAccess::Ready { path: GpuPath::Peermem, both: false }),
            "3 nodes x 2 rails ok, GPU memory via peer memory and dma-buf, 100 Gb/s with all rails busy (0.0 s)"
        );
        assert!(line(GpuAccess::Skipped("full".into())).contains("GPU memory via dma-buf on 5 of 6 ports"));
    }

    #[test]
    fn a_node_with_several_broken_gpus_has_one_line_about_its_drain() {
        let mut report = report_of(&examine_with(with_gpus(cluster(3, 2)), dead_gpus(&[(1, 0), (1, 1)])));
        for (rail, outcome) in [(0, DrainOutcome::Drained), (1, DrainOutcome::AlreadyDrained)] {
            report.apply_drain_outcome(
                "n2",
                &FaultKey { gpu: Some(format!("0000:8{rail}:00.0")), ..FaultKey::rail(rail) },
                &outcome,
            );
        }
        let lines = render(&report, Decision::Refuse);
        let start =
            "  n2 rails 0,1 (rxe0,rxe1, GPU 0000:80:00.0,0000:81:00.0): host memory passes, GPU memory fails";
        assert!(lines[1].starts_with(start), "{lines:?}");
        assert_eq!((lines[2].as_str(), lines.len()), ("    done  n2 drained", 4));
    }

    #[test]
    fn the_full_depth_prints_each_rail_and_the_matrices() {
        let rail_only = hosts(|link| if link.from.port == link.to.port { PASS } else { SILENCE });
        let lines = render(&report_of(&examine_fully(with_gpus(cluster(3, 2)), rail_only)), Decision::Start);
        assert!(lines[0].ends_with(", 100 Gb/s one rail at a time (0.0 s)"), "{lines:?}");
        assert_eq!(
            lines[2..],
            [
                "          host memory     latency  GPU memory      via",
                "  rail 0  100 Gb/s alone  2.00 us  100 Gb/s alone  peer memory and dma-buf",
                "  rail 1  100 Gb/s alone  2.00 us  100 Gb/s alone  peer memory and dma-buf",
                "  the fabric is rail-only; ok: reaches, -: does not, 2/3: on some nodes, ?: not tried",
                "  between nodes  0   1",
                "  rail 0         ok  -",
                "  rail 1         -   ok",
                "  inside a node  0  1",
                "  rail 0            -",
                "  rail 1         -",
            ]
        );
    }

    #[test]
    fn a_failure_says_where_why_what_was_done_and_what_to_do() {
        let mut report = report(cluster(3, 2), dead(&[(1, 1)]));
        report.apply_drain_outcome("n2", &FaultKey::rail(1), &DrainOutcome::Drained);
        assert_eq!(
            render(&report, Decision::Refuse),
            [
                "FAILED, job not started",
                "  n2 rail 1 (rxe1): the port is ACTIVE but RDMA gets no answer; tried with n[1,3], where the rail works [rail-unreachable]",
                "    done  n2 drained",
                "    next  have the cable, the switch port and the NIC checked; resubmit on other nodes",
            ]
        );
    }

    #[test]
    fn the_same_finding_on_every_port_is_printed_once() {
        let mut nodes = cluster(500, 2);
        for port in nodes.iter_mut().flat_map(|node| &mut node.ports) {
            port.problem = Some(PortProblem::Memlock { soft: 65536, hard: None });
        }
        let lines = render(&report(nodes, dead(&[])), Decision::Refuse);
        assert_eq!(lines.len(), 3);
        assert!(
            lines[1]
                .starts_with("  n[1-500] rails 0,1 (rxe0,rxe1): the locked-memory limit (memlock) is 64 KiB")
        );
    }

    #[test]
    fn an_inconclusive_check_is_one_line_whatever_its_text() {
        let report =
            Report::of_findings(vec![Finding::unchecked(Code::NodeSilent, "a\nb\x1b").on_node("n2")]);
        assert_eq!(
            render(&report, Decision::Start),
            ["inconclusive, starting the job anyway: n2: a b  [node-silent]"]
        );
    }

    /// Comparing each of these findings with every other would take twenty billion steps.
    #[test]
    fn a_report_with_very_many_causes_is_rendered() {
        let finding = |node| Finding {
            why: Some("why".into()),
            is_cause: true,
            ..Finding::new(Code::PortErrors, Severity::Warn, Owner::Node, "what").on_node(&format!("n{node}"))
        };
        let report = Report::of_findings((0..200_000).map(finding).collect());
        assert_eq!(render(&report, Decision::Start).len(), 1);
    }
}
