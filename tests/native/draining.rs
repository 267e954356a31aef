//! When a node is drained, and when its history or uncertain evidence forbids that.

use crate::support::*;

#[test]
fn two_nodes_that_cannot_reach_each_other_are_both_annotated() {
    let cluster = three_nodes();
    cluster.configure("[rails]\nexpect = [\"rxe1\"]");
    cluster.fault("black-hole", "n2", 1);
    cluster
        .user(&format!("srun -N2 -w n2,n3 --fabric-check {REPORT} true"))
        .exits(69)
        .says("n[2-3] annotated");
    assert_eq!(findings(&cluster.report(), &["node", "owner"]), ["n2 unknown", "n3 unknown"]);
    assert_eq!((cluster.drained().len(), cluster.annotated().len()), (0, 2));
}

#[test]
fn a_down_port_with_no_history_refuses_and_only_annotates() {
    let cluster = three_nodes();
    cluster.fault("port-down", "n2", 1);
    cluster
        .user("srun -N3 --fabric-check true")
        .exits(69)
        .says("n2 annotated, not drained: the port has never passed a check");
    assert_eq!((cluster.drained().len(), cluster.annotated().len()), (0, 1));

    cluster.configure("[rails]\nignore = [\"rxe1\"]");
    cluster.user(RUN).exits(0).says("3 nodes x 1 rail ok");
}

#[test]
fn a_device_that_has_vanished_is_drained() {
    let cluster = three_nodes();
    cluster.learn_rails();
    cluster.port("n2", "rxe0").remove();
    cluster
        .user("srun -N3 --fabric-check true")
        .exits(69)
        .says("n2 rail 0 (rxe0): the device worked in an earlier check");
    cluster.assert_only_drained("n2|FC:rail0 NIC gone rxe0");
}

#[test]
fn while_the_user_holds_a_witnesss_port_a_dead_rail_only_annotates() {
    let cluster = three_nodes();
    cluster.fault("black-hole", "n2", 1);
    let hold = "exec 8</dev/infiniband/$(ls /sys/class/infiniband_verbs | grep uverbs | tail -n1)";
    let output = cluster.user(&format!("{hold}; srun -N3 --fabric-check true"));
    output.exits(69).says("n2 annotated, not drained: a process of the job's user held the port");
    assert_eq!(cluster.drained(), [""; 0]);
}

#[test]
fn without_authentication_a_dead_rail_is_reported_and_not_drained() {
    let cluster = three_nodes();
    cluster.configure("[warden]\nmunge_socket = \"/nonexistent\"");
    cluster.fault("black-hole", "n2", 1);
    cluster
        .user("srun -N3 --fabric-check true")
        .exits(69)
        .says("n2 rail 1 (rxe1)")
        .says("could not be confirmed: MUNGE");
    cluster.assert_nodes_untouched();
}

#[test]
fn rearranged_hardware_is_learnt_afresh_and_not_drained() {
    let cluster = three_nodes();
    cluster.learn_rails();
    // Bonding two ports leaves one device, under a new name.
    cluster.port("n2", "rxe1").remove();
    cluster.port("n2", "rxe0").rename("bond0");
    cluster
        .user("srun -N3 --fabric-check true")
        .exits(0)
        .says("warning: n2 rail 1: has no port on this rail");
    cluster.assert_nodes_untouched();
    assert_eq!(
        cluster.root("n2", &format!("jq -c '[.ports[] | .device, .carried]' {STATE}/history.json")),
        r#"["bond0",true]"#
    );
}

#[test]
fn one_job_drains_no_more_than_its_cap_however_many_steps_it_runs() {
    let cluster = three_nodes();
    cluster.configure("[rails]\nexpect = [\"rxe1\"]\n[drain]\nmax_per_step = 1");
    let job = cluster.allocate();
    for (node, done) in [("n1", "n1 drained"), ("n2", "n2 annotated, not drained: the job's cap")] {
        cluster.fault("port-down", node, 1);
        cluster
            .user(&format!("srun --jobid={job} -N2 -w {node},n3 --fabric-check true"))
            .exits(69)
            .says(done);
    }
    cluster.assert_only_drained("n1|FC:rail1 link down");
}
