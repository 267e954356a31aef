//! What a survey has found, as JSON and as text.

use fabric_check_core::admin::survey::{Suspect, rank};
use fabric_check_core::model::finding::Finding;
use fabric_check_core::report::text::{path_lines, repair_lines};
use fabric_check_core::report::{RailPaths, Repairs, Report, Status, Verdict};
use fabric_check_core::wording::{count, host_list, printable};
use serde::Serialize;

use crate::cli::output::table;

#[derive(Serialize)]
pub struct SurveyResult {
    schema: u32,
    pub verdict: Verdict,
    surveyed: usize,
    /// These nodes were not idle.
    left_out: Vec<String>,
    ports_passed: usize,
    ports_passed_in_gpu_memory: usize,
    suspects: Vec<Suspect>,
    findings: Vec<Finding>,
    /// The sweeps that have found a dead path, which makes no node a suspect.
    dead_paths: Vec<RailPaths>,
    #[serde(flatten)]
    repairs: Repairs,
}

impl SurveyResult {
    /// `unchecked` has each node that gave no result, with the cause.
    pub fn new(
        reports: Vec<Report>,
        repeats: &[Report],
        unchecked: &[(String, String)],
        left_out: Vec<String>,
    ) -> Self {
        let suspects = rank(&reports, repeats, unchecked);
        let nodes = || reports.iter().flat_map(|report| &report.nodes);
        let passed = || nodes().flat_map(|node| node.passed_ports());
        let sweeps = reports.iter().flat_map(|report| &report.paths);
        let dead_paths: Vec<_> = sweeps.filter(|paths| paths.status == Status::Fail).cloned().collect();
        let of_nodes = suspects.first().map_or(Verdict::Pass, |worst| worst.suspicion.verdict());
        Self {
            schema: 1,
            verdict: if dead_paths.is_empty() { of_nodes } else { Verdict::Fail },
            dead_paths,
            surveyed: nodes().count() + unchecked.len(),
            left_out,
            ports_passed: passed().count(),
            ports_passed_in_gpu_memory: passed()
                .filter(|rail| rail.gpu.result.status == Status::Pass)
                .count(),
            suspects,
            repairs: Repairs::of_reports(&reports),
            findings: reports.into_iter().flat_map(|report| report.findings).collect(),
        }
    }
}

fn suspect_row(rank: usize, suspect: &Suspect) -> [String; 4] {
    let why = match suspect.reasons.len() - 1 {
        0 => suspect.reasons[0].clone(),
        more => format!("{} (and {more} more)", suspect.reasons[0]),
    };
    [rank.to_string(), suspect.node.clone(), suspect.suspicion.to_string(), why]
}

pub fn describe(result: &SurveyResult) -> String {
    let SurveyResult { surveyed, left_out, suspects, ports_passed, ports_passed_in_gpu_memory, .. } = result;
    let rows = (1..).zip(suspects).map(|(rank, suspect)| suspect_row(rank, suspect)).collect();
    let left_out = (!left_out.is_empty())
        .then(|| format!("; not idle, and left out: {}", host_list(left_out.iter().map(String::as_str))));
    let mut rest = Vec::new();
    if !result.dead_paths.is_empty() {
        rest.extend([
            String::new(),
            format!("{} between switches:", count(result.dead_paths.len(), "dead path")),
        ]);
        rest.extend(result.dead_paths.chunks(1).flat_map(path_lines).map(|line| printable(&line)));
    }
    rest.extend(repair_lines(&result.repairs));
    format!(
        "{}{} among {}; {} passed, {ports_passed_in_gpu_memory} of them in GPU memory too{}\n{}\n",
        table(["RANK", "NODE", "STATE", "WHY"], rows),
        count(suspects.len(), "suspect"),
        count(*surveyed, "node"),
        count(*ports_passed, "port"),
        left_out.unwrap_or_default(),
        rest.join("\n")
    )
}
