//! The recheck of one node.

use std::env;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fabric_check_contract::handoff::REFUSED;
use fabric_check_core::admin::availability::SlurmState;
use fabric_check_core::admin::recheck::{NotRepaired, Note, is_worth_confirming};
use fabric_check_core::admin::waiting::Demand;
use fabric_check_core::admin::witnesses::{self, Candidate, WITNESS_COUNT};
use fabric_check_core::model::finding::Finding;
use fabric_check_core::report::Report;
use fabric_check_core::warden::drainer::Controller;
use fabric_check_core::wording::printable;
use serde::Deserialize;

use super::site::{Partition, Site};
use super::team::{Team, launch};
use crate::cli::output::INCONCLUSIVE;
use crate::cli::retest::{self, ResumeArguments};
use crate::sys::os::interrupt;
use crate::sys::os::log::{syslog, tell_user};
use crate::sys::output::print;
use crate::sys::slurm::admin;
use crate::sys::slurm::allocation::Wait;
use crate::sys::slurm::command::CommandOutput;
use crate::sys::slurm::reservation::Reservation;

/// Each text continues a sentence that starts with the node's name.
pub enum Outcome {
    NothingToDo,
    Passed(String),
    Failed(String),
    NotTested(String),
}

pub fn tell(node: &str, outcome: &Outcome) {
    let text = match outcome {
        Outcome::NothingToDo => "is not drained or annotated",
        Outcome::Passed(text) | Outcome::Failed(text) | Outcome::NotTested(text) => text,
    };
    print(&(printable(&format!("{node} {text}")) + "\n"));
}

pub fn exit_code(outcomes: &[Outcome]) -> ExitCode {
    if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed(_))) {
        REFUSED.into()
    } else if outcomes.iter().any(|outcome| matches!(outcome, Outcome::NotTested(_))) {
        INCONCLUSIVE.into()
    } else {
        ExitCode::SUCCESS
    }
}

/// The site's prologs and epilogs may print around the JSON.
fn json_in(output: &CommandOutput) -> String {
    let lines = output.output.iter().map(String::as_str).skip_while(|line| *line != "{");
    lines.take_while(|line| *line != "}").chain(["}"]).collect()
}

/// The part of `inspect --json` that matters here.
#[derive(Deserialize)]
struct Inspection {
    findings: Vec<Finding>,
}

fn stays(note: &Note) -> &'static str {
    if note.is_drain { "is not resumed" } else { "keeps its comment" }
}

pub struct Recheck<'a> {
    pub site: &'a Site<'a>,
    pub node: &'a str,
    /// The node's own timer runs the command, which then needs no launch to inspect it or to write its journal.
    pub is_timer: bool,
    /// The number of earlier tries, which had other witnesses.
    pub attempt: u32,
    /// How long to wait in Slurm's queue.
    pub patience: Duration,
}

impl Recheck<'_> {
    pub fn run(&self) -> Outcome {
        let notes = match admin::controller().notes(self.node) {
            Ok(notes) => notes,
            Err(error) => return Outcome::NotTested(format!("is not resumed: {error:#}")),
        };
        match (Note::of(&notes), &notes.reason) {
            (Some(note), _) => self.settle(&note),
            (None, Some(text)) => {
                Outcome::Failed(format!("is not resumed: the reason is someone else's: {text}"))
            }
            (None, None) => Outcome::NothingToDo,
        }
    }

    pub fn settle(&self, note: &Note) -> Outcome {
        let result = if note.is_about_a_setting() { self.inspect(note) } else { self.test(note) };
        result.unwrap_or_else(|error| Outcome::NotTested(format!("{}: {error:#}", stays(note))))
    }

    fn config_option(&self) -> Option<String> {
        self.site.config.as_ref().map(|path| format!("--config={}", path.display()))
    }

    fn inspect(&self, note: &Note) -> Result<Outcome> {
        let command: Vec<_> =
            ["inspect".into(), "--json".into()].into_iter().chain(self.config_option()).collect();
        let output = if self.is_timer {
            admin::run_to_its_end(&env::current_exe()?, &command)?
        } else {
            let partition = self.site.partition_of(self.node, note)?;
            let state = partition.node.state.clone();
            ensure!(
                state.is_available() || state.is_busy(),
                "it is {state}; try again when it is in service"
            );
            if self.site.may_launch_on(&state) {
                launch(&[self.node.into()], None, &command)?
            } else {
                self.queue(&partition, note, 0, None)?.launch(&command)?
            }
        };
        let inspection = serde_json::from_str::<Inspection>(&json_in(&output)).ok();
        let inspection =
            inspection.with_context(|| format!("the inspection did not run: {}", output.first_error()))?;
        match note.verify_setting(&inspection.findings) {
            Ok(()) => self.remove(note, None, "its inspection"),
            Err(why) => Ok(Outcome::Failed(format!("{}: {why}", stays(note)))),
        }
    }

    fn test(&self, note: &Note) -> Result<Outcome> {
        let partition = self.site.partition_of(self.node, note)?;
        let state = &partition.node.state;
        if note.is_drain {
            ensure!(
                *state == SlurmState::Drained,
                "it is {state}; try again when it is up and its jobs have ended"
            );
        } else if !state.is_available() && !state.is_busy() {
            let Some(text) = admin::controller().notes(self.node)?.reason else {
                bail!("it is {state}; try again when it is in service")
            };
            return Ok(Outcome::Failed(format!("is not resumed: the reason is someone else's: {text}")));
        }
        // A person who runs a recheck knows of the repair, and chooses the witnesses if that matters.
        let unreached = match self.is_timer {
            true => witnesses::unreached(note, &partition.node, &partition.candidates),
            false => Vec::new(),
        };
        let team = self.assemble(&partition, note, &unreached)?;
        let mut command = vec!["retest".into(), "--json".into()];
        command.extend(note.reason.needs_full_check().then(|| "--full".into()));
        command.extend(team.restraints().into_iter().chain(self.config_option()));
        let output = team.launch(&command)?;
        let report = Report::parse(json_in(&output).as_bytes()).ok();
        let report = report.with_context(|| format!("the check did not run: {}", output.first_error()))?;

        match note
            .verify_repair(&report, self.node)
            .and_then(|()| witnesses::verify_reach(note, &report, self.node, &unreached))
        {
            Ok(()) => {
                let witnesses = team.witnesses();
                drop(team);
                self.remove(note, Some(&report), &witnesses)
            }
            Err(why) if note.is_drain || self.site.arguments.dry_run => {
                Ok(Outcome::Failed(format!("{}: {why}", stays(note))))
            }
            Err(why) => self.call_wardens(&partition, note, team, &report, &why),
        }
    }

    fn assemble(&self, partition: &Partition, note: &Note, unreached: &[&Candidate]) -> Result<Team> {
        // Jobs would spoil a measurement, and suffer from it.
        let may_be_busy = !note.reason.needs_full_check()
            && self.site.may_launch_on(&SlurmState::Allocated)
            && self.site.arguments.with.is_none();
        let witnesses = match &self.site.arguments.with {
            Some(list) => self.named_witnesses(partition, list)?,
            None => witnesses::choose(
                &partition.node,
                &partition.candidates,
                unreached,
                self.attempt,
                may_be_busy,
            ),
        };
        let may_node_be_busy = may_be_busy && note.reason.gpu.is_none();
        let needed = if note.reason.needs_full_check() && self.site.arguments.with.is_none() {
            WITNESS_COUNT
        } else {
            1
        };
        let awaited = unreached.first().filter(|_| !witnesses.iter().any(|other| unreached.contains(other)));
        if witnesses.len() < needed
            || awaited.is_some()
            || (partition.node.state.is_busy() && !may_node_be_busy)
        {
            return self.queue(partition, note, WITNESS_COUNT, awaited.copied());
        }
        Team::now(
            self.site,
            partition,
            &witnesses,
            if note.is_drain { may_be_busy } else { may_node_be_busy },
        )
    }

    fn named_witnesses<'p>(&self, partition: &'p Partition, list: &str) -> Result<Vec<&'p Candidate>> {
        let hint = if self.site.arguments.reservation.is_some() { ", or not in the reservation" } else { "" };
        let find_idle = |name: &String| {
            let found =
                partition.candidates.iter().find(|other| other.name == *name && other.state.is_available());
            found.with_context(|| format!("{name} is not idle{hint}"))
        };
        admin::host_names(list)?.iter().filter(|name| *name != self.node).map(find_idle).collect()
    }

    fn queue(
        &self,
        partition: &Partition,
        note: &Note,
        witnesses: usize,
        awaited: Option<&Candidate>,
    ) -> Result<Team> {
        let is_unchanged =
            || self.present_note().map(|now| now.is_some_and(|now| now.is_drain == note.is_drain));
        // A controller that does not answer is no reason to lose the place in the queue.
        let wait = Wait { patience: self.patience, is_wanted: &|| is_unchanged().unwrap_or(true) };
        let one_suffices = note.is_drain && !note.reason.needs_full_check();
        let demand = Demand { count: witnesses, one_suffices, awaited, attempt: self.attempt };
        let team = Team::queued(self.site, partition, demand, wait)?;
        // Someone may have resumed the node since the last look, or have taken it for repair.
        ensure!(is_unchanged()?, "its reason or its comment changed during the wait");
        Ok(team)
    }

    fn present_note(&self) -> Result<Option<Note>> {
        Ok(Note::of(&admin::controller().notes(self.node)?))
    }

    /// An annotated node has not passed. Only wardens drain a node, so a fault of its own goes to them.
    fn call_wardens(
        &self,
        partition: &Partition,
        note: &Note,
        team: Team,
        report: &Report,
        why: &NotRepaired,
    ) -> Result<Outcome> {
        let is_own_fault = is_worth_confirming(report, self.node);
        // Wardens also know when a comment about a storage or management port may go.
        let team = if team.can_confirm() && (is_own_fault || matches!(why, NotRepaired::NotARail(_))) {
            Ok(team)
        } else if is_own_fault {
            drop(team);
            self.queue(partition, note, WITNESS_COUNT, None)
        } else {
            return Ok(Outcome::Failed(format!("{}: {why}", stays(note))));
        };
        let checked = team.and_then(|team| team.run_checked_step(note.reason.needs_full_check()));
        if let Err(error) = &checked {
            interrupt::check()?;
            tell_user([format!("{}: its fault could not be confirmed: {error:#}", self.node)]);
        }
        Ok(match self.present_note()? {
            Some(now) if now.is_drain => Outcome::Failed(format!("is drained: {why}")),
            Some(now) => Outcome::Failed(format!("{}: {why}", stays(&now))),
            None if checked.is_err() => {
                Outcome::Failed(format!("fails, but someone has changed its comment: {why}"))
            }
            None => Outcome::Passed("passes a checked step, and its comment is cleared".into()),
        })
    }

    /// Resumes the node if it is drained, and clears its comment if the same test has disproved that.
    fn remove(&self, note: &Note, report: Option<&Report>, witnesses: &str) -> Result<Outcome> {
        let passes =
            if report.is_some() { format!("passes with {witnesses}") } else { format!("passes {witnesses}") };
        if self.site.arguments.dry_run {
            let what = if note.is_drain { "would be resumed" } else { "its comment would be cleared" };
            return Ok(Outcome::Passed(format!("{passes}, and {what}")));
        }
        let notes = admin::controller().notes(self.node)?;
        let comment = Note::of_comment(&notes).filter(|comment| match report {
            Some(report) => !comment.is_about_a_setting() && comment.verify_repair(report, self.node).is_ok(),
            None => comment == note,
        });
        let resumes = note.is_drain && notes.reason.is_some();
        let is_unchanged = if note.is_drain {
            !resumes || Note::of(&notes).as_ref() == Some(note)
        } else {
            notes.our_reason().is_none() && (comment.is_some() || !notes.has_our_comment())
        };
        ensure!(is_unchanged, "it passes, but its drain reason or its comment changed during the test");
        ensure!(
            resumes || !note.is_drain || !Reservation::includes(self.node)?,
            "it passes, but another recheck is using it; try again"
        );

        if comment.is_some() {
            admin::controller().set_comment(self.node, "")?;
        }
        if resumes {
            admin::controller().resume(self.node)?;
        }
        self.record(ResumeArguments {
            witnesses: resumes.then(|| witnesses.into()),
            comment_cleared: comment.is_some(),
        });
        let done = if note.is_drain { "resumed" } else { "comment cleared" };
        syslog(&format!("{}: {done}, since it {passes}; it had {}", self.node, note.reason));
        Ok(Outcome::Passed(format!(
            "{passes}, and {}",
            if note.is_drain { "is resumed" } else { "its comment is cleared" }
        )))
    }

    /// The node is in service, and may have a job by now. Where nothing may be launched beside that, only the
    /// node's own timer can write its journal.
    fn record(&self, change: ResumeArguments) {
        let result = if self.is_timer {
            retest::record(change.journal_entries())
        } else if self.site.may_launch_on(&SlurmState::Allocated) {
            let flag = change.comment_cleared.then(|| "--comment-cleared".into());
            let command: Vec<_> =
                ["note-resume".into()].into_iter().chain(change.witnesses).chain(flag).collect();
            launch(&[self.node.into()], None, &command).and_then(|output| {
                ensure!(output.status.is_some_and(|status| status.success()), "{}", output.first_error());
                Ok(())
            })
        } else {
            Ok(())
        };
        if let Err(error) = result {
            tell_user([format!("{}: its journal will not show this: {error:#}", self.node)]);
        }
    }
}
