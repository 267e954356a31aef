//! When the check of a whole job serves one of its steps.
//!
//! The job was checked before its script had set any variables. So the two need not have the same settings, as two
//! steps must. The step's nodes say which ports and GPUs they would test, and the job's check must have tested those.

use std::collections::BTreeMap;

use fabric_check_contract::config::Config;
use fabric_check_contract::handoff::REFUSED;
use fabric_check_contract::request::{Depth, OnFailure, Request};
use serde::{Deserialize, Serialize};

use super::job::{Job, StepComponent};
use crate::doctor::MIN_MEMLOCK_BYTES;
use crate::model::environment::Environment;
use crate::model::fabric::PortId;
use crate::model::layout::Vendor;
use crate::model::node::Node;
use crate::report::{NodeReport, Report, Status, Verdict};
use crate::transport::addressing::TrafficSettings;
use crate::transport::variables::allows_data_direct;

/// The libraries that carry the check's own traffic read the variables whose names start so.
const TRANSPORT_PREFIXES: [&str; 4] = ["FI_", "RDMAV_", "IBV_", "MLX5_"];

/// The circumstances of a job's check, or those of a step that would reuse it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Circumstances {
    /// The highest exit status of each component's steps so far.
    worst_exits: Vec<String>,
    is_full: bool,
    /// Only a check for `degrade` measures the rails that are left after a failure.
    may_degrade: bool,
    only_warns: bool,
    /// How the traffic is addressed and GPU memory is registered.
    traffic: String,
}

impl Circumstances {
    pub fn new(jobs: &[Job], request: Request, config: &Config, job: &Environment) -> Self {
        let variable = |name: &str| job.get(name).map(String::from);
        let is_for_transport = |name: &&str| TRANSPORT_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let traffic = (
            TrafficSettings::from_config(&config.traffic).for_job(variable),
            [Vendor::Amd, Vendor::Nvidia].map(|vendor| job.preferred_path(vendor)),
            allows_data_direct(&variable),
            job.names().filter(is_for_transport).map(|name| (name, job.get(name))).collect::<Vec<_>>(),
        );
        Self {
            worst_exits: jobs.iter().map(|job| job.worst_exit.clone()).collect(),
            is_full: request.depth == Depth::Full,
            may_degrade: request.on_failure == OnFailure::Degrade,
            only_warns: request.on_failure == OnFailure::Warn,
            traffic: format!("{traffic:?}"),
        }
    }

    /// Whether a job's check with this verdict serves a step.
    pub fn serve(&self, verdict: Verdict, step: &Self) -> bool {
        let has_failed = verdict == Verdict::Fail;
        // The step of a failed check has an exit status of its own. Slurm 22.05 prints it as `wait` gives it.
        let own_exit = [format!("{REFUSED}:0"), (u32::from(REFUSED) << 8).to_string()];
        let is_unchanged =
            |(before, now): (&String, &String)| before == now || (has_failed && own_exit.contains(now));
        // A step that would be refused has a check of its own, since the fault may be on a node that it does not use.
        let starts_anyway = step.only_warns || (step.may_degrade && self.may_degrade);
        self.worst_exits.iter().zip(&step.worst_exits).all(is_unchanged)
            && (self.is_full || !step.is_full)
            && self.traffic == step.traffic
            && (!has_failed || starts_anyway)
    }
}

/// Whether the step has a `--network` of its own. On Slingshot, that gives it another VNI or other traffic classes.
pub fn has_own_network(jobs: &[Job], step: &[StepComponent]) -> bool {
    let mut networks = step.iter().filter_map(|component| component.network.as_ref());
    networks.any(|network| jobs.iter().any(|job| job.network.as_ref() != Some(network)))
}

/// What a step's own check would test on one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeNeeds {
    ports: Vec<PortNeed>,
    /// The job's check had slurmd's limit on locked memory, and only a test shows whether a low one is enough.
    has_low_memlock: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct PortNeed {
    port: PortId,
    /// The step would be refused if this port failed.
    is_needed: bool,
    /// The PCI addresses of the port's GPUs, if the step has GPUs.
    gpus: Vec<String>,
}

impl NodeNeeds {
    /// `memlock` is the step's limit on locked memory, in bytes.
    pub fn of(node: &Node, memlock: u64) -> Self {
        let gpus_of = |index| node.gpus.pairs.iter().filter(move |pair| pair.port == index);
        let needs = node.ports.iter().enumerate().map(|(index, port)| PortNeed {
            port: port.id.clone(),
            is_needed: port.is_needed(),
            gpus: gpus_of(index).map(|pair| pair.gpu.clone()).collect(),
        });
        Self { ports: needs.collect(), has_low_memlock: memlock < MIN_MEMLOCK_BYTES }
    }

    fn were_tested(&self, node: &NodeReport, verdict: Verdict) -> bool {
        let has_failed = verdict == Verdict::Fail;
        let was_tested = |need: &PortNeed| {
            node.rails.iter().find(|rail| rail.id() == need.port).is_some_and(|rail| {
                let gpus = [&rail.gpu].into_iter().chain(&rail.other_gpus);
                // A GPU that was busy or had no runtime may be usable by now.
                let tested = gpus.filter(|gpu| gpu.result.status == Status::Pass || has_failed);
                (rail.passes() || !need.is_needed || has_failed)
                    && need.gpus.iter().all(|pci| tested.clone().any(|gpu| gpu.pci.as_ref() == Some(pci)))
            })
        };
        // A step that selects no port at all is told so by a check of its own.
        !self.has_low_memlock && !self.ports.is_empty() && self.ports.iter().all(was_tested)
    }
}

/// Whether the job's check has tested all that each of the step's `nodes` needs.
pub fn covers(report: &Report, needs: &BTreeMap<String, NodeNeeds>, nodes: usize) -> bool {
    let is_covered = |node: &&NodeReport| {
        needs.get(&node.name).is_some_and(|needs| needs.were_tested(node, report.verdict))
    };
    report.nodes.iter().filter(is_covered).count() == nodes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{cluster, dead, report, with_gpus};

    fn circumstances(words: &str, variable: &str, worst_exit: &str) -> Circumstances {
        let job =
            variable.split_once('=').map(|(name, value)| (name.into(), value.into())).into_iter().collect();
        let mut jobs = [Job::default()];
        jobs[0].worst_exit = worst_exit.into();
        Circumstances::new(&jobs, words.parse().unwrap(), &Config::default(), &job)
    }

    #[test]
    fn a_scripts_variables_matter_only_if_they_change_the_traffic() {
        let job = circumstances("", "", "0:0");
        let serves = |variable| job.serve(Verdict::Pass, &circumstances("strict", variable, "0:0"));
        for variable in ["NCCL_DEBUG=INFO", "LD_LIBRARY_PATH=/opt/lib", "NCCL_IB_HCA=mlx5_0"] {
            assert!(serves(variable), "{variable}");
        }
        for variable in ["NCCL_IB_GID_INDEX=3", "NCCL_IB_TC=106", "NCCL_DMABUF_ENABLE=0", "FI_PROVIDER=efa"] {
            assert!(!serves(variable), "{variable}");
        }
    }

    #[test]
    fn a_deeper_check_serves_and_a_failed_step_ends_that() {
        let serves = |job, step, worst_exit| {
            circumstances(job, "", "0:0").serve(Verdict::Pass, &circumstances(step, "", worst_exit))
        };
        assert!(serves("full", "quick", "0:0") && !serves("quick", "full", "0:0"));
        assert!(!serves("quick", "quick", "1:0") && !serves("quick", "quick", "69:0"));
    }

    #[test]
    fn a_failure_serves_only_a_step_that_starts_anyway() {
        let serves =
            |job, step| circumstances(job, "", "0:0").serve(Verdict::Fail, &circumstances(step, "", "69:0"));
        assert!(serves("warn", "warn") && serves("degrade", "degrade") && serves("degrade", "warn"));
        assert!(!serves("warn", "abort") && !serves("warn", "degrade") && !serves("warn", "requeue"));
    }

    #[test]
    fn every_port_and_gpu_of_every_node_of_the_step_must_have_been_tested() {
        let passed = report(cluster(3, 2), dead(&[]));
        let needs = |nodes: &[Node]| {
            nodes.iter().map(|node| (node.name.clone(), NodeNeeds::of(node, u64::MAX))).collect()
        };
        assert!(covers(&passed, &needs(&cluster(2, 2)), 2) && covers(&passed, &needs(&cluster(3, 1)), 3));
        assert!(!covers(&passed, &needs(&cluster(2, 2)), 3), "a node has not answered");
        for step in [cluster(4, 2), cluster(3, 3), cluster(3, 0), with_gpus(cluster(3, 2))] {
            assert!(!covers(&passed, &needs(&step), step.len()));
        }
    }
}
