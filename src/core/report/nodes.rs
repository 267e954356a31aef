//! The report's results for each port and GPU.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::operations::Operations;
pub use super::status::Status;
use crate::check::evidence::{Evidence, SpeedSeries};
use crate::check::gpu_evidence::GpuPathStatus;
use crate::check::speed::{SpeedTable, busy_share};
use crate::model::cable::{Cable, PortIdentity};
use crate::model::error_counters::ErrorCounters;
use crate::model::fabric::{LinkState, PortId};
use crate::model::finding::{Finding, Severity};
use crate::model::gpu::{GpuAccess, GpuPath, NoGpuReason};
use crate::model::layout::Role;
use crate::model::link::Link;
use crate::model::location::UnitKind;
use crate::model::node::Node;
use crate::model::outcome::{PerfSample, TestOutcome};
use crate::model::port_ref::{PortMemory, PortRef};
use crate::model::transport::Transport;
use crate::wording::printable;

/// The results for one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeReport {
    /// The node's name in Slurm.
    pub name: String,
    /// The ports that the check set out to test.
    pub rails: Vec<RailReport>,
    /// The ports that were not tested, since the job does not use them.
    pub other_ports: Vec<OtherPort>,
    /// The node's IP addresses to which its neighbours could connect over TCP, of those that a job may start by.
    // Version 0.1.0 does not write this field.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Vec::is_empty")]
    pub reached_addresses: Vec<IpAddr>,
    /// The node's leaf switches in Slurm's topology, as a host list. It is absent if Slurm knows none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaf: Option<String>,
    /// The node's base block in Slurm's topology. It is absent if Slurm knows none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<String>,
}

/// A port that was not tested.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OtherPort {
    /// The name of the RDMA device.
    device: String,
    /// The number of the port on that device.
    port: u8,
    /// What the port is for.
    pub role: Role,
    /// Why the port was not tested, in words.
    // Version 0.1.0 does not write this field.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

/// The results for one port of one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RailReport {
    /// The number of the rail. Rails count from 0 in PCI order, and any other ports that the job selects follow.
    pub rail: usize,
    /// The name of the RDMA device, such as `mlx5_0`.
    pub device: String,
    /// The number of the port on that device.
    pub port: u8,
    /// What the port is for.
    pub role: Role,
    /// The library that drove the port: `verbs`, or `libfabric:` followed by the provider's name.
    #[serde(with = "crate::model::transport::by_name")]
    #[schemars(with = "String")]
    pub transport: Transport,
    /// The NIC's firmware version, or null if it is unknown.
    pub firmware: Option<String>,
    /// The result in host memory.
    pub host: Measurement,
    /// The result in GPU memory. If the port serves several GPUs, this is one that failed, or else one that
    /// passed.
    pub gpu: GpuReport,
    /// The results for the port's remaining GPUs.
    pub other_gpus: Vec<GpuReport>,
    /// The port's error counters, or null if none of them grew during the test.
    #[serde(rename = "strain")]
    pub error_counters: Option<ErrorCounters>,
    /// The port's interface and addresses. It is absent if they are unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<PortIdentity>,
    /// The cable that was last seen in the port. It is absent if the node has recorded none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cable: Option<Cable>,
}

/// The result of testing one port in one kind of memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Measurement {
    /// Whether the test passed.
    pub status: Status,
    /// The bandwidth in Gb/s, or null if it was not measured.
    pub gbps: Option<f32>,
    /// Whether the other rails were busy while this one was measured. A healthy rail may then read well below
    /// its speed. It is null if nothing was measured.
    pub concurrent: Option<bool>,
    /// The share of the measurement that other work may have taken: the sender's wait for a CPU, or 1 if a port
    /// carried other traffic. It is null unless the rail was measured alone.
    #[serde(default)]
    #[schemars(skip_serializing_if = "Option::is_none")]
    pub busy_share: Option<f32>,
    /// Half the round trip of a one-byte write, in microseconds, or null if it was not measured.
    pub latency_us: Option<f32>,
    /// Why the test was skipped, in words, or null if it was not.
    pub reason: Option<String>,
    /// The operations besides write and read, which do not affect `status`. It is absent if no link was set up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operations: Option<Box<Operations>>,
}

/// The result of testing one port in the memory of one GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuReport {
    #[serde(flatten)]
    pub result: Measurement,
    /// The GPU's PCI address, or null if no GPU goes with the port.
    pub pci: Option<String>,
    /// The GPU's firmware version, or null if it is unknown.
    pub firmware: Option<String>,
    /// The way of registering GPU memory that this result is about, or null if there is none.
    pub path: Option<GpuPath>,
    /// The status of each way of registering GPU memory. One that registered but carried no data is `skipped`.
    pub paths: BTreeMap<GpuPath, Status>,
}

impl NodeReport {
    fn without_rails(node: &Node) -> Self {
        Self {
            name: printable(&node.name),
            rails: Vec::new(),
            other_ports: node.untested_ports.iter().map(|(id, role)| OtherPort::new(id, *role)).collect(),
            reached_addresses: Vec::new(),
            leaf: node.location.names_of(UnitKind::Switch),
            block: node.location.names_of(UnitKind::Block),
        }
    }

    /// How many rails the job's device lists have left out.
    pub fn unselected_rails(&self) -> usize {
        self.other_ports.iter().filter(|port| port.role == Role::Rail).count()
    }

    /// The ports that passed in host memory.
    pub fn passed_ports(&self) -> impl Iterator<Item = &RailReport> + Clone {
        self.rails.iter().filter(|rail| rail.passes())
    }
}

impl OtherPort {
    fn new(id: &PortId, role: Role) -> Self {
        let reason = match role {
            Role::Rail => "the job does not select it",
            Role::Storage | Role::Management => "it is not a rail, and the job does not select it",
            Role::Unused | Role::NvlinkManagement => "it carries no job's data",
        };
        Self { device: printable(&id.device), port: id.number, role, reason: Some(reason.into()) }
    }

    pub fn id(&self) -> PortId {
        PortId { device: self.device.clone(), number: self.port }
    }
}

impl RailReport {
    pub fn id(&self) -> PortId {
        PortId { device: self.device.clone(), number: self.port }
    }

    /// Whether the port passed in host memory.
    pub fn passes(&self) -> bool {
        self.host.status == Status::Pass
    }
}

impl Measurement {
    /// Returns `None` for a figure that was taken while other rails were busy.
    pub fn gbps_alone(&self) -> Option<f32> {
        self.gbps.filter(|_| self.concurrent == Some(false))
    }

    fn skipped(reason: &str) -> Self {
        Self { reason: Some(printable(reason)), ..Self::default() }
    }
}

pub(super) fn node_reports(evidence: &Evidence, findings: &[Finding]) -> Vec<NodeReport> {
    let builder = RailReportBuilder::new(evidence, findings);
    let mut nodes: Vec<_> = evidence.nodes.iter().map(NodeReport::without_rails).collect();
    for (rail, ports) in evidence.rails.iter().enumerate() {
        for &port in ports {
            nodes[port.node].rails.push(builder.rail_report(rail, port));
        }
    }
    nodes
}

#[derive(PartialEq, Eq, Hash)]
struct FindingKey<'a> {
    node: &'a str,
    rail_number: usize,
    gpu: Option<&'a str>,
}

/// The speed of one link that passed.
#[derive(Clone, Copy)]
struct Sample {
    link: Link<PortMemory>,
    speed: PerfSample,
    is_concurrent: bool,
}

impl Sample {
    fn concurrent(link: Link<PortMemory>, outcome: &TestOutcome) -> Option<Self> {
        Some(Self { link, speed: *outcome.as_ref().ok()?, is_concurrent: true })
    }
}

struct RailReportBuilder<'a> {
    evidence: &'a Evidence,
    most_serious: HashMap<FindingKey<'a>, &'a Finding>,
    /// The figures that were taken with one rail running at a time.
    speed_tables: BTreeMap<SpeedSeries, SpeedTable<'a>>,
}

impl<'a> RailReportBuilder<'a> {
    fn new(evidence: &'a Evidence, findings: &'a [Finding]) -> Self {
        let mut most_serious = HashMap::new();
        for finding in findings {
            let (Some(node), Some(rail_number)) = (&finding.node, finding.rail) else { continue };
            let key = FindingKey { node, rail_number, gpu: finding.gpu.as_deref() };
            let kept = most_serious.entry(key).or_insert(finding);
            if finding.severity >= kept.severity {
                *kept = finding;
            }
        }
        let all_series = evidence.speed_results.keys();
        let speed_tables = all_series.map(|&series| (series, SpeedTable::alone(evidence, series))).collect();
        Self { evidence, most_serious, speed_tables }
    }

    fn finding(&self, rail: usize, memory: PortMemory) -> Option<&'a Finding> {
        let key = FindingKey {
            node: self.evidence.node_name(memory.port_ref),
            rail_number: self.evidence.rail_number(rail),
            gpu: memory.pair(&self.evidence.nodes).map(|pair| pair.gpu.as_str()),
        };
        self.most_serious.get(&key).copied()
    }

    fn rail_report(&self, rail: usize, port_ref: PortRef) -> RailReport {
        let evidence = self.evidence;
        let port = evidence.port(port_ref);
        let mut gpus: Vec<_> =
            port_ref.gpu_memories(&evidence.nodes).map(|memory| self.gpu_report(rail, memory)).collect();
        gpus.sort_by_key(|gpu| gpu.result.status);
        let gpu = if gpus.is_empty() {
            let reason = evidence.nodes[port_ref.node].gpus.no_gpu_reason;
            let reason = reason.map_or("no GPU goes with this port", NoGpuReason::describe);
            GpuReport { result: Measurement::skipped(reason), ..GpuReport::default() }
        } else {
            gpus.remove(0)
        };
        RailReport {
            rail: evidence.rail_number(rail),
            device: printable(&port.id.device),
            port: port.id.number,
            role: port.role,
            transport: port.transport.clone(),
            firmware: None,
            host: self.host_result(rail, port_ref),
            gpu,
            other_gpus: gpus,
            error_counters: evidence.error_counters(port_ref).if_any_error(),
            identity: None,
            cable: None,
        }
    }

    fn host_result(&self, rail: usize, port: PortRef) -> Measurement {
        let evidence = self.evidence;
        let finding = self.finding(rail, port.host());
        let samples = evidence
            .tests(port)
            .filter_map(|test| Sample::concurrent(test.link.in_host_memory(), &test.outcome));
        let measured = self.best_measurement(rail, port.host(), samples);
        if is_failure(finding) {
            Measurement { status: Status::Fail, ..measured }
        } else if evidence.is_proven(port) {
            measured
        } else if evidence.port(port).state == LinkState::Active {
            skipped_for(finding, "no partner on this rail")
        } else {
            skipped_for(finding, "no link, and not known to be a rail")
        }
    }

    /// A figure that was taken alone beats a concurrent one. After that, one in which `memory` was the sender
    /// beats a partner's, and then the faster wins.
    fn best_measurement(
        &self,
        rail: usize,
        memory: PortMemory,
        concurrent: impl Iterator<Item = Sample>,
    ) -> Measurement {
        let rank = |sample: &Sample| (!sample.is_concurrent, sample.link.from == memory);
        let samples = self.samples_taken_alone(rail, memory).chain(concurrent);
        let best = samples.max_by(|a, b| rank(a).cmp(&rank(b)).then(a.speed.gbps.total_cmp(&b.speed.gbps)));
        Measurement {
            status: Status::Pass,
            gbps: best.map(|sample| sample.speed.gbps),
            concurrent: best.map(|sample| sample.is_concurrent),
            busy_share: best.filter(|sample| !sample.is_concurrent).map(|sample| busy_share(sample.speed)),
            latency_us: best.and_then(|sample| sample.speed.latency),
            reason: None,
            operations: Operations::of(self.evidence, memory),
        }
    }

    fn samples_taken_alone(&self, rail: usize, memory: PortMemory) -> impl Iterator<Item = Sample> {
        let of_rail = SpeedSeries { rail, gpu: None }..SpeedSeries { rail: rail + 1, gpu: None };
        let tables = self.speed_tables.range(of_rail);
        tables.filter(move |(series, _)| series.gpu.is_none() == memory.is_host()).flat_map(
            move |(_, table)| {
                table.links_of(memory).map(|link| Sample {
                    link,
                    speed: table.best_sample(link),
                    is_concurrent: false,
                })
            },
        )
    }

    /// `preferred` is the GPU's memory as the job would register it.
    fn gpu_report(&self, rail: usize, preferred: PortMemory) -> GpuReport {
        let gpu_evidence = &self.evidence.gpu;
        let finding = self.finding(rail, preferred);
        let host_passed = self.evidence.is_proven(preferred.port_ref);
        let working = gpu_evidence.working(preferred).filter(|_| host_passed);
        let paths = if host_passed { self.path_statuses(preferred) } else { BTreeMap::new() };
        let measured = working.map(|memory| {
            let samples =
                gpu_evidence.tests(memory).filter_map(|test| Sample::concurrent(test.link, &test.outcome));
            self.best_measurement(rail, memory, samples)
        });
        let every_path_fails = !paths.is_empty() && paths.values().all(|&status| status == Status::Fail);
        let result = if every_path_fails || is_failure(finding) {
            Measurement { status: Status::Fail, ..measured.unwrap_or_default() }
        } else if let Some(measured) = measured {
            measured
        } else if let Some(GpuAccess::NotAllocated { .. }) = gpu_evidence.access.get(&preferred) {
            Measurement::skipped("the job does not hold this GPU")
        } else {
            skipped_for(finding, "host memory has not passed on this port")
        };
        let pci = preferred.pair(&self.evidence.nodes).map(|pair| printable(&pair.gpu));
        let path =
            gpu_evidence.path(working.unwrap_or(preferred)).filter(|_| result.status != Status::Skipped);
        GpuReport { result, pci, firmware: None, path, paths }
    }

    fn path_statuses(&self, preferred: PortMemory) -> BTreeMap<GpuPath, Status> {
        let port = self.evidence.port(preferred.port_ref);
        // The preference given here only orders the paths, and the map orders them anew.
        let mut paths = port.gpu_paths(GpuPath::Peermem);
        if port.data_direct {
            // Such a port has three paths, and a worker sends by two at most.
            let used = [preferred, preferred.other_path()].map(|memory| self.evidence.gpu.path(memory));
            let is_refused = |path| path == GpuPath::DataDirect && used[0].is_some_and(|first| first != path);
            let status =
                |path| if is_refused(path) { Some(Status::Fail) } else { self.path_status(preferred, path) };
            paths.retain(|&path| path == GpuPath::DataDirect || used.contains(&Some(path)));
            return paths.into_iter().filter_map(|path| Some((path, status(path)?))).collect();
        }
        paths.into_iter().filter_map(|path| Some((path, self.path_status(preferred, path)?))).collect()
    }

    /// Returns `None` if the worker did not get as far as registering the memory.
    fn path_status(&self, preferred: PortMemory, wanted: GpuPath) -> Option<Status> {
        let memory = match self.evidence.gpu.access.get(&preferred)? {
            GpuAccess::Ready { path, .. } if *path == wanted => preferred,
            GpuAccess::Ready { both: true, .. } => preferred.other_path(),
            GpuAccess::Ready { .. } | GpuAccess::RegistrationFailed(_) => {
                return Some(Status::Fail);
            }
            _ => return None,
        };
        Some(match self.evidence.gpu.status(memory) {
            GpuPathStatus::Works => Status::Pass,
            GpuPathStatus::Broken(_) => Status::Fail,
            GpuPathStatus::Undecided => Status::Skipped,
        })
    }
}

fn is_failure(finding: Option<&Finding>) -> bool {
    finding.is_some_and(|finding| finding.severity == Severity::Fail)
}

fn skipped_for(finding: Option<&Finding>, default_reason: &str) -> Measurement {
    Measurement::skipped(finding.map_or(default_reason, |finding| &finding.message))
}
