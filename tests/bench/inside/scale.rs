//! One node's work in a healthy check of a large step, from the bytes that it gathers to the report.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use fabric_check_core::check::evidence::Evidence;
use fabric_check_core::check::introduction::Introductions;
use fabric_check_core::check::plan::record::record_results;
use fabric_check_core::check::round::gather_message::GatherMessage;
use fabric_check_core::check::round::link_test::local_connections;
use fabric_check_core::check::round::results::RoundResults;
use fabric_check_core::check::round::sweep::Attempt;
use fabric_check_core::check::round::sweep_results::first_results;
use fabric_check_core::check::sequence::{Check, Task};
use fabric_check_core::report::text::render;
use fabric_check_core::report::{Report, Verdict};
use fabric_check_core::step::messages::ProbeMessage;
use fabric_check_core::step::pieces::compress;
use fabric_check_core::step::reuse::StoredCheck;
use fabric_check_core::step::tracker::ProbeTracker;
use serde::de::DeserializeOwned;

use super::cluster::Cluster;
use super::figure;

#[derive(Default)]
struct Clock {
    unpacking: Duration,
    deciding: Duration,
}

fn timed<T>(total: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *total += start.elapsed();
    result
}

impl Clock {
    fn unpack<OfLinks: DeserializeOwned, OfFlows: DeserializeOwned>(
        &mut self,
        messages: Vec<GatherMessage>,
    ) -> (Vec<OfLinks>, Vec<OfFlows>) {
        let unpack = |message: GatherMessage| message.unpack::<(OfLinks, OfFlows)>().unwrap();
        timed(&mut self.unpacking, || messages.into_iter().map(unpack).unzip())
    }
}

/// Times the second node's work on the messages of a healthy check, with unpacking and deciding kept apart.
fn check(cluster: Cluster, clock: &mut Clock) -> Evidence {
    let me = Some(1);
    let messages = cluster.introductions();
    let introductions = timed(&mut clock.unpacking, || Introductions::unpack(messages).unwrap());
    let (evidence, first_offers) = timed(&mut clock.deciding, || introductions.into_evidence());
    let mut first_offers = Some(first_offers);
    let mut check = Check::new(evidence, 2);
    while let Some(task) = timed(&mut clock.deciding, || check.next_task()) {
        let Task::Run(round) = task else { continue };
        let first_offers = first_offers.take().expect("a healthy check takes one round");
        let offers = timed(&mut clock.unpacking, || first_offers.needed_by(me, &round).unwrap());
        assert!(!timed(&mut clock.deciding, || local_connections(me, &round.tests)).is_empty());
        let (connected, flow_offers) = clock.unpack(cluster.connected());
        let (transferred, flows_connected) = clock.unpack(cluster.transferred());
        let (verified, sent) = clock.unpack(cluster.verified());
        let mut results =
            RoundResults { connected, transferred: vec![transferred], verified, ..RoundResults::default() };
        let attempt = Attempt { connected: flows_connected, sent };
        timed(&mut clock.deciding, || {
            results.flows = first_results(&round.flows, &flow_offers, &attempt, &round.tests, &results);
            record_results(&mut check.evidence, &round, &offers, results);
        });
        timed(&mut clock.unpacking, || drop((round, offers, flow_offers, attempt)));
    }
    assert_eq!(check.assessment.findings, []);
    check.evidence
}

#[test]
fn a_pass_takes_one_round_at_any_size_and_2_kib_from_a_node_with_eight_rails() {
    for nodes in [2, 3, 600] {
        let cluster = Cluster { nodes, has_gpus: true };
        assert_eq!(check(cluster, &mut Clock::default()).rounds, 1);
        let gathers =
            [cluster.introductions(), cluster.connected(), cluster.transferred(), cluster.verified()];
        let most =
            (0..nodes).map(|node| gathers.iter().map(|all| all[node].bytes.len()).sum::<usize>()).max();
        assert!(most <= Some(2048), "{most:?}");
    }
}

#[test]
fn the_benchmarks_inspection_has_the_shape_of_a_real_one() {
    assert!(LARGEST.inspection().is_complete);
}

#[test]
#[ignore = "make bench"]
fn deciding_time() {
    let Ok(name) = std::env::var("CLUSTER") else {
        // Each size runs in a new process, whose memory is as untouched as a probe's.
        for name in ["512", "4096", "512.gpus", "4096.gpus"] {
            print!("{}", output_of(again("deciding_time").env("CLUSTER", name)));
        }
        return;
    };
    let mut clock = Clock::default();
    let nodes = name.trim_end_matches(".gpus");
    check(Cluster { nodes: nodes.parse().unwrap(), has_gpus: nodes != name }, &mut clock);
    figure(&format!("deciding.{name}"), clock.deciding.as_secs_f64() * 1e3);
    figure(&format!("unpacking.{name}"), clock.unpacking.as_secs_f64() * 1e3);
}

fn again(benchmark: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--nocapture", benchmark]);
    command
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

const LARGEST: Cluster = Cluster { nodes: 4096, has_gpus: true };

fn peak_mib() -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    kib.unwrap().trim().parse::<f64>().unwrap() / 1024.0
}

/// Measures a probe that sends the report, and prints the report's lines for [`launch_memory`].
#[test]
#[ignore = "make bench"]
fn probe_memory() {
    let before = peak_mib();
    let evidence = check(LARGEST, &mut Clock::default());
    let mut took = Duration::ZERO;
    let messages = timed(&mut took, || ProbeMessage::of_report(&Report::of(&evidence, Vec::new()), 1));
    figure("report.4096", took.as_secs_f64() * 1e3);
    figure("memory.probe", peak_mib() - before);
    messages.iter().for_each(|message| print!("{}", message.line(&Cluster::name(1))));
}

#[test]
#[ignore = "make bench"]
fn launch_memory() {
    let before = peak_mib();
    let mut tracker = ProbeTracker::default();
    let output = output_of(&mut again("probe_memory"));
    let inspection = ProbeMessage::of_inspection(&LARGEST.inspection());
    let mut took = Duration::ZERO;
    let report = timed(&mut took, || {
        output.lines().for_each(|line| drop(tracker.read_output(line, Duration::ZERO)));
        for node in (0..LARGEST.nodes).map(Cluster::name) {
            inspection
                .iter()
                .for_each(|message| drop(tracker.read_output(&message.line(&node), Duration::ZERO)));
        }
        let report = tracker.into_report(Vec::new(), &[]);
        assert_eq!(render(&report).len(), 1);
        assert!(!compress(&StoredCheck::of(&report, "", SystemTime::now())).is_empty());
        report
    });
    assert_eq!((report.verdict, report.nodes.len()), (Verdict::Pass, LARGEST.nodes));
    figure("memory.launch", peak_mib() - before);
    figure("launch.4096", took.as_secs_f64() * 1e3);
}
