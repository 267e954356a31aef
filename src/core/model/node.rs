//! What a node brings to a check: its ports, its GPUs and its history.

use fabric_check_contract::config;
use serde::{Deserialize, Serialize};

use super::fabric::PortId;
use super::finding::FaultKind;
use super::gpu::NodeGpus;
use super::layout::Role;
use super::port::Port;

/// What a node tells the others of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// Its leaf switch, where Slurm's topology shows one.
    pub leaf: Option<String>,
    pub ports: Vec<Port>,
    /// Ports that are not tested, since the job does not use them.
    pub untested_ports: Vec<(PortId, Role)>,
    /// The job's libraries have an active port to take, if only a management port.
    pub has_fallback_port: bool,
    /// How many ports have no link and are not taken for rails.
    pub ports_without_link: usize,
    pub gpus: NodeGpus,
    pub speed_limits: SpeedLimits,
    /// `rails.at_least`.
    pub min_rails: usize,
    pub annotation: Option<Annotation>,
    /// Its warden may neither drain nor annotate it.
    pub reports_only: bool,
    pub drains_for_speed: bool,
}

impl Node {
    /// One that is down, or gone and remembered, counts, since it has a finding of its own.
    pub fn rail_ports(&self) -> usize {
        let roles = self.ports.iter().map(|port| port.role).chain(self.untested_ports.iter().map(|it| it.1));
        roles.filter(|&role| role == Role::Rail).count()
    }

    /// The job's lists leave a rail out.
    pub fn has_unselected_rail(&self) -> bool {
        self.untested_ports.iter().any(|entry| entry.1 == Role::Rail)
    }

    pub fn has_too_few_rails(&self) -> bool {
        self.rail_ports() < self.min_rails
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Annotation {
    /// `None` if it is about the number of ports.
    pub port: Option<PortId>,
    pub gpu: Option<String>,
    pub concern: FaultKind,
}

/// A node's thresholds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpeedLimits {
    pub fraction: f32,
    pub min_gbps: Option<f32>,
    /// In microseconds.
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
