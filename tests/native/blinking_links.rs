//! Links that drop for a moment, with the default wait for them.

use crate::support::*;
use crate::verdicts::Step;

const WAITS: &str = "waiting for links of the nodes";

fn with_default_wait(nodes: usize) -> Native {
    let cluster = start(nodes, "", Site::named("lab"));
    cluster.configure("# link_wait is the default");
    cluster
}

/// Takes rail 1 of these nodes down before a step, and brings it up once the check waits for it.
fn blink(cluster: &Native, nodes: &[&str], srun: &str) -> Output {
    nodes.iter().for_each(|node| cluster.fault("port-down", node, 1));
    cluster.user(": >/tmp/layer/log");
    let step = cluster.start(&format!(
        "FABRIC_CHECK_LOG=debug {srun} 2>/tmp/layer/log; status=$?; grep -v DEBUG /tmp/layer/log >&2; exit $status"
    ));
    cluster.root(
        "n1",
        &format!("until grep -q '{WAITS}' /tmp/layer/log; do ((SECONDS < 120)); sleep 0.05; done"),
    );
    nodes.iter().for_each(|node| cluster.bring_up(node, 1));
    step.finish()
}

#[test]
fn a_link_that_comes_back_is_tested_and_the_job_starts_with_a_warning() {
    let cluster = with_default_wait(3);
    let output = blink(&cluster, &["n2"], &check_with_gpus("strict"));
    output
        .exits(0)
        .says(PASS)
        .says("warning: n2 rail 1 (rxe1): the link went down during the check, came back");
    assert_eq!(rails(&cluster.report(), &["/host/status", "/gpu/status"]), ["pass pass"; 6]);
    assert_eq!(cluster.started(), 3);
    cluster.assert_nodes_untouched();
    cluster.as_root("n2", "fabric-check history").exits(0).prints("link down once during the check");
}

#[test]
fn a_link_that_drops_in_three_jobs_drains_its_node() {
    let cluster = with_default_wait(3);
    for _ in 0..2 {
        blink(&cluster, &["n2"], "srun -N3 --fabric-check true").exits(0);
        cluster.assert_nodes_untouched();
    }
    blink(&cluster, &["n2"], "srun -N3 --fabric-check true").exits(0).says("n2 drained");
    cluster.assert_only_drained("n2|FC:rail1 flapping rxe1: link down in 3 checks within a day");
}

#[test]
fn a_switch_that_restarts_in_three_jobs_drains_nobody() {
    let cluster = with_default_wait(3);
    cluster.learn_rails();
    for _ in 0..3 {
        blink(&cluster, &["n1", "n2"], "srun -N3 --fabric-check true")
            .exits(0)
            .says("the switch that they share");
    }
    cluster.assert_nodes_untouched();
}

#[test]
fn a_link_that_drops_under_the_test_is_tested_again() {
    let cluster = with_default_wait(3);
    let paused = cluster.when_paused("n2", ":");
    let step = cluster.start(&format!(
        "{LAYER} FABRIC_CHECK_LOG=debug srun -N3 --fabric-check {REPORT} true 2>/tmp/layer/log"
    ));
    paused.finish().exits(0);
    cluster.fault("port-down", "n2", 1);
    cluster.root("n2", "rm /tmp/layer/pause");
    cluster.root(
        "n1",
        &format!("until grep -q '{WAITS}' /tmp/layer/log; do ((SECONDS < 120)); sleep 0.05; done"),
    );
    cluster.bring_up("n2", 1);
    step.finish().exits(0);
    assert_eq!(findings(&cluster.report(), &["node", "code", "severity"]), ["n2 port-flapping warn"]);
    cluster.assert_nodes_untouched();
}

#[test]
fn a_link_that_stays_down_is_drained_within_the_default_timeout() {
    let cluster = Native::start(3, "", without_gpus());
    cluster.learn_rails();
    cluster.fault("port-down", "n2", 1);
    Step::run(&cluster, "").is(&["69 fail", "fail port-down node: n2 rxe1", "drained: n2"]);
}

#[test]
fn a_port_that_was_never_cabled_costs_no_wait() {
    let cluster = start(3, "", Site::named("dgx-h100"));
    cluster.configure("# link_wait is the default");
    cluster.ports("mlx5_3").for_each(|port| port.take_down());
    let output = cluster.user("FABRIC_CHECK_LOG=debug srun -N3 --fabric-check true");
    assert!(!output.exits(0).says("round Rails").stderr.contains(WAITS), "{output:#?}");
}

#[test]
fn a_dead_port_is_drained_beside_a_link_that_comes_back_or_stays_down() {
    for comes_back in [true, false] {
        let cluster = with_default_wait(4);
        cluster.learn_rails();
        cluster.port("n4", "rxe0").black_hole();
        let srun = "srun -N4 --fabric-check true";
        let output = if comes_back {
            blink(&cluster, &["n2"], srun)
        } else {
            cluster.fault("port-down", "n2", 1);
            cluster.user(srun)
        };
        output.exits(69).says("n4 drained").says(if comes_back { "came back" } else { "n2 drained" });
        assert_eq!(cluster.drained().len(), if comes_back { 1 } else { 2 });
    }
}
