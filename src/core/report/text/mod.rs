//! A report as the lines that a user reads.

mod summary;

use std::collections::{BTreeMap, BTreeSet};

pub use self::summary::matrices;
use super::{DRAINED, Decision, Report, Reused, Verdict};
use crate::model::finding::{Code, Finding, Severity};
use crate::wording::{count, host_list};

const MAX_GROUPS: usize = 8;
const MAX_CAUSES: usize = 3;

pub fn render(report: &Report) -> Vec<String> {
    let groups =
        |wanted: &dyn Fn(&Finding) -> bool| group(report.findings.iter().filter(|finding| wanted(finding)));
    let fate = match report.decision {
        Some(Decision::Start) => ", starting the job anyway".into(),
        Some(Decision::Degrade) => {
            format!(", starting the job without {}", rails(report.withdrawn_rails.iter().collect()))
        }
        Some(Decision::Requeue) => ", requeueing the job".into(),
        Some(Decision::Refuse) => ", job not started".into(),
        None => String::new(),
    };
    let unchecked = groups(&|finding| finding.code.is_unchecked());
    let warnings = groups(&|it| {
        it.severity == Severity::Warn && !it.code.is_unchecked() && !is_said_as_a_cause(report, it)
    });
    let reuse =
        report.reused.map(|Reused { step, age }| format!("reusing the check of step {step}, {age} s ago"));
    if let Some(reuse) = reuse.as_ref().filter(|_| report.verdict != Verdict::Fail) {
        let warnings = (!warnings.is_empty()).then(|| format!(", with {}", count(warnings.len(), "warning")));
        return vec![format!(
            "{}{}: {reuse}{}",
            summary::coverage(report).0,
            warnings.unwrap_or_default(),
            summary::gaps(report)
        )];
    }
    let mut lines = Vec::new();
    match report.verdict {
        Verdict::Pass | Verdict::Warn => lines.push(summary::pass_line(report)),
        Verdict::Inconclusive if report.findings.iter().any(|finding| finding.code == Code::Interrupted) => {
            return vec![format!("interrupted{fate}")];
        }
        Verdict::Inconclusive => {
            // What stopped the check comes before the ports that it left unchecked.
            let first = unchecked
                .iter()
                .min_by_key(|group| (group.first.code == Code::NotChecked, group.first.rail.is_none()));
            let more = if unchecked.len() > 1 {
                format!(" (and {} more)", unchecked.len() - 1)
            } else {
                String::new()
            };
            lines.push(format!(
                "inconclusive{fate}: {}{more}",
                first.map(Group::headline).unwrap_or_default()
            ));
        }
        Verdict::Fail => {
            lines.push(format!("FAILED{fate}"));
            lines.extend(listed(&groups(&|finding| finding.severity == Severity::Fail), Group::in_full));
            lines.extend(listed(&unchecked, |group| vec![format!("  not checked: {}", group.headline())]));
        }
    }
    lines.extend(listed(&warnings, |group| {
        let warning = format!("  warning: {}; {}", group.headline(), group.first.remedy);
        [warning].into_iter().chain(group.why()).chain(group.done()).collect()
    }));
    lines.extend(listed(
        &groups(&|it| it.severity == Severity::Info && it.code != Code::NotInspected),
        |it| vec![format!("  note: {}", it.headline())],
    ));
    lines.extend(report.fabric.iter().flat_map(|fabric| summary::tables(report, fabric)));
    lines.extend(reuse.iter().chain(&report.remark).map(|remark| format!("  {remark}")));
    lines
}

/// The first of the lines.
pub fn headline(report: &Report) -> String {
    render(report).into_iter().next().unwrap_or_default()
}

fn is_said_as_a_cause(report: &Report, cause: &Finding) -> bool {
    let mut effects = report.findings.iter().filter(|it| it.why.is_some() && !it.code.is_unchecked());
    let is_explained = |it: &Finding| it.why.iter().any(|why| why.contains(&cause.message));
    cause.done.is_none()
        && effects.any(|it| (&it.node, &it.device) == (&cause.node, &cause.device) && is_explained(it))
}

fn joined(items: BTreeSet<impl ToString>) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

fn rails(numbers: BTreeSet<&usize>) -> String {
    format!("rail{} {}", if numbers.len() == 1 { "" } else { "s" }, joined(numbers))
}

fn listed<'a>(groups: &[Group<'a>], show: fn(&Group<'a>) -> Vec<String>) -> Vec<String> {
    let rest = groups.len().saturating_sub(MAX_GROUPS);
    let rest = (rest > 0).then(|| format!("  and {rest} more, which the JSON report lists"));
    groups.iter().take(MAX_GROUPS).flat_map(show).chain(rest).collect()
}

/// Findings that say the same thing about several ports.
struct Group<'a> {
    first: &'a Finding,
    all: Vec<&'a Finding>,
}

fn group<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<Group<'a>> {
    // First the nodes on each rail, then the rails that have the same nodes.
    let mut by_rail: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    for finding in findings {
        by_rail
            .entry((finding.code, &finding.message, &finding.remedy, finding.rail))
            .or_default()
            .push(finding);
    }
    let mut by_nodes: BTreeMap<_, Vec<&Finding>> = BTreeMap::new();
    for ((code, message, remedy, _), same) in by_rail {
        let nodes: Vec<_> = same.iter().map(|finding| finding.hosts()).collect();
        by_nodes.entry((code, nodes, message, remedy)).or_default().extend(same);
    }
    by_nodes.into_values().filter_map(|all| Some(Group { first: all.first()?, all })).collect()
}

impl Group<'_> {
    fn headline(&self) -> String {
        let nodes = host_list(self.all.iter().filter_map(|finding| finding.hosts()));
        let numbers: BTreeSet<_> = self.all.iter().filter_map(|finding| finding.rail.as_ref()).collect();
        let ports = self.all.iter().filter_map(|finding| finding.port_id());
        let message = &self.first.message;
        let gpus = joined(self.all.iter().filter_map(|finding| finding.gpu.as_ref()).collect());
        let ports = match joined(ports.collect()) {
            none if none.is_empty() && gpus.is_empty() => none,
            none if none.is_empty() => format!(" (GPU {gpus})"),
            ports if gpus.is_empty() => format!(" ({ports})"),
            ports => format!(" ({ports}, GPU {gpus})"),
        };
        match numbers.len() {
            0 if nodes.is_empty() => message.clone(),
            0 => format!("{nodes}{ports}: {message}"),
            _ => format!("{nodes} {}{ports}: {message}", rails(numbers)),
        }
    }

    fn in_full(&self) -> Vec<String> {
        let next = format!("    next  {}", self.first.remedy);
        [format!("  {}", self.headline())]
            .into_iter()
            .chain(self.why())
            .chain(self.done())
            .chain([next])
            .collect()
    }

    fn why(&self) -> Vec<String> {
        let causes: BTreeSet<_> = self.all.iter().filter_map(|finding| finding.why.as_ref()).collect();
        causes.into_iter().take(MAX_CAUSES).map(|why| format!("    why   {why}")).collect()
    }

    fn done(&self) -> Vec<String> {
        let mut done: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for finding in &self.all {
            if let (Some(what), Some(node)) = (&finding.done, &finding.node) {
                done.entry(what).or_default().push(node);
            }
        }
        // A node is drained once, however many of its ports fail.
        let drained = done.get(DRAINED).cloned().unwrap_or_default();
        done.iter_mut()
            .filter(|it| *it.0 != DRAINED)
            .for_each(|it| it.1.retain(|node| !drained.contains(node)));
        done.retain(|_, nodes| !nodes.is_empty());
        let single = done.into_iter().map(|(what, nodes)| format!("{} {what}", host_list(nodes)));
        let folded = self.all.iter().filter(|it| it.nodes.is_some()).filter_map(|it| it.done.clone());
        single.chain(folded.collect::<BTreeSet<_>>()).map(|what| format!("    done  {what}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{
        PASS, SILENCE, cluster, dead, dead_gpus, examine_fully, examine_with, gpu, hosts, opened, report,
        report_of, run, with_gpus,
    };
    use crate::model::drain::{DrainOutcome, FaultKey};
    use crate::model::gpu::{GpuAccess, GpuPath};
    use crate::model::port_problem::PortProblem;

    fn render(report: &Report, fate: Decision) -> Vec<String> {
        let mut report = report.clone();
        report.decision = Some(fate);
        super::render(&report)
    }

    #[test]
    fn a_pass_is_one_line_that_claims_no_more_than_was_tested() {
        let line = |nodes| render(&report(nodes, dead(&[])), Decision::Start);
        assert_eq!(
            line(cluster(64, 8)),
            ["64 nodes x 8 rails ok, host memory only (the step has no GPUs), 100 Gb/s concurrent (0.0 s)"]
        );
        assert_eq!(
            line(cluster(1, 1)),
            [
                "1 node x 1 rail ok by loopback, host memory only (the step has no GPUs), 100 Gb/s concurrent (0.0 s)"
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
    fn a_pass_in_gpu_memory_names_the_paths_and_what_was_left_out() {
        let line = |access: GpuAccess| {
            let mut evidence = opened(with_gpus(cluster(3, 2)));
            evidence.gpu.access.insert(gpu(1, 1), access);
            render(&report_of(&run(evidence, |_| PASS)), Decision::Start).remove(0)
        };
        assert_eq!(
            line(GpuAccess::Ready { path: GpuPath::Peermem, both: false }),
            "3 nodes x 2 rails ok, GPU memory via peer memory and dma-buf, 100 Gb/s concurrent (0.0 s)"
        );
        assert!(line(GpuAccess::Skipped("full".into())).contains("GPU memory via dma-buf on 5 of 6 ports"));
    }

    #[test]
    fn a_node_with_several_broken_gpus_is_said_to_be_drained_once() {
        let mut report = report_of(&examine_with(with_gpus(cluster(3, 2)), dead_gpus(&[(1, 0), (1, 1)])));
        for (rail, ruling) in [(0, DrainOutcome::Drained), (1, DrainOutcome::AlreadyDrained)] {
            report.apply(
                "n2",
                &FaultKey { gpu: Some(format!("0000:8{rail}:00.0")), ..FaultKey::rail(rail) },
                &ruling,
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
        report.apply("n2", &FaultKey::rail(1), &DrainOutcome::Drained);
        assert_eq!(
            render(&report, Decision::Refuse),
            [
                "FAILED, job not started",
                "  n2 rail 1 (rxe1): the port is ACTIVE but RDMA gets no answer; tried with n[1,3], where the rail works",
                "    done  n2 drained",
                "    next  have the cable, the switch port and the NIC checked; resubmit on other nodes",
            ]
        );
    }

    #[test]
    fn the_same_finding_on_every_port_is_said_once() {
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
        let report = Report::of_findings(vec![Finding::unchecked(Code::NodeSilent, "a\nb\x1b").on("n2")]);
        assert_eq!(render(&report, Decision::Start), ["inconclusive, starting the job anyway: n2: a b "]);
    }
}
