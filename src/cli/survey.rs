//! `fabric-check survey`: a full check of a partition's idle nodes, batch by batch.

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use fabric_check_contract::pass_folder;
use fabric_check_core::admin::availability::{SinfoNode, SlurmState, within_reservation};
use fabric_check_core::admin::survey::{MAX_REPEATS, Suspect, batches, batches_to_repeat, rank};
use fabric_check_core::model::finding::Finding;
use fabric_check_core::model::slurm_topology::SlurmTopology;
use fabric_check_core::report::{Report, Status, Verdict};
use fabric_check_core::warden::drainer::Controller;
use fabric_check_core::wording::{count, host_list};
use nix::sys::memfd::{MFdFlags, memfd_create};
use serde::Serialize;

use super::output::{INCONCLUSIVE, exit_code, table};
use crate::sys::os::interrupt;
use crate::sys::os::log::tell_user;
use crate::sys::output::{print, read_report, save_report, to_json};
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
    fn new(
        reports: Vec<Report>,
        repeats: &[Report],
        unchecked: &[(String, String)],
        left_out: Vec<String>,
    ) -> Self {
        let suspects = rank(&reports, repeats, unchecked);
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
    // A job that has just ended takes a moment to leave its nodes.
    let has_settled = |all: &[SinfoNode]| all.iter().all(|node| node.state != SlurmState::Completing);
    let mut all = admin::nodes_once(&[&format!("--partition={partition}")], has_settled)?;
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

/// `name` is that of the report's file, if reports are kept.
fn check_batch(arguments: &Arguments, nodes: &[String], name: &str) -> Result<Report> {
    ensure!(nodes.len() > 1, "no other node of its batch or its block was idle");
    let kept = arguments.reports.as_ref().map(|folder| folder.join(name));
    // An earlier survey's report must not pass for this batch's.
    let _ = kept.as_ref().map(fs::remove_file);
    // This file has no name, so nothing is left of it however the survey ends.
    let file = memfd_create("report", MFdFlags::MFD_CLOEXEC).context("cannot make a file for the report")?;
    let path = PathBuf::from(format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()));

    let mut srun = admin::exclusive_options(&arguments.partition, nodes, nodes.len());
    srun.extend(
        [admin::WITHOUT_QUEUEING, "--job-name=fabric-survey", "--fabric-check=full,warn"].map(String::from),
    );
    srun.push(format!("--fabric-check-report={}", path.display()));
    srun.extend_from_slice(&arguments.srun_options);
    srun.push("true".into());
    let output = admin::srun(&srun)?;
    let report = read_report(&path).ok();
    if let Some((report, kept)) = report.as_ref().zip(kept) {
        save_report(report, &kept);
    }
    report.filter(|report| !report.nodes.is_empty()).with_context(|| output.first_error().to_owned())
}

/// Asking for a node that a job has taken since the survey began could preempt that job.
fn split_taken_from_idle(arguments: &Arguments, batch: &[String]) -> (Vec<String>, Vec<String>) {
    let busy = partition_nodes(arguments).unwrap_or_default().busy;
    batch.iter().cloned().partition(|node| busy.contains(node))
}

/// Measures the nodes that look slow again. One that cannot be measured again is not called slow.
fn repeat_slow_nodes(
    arguments: &Arguments,
    reports: &[Report],
    blocks: &SlurmTopology,
) -> Result<Vec<Report>> {
    let mut repeats = Vec::new();
    for number in 0..MAX_REPEATS {
        for batch in batches_to_repeat(reports, &repeats, blocks, arguments.batch.into(), number) {
            let title = as_host_list(&batch);
            tell_user([format!("{title}: measuring again, since some of them look slow")]);
            // The survey's own job takes a moment to leave its nodes.
            admin::nodes_once(&[&format!("--partition={}", arguments.partition)], |all| {
                !all.iter().any(|node| node.state == SlurmState::Completing && batch.contains(&node.name))
            })?;
            let (_, nodes) = split_taken_from_idle(arguments, &batch);
            match check_batch(arguments, &nodes, &format!("repeat-{}.json", repeats.len() + 1)) {
                Ok(report) => repeats.push(report),
                Err(error) => {
                    interrupt::check()?;
                    tell_user([format!("{title}: not measured again: {error:#}")]);
                }
            }
        }
    }
    Ok(repeats)
}

fn survey(arguments: &Arguments) -> Result<SurveyResult> {
    interrupt::catch()?;
    if let Some(folder) = &arguments.reports {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    let PartitionNodes { idle, busy: mut left_out } = partition_nodes(arguments)?;
    ensure!(
        idle.len() > 1,
        "a survey takes two idle nodes, and `{}` has {}",
        arguments.partition,
        idle.len()
    );
    let controller = admin::controller();
    let blocks = controller.blocks_of_partition(&controller.topology()?, &arguments.partition)?;
    let batches = batches(&idle, &blocks, arguments.batch.into());
    let mut reports = Vec::new();
    let mut unchecked = Vec::new();
    for (number, batch) in (1..).zip(&batches) {
        let (taken, nodes) = split_taken_from_idle(arguments, batch);
        left_out.extend(taken);
        let title = format!("batch {number} of {}, {}", batches.len(), as_host_list(batch));
        tell_user([format!("{title}: checking")]);
        match check_batch(arguments, &nodes, &format!("batch-{number}.json")) {
            Ok(report) => {
                tell_user([format!("{title}: {} ({:.0} s)", report.verdict, report.seconds)]);
                if report.nodes.iter().any(|node| node.unselected_rails() > 0) {
                    tell_user([format!("{title}: NCCL_IB_HCA or another list of devices left rails out")]);
                }
                reports.push(report);
            }
            Err(error) => {
                interrupt::check()?;
                tell_user([format!("{title}: not checked: {error:#}")]);
                unchecked.extend(nodes.into_iter().map(|node| (node, format!("{error:#}"))));
            }
        }
    }
    ensure!(
        !reports.is_empty() || !unchecked.is_empty(),
        "every node became busy before its batch was checked"
    );
    let repeats = repeat_slow_nodes(arguments, &reports, &blocks)?;
    Ok(SurveyResult::new(reports, &repeats, &unchecked, left_out))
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
    // The plugin keeps each job's pass for its later steps, and a survey's jobs have none.
    let passes = pass_folder::of_user(&env::temp_dir(), nix::unistd::getuid().as_raw());
    let had_passes = passes.exists();
    let result = survey(arguments);
    if !had_passes {
        let _ = fs::remove_dir_all(passes);
    }
    interrupt::end_if_one_has_come();
    let result = match result {
        Ok(result) => result,
        Err(error) => {
            tell_user([format!("{error:#}")]);
            return INCONCLUSIVE.into();
        }
    };
    print(&if arguments.json { to_json(&result) } else { describe(&result) });
    exit_code(result.verdict)
}
