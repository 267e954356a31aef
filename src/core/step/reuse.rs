//! When a job's earlier pass stands for a later step.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use fabric_check_contract::config::Config;
use fabric_check_contract::request::{OnFailure, Request};
use serde::{Deserialize, Serialize};

use super::job::{Job, StepPart};
use crate::doctor::application::{Application, OpaqueLaunch};
use crate::doctor::examiner::Program;
use crate::doctor::{is_of_the_stack, is_system_program};
use crate::model::environment::GPU_MASK_VARIABLES;
use crate::report::{Report, Reused, Verdict};

/// Set to anything, it has a step checked afresh.
pub const FRESH: &str = "FABRIC_CHECK_FRESH";

/// Variables that can change what a check finds.
const SETTINGS: [&str; 18] = [
    "NCCL_",
    "RCCL_",
    "UCX_",
    "NVSHMEM_",
    "ROCSHMEM_",
    "MORI_",
    "OMPI_MCA_pml",
    "I_MPI_PMI_LIBRARY",
    "FI_",
    "LD_",
    "RDMAV_",
    "IBV_",
    "MLX5_",
    "ROCM_",
    "HSA_",
    "SLURM_RLIMIT_MEMLOCK",
    "SLURM_CONF",
    "SLURM_CLUSTER_NAME",
];

/// All that two steps must have in common. A requeued job keeps its id, and is another run.
pub fn key(
    job: &Job,
    parts: &[StepPart],
    request: Request,
    config: &Config,
    variables: impl Iterator<Item = (String, String)>,
) -> String {
    let matters =
        |name: &str| SETTINGS.iter().chain(&GPU_MASK_VARIABLES).any(|prefix| name.starts_with(prefix));
    let mut settings: Vec<_> = variables.filter(|entry| matters(&entry.0)).collect();
    // Of two with one name the first counts, so their order stays.
    settings.sort_by(|a, b| a.0.cmp(&b.0));
    let run = (env!("CARGO_PKG_VERSION"), job.id, job.restarts, &job.started_at);
    let work = (request.depth, request.on_failure == OnFailure::Degrade);
    format!("{run:?} {parts:?} {work:?} {settings:?} {config:?}")
}

/// What the doctor's findings depend on, beyond the key. The system's own tools share one check with
/// scripts, unless variables have the doctor look at a script's libraries.
pub fn software(
    application: &Application,
    program: &Program,
    build: &str,
    mut variables: impl Iterator<Item = (String, String)>,
) -> Option<String> {
    let leads_to_libraries =
        |(name, _): (String, _)| ["UCX_", "FI_", "NVSHMEM_", "NCCL_"].iter().any(|it| name.starts_with(it));
    match program {
        _ if matches!(application.opaque_launch, Some(OpaqueLaunch::Hides(_))) => Some("hidden".into()),
        Program::Opaque(_) => variables.any(leads_to_libraries).then(|| "opaque".into()),
        Program::Linked { path, needs }
            if is_system_program(path) && !needs.iter().any(|it| is_of_the_stack(it)) =>
        {
            None
        }
        _ => Some(format!("{application:?} {program:?} {build}")),
    }
}

/// Only the version that wrote one reads it, since that is part of the key.
#[derive(Serialize, Deserialize)]
pub struct StoredCheck<'a> {
    key: String,
    step: u32,
    at: SystemTime,
    report: Cow<'a, Report>,
}

impl<'a> StoredCheck<'a> {
    pub fn of(report: &'a Report, key: &str, step: u32, at: SystemTime) -> Option<Self> {
        let is_whole = report.verdict != Verdict::Inconclusive;
        is_whole.then(|| Self { key: key.into(), step, at, report: Cow::Borrowed(report) })
    }

    /// A failure stands only for the steps that were waiting for it, since a repair may follow.
    pub fn reuse(self, key: &str, now: SystemTime, waited: Duration, reuse_for: Duration) -> Option<Report> {
        let limit = if self.report.verdict == Verdict::Fail { waited } else { reuse_for };
        let age = now.duration_since(self.at).ok().filter(|&age| age < limit && self.key == key)?;
        let mut report = self.report.into_owned();
        (report.reused, report.actions) = (Some(Reused { step: self.step, age: age.as_secs() }), Vec::new());
        Some(report)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, dead, report};
    use crate::model::finding::Code;
    use crate::step::gpu_request::GpuRequest;

    #[test]
    fn the_key_changes_with_the_run_the_nodes_and_the_settings_only() {
        let key = |job: &str, nodes: &str, words: &str, config: &str, name: &str| {
            let part =
                StepPart { het_group: None, node_list: nodes.into(), nodes: 2, gpus: GpuRequest::Nothing };
            let (job, variables) = (&Job::all_in(&[job.into()])[0], [(name.into(), "1".into())]);
            key(job, &[part], words.parse().unwrap(), &toml::from_str(config).unwrap(), variables.into_iter())
        };
        let first = key("JobId=1", "n[1-2]", "quick", "", "SLURM_STEP_ID");
        assert_eq!(key("JobId=1", "n[1-2]", "strict,warn", "", "OMP_NUM_THREADS"), first);
        for other in [
            key("JobId=2", "n[1-2]", "quick", "", "A"),
            key("JobId=1 Restarts=1", "n[1-2]", "quick", "", "A"),
            key("JobId=1", "n[2-3]", "quick", "", "A"),
            key("JobId=1", "n[1-2]", "full", "", "A"),
            key("JobId=1", "n[1-2]", "degrade", "", "A"),
            key("JobId=1", "n[1-2]", "quick", "rails.ignore = ['a']", "A"),
            key("JobId=1", "n[1-2]", "quick", "", "NCCL_IB_GID_INDEX"),
        ] {
            assert_ne!(other, first);
        }
    }

    #[test]
    fn a_pass_stands_while_it_is_recent_and_a_failure_for_those_who_waited() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let age = |report: &Report, key, now| {
            let [waited, reuse_for] = [5, 60].map(Duration::from_secs);
            Some(
                StoredCheck::of(report, "k", 0, at(100))?.reuse(key, at(now), waited, reuse_for)?.reused?.age,
            )
        };
        let passed = report(cluster(3, 1), dead(&[]));
        assert_eq!([159, 160, 99].map(|now| age(&passed, "k", now)), [Some(59), None, None]);
        assert_eq!(age(&passed, "other", 100), None);
        assert_eq!(age(&Report::unchecked(Code::NodeSilent, ""), "k", 100), None);
        let failed = report(cluster(3, 1), dead(&[(0, 0)]));
        assert_eq!([104, 105].map(|now| age(&failed, "k", now)), [Some(4), None]);
    }
}
