//! The JSON report, and the verdict that follows from its findings.

pub mod drain_outcomes;
mod fabric;
pub mod fold;
pub mod inspection;
pub mod map;
mod nodes;
pub mod text;

use std::collections::BTreeMap;

use fabric_check_contract::config::HostList;
use serde::{Deserialize, Serialize};

pub use self::drain_outcomes::DRAINED;
pub use self::fabric::{Fabric, Matrix};
pub use self::nodes::{GpuReport, Measurement, NodeReport, OtherPort, RailReport, Status};
use crate::check::evidence::Evidence;
use crate::model::finding::{Code, Finding, Severity};
use crate::model::phases::PhaseReport;
use crate::model::versioned;

const SCHEMA: u32 = 1;

/// In rising order: an established failure outranks an inconclusive result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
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
    /// `None` where there is no job to start.
    pub decision: Option<Decision>,
    /// Why the job was not degraded or requeued, or that it could be.
    pub remark: Option<String>,
    pub withdrawn_rails: Vec<usize>,
    pub reused: Option<Reused>,
    pub job: Option<u32>,
    pub step: Option<u32>,
    pub seconds: f64,
    #[serde(default)]
    pub phases: Vec<PhaseReport>,
    pub findings: Vec<Finding>,
    pub nodes: Vec<NodeReport>,
    pub actions: Vec<Action>,
    /// At the full depth only.
    pub fabric: Option<Fabric>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Start,
    Degrade,
    Requeue,
    Refuse,
}

/// The earlier step whose check this report repeats.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reused {
    pub step: u32,
    /// In seconds.
    pub age: u64,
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
            schema: SCHEMA,
            verdict: Verdict::Pass,
            decision: None,
            remark: None,
            withdrawn_rails: Vec::new(),
            reused: None,
            job: None,
            step: None,
            seconds: 0.0,
            phases: Vec::new(),
            findings,
            nodes,
            actions,
            fabric: None,
        }
    }

    pub fn parse(json: &[u8]) -> anyhow::Result<Self> {
        versioned::parse(json, SCHEMA)?.map_err(|error| match error.to_string().split_once(", expected") {
            Some((word, _)) if word.starts_with("unknown variant") => {
                anyhow::anyhow!(
                    "a later version may have written it, since it has an {word}; upgrade fabric-check"
                )
            }
            _ => anyhow::anyhow!(
                "it is not the report of a check; `srun --fabric-check-report=FILE` writes one: {error}"
            ),
        })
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
                _ if finding.code.is_unchecked() => Verdict::Inconclusive,
                Severity::Fail => Verdict::Fail,
                Severity::Warn => Verdict::Warn,
                Severity::Info => Verdict::Pass,
            });
            self.findings.push(finding);
        }
    }

    /// Comes last, since rulings and causes go by a finding's node.
    pub fn fold(&mut self) {
        self.findings = fold::by_rail(std::mem::take(&mut self.findings));
    }

    /// Each finding with the position of each node that it names.
    pub fn findings_by_node(&self) -> Vec<(usize, &Finding)> {
        let positions: BTreeMap<_, _> =
            self.nodes.iter().enumerate().map(|(at, node)| (&node.name, at)).collect();
        let mut found = Vec::new();
        for finding in &self.findings {
            found.extend(finding.node.as_ref().and_then(|name| Some((*positions.get(name)?, finding))));
            if let Some(Ok(list)) = finding.nodes.clone().map(HostList::try_from) {
                found.extend(positions.iter().filter(|it| list.contains(it.0)).map(|it| (*it.1, finding)));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{SILENCE, cluster, dead, report};
    use crate::model::drain::{DrainOutcome, FaultKey};
    use crate::model::finding::Owner;

    #[test]
    fn the_json_has_the_published_fields() {
        let mut report = report(cluster(3, 2), dead(&[(1, 1)]));
        report.apply("n2", &FaultKey::rail(1), &DrainOutcome::Drained);
        let json = serde_json::to_value(&report).unwrap();
        assert_eq!((&json["schema"], &json["verdict"]), (&json!(1), &json!("fail")));
        assert_eq!(json["actions"], json!([{"node": "n2", "action": "drain"}]));
        let finding = &json["findings"][0];
        let fields =
            ["code", "severity", "owner", "node", "rail", "device"].map(|field| finding[field].clone());
        assert_eq!(json!(fields), json!(["rail-unreachable", "fail", "node", "n2", 1, "rxe1"]));
        assert_eq!(
            json["nodes"][1]["rails"][0],
            json!({"rail": 0, "device": "rxe0", "port": 1, "role": "rail", "transport": "verbs", "firmware": null,
                   "host": {"status": "pass", "gbps": 100.0, "concurrent": true, "latency_us": 2.0, "reason": null},
                   "gpu": {"status": "skipped", "gbps": null, "concurrent": null, "latency_us": null,
                           "reason": "the step has no GPUs", "pci": null, "firmware": null, "path": null, "paths": {}},
                   "other_gpus": [], "strain": null})
        );
        assert_eq!(json["nodes"][1]["rails"][1]["host"]["status"], "fail");
    }

    #[test]
    fn a_failure_that_wardens_cannot_repeat_is_the_jobs() {
        let mut report = report(cluster(3, 1), dead(&[(1, 0)]));
        report.apply("n2", &FaultKey::rail(0), &DrainOutcome::NotReproduced);
        assert_eq!(
            (report.verdict, report.findings[0].owner, report.actions.len()),
            (Verdict::Fail, Owner::Job, 0)
        );
    }

    #[test]
    fn a_switch_that_takes_a_rail_from_many_nodes_is_one_finding() {
        let mut report = report(cluster(64, 2), dead(&(8..24).map(|node| (node, 1)).collect::<Vec<_>>()));
        let annotated =
            |node: &str| (node.into(), FaultKey::rail(1), DrainOutcome::Annotated("shared".into()));
        report.apply_drain_outcomes(&[annotated("n9"), annotated("n10")]);
        report.fold();
        let [Finding { owner: Owner::Fabric, node: None, rail: Some(1), nodes, done, .. }] =
            &report.findings[..]
        else {
            panic!("{:?}", report.findings)
        };
        assert_eq!(nodes.as_deref(), Some("n[9-24]"));
        assert_eq!(done.as_deref(), Some("n[9-10] annotated, not drained: shared"));
    }

    #[test]
    fn what_wardens_find_of_a_sample_holds_for_the_rest() {
        let owners = |second: DrainOutcome| {
            let mut report = report(cluster(20, 1), |_| SILENCE);
            report.apply_drain_outcomes(&[
                ("n1".into(), FaultKey::rail(0), DrainOutcome::NotReproduced),
                ("n2".into(), FaultKey::rail(0), second),
            ]);
            report.fold();
            report.findings.iter().map(|finding| finding.owner).collect::<Vec<_>>()
        };
        assert_eq!(owners(DrainOutcome::NotReproduced), [Owner::Job; 20]);
        assert_eq!(owners(DrainOutcome::Annotated(String::new())), [Owner::Job, Owner::Fabric]);
    }
}
