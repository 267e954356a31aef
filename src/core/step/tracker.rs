//! What the launcher has heard from the probes, and which node it blames if they do not finish.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Duration;

use super::job_reuse::NodeNeeds;
use super::look::LinksByNode;
use super::messages::{HEARTBEAT_INTERVAL, ProbeMessage};
use super::pieces;
use super::probe_step::{blames_pmix, launch_timed_out, lost_node, ran_out_of_memory};
use crate::model::drain::{DrainOutcome, FaultKey};
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::phases::{self, Phase, PhaseReport, PhaseTimes, microseconds};
use crate::report::Report;
use crate::report::inspection::{self, NodeInspection};
use crate::wording::printable;

/// The first lines of srun's standard error name the cause, and a large step can print thousands more.
const MAX_ERROR_LINES: usize = 32;

#[derive(Default)]
struct ProbeState {
    heartbeat: u32,
    first_line_at: Duration,
    last_line_at: Duration,
    pieces: String,
    /// When the probe finished, and how its time was spent.
    done: Option<(Duration, PhaseTimes)>,
}

/// A message that the launcher must act on.
pub enum Notice {
    AsksToAnnotate(String),
    Progress(String),
}

#[derive(Default)]
pub struct ProbeTracker {
    probes: BTreeMap<String, ProbeState>,
    /// The latest report, with its number.
    report: Option<(usize, Report)>,
    drain_outcomes: Vec<(String, FaultKey, DrainOutcome)>,
    upkeep_errors: Vec<Finding>,
    inspections: BTreeMap<String, NodeInspection>,
    /// The first probe to die or give up. Slurm then ends the others, which are not to blame.
    first_loss: Option<Finding>,
    srun_errors: Vec<String>,
    /// The nodes on which the job's memory limit has left no room for the check.
    without_room: BTreeMap<String, String>,
    a_probe_lacks_pmix: bool,
    /// The nodes whose probes have tried to connect to the exchange, or have ended without trying.
    past_connecting: BTreeSet<String>,
    links: LinksByNode,
    needs: BTreeMap<String, NodeNeeds>,
}

pub fn no_room(why: &str) -> Finding {
    Finding::unchecked(Code::CheckUnfinished, why)
        .with_remedy("ask for more memory, or check before the job fills it")
}

impl ProbeTracker {
    /// Takes a line of the standard output of the probes' srun.
    pub fn read_output(&mut self, line: &str, now: Duration) -> Option<Notice> {
        let (node, message) = ProbeMessage::parse(line)?;
        let new = || ProbeState { first_line_at: now, ..ProbeState::default() };
        let probe = self.probes.entry(node.clone()).or_insert_with(new);
        probe.last_line_at = now;
        self.a_probe_lacks_pmix |= matches!(message, ProbeMessage::LacksPmix(_));
        match message {
            ProbeMessage::Heartbeat(number) => probe.heartbeat = probe.heartbeat.max(number),
            ProbeMessage::TriedToConnect => _ = self.past_connecting.insert(node),
            ProbeMessage::Piece(piece) => probe.pieces.push_str(&piece),
            ProbeMessage::EndOfReport(number) => {
                let joined = mem::take(&mut probe.pieces);
                if self.report.as_ref().is_none_or(|(latest, _)| *latest < number)
                    && let Some(report) = pieces::read(&joined)
                {
                    self.report = Some((number, report));
                }
            }
            ProbeMessage::EndOfInspection => {
                let inspection = pieces::read(&mem::take(&mut probe.pieces));
                self.inspections.insert(node, inspection.unwrap_or_default());
            }
            ProbeMessage::EndOfLinks => {
                self.links.extend(pieces::read(&mem::take(&mut probe.pieces)).map(|links| (node, links)));
            }
            ProbeMessage::EndOfNeeds => {
                self.needs.extend(pieces::read(&mem::take(&mut probe.pieces)).map(|needs| (node, needs)));
            }
            ProbeMessage::NoRoom(why) => _ = self.without_room.insert(node, why),
            ProbeMessage::AsksToAnnotate => return Some(Notice::AsksToAnnotate(node)),
            ProbeMessage::Annotated(outcome) => {
                self.inspections.entry(node).or_default().drain_outcome = Some(outcome)
            }
            ProbeMessage::DrainOutcome(key, outcome) => self.drain_outcomes.push((node, key, outcome)),
            ProbeMessage::UpkeepError(error) => {
                self.upkeep_errors.push(
                    Finding::new(Code::UpkeepFailed, Severity::Info, Owner::Site, error).on_node(&node),
                );
            }
            ProbeMessage::Progress(text) => return Some(Notice::Progress(text)),
            ProbeMessage::GaveUp(why) | ProbeMessage::LacksPmix(why) => {
                self.first_loss
                    .get_or_insert_with(|| Finding::unchecked(Code::CheckUnfinished, why).on_node(&node));
                self.past_connecting.insert(node);
            }
            ProbeMessage::Done(times) => probe.done = Some((now, times)),
        }
        None
    }

    /// Takes a line of the standard error of the probes' srun.
    pub fn read_error(&mut self, line: &str) {
        tracing::debug!("from the check's step: {}", printable(line));
        // Slurm says this of a probe that has finished too, if the kernel killed one of its children.
        if let Some(node) = lost_node(line).filter(|_| ran_out_of_memory(line)) {
            let why = "the job reached its memory limit, so the kernel killed the check";
            self.without_room.entry(node.into()).or_insert(why.into());
        }
        let was_running = |node: &&str| self.probes.get(*node).is_none_or(|probe| probe.done.is_none());
        if let Some(node) = lost_node(line).filter(was_running) {
            let how = line.split_once(": task ").map(|(_, how)| format!(" (task {how})")).unwrap_or_default();
            let message = format!("the check died on this node{how}");
            self.first_loss
                .get_or_insert_with(|| Finding::unchecked(Code::NodeSilent, message).on_node(node));
            self.past_connecting.insert(node.into());
        }
        if self.srun_errors.len() < MAX_ERROR_LINES && !line.trim().is_empty() {
            self.srun_errors.push(line.into());
        }
    }

    /// Once a probe is lost, no all-gather can finish.
    pub fn has_lost_a_probe(&self) -> bool {
        self.first_loss.is_some() || !self.without_room.is_empty()
    }

    /// Whether Slurm has reported a probe as dead, and may still say that the job's memory limit was the cause.
    pub fn awaits_cause_of_death(&self) -> bool {
        self.without_room.is_empty()
            && self.first_loss.as_ref().is_some_and(|loss| loss.code == Code::NodeSilent)
    }

    /// One finding for each node on which the check had too little memory.
    pub fn lack_of_room(&self) -> Vec<Finding> {
        let finding = |(node, why): (&String, &String)| no_room(why).on_node(node);
        self.without_room.iter().map(finding).collect()
    }

    pub fn take_links(&mut self) -> LinksByNode {
        mem::take(&mut self.links)
    }

    pub fn needs(&self) -> &BTreeMap<String, NodeNeeds> {
        &self.needs
    }

    pub fn inspections(&self) -> &BTreeMap<String, NodeInspection> {
        &self.inspections
    }

    pub fn has_heard_from(&self, node: &str) -> bool {
        self.probes.contains_key(node)
    }

    /// Whether PMIx has kept the probes of a step on so many nodes from starting or from finding each other.
    pub fn lacks_pmix(&self, nodes: usize) -> bool {
        self.a_probe_lacks_pmix
            || (!self.have_all_started(nodes) && self.srun_errors.iter().any(|line| blames_pmix(line)))
    }

    pub fn has_launch_timed_out(&self) -> bool {
        self.srun_errors.iter().any(|line| launch_timed_out(line))
    }

    pub fn have_all_started(&self, nodes: usize) -> bool {
        self.probes.len() >= nodes
    }

    pub fn are_all_past_connecting(&self, nodes: usize) -> bool {
        self.past_connecting.len() >= nodes
    }

    pub fn is_complete(&self, nodes: usize) -> bool {
        self.report.is_some() && self.probes.values().filter(|probe| probe.done.is_some()).count() >= nodes
    }

    /// What srun printed, if no probe ever started.
    pub fn errors_before_start(&self) -> &[String] {
        if self.probes.is_empty() { &self.srun_errors } else { &[] }
    }

    /// Says why the probes' step ended before the check was complete.
    pub fn explain_early_end(&self) -> Finding {
        self.first_loss.clone().unwrap_or_else(|| {
            let what = if self.probes.is_empty() { "did not start" } else { "ended early" };
            let cause =
                self.srun_errors.iter().find(|line| line.contains("error")).or(self.srun_errors.first());
            let cause = cause.map(|line| format!(": {line}")).unwrap_or_default();
            Finding::unchecked(Code::CheckUnfinished, format!("the check's own step {what}{cause}"))
        })
    }

    /// Names the nodes that held the check up until `now`, when the launcher stopped waiting.
    pub fn explain_delay(&self, expected: &[String], now: Duration) -> Vec<Finding> {
        let cut_short = format!("the check was cut short after {:.0} s", now.as_secs_f32());
        if self.probes.is_empty() {
            let message = format!("{cut_short}, before Slurm had started its step");
            return vec![Finding::unchecked(Code::CheckUnfinished, message)];
        }
        let running = || self.probes.iter().filter(|(_, probe)| probe.done.is_none());
        let running_where = |test: &dyn Fn(&ProbeState) -> bool| -> Vec<&String> {
            running().filter(|(_, probe)| test(probe)).map(|(node, _)| node).collect()
        };
        let slowest = running().map(|(_, probe)| probe.heartbeat).min();
        let some_are_ahead =
            self.probes.values().any(|probe| probe.done.is_some() || Some(probe.heartbeat) > slowest);

        let absent = expected.iter().filter(|&node| !self.probes.contains_key(node)).collect();
        let silent = running_where(&|probe| now.saturating_sub(probe.last_line_at) > 3 * HEARTBEAT_INTERVAL);
        let behind = running_where(&|probe| some_are_ahead && Some(probe.heartbeat) == slowest);
        let suspects = [
            ("the check never started on this node", absent),
            ("this node stopped answering", silent),
            ("this node fell behind the others", behind),
        ];
        match suspects.into_iter().find(|(_, nodes)| !nodes.is_empty()) {
            Some((what, nodes)) => {
                let finding = Finding::unchecked(Code::NodeSilent, format!("{what}; {cut_short}"));
                nodes.into_iter().map(|node| finding.clone().on_node(node)).collect()
            }
            None => vec![Finding::unchecked(Code::CheckUnfinished, cut_short)],
        }
    }

    /// Summarises the phases of the probes that finished, in a step that began and ended at these times.
    pub fn phases(&self, began: Duration, ended: Duration) -> Vec<PhaseReport> {
        let mut by_node = Vec::new();
        for (node, probe) in &self.probes {
            let Some((done_at, times)) = &probe.done else { continue };
            let mut times = times.clone();
            times.insert(Phase::Prepare, microseconds(began));
            times.insert(Phase::Start, microseconds(probe.first_line_at.saturating_sub(began)));
            times.insert(Phase::Finish, microseconds(ended.saturating_sub(*done_at)));
            by_node.push((node, times));
        }
        phases::summarise(by_node.iter().map(|(node, times)| (node.as_str(), times)))
    }

    /// The latest report, with what the wardens did, the inspections, and the findings in `unfinished`. `silence` is
    /// the site's list of codes.
    pub fn into_report(self, unfinished: Vec<Finding>, silence: &[Code]) -> Report {
        let Some((_, mut report)) = self.report else { return Report::of_findings(unfinished) };
        report.apply_drain_outcomes(&self.drain_outcomes);
        inspection::add_inspections(&mut report, &self.inspections, silence);
        report.add(
            self.upkeep_errors.into_iter().filter(|error| !error.is_silenced(silence)).chain(unfinished),
        );
        report
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, dead, report};
    use crate::report::Verdict;

    fn tracker_after(messages: &[(&str, u64, ProbeMessage)]) -> ProbeTracker {
        let mut tracker = ProbeTracker::default();
        for (node, at, message) in messages {
            tracker.read_output(&message.line(node), Duration::from_secs(*at));
        }
        tracker
    }

    fn explained(tracker: &ProbeTracker) -> Vec<String> {
        let findings = tracker.explain_delay(&["n1".into(), "n2".into()], Duration::from_secs(9));
        findings
            .into_iter()
            .map(|finding| format!("{}: {}", finding.node.unwrap_or_default(), finding.message))
            .collect()
    }

    #[test]
    fn the_node_that_holds_up_the_others_is_named() {
        let with = |second: &[(&str, u64, ProbeMessage)]| {
            let mut tracker = tracker_after(second);
            tracker.read_output(&ProbeMessage::Heartbeat(3).line("n1"), Duration::from_secs(9));
            explained(&tracker)
        };
        let cut = "the check was cut short after 9 s";
        assert_eq!(with(&[]), [format!("n2: the check never started on this node; {cut}")]);
        assert_eq!(
            with(&[("n2", 2, ProbeMessage::Heartbeat(3))]),
            [format!("n2: this node stopped answering; {cut}")]
        );
        assert_eq!(
            with(&[("n2", 9, ProbeMessage::Heartbeat(2))]),
            [format!("n2: this node fell behind the others; {cut}")]
        );
        assert_eq!(with(&[("n2", 9, ProbeMessage::Heartbeat(3))]), [format!(": {cut}")]);
    }

    #[test]
    fn only_the_first_death_is_blamed() {
        let mut tracker =
            tracker_after(&[("n1", 1, ProbeMessage::Heartbeat(1)), ("n2", 1, ProbeMessage::Heartbeat(1))]);
        tracker.read_error("srun: error: n2: task 1: Killed");
        tracker.read_error("srun: error: n1: task 0: Killed");
        assert!(tracker.has_lost_a_probe());
        let Finding { node, message, .. } = tracker.explain_early_end();
        assert_eq!(
            (node.as_deref(), message.as_str()),
            (Some("n2"), "the check died on this node (task 1: Killed)")
        );
    }

    #[test]
    fn a_step_that_never_starts_quotes_srun() {
        let mut tracker = ProbeTracker::default();
        tracker.read_error("srun: error: Step limit reached");
        assert_eq!(
            tracker.explain_early_end().message,
            "the check's own step did not start: srun: error: Step limit reached"
        );
    }

    #[test]
    fn a_report_survives_its_pieces_and_an_older_report() {
        let mut tracker = ProbeTracker::default();
        let mut nodes = cluster(40, 2);
        nodes[0].name = "é\"".repeat(300);
        let newer = report(nodes, dead(&[(1, 1)]));
        for (node, report, number) in [("n1", &newer, 2), ("n2", &report(cluster(2, 1), dead(&[])), 1)] {
            for line in ProbeMessage::of_report(report, number).iter().map(|message| message.line(node)) {
                assert!(line.len() < 1024);
                tracker.read_output(&line, Duration::ZERO);
                tracker.read_output("noise from a prolog", Duration::ZERO);
            }
        }
        assert!(!tracker.is_complete(2));
        let late = tracker.into_report(vec![Finding::unchecked(Code::NodeSilent, "")], &[]);
        assert_eq!((late.verdict, late.nodes), (Verdict::Fail, newer.nodes));
    }

    #[test]
    fn a_kill_for_memory_is_told_even_if_the_probe_has_finished() {
        let mut tracker = tracker_after(&[("n2", 1, ProbeMessage::Done(PhaseTimes::default()))]);
        tracker.read_error("srun: error: n2: task 1: Out Of Memory");
        let [Finding { node, message, code, .. }] = &tracker.lack_of_room()[..] else { panic!() };
        assert!(node.as_deref() == Some("n2") && message.contains("memory limit") && code.is_unchecked());
    }
}
