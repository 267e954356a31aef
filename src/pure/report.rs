//! The JSON report, and the verdict that follows from its findings.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::draining::Ruling;
use super::evidence::Evidence;
use super::finding::{Code, Finding, Owner, Severity};
use super::port::{LinkState, Node, Seat};
use super::text::printable;
use crate::settings::request::{OnFailure, Request};

/// In rising order: an established failure outranks an inconclusive result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Warn,
    Inconclusive,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    schema: u32,
    pub verdict: Verdict,
    pub job: Option<u32>,
    pub step: Option<u32>,
    pub seconds: f64,
    pub findings: Vec<Finding>,
    pub nodes: Vec<NodeReport>,
    pub actions: Vec<Action>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: String,
    pub rails: Vec<RailReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RailReport {
    pub rail: usize,
    pub device: String,
    pub port: u8,
    pub host: Measurement,
    pub gpu: Measurement,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub status: Status,
    pub gbps: Option<f32>,
    /// Why it was skipped.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass,
    Fail,
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    node: String,
    action: ActionKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ActionKind {
    Drain,
    Annotate,
}

impl Measurement {
    fn skipped(reason: &str) -> Self {
        Self { status: Status::Skipped, gbps: None, reason: Some(reason.into()) }
    }

    fn of_host(evidence: &Evidence, seat: Seat, finding: Option<&Finding>) -> Self {
        if finding.is_some_and(|finding| finding.severity == Severity::Fail) {
            return Self { status: Status::Fail, gbps: None, reason: None };
        }
        if !evidence.proven(seat) {
            let active = evidence.port(seat).state == LinkState::Active;
            let otherwise =
                if active { "no partner on this rail" } else { "no link, and not known to be a rail" };
            return Self::skipped(finding.map_or(otherwise, |finding| &finding.message));
        }
        // The port's own sending is preferred to what its partner measured.
        let passes = evidence
            .tests(seat)
            .filter_map(|test| Some((test.link.from != seat, *test.outcome.as_ref().ok()?)));
        Self { status: Status::Pass, gbps: passes.min_by_key(|pass| pass.0).map(|pass| pass.1), reason: None }
    }
}

impl Report {
    fn new(nodes: Vec<NodeReport>) -> Self {
        let (findings, actions) = (Vec::new(), Vec::new());
        Self {
            schema: 1,
            verdict: Verdict::Pass,
            job: None,
            step: None,
            seconds: 0.0,
            findings,
            nodes,
            actions,
        }
    }

    /// For a check that produced no results.
    pub fn unchecked(code: Code, message: impl AsRef<str>) -> Self {
        Self::of_findings(vec![Finding::unchecked(code, message)])
    }

    pub fn of_findings(findings: Vec<Finding>) -> Self {
        let mut report = Self::new(Vec::new());
        report.add(findings);
        report
    }

    pub fn of(evidence: &Evidence, findings: Vec<Finding>) -> Self {
        let name = |node: &Node| NodeReport { name: printable(&node.name), rails: Vec::new() };
        let mut nodes: Vec<_> = evidence.nodes.iter().map(name).collect();
        let about: HashMap<_, _> = findings.iter().map(|it| ((it.node.as_deref(), it.rail), it)).collect();
        for (rail, seats) in evidence.rails.iter().enumerate() {
            for &seat in seats {
                let finding = about.get(&(Some(evidence.name(seat)), Some(rail))).copied();
                let id = &evidence.port(seat).id;
                nodes[seat.node].rails.push(RailReport {
                    rail,
                    device: printable(&id.device),
                    port: id.number,
                    host: Measurement::of_host(evidence, seat, finding),
                    gpu: Measurement::skipped("this version tests host memory only"),
                });
            }
        }
        let mut report = Self::new(nodes);
        report.add(findings);
        report
    }

    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            self.verdict = self.verdict.max(match finding.severity {
                _ if finding.code.inconclusive() => Verdict::Inconclusive,
                Severity::Fail => Verdict::Fail,
                Severity::Warn => Verdict::Warn,
                Severity::Info => Verdict::Pass,
            });
            self.findings.push(finding);
        }
    }

    pub fn apply(&mut self, node: &str, rail: usize, ruling: &Ruling) {
        let about =
            |finding: &&mut Finding| finding.node.as_deref() == Some(node) && finding.rail == Some(rail);
        let Some(finding) = self.findings.iter_mut().find(about) else { return };
        let (done, action) = match ruling {
            Ruling::Drained => ("drained".into(), Some(ActionKind::Drain)),
            Ruling::AlreadyDrained => ("already drained by fabric-check".into(), None),
            Ruling::Annotated(why) => (format!("annotated, not drained: {why}"), Some(ActionKind::Annotate)),
            Ruling::Left(why) => (format!("confirmed, not drained: {why}"), None),
            Ruling::Unconfirmed(why) => {
                (format!("not drained, since this could not be confirmed: {why}"), None)
            }
            Ruling::Cleared => {
                finding.owner = Owner::Job;
                finding.remedy = "check the job's NCCL_IB_* settings, libraries and limits; \
                                  if they are right, the fault has passed"
                    .into();
                ("not drained: the same test passes outside the job's environment".into(), None)
            }
        };
        finding.done = Some(printable(&done));
        self.actions.extend(action.map(|action| Action { node: node.into(), action }));
    }

    /// The one decision that every task of the step obeys.
    pub fn lets_start(&self, request: Request) -> bool {
        let has = |wanted: fn(Code) -> bool| self.findings.iter().any(|finding| wanted(finding.code));
        let refused = has(|code| code == Code::Interrupted)
            || (request.strict && has(Code::inconclusive))
            || (self.verdict == Verdict::Fail && request.on_failure != OnFailure::Warn);
        !refused
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pure::model::{cluster, dead, report};

    #[test]
    fn the_json_has_the_published_fields() {
        let mut report = report(cluster(3, 2), dead(&[(1, 1)]));
        report.apply("n2", 1, &Ruling::Drained);
        let json = serde_json::to_value(&report).unwrap();
        assert_eq!((&json["schema"], &json["verdict"]), (&json!(1), &json!("fail")));
        assert_eq!(json["actions"], json!([{"node": "n2", "action": "drain"}]));
        let finding = &json["findings"][0];
        let fields =
            ["code", "severity", "owner", "node", "rail", "device"].map(|field| finding[field].clone());
        assert_eq!(json!(fields), json!(["rail-unreachable", "fail", "node", "n2", 1, "rxe1"]));
        assert_eq!(
            json["nodes"][1]["rails"][0],
            json!({"rail": 0, "device": "rxe0", "port": 1,
                   "host": {"status": "pass", "gbps": 100.0, "reason": null},
                   "gpu": {"status": "skipped", "gbps": null, "reason": "this version tests host memory only"}})
        );
        assert_eq!(json["nodes"][1]["rails"][1]["host"]["status"], "fail");
    }

    #[test]
    fn a_failure_that_wardens_cannot_repeat_is_the_jobs() {
        let mut report = report(cluster(3, 1), dead(&[(1, 0)]));
        report.apply("n2", 0, &Ruling::Cleared);
        assert_eq!(
            (report.verdict, report.findings[0].owner, report.actions.len()),
            (Verdict::Fail, Owner::Job, 0)
        );
    }

    #[test]
    fn the_decision_follows_the_verdict_and_the_words() {
        let starts =
            |report: &Report| ["", "warn", "strict"].map(|words| report.lets_start(words.parse().unwrap()));
        let mut failed = report(cluster(3, 1), dead(&[(1, 0)]));
        assert_eq!(starts(&report(cluster(3, 1), dead(&[]))), [true, true, true]);
        assert_eq!(starts(&failed), [false, true, false]);
        assert_eq!(starts(&Report::unchecked(Code::NodeSilent, "")), [true, true, false]);
        assert_eq!(starts(&Report::unchecked(Code::Interrupted, "")), [false, false, false]);
        failed.add([Finding::unchecked(Code::NodeSilent, "")]);
        assert_eq!((failed.verdict, starts(&failed)), (Verdict::Fail, [false, true, false]));
    }
}
