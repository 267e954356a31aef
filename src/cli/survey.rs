//! `fabric-check survey`: a full check of a partition's idle nodes, batch by batch.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use fabric_check_core::admin::availability::within_reservation;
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
struct Outcome {
    schema: u32,
    verdict: Verdict,
    surveyed: usize,
    /// They were not idle.
    left_out: Vec<String>,
    ports_passed: usize,
    ports_passed_in_gpu_memory: usize,
    suspects: Vec<Suspect>,
    findings: Vec<Finding>,
}

impl Outcome {
    /// `unchecked` has each node that gave no result, with why.
    fn of(reports: Vec<Report>, unchecked: &[(String, String)], left_out: Vec<String>) -> Self {
        let suspects = rank(&reports, unchecked);
        let nodes = || reports.iter().flat_map(|report| &report.nodes);
        let passed = || nodes().flat_map(|node| node.passed());
        Self {
            schema: 1,
            verdict: suspects.first().map_or(Verdict::Pass, |it| it.suspicion.verdict()),
            surveyed: nodes().count() + unchecked.len(),
            left_out,
            ports_passed: passed().count(),
            ports_passed_in_gpu_memory: passed().filter(|it| it.gpu.result.status == Status::Pass).count(),
            suspects,
            findings: reports.into_iter().flat_map(|report| report.findings).collect(),
        }
    }
}

fn listed(nodes: &[String]) -> String {
    host_list(nodes.iter().map(String::as_str))
}

impl Arguments {
    fn reservation(&self) -> Option<&str> {
        let mut words = self.srun_options.iter().flat_map(|it| it.splitn(2, '='));
        words.find(|it| *it == "--reservation").and_then(|_| words.next())
    }

    /// The partition's nodes that are idle, and the rest.
    fn idle_nodes(&self) -> Result<[Vec<String>; 2]> {
        let mut all = admin::nodes(&[&format!("--partition={}", self.partition)])?;
        ensure!(
            !all.is_empty(),
            "there is no partition `{}`, or it has no nodes; sinfo lists them",
            self.partition
        );
        if let Some(name) = self.reservation() {
            all = within_reservation(all, &admin::nodes_of_reservation(name)?);
        }
        Ok([true, false].map(|idle| {
            all.iter().filter(|node| (node.state == "idle") == idle).map(|node| node.name.clone()).collect()
        }))
    }

    fn check(&self, nodes: &[String], path: &Path) -> Result<Report> {
        ensure!(nodes.len() > 1, "no other node of its batch was still idle");
        let mut srun = admin::claim(&self.partition, nodes);
        srun.extend(["--job-name=fabric-survey", "--fabric-check=full,warn"].map(String::from));
        srun.push(format!("--fabric-check-report={}", path.display()));
        srun.extend(self.srun_options.iter().cloned().chain(["true".into()]));
        let _ = fs::remove_file(path);
        let said = admin::srun(&srun)?;
        let report = read_report(path).ok().filter(|report| !report.nodes.is_empty());
        report.with_context(|| said.first_error().to_owned())
    }

    fn survey(&self, folder: &Path) -> Result<Outcome> {
        let [idle, mut left_out] = self.idle_nodes()?;
        ensure!(idle.len() > 1, "a survey takes two idle nodes, and `{}` has {}", self.partition, idle.len());
        let (batches, mut reports, mut unchecked) =
            (batches(&idle, self.batch.into()), Vec::new(), Vec::new());
        for (number, batch) in (1..).zip(&batches) {
            // Asking for a node that has been taken since could preempt its job.
            let [_, busy] = self.idle_nodes().unwrap_or_default();
            let (taken, nodes): (Vec<_>, Vec<_>) =
                batch.iter().cloned().partition(|node| busy.contains(node));
            left_out.extend(taken);
            let which = format!("batch {number} of {}, {}", batches.len(), listed(batch));
            tell_user([format!("{which}: checking")]);
            match self.check(&nodes, &folder.join(format!("batch-{number}.json"))) {
                Ok(report) => {
                    tell_user([format!("{which}: {} ({:.0} s)", report.verdict.to_string(), report.seconds)]);
                    if report.nodes.iter().any(|node| node.unselected() > 0) {
                        tell_user([format!(
                            "{which}: NCCL_IB_HCA or another list of devices left rails out"
                        )]);
                    }
                    reports.push(report);
                }
                Err(error) => {
                    tell_user([format!("{which}: not checked: {error:#}")]);
                    unchecked.extend(nodes.into_iter().map(|node| (node, format!("{error:#}"))));
                }
            }
        }
        ensure!(!reports.is_empty() || !unchecked.is_empty(), "every node was taken before its turn");
        Ok(Outcome::of(reports, &unchecked, left_out))
    }

    fn survey_in_a_folder(&self) -> Result<Outcome> {
        if let Some(folder) = &self.reports {
            fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
            return self.survey(&std::path::absolute(folder)?);
        }
        let folder = nix::unistd::mkdtemp(&env::temp_dir().join("fabric-survey-XXXXXX"))
            .context("cannot make a temporary folder; set TMPDIR, or give --reports")?;
        let outcome = self.survey(&folder);
        let _ = fs::remove_dir_all(folder);
        outcome
    }
}

fn describe(outcome: &Outcome) -> String {
    let Outcome { surveyed, left_out, suspects, ports_passed, ports_passed_in_gpu_memory, .. } = outcome;
    let row = |(rank, it): (usize, &Suspect)| {
        let more = (it.reasons.len() > 1).then(|| format!(" (and {} more)", it.reasons.len() - 1));
        [
            rank.to_string(),
            it.node.clone(),
            it.suspicion.to_string(),
            it.reasons[0].clone() + &more.unwrap_or_default(),
        ]
    };
    let left_out = (!left_out.is_empty()).then(|| format!("; not idle, and left out: {}", listed(left_out)));
    format!(
        "{}{} among {}; {} passed, {ports_passed_in_gpu_memory} of them in GPU memory too{}\n",
        table(["RANK", "NODE", "STATE", "WHY"], (1..).zip(suspects).map(row).collect()),
        count(suspects.len(), "suspect"),
        count(*surveyed, "node"),
        count(*ports_passed, "port"),
        left_out.unwrap_or_default()
    )
}

pub fn main(arguments: &Arguments) -> ExitCode {
    let outcome = match arguments.survey_in_a_folder() {
        Ok(outcome) => outcome,
        Err(error) => {
            tell_user([format!("{error:#}")]);
            return INCONCLUSIVE.into();
        }
    };
    print(&if arguments.json { to_json(&outcome) } else { describe(&outcome) });
    exit_code(outcome.verdict)
}
