//! Reusing the check of an earlier step of the same job, and keeping this step's check for later ones.

use std::time::Duration;

use anyhow::Result;
use fabric_check_contract::config::{Config, DoctorAction, Steps};

use super::action::{LauncherAction, StoreAction};
use super::looking::look_at_nodes;
use super::state::Launcher;
use crate::doctor::not_inspected;
use crate::doctor::software::Program;
use crate::machine::Reply;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::report::{Report, Verdict};
use crate::step::job::StepComponent;
use crate::step::look::{self, LinksByNode};
use crate::step::pieces::{compress, expand};
use crate::step::reuse::{self, Reusable, StoredCheck};

const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// The stored check that would serve this step.
pub(super) struct CacheEntry {
    key: String,
    /// `None` if the doctor is off, or the step's command is not known.
    program: Option<Program>,
    opened: Result<()>,
}

async fn store<T>(launcher: &Launcher, action: impl FnOnce(Reply<T>) -> StoreAction) -> T {
    launcher.io.request(|reply| LauncherAction::Store(action(reply))).await
}

impl CacheEntry {
    pub async fn open(launcher: &Launcher, components: &[StepComponent], config: &Config) -> Self {
        let Launcher { io, settings, jobs } = launcher;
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
            reuse::key(jobs, components, settings.request, config, variables.into_iter())
        );
        let jobs = jobs.iter().map(|job| job.id).collect();
        let opened = store(launcher, |reply| StoreAction::Open { jobs, key: key.clone(), reply }).await;
        Self { key, program, opened }
    }

    /// If this gives `None`, the step runs a check, and matching steps wait for that until [`Self::keep`].
    pub async fn reuse(
        &self,
        launcher: &Launcher,
        components: &[StepComponent],
        config: &Config,
    ) -> Option<Report> {
        let Launcher { io, settings, .. } = launcher;
        if self.opened.is_err() || settings.variables.iter().any(|(name, _)| name == reuse::FRESH_VARIABLE) {
            return None;
        }
        let mut report = match self.lock_and_load(launcher, config).await? {
            Reusable::Shared(report) => report,
            Reusable::Earlier(report, before)
                if still_holds(launcher, components, &report, &before).await =>
            {
                report
            }
            // Another step may have had the same doubt, and have run the check already.
            Reusable::Earlier(..) => match self.lock_and_load(launcher, config).await? {
                Reusable::Shared(report) => report,
                Reusable::Earlier(..) => {
                    io.perform(LauncherAction::Store(StoreAction::ForgetJob)).await;
                    return None;
                }
            },
        };
        io.perform(LauncherAction::Store(StoreAction::Unlock)).await;
        report.phases.clear();
        // The earlier step may have run another script, so what the doctor could not inspect is said afresh.
        report.findings.retain(|finding| finding.code != Code::NotInspected || finding.owner != Owner::Job);
        let note =
            self.program.as_ref().and_then(|program| not_inspected(&settings.application, Some(program)));
        report.add(note.filter(|note| !note.is_silenced(&config.findings.silence)));
        Some(report)
    }

    /// Steps that start together share one check: the first takes the lock, and the others wait for its result.
    async fn lock_and_load(&self, launcher: &Launcher, config: &Config) -> Option<Reusable> {
        let Launcher { io, settings, .. } = launcher;
        while !store(launcher, StoreAction::TryLock).await
            && !launcher.is_interrupted().await
            && io.now() < settings.budget.shared_check_deadline()
        {
            io.perform(LauncherAction::Sleep(LOCK_RETRY_INTERVAL)).await;
        }
        let stored: StoredCheck<'_> = expand(&store(launcher, StoreAction::Load).await?)?;
        let date = io.request(LauncherAction::ReadDate).await;
        // The time that the job was suspended is not a wait for a check.
        let waited = io.now().min(settings.budget.shared_check_deadline());
        stored.reuse(&self.key, date, waited, config.steps.reuse_for)
    }

    /// Stores the step's own check, and gives a note if that fails.
    pub async fn keep(
        self,
        launcher: &Launcher,
        report: &Report,
        links: LinksByNode,
        site: &Steps,
    ) -> Option<Finding> {
        let Launcher { io, settings, .. } = launcher;
        // After a failure, no earlier pass of the job says anything about its nodes.
        if self.opened.is_ok() && report.verdict == Verdict::Fail {
            io.perform(LauncherAction::Store(StoreAction::ForgetJob)).await;
        }
        let date = io.request(LauncherAction::ReadDate).await;
        let check = StoredCheck::of(report, &self.key, settings.step, date);
        let saved = match check.filter(|_| !report.was_interrupted()) {
            None => Ok(()),
            Some(_) if self.opened.is_err() => self.opened,
            Some(check) => {
                let bytes = compress(&check.with_links(links));
                let keep_for = site.reuse_for + settings.budget.deadline();
                store(launcher, |reply| StoreAction::Save { bytes, keep_for, reply }).await
            }
        };
        io.perform(LauncherAction::Store(StoreAction::Unlock)).await;
        let error = saved.err().filter(|_| report.verdict != Verdict::Fail)?;
        let message = format!("this pass cannot be kept for later steps: {error}");
        let note = Finding::new(Code::UpkeepFailed, Severity::Info, Owner::Job, message);
        Some(note.with_remedy("set TMPDIR to a folder that you can write"))
    }
}

/// The lock is released first, so that steps which start together look side by side.
async fn still_holds(
    launcher: &Launcher,
    components: &[StepComponent],
    pass: &Report,
    before: &LinksByNode,
) -> bool {
    launcher.io.perform(LauncherAction::Store(StoreAction::Unlock)).await;
    let now = look_at_nodes(launcher, components).await.take_links();
    look::confirm(pass, before, &now)
        .inspect_err(|doubt| tracing::debug!("the pass is not reused: {doubt}"))
        .is_ok()
}
