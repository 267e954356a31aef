//! What probes tell `launch` on their standard output, and what it makes of that.
//!
//! An all-gather that does not finish delivers nothing, so this is how a silent node is named.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::pieces;
use super::probe_step::lost_node;
use crate::model::drain::{DrainOutcome, FaultKey};
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::phases::{self, Phase, PhaseReport, PhaseTimes, microseconds};
use crate::report::inspection::NodeInspection;
use crate::report::{Report, inspection as checkup};

pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// A task prolog may write to the same stream.
const TAG: &str = "fabric-check/1 ";

/// How long `launch` waits for the probes. It leaves time to end their step before the ceiling.
pub fn patience(ceiling: Duration) -> Duration {
    ceiling - (ceiling / 4).min(Duration::from_secs(3))
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum ProbeMessage {
    /// Rises on entering and on leaving each all-gather, and is repeated as a heartbeat.
    Stage(u32),
    Piece(String),
    /// The pieces so far make up a report. A later edition replaces an earlier one.
    Edition(usize),
    /// The pieces so far make up the node's checkup.
    Checkup,
    Ruled(FaultKey, DrainOutcome),
    /// Its inspection has found something for the node's comment.
    AsksToAnnotate,
    Annotated(DrainOutcome),
    /// The warden could not keep the node's history or its comment.
    Mishap(String),
    /// What the check is doing now.
    Doing(String),
    GaveUp(String),
    Done(PhaseTimes),
}

impl ProbeMessage {
    pub fn line(&self, node: &str) -> String {
        format!("{TAG}{}\n", serde_json::to_string(&(node, self)).unwrap_or_default())
    }

    pub fn of_report(report: &Report, edition: usize) -> Vec<Self> {
        Self::in_pieces(report, Self::Edition(edition))
    }

    pub fn of_checkup(checkup: &NodeInspection) -> Vec<Self> {
        Self::in_pieces(checkup, Self::Checkup)
    }

    fn in_pieces(whole: &impl Serialize, last: Self) -> Vec<Self> {
        pieces::split(whole).into_iter().map(Self::Piece).chain([last]).collect()
    }
}

#[derive(Default)]
struct Attendance {
    stage: u32,
    first_heard_at: Duration,
    heard_at: Duration,
    pieces: String,
    done: bool,
    times: PhaseTimes,
    done_at: Duration,
}

#[derive(Default)]
pub struct ProbeTracker {
    probes: BTreeMap<String, Attendance>,
    report: Option<(usize, Report)>,
    rulings: Vec<(String, FaultKey, DrainOutcome)>,
    mishaps: Vec<Finding>,
    checkups: BTreeMap<String, NodeInspection>,
    /// The nodes that wait to hear whether they may annotate.
    pub askers: Vec<String>,
    pub doing: Option<String>,
    /// The first thing that doomed the check.
    loss: Option<Finding>,
    complaints: Vec<String>,
}

impl ProbeTracker {
    /// Takes a line of the sibling's standard output.
    pub fn hear(&mut self, line: &str, now: Duration) {
        let parsed = line
            .split_once(TAG)
            .and_then(|(_, json)| serde_json::from_str::<(String, ProbeMessage)>(json).ok());
        let Some((node, word)) = parsed else { return };
        let probe = self
            .probes
            .entry(node.clone())
            .or_insert_with(|| Attendance { first_heard_at: now, ..Attendance::default() });
        probe.heard_at = now;
        match word {
            ProbeMessage::Stage(stage) => probe.stage = probe.stage.max(stage),
            ProbeMessage::Piece(piece) => probe.pieces.push_str(&piece),
            ProbeMessage::Edition(edition) => {
                let joined = std::mem::take(&mut probe.pieces);
                if self.report.as_ref().is_none_or(|held| held.0 < edition)
                    && let Some(report) = pieces::read(&joined)
                {
                    self.report = Some((edition, report));
                }
            }
            ProbeMessage::Checkup => {
                let checkup = pieces::read(&std::mem::take(&mut probe.pieces));
                self.checkups.insert(node, checkup.unwrap_or_default());
            }
            ProbeMessage::AsksToAnnotate => self.askers.push(node),
            ProbeMessage::Annotated(ruling) => {
                self.checkups.entry(node).or_default().drain_outcome = Some(ruling)
            }
            ProbeMessage::Ruled(matter, ruling) => self.rulings.push((node, matter, ruling)),
            ProbeMessage::Mishap(what) => {
                self.mishaps
                    .push(Finding::new(Code::UpkeepFailed, Severity::Info, Owner::Site, what).on(&node));
            }
            ProbeMessage::Doing(what) => self.doing = Some(what),
            ProbeMessage::GaveUp(why) => {
                self.loss.get_or_insert_with(|| Finding::unchecked(Code::CheckUnfinished, why).on(&node));
            }
            ProbeMessage::Done(times) => (probe.done, probe.times, probe.done_at) = (true, times, now),
        }
    }

    /// Takes a line of the sibling's standard error.
    pub fn overhear(&mut self, complaint: &str) {
        if let Some(node) =
            lost_node(complaint).filter(|&node| !self.probes.get(node).is_some_and(|it| it.done))
        {
            let message = match complaint.split_once(": task ") {
                Some((_, how)) => format!("its probe died (task {how})"),
                None => "its probe died".into(),
            };
            self.loss.get_or_insert_with(|| Finding::unchecked(Code::NodeSilent, message).on(node));
        }
        if self.complaints.len() < 32 && !complaint.trim().is_empty() {
            self.complaints.push(complaint.into());
        }
    }

    /// No all-gather can finish any more.
    pub fn doomed(&self) -> bool {
        self.loss.is_some()
    }

    pub fn all_present(&self, nodes: usize) -> bool {
        self.probes.len() >= nodes
    }

    pub fn complete(&self, nodes: usize) -> bool {
        self.report.is_some() && self.probes.values().filter(|probe| probe.done).count() >= nodes
    }

    /// What srun said, if no probe ever spoke.
    pub fn complaints_before_start(&self) -> &[String] {
        if self.probes.is_empty() { &self.complaints } else { &[] }
    }

    /// Why the probes' step ended without completing the check.
    pub fn explain_early_end(&self) -> Finding {
        self.loss.clone().unwrap_or_else(|| {
            let what = if self.probes.is_empty() { "did not start" } else { "ended early" };
            let said = self.complaints.iter().find(|line| line.contains("error")).or(self.complaints.first());
            let said = said.map(|it| format!(": {it}")).unwrap_or_default();
            Finding::unchecked(Code::CheckUnfinished, format!("the probes' step {what}{said}"))
        })
    }

    /// Who held the check up until `now`, when `launch` stopped waiting.
    pub fn explain_delay(&self, expected: &[String], now: Duration) -> Vec<Finding> {
        let unfinished = |message: String| vec![Finding::unchecked(Code::CheckUnfinished, message)];
        let limit = format!("the check was cut short after {:.0} s", now.as_secs_f32());
        if self.probes.is_empty() {
            return unfinished(format!("{limit}, before the probes' step had started"));
        }
        let running = || self.probes.iter().filter(|(_, probe)| !probe.done);
        let slowest = running().map(|(_, probe)| probe.stage).min();
        let behind = self.probes.values().any(|probe| probe.done || Some(probe.stage) > slowest);
        let stale = |probe: &Attendance| now.saturating_sub(probe.heard_at) > 3 * HEARTBEAT;
        let suspects: [(&str, Vec<&String>); 3] = [
            ("never answered", expected.iter().filter(|&node| !self.probes.contains_key(node)).collect()),
            ("stopped answering", running().filter(|(_, probe)| stale(probe)).map(|entry| entry.0).collect()),
            (
                "fell behind",
                running().filter(|(_, it)| behind && Some(it.stage) == slowest).map(|it| it.0).collect(),
            ),
        ];
        match suspects.into_iter().find(|(_, nodes)| !nodes.is_empty()) {
            Some((what, nodes)) => {
                let finding = Finding::unchecked(Code::NodeSilent, format!("its probe {what}; {limit}"));
                nodes.into_iter().map(|node| finding.clone().on(node)).collect()
            }
            None => unfinished(limit),
        }
    }

    /// Of the probes that finished, in a step that began and ended at these times.
    pub fn phases(&self, began: Duration, ended: Duration) -> Vec<PhaseReport> {
        let with_steps = |probe: &Attendance| {
            let around = [
                (Phase::Prepare, began),
                (Phase::Start, probe.first_heard_at.saturating_sub(began)),
                (Phase::Finish, ended.saturating_sub(probe.done_at)),
            ];
            probe
                .times
                .clone()
                .into_iter()
                .chain(around.map(|(phase, time)| (phase, microseconds(time))))
                .collect()
        };
        let done = self.probes.iter().filter(|(_, probe)| probe.done);
        let times: Vec<(_, PhaseTimes)> = done.map(|(node, probe)| (node, with_steps(probe))).collect();
        phases::summarise(times.iter().map(|(node, times)| (node.as_str(), times)))
    }

    /// The latest report, with the wardens' rulings, the checkups and `gaps`. `silence` is the site's list of codes.
    pub fn into_report(self, gaps: Vec<Finding>, silence: &[Code]) -> Report {
        let Some((_, mut report)) = self.report else { return Report::of_findings(gaps) };
        report.apply_drain_outcomes(&self.rulings);
        checkup::add_to(&mut report, &self.checkups, silence);
        report.add(self.mishaps.into_iter().filter(|it| !it.is_silenced(silence)).chain(gaps));
        report
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, dead, report};
    use crate::report::Verdict;

    fn heard(words: &[(&str, u64, ProbeMessage)]) -> ProbeTracker {
        let mut call = ProbeTracker::default();
        words.iter().for_each(|(node, at, word)| call.hear(&word.line(node), Duration::from_secs(*at)));
        call
    }

    fn explained(call: &ProbeTracker) -> Vec<String> {
        let findings = call.explain_delay(&["n1".into(), "n2".into()], Duration::from_secs(9));
        findings.into_iter().map(|it| format!("{}: {}", it.node.unwrap_or_default(), it.message)).collect()
    }

    #[test]
    fn the_node_that_holds_up_the_others_is_named() {
        let with = |second: &[(&str, u64, ProbeMessage)]| {
            let mut call = heard(second);
            call.hear(&ProbeMessage::Stage(3).line("n1"), Duration::from_secs(9));
            explained(&call)
        };
        let cut = "the check was cut short after 9 s";
        assert_eq!(with(&[]), [format!("n2: its probe never answered; {cut}")]);
        assert_eq!(
            with(&[("n2", 2, ProbeMessage::Stage(3))]),
            [format!("n2: its probe stopped answering; {cut}")]
        );
        assert_eq!(with(&[("n2", 9, ProbeMessage::Stage(2))]), [format!("n2: its probe fell behind; {cut}")]);
        assert_eq!(with(&[("n2", 9, ProbeMessage::Stage(3))]), [format!(": {cut}")]);
    }

    #[test]
    fn only_the_first_death_is_blamed() {
        let mut call = heard(&[("n1", 1, ProbeMessage::Stage(1)), ("n2", 1, ProbeMessage::Stage(1))]);
        call.overhear("srun: error: n2: task 1: Killed");
        call.overhear("srun: error: n1: task 0: Killed");
        assert!(call.doomed());
        let Finding { node, message, .. } = call.explain_early_end();
        assert_eq!((node.as_deref(), message.as_str()), (Some("n2"), "its probe died (task 1: Killed)"));
    }

    #[test]
    fn a_step_that_never_starts_quotes_srun() {
        let mut call = ProbeTracker::default();
        call.overhear("srun: error: Step limit reached");
        assert_eq!(
            call.explain_early_end().message,
            "the probes' step did not start: srun: error: Step limit reached"
        );
    }

    #[test]
    fn a_report_survives_its_pieces_and_an_older_edition() {
        let (mut call, mut nodes) = (ProbeTracker::default(), cluster(40, 2));
        nodes[0].name = "é\"".repeat(300);
        let newer = report(nodes, dead(&[(1, 1)]));
        for (node, report, edition) in [("n1", &newer, 2), ("n2", &report(cluster(2, 1), dead(&[])), 1)] {
            for line in ProbeMessage::of_report(report, edition).iter().map(|word| word.line(node)) {
                assert!(line.len() < 1024);
                call.hear(&line, Duration::ZERO);
                call.hear("noise from a prolog", Duration::ZERO);
            }
        }
        assert!(!call.complete(2));
        let late = call.into_report(vec![Finding::unchecked(Code::NodeSilent, "")], &[]);
        assert_eq!((late.verdict, late.nodes), (Verdict::Fail, newer.nodes));
    }
}
