//! `fabric-check survey`: a full check of idle nodes, batch by batch.

mod result;
mod selection;

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::{self, ExitCode};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use fabric_check_contract::pass_folder;
use fabric_check_core::admin::availability::SlurmState;
use fabric_check_core::admin::named_nodes::{Share, why_not_idle};
use fabric_check_core::admin::survey::{MAX_REPEATS, batches, batches_to_repeat};
use fabric_check_core::model::slurm_topology::SlurmTopology;
use fabric_check_core::report::Report;
use fabric_check_core::warden::drainer::Controller;
use fabric_check_core::wording::host_list;
use nix::sys::memfd::{MFdFlags, memfd_create};

use self::result::{SurveyResult, describe};
use self::selection::{Selection, nodes_of_partition};
use super::output::{INCONCLUSIVE, exit_code};
use crate::sys::os::interrupt;
use crate::sys::os::log::tell_user;
use crate::sys::output::{print, read_report, save_report, to_json};
use crate::sys::slurm::admin;

#[derive(clap::Args)]
pub struct Arguments {
    /// The partition whose idle nodes are checked, or a host list such as gpu[001-064]
    #[arg(value_name = "PARTITION_OR_NODES")]
    target: String,
    /// After a partition, a host list of those of its nodes that are checked
    nodes: Option<String>,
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

fn as_host_list(nodes: &[String]) -> String {
    host_list(nodes.iter().map(String::as_str))
}

/// `name` is that of the report's file, if reports are kept.
fn check_batch(arguments: &Arguments, partition: &str, nodes: &[String], name: &str) -> Result<Report> {
    ensure!(nodes.len() > 1, "no other node of its batch or its block was idle");
    let kept = arguments.reports.as_ref().map(|folder| folder.join(name));
    // An earlier survey's report must not pass for this batch's.
    let _ = kept.as_ref().map(fs::remove_file);
    // This file has no name, so nothing is left of it however the survey ends.
    let file = memfd_create("report", MFdFlags::MFD_CLOEXEC).context("cannot make a file for the report")?;
    let path = PathBuf::from(format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()));

    let mut srun = admin::exclusive_options(partition, nodes, nodes.len());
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

/// Asking for a node that a job has taken since the survey began could preempt that job. Gives each such node with its
/// state, and the others.
fn split_taken_from_idle(
    arguments: &Arguments,
    partition: &str,
    batch: &[String],
) -> (Vec<(String, SlurmState)>, Vec<String>) {
    let all = nodes_of_partition(partition, &arguments.srun_options).unwrap_or_default();
    let taken = all.into_iter().filter(|node| node.state != SlurmState::Idle && batch.contains(&node.name));
    let taken: Vec<_> = taken.map(|node| (node.name, node.state)).collect();
    let idle = batch.iter().filter(|&node| !taken.iter().any(|(name, _)| name == node)).cloned().collect();
    (taken, idle)
}

struct Survey<'a> {
    arguments: &'a Arguments,
    /// The user has asked for each node by name, so one that is left out is also unchecked.
    is_by_name: bool,
    reports: Vec<Report>,
    repeats: Vec<Report>,
    /// Each node that gave no result, with the cause.
    unchecked: Vec<(String, String)>,
    left_out: Vec<String>,
}

impl Survey<'_> {
    fn leave_out(&mut self, nodes: Vec<(String, SlurmState)>) {
        for (node, state) in nodes {
            if self.is_by_name {
                self.unchecked.push((node.clone(), why_not_idle(&state)));
            }
            self.left_out.push(node);
        }
    }

    fn check(&mut self, partition: &str, batch: &[String], number: usize, total: usize) -> Result<()> {
        let (taken, nodes) = split_taken_from_idle(self.arguments, partition, batch);
        self.leave_out(taken);
        let title = format!("batch {number} of {total}, {}", as_host_list(batch));
        tell_user([format!("{title}: checking")]);
        match check_batch(self.arguments, partition, &nodes, &format!("batch-{number}.json")) {
            Ok(report) => {
                tell_user([format!("{title}: {} ({:.0} s)", report.verdict, report.seconds)]);
                if report.nodes.iter().any(|node| node.unselected_rails() > 0) {
                    tell_user([format!("{title}: NCCL_IB_HCA or another list of devices left rails out")]);
                }
                self.reports.push(report);
            }
            Err(error) => {
                interrupt::check()?;
                tell_user([format!("{title}: not checked: {error:#}")]);
                self.unchecked.extend(nodes.into_iter().map(|node| (node, format!("{error:#}"))));
            }
        }
        Ok(())
    }

    /// Measures the nodes that look slow again, among those of the reports from `first_report` on. One that cannot be
    /// measured again is not called slow.
    fn repeat_slow_nodes(
        &mut self,
        partition: &str,
        blocks: &SlurmTopology,
        first_report: usize,
    ) -> Result<()> {
        let Self { arguments, reports, repeats, .. } = self;
        for number in 0..MAX_REPEATS {
            for batch in
                batches_to_repeat(&reports[first_report..], repeats, blocks, arguments.batch.into(), number)
            {
                let title = as_host_list(&batch);
                tell_user([format!("{title}: measuring again, since some of them look slow")]);
                // The survey's own job takes a moment to leave its nodes.
                admin::nodes_once(&[&format!("--partition={partition}")], |all| {
                    !all.iter().any(|node| node.state == SlurmState::Completing && batch.contains(&node.name))
                })?;
                let (_, nodes) = split_taken_from_idle(arguments, partition, &batch);
                match check_batch(arguments, partition, &nodes, &format!("repeat-{}.json", repeats.len() + 1))
                {
                    Ok(report) => repeats.push(report),
                    Err(error) => {
                        interrupt::check()?;
                        tell_user([format!("{title}: not measured again: {error:#}")]);
                    }
                }
            }
        }
        Ok(())
    }
}

fn survey(arguments: &Arguments) -> Result<SurveyResult> {
    interrupt::catch()?;
    if let Some(folder) = &arguments.reports {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    let Selection { shares, not_idle, is_by_name } =
        Selection::of(&arguments.target, arguments.nodes.as_deref(), &arguments.srun_options)?;
    let controller = admin::controller();
    let topology = controller.topology()?;
    let mut plan = Vec::new();
    for Share { partition, nodes } in shares {
        let blocks = controller.blocks_of_partition(&topology, &partition)?;
        plan.push((partition, batches(&nodes, &blocks, arguments.batch.into()), blocks));
    }

    let mut survey = Survey {
        arguments,
        is_by_name,
        reports: Vec::new(),
        repeats: Vec::new(),
        unchecked: Vec::new(),
        left_out: Vec::new(),
    };
    survey.leave_out(not_idle);
    let total = plan.iter().map(|(_, batches, _)| batches.len()).sum();
    let mut numbers = 1..;
    for (partition, batches, blocks) in &plan {
        let first_report = survey.reports.len();
        for (batch, number) in batches.iter().zip(&mut numbers) {
            survey.check(partition, batch, number, total)?;
        }
        survey.repeat_slow_nodes(partition, blocks, first_report)?;
    }
    let Survey { reports, repeats, unchecked, left_out, .. } = survey;
    ensure!(
        !reports.is_empty() || !unchecked.is_empty(),
        "every node became busy before its batch was checked"
    );
    Ok(SurveyResult::new(reports, &repeats, &unchecked, left_out))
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
