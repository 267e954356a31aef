//! The launcher's state.

use fabric_check_contract::budget::Budget;
use fabric_check_contract::request::Request;

use super::action::LauncherAction;
use crate::doctor::application::Application;
use crate::machine::Io;
use crate::step::job::{Job, StepComponent};

pub struct LauncherSettings {
    pub job: u32,
    pub step: u32,
    pub request: Request,
    pub budget: Budget,
    /// The user did not ask for the check, so a step with one node in all its components is left alone.
    pub skip_if_single_node: bool,
    /// Slurm's `TreeWidth`.
    pub tree_width: Option<usize>,
    pub application: Application,
    /// The variables of the user's srun.
    pub variables: Vec<(String, String)>,
}

pub(super) struct Launcher {
    pub io: Io<LauncherAction>,
    pub settings: LauncherSettings,
    /// The job's components in order. The list is empty until Slurm has described them.
    pub jobs: Vec<Job>,
}

impl Launcher {
    pub fn new(io: Io<LauncherAction>, settings: LauncherSettings) -> Self {
        Self { io, settings, jobs: Vec::new() }
    }

    /// The id of the job, or of the first component of a heterogeneous one.
    pub fn job_id(&self) -> u32 {
        self.jobs.first().map_or(self.settings.job, |job| job.id)
    }

    pub async fn is_interrupted(&self) -> bool {
        self.io.request(LauncherAction::IsInterrupted).await
    }
}

pub(super) fn node_count(components: &[StepComponent]) -> usize {
    components.iter().map(|component| component.nodes as usize).sum()
}
