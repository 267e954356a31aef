//! What a node brings to a check: its ports, its GPUs and its history.

pub mod annotation;
pub mod availability;
pub mod gpu;
pub mod history;
pub mod outfit;
pub mod place;
pub mod port;
pub mod usage;

use serde::{Deserialize, Serialize};

use self::annotation::Annotation;
use self::gpu::NodeGpus;
use self::port::{Port, PortId};
use super::speed::SpeedLimits;
use super::topology::Role;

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
