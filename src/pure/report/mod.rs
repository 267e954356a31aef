//! The JSON report, and the verdict that follows from its findings.

mod fabric;
mod nodes;

use serde::{Deserialize, Serialize};

pub use self::fabric::{Fabric, Matrix};
pub use self::nodes::{GpuReport, Measurement, NodeReport, RailReport, Status};
use super::draining::{Matter, Ruling};
use super::evidence::Evidence;
use super::finding::{Code, Finding, Owner, Severity};
use super::text::printable;
use crate::settings::request::{OnFailure, Request};

/// A finding's `done`, when its node was drained for it.
pub const DRAINED: &str = "drained";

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
    /// At the full depth only.
    pub fabric: Option<Fabric>,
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
            fabric: None,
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
        let mut report = Self { fabric: Fabric::of(evidence), ..Self::new(nodes::of(evidence, &findings)) };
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

    pub fn apply(&mut self, node: &str, matter: &Matter, ruling: &Ruling) {
        let wanted = (Some(node), Some(matter.rail.into()), &matter.gpu, Severity::Fail);
        let about = |it: &&mut Finding| (it.node.as_deref(), it.rail, &it.gpu, it.severity) == wanted;
        let Some(finding) = self.findings.iter_mut().find(about) else { return };
        let (done, action) = match ruling {
            Ruling::Drained => (DRAINED.into(), Some(ActionKind::Drain)),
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
        let action = action.map(|action| Action { node: node.into(), action });
        self.actions.extend(action.filter(|action| !self.actions.contains(action)));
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
        report.apply("n2", &Matter::rail(1), &Ruling::Drained);
        let json = serde_json::to_value(&report).unwrap();
        assert_eq!((&json["schema"], &json["verdict"]), (&json!(1), &json!("fail")));
        assert_eq!(json["actions"], json!([{"node": "n2", "action": "drain"}]));
        let finding = &json["findings"][0];
        let fields =
            ["code", "severity", "owner", "node", "rail", "device"].map(|field| finding[field].clone());
        assert_eq!(json!(fields), json!(["rail-unreachable", "fail", "node", "n2", 1, "rxe1"]));
        assert_eq!(
            json["nodes"][1]["rails"][0],
            json!({"rail": 0, "device": "rxe0", "port": 1, "role": "rail",
                   "host": {"status": "pass", "gbps": 100.0, "concurrent": true, "latency_us": 2.0, "reason": null},
                   "gpu": {"status": "skipped", "gbps": null, "concurrent": null, "latency_us": null,
                           "reason": "the step has no GPUs", "pci": null, "path": null, "paths": {}},
                   "other_gpus": []})
        );
        assert_eq!(json["nodes"][1]["rails"][1]["host"]["status"], "fail");
    }

    #[test]
    fn a_failure_that_wardens_cannot_repeat_is_the_jobs() {
        let mut report = report(cluster(3, 1), dead(&[(1, 0)]));
        report.apply("n2", &Matter::rail(0), &Ruling::Cleared);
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
