//! The results of a retest among wardens, and what can be concluded from them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fabric_check_contract::config::Drain;
use fabric_check_contract::fault_label::FaultLabel;
use serde::{Deserialize, Serialize};

use crate::model::drain::DrainBlocker;
use crate::model::error_counters::ErrorCounters;
use crate::model::gpu::GpuAccess;
use crate::model::link::Link;
use crate::model::node::Node;
use crate::model::outcome::{Fault, TestError, TestOutcome};
use crate::model::port_ref::{PortMemory, PortRef};

/// Everything that the rules may rely on. All of it comes from wardens, slurmctld or the site.
#[derive(Default)]
pub(super) struct Retest {
    /// The plan's members. Each lists the plan's ports in the plan's order, and then its other ports.
    pub nodes: Vec<Node>,
    pub gpu_access: HashMap<PortMemory, GpuAccess>,
    /// There is one entry for each member.
    pub disturbances: Vec<Option<Disturbance>>,
    /// The ports whose links have dropped since their wardens started.
    pub dropped: BTreeSet<PortRef>,
    /// The ports that received far more packets during the retest than it has sent them.
    pub flooded: BTreeSet<PortRef>,
    /// An InfiniBand subnet manager has both ends of each of these links on its fabric.
    pub path_records: BTreeSet<Link>,
    /// The ID of the switch that each port's node has recorded for it.
    pub switches: BTreeMap<PortRef, String>,
    pub outcomes: Vec<(Link<PortMemory>, TestOutcome)>,
    pub error_counters: BTreeMap<PortRef, ErrorCounters>,
    pub policy: Drain,
}

/// A way in which the job's user can make a healthy port fail.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Disturbance {
    PortHeld,
    NeighbourTableFull,
    OtherJob,
}

/// What the retest shows about one suspect.
#[derive(Debug, PartialEq)]
pub(super) enum Conclusion {
    NotReproduced,
    /// The retest neither confirms the fault nor rules it out, and the text says why.
    Unconfirmed(String),
    Confirmed {
        label: FaultLabel,
        evidence: String,
        blocker: Option<DrainBlocker>,
    },
}

impl Retest {
    #[cfg(test)]
    pub fn among(nodes: Vec<Node>) -> Self {
        Self { disturbances: vec![None; nodes.len()], nodes, ..Self::default() }
    }

    pub fn outcome(&self, link: Link<PortMemory>) -> TestOutcome {
        match self.outcomes.iter().find(|(tested, _)| *tested == link) {
            Some((_, outcome)) => outcome.clone(),
            None => Err(TestError::Untested("not tested".into())),
        }
    }

    /// Gives the blocker if a drop of the port's link, or a flood, explains these faults. Neither changes a byte.
    pub fn upset_at(&self, port: PortRef, faults: &[Fault]) -> Option<DrainBlocker> {
        if faults.iter().all(|&fault| fault == Fault::Corrupt) {
            None
        } else if self.dropped.contains(&port) {
            Some(DrainBlocker::LinkJustCameBack)
        } else {
            self.flooded.contains(&port).then_some(DrainBlocker::PortFlooded)
        }
    }

    /// Gives the blocker for the first of these ports' nodes on which the retest was disturbed.
    pub fn disturbance_at(&self, ports: impl IntoIterator<Item = PortRef>) -> Option<DrainBlocker> {
        Some(match ports.into_iter().find_map(|port| self.disturbances[port.node])? {
            Disturbance::PortHeld => DrainBlocker::PortHeldByUser,
            Disturbance::NeighbourTableFull => DrainBlocker::NeighbourTableFull,
            Disturbance::OtherJob => DrainBlocker::WitnessInOtherJob,
        })
    }
}
