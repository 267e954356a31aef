//! When a step may reuse an earlier check of its job, and skip its own.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use fabric_check_contract::command::Launch;
use fabric_check_contract::config::Config;
use fabric_check_contract::request::{OnFailure, Request};
use serde::{Deserialize, Serialize};

use super::job::{Job, StepComponent};
use super::job_reuse::Circumstances;
use super::look::LinksByNode;
use crate::doctor::application::Application;
use crate::doctor::software::TracedProgram;
use crate::doctor::target::{Followed, Target};
use crate::doctor::{is_fabric_or_gpu_library, is_system_program};
use crate::model::environment::GPU_MASK_VARIABLES;
use crate::report::{Report, Reused, Verdict};

/// A step is checked afresh if this variable is set, whatever its value.
pub const FRESH_VARIABLE: &str = "FABRIC_CHECK_FRESH";

/// The variables whose names start so can change what a check finds.
const RELEVANT_PREFIXES: [&str; 22] = [
    "NCCL_",
    "RCCL_",
    "UCX_",
    "NVSHMEM_",
    "ROCSHMEM_",
    "MORI_",
    "GLOO_",
    "MASTER_ADDR",
    "OMPI_MCA_btl",
    "OMPI_MCA_pml",
    "I_MPI_OFI_PROVIDER",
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

/// These set a container up, or lead its Python to other packages, which only the doctor inside can see.
const CONTAINER_PREFIXES: [&str; 4] = ["APPTAINER", "SINGULARITY", "ENROOT_", "PYTHON"];

/// Everything that two steps must have in common to share a check.
pub fn key(
    jobs: &[Job],
    components: &[StepComponent],
    request: Request,
    config: &Config,
    variables: impl Iterator<Item = (String, String)>,
) -> String {
    let is_relevant = |name: &str| {
        RELEVANT_PREFIXES.iter().chain(&GPU_MASK_VARIABLES).any(|prefix| name.starts_with(prefix))
    };
    let mut settings: Vec<_> = variables.filter(|(name, _)| is_relevant(name)).collect();
    // The sort must be stable, since the first of two variables with one name counts.
    settings.sort_by(|(left, _), (right, _)| left.cmp(right));
    // Slurm's worst exit status shows the first step that fails, on whichever host its srun ran.
    let worst_exits: Vec<_> = jobs.iter().map(|job| &job.worst_exit).collect();
    let work = (request.depth, request.on_failure == OnFailure::Degrade);
    format!("{} {worst_exits:?} {components:?} {work:?} {settings:?}", job_key(jobs, config))
}

/// Names the check of the whole job. A requeued job keeps its id, so its restarts and its start time tell one run from
/// the next.
pub fn job_key(jobs: &[Job], config: &Config) -> String {
    let runs: Vec<_> = jobs.iter().map(|job| (job.id, job.restarts, &job.started_at)).collect();
    format!("{} {runs:?} {config:?}", env!("CARGO_PKG_VERSION"))
}

/// What the doctor's findings depend on, beyond the key. Of the application's own arguments, only those count that
/// the doctor reads.
#[derive(Debug, PartialEq)]
pub enum SoftwareKey {
    /// The doctor sees nothing of the command itself, or nothing of interest, so other such commands share its check.
    Shared(String),
    Own(String),
}

impl SoftwareKey {
    /// `builds` labels the command's deciding files.
    pub fn of(followed: &Followed, builds: &[String], variables: &[(String, String)]) -> Self {
        let Followed { application, launch: Launch { changes, .. }, target } = followed;
        let starting_with = |prefixes: &[&str]| -> BTreeSet<_> {
            variables
                .iter()
                .filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)))
                .collect()
        };
        // Such variables lead the doctor to the libraries of a script.
        let has_settings =
            !starting_with(&["UCX_", "FI_", "NVSHMEM_", "NCCL_", "GLOO_", "MASTER_ADDR", "OMPI_MCA_btl"])
                .is_empty();
        let is_system_tool = |TracedProgram { path, needs }: &TracedProgram| {
            is_system_program(path) && !needs.iter().any(|library| is_fabric_or_gpu_library(library))
        };
        // How a script finds its libraries matters only if something shows that it communicates.
        let script = Some(&application.script).filter(|script| has_settings || script.starts_pytorch);
        let target = match target {
            Target::Unknown => return Self::Shared(format!("hidden {changes:?}")),
            Target::Opaque(_) => return Self::Shared(format!("{has_settings} {changes:?} {script:?}")),
            Target::Program { program, may_start } if is_system_tool(program) => {
                return Self::Shared(format!(
                    "{} {changes:?} {:?}",
                    has_settings && may_start.is_some(),
                    script.filter(|_| may_start.is_some())
                ));
            }
            Target::Container(container) => {
                format!("{:?} {:?}", container.without_arguments(), starting_with(&CONTAINER_PREFIXES))
            }
            other => format!("{other:?}"),
        };
        let application = Application { command: Vec::new(), ..application.clone() };
        Self::Own(format!("{application:?} {changes:?} {target} {builds:?}"))
    }
}

/// The format may change freely, since the program's version is part of the key.
#[derive(Serialize, Deserialize)]
pub struct StoredCheck<'a> {
    key: String,
    /// This is `None` if the check was of the whole job.
    step: Option<u32>,
    at: SystemTime,
    report: Cow<'a, Report>,
    /// What the probes read of their links before the test.
    pub links: LinksByNode,
    /// Only the check of a whole job has these.
    pub circumstances: Option<Circumstances>,
}

/// An earlier check that a step may use.
pub enum Reusable {
    /// The check ended while the step was waiting for it, so it is as fresh as the step's own would be.
    Shared(Report),
    /// The check holds only if a look at the nodes agrees with these readings.
    Earlier(Report, LinksByNode),
}

impl<'a> StoredCheck<'a> {
    /// A report that repeats the job's check is stored as old as that is, since it proves nothing newer.
    pub fn of(report: &'a Report, key: &str, now: SystemTime) -> Option<Self> {
        let step = report.step.filter(|_| report.reused.is_none());
        let at = now - Duration::from_secs(report.reused.map_or(0, |reused| reused.age));
        (report.verdict != Verdict::Inconclusive).then(|| Self {
            key: key.into(),
            step,
            at,
            report: Cow::Borrowed(report),
            links: LinksByNode::new(),
            circumstances: None,
        })
    }

    /// Only the steps that were already waiting reuse a failure, since a repair may follow.
    pub fn reuse(
        self,
        key: &str,
        now: SystemTime,
        waited: Duration,
        reuse_for: Duration,
    ) -> Option<Reusable> {
        let (report, links, age) = self.open(key, now)?;
        if age < waited {
            Some(Reusable::Shared(report))
        } else {
            (age < reuse_for && report.verdict != Verdict::Fail).then_some(Reusable::Earlier(report, links))
        }
    }

    /// Gives the check of a whole job, if it serves a step in these circumstances.
    pub fn reuse_of_job(
        self,
        key: &str,
        now: SystemTime,
        reuse_for: Duration,
        step: &Circumstances,
    ) -> Option<(Report, LinksByNode)> {
        let serves = self.circumstances.as_ref()?.serve(self.report.verdict, step);
        let (report, links, age) = self.open(key, now)?;
        (serves && age < reuse_for).then_some((report, links))
    }

    /// Gives the report as a later step would have it, the readings, and their age.
    fn open(self, key: &str, now: SystemTime) -> Option<(Report, LinksByNode, Duration)> {
        let age = now.duration_since(self.at).ok().filter(|_| self.key == key)?;
        let mut report = self.report.into_owned();
        report.reused =
            Some(Reused { step: self.step.unwrap_or(0), whole_job: self.step.is_none(), age: age.as_secs() });
        report.actions.clear();
        report.phases.clear();
        report.decision = None;
        report.remark = None;
        report.withdrawn_rails.clear();
        Some((report, self.links, age))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::application::OpaqueLaunch;
    use crate::doctor::not_inspected;
    use crate::doctor::target::container::Container;
    use crate::doctor::target::pyxis::Pyxis;
    use crate::fixtures::{cluster, dead, report};
    use crate::model::finding::Code;

    #[test]
    fn the_key_changes_with_the_run_the_nodes_and_the_settings_only() {
        let key = |job: &str, nodes: &str, words: &str, config: &str, name: &str| {
            let component = StepComponent { node_list: nodes.into(), nodes: 2, ..StepComponent::default() };
            let (job, worst_exit) = job.split_once(" exit ").unwrap_or((job, "0:0"));
            let job = &mut Job::parse_all(&[job.into()]);
            job[0].worst_exit = worst_exit.into();
            let variables = [(name.into(), "1".into())];
            key(
                job,
                &[component],
                words.parse().unwrap(),
                &toml::from_str(config).unwrap(),
                variables.into_iter(),
            )
        };
        let first = key("JobId=1", "n[1-2]", "quick", "", "SLURM_STEP_ID");
        assert_eq!(key("JobId=1", "n[1-2]", "strict,warn", "", "OMP_NUM_THREADS"), first);
        for other in [
            key("JobId=2", "n[1-2]", "quick", "", "A"),
            key("JobId=1 Restarts=1", "n[1-2]", "quick", "", "A"),
            key("JobId=1 exit 1:0", "n[1-2]", "quick", "", "A"),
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
    fn a_container_is_inspected_again_if_the_variables_that_set_it_up_change() {
        let target = Target::Container(Container::Pyxis(Pyxis::default(), vec!["python".into()]));
        let followed = Followed { application: Application::default(), launch: Launch::default(), target };
        let key = |name: &str| SoftwareKey::of(&followed, &[], &[(name.into(), "/a".into())]);
        assert_eq!(key("OLDPWD"), key("SLURM_STEP_ID"));
        for name in ["APPTAINERENV_LD_PRELOAD", "SINGULARITY_BIND", "ENROOT_MOUNT_HOME", "PYTHONPATH"] {
            assert_ne!(key(name), key("OLDPWD"), "{name}");
        }
    }

    #[test]
    fn a_reused_pass_still_says_what_was_not_inspected() {
        let opaque_launch = Some(OpaqueLaunch::HidesFiles("a container".into()));
        let note = not_inspected(&Application { opaque_launch, ..Application::default() }, &Target::Unknown);
        let mut passed = report(cluster(3, 1), dead(&[]));
        passed.add(note.clone());
        let now = SystemTime::UNIX_EPOCH;
        let (reused, ..) = StoredCheck::of(&passed, "k", now).unwrap().open("k", now).unwrap();
        assert!(reused.findings.contains(&note.unwrap()), "{:?}", reused.findings);
    }

    #[test]
    fn a_pass_is_reused_while_it_is_recent_and_a_failure_only_by_steps_that_waited() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let age = |report: &Report, key, now| {
            let waited = Duration::from_secs(5);
            let reuse_for = Duration::from_secs(60);
            match StoredCheck::of(report, "k", at(100))?.reuse(key, at(now), waited, reuse_for)? {
                Reusable::Shared(report) => Some(("shared", report.reused?.age)),
                Reusable::Earlier(report, _) => Some(("needs a look", report.reused?.age)),
            }
        };
        let passed = report(cluster(3, 1), dead(&[]));
        assert_eq!(
            [104, 105, 159, 160, 99].map(|now| age(&passed, "k", now)),
            [Some(("shared", 4)), Some(("needs a look", 5)), Some(("needs a look", 59)), None, None]
        );
        assert_eq!(age(&passed, "other", 100), None);
        assert_eq!(age(&Report::unchecked(Code::NodeSilent, ""), "k", 100), None);
        let failed = report(cluster(3, 1), dead(&[(0, 0)]));
        assert_eq!([104, 105].map(|now| age(&failed, "k", now)), [Some(("shared", 4)), None]);
    }
}
