//! The report's results for each port and GPU.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::check::evidence::{Evidence, SpeedSeries};
use crate::check::gpu_evidence::GpuPathStatus;
use crate::check::speed::SpeedTable;
use crate::model::error_counters::ErrorCounters;
use crate::model::fabric::{LinkState, PortId};
use crate::model::finding::{Finding, Severity};
use crate::model::gpu::{GpuAccess, GpuPath, NoGpuReason};
use crate::model::layout::Role;
use crate::model::link::Link;
use crate::model::node::Node;
use crate::model::outcome::PerfSample;
use crate::model::port_ref::{PortMemory, PortRef};
use crate::model::transport::Transport;
use crate::wording::printable;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub name: String,
    pub rails: Vec<RailReport>,
    /// Ports that were not tested, since the job does not use them.
    pub other_ports: Vec<OtherPort>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OtherPort {
    device: String,
    port: u8,
    pub role: Role,
    #[serde(default)]
    reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RailReport {
    pub rail: usize,
    pub device: String,
    pub port: u8,
    pub role: Role,
    /// `verbs`, or `libfabric:` and the provider.
    pub transport: Transport,
    pub firmware: Option<String>,
    pub host: Measurement,
    /// Where the port serves several GPUs: one that failed, or else one that passed.
    pub gpu: GpuReport,
    pub other_gpus: Vec<GpuReport>,
    pub strain: Option<ErrorCounters>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub status: Status,
    pub gbps: Option<f32>,
    /// Whether other rails were running when the figures were taken.
    pub concurrent: Option<bool>,
    pub latency_us: Option<f32>,
    /// Why it was skipped.
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuReport {
    #[serde(flatten)]
    pub result: Measurement,
    pub pci: Option<String>,
    pub firmware: Option<String>,
    /// The one that the result is about.
    pub path: Option<GpuPath>,
    /// One that registers is skipped unless it has carried a transfer.
    pub paths: BTreeMap<GpuPath, Status>,
}

/// In the order of what a reader needs to see first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Fail,
    Pass,
    #[default]
    Skipped,
}

impl OtherPort {
    pub fn id(&self) -> PortId {
        PortId { device: self.device.clone(), number: self.port }
    }
}

impl NodeReport {
    /// How many rails the job's lists of devices have left out.
    pub fn unselected(&self) -> usize {
        self.other_ports.iter().filter(|port| port.role == Role::Rail).count()
    }

    pub fn passed(&self) -> impl Iterator<Item = &RailReport> + Clone {
        self.rails.iter().filter(|rail| rail.passes())
    }
}

impl RailReport {
    pub fn id(&self) -> PortId {
        PortId { device: self.device.clone(), number: self.port }
    }

    /// In host memory.
    pub fn passes(&self) -> bool {
        self.host.status == Status::Pass
    }
}

impl Measurement {
    /// `None` for a figure that was taken while other rails ran.
    pub fn gbps_alone(&self) -> Option<f32> {
        self.gbps.filter(|_| self.concurrent == Some(false))
    }

    fn skipped(reason: &str) -> Self {
        Self { reason: Some(printable(reason)), ..Self::default() }
    }
}

struct Reporter<'a> {
    evidence: &'a Evidence,
    /// The gravest about each node, rail and GPU.
    findings: HashMap<(&'a str, usize, Option<&'a str>), &'a Finding>,
    alone: BTreeMap<SpeedSeries, SpeedTable<'a>>,
}

pub fn of(evidence: &Evidence, findings: &[Finding]) -> Vec<NodeReport> {
    let mut findings: Vec<_> = findings.iter().collect();
    findings.sort_by_key(|finding| finding.severity);
    let findings =
        findings.into_iter().filter_map(|it| Some(((it.node.as_deref()?, it.rail?, it.gpu.as_deref()), it)));
    let alone =
        evidence.speed_results.keys().map(|&series| (series, SpeedTable::alone(evidence, series))).collect();
    let reporter = Reporter { evidence, findings: findings.collect(), alone };

    let mut nodes: Vec<_> = evidence.nodes.iter().map(without_rails).collect();
    for (rail, seats) in evidence.rails.iter().enumerate() {
        seats.iter().for_each(|&seat| nodes[seat.node].rails.push(reporter.rail(rail, seat)));
    }
    nodes
}

fn without_rails(node: &Node) -> NodeReport {
    let other_ports = node.untested_ports.iter();
    let other_ports = other_ports.map(|(id, role)| OtherPort {
        device: printable(&id.device),
        port: id.number,
        role: *role,
        reason: Some(match role {
            Role::Rail => "the job does not select it".into(),
            Role::Storage | Role::Management => "it is no rail, and the job does not select it".into(),
            Role::Unused | Role::NvlinkManagement => "it carries no job's data".into(),
        }),
    });
    NodeReport { name: printable(&node.name), rails: Vec::new(), other_ports: other_ports.collect() }
}

impl Reporter<'_> {
    fn finding(&self, rail: usize, place: PortMemory) -> Option<&Finding> {
        let gpu = place.pair(&self.evidence.nodes).map(|lane| lane.gpu.as_str());
        self.findings
            .get(&(self.evidence.name(place.port_ref), self.evidence.rail_number(rail), gpu))
            .copied()
    }

    fn rail(&self, rail: usize, seat: PortRef) -> RailReport {
        let (evidence, port) = (self.evidence, self.evidence.port(seat));
        let mut gpus: Vec<_> =
            seat.gpu_memories(&evidence.nodes).map(|place| self.gpu(rail, place)).collect();
        gpus.sort_by_key(|gpu| gpu.result.status);
        let gpu = if gpus.is_empty() {
            let reason = evidence.nodes[seat.node]
                .gpus
                .no_gpu_reason
                .map_or("no GPU goes with this port", NoGpuReason::describe);
            GpuReport { result: Measurement::skipped(reason), ..GpuReport::default() }
        } else {
            gpus.remove(0)
        };
        let (device, host) = (printable(&port.id.device), self.host(rail, seat));
        RailReport {
            rail: evidence.rail_number(rail),
            device,
            port: port.id.number,
            role: port.role,
            transport: port.transport.clone(),
            firmware: None,
            host,
            gpu,
            other_gpus: gpus,
            strain: evidence.error_counters(seat).if_any(),
        }
    }

    fn host(&self, rail: usize, seat: PortRef) -> Measurement {
        let (evidence, finding) = (self.evidence, self.finding(rail, seat.host()));
        let passes = evidence
            .tests(seat)
            .filter_map(|it| Some((it.link.in_host_memory(), *it.outcome.as_ref().ok()?)));
        let measured = self.measured(rail, seat.host(), passes);
        if finding.is_some_and(|finding| finding.severity == Severity::Fail) {
            Measurement { status: Status::Fail, ..measured }
        } else if evidence.proven(seat) {
            measured
        } else if evidence.port(seat).state == LinkState::Active {
            Measurement::skipped(finding.map_or("no partner on this rail", |finding| &finding.message))
        } else {
            Measurement::skipped(finding.map_or("no link, and not known to be a rail", |it| &it.message))
        }
    }

    /// A figure taken alone is preferred, and then the place's own sending to what a partner measured.
    fn measured(
        &self,
        rail: usize,
        place: PortMemory,
        passes: impl Iterator<Item = (Link<PortMemory>, PerfSample)>,
    ) -> Measurement {
        let of_rail =
            self.alone.range(SpeedSeries { rail, gpu: None }..SpeedSeries { rail: rail + 1, gpu: None });
        let tables = of_rail.filter(|(series, _)| series.gpu.is_none() == place.is_host()).map(|it| it.1);
        let alone =
            tables.flat_map(|table| table.links_of(place).map(|link| (false, link, table.best_sample(link))));
        let all = alone.chain(passes.map(|(link, pace)| (true, link, pace)));
        let rank = |entry: &(bool, Link<PortMemory>, PerfSample)| (!entry.0, entry.1.from == place);
        let best = all.max_by(|a, b| rank(a).cmp(&rank(b)).then(a.2.gbps.total_cmp(&b.2.gbps)));
        Measurement {
            status: Status::Pass,
            gbps: best.map(|entry| entry.2.gbps),
            concurrent: best.map(|entry| entry.0),
            latency_us: best.and_then(|entry| entry.2.latency),
            reason: None,
        }
    }

    fn gpu(&self, rail: usize, first: PortMemory) -> GpuReport {
        let (evidence, finding) = (self.evidence, self.finding(rail, first));
        let gpu = &evidence.gpu;
        let working = gpu.working(first).filter(|_| evidence.proven(first.port_ref));
        let paths = if evidence.proven(first.port_ref) { self.paths(first) } else { BTreeMap::new() };
        let measured = working.map(|place| {
            self.measured(
                rail,
                place,
                gpu.tests(place).filter_map(|it| Some((it.link, *it.outcome.as_ref().ok()?))),
            )
        });
        let neither_works = !paths.is_empty() && paths.values().all(|&status| status == Status::Fail);
        let result = match (measured, gpu.access.get(&first)) {
            (measured, _) if neither_works || finding.is_some_and(|it| it.severity == Severity::Fail) => {
                Measurement { status: Status::Fail, ..measured.unwrap_or_default() }
            }
            (Some(measured), _) => measured,
            (_, Some(GpuAccess::NotAllocated { .. })) => {
                Measurement::skipped("the job does not hold this GPU")
            }
            _ => Measurement::skipped(
                finding.map_or("host memory has not passed on this port", |it| &it.message),
            ),
        };
        let pci = first.pair(&evidence.nodes).map(|lane| printable(&lane.gpu));
        let path = gpu.path(working.unwrap_or(first)).filter(|_| result.status != Status::Skipped);
        GpuReport { result, pci, firmware: None, path, paths }
    }

    fn paths(&self, first: PortMemory) -> BTreeMap<GpuPath, Status> {
        let gpu = &self.evidence.gpu;
        let status = |place| match gpu.status(place) {
            GpuPathStatus::Works => Status::Pass,
            GpuPathStatus::Broken(_) => Status::Fail,
            GpuPathStatus::Undecided => Status::Skipped,
        };
        let of_path = |wanted| match gpu.access.get(&first)? {
            GpuAccess::Ready { path, .. } if *path == wanted => Some((wanted, status(first))),
            GpuAccess::Ready { both: true, .. } => Some((wanted, status(first.other_path()))),
            GpuAccess::Ready { .. } | GpuAccess::Refused(_) | GpuAccess::Outdated(_) => {
                Some((wanted, Status::Fail))
            }
            _ => None,
        };
        self.evidence
            .port(first.port_ref)
            .transport
            .gpu_paths(GpuPath::Peermem)
            .iter()
            .copied()
            .filter_map(of_path)
            .collect()
    }
}
