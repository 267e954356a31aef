//! What each of libfabric's providers must do, wherever it can run.

use super::*;

#[track_caller]
pub fn assert_passed(cluster: &impl Cluster, transport: &str, gpu: &str) {
    let report = cluster.report();
    assert_eq!(findings(&report, &["code"]), [""; 0], "{report:#}");
    let expected = format!("{transport} pass {gpu}");
    assert_eq!(
        rails(&report, &["/transport", "/host/status", "/gpu/status", "/gpu/path"]),
        [expected.as_str(); 6]
    );
    assert_eq!(operations(&report, "host"), ["skipped skipped skipped skipped"; 6]);
    assert!(
        rails(&report, &["/host/operations/send/reason"]).iter().all(|reason| reason.contains("libfabric"))
    );
    assert!(rails(&report, &["/host/gbps"]).iter().all(|gbps| gbps.parse::<f32>().unwrap() > 0.0));
}

#[track_caller]
pub fn passes_over_the_rails(cluster: &impl Cluster, transport: &str) {
    cluster.configure(&format!("transport = \"{transport}\""));
    let received = || cluster.root("n2", "cat /sys/class/net/rail[01]/statistics/rx_bytes");
    let before = received();
    cluster.user(&format!("srun -N3 --fabric-check=strict {REPORT} true")).exits(0).says(PASS);
    assert_passed(cluster, transport, "skipped null");
    for (before, after) in before.lines().zip(received().lines()) {
        assert!(after.parse::<u64>().unwrap() > before.parse::<u64>().unwrap() + (128 << 10));
    }
}

#[track_caller]
pub fn blames_a_black_hole(cluster: &impl Cluster, done: &str) {
    cluster.fault("black-hole", "n2", 1);
    cluster.user(&format!("srun -N3 --fabric-check {REPORT} {APP}")).exits(69).says(done);
    assert_eq!((named(cluster), cluster.started()), (vec!["n2 1 rail-unreachable node".into()], 0));
    cluster.assert_nothing_left();
}
