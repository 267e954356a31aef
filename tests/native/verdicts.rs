//! Runs a step on a whole site, and summarises its outcome so that one assertion can compare it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::*;

pub const DGX_RAILS: [&str; 8] =
    ["mlx5_0", "mlx5_3", "mlx5_4", "mlx5_5", "mlx5_6", "mlx5_9", "mlx5_10", "mlx5_11"];

pub struct Step {
    pub output: Output,
    pub report: Value,
    /// The status and the verdict, the findings, and what Slurm shows of the nodes.
    outcome: Vec<String>,
}

/// Findings that differ only in their node or port become one line, such as `fail port-down node: n2 mlx5_0`.
fn summarise(report: &Value) -> Vec<String> {
    let mut groups: BTreeMap<String, [Vec<String>; 2]> = BTreeMap::new();
    for finding in report["findings"].as_array().unwrap() {
        let text = |field: &str| finding[field].as_str().map(String::from);
        let kind = ["severity", "code", "owner"].map(|field| text(field).unwrap()).join(" ");
        let group = groups.entry(kind).or_default();
        for (seen, value) in group.iter_mut().zip([text("node").or(text("nodes")), text("device")]) {
            seen.extend(value.filter(|name| !seen.contains(name)));
        }
    }
    let line = |(kind, [nodes, devices]): (String, [Vec<String>; 2])| {
        format!("{kind}: {} {}", nodes.join(","), devices.join(",")).trim_end().into()
    };
    groups.into_iter().map(line).collect()
}

impl Step {
    fn of(cluster: &Native, output: Output, report: Value) -> Self {
        assert_fits_the_schema(&report);
        let mut outcome = vec![format!("{} {}", output.status, report["verdict"].as_str().unwrap())];
        outcome.extend(summarise(&report));
        for (action, lines) in [("drained", cluster.drained()), ("annotated", cluster.annotated())] {
            let nodes: Vec<_> = lines.iter().filter_map(|line| line.split('|').next()).collect();
            outcome.extend((!nodes.is_empty()).then(|| format!("{action}: {}", nodes.join(","))));
        }
        Self { output, report, outcome }
    }

    /// Runs a step on all the nodes, without GPUs, and with these environment variables.
    pub fn run(cluster: &Native, variables: &str) -> Self {
        Self::with_options(cluster, variables, "--fabric-check")
    }

    pub fn with_options(cluster: &Native, variables: &str, options: &str) -> Self {
        let nodes = cluster.nodes().len();
        let output = cluster.user(&format!("{variables} srun -N{nodes} {REPORT} {options} {APP}"));
        let step = Self::of(cluster, output, cluster.report());
        assert_eq!(cluster.started() > 0, step.output.status == 0, "{:#?}", step.output);
        step
    }

    /// Uses `fabric-check run`, which has no wardens, and turns on the log so that all-gathers can be counted.
    pub fn without_wardens(cluster: &Native, variables: &str) -> Self {
        let srun = format!("srun -N{} --mpi=pmi2", cluster.nodes().len());
        let output =
            cluster.user(&format!("{variables} FABRIC_CHECK_LOG=debug {srun} fabric-check run --json"));
        let report = json(&output.stdout);
        Self::of(cluster, output, report)
    }

    #[track_caller]
    pub fn is(&self, outcome: &[&str]) -> &Self {
        assert_eq!(self.outcome, outcome, "{}", self.output.stderr);
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        self.output.says(text);
        self
    }

    /// Asserts a pass with no finding and no node touched. `ports` is what the pass line counts.
    #[track_caller]
    pub fn passes(&self, ports: &str) -> &Self {
        self.is(&["0 pass"]).says(&format!(" x {ports} ok"))
    }

    /// The devices that were tested on the first node.
    pub fn tested(&self) -> Vec<&str> {
        let ports = self.report["nodes"][0]["rails"].as_array().unwrap();
        ports.iter().map(|port| port["device"].as_str().unwrap()).collect()
    }

    pub fn all_gathers(&self) -> usize {
        self.output.stderr.matches("rank 0 enters all-gather").count()
    }
}

/// Leaves the nodes as if they had never run a check.
pub fn forget_history(cluster: &Native) {
    cluster.everywhere(&format!("rm -f {STATE}/history.json"));
}

/// A cluster whose healthy check has passed with `ports`, and has left no history.
#[track_caller]
pub fn healthy(nodes: usize, site: Site, ports: &str) -> Native {
    let cluster = start(nodes, "", site);
    Step::run(&cluster, "").passes(ports);
    forget_history(&cluster);
    cluster
}
