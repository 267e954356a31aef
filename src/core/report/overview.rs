//! What any number of reports of one cluster say about each of its ports.
//!
//! A port shows its newest result. But a failure stands until a later check has passed the test that failed, so a check
//! that left the port out, or that tested less, hides nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ptr;

use super::mark::Mark;
use super::nodes::{NodeReport, RailReport, Status};
use super::paths::RailPaths;
use super::step_report::Report;
use crate::model::cable::Cable;
use crate::model::finding::{Finding, Owner};

/// A report, with the name of its file.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub file: &'a str,
    pub report: &'a Report,
}

pub struct Overview<'a> {
    pub cluster: Option<&'a str>,
    /// The oldest comes first.
    pub sources: Vec<Source<'a>>,
    /// These are in the order in which the reports first list them.
    pub nodes: Vec<NodeView<'a>>,
    /// For each source, whether some of its results still stand.
    is_current: Vec<bool>,
    /// The findings whose ports all have newer results.
    outdated: HashSet<*const Finding>,
}

pub struct NodeView<'a> {
    pub name: &'a str,
    pub leaf: Option<&'a str>,
    pub block: Option<&'a str>,
    /// The key is the rail, or `None` for what concerns no one rail.
    pub cells: BTreeMap<Option<usize>, Cell<'a>>,
}

/// The result that stands for one rail of one node, or for the node itself.
pub struct Cell<'a> {
    pub mark: Mark,
    /// The index of its report in [`Overview::sources`].
    pub source: usize,
    pub port: Option<&'a RailReport>,
    /// This may come from an earlier report than the result.
    pub cable: Option<&'a Cable>,
    pub findings: Vec<&'a Finding>,
}

/// A report that has no time is an earlier version's, and so older than any that has one. Slurm's IDs order those.
fn age_order(report: &Report) -> impl Ord + use<> {
    let reuse_age = report.reused.map_or(0, |reused| reused.age);
    (report.time.map(|time| time.unix_time().saturating_sub(reuse_age)), report.job, report.step)
}

impl<'a> Overview<'a> {
    pub fn of_one(report: &'a Report) -> Self {
        Self::of(vec![Source { file: "", report }])
    }

    /// Nodes of different clusters may have the same names. The cluster with the worst result comes first.
    pub fn of_each_cluster(sources: &[Source<'a>]) -> Vec<Self> {
        let mut by_cluster: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for &source in sources {
            by_cluster.entry(&source.report.cluster).or_default().push(source);
        }
        let mut overviews: Vec<_> = by_cluster.into_values().map(Self::of).collect();
        overviews.sort_by_cached_key(|overview| {
            overview.nodes.iter().map(NodeView::worst).min().unwrap_or(Mark::Skipped)
        });
        overviews
    }

    pub fn of(mut sources: Vec<Source<'a>>) -> Self {
        sources.sort_by_key(|source| (age_order(source.report), source.file));
        sources.dedup_by(|one, other| one.report == other.report);
        let mut nodes: Vec<NodeView<'_>> = Vec::new();
        let mut index_by_name = HashMap::new();
        let mut outdated = HashSet::new();
        for (source, &Source { report, .. }) in sources.iter().enumerate() {
            for (node, cells) in report.nodes.iter().zip(cells_by_node(report, source)) {
                let index = *index_by_name.entry(&node.name).or_insert(nodes.len());
                if index == nodes.len() {
                    nodes.push(NodeView {
                        name: &node.name,
                        leaf: None,
                        block: None,
                        cells: BTreeMap::new(),
                    });
                }
                outdated.extend(cells.values().flat_map(Cell::finding_addresses));
                nodes[index].update(node, cells, &sources);
            }
        }
        let mut is_current: Vec<_> = sources.iter().map(|source| source.report.nodes.is_empty()).collect();
        for cell in nodes.iter().flat_map(|node| node.cells.values()) {
            is_current[cell.source] = true;
            cell.finding_addresses().for_each(|finding| _ = outdated.remove(&finding));
        }
        let cluster = sources.first().and_then(|source| source.report.cluster.as_deref());
        Self { cluster, sources, nodes, is_current, outdated }
    }

    /// The reports of which some result still stands, each with its index. The newest comes first.
    pub fn current_sources(&self) -> impl Iterator<Item = (usize, Source<'a>)> {
        self.sources.iter().copied().enumerate().rev().filter(|&(index, _)| self.is_current[index])
    }

    /// Whether this finding, of the report with this index, still stands.
    pub fn stands(&self, source: usize, finding: &Finding) -> bool {
        self.is_current[source] && !self.outdated.contains(&ptr::from_ref(finding))
    }

    /// The lists of dead flows that no later sweep has cleared, each with the index of its report.
    pub fn dead_paths(&self) -> Vec<(usize, &'a RailPaths)> {
        let cells = self.nodes.iter().flat_map(NodeView::rails);
        let failing: HashSet<_> = cells
            .filter(|(_, cell)| cell.mark.is_failure())
            .map(|(rail, cell)| (cell.source, rail))
            .collect();
        let swept = self
            .current_sources()
            .flat_map(|(index, source)| source.report.paths.iter().map(move |paths| (index, paths)));
        swept
            .filter(|&(index, paths)| !paths.dead_flows.is_empty() && failing.contains(&(index, paths.rail)))
            .collect()
    }

    pub fn ports(&self) -> impl Iterator<Item = &'a RailReport> {
        self.nodes.iter().flat_map(|node| node.cells.values()).filter_map(|cell| cell.port)
    }
}

impl<'a> NodeView<'a> {
    pub fn worst(&self) -> Mark {
        self.cells.values().map(|cell| cell.mark).min().unwrap_or(Mark::Absent)
    }

    pub fn mark(&self, rail: Option<usize>) -> Mark {
        self.cells.get(&rail).map_or(Mark::Absent, |cell| cell.mark)
    }

    pub fn rails(&self) -> impl Iterator<Item = (usize, &Cell<'a>)> {
        self.cells.iter().filter_map(|(&rail, cell)| Some((rail?, cell)))
    }

    fn update(&mut self, node: &'a NodeReport, cells: Cells<'a>, sources: &[Source<'a>]) {
        self.leaf = node.leaf.as_deref().or(self.leaf);
        self.block = node.block.as_deref().or(self.block);
        for (rail, mut new) in cells {
            if let Some(old) = self.cells.get(&rail) {
                let [before, now] = [old, &new].map(|cell| sources[cell.source].report);
                let stands = if age_order(before) == age_order(now) {
                    old.mark <= new.mark
                } else if old.has_failed() {
                    let fails_again = new.has_failed() && new.mark <= old.mark;
                    !fails_again && !passes_what_failed(old.mark, before, now, node, rail)
                } else {
                    (old.mark, new.mark) == (Mark::Warn, Mark::Skipped)
                };
                if stands {
                    continue;
                }
                if old.has_failed() || old.mark == Mark::Recovered {
                    new.mark = new.mark.min(Mark::Recovered);
                }
                new.cable = new.cable.or(old.cable);
            }
            self.cells.insert(rail, new);
        }
    }
}

impl Cell<'_> {
    /// A failure that one job's own settings have caused says nothing about the port.
    fn has_failed(&self) -> bool {
        let mut failures =
            self.findings.iter().filter(|finding| Mark::of_finding(finding).is_failure()).peekable();
        self.mark.is_failure()
            && (failures.peek().is_none() || failures.any(|finding| finding.owner != Owner::Job))
    }

    fn finding_addresses(&self) -> impl Iterator<Item = *const Finding> {
        self.findings.iter().map(|&finding| ptr::from_ref(finding))
    }
}

/// `node` is from the later report. With no `rail`, every port of the node must pass.
fn passes_what_failed(
    failure: Mark,
    before: &Report,
    now: &Report,
    node: &NodeReport,
    rail: Option<usize>,
) -> bool {
    let passes = |port: &RailReport| match failure {
        Mark::GpuFail => port.gpu.result.status == Status::Pass,
        Mark::DeadPath => {
            now.paths.iter().any(|paths| (paths.rail, paths.status) == (port.rail, Status::Pass))
                && has_far_ends(before, now, &node.name, port.rail)
        }
        _ => port.passes(),
    };
    let mut ports = node.rails.iter().filter(|port| rail.is_none_or(|rail| rail == port.rail)).peekable();
    // Loopback does not use the cable.
    let goes_as_far = now.nodes.len() > 1 || before.nodes.len() == 1;
    goes_as_far && ports.peek().is_some() && ports.all(passes)
}

/// A sweep that lacks the other end of one of the node's dead flows may never have come near their path.
fn has_far_ends(before: &Report, now: &Report, node: &str, rail: usize) -> bool {
    let flows = before.paths.iter().filter(|paths| paths.rail == rail).flat_map(|paths| &paths.dead_flows);
    let ends = flows.map(|flow| [flow.from.node.as_str(), &flow.to.node]).filter(|ends| ends.contains(&node));
    ends.flatten().all(|end| now.nodes.iter().any(|node| node.name == end))
}

type Cells<'a> = BTreeMap<Option<usize>, Cell<'a>>;

fn cells_by_node(report: &Report, source: usize) -> Vec<Cells<'_>> {
    let blank = |mark| Cell { mark, source, port: None, cable: None, findings: Vec::new() };
    let mut all = Vec::new();
    let dead_flows =
        report.paths.iter().flat_map(|paths| paths.dead_flows.iter().map(|flow| (paths.rail, flow)));
    let dead_ends: HashSet<_> =
        dead_flows.flat_map(|(rail, flow)| [(&flow.from.node, rail), (&flow.to.node, rail)]).collect();
    for node in &report.nodes {
        let mut cells =
            Cells::from([(None, blank(if node.rails.is_empty() { Mark::Skipped } else { Mark::Absent }))]);
        for port in &node.rails {
            let of_path =
                if dead_ends.contains(&(&node.name, port.rail)) { Mark::DeadPath } else { Mark::Absent };
            let cell = blank(Mark::of_rail(port).min(of_path));
            cells.insert(Some(port.rail), Cell { port: Some(port), cable: port.cable.as_ref(), ..cell });
        }
        all.push(cells);
    }
    for (node, finding) in report.findings_by_node() {
        let cell = all[node].entry(finding.rail).or_insert_with(|| blank(Mark::Absent));
        cell.mark = cell.mark.min(Mark::of_finding(finding));
        cell.cable = cell.cable.or(finding.cable.as_deref());
        cell.findings.push(finding);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, dead, dead_gpus, examine_with, report, report_of, with_gpus};
    use crate::model::finding::Code;
    use crate::model::port_problem::PortProblem;
    use crate::report::step_report::Reused;
    use crate::report::test_support::{at_minute, covered, dead_path, sources, with_links_down};

    /// The mark of a rail of n1, which must not depend on the order of the files.
    fn mark_of(mut reports: Vec<Report>, rail: usize) -> Mark {
        let mark = |reports: &[Report]| Overview::of(sources(reports)).nodes[0].mark(Some(rail));
        let first = mark(&reports);
        reports.reverse();
        assert_eq!(mark(&reports), first);
        first
    }

    fn in_turn(reports: &[&Report], rail: usize) -> Mark {
        mark_of((0..).zip(reports).map(|(minute, &report)| at_minute(minute, report.clone())).collect(), rail)
    }

    fn healthy(nodes: usize, rails: u8) -> Report {
        report(cluster(nodes, rails), dead(&[]))
    }

    #[test]
    fn a_port_shows_its_newest_result_and_that_it_has_failed_before() {
        let (good, bad) = (healthy(3, 2), with_links_down(3, 2, &[(0, 1)]));
        assert_eq!(in_turn(&[&good, &good], 1), Mark::Pass);
        assert_eq!(in_turn(&[&good, &bad], 1), Mark::Fail);
        assert_eq!(in_turn(&[&bad, &good, &good], 1), Mark::Recovered);
        assert_eq!(in_turn(&[&bad, &good], 0), Mark::Pass);
    }

    #[test]
    fn a_check_that_tests_less_clears_no_failure() {
        let down = with_links_down(3, 2, &[(0, 1)]);
        let mut silent = healthy(3, 2);
        silent.nodes[0].rails[1].host.status = Status::Skipped;
        let mut limited = cluster(3, 2);
        limited[0].ports[1].problem = Some(PortProblem::Memlock { soft: 65536, hard: None });
        let limited = report(limited, dead(&[]));
        let unchecked = Report::unchecked(Code::NodeSilent, "no answer");
        for later in [&healthy(1, 2), &healthy(3, 1), &silent, &limited, &unchecked] {
            let reports = [at_minute(0, down.clone()), at_minute(1, later.clone())];
            assert!(Overview::of(sources(&reports)).stands(0, &reports[0].findings[0]));
        }
        assert_eq!(in_turn(&[&limited, &healthy(3, 2)], 1), Mark::Pass);

        let gpus = |broken| report_of(&examine_with(with_gpus(cluster(3, 1)), dead_gpus(broken)));
        assert_eq!(in_turn(&[&gpus(&[(0, 0)]), &healthy(3, 1)], 0), Mark::GpuFail);
        assert_eq!(in_turn(&[&gpus(&[(0, 0)]), &gpus(&[])], 0), Mark::Recovered);

        let [mut cut, mut swept] = [healthy(3, 1), healthy(3, 1)];
        (cut.paths, swept.paths) = (vec![dead_path()], vec![covered(0)]);
        let mut unswept = swept.clone();
        unswept.paths[0].status = Status::Skipped;
        assert_eq!(in_turn(&[&cut, &unswept], 0), Mark::DeadPath);
        assert_eq!(in_turn(&[&cut, &swept], 0), Mark::Recovered);
        swept.nodes[2].name = "elsewhere".into();
        assert_eq!(in_turn(&[&cut, &swept], 0), Mark::DeadPath);
    }

    #[test]
    fn dead_flows_are_dropped_once_their_ends_have_been_swept_again() {
        let [mut cut, mut swept] = [at_minute(0, healthy(4, 1)), at_minute(1, healthy(3, 1))];
        (cut.paths, swept.paths) = (vec![dead_path()], vec![covered(0)]);
        let reports = [cut, swept];
        assert_eq!([1, 2].map(|count| Overview::of(sources(&reports[..count])).dead_paths().len()), [1, 0]);
    }

    #[test]
    fn a_reused_pass_is_as_old_as_its_check() {
        let mut reused = healthy(3, 1);
        reused.reused = Some(Reused { step: 0, whole_job: true, age: 90 });
        assert_eq!(in_turn(&[&with_links_down(3, 1, &[(0, 0)]), &reused], 0), Mark::Fail);
    }

    #[test]
    fn without_times_the_later_job_counts_and_else_the_worse_result() {
        let [mut bad, mut good] = [with_links_down(3, 1, &[(0, 0)]), healthy(3, 1)];
        assert_eq!(mark_of(vec![bad.clone(), good.clone()], 0), Mark::Fail);
        (bad.job, good.job) = (Some(7), Some(8));
        assert_eq!(mark_of(vec![bad, good], 0), Mark::Recovered);
    }

    #[test]
    fn nodes_of_different_clusters_are_kept_apart_and_a_copy_counts_once() {
        let bad = at_minute(0, with_links_down(3, 1, &[(0, 0)]));
        let mut elsewhere = at_minute(1, healthy(3, 1));
        elsewhere.cluster = Some("far".into());
        let reports = [elsewhere, bad.clone(), bad];
        let overviews = Overview::of_each_cluster(&sources(&reports));
        let seen: Vec<_> =
            overviews.iter().map(|one| (one.cluster, one.sources.len(), one.nodes[0].worst())).collect();
        assert_eq!(seen, [(Some("lab"), 1, Mark::Fail), (Some("far"), 1, Mark::Pass)]);
    }
}
