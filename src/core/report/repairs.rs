//! What the findings give a technician to do: cables to replace, switches to check, and cables to move.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::leaves::Place;
use super::overview::{Cell, NodeView, Overview, Source};
use super::step_report::Report;
use crate::model::finding::{Code, Finding, NodeOutcome, Owner, Severity};
use crate::wording::natural_order;

/// No port is in more than one of these lists.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Repairs {
    #[serde(rename = "cables_to_replace")]
    pub replace: Vec<SuspectLink>,
    #[serde(rename = "cables_to_move")]
    pub miscabled: Vec<SuspectLink>,
    #[serde(rename = "switches_to_check")]
    pub switches: Vec<SuspectSwitch>,
}

/// A port, and what its node has recorded of its cable.
#[derive(Debug, PartialEq, Serialize)]
pub struct SuspectLink {
    pub node: String,
    pub rail: usize,
    pub device: Option<String>,
    pub port: Option<u8>,
    pub switch: Option<String>,
    pub switch_id: Option<String>,
    pub switch_port: Option<String>,
    pub serial: Option<String>,
    /// The findings that point at it.
    pub codes: BTreeSet<Code>,
}

/// What the failed ports of several nodes have in common.
#[derive(Debug, PartialEq, Serialize)]
pub struct SuspectSwitch {
    /// The recorded switch, or else the leaf switch or block in Slurm's topology.
    pub switch: Option<String>,
    pub switch_id: Option<String>,
    pub ports: Vec<SuspectLink>,
}

/// A port with the findings that are about its link.
struct Symptoms<'a> {
    node: &'a NodeView<'a>,
    rail: usize,
    cell: &'a Cell<'a>,
    findings: Vec<&'a Finding>,
}

/// The ports that one switch could fail. Slurm does not say which rails share a switch.
type Neighbourhood<'a> = (Place<'a>, Option<usize>);

impl Repairs {
    /// The reports must be of one cluster.
    pub fn of_reports(reports: &[Report]) -> Self {
        Self::of(&Overview::of(reports.iter().map(|report| Source { file: "", report }).collect()))
    }

    pub(super) fn of(overview: &Overview<'_>) -> Self {
        let mut repairs = Self::default();
        let mut working = Working::default();
        let mut failed: BTreeMap<Neighbourhood<'_>, Vec<Symptoms<'_>>> = BTreeMap::new();
        for node in &overview.nodes {
            for (rail, cell) in node.rails() {
                let findings =
                    cell.findings.iter().copied().filter(|finding| is_about_the_link(finding, cell));
                let symptoms = Symptoms { node, rail, cell, findings: findings.collect() };
                if cell.port.is_some_and(|port| port.passes()) {
                    working.rails.insert(rail);
                    working.neighbourhoods.insert(symptoms.neighbourhood());
                }
                if symptoms.findings.iter().any(|finding| is_miscabling(finding.code)) {
                    repairs.miscabled.push(symptoms.link());
                } else if symptoms.findings.iter().any(|finding| finding.severity == Severity::Fail) {
                    failed.entry(symptoms.neighbourhood()).or_default().push(symptoms);
                } else if !symptoms.findings.is_empty() {
                    repairs.replace.push(symptoms.link());
                }
            }
        }
        for (neighbourhood, ports) in failed {
            if working.points_at_switch(neighbourhood, &ports) {
                repairs.switches.push(SuspectSwitch::of(neighbourhood.0, &ports));
            } else {
                let at_fault = ports.iter().filter(|port| working.points_at_cable(port));
                repairs.replace.extend(at_fault.map(Symptoms::link));
            }
        }
        sort(&mut repairs.replace);
        sort(&mut repairs.miscabled);
        repairs
    }
}

fn sort(links: &mut [SuspectLink]) {
    links.sort_by(|a, b| (natural_order(&a.node), a.rail).cmp(&(natural_order(&b.node), b.rail)));
}

fn is_miscabling(code: Code) -> bool {
    code == Code::RailCrossed
}

/// Wrong bytes are not, since a cable cannot get them past the link's checksums. Nor is slowness by itself, which has
/// many causes.
fn is_about_the_link(finding: &Finding, cell: &Cell<'_>) -> bool {
    let is_failure = finding.severity == Severity::Fail;
    let is_ruled_out = finding.gpu.is_some()
        || matches!(finding.owner, Owner::Job | Owner::Site)
        || finding.node_outcome == Some(NodeOutcome::NotReproduced);
    let counts = match finding.code {
        Code::PortDown => is_failure,
        // Between two nodes, either end may be at fault. A `why` that is the link's has a finding of its own.
        Code::RailUnreachable => finding.owner != Owner::Unknown && finding.why.is_none(),
        Code::PortFlapping => {
            // A sound link drops once now and then.
            let drops = cell.port.and_then(|port| port.error_counters).map(|counters| counters.link_drops);
            let is_drained =
                matches!(finding.node_outcome, Some(NodeOutcome::Drained | NodeOutcome::AlreadyDrained));
            is_failure || is_drained || (finding.owner == Owner::Node && drops != Some(1))
        }
        Code::PortErrors | Code::LinkRateLow => finding.owner == Owner::Node,
        code => is_miscabling(code),
    };
    counts && !is_ruled_out
}

/// Where some port has passed.
#[derive(Default)]
struct Working<'a> {
    rails: BTreeSet<usize>,
    neighbourhoods: BTreeSet<Neighbourhood<'a>>,
}

impl<'a> Working<'a> {
    fn points_at_switch(&self, neighbourhood: Neighbourhood<'a>, failed: &[Symptoms<'_>]) -> bool {
        let are_several = failed.iter().any(|port| port.node.name != failed[0].node.name);
        let is_the_fabrics = failed.iter().any(|port| port.has_owner(Owner::Fabric));
        are_several
            && match neighbourhood.0 {
                Place::Recorded(_) => true,
                Place::SlurmLeaf(_) => !self.neighbourhoods.contains(&neighbourhood),
                // These may span several switches, so a port that works clears none of them.
                Place::SlurmBlock(_) | Place::Unknown => is_the_fabrics,
            }
    }

    /// A check that finds many faults blames no node, though each may be a cable's. A port that works nearby shows that.
    fn points_at_cable(&self, port: &Symptoms<'a>) -> bool {
        let is_only_silent = port.findings.iter().all(|finding| finding.code == Code::RailUnreachable);
        port.has_owner(Owner::Node)
            || self.neighbourhoods.contains(&port.neighbourhood())
            // Unlike silence, a link that is down is not an uplink's doing.
            || (!is_only_silent && self.rails.contains(&port.rail))
    }
}

impl<'a> Symptoms<'a> {
    fn neighbourhood(&self) -> Neighbourhood<'a> {
        let place = Place::of(self.node, self.cell.cable);
        (place, Some(self.rail).filter(|_| !matches!(place, Place::Recorded(_))))
    }

    fn has_owner(&self, owner: Owner) -> bool {
        self.findings.iter().any(|finding| finding.owner == owner)
    }

    fn link(&self) -> SuspectLink {
        let of_finding = || self.findings.iter().find_map(|finding| finding.port_id());
        let id = self.cell.port.map(|port| port.id()).or_else(of_finding);
        let cable = self.cell.cable.cloned().unwrap_or_default();
        SuspectLink {
            node: self.node.name.into(),
            rail: self.rail,
            port: id.as_ref().map(|id| id.number),
            device: id.map(|id| id.device),
            switch: cable.switch,
            switch_id: cable.switch_id,
            switch_port: cable.switch_port,
            serial: cable.serial,
            codes: self.findings.iter().map(|finding| finding.code).collect(),
        }
    }
}

impl SuspectSwitch {
    fn of(place: Place<'_>, failed: &[Symptoms<'_>]) -> Self {
        let mut ports: Vec<_> = failed.iter().map(Symptoms::link).collect();
        sort(&mut ports);
        let (switch, switch_id) = match place {
            Place::Recorded(_) => (ports[0].switch.clone(), ports[0].switch_id.clone()),
            Place::SlurmLeaf(name) | Place::SlurmBlock(name) => (Some(name.into()), None),
            Place::Unknown => (None, None),
        };
        Self { switch, switch_id, ports }
    }
}
