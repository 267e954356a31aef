//! The srun commands for the check's own steps.

use std::env;
use std::ffi::OsString;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use fabric_check_core::doctor::application::Application;
use fabric_check_core::model::environment::GPU_MASK_VARIABLES;
use fabric_check_core::step::job_note::JobNote;
use fabric_check_core::step::launcher::ProbeStepRequest;
use fabric_check_core::step::probe_step::{self, Placement, Purpose};

use super::arguments::Arguments;
use crate::sys::slurm::command;

pub struct OwnSteps<'a> {
    pub arguments: &'a Arguments,
    pub application: &'a Application,
}

impl OwnSteps<'_> {
    pub fn probes(&self, request: &ProbeStepRequest) -> Result<Command> {
        let mut task = self.task_with_doctor("probe", request.timeout)?;
        task.extend(request.full.then(|| "--full".into()));
        task.extend(request.may_degrade.then(|| "--degrade".into()));
        let mut srun = self.srun(&request.placement, Purpose::Probes(request.pmi), &task)?;
        // PMIx 5.0.2 sizes its shared store by the first fence, and can abort on a larger one.
        srun.env("PMIX_MCA_gds", "hash").env("SLURM_PMIX_FENCE", request.pmix_fence_algorithm);
        Ok(srun)
    }

    pub fn look(&self, placement: &Placement, time_for_doctor: Option<Duration>) -> Result<Command> {
        let task = match time_for_doctor {
            Some(timeout) => self.task_with_doctor("examine", timeout)?,
            None => vec!["look".into()],
        };
        self.srun(placement, Purpose::Look, &task)
    }

    pub fn note(&self, placement: &Placement, note: &JobNote) -> Result<Command> {
        self.srun(placement, Purpose::Note(note), &["exit-refused".into()])
    }

    fn task_with_doctor(&self, subcommand: &str, timeout: Duration) -> Result<Vec<OsString>> {
        let mut task: Vec<OsString> = vec![
            subcommand.into(),
            format!("--timeout={}ms", timeout.as_millis()).into(),
            format!("--application={}", serde_json::to_string(self.application)?).into(),
        ];
        task.extend(self.arguments.config.iter().flat_map(|path| ["--config".into(), path.into()]));
        Ok(task)
    }

    /// `task` is the arguments with which each node runs this program.
    fn srun(&self, placement: &Placement, purpose: Purpose<'_>, task: &[OsString]) -> Result<Command> {
        let mut srun = command::new(&self.arguments.srun);
        // A job's limits are for its script to choose, and the doctor examines those of each step.
        let memlock = env::var("SLURM_RLIMIT_MEMLOCK").ok().filter(|_| self.arguments.step.is_some());
        for (index, component) in placement.components.iter().enumerate() {
            srun.args((index > 0).then_some(":"));
            srun.args(probe_step::options(placement, component, purpose, memlock.as_deref()));
            srun.arg(env::current_exe()?).args(task);
        }
        // Slurm sets its own masks for the probes. The user's would hide GPUs that the job holds.
        if placement.components.iter().any(|component| component.gres.has_gpus()) {
            for mask in GPU_MASK_VARIABLES {
                srun.env_remove(mask);
            }
        }
        Ok(srun)
    }
}
