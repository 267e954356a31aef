//! Reusing the check of an earlier step of the same job, and keeping this step's check for later ones.

use std::time::Duration;

use anyhow::Result;
use fabric_check_contract::config::{Config, DoctorAction};

use super::action::{LauncherAction, StoreAction};
use super::probes::run_probes;
use super::state::Launcher;
use crate::doctor::not_inspected;
use crate::doctor::software::Program;
use crate::machine::Reply;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::report::{Report, Verdict};
use crate::step::job::{Job, StepComponent};
use crate::step::pieces::{compress, expand};
use crate::step::reuse::{self, StoredCheck};

const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// The stored check that would serve this step.
struct CacheEntry<'a> {
    launcher: &'a Launcher,
    config: &'a Config,
    key: String,
    /// `None` if the doctor is off, or the step's command is not known.
    program: Option<Program>,
    opened: Result<()>,
}

pub(super) async fn reuse_or_check(
    launcher: &Launcher,
    job: &Job,
    components: &[StepComponent],
    config: &Config,
) -> Result<Report> {
    let entry = CacheEntry::open(launcher, job, components, config).await;
    let report = match entry.reuse().await {
        Some(report) => Ok(report),
        None => match run_probes(launcher, components, config).await {
            Ok(report) => Ok(entry.keep(report).await),
            error => error,
        },
    };
    launcher.io.perform(LauncherAction::Store(StoreAction::Close)).await;
    report
}

async fn store<T>(launcher: &Launcher, action: impl FnOnce(Reply<T>) -> StoreAction) -> T {
    launcher.io.request(|reply| LauncherAction::Store(action(reply))).await
}

impl<'a> CacheEntry<'a> {
    async fn open(
        launcher: &'a Launcher,
        job: &Job,
        components: &[StepComponent],
        config: &'a Config,
    ) -> Self {
        let Launcher { io, settings, .. } = launcher;
        let mut program = None;
        let mut software = None;
        if let Some(command) =
            settings.application.command.clone().filter(|_| config.doctor.action != DoctorAction::Off)
        {
            let (found, build) = io.request(|reply| LauncherAction::IdentifyProgram { command, reply }).await;
            software = reuse::software_key(
                &settings.application,
                &found,
                &build,
                settings.variables.iter().cloned(),
            );
            program = Some(found);
        }
        let variables = io.request(LauncherAction::ReadJobVariables).await;
        let key = format!(
            "{} {software:?}",
            reuse::key(job, components, settings.request, config, variables.into_iter())
        );
        let opened =
            store(launcher, |reply| StoreAction::Open { job: job.id, key: key.clone(), reply }).await;
        Self { launcher, config, key, program, opened }
    }

    async fn reuse(&self) -> Option<Report> {
        let Launcher { io, settings, .. } = self.launcher;
        if self.opened.is_err() || settings.variables.iter().any(|(name, _)| name == reuse::FRESH_VARIABLE) {
            return None;
        }
        // Steps that start together share one check: the first takes the lock, and the others wait for its result.
        while !store(self.launcher, StoreAction::TryLock).await
            && !self.launcher.is_interrupted().await
            && io.now() < settings.budget.shared_check_deadline()
        {
            io.perform(LauncherAction::Sleep(LOCK_RETRY_INTERVAL)).await;
        }
        let date = io.request(LauncherAction::ReadDate).await;
        let waited = io.now();
        let stored: StoredCheck<'_> = expand(&store(self.launcher, StoreAction::Load).await?)?;
        let mut report = stored.reuse(&self.key, date, waited, self.config.steps.reuse_for)?;
        report.phases.clear();
        // The earlier step may have run another script, so what the doctor could not inspect is said afresh.
        report.findings.retain(|finding| finding.code != Code::NotInspected || finding.owner != Owner::Job);
        let note =
            self.program.as_ref().and_then(|program| not_inspected(&settings.application, Some(program)));
        report.add(note.filter(|note| !note.is_silenced(&self.config.findings.silence)));
        Some(report)
    }

    /// Stores the report, and adds a note to it if that fails.
    async fn keep(self, mut report: Report) -> Report {
        let Launcher { io, settings, .. } = self.launcher;
        // After a failure, no earlier pass of the job says anything about its nodes.
        if self.opened.is_ok() && report.verdict == Verdict::Fail {
            io.perform(LauncherAction::Store(StoreAction::ForgetJob)).await;
        }
        if self.launcher.is_interrupted().await {
            return report;
        }
        let date = io.request(LauncherAction::ReadDate).await;
        let Some(bytes) =
            StoredCheck::of(&report, &self.key, settings.step, date).map(|check| compress(&check))
        else {
            return report;
        };
        let keep_for = self.config.steps.reuse_for + settings.budget.deadline();
        let saved = match self.opened {
            Ok(()) => store(self.launcher, |reply| StoreAction::Save { bytes, keep_for, reply }).await,
            error => error,
        };
        if let Err(error) = saved
            && report.verdict != Verdict::Fail
        {
            let message = format!("this pass cannot be kept for later steps: {error}");
            let note = Finding::new(Code::UpkeepFailed, Severity::Info, Owner::Job, message);
            report.add([note.with_remedy("set TMPDIR to a folder that you can write")]);
        }
        report
    }
}
