//! Whose fault it is when transfers fail.

use crate::support::*;

#[test]
fn two_neighbours_are_both_drained_though_one_only_fails_to_send() {
    let cluster = four_nodes();
    cluster.fault("black-hole", "n2", 1);
    cluster.fault("mute", "n3", 1);
    cluster.user(&check("quick")).exits(69);
    assert_eq!(named_in_groups(&cluster), ["n2 1 rail-unreachable node", "n3 1 rail-unreachable node"]);
    assert_eq!(as_shown(cluster.drained()), ["n2|FC:rail1 dead rxe1:", "n3|FC:rail1 dead rxe1:"]);
}

#[test]
fn a_dead_uplink_and_a_dead_switch_are_one_finding_each_and_drain_nobody() {
    let cluster = four_nodes();
    cluster.configure(KNOWN_RAILS);
    ["n3", "n4"].iter().for_each(|node| cluster.fault("dead-uplink", node, 0));
    ["n2", "n3", "n4"].iter().for_each(|node| cluster.fault("port-down", node, 1));
    let output = cluster.user(&check("quick"));
    output
        .exits(69)
        .says("  n[2-4] rail 1 (rxe1): the link is down [port-down]\n")
        .says("done  n[2-4] annotated");
    output
        .says("n[1-4] rail 0 (rxe0): the rail is split into n[1-2] and n[3-4]: ")
        .says("a switch is at fault");
    assert!(cluster.annotated().iter().all(|comment| !comment.contains(" dead ")));
    assert_eq!(named_in_groups(&cluster), ["n[1-4] 0 pair-unreachable fabric", "n[2-4] 1 port-down fabric"]);
    assert_eq!((cluster.drained().len(), cluster.annotated().len()), (0, 4));
}

#[test]
fn a_filter_on_rdma_and_loss_one_way_between_two_nodes_are_blamed_on_the_fabric() {
    let cluster = four_nodes();
    cluster.configure(KNOWN_RAILS);
    cluster.ports("rxe0").for_each(|port| port.mute());
    cluster.port("n2", "rxe1").set("cable/gbps.n3", 0);
    // TCP still reaches slurmd over that rail.
    cluster.root("n1", "exec 3<>/dev/tcp/10.78.0.2/6818");
    cluster.user(&check("quick")).exits(69);
    assert_eq!(
        named_in_groups(&cluster),
        ["n[1-4] 0 rail-unreachable fabric", "n[2-3] 1 pair-unreachable fabric"]
    );
    assert_eq!(cluster.drained(), [""; 0]);
}

#[test]
fn a_gid_that_is_not_routed_is_blamed_on_the_job() {
    let cluster = four_nodes();
    cluster.configure("[rails]\nignore = [\"rxe0\"]");
    cluster.ports("rxe1").for_each(|port| _ = port.set("cable/routed", 1));
    cluster.user(&format!("NCCL_IB_GID_INDEX=0 {}", check("quick"))).exits(69).says("NCCL_IB_* settings");
    assert_eq!(
        named_in_groups(&cluster),
        ["n1", "n2", "n3", "n4"].map(|node| format!("{node} 0 rail-unreachable job"))
    );
    cluster.assert_nodes_untouched();
}
