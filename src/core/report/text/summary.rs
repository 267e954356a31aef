//! The line for a pass, and the tables of the full depth.

use std::collections::{BTreeMap, BTreeSet};

use crate::check::plan::mesh::FabricShape;
use crate::model::finding::Code;
use crate::model::gpu::GpuPath;
use crate::model::layout::Role;
use crate::report::{Fabric, GpuReport, Matrix, Measurement, NodeReport, RailReport, Report, Status};
use crate::wording::{count, span};

/// The node's rails, or if the job selects none, the ports that it does select.
fn passed(node: &NodeReport) -> impl Iterator<Item = &RailReport> + Clone {
    let has_rail = node.passed().any(|port| port.role == Role::Rail);
    node.passed().filter(move |port| port.role == Role::Rail || !has_rail)
}

/// `2 rails`, or `1-2 rails` if nodes differ; `None` if no node has any.
fn on_each_node(report: &Report, noun: &str, number: impl Fn(&NodeReport) -> usize) -> Option<String> {
    let counts = || report.nodes.iter().map(&number);
    match (counts().min()?, counts().max()?) {
        (_, 0) => None,
        (fewest, most) if fewest == most => Some(count(most, noun)),
        (fewest, most) => Some(format!("{fewest}-{most} {noun}s")),
    }
}

fn listing(paths: impl IntoIterator<Item = GpuPath>) -> String {
    let paths: BTreeSet<_> = paths.into_iter().collect();
    paths.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ")
}

fn extent(report: &Report) -> String {
    let ports = |noun, are_rails: bool| {
        on_each_node(report, noun, |node| {
            node.passed().filter(|it| (it.role == Role::Rail) == are_rails).count()
        })
    };
    let rails = match (ports("rail", true), ports("selected port", false)) {
        (Some(rails), Some(others)) => format!("{rails} and {others}"),
        (rails, others) => rails.or(others).unwrap_or("0 rails".into()),
    };
    let how = if report.nodes.len() == 1 { " by loopback" } else { "" };
    format!("{} x {rails} ok{how}", count(report.nodes.len(), "node"))
}

pub(super) fn pass_line(report: &Report) -> String {
    let (coverage, results) = coverage(report);
    format!("{coverage}, {}{} ({:.1} s)", rates(&results), gaps(report), report.seconds)
}

/// What was not selected or not inspected goes in the pass line, so that a pass stays one line.
pub(super) fn gaps(report: &Report) -> String {
    let gaps = report.findings.iter().filter(|finding| finding.code == Code::NotInspected);
    let gaps: BTreeSet<_> = gaps.map(|gap| format!("; {}", gap.message)).collect();
    let left_out = on_each_node(report, "rail", NodeReport::unselected);
    let left_out = left_out.map(|rails| format!("; not tested: {rails} that the job does not select"));
    left_out.into_iter().chain(gaps.into_iter().take(3)).collect()
}

/// What has passed and in which memory, and the results that this is about.
pub(super) fn coverage(report: &Report) -> (String, Vec<&Measurement>) {
    let ports: Vec<_> = report.nodes.iter().flat_map(passed).collect();
    let gpus: Vec<_> =
        ports.iter().map(|port| &port.gpu).filter(|gpu| gpu.result.status == Status::Pass).collect();
    let (memory, results): (_, Vec<_>) = if gpus.is_empty() {
        (format!("host memory only{}", why_no_gpu(&ports)), ports.iter().map(|port| &port.host).collect())
    } else {
        let part = (gpus.len() < ports.len()).then(|| format!(" on {} of {} ports", gpus.len(), ports.len()));
        let paths = listing(gpus.iter().filter_map(|gpu| gpu.path));
        (
            format!("GPU memory via {paths}{}", part.unwrap_or_default()),
            gpus.iter().map(|gpu| &gpu.result).collect(),
        )
    };
    (format!("{}, {memory}", extent(report)), results)
}

/// A reason that a warning gives is not said twice.
fn why_no_gpu(ports: &[&RailReport]) -> String {
    let reasons: BTreeSet<_> = ports.iter().map(|port| port.gpu.result.reason.as_deref()).collect();
    match (reasons.first(), reasons.len(), ports.iter().all(|port| port.gpu.pci.is_none())) {
        (Some(Some(reason)), 1, true) => format!(" ({reason})"),
        _ => String::new(),
    }
}

fn rates(results: &[&Measurement]) -> String {
    let concurrent = results.iter().any(|result| result.concurrent == Some(true));
    let label = if concurrent { "concurrent" } else { "alone" };
    span(results.iter().filter_map(|result| result.gbps))
        .map_or("-".into(), |span| format!("{span} Gb/s {label}"))
}

pub(super) fn tables(report: &Report, fabric: &Fabric) -> Vec<String> {
    let mut lines = aligned(speeds(report));
    let shape = match fabric.shape {
        Some(FabricShape::Full) => "full",
        Some(FabricShape::RailOnly) => "rail-only",
        Some(FabricShape::Partial) => "partial",
        None if fabric.matrices.is_empty() => return lines,
        None => "unknown",
    };
    lines
        .push(format!("  the fabric is {shape}; ok: reaches, -: does not, 2/3: on some nodes, ?: not tried"));
    lines.extend(matrices(fabric).into_iter().flat_map(aligned));
    lines
}

/// Between nodes and inside a node, each as rows of cells.
pub fn matrices(fabric: &Fabric) -> [Vec<Vec<String>>; 2] {
    [("between nodes", false), ("inside a node", true)].map(|(heading, local)| {
        matrix(heading, fabric.matrices.iter().filter(|it| (it.from == it.to) == local))
    })
}

fn speeds(report: &Report) -> Vec<Vec<String>> {
    let mut by_rail: BTreeMap<usize, Vec<&RailReport>> = BTreeMap::new();
    report
        .nodes
        .iter()
        .flat_map(|node| &node.rails)
        .for_each(|port| by_rail.entry(port.rail).or_default().push(port));
    let row = |(rail, ports): (&usize, &Vec<&RailReport>)| {
        let works =
            |gpu: &GpuReport| gpu.paths.clone().into_iter().filter(|it| it.1 == Status::Pass).map(|it| it.0);
        let paths = Some(listing(ports.iter().flat_map(|port| works(&port.gpu)))).filter(|it| !it.is_empty());
        let latency = span(ports.iter().filter_map(|port| port.host.latency_us)).map(|span| span + " us");
        vec![
            format!("rail {rail}"),
            rates(&ports.iter().map(|port| &port.host).collect::<Vec<_>>()),
            latency.unwrap_or("-".into()),
            rates(&ports.iter().map(|port| &port.gpu.result).collect::<Vec<_>>()),
            paths.unwrap_or("-".into()),
        ]
    };
    let heading = ["", "host memory", "latency", "GPU memory", "via"].map(String::from).into();
    [heading].into_iter().filter(|_| !by_rail.is_empty()).chain(by_rail.iter().map(row)).collect()
}

/// All the nodes' matrices laid over each other.
fn matrix<'a>(heading: &str, matrices: impl Iterator<Item = &'a Matrix>) -> Vec<Vec<String>> {
    let mut cells: BTreeMap<(usize, usize), Vec<Option<bool>>> = BTreeMap::new();
    for matrix in matrices {
        for (&row, reaches) in matrix.rows.iter().zip(&matrix.reaches) {
            let tried =
                matrix.columns.iter().zip(reaches).filter(|it| matrix.from != matrix.to || *it.0 != row);
            tried.for_each(|(&column, &reached)| cells.entry((row, column)).or_default().push(reached));
        }
    }
    let rails: BTreeSet<_> = cells.keys().flat_map(|&(row, column)| [row, column]).collect();
    let cell = |all: &Vec<Option<bool>>| match all.iter().filter(|&&reached| reached == Some(true)).count() {
        _ if all.contains(&None) => "?".into(),
        0 => "-".into(),
        some if some < all.len() => format!("{some}/{}", all.len()),
        _ => "ok".into(),
    };
    let line = |start: String, rest: &dyn Fn(usize) -> String| {
        [start].into_iter().chain(rails.iter().map(|&it| rest(it))).collect()
    };
    let rows = rails.iter().map(|&row| {
        line(format!("rail {row}"), &|column| cells.get(&(row, column)).map(cell).unwrap_or_default())
    });
    (!rails.is_empty())
        .then(|| line(heading.into(), &|rail| rail.to_string()))
        .into_iter()
        .chain(rows)
        .collect()
}

fn aligned(rows: Vec<Vec<String>>) -> Vec<String> {
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(String::len).max().unwrap_or(0);
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("  {cell:<0$}", width(column)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
