//! All that the launcher has its driver do.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use fabric_check_contract::handoff::TaskOrder;

use crate::doctor::target::Followed;
use crate::machine::Reply;
use crate::model::environment::Environment;
use crate::report::Report;
use crate::step::job::{Job, StepComponent};
use crate::step::job_note::JobNote;
use crate::step::messages::LauncherMessage;
use crate::step::probe_step::{Placement, Pmi};

pub enum LauncherAction {
    /// Asks Slurm for the job's components, and for the nodes that are to be checked in each.
    FindStep {
        deadline: Duration,
        reply: Reply<Result<(Vec<Job>, Vec<StepComponent>)>>,
    },
    ExpandHostList {
        host_list: String,
        deadline: Duration,
        reply: Reply<Vec<String>>,
    },
    /// Replies `false` if in doubt.
    HasJobEnded {
        deadline: Duration,
        reply: Reply<bool>,
    },
    /// Slurm is asked, by the deadline, only if the launcher has not been suspended itself. `job` is as it was.
    ReadSuspension {
        job: Option<Job>,
        deadline: Duration,
        reply: Reply<Option<Suspension>>,
    },
    /// Replies with the reason if the job's memory limit leaves no room to run Slurm's commands on this host.
    FindLackOfRoom(Reply<Option<String>>),
    Requeue {
        job: Job,
        deadline: Duration,
        reply: Reply<Result<()>>,
    },

    StartProbes(ProbeStepRequest, Reply<Result<()>>),
    /// Starts a step that only looks at the nodes. The actions for the probes' step then apply to that one.
    StartLook {
        placement: Placement,
        /// If there is a time, the nodes also run the doctor within it, and say what they would test.
        time_for_doctor: Option<Duration>,
        reply: Reply<Result<()>>,
    },
    /// Starts the step that has root write the note on the job.
    StartNote(Placement, JobNote, Reply<Result<()>>),
    NextProbeEvent {
        deadline: Duration,
        reply: Reply<ProbeStepEvent>,
    },
    /// Does as [`Self::NextProbeEvent`], but waits even if a signal has asked the launcher to stop.
    NextProbeEventDespiteSignals {
        deadline: Duration,
        reply: Reply<ProbeStepEvent>,
    },
    TellProbes(LauncherMessage),
    CloseProbeInput,
    /// Tells the probes' step to end, and wipes the progress line.
    StopProbes,
    WaitForProbes {
        deadline: Duration,
    },

    /// Replies with the job's variables, and the settings in the libraries' files.
    ReadJobVariables(Reply<Environment>),
    /// Replies with what the step's command comes to on this host, and with the builds of its deciding files. The reply
    /// is `None` if the files do not answer in time.
    FollowCommand(Reply<Option<(Followed, Vec<String>)>>),
    Store(StoreAction),
    ReadDate(Reply<SystemTime>),
    Sleep(Duration),
    /// Replies whether a signal has asked the launcher to stop.
    IsInterrupted(Reply<bool>),

    ShowProgress(String),
    TellUser(Vec<String>),
    /// Repeats lines in the job's own output, if a program such as mpirun has started srun and hidden its output.
    TellIfHidden(Vec<String>),
    OrderTasks(TaskOrder),
    /// Writes the report to the file that the user named, if there is one.
    SaveReport(Box<Report>),
}

/// The file in which a job's check is kept for its later steps.
pub enum StoreAction {
    /// Chooses the file that the other actions use, and forgets the job if one of its steps has failed.
    Open {
        /// The ids of the job's components.
        jobs: Vec<u32>,
        key: String,
        reply: Reply<Result<()>>,
    },
    /// Replies `false` while another step holds the lock, and is running this very check.
    TryLock(Reply<bool>),
    Load(Reply<Option<Vec<u8>>>),
    /// Loads the same job's check for another key.
    LoadOther(String, Reply<Option<Vec<u8>>>),
    /// Also removes the user's files that are older than `keep_for`.
    Save {
        bytes: Vec<u8>,
        keep_for: Duration,
        reply: Reply<Result<()>>,
    },
    /// Removes every check of the job.
    ForgetJob,
    Unlock,
}

/// The job has been suspended since the launcher started.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suspension {
    Brief,
    /// Slurm will no longer launch the user's step.
    OutlastedCredential,
}

pub struct ProbeStepRequest {
    pub placement: Placement,
    pub pmi: Pmi,
    /// The value for `SLURM_PMIX_FENCE`.
    pub pmix_fence_algorithm: &'static str,
    pub timeout: Duration,
    pub full: bool,
    pub may_degrade: bool,
}

pub enum ProbeStepEvent {
    /// A line of srun's standard output.
    Output(String),
    /// A line of srun's standard error.
    Error(String),
    Ended,
    TimedOut,
    Interrupted,
}
