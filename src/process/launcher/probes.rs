//! Running the sibling step, and hearing its probes out.

use std::env;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use anyhow::Result;
use fabric_check_contract::config::{Config, ExchangeChoice};
use fabric_check_contract::request::{Depth, OnFailure};
use fabric_check_core::model::environment::GPU_MASK_VARIABLES;
use fabric_check_core::model::finding::{Code, Finding};
use fabric_check_core::report::Report;
use fabric_check_core::step::job::StepPart;
use fabric_check_core::step::probe_step as sibling;
use fabric_check_core::step::tracker::ProbeTracker;
use fabric_check_core::wording::printable;

use super::{Arguments, Launch, TICK};
use crate::sys::os::clock::time_left;
use crate::sys::os::log::Progress;
use crate::sys::slurm::command::{self, Line};
use crate::sys::slurm::probe_step::ProbeStep;

pub(super) fn node_count(parts: &[StepPart]) -> usize {
    parts.iter().map(|part| part.nodes as usize).sum()
}

impl Launch<'_> {
    pub(super) fn probe(&mut self, parts: &[StepPart], config: &Config) -> Result<Report> {
        let (exchange, began) = (config.exchange, self.start.elapsed());
        let fence = sibling::fence(config.fence, node_count(parts), self.arguments.tree_width);
        let first_choice = if exchange == ExchangeChoice::Pmi2 { "pmi2" } else { "pmix" };
        let (mut call, mut overdue) = self.hear_out(parts, first_choice, fence)?;
        let no_pmix =
            call.complaints_before_start().iter().any(|line| sibling::says_mpi_type_is_unknown(line));
        if no_pmix && exchange == ExchangeChoice::Auto {
            (call, overdue) = self.hear_out(parts, "pmi2", fence)?;
        }
        let (scontrol, phases) = (self.scontrol(self.ceiling()), call.phases(began, self.start.elapsed()));
        let gaps = if call.complete(node_count(parts)) || self.interrupted() {
            Vec::new()
        } else if let Some(now) = overdue {
            let node_list = parts.iter().map(|part| part.node_list.as_str()).collect::<Vec<_>>().join(",");
            call.explain_delay(&scontrol.host_names(&node_list).unwrap_or_default(), now)
        } else if scontrol.job_has_ended(self.arguments.job) {
            vec![Finding::unchecked(Code::Interrupted, "the job was cancelled")]
        } else {
            vec![call.explain_early_end()]
        };
        let mut report = call.into_report(gaps, &config.findings.silence);
        report.phases = phases;
        Ok(report)
    }

    fn sibling_command(&self, parts: &[StepPart], mpi: &str) -> Result<Command> {
        let Arguments { srun, config, words, .. } = self.arguments;
        let (mut srun, memlock) = (command::new(srun), env::var("SLURM_RLIMIT_MEMLOCK").ok());
        let left = self.ceiling().saturating_duration_since(Instant::now());
        let job = self.jobs.first().map_or(self.arguments.job, |job| job.id);
        for (index, part) in parts.iter().enumerate() {
            srun.args((index > 0).then_some(":")).args(sibling::options(job, part, mpi, memlock.as_deref()));
            srun.arg(env::current_exe()?).args(["probe", &format!("--timeout={}ms", left.as_millis())]);
            srun.arg(format!("--application={}", serde_json::to_string(&self.application)?));
            srun.args(config.iter().flat_map(|path| [Path::new("--config"), path]))
                .args((words.depth == Depth::Full).then_some("--full"))
                .args((words.on_failure == OnFailure::Degrade).then_some("--degrade"));
        }
        // Slurm sets its own for the probes. The user's would hide GPUs that the job holds.
        for mask in GPU_MASK_VARIABLES.iter().filter(|_| parts.iter().any(|part| part.gpus.has_gpus())) {
            srun.env_remove(mask);
        }
        Ok(srun)
    }

    /// Also returns when it stopped waiting, if that was at the deadline.
    fn hear_out(
        &mut self,
        parts: &[StepPart],
        mpi: &str,
        fence: &str,
    ) -> Result<(ProbeTracker, Option<Duration>)> {
        let mut sibling = ProbeStep::start(self.sibling_command(parts, mpi)?, fence)?;
        let mut progress = Progress::new(self.arguments.words.depth == Depth::Full);
        let mut call = ProbeTracker::default();
        let overdue = loop {
            if self.interrupted() || call.doomed() {
                break None;
            }
            if Instant::now() >= self.deadline() {
                break Some(self.start.elapsed());
            }
            if call.all_present(node_count(parts)) {
                sibling.release(time_left(self.deadline()), parts.len() > 1);
            }
            call.askers.drain(..).for_each(|node| sibling.allow_to_annotate(&node));
            if let Some(doing) = call.doing.take() {
                progress.show(&doing);
            }
            match sibling.next_line(TICK) {
                Ok(Line::Output(line)) => call.hear(&line, self.start.elapsed()),
                Ok(Line::Error(line)) => {
                    tracing::debug!("sibling: {}", printable(&line));
                    call.overhear(&line);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break None,
            }
        };
        sibling.stop();
        self.sibling = Some(sibling);
        Ok((call, overdue))
    }
}
