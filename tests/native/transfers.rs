//! How ports are addressed, what a transfer shows, and workers that fail.

use crate::support::*;

#[test]
fn infiniband_is_addressed_by_lid_in_the_shared_partition() {
    let mut site = Site::named("cpu-cluster");
    site.nics[0].pci.push("98:00.0".into());
    site.nics[0].devices = vec!["ib{nic}".into()];
    site.nics[0].pkeys = vec![0x7fff];
    let cluster = start(3, "", site);
    // The shared partition has another index on every node.
    for (port, index) in cluster.ports("ib0").zip(1..).chain(cluster.ports("ib1").zip(1..)) {
        port.set(&format!("pkeys/{index}"), "0x8001");
    }
    cluster.user(RUN).exits(0).says(PASS);

    // Index 0 holds the default partition, in which every node is a limited member.
    let report = json(&cluster.user(&format!("NCCL_IB_PKEY=0 {RUN}")).exits(69).stdout);
    assert_eq!(findings(&report, &["code", "owner", "nodes"]), ["no-shared-partition fabric n[1-3]"; 2]);
}

#[test]
fn one_wrong_byte_is_caught_and_is_blamed_on_the_job_if_wardens_do_not_see_it() {
    let cluster = three_nodes();
    cluster.turn_on("n2", "corrupt");
    let output = cluster.user(&format!("{LAYER} srun -N3 --fabric-check {REPORT} {APP}"));
    output
        .exits(69)
        .says("n2 rail 1 (rxe1): data arrives changed")
        .says("passes outside the job's environment");
    assert_eq!(findings(&cluster.report(), &["code", "owner", "node"]), ["payload-corrupt job n2"]);
    cluster.assert_nodes_untouched();
}

#[test]
fn a_worker_that_crashes_or_hangs_costs_only_its_own_result() {
    let cluster = three_nodes();
    cluster.turn_on("n2", "crash");
    let report = json(
        &cluster
            .user(&format!("{LAYER} {RUN}"))
            .exits(75)
            .says("n2 rail 1 (rxe1): the test process died (signal: 11")
            .stdout,
    );
    let statuses = [(1, 0), (1, 1), (0, 1)]
        .map(|(node, rail)| report["nodes"][node]["rails"][rail]["host"]["status"].clone());
    assert_eq!(statuses, ["pass", "skipped", "pass"]);

    cluster.configure("timeout = \"30s\"");
    cluster.turn_on("n2", "pause");
    cluster.user(&format!("{LAYER} {RUN}")).exits(75).says("n2 rails 0,1 (rxe0,rxe1): the test process hung");
    cluster.assert_nothing_left();
}

#[test]
fn dead_paths_between_leaves_drain_no_node() {
    let cluster = three_nodes();
    cluster.configure("gpu.direct = \"expected\"\n[traffic]\nqueue_pairs = 1");
    // Slurm does not know that n2 has a leaf of its own, where three connections in four cross a dead uplink.
    cluster.port("n2", "rxe1").set("cable/leaf", 9).set("cable/dead_uplinks", 0x00ff);
    cluster.user(&check_with_gpus("quick")).exits(69);
    assert_eq!(cluster.drained(), [""; 0]);
}
