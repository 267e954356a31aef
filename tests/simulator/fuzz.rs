//! Sequences of every kind of request, whole and with their bytes mutated, sent to the shipped wardens of four nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use fabric_check_core::check::blame::assess;
use fabric_check_core::model::fabric::PortId;
use fabric_check_core::model::link::Link;
use fabric_check_core::warden::confirm::ConfirmPlan;
use fabric_check_core::warden::machine::Quota;
use fabric_check_core::warden::request::WardenRequest;
use fastrand::Rng;
use strum::VariantNames;

use crate::attacks::{UserStep, accusations};
use crate::cluster::{Cluster, Munge};
use crate::fixtures::{at, cluster, dead, dead_gpus, examine, examine_with, opened, with_gpus, with_history};
use crate::world::{PortFault, User, World, chosen_seeds, one_in, pick};

const NODES: usize = 4;
/// This node has a fault in some sequences. No other node may ever be drained.
const FAULTY_NODE: usize = 2;

/// One message to one warden.
#[derive(Arbitrary)]
struct Move {
    node: u8,
    request: Request,
    /// These choose whether the message is late, repeated or mutated, and how.
    variation: u64,
}

/// A [`WardenRequest`], with small numbers in place of its names.
#[derive(Arbitrary)]
enum Request {
    Gathered([u8; 3]),
    CheckPort { port: u8, rail: u8, may_drain: bool },
    HonestPlan(u8),
    ForgedPlan { victim: u8, rail: bool },
    TooFewRails { rail: u8, may_drain: bool },
    RecordRails([u8; 2]),
    TryGpus([(u8, u8); 2]),
    ClearComment,
    FirstUpkeepError,
    ReadBridges(u8),
    RenewBaseline,
    AnnotateInspection(u8),
    WatchLinks([u8; 2]),
}

/// The plans that honest probes make for dead ports, dead GPUs and a slow port.
fn honest_plans() -> Vec<ConfirmPlan> {
    let nodes = || with_gpus(with_history(cluster(NODES, 2)));
    let slow_sender = |link: Link| at(if link.from.node == 1 { 1.0 } else { 100.0 });
    let checks = [
        examine(nodes(), dead(&[(0, 0), (FAULTY_NODE, 1)])),
        examine_with(nodes(), dead_gpus(&[(1, 0), (FAULTY_NODE, 1)])),
        examine(nodes(), slow_sender),
    ];
    checks.iter().map(|evidence| ConfirmPlan::new(evidence, &assess(evidence, 2).confirm_requests)).collect()
}

/// Two of every three numbers name something that exists.
fn port(number: u8) -> PortId {
    PortId { device: ["rxe0", "rxe1", "../../etc"][usize::from(number % 3)].into(), number: 1 }
}

fn pci(number: u8) -> String {
    format!("0000:{:02x}:00.0", 0x80 + number % 3)
}

fn build(request: &Request, world: &World, honest: &[ConfirmPlan], rng: &mut Rng) -> WardenRequest {
    match *request {
        Request::Gathered(indices) => {
            WardenRequest::Gathered(indices.map(|index| Munge::credential((index % 8).into())).into())
        }
        Request::CheckPort { port: number, rail, may_drain } => {
            WardenRequest::CheckPort { port: port(number), rail, may_drain }
        }
        Request::HonestPlan(index) => {
            WardenRequest::Confirm(honest[usize::from(index) % honest.len()].clone())
        }
        Request::ForgedPlan { victim, rail } => {
            let victim =
                if rng.bool() { (FAULTY_NODE, 1) } else { (usize::from(victim) % NODES, rail.into()) };
            let requests = accusations(world, victim, rng);
            WardenRequest::Confirm(ConfirmPlan::new(&opened(world.nodes.clone()), &requests))
        }
        Request::TooFewRails { rail, may_drain } => WardenRequest::TooFewRails { rail, may_drain },
        Request::RecordRails(ports) => WardenRequest::RecordRails(ports.map(port).into()),
        Request::TryGpus(pairs) => {
            WardenRequest::TryGpus(pairs.map(|(number, gpu)| (port(number), pci(gpu))).into())
        }
        Request::WatchLinks(ports) => WardenRequest::WatchLinks(ports.map(port).into()),
        Request::ClearComment => WardenRequest::ClearComment,
        Request::FirstUpkeepError => WardenRequest::FirstUpkeepError,
        Request::ReadBridges(bridge) => WardenRequest::ReadBridges(vec![pci(bridge)]),
        Request::RenewBaseline => WardenRequest::RenewBaseline,
        Request::AnnotateInspection(rail) => WardenRequest::AnnotateInspection { rail },
    }
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let original = bytes.clone();
    for _ in 0..pick(rng, &[1, 1, 1, 2, 3, 8]) {
        let at = rng.usize(..=bytes.len());
        let end = (at + 1).min(bytes.len());
        let start = rng.usize(..original.len());
        let _ = match rng.u8(..8) {
            0..3 => bytes.splice(at..end, vec![rng.u8(..5)]),
            3 => bytes.splice(at..end, vec![rng.u8(..)]),
            // This is the largest number that a length or an index can be.
            4 => bytes.splice(at..end, [[0xff; 9].as_slice(), &[1]].concat()),
            5 => bytes.splice(at..rng.usize(at..=bytes.len()), Vec::new()),
            6 => bytes.splice(at..at, original[start..rng.usize(start..=original.len())].to_vec()),
            _ => bytes.splice(at.., original[start..].to_vec()),
        };
    }
}

fn world(seed: u64, rng: &mut Rng) -> World {
    let nodes = with_gpus(cluster(NODES, 2));
    let mut world = World::healthy(seed, if one_in(rng, 4) { nodes } else { with_history(nodes) });
    world.user = pick(rng, &[User::Honest, User::Honest, User::Tampers]);
    world.config.drain.slow = rng.bool();
    if !one_in(rng, 4) {
        use PortFault::*;
        world.port_faults.insert((FAULTY_NODE, 1), pick(rng, &[Dead, LinkDown, Gone, DeadGpu, Slow, Lossy]));
    }
    world
}

/// How often each thing happened, by name.
type Counts = BTreeMap<String, usize>;

fn count(counts: &mut Counts, what: impl ToString, times: usize) {
    *counts.entry(what.to_string()).or_default() += times;
}

fn play(step: &mut UserStep<'_>, node: usize, bytes: Vec<u8>, rng: &mut Rng, counts: &mut Counts) {
    let parsed = WardenRequest::parse(&bytes);
    // A plan mostly goes to all its members, whose messages are then carried. Otherwise its first is left waiting.
    if let Some(WardenRequest::Confirm(plan)) = &parsed
        && !one_in(rng, 8)
    {
        let all_gathers = step.confirm(plan).len();
        count(counts, "Confirm", all_gathers.min(1));
        count(counts, "Gathered", all_gathers);
    } else if let Some(request) = step.ask_in_bytes(node, bytes).and(parsed) {
        count(counts, <&str>::from(&request), 1);
    }
}

fn run_sequence(seed: u64, honest: &[ConfirmPlan], counts: &mut Counts) {
    let rng = &mut Rng::with_seed(seed);
    let world = world(seed, rng);
    let cluster = Cluster::new(&world, 0);
    let mut step = UserStep::new(&cluster);
    let entropy: Vec<u8> = (0..rng.usize(16..400)).map(|_| rng.u8(..)).collect();
    let mut entropy = Unstructured::new(&entropy);
    while !entropy.is_empty() {
        let Move { node, request, variation } = Move::arbitrary(&mut entropy).unwrap();
        let rng = &mut Rng::with_seed(variation);
        let mut bytes = postcard::to_stdvec(&build(&request, &world, honest, rng)).unwrap();
        if one_in(rng, if bytes.len() > 32 { 2 } else { 12 }) {
            mutate(&mut bytes, rng);
        }
        if one_in(rng, 30) {
            step.now += Duration::from_secs(rng.u64(1..25));
        }
        // Half of the messages go to the one warden that may find a reason to drain.
        let node = if rng.bool() { FAULTY_NODE } else { usize::from(node) % NODES };
        for _ in 0..if one_in(rng, 100) { 130 } else { 1 } {
            play(&mut step, node, bytes.clone(), rng, counts);
        }
    }

    for warden in step.wardens.values_mut() {
        warden.hang_up();
        let work = &warden.work;
        assert!(work.sessions <= Quota::Confirmations.limit(), "seed {seed}: {work:?}");
        assert!(work.worker_setups <= work.sessions + Quota::GpuTests.limit(), "seed {seed}: {work:?}");
        assert!(work.inspections <= Quota::Inspections.limit(), "seed {seed}: {work:?}");
        count(counts, format!("stopped: {}", warden.stopped.unwrap()), 1);
    }
    assert!(cluster.retesting.borrow().is_empty(), "seed {seed}: workers outlived their warden");
    let has_own_fault = world.port_fault((FAULTY_NODE, 1)).is_some_and(PortFault::is_the_nodes);
    for node in cluster.drained() {
        assert!(node == FAULTY_NODE && has_own_fault, "seed {seed}: {:?}", cluster.slurm.reasons);
        let is_journalled = world.stored.journals.borrow().contains_key(&world.nodes[node].name);
        assert!(is_journalled, "seed {seed}: a drain is not in the journal");
        count(counts, "drains of the faulty node", 1);
    }
}

fn fuzz(seeds: impl Iterator<Item = u64>) -> Counts {
    let honest = honest_plans();
    let mut counts = Counts::new();
    seeds.for_each(|seed| run_sequence(seed, &honest, &mut counts));
    counts
}

#[test]
fn no_sequence_of_requests_makes_a_warden_panic_exceed_a_quota_or_drain_a_healthy_node() {
    let counts = fuzz(0..2000);
    for kind in WardenRequest::VARIANTS.iter().chain(&["drains of the faulty node"]) {
        assert!(counts.get(*kind) > Some(&50), "{kind} was hardly tried: {counts:#?}");
    }
    // The end of the probe, the timeout, a malformed request, a stray message, and the four quotas.
    assert_eq!(counts.keys().filter(|what| what.starts_with("stopped")).count(), 8, "{counts:#?}");
}

#[test]
#[ignore = "make fuzz"]
fn fuzz_at_length() {
    let counts = fuzz(chosen_seeds());
    for (what, number) in &counts {
        println!("{number:>9}  {what}");
    }
    assert!(!counts.is_empty());
}
