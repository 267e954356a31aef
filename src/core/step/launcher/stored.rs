//! Reusing the check of the whole job or of an earlier step, and keeping a check for later steps.

use std::time::Duration;

use anyhow::Result;
use fabric_check_contract::config::{Config, DoctorAction, Steps};

use super::action::{LauncherAction, StoreAction};
use super::looking::{examine_nodes, look_at_nodes};
use super::state::Launcher;
use crate::doctor::not_inspected;
use crate::machine::Reply;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::report::inspection::{add_inspections, has_reached_all_offers};
use crate::report::{Report, Verdict};
use crate::step::job_reuse::{self, Circumstances};
use crate::step::look::{self, Doubt, LinksByNode};
use crate::step::pieces::{compress, expand};
use crate::step::reuse::{self, Reusable, SoftwareKey, StoredCheck};

const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// The stored check that would serve this step, or the place for the check of the whole job.
pub(super) struct CacheEntry {
    key: String,
    circumstances: Circumstances,
    /// A step with another command may have made the stored check.
    is_shared_between_commands: bool,
    /// What the doctor cannot see of this step's command.
    note: Option<Finding>,
    opened: Result<()>,
}

/// The check of the whole job, as it serves a step.
pub(super) struct JobCheck {
    pub report: Report,
    pub links: LinksByNode,
    /// What the doctor has found in the step's own program. The report has these too.
    pub new_findings: Vec<Finding>,
}

async fn store<T>(launcher: &Launcher, action: impl FnOnce(Reply<T>) -> StoreAction) -> T {
    launcher.io.request(|reply| LauncherAction::Store(action(reply))).await
}

impl CacheEntry {
    pub async fn open(launcher: &Launcher, config: &Config) -> Self {
        let Launcher { io, settings, jobs, components, .. } = launcher;
        let mut note = None;
        let mut software = None;
        if !settings.application.command.is_empty() && config.doctor.action != DoctorAction::Off {
            software = Some(match io.request(LauncherAction::FollowCommand).await {
                Some((followed, builds)) => {
                    note = not_inspected(&followed.application, &followed.target);
                    SoftwareKey::of(&followed, &builds, &settings.variables)
                }
                None => SoftwareKey::Own(format!("{:?}", settings.application)),
            });
        }
        let environment = io.request(LauncherAction::ReadJobVariables).await;
        let in_files = environment.settings().files().settings.iter().map(|line| (&*line.name, &*line.value));
        let variables =
            environment.variables().chain(in_files).map(|(name, value)| (name.into(), value.into()));
        let circumstances = Circumstances::new(jobs, settings.request, config, &environment);
        let key = match settings.step {
            Some(_) => {
                format!("{} {software:?}", reuse::key(jobs, components, settings.request, config, variables))
            }
            None => reuse::job_key(jobs, config),
        };
        let jobs = jobs.iter().map(|job| job.id).collect();
        let opened = store(launcher, |reply| StoreAction::Open { jobs, key: key.clone(), reply }).await;
        let is_shared_between_commands = matches!(software, Some(SoftwareKey::Shared(_)));
        Self { key, circumstances, is_shared_between_commands, note, opened }
    }

    pub fn may_reuse(&self, Launcher { settings, .. }: &Launcher) -> bool {
        let wants_fresh = settings.variables.iter().any(|(name, _)| name == reuse::FRESH_VARIABLE);
        self.opened.is_ok() && settings.step.is_some() && !wants_fresh
    }

    /// If this gives `None`, matching steps wait for this one until [`Self::keep`].
    pub async fn reuse(&self, launcher: &Launcher, config: &Config) -> Option<Report> {
        let io = &launcher.io;
        let mut report = match self.lock_and_load(launcher, config).await? {
            Reusable::Shared(report) => report,
            Reusable::Earlier(report, before) if still_holds(launcher, &report, &before).await => report,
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
        if self.is_shared_between_commands {
            forget_unseen_command(&mut report);
            report.add(self.note.clone().filter(|note| !note.is_silenced(&config.findings.silence)));
        }
        Some(report)
    }

    /// Gives the check of the whole job, if it has tested all that this step needs and still holds.
    pub async fn reuse_job_check(&self, launcher: &Launcher, config: &Config) -> Option<JobCheck> {
        let Launcher { io, jobs, components, .. } = launcher;
        if job_reuse::has_own_network(jobs, components) {
            return None;
        }
        let key = reuse::job_key(jobs, config);
        let stored: StoredCheck<'_> =
            expand(&store(launcher, |reply| StoreAction::LoadOther(key.clone(), reply)).await?)?;
        let date = io.request(LauncherAction::ReadDate).await;
        let nodes = launcher.node_count();
        let (mut report, links) =
            stored.reuse_of_job(&key, date, config.steps.reuse_for, &self.circumstances)?;
        let mut heard = examine_nodes(launcher).await;
        if let Err(doubt) = look::confirm(&report, &links, &heard.take_links(), nodes) {
            tracing::debug!("the job's check is not reused: {doubt}");
            if doubt != Doubt::NoAnswer {
                io.perform(LauncherAction::Store(StoreAction::ForgetJob)).await;
            }
            return None;
        }
        if !job_reuse::covers(&report, heard.needs(), nodes)
            || !has_reached_all_offers(&report.nodes, heard.inspections())
        {
            tracing::debug!("the job's check is not reused: it has not tested all that the step needs");
            return None;
        }
        let mut examined = Report::of_findings(Vec::new());
        examined.nodes.clone_from(&report.nodes);
        add_inspections(&mut examined, heard.inspections(), &config.findings.silence);
        report.libraries = examined.libraries;
        report.nvshmem_file_in_container = examined.nvshmem_file_in_container;
        forget_unseen_command(&mut report);
        let mut new_findings = examined.findings;
        new_findings.retain(|finding| !report.findings.contains(finding));
        report.add(new_findings.clone());
        Some(JobCheck { report, links, new_findings })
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

    /// Stores a check, and gives a note if that fails.
    pub async fn keep(
        self,
        launcher: &Launcher,
        report: &Report,
        links: LinksByNode,
        site: &Steps,
    ) -> Option<Finding> {
        let Launcher { io, settings, .. } = launcher;
        let has_failed = report.verdict == Verdict::Fail;
        // After a failure, no earlier pass of the job says anything about its nodes.
        if self.opened.is_ok() && has_failed && report.reused.is_none() {
            io.perform(LauncherAction::Store(StoreAction::ForgetJob)).await;
        }
        let date = io.request(LauncherAction::ReadDate).await;
        let check = StoredCheck::of(report, &self.key, date);
        let saved = match check.filter(|_| !report.was_interrupted()) {
            None => Ok(()),
            Some(_) if self.opened.is_err() => self.opened,
            Some(mut check) => {
                check.links = links;
                check.circumstances = settings.step.is_none().then_some(self.circumstances);
                let bytes = compress(&check);
                let keep_for = site.reuse_for + settings.budget.deadline();
                store(launcher, |reply| StoreAction::Save { bytes, keep_for, reply }).await
            }
        };
        io.perform(LauncherAction::Store(StoreAction::Unlock)).await;
        let error = saved.err().filter(|_| !has_failed)?;
        let message = format!("this pass cannot be kept for later steps: {error}");
        let note = Finding::new(Code::UpkeepFailed, Severity::Info, Owner::Job, message);
        Some(note.with_remedy("set TMPDIR to a folder that you can write"))
    }
}

/// Drops the note on what the doctor could not see of the earlier check's command.
fn forget_unseen_command(report: &mut Report) {
    report.findings.retain(|finding| (finding.code, finding.owner) != (Code::NotInspected, Owner::Job));
}

/// The lock is released first, so that steps which start together look side by side.
async fn still_holds(launcher: &Launcher, pass: &Report, before: &LinksByNode) -> bool {
    launcher.io.perform(LauncherAction::Store(StoreAction::Unlock)).await;
    let now = look_at_nodes(launcher).await.take_links();
    look::confirm(pass, before, &now, launcher.node_count())
        .inspect_err(|doubt| tracing::debug!("the pass is not reused: {doubt}"))
        .is_ok()
}
