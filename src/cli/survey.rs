//! `fabric-check survey`: a full check of a partition's idle nodes, batch by batch.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use fabric_check_core::admin::availability::{SlurmState, within_reservation};
use fabric_check_core::admin::survey::{Suspect, batches, rank};
use fabric_check_core::model::finding::Finding;
use fabric_check_core::report::{Report, Status, Verdict};
use fabric_check_core::wording::{count, host_list};
use serde::Serialize;

use super::output::{INCONCLUSIVE, exit_code, table};
use crate::sys::os::log::tell_user;
use crate::sys::output::{print, read_report, to_json};
use crate::sys::slurm::admin;

#[derive(clap::Args)]
pub struct Arguments {
    /// The partition whose idle nodes are checked
    partition: String,
    /// How many nodes are checked together
    #[arg(long, value_name = "NODES", default_value_t = 64, value_parser = clap::value_parser!(u16).range(3..))]
    batch: u16,
    /// Keep each batch's report in this folder
    #[arg(long, value_name = "DIR")]
    reports: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// More options for srun, such as --gpus-per-node=8 or --reservation=NAME
    #[arg(last = true, value_name = "SRUN_OPTION")]
    srun_options: Vec<String>,
}

#[derive(Serialize)]
struct SurveyResult {
    schema: u32,
    verdict: Verdict,
    surveyed: usize,
    /// These nodes were not idle.
    left_out: Vec<String>,
    ports_passed: usize,
    ports_passed_in_gpu_memory: usize,
    suspects: Vec<Suspect>,
    findings: Vec<Finding>,
}

impl SurveyResult {
    /// `unchecked` has each node that gave no result, with the cause.
    fn new(reports: Vec<Report>, unchecked: &[(String, String)], left_out: Vec<String>) -> Self {
        let suspects = rank(&reports, unchecked);
        let nodes = || reports.iter().flat_map(|report| &report.nodes);
        let passed = || nodes().flat_map(|node| node.passed_ports());
        Self {
            schema: 1,
            verdict: suspects.first().map_or(Verdict::Pass, |worst| worst.suspicion.verdict()),
            surveyed: nodes().count() + unchecked.len(),
            left_out,
            ports_passed: passed().count(),
            ports_passed_in_gpu_memory: passed()
                .filter(|rail| rail.gpu.result.status == Status::Pass)
                .count(),
            suspects,
            findings: reports.into_iter().flat_map(|report| report.findings).collect(),
        }
    }
}

#[derive(Default)]
struct PartitionNodes {
    idle: Vec<String>,
    busy: Vec<String>,
}

fn as_host_list(nodes: &[String]) -> String {
    host_list(nodes.iter().map(String::as_str))
}

/// srun takes both `--reservation=NAME` and `--reservation NAME`.
fn reservation_in(srun_options: &[String]) -> Option<&str> {
    let words = srun_options.iter().flat_map(|option| option.splitn(2, '='));
    words.skip_while(|word| *word != "--reservation").nth(1)
}

fn partition_nodes(arguments: &Arguments) -> Result<PartitionNodes> {
    let partition = &arguments.partition;
    let mut all = admin::nodes(&[&format!("--partition={partition}")])?;
    ensure!(!all.is_empty(), "there is no partition `{partition}`, or it has no nodes; sinfo lists them");
    if let Some(name) = reservation_in(&arguments.srun_options) {
        all = within_reservation(all, &admin::nodes_of_reservation(name)?);
    }
    let mut nodes = PartitionNodes::default();
    for node in all {
        let list = if node.state == SlurmState::Idle { &mut nodes.idle } else { &mut nodes.busy };
        list.push(node.name);
    }
    Ok(nodes)
}

fn check_batch(arguments: &Arguments, nodes: &[String], report_path: &Path) -> Result<Report> {
    ensure!(nodes.len() > 1, "no other node of its batch was still idle");
    let mut srun = admin::exclusive_options(&arguments.partition, nodes);
    srun.extend(["--job-name=fabric-survey", "--fabric-check=full,warn"].map(String::from));
    srun.push(format!("--fabric-check-report={}", report_path.display()));
    srun.extend_from_slice(&arguments.srun_options);
    srun.push("true".into());
    // An earlier survey's report must not pass for this batch's.
    let _ = fs::remove_file(report_path);
    let output = admin::srun(&srun)?;
    let report = read_report(report_path).ok().filter(|report| !report.nodes.is_empty());
    report.with_context(|| output.first_error().to_owned())
}

fn survey_into(arguments: &Arguments, folder: &Path) -> Result<SurveyResult> {
    let PartitionNodes { idle, busy: mut left_out } = partition_nodes(arguments)?;
    ensure!(
        idle.len() > 1,
        "a survey takes two idle nodes, and `{}` has {}",
        arguments.partition,
        idle.len()
    );
    let batches = batches(&idle, arguments.batch.into());
    let mut reports = Vec::new();
    let mut unchecked = Vec::new();
    for (number, batch) in (1..).zip(&batches) {
        // Asking for a node that a job has taken since the survey began could preempt that job.
        let busy = partition_nodes(arguments).unwrap_or_default().busy;
        let (taken, nodes): (Vec<_>, Vec<_>) = batch.iter().cloned().partition(|node| busy.contains(node));
        left_out.extend(taken);
        let title = format!("batch {number} of {}, {}", batches.len(), as_host_list(batch));
        tell_user([format!("{title}: checking")]);
        match check_batch(arguments, &nodes, &folder.join(format!("batch-{number}.json"))) {
            Ok(report) => {
                tell_user([format!("{title}: {} ({:.0} s)", report.verdict, report.seconds)]);
                if report.nodes.iter().any(|node| node.unselected_rails() > 0) {
                    tell_user([format!("{title}: NCCL_IB_HCA or another list of devices left rails out")]);
                }
                reports.push(report);
            }
            Err(error) => {
                tell_user([format!("{title}: not checked: {error:#}")]);
                unchecked.extend(nodes.into_iter().map(|node| (node, format!("{error:#}"))));
            }
        }
    }
    ensure!(
        !reports.is_empty() || !unchecked.is_empty(),
        "every node became busy before its batch was checked"
    );
    Ok(SurveyResult::new(reports, &unchecked, left_out))
}

fn survey(arguments: &Arguments) -> Result<SurveyResult> {
    if let Some(folder) = &arguments.reports {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        return survey_into(arguments, &std::path::absolute(folder)?);
    }
    // By default tempfile leaves a folder's mode to the umask.
    let folder = tempfile::Builder::new()
        .prefix("fabric-survey-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .context("cannot make a temporary folder; set TMPDIR, or give --reports")?;
    survey_into(arguments, folder.path())
}

fn suspect_row(rank: usize, suspect: &Suspect) -> [String; 4] {
    let why = match suspect.reasons.len() - 1 {
        0 => suspect.reasons[0].clone(),
        more => format!("{} (and {more} more)", suspect.reasons[0]),
    };
    [rank.to_string(), suspect.node.clone(), suspect.suspicion.to_string(), why]
}

fn describe(result: &SurveyResult) -> String {
    let SurveyResult { surveyed, left_out, suspects, ports_passed, ports_passed_in_gpu_memory, .. } = result;
    let rows = (1..).zip(suspects).map(|(rank, suspect)| suspect_row(rank, suspect)).collect();
    let left_out =
        (!left_out.is_empty()).then(|| format!("; not idle, and left out: {}", as_host_list(left_out)));
    format!(
        "{}{} among {}; {} passed, {ports_passed_in_gpu_memory} of them in GPU memory too{}\n",
        table(["RANK", "NODE", "STATE", "WHY"], rows),
        count(suspects.len(), "suspect"),
        count(*surveyed, "node"),
        count(*ports_passed, "port"),
        left_out.unwrap_or_default()
    )
}

pub fn main(arguments: &Arguments) -> ExitCode {
    let result = match survey(arguments) {
        Ok(result) => result,
        Err(error) => {
            tell_user([format!("{error:#}")]);
            return INCONCLUSIVE.into();
        }
    };
    print(&if arguments.json { to_json(&result) } else { describe(&result) });
    exit_code(result.verdict)
}
