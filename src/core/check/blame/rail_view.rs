//! What a rule is told about one rail.

use std::cell::OnceCell;

use super::port_finding::PortFinding;
use crate::check::evidence::Evidence;
use crate::check::plan::host;
use crate::model::finding::Finding;
use crate::model::port::Slot;
use crate::model::port_ref::PortRef;

/// A node's slots on the rails that span several nodes, in order. Nodes with the same hardware have the
/// same layout, whichever links they have lost.
pub type NicLayout<'a> = Vec<Slot<'a>>;

pub struct RailView<'a> {
    pub evidence: &'a Evidence,
    /// A position in `Evidence::rails`.
    pub index: usize,
    /// The rail's ports in node order, with at most one on each node.
    pub ports: &'a [PortRef],
    /// How many of the ports are active and could be opened.
    pub usable_count: usize,
    /// How many of the ports have passed with some partner.
    pub proven_count: usize,
    cache: &'a StepCache<'a>,
}

/// Facts about the whole step, which are worked out once for all of its rails.
pub struct StepCache<'a> {
    retries_are_done: bool,
    gpus_all_passed: bool,
    /// A step in which no port is down or absent never needs these.
    nic_layouts: OnceCell<Vec<NicLayout<'a>>>,
}

impl StepCache<'_> {
    pub fn of(evidence: &Evidence) -> Self {
        Self {
            retries_are_done: host::next_round(evidence).is_empty(),
            gpus_all_passed: !evidence.full
                && evidence.gpu.has_only_passes()
                && evidence.nodes.iter().all(|node| node.gpus.disabled_paths.is_empty()),
            nic_layouts: OnceCell::new(),
        }
    }
}

impl<'a> RailView<'a> {
    pub fn new(evidence: &'a Evidence, index: usize, cache: &'a StepCache<'a>) -> Self {
        let ports = &evidence.rails[index];
        let usable_count = ports.iter().filter(|&&port| evidence.port(port).is_usable()).count();
        let proven_count = ports.iter().filter(|&&port| evidence.is_proven(port)).count();
        Self { evidence, index, ports, usable_count, proven_count, cache }
    }

    /// Ties a finding to one of this rail's ports.
    pub fn finding_on(&self, port: PortRef, finding: Finding) -> PortFinding {
        PortFinding::new(self.index, port.host(), finding)
    }

    pub fn usable_ports(&self) -> impl Iterator<Item = PortRef> {
        self.ports.iter().copied().filter(|&port| self.evidence.port(port).is_usable())
    }

    pub fn proven_ports(&self) -> impl Iterator<Item = PortRef> {
        self.ports.iter().copied().filter(|&port| self.evidence.is_proven(port))
    }

    /// Whether every port of this rail is proven, and no test in host memory has failed on any rail.
    pub fn hosts_all_passed(&self) -> bool {
        self.proven_count == self.ports.len() && self.evidence.has_only_passes()
    }

    /// Whether every GPU of the step has passed by the one path that matters: the depth asks for no
    /// other, and no setting of the job rules a path out.
    pub fn gpus_all_passed(&self) -> bool {
        self.cache.gpus_all_passed
    }

    /// Whether the plan for host memory has run to its end, so that every failure has had its retry.
    pub fn retries_are_done(&self) -> bool {
        self.cache.retries_are_done
    }

    pub fn nic_layout(&self, node: usize) -> &'a NicLayout<'a> {
        &self.cache.nic_layouts.get_or_init(|| nic_layouts(self.evidence))[node]
    }
}

fn nic_layouts(evidence: &Evidence) -> Vec<NicLayout<'_>> {
    let mut layouts = vec![NicLayout::new(); evidence.nodes.len()];
    for &port in evidence.rails.iter().filter(|rail| rail.len() > 1).flatten() {
        layouts[port.node].push(evidence.port(port).slot());
    }
    layouts.iter_mut().for_each(|layout| layout.sort_unstable());
    layouts
}
