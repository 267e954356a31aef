//! The JSON report of one check, and the verdict that follows from its findings.

use std::collections::BTreeMap;

use anyhow::anyhow;
use fabric_check_contract::config::HostList;
use fabric_check_contract::handoff::{INCONCLUSIVE, REFUSED, Subject};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fabric::Fabric;
use super::fold;
use super::nodes::{NodeReport, node_reports};
use super::paths::RailPaths;
use super::timestamp::Timestamp;
use crate::check::evidence::Evidence;
use crate::doctor::LoadedRelease;
use crate::model::cable::Cable;
use crate::model::finding::{Code, Finding, Owner, Severity};
use crate::model::phases::PhaseReport;
use crate::model::versioned;
use crate::wording::shortened;

const SCHEMA: u32 = 1;

/// serde's error for an unknown code lists every known code, so only its start is shown.
const MAX_PARSE_ERROR_CHARS: usize = 80;

/// `srun --fabric-check-report=FILE` and `fabric-check run --json` write this report. Later versions may add
/// fields and finding codes, but never remove a field or change its meaning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "The report of a check by fabric-check")]
pub struct Report {
    /// The version of this format.
    #[schemars(extend("const" = SCHEMA))]
    schema: u32,
    /// The result of the whole check, which follows from the findings.
    pub verdict: Verdict,
    /// `job` if the decision is about the whole job, or `step` if the job goes on whatever becomes of the step. It is
    /// null for `fabric-check run`.
    #[serde(default)]
    #[schemars(with = "Option<String>", skip_serializing_if = "Option::is_none")]
    pub subject: Option<Subject>,
    /// What became of the job or the step. It is null for `fabric-check run`, which has no job to start.
    pub decision: Option<Decision>,
    /// Why the job was not degraded or requeued, a hint that it could be, or what `degrade` could not keep as it was.
    /// It is null if there is nothing to add.
    pub remark: Option<String>,
    /// The numbers of the rails that `degrade` took away from the job.
    pub withdrawn_rails: Vec<usize>,
    /// The earlier check that this report repeats, or null if this step had a check of its own.
    pub reused: Option<Reused>,
    /// When this report was written, at the end of its check, in UTC. A check that is `reused` ran `reused.age` seconds
    /// before that.
    // Earlier versions write none of these three fields.
    #[serde(default)]
    #[schemars(with = "Option<String>", skip_serializing_if = "Option::is_none", extend("format" = "date-time"))]
    pub time: Option<Timestamp>,
    /// Slurm's name for the job's cluster. It is null for `fabric-check run` outside a job.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    /// The name of the user who ran the check, or the user's number if it has no name.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Slurm's ID of the job. It is null for `fabric-check run`.
    pub job: Option<u32>,
    /// Slurm's ID of the user's step within the job. It is null for the check of a whole allocation, and for
    /// `fabric-check run`.
    pub step: Option<u32>,
    /// How long the check took, in seconds.
    pub seconds: f64,
    /// Where that time went. The list is empty if the check was reused.
    #[serde(default)]
    pub phases: Vec<PhaseReport>,
    /// Everything that is wrong, or that could not be checked.
    pub findings: Vec<Finding>,
    /// The results for each node. The list is empty if the check produced none.
    pub nodes: Vec<NodeReport>,
    /// The NCCL, RCCL and NVSHMEM that the application will load. A library is listed once for each copy that some
    /// node gets. The list is empty if the application loads none, or could not be inspected.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<LoadedRelease>,
    /// The changes that the check made to nodes in Slurm.
    pub actions: Vec<Action>,
    /// Which ports reach ports of other rails. It is null unless the check had the depth `full`.
    pub fabric: Option<Fabric>,
    /// For each rail, the test of the paths between its leaf switches. The list is empty for a check of one node.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<RailPaths>,
    /// A file in the step's container that chooses NVSHMEM's devices. It is not stored, since a step that reuses the
    /// check may run another image.
    #[serde(skip)]
    pub nvshmem_file_in_container: Option<String>,
}

/// The result of a check.
// The variants sort in rising order, so an established failure outranks an inconclusive result.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    /// The check passed.
    Pass,
    /// The check passed, with at least one warning.
    Warn,
    /// Nothing failed, but something could not be checked.
    Inconclusive,
    /// At least one finding is a failure.
    Fail,
}

impl Verdict {
    pub fn of_all(findings: &[Finding]) -> Self {
        findings.iter().map(Self::of).max().unwrap_or(Self::Pass)
    }

    /// The exit status of a command or a step that has come to this verdict.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Pass | Self::Warn => 0,
            Self::Inconclusive => INCONCLUSIVE,
            Self::Fail => REFUSED,
        }
    }

    fn of(finding: &Finding) -> Self {
        if finding.code.is_unchecked() {
            return Self::Inconclusive;
        }
        match finding.severity {
            Severity::Fail => Self::Fail,
            Severity::Warn => Self::Warn,
            Severity::Info => Self::Pass,
        }
    }
}

/// What became of the job or the step after its check.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// The application starts.
    Start,
    /// The application starts without the rails that failed.
    Degrade,
    /// The job goes back into the queue, to run on other nodes.
    Requeue,
    /// The application does not start.
    Refuse,
}

/// An earlier check of the same job, which a step used in place of a check of its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reused {
    /// Slurm's ID of the step that was checked. It is 0 if `whole_job` is true.
    pub step: u32,
    /// Whether the earlier check was of the whole allocation. The report then lists all the job's nodes.
    #[serde(default)]
    #[schemars(skip_serializing_if = "std::ops::Not::not")]
    pub whole_job: bool,
    /// How many seconds ago that check ran.
    pub age: u64,
}

/// A change that the check made to a node in Slurm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Action {
    /// The name of the node.
    pub(super) node: String,
    /// What was done to the node.
    #[serde(rename = "action")]
    pub(super) kind: ActionKind,
}

/// The kind of a change to a node.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum ActionKind {
    /// The node was drained.
    Drain,
    /// A fault was written in the node's Slurm comment.
    Annotate,
}

/// Enough of the JSON of `survey` to recognise it.
#[derive(Deserialize)]
struct SurveySummary {
    #[serde(rename = "suspects")]
    _suspects: serde::de::IgnoredAny,
}

impl Report {
    /// The report of a check that produced no results.
    pub fn unchecked(code: Code, message: impl AsRef<str>) -> Self {
        Self::of_findings(vec![Finding::unchecked(code, message)])
    }

    pub fn of_findings(findings: Vec<Finding>) -> Self {
        let mut report = Self {
            schema: SCHEMA,
            verdict: Verdict::Pass,
            subject: None,
            decision: None,
            remark: None,
            withdrawn_rails: Vec::new(),
            nvshmem_file_in_container: None,
            reused: None,
            time: None,
            cluster: None,
            user: None,
            job: None,
            step: None,
            seconds: 0.0,
            phases: Vec::new(),
            findings: Vec::new(),
            nodes: Vec::new(),
            libraries: Vec::new(),
            actions: Vec::new(),
            fabric: None,
            paths: Vec::new(),
        };
        report.add(findings);
        report
    }

    pub fn of(evidence: &Evidence, findings: Vec<Finding>) -> Self {
        let nodes = node_reports(evidence, &findings);
        Self {
            nodes,
            fabric: Fabric::of(evidence),
            paths: RailPaths::of_every_rail(evidence),
            ..Self::of_findings(findings)
        }
    }

    pub fn parse(json: &[u8]) -> anyhow::Result<Self> {
        // An editor on Windows may have saved the file with a byte order mark.
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        versioned::parse(json, SCHEMA)?.map_err(|error| {
            if serde_json::from_slice::<SurveySummary>(json).is_ok() {
                return anyhow!(
                    "it is not the report of a check but a survey's summary, which has no ports to draw; give the \
                     files that `survey --reports DIR` keeps"
                );
            }
            // The JSON of `inspect` has the same `schema` as a report.
            let advice = match versioned::schema_of(json) {
                Some(_) => ", or a later version may have written it and fabric-check needs an upgrade",
                None => "; `srun --fabric-check-report=FILE` writes one",
            };
            let error = shortened(&error.to_string(), MAX_PARSE_ERROR_CHARS);
            anyhow!("it is not the report of a check{advice}: {error}")
        })
    }

    /// Adds findings, and raises the verdict to match them.
    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for finding in findings {
            self.verdict = self.verdict.max(Verdict::of(&finding));
            self.findings.push(finding);
        }
    }

    /// For the check of a whole allocation. The job may yet change its variables and limits, so a failure that they
    /// cause is only something that could not be checked. No script can open a device that Slurm has kept from it.
    pub fn excuse_the_jobs_settings(&mut self) {
        for finding in &mut self.findings {
            if (finding.severity, finding.owner) == (Severity::Fail, Owner::Job)
                && finding.code != Code::DeviceUnusable
            {
                (finding.code, finding.severity) = (Code::NotChecked, Severity::Warn);
                finding.message = format!("with the settings that the job starts with, {}", finding.message);
            }
        }
        self.verdict = self.findings.iter().map(Verdict::of).fold(Verdict::Pass, Verdict::max);
    }

    /// Whether the results are those of a whole allocation.
    pub fn is_of_whole_job(&self) -> bool {
        self.reused.map_or(self.job.is_some() && self.step.is_none(), |reused| reused.whole_job)
    }

    pub fn was_interrupted(&self) -> bool {
        self.findings.iter().any(|finding| finding.code == Code::Interrupted)
    }

    /// Folds each fault of the fabric into one finding. Drain outcomes and causes must be added before this,
    /// since they are matched by a finding's node.
    pub fn fold(&mut self) {
        self.findings = fold::by_rail(std::mem::take(&mut self.findings));
    }

    /// The cable's age is that at the time of the check.
    pub(super) fn describe_cable(&self, cable: &Cable) -> String {
        self.time.map_or_else(|| cable.to_string(), |time| cable.describe(time.unix_time()))
    }

    /// Lists each finding once for each node that it names, with that node's index in `nodes`.
    pub fn findings_by_node(&self) -> Vec<(usize, &Finding)> {
        let index_by_name: BTreeMap<_, _> =
            self.nodes.iter().enumerate().map(|(index, node)| (&node.name, index)).collect();
        let indices_in = |list: &str| -> Vec<usize> {
            let Ok(hosts) = list.parse::<HostList>() else { return Vec::new() };
            index_by_name.iter().filter(|(name, _)| hosts.contains(name)).map(|(_, &index)| index).collect()
        };
        let mut indices_by_list = BTreeMap::new();
        let mut by_node = Vec::new();
        for finding in &self.findings {
            if let Some(&index) = finding.node.as_ref().and_then(|name| index_by_name.get(name)) {
                by_node.push((index, finding));
            }
            if let Some(list) = &finding.nodes {
                let listed = indices_by_list.entry(list).or_insert_with(|| indices_in(list));
                by_node.extend(listed.iter().map(|&index| (index, finding)));
            }
        }
        by_node
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{SILENCE, cluster, dead, report};
    use crate::model::drain::{DrainOutcome, FaultKey};
    use crate::model::finding::NodeOutcome;

    #[test]
    fn the_json_has_the_published_fields() {
        let mut report = report(cluster(3, 2), dead(&[(1, 1)]));
        report.apply_drain_outcome("n2", &FaultKey::rail(1), &DrainOutcome::Drained);
        let json = serde_json::to_value(&report).unwrap();
        assert_eq!((&json["schema"], &json["verdict"]), (&json!(1), &json!("fail")));
        assert_eq!(json["actions"], json!([{"node": "n2", "action": "drain"}]));
        let finding = &json["findings"][0];
        let fields =
            ["code", "severity", "owner", "node", "rail", "device"].map(|field| finding[field].clone());
        assert_eq!(json!(fields), json!(["rail-unreachable", "fail", "node", "n2", 1, "rxe1"]));
        assert_eq!((&finding["done"], &finding["node_outcome"]), (&json!("drained"), &json!("drained")));
        assert_eq!(
            json["nodes"][1]["rails"][0],
            json!({"rail": 0, "device": "rxe0", "port": 1, "role": "rail", "transport": "verbs", "firmware": null,
                   "host": {"status": "pass", "gbps": 100.0, "concurrent": true, "busy_share": null, "latency_us": 2.0, "reason": null},
                   "gpu": {"status": "skipped", "gbps": null, "concurrent": null, "busy_share": null, "latency_us": null,
                           "reason": "the step has no GPUs", "pci": null, "firmware": null, "path": null, "paths": {}},
                   "other_gpus": [], "strain": null})
        );
        assert_eq!(json["nodes"][1]["rails"][1]["host"]["status"], "fail");
    }

    #[test]
    fn the_outcome_and_not_its_text_says_which_nodes_are_drained() {
        for (outcome, expected, is_drained) in [
            (DrainOutcome::Drained, NodeOutcome::Drained, true),
            (DrainOutcome::AlreadyDrained, NodeOutcome::AlreadyDrained, true),
            (DrainOutcome::NotReproduced, NodeOutcome::NotReproduced, false),
        ] {
            let mut report = report(cluster(3, 1), dead(&[(1, 0)]));
            report.apply_drain_outcome("n2", &FaultKey::rail(0), &outcome);
            report.findings[0].done = Some("any other words".into());
            assert_eq!(report.findings[0].node_outcome, Some(expected));
            assert_eq!(report.drained_nodes().eq(["n2"]), is_drained);
        }
    }

    #[test]
    fn a_report_without_the_optional_fields_opens() {
        let report = report(cluster(3, 1), dead(&[(1, 0)]));
        let mut json = serde_json::to_string(&report).unwrap();
        for field in [r#","node_outcome":null"#, r#","is_cause":false"#] {
            assert!(json.contains(field));
            json = json.replace(field, "");
        }
        assert_eq!(Report::parse(json.as_bytes()).unwrap(), report);
    }

    #[test]
    fn a_failure_that_the_retest_does_not_repeat_is_the_jobs() {
        let mut report = report(cluster(3, 1), dead(&[(1, 0)]));
        report.apply_drain_outcome("n2", &FaultKey::rail(0), &DrainOutcome::NotReproduced);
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
    fn the_retest_of_a_sample_decides_the_owner_of_the_rest() {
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
