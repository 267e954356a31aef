//! One node's work in a healthy check of a large step, from the bytes that it gathers to the report.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use fabric_check_core::check::blame::assess;
use fabric_check_core::check::evidence::Evidence;
use fabric_check_core::check::gather_message::GatherMessage;
use fabric_check_core::check::introduction::meet;
use fabric_check_core::check::plan::record::record_results;
use fabric_check_core::check::plan::{next_measurement, next_proof};
use fabric_check_core::check::round::link_test::local_connections;
use fabric_check_core::check::round::results::RoundResults;
use fabric_check_core::report::text::render;
use fabric_check_core::report::{Report, Verdict};
use fabric_check_core::step::pieces::compress;
use fabric_check_core::step::reuse::StoredCheck;
use fabric_check_core::step::tracker::{ProbeMessage, ProbeTracker};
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
    fn unpack<T: DeserializeOwned>(&mut self, parcels: Vec<GatherMessage>) -> Vec<T> {
        timed(&mut self.unpacking, || parcels.into_iter().map(|it| it.unpack().unwrap()).collect())
    }
}

/// As a probe does it. It must pass in one round.
fn check(cluster: Cluster, clock: &mut Clock) -> Evidence {
    let (parcels, me) = (cluster.introductions(), Some(1));
    let meeting = timed(&mut clock.unpacking, || meet(parcels).unwrap());
    let (mut evidence, introductions) = timed(&mut clock.deciding, || meeting.into_evidence());
    let round = timed(&mut clock.deciding, || next_proof(&evidence).unwrap());
    let offers = timed(&mut clock.unpacking, || introductions.offers_to(me, &round.tests).unwrap());
    assert!(!timed(&mut clock.deciding, || local_connections(me, &round.tests)).is_empty());
    let transcript = RoundResults {
        connected: clock.unpack(cluster.ready()),
        sent: vec![clock.unpack(cluster.sent())],
        attested: clock.unpack(cluster.checked()),
    };
    timed(&mut clock.deciding, || record_results(&mut evidence, &round, &offers, &transcript));
    timed(&mut clock.unpacking, || drop((round, offers, transcript)));
    assert_eq!(timed(&mut clock.deciding, || assess(&evidence, 2)).findings, []);
    assert!(timed(&mut clock.deciding, || next_proof(&evidence)).is_none());
    assert!(timed(&mut clock.deciding, || next_measurement(&evidence)).is_none());
    evidence
}

#[test]
fn a_pass_takes_one_round_at_any_size_and_2_kib_from_a_node_with_eight_rails() {
    for nodes in [2, 3, 600] {
        let cluster = Cluster { nodes, has_gpus: true };
        assert_eq!(check(cluster, &mut Clock::default()).rounds, 1);
        let gathers = [cluster.introductions(), cluster.ready(), cluster.sent(), cluster.checked()];
        let most =
            (0..nodes).map(|node| gathers.iter().map(|all| all[node].bytes.len()).sum::<usize>()).max();
        assert!(most <= Some(2048), "{most:?}");
    }
}

#[test]
#[ignore = "make bench"]
fn deciding_time() {
    let Ok(name) = std::env::var("CLUSTER") else {
        // Each in a new process, whose memory is as untouched as a probe's.
        for name in ["512", "4096", "512.gpus", "4096.gpus"] {
            print!("{}", said_by(again("deciding_time").env("CLUSTER", name)));
        }
        return;
    };
    let (mut clock, nodes) = (Clock::default(), name.trim_end_matches(".gpus"));
    check(Cluster { nodes: nodes.parse().unwrap(), has_gpus: nodes != name }, &mut clock);
    figure(&format!("deciding.{name}"), clock.deciding.as_secs_f64() * 1e3);
    figure(&format!("unpacking.{name}"), clock.unpacking.as_secs_f64() * 1e3);
}

fn again(benchmark: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--nocapture", benchmark]);
    command
}

fn said_by(command: &mut Command) -> String {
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

/// Of a probe that sends the report. It prints that for [`launch_memory`].
#[test]
#[ignore = "make bench"]
fn probe_memory() {
    let before = peak_mib();
    let evidence = check(LARGEST, &mut Clock::default());
    let mut took = Duration::ZERO;
    let words = timed(&mut took, || ProbeMessage::of_report(&Report::of(&evidence, Vec::new()), 1));
    figure("report.4096", took.as_secs_f64() * 1e3);
    figure("memory.probe", peak_mib() - before);
    words.iter().for_each(|word| print!("{}", word.line(&Cluster::name(1))));
}

#[test]
#[ignore = "make bench"]
fn launch_memory() {
    let (before, mut call) = (peak_mib(), ProbeTracker::default());
    let said = said_by(&mut again("probe_memory"));
    let (checkup, mut took) = (ProbeMessage::of_checkup(&LARGEST.checkup()), Duration::ZERO);
    let report = timed(&mut took, || {
        said.lines().for_each(|line| call.hear(line, Duration::ZERO));
        for node in (0..LARGEST.nodes).map(Cluster::name) {
            checkup.iter().for_each(|word| call.hear(&word.line(&node), Duration::ZERO));
        }
        let report = call.into_report(Vec::new(), &[]);
        assert_eq!(render(&report).len(), 1);
        assert!(!compress(&StoredCheck::of(&report, "", 0, SystemTime::now())).is_empty());
        report
    });
    assert_eq!((report.verdict, report.nodes.len()), (Verdict::Pass, LARGEST.nodes));
    figure("memory.launch", peak_mib() - before);
    figure("launch.4096", took.as_secs_f64() * 1e3);
}
