//! The launcher's state.

use std::cell::Cell;
use std::time::Duration;

use fabric_check_contract::budget::Budget;
use fabric_check_contract::handoff::{LaterChange, Origin, Subject};
use fabric_check_contract::request::Request;

use super::action::LauncherAction;
use crate::doctor::application::Application;
use crate::machine::Io;
use crate::step::job::{Job, StepComponent};
use crate::step::probe_step::{Concessions, Placement};
use crate::step::tracker::ProbeTracker;

pub struct LauncherSettings {
    pub job: u32,
    /// This is `None` for the check of a whole allocation.
    pub step: Option<u32>,
    pub subject: Subject,
    pub request: Request,
    pub origin: Origin,
    pub budget: Budget,
    /// This is `None` if Slurm has no `Prolog`.
    pub prolog: Option<Prolog>,
    /// Slurm's `TreeWidth`.
    pub tree_width: Option<usize>,
    pub application: Application,
    pub later_change: LaterChange,
    /// The variables of the user's srun, or of the job.
    pub variables: Vec<(String, String)>,
}

#[derive(Clone, Copy)]
pub struct Prolog {
    /// The latest that the launcher may end, if it has had to wait for the `Prolog`.
    pub limit: Duration,
    /// Without `PrologFlags=Alloc`, or with `NoHold`, the job's first launch on a node waits for it.
    pub may_delay_a_launch: bool,
}

pub(super) struct Launcher {
    pub io: Io<LauncherAction>,
    pub settings: LauncherSettings,
    /// The job's components in order. This and the next are empty until Slurm has described them.
    pub jobs: Vec<Job>,
    pub components: Vec<StepComponent>,
    concessions: Cell<Concessions>,
}

impl Launcher {
    pub fn new(io: Io<LauncherAction>, settings: LauncherSettings) -> Self {
        Self { io, settings, jobs: Vec::new(), components: Vec::new(), concessions: Cell::default() }
    }

    pub fn node_count(&self) -> usize {
        self.components.iter().map(|component| component.nodes as usize).sum()
    }

    pub fn placement(&self) -> Placement {
        Placement {
            job: self.jobs.first().map_or(self.settings.job, |job| job.id),
            components: self.components.clone(),
            concessions: self.concessions.get(),
        }
    }

    /// Gives up an option for which Slurm has refused this step. Returns false if there is no such option.
    pub fn concede(&self, refused: &ProbeTracker) -> bool {
        let next = self.concessions.get().after(refused.errors_before_start());
        next.inspect(|&next| self.concessions.set(next)).is_some()
    }

    pub async fn node_names(&self, deadline: Duration) -> Vec<String> {
        let lists: Vec<_> = self.components.iter().map(|component| component.node_list.as_str()).collect();
        self.io
            .request(|reply| LauncherAction::ExpandHostList { host_list: lists.join(","), deadline, reply })
            .await
    }

    pub async fn is_interrupted(&self) -> bool {
        self.io.request(LauncherAction::IsInterrupted).await
    }
}
