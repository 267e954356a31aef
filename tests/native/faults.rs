//! Faults that refuse a job, and what happens to the node.

use crate::support::*;

#[test]
fn with_warn_the_application_runs_past_a_black_hole() {
    let cluster = three_nodes();
    // n1 holds the probe whose report comes first.
    cluster.fault("black-hole", "n1", 0);
    let output = cluster.user(&format!("srun -N3 --fabric-check=warn {APP}"));
    output.exits(0).says("FAILED, starting the job anyway").says("n1 rail 0 (rxe0)");
    assert_eq!(cluster.started(), 3);
    cluster.assert_only_drained("n1|FC:rail0 dead rxe0: ");
}

#[test]
fn a_port_that_carried_a_check_and_is_down_is_drained_for_its_link() {
    let cluster = three_nodes();
    cluster.learn_rails();
    cluster.fault("port-down", "n3", 1);
    let steps = format!(
        "srun --fabric-check {APP}; echo first $?; srun --fabric-check=warn printenv SLURMD_NODENAME"
    );
    let output = cluster.batch("", &steps);
    assert_eq!(output.sorted_lines(), ["first 69", "n1", "n2", "n3"], "{output:#?}");
    output
        .says("n3 rail 1 (rxe1): the link is down")
        .says("done  n3 drained")
        .says("done  n3 already drained");
    assert_eq!(cluster.started(), 0);
    cluster.assert_only_drained("n3|FC:rail1 link down rxe1: ");
}

#[test]
fn a_node_alone_on_its_leaf_switch_is_only_annotated() {
    let cluster = three_nodes();
    let switches = "SwitchName=a Nodes=n[1,3]\\nSwitchName=b Nodes=n2\\nSwitchName=top Switches=a,b\\n";
    cluster.everywhere(&format!("printf '{switches}' >/etc/slurm/topology.conf"));
    cluster.configure_slurm("TopologyPlugin=topology/tree");
    cluster.fault("black-hole", "n2", 1);
    let output = cluster.user(&format!("srun -N3 --fabric-check {REPORT} true"));
    output.exits(69).says("n2 annotated, not drained: no other node in the retest shares its leaf switch");
    assert_eq!(findings(&cluster.report(), &["node", "owner"]), ["n2 fabric"]);
    assert_eq!((cluster.drained().len(), cluster.annotated().len()), (0, 1));
}

#[test]
fn other_peoples_reasons_are_kept_and_the_clusters_cap_holds() {
    let cluster = four_nodes();
    cluster
        .configure("[rails]\nexpect = [\"rxe0\", \"rxe1\"]\n[drain]\nmax_per_cluster = 1\nmax_per_step = 3");
    let job = cluster.allocate();
    let check = |node: &str| {
        cluster.fault("port-down", node, 1);
        cluster.user(&format!("srun --jobid={job} -N2 -w {node},n4 --fabric-check true"))
    };
    cluster.root("n1", "scontrol update NodeName=n1 State=DRAIN Reason='bad fan'");
    check("n1").exits(69).says(
        "n1 annotated, not drained: the node already has a drain reason that fabric-check did not write",
    );
    check("n2").exits(69).says("n2 drained");
    check("n3").exits(69).says("n3 annotated, not drained: the cluster's cap");

    let truncated = |lines: Vec<String>| {
        lines.iter().map(|line| line.chars().take(21).collect()).collect::<Vec<String>>()
    };
    assert_eq!(truncated(cluster.drained()), ["n1|bad fan", "n2|FC:rail1 link down"]);
    assert_eq!(truncated(cluster.annotated()), ["n1|FC:rail1 link down", "n3|FC:rail1 link down"]);
}

#[test]
fn a_drain_is_undone_if_a_simultaneous_one_puts_it_over_the_cap() {
    let cluster = three_nodes();
    let rival =
        "case $* in *n2*=DRAIN*) /usr/bin/scontrol update NodeName=n3 State=DRAIN Reason=FC:rival;; esac";
    cluster.root("n2", &format!("printf '#!/bin/sh\n%s\nexec /usr/bin/scontrol \"$@\"' '{rival}' | install /dev/stdin /tmp/layer/scontrol"));
    cluster.configure("[rails]\nexpect = [\"rxe1\"]\n[drain]\nmax_per_cluster = 1\n[warden]\nscontrol = \"/tmp/layer/scontrol\"");
    cluster.fault("port-down", "n2", 1);
    cluster
        .user("srun -N2 -w n1,n2 --fabric-check true")
        .exits(69)
        .says("n2 annotated, not drained: the cluster's cap");
    cluster.assert_only_drained("n3|FC:rival");
}

#[test]
fn a_node_that_was_resumed_counts_against_no_cap_and_can_be_drained_again() {
    let cluster = three_nodes();
    cluster.configure("[rails]\nexpect = [\"rxe1\"]\n[drain]\nmax_per_cluster = 1");
    let job = cluster.allocate();
    cluster.root("n1", "scontrol update NodeName=n[2-3] State=DRAIN Reason=FC:old; scontrol update NodeName=n[2-3] State=RESUME");
    cluster.wait_for_slurm();
    cluster.fault("port-down", "n2", 1);
    cluster
        .user(&format!("srun --jobid={job} -N2 -w n1,n2 --fabric-check true"))
        .exits(69)
        .says("done  n2 drained");
    cluster.assert_only_drained("n2|FC:rail1 link down");
}
