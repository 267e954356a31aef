//! Checks that cannot finish: frozen and killed probes, Ctrl-C, scancel, and a short credential.
//!
//! The verbs layer pauses each check in mid-test, with its queue pairs made, until the test has acted.

use crate::support::*;

#[test]
fn a_frozen_probe_is_named_and_the_job_starts() {
    let cluster = three_nodes();
    cluster.configure("timeout = \"30s\"");
    let freezer = cluster.when_paused("n2", "kill -STOP $probe; rm /tmp/layer/pause");
    let output = cluster.user(&format!("{LAYER} srun -N3 --fabric-check {REPORT} {APP}"));
    freezer.finish().exits(0);

    // The plugin waits for `timeout` at most, so a verdict that names the node must have come in time.
    output.exits(0).says("inconclusive, starting the job anyway: n2: this node stopped answering");
    assert_eq!(output.stderr.lines().count(), 1, "{output:#?}");
    assert_eq!(findings(&cluster.report(), &["code", "node"]), ["node-silent n2"]);
    assert_eq!(cluster.started(), 3);
    cluster.assert_nodes_untouched();
    cluster.assert_nothing_left();
}

fn kill_a_probe(node: &str, exchange: &str) {
    let cluster = three_nodes();
    cluster.configure(&format!("exchange = \"{exchange}\""));
    let killer = cluster.when_paused(node, "kill -KILL $probe; rm /tmp/layer/pause");
    let output = cluster.user(&format!("{LAYER} srun -N3 --fabric-check {APP}"));
    killer.finish().exits(0);
    output
        .exits(0)
        .says(&format!("inconclusive, starting the job anyway: {node}: the check died on this node"));
    assert_eq!(cluster.started(), 3);
    cluster.assert_nodes_untouched();
    cluster.assert_nothing_left();
}

#[test]
fn over_pmix_a_killed_probe_is_named_and_the_job_starts() {
    kill_a_probe("n3", "pmix");
}

#[test]
fn over_pmi2_a_killed_probe_is_named_and_the_job_starts() {
    kill_a_probe("n1", "pmi2");
}

#[test]
fn ctrl_c_starts_nothing_and_leaves_nothing() {
    let cluster = three_nodes();
    let job = cluster.allocate();
    let paused = cluster.await_ports_in_use("n2");
    let mut srun = cluster.start_on_terminal(&format!(
        "{LAYER} exec srun --jobid={job} -N3 --fabric-check=warn {REPORT} {APP}"
    ));
    paused.finish().exits(0);
    srun.type_in("\x03");
    srun.finish().exits(69).prints("fabric-check: interrupted, step not started");
    assert_eq!(findings(&cluster.report(), &["code"]), ["interrupted"]);
    assert_eq!(cluster.started(), 0);
    cluster.assert_nothing_left();
    cluster.assert_nodes_untouched();
}

#[test]
fn scancel_of_the_job_starts_nothing_and_leaves_nothing() {
    let cluster = three_nodes();
    let paused = cluster.await_ports_in_use("n2");
    let srun = cluster.start(&format!("{LAYER} srun -N3 --fabric-check {APP}"));
    paused.finish().exits(0);
    cluster.user("scancel --me").exits(0);
    assert_ne!(srun.finish().says("interrupted, job not started").status, 0);
    cluster.assert_nothing_left();
    assert_eq!(cluster.started(), 0);
    cluster.assert_nodes_untouched();
}

#[test]
fn scancel_of_the_step_starts_nothing_and_leaves_nothing() {
    let cluster = three_nodes();
    let job = cluster.allocate();
    let paused = cluster.await_ports_in_use("n2");
    let srun = cluster.start(&format!("{LAYER} srun --jobid={job} -N3 --fabric-check {APP}"));
    paused.finish().exits(0);
    cluster.user(&format!("scancel {job}.0"));
    cluster.root("n2", "rm /tmp/layer/pause");
    let output = srun.finish();
    assert_ne!(output.says("Job step aborted").status, 0, "{output:#?}");
    cluster.assert_nothing_left();
    assert_eq!(cluster.started(), 0, "{output:#?}");
}

#[test]
fn a_check_ends_before_the_steps_credential_does() {
    let cluster = start(3, "AuthInfo=cred_expire=20", Site::named("lab"));
    cluster.configure("timeout = \"10m\"");
    assert!(cluster.root("n1", "scontrol show config").contains("cred_expire=20"));
    cluster.turn_on("n2", "freeze");
    let output = cluster.user(&format!("{LAYER} srun -N3 --fabric-check {APP}"));
    output.exits(0).says("inconclusive, starting the job anyway").says("cut short");
    assert_eq!(cluster.started(), 3);
    cluster.assert_nodes_untouched();
    cluster.assert_nothing_left();
}

#[test]
fn no_probe_connects_to_the_exchange_before_the_last_has_started() {
    let cluster = three_nodes();
    cluster.turn_on("n2", "freeze");
    let srun = cluster
        .start(&format!("{LAYER} FABRIC_CHECK_LOG=debug srun -N3 --fabric-check true 2>/tmp/layer/log"));
    let find =
        "until probe=$(pgrep --runstates T --exact fabric-check); do ((SECONDS < 120)); sleep 0.1; done";
    // The sleep gives the other probes time to connect too early.
    let probe = cluster.root("n2", &format!("{find}; sleep 3; echo $probe"));
    let early = cluster.root("n1", "cat /tmp/layer/log");
    cluster.root("n2", &format!("kill -CONT {probe}"));
    srun.finish().exits(0);

    let log = cluster.root("n1", "cat /tmp/layer/log");
    for stage in ["connecting to the exchange", "enters all-gather"] {
        assert!(!early.contains(stage), "{early}");
        assert!(log.contains(stage) && log.contains(PASS), "{log}");
    }
}
