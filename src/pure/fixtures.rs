//! Made-up clusters for the tests of the decision code.

use std::net::Ipv4Addr;

use super::blame::assess;
use super::evidence::Evidence;
use super::finding::Finding;
use super::node::Node;
use super::node::gpu::{GpuAccess, GpuNicPair, GpuPath, NoGpuReason, NodeGpus};
use super::node::place::{MemoryKind, PathChoice, PortMemory, PortRef};
use super::node::port::{LinkState, Network, Port, PortId};
use super::node::usage::Usage;
use super::plan::rails::Rail;
use super::plan::{next_measurement, next_proof};
use super::report::Report;
use super::round::{Attestation, Fault, Link, LinkTest, PerfSample, TestError, TestOutcome};
use super::topology::{Distance, Role, Vendor};

pub const PASS: TestOutcome = at(100.0);
pub const SILENCE: TestOutcome = Err(TestError::Failed(Fault::NoAnswer));
pub const UP: Attestation = Attestation {
    port_active: true,
    steady: true,
    listening: true,
    verified: Some(true),
    error_counters: None,
    port_bytes: None,
};
pub const BOTH_PATHS: GpuAccess = GpuAccess::Ready { path: GpuPath::Dmabuf, both: true };

pub const fn at(gbps: f32) -> TestOutcome {
    Ok(PerfSample { gbps, latency: Some(2.0), load: None })
}

pub fn subnet(number: u8) -> Option<Network> {
    Some(Network::Ip { base: Ipv4Addr::new(10, 0, number, 0).into(), bits: 24 })
}

/// Like nodes `n1`, `n2`, ..., with a subnet for each rail, no history and no GPUs.
pub fn cluster(nodes: usize, rails: u8) -> Vec<Node> {
    let port = |rail| Port {
        state: LinkState::Active,
        network: subnet(rail),
        ..Port::new(PortId { device: format!("rxe{rail}"), number: 1 }, Some(format!("0000:{rail:02x}:00.0")))
    };
    let node = |number| Node {
        name: format!("n{number}"),
        ports: (0..rails).map(port).collect(),
        gpus: NodeGpus { no_gpu_reason: Some(NoGpuReason::NoneAllocated), ..NodeGpus::default() },
        ..Node::default()
    };
    (1..=nodes).map(node).collect()
}

pub fn each_port(mut nodes: Vec<Node>, change: impl FnMut(&mut Port)) -> Vec<Node> {
    nodes.iter_mut().flat_map(|node| &mut node.ports).for_each(change);
    nodes
}

pub fn with_history(nodes: Vec<Node>) -> Vec<Node> {
    each_port(nodes, |port| port.expected = true)
}

/// Puts every port in one subnet.
pub fn flatten(nodes: Vec<Node>) -> Vec<Node> {
    each_port(nodes, |port| port.network = subnet(0))
}

pub fn lane(port: usize, gpu: usize) -> GpuNicPair {
    let gpu = format!("0000:{:02x}:00.0", 0x80 + gpu);
    GpuNicPair {
        port,
        gpu,
        vendor: Vendor::Nvidia,
        model: 1,
        distance: Distance::Switch,
        capacity: None,
        expected: false,
    }
}

/// Gives each port a GPU of its own.
pub fn with_gpus(mut nodes: Vec<Node>) -> Vec<Node> {
    for node in &mut nodes {
        let lanes = (0..node.ports.len()).map(|port| lane(port, port)).collect();
        node.gpus = NodeGpus {
            pairs: lanes,
            granted: Some(node.ports.len()),
            installed: node.ports.len(),
            ..NodeGpus::default()
        };
    }
    nodes
}

pub fn gpu(node: usize, port: usize) -> PortMemory {
    PortMemory::at(node, (port, MemoryKind::Gpu { pair: port, choice: PathChoice::Preferred }))
}

pub fn unplug(port: &mut Port) {
    port.state = LinkState::Down;
    port.network = None;
}

/// As [`unplug`], where nothing on the node shows that the port is a rail.
pub fn uncable(port: &mut Port) {
    unplug(port);
    (port.role, port.usage) = (Role::Unused, Usage::Idle);
}

/// A fabric in which the given ports, as (node, port), show `fault` with everyone.
pub fn faulty(ports: &[(usize, usize)], fault: Fault) -> impl Fn(Link) -> TestOutcome {
    move |link| {
        let touched = [link.from, link.to].iter().any(|seat| ports.contains(&(seat.node, seat.port)));
        if touched { Err(TestError::Failed(fault)) } else { PASS }
    }
}

pub fn dead(ports: &[(usize, usize)]) -> impl Fn(Link) -> TestOutcome {
    faulty(ports, Fault::NoAnswer)
}

/// A fabric on which the kind of memory makes no difference.
pub fn hosts(mut fabric: impl FnMut(Link) -> TestOutcome) -> impl FnMut(LinkTest) -> TestOutcome {
    move |trial| fabric(trial.link.port_refs())
}

/// A healthy fabric, on which the GPUs of the given ports show `fault` by either path.
pub fn faulty_gpus(ports: &[(usize, usize)], fault: Fault) -> impl Fn(LinkTest) -> TestOutcome {
    move |trial| {
        let broken = |at: &PortMemory| !at.is_host() && ports.contains(&(at.port_ref.node, at.port_ref.port));
        if [trial.link.from, trial.link.to].iter().any(broken) { Err(TestError::Failed(fault)) } else { PASS }
    }
}

pub fn dead_gpus(ports: &[(usize, usize)]) -> impl Fn(LinkTest) -> TestOutcome {
    faulty_gpus(ports, Fault::Rejected(4))
}

/// As the first all-gather leaves it, with both paths registered on every lane.
pub fn opened(nodes: Vec<Node>) -> Evidence {
    let mut evidence = Evidence::new(nodes);
    let seats: Vec<_> = (0..evidence.nodes.len()).flat_map(|node| evidence.ports_of(node)).collect();
    for first in seats.iter().flat_map(|seat| seat.gpu_memories(&evidence.nodes)) {
        let second = GpuAccess::Ready { path: GpuPath::Peermem, both: true };
        evidence.gpu.access.insert(first, BOTH_PATHS);
        evidence.gpu.access.insert(first.other_path(), second);
    }
    evidence
}

/// Runs the plan to its end.
pub fn run(mut evidence: Evidence, mut fabric: impl FnMut(LinkTest) -> TestOutcome) -> Evidence {
    while let Some(round) = next_proof(&evidence).or_else(|| next_measurement(&evidence)) {
        evidence.record(round.purpose, round.tests.into_iter().map(|it| (it.link, fabric(it))).collect());
    }
    evidence
}

pub fn examine_with(nodes: Vec<Node>, fabric: impl FnMut(LinkTest) -> TestOutcome) -> Evidence {
    run(opened(nodes), fabric)
}

pub fn examine(nodes: Vec<Node>, fabric: impl FnMut(Link) -> TestOutcome) -> Evidence {
    examine_with(nodes, hosts(fabric))
}

pub fn examine_fully(nodes: Vec<Node>, fabric: impl FnMut(LinkTest) -> TestOutcome) -> Evidence {
    let mut evidence = opened(nodes);
    evidence.full = true;
    run(evidence, fabric)
}

pub fn report_of(evidence: &Evidence) -> Report {
    Report::of(evidence, assess(evidence, 2).findings)
}

pub fn report(nodes: Vec<Node>, fabric: impl FnMut(Link) -> TestOutcome) -> Report {
    report_of(&examine(nodes, fabric))
}

/// Each finding as `node/rail Code Severity Owner`, with `!` if it may lead to a drain.
pub fn summary(evidence: &Evidence) -> Vec<String> {
    let judgement = assess(evidence, 2);
    let line = |finding: &Finding| {
        let drains = judgement.confirm_requests.iter().any(|referral| {
            referral.may_drain
                && Some(referral.rail.into()) == finding.rail
                && Some(evidence.name(referral.suspect.port_ref)) == finding.node.as_deref()
        });
        let Finding { code, severity, owner, .. } = finding;
        let rail = finding.rail.map_or("-".into(), |rail| rail.to_string());
        let node = finding.node.as_deref().unwrap_or("-");
        format!("{node}/{rail} {code:?} {severity:?} {owner:?}{}", if drains { "!" } else { "" })
    };
    judgement.findings.iter().map(line).collect()
}

pub fn each(nodes: &[usize], rest: &str) -> Vec<String> {
    nodes.iter().map(|node| format!("n{node}/{rest}")).collect()
}

/// Each rail as the port index that every node has on it.
pub fn shape(nodes: &[Node], rails: &[Rail]) -> Vec<String> {
    let cell = |rail: &Rail, node| {
        rail.iter().find(|seat: &&PortRef| seat.node == node).map_or("-".into(), |seat| seat.port.to_string())
    };
    rails.iter().map(|rail| (0..nodes.len()).map(|node| cell(rail, node)).collect()).collect()
}
