//! A node as a check sees it: its ports, its GPUs and its settings.

use fabric_check_contract::config;
use serde::{Deserialize, Serialize};

use super::fabric::PortId;
use super::finding::FaultKind;
use super::gpu::NodeGpus;
use super::layout::Role;
use super::location::Location;
use super::port::Port;

/// The description of itself that a node sends to the step's other nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub location: Location,
    pub ports: Vec<Port>,
    /// These ports are not tested, since the job does not use them.
    pub untested_ports: Vec<(PortId, Role)>,
    /// The job's libraries have an active port that they could use, even if only a management port.
    pub has_fallback_port: bool,
    /// How many ports have no link and are not assumed to be rails.
    pub ports_without_link: usize,
    pub gpus: NodeGpus,
    pub speed_limits: SpeedLimits,
    /// The value of `rails.at_least` for this node.
    pub min_rails: usize,
    pub annotation: Option<Annotation>,
    /// The node's warden may neither drain nor annotate it.
    pub reports_only: bool,
    /// The site drains this node for a slow rail.
    pub drains_for_speed: bool,
    /// The value of `traffic.sweep_paths`.
    pub sweeps_paths: bool,
}

impl Node {
    /// Counts the rails. A rail that is down or missing counts too, since it gets a finding of its own.
    pub fn rail_count(&self) -> usize {
        let tested = self.ports.iter().map(|port| port.role);
        let untested = self.untested_ports.iter().map(|&(_, role)| role);
        tested.chain(untested).filter(|&role| role == Role::Rail).count()
    }

    /// Whether the job's device lists, such as `NCCL_IB_HCA`, leave out a rail.
    pub fn has_unselected_rail(&self) -> bool {
        self.untested_ports.iter().any(|&(_, role)| role == Role::Rail)
    }

    pub fn has_too_few_rails(&self) -> bool {
        self.rail_count() < self.min_rails
    }
}

/// The fault that the node's Slurm comment is about. The history file stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Annotation {
    /// There is no port if the fault is that the node has too few rails.
    pub port: Option<PortId>,
    pub gpu: Option<String>,
    #[serde(rename = "concern")]
    pub fault_kind: FaultKind,
}

/// The limits below which a node's link counts as slow.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpeedLimits {
    /// The value of `speed.fraction`.
    pub fraction: f32,
    pub min_gbps: Option<f32>,
    /// The limit is in microseconds.
    pub max_latency: Option<f32>,
}

impl From<&config::Speed> for SpeedLimits {
    fn from(speed: &config::Speed) -> Self {
        let max_latency = speed.max_latency.map(|latency| latency.as_secs_f32() * 1e6);
        Self { fraction: speed.fraction, min_gbps: speed.min_bandwidth, max_latency }
    }
}

impl Default for SpeedLimits {
    fn default() -> Self {
        Self::from(&config::Speed::default())
    }
}
