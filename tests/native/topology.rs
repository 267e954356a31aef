//! Slurm's topologies: trees with dots in their names, blocks, and a topology for each partition.

use crate::support::*;

const DEAD: &str = "FC:rail1 dead rxe1: no answer (job 7)";
const BLOCKS: &str = "BlockName=b1 Nodes=n[1-3]\nBlockName=b2 Nodes=n[4-6]\nBlockSizes=3";
/// These three are entries of topology.yaml.
const FLAT: &str = "- topology: none\n  cluster_default: true\n  flat: true\n";
const TREE: &str = "- topology: cables\n  cluster_default: false\n  tree:\n    switches:
      - switch: top\n        children: ib.a,ib.b
      - switch: ib.a\n        nodes: n[1-3]
      - switch: ib.b\n        nodes: n[4-6]\n";
const RACKS: &str = "- topology: racks\n  cluster_default: false\n  block:\n    block_sizes: [3]\n    blocks:
      - block: b1\n        nodes: n[1-3]
      - block: b2\n        nodes: n[4-6]\n";

fn six_nodes(file: &str, content: &str, slurm_lines: &str) -> Native {
    let cluster = start(6, "", without_gpus());
    cluster.everywhere(&format!("echo '{content}' >/etc/slurm/{file}"));
    cluster.configure_slurm(slurm_lines);
    cluster
}

fn in_blocks(slurm_lines: &str) -> Native {
    six_nodes("topology.conf", BLOCKS, &format!("TopologyPlugin=topology/block\n{slurm_lines}"))
}

fn with_flat_default(other: &str, name: &str) -> Native {
    let partition = format!("PartitionName=other Nodes=ALL State=UP Hidden=YES Topology={name}");
    six_nodes("topology.yaml", &format!("{other}{FLAT}"), &partition)
}

fn settle(cluster: &Native) {
    cluster.root("n1", "while [[ $(squeue --all --noheader) ]]; do ((SECONDS < 120)); sleep 0.1; done");
    cluster.wait_for_slurm();
}

/// Slurm would refuse a small job across two blocks, so this is a step in a job on all nodes.
fn check_on(cluster: &Native, options: &str, nodes: &str) -> Output {
    let count = nodes.split(',').count();
    cluster.user(&format!("salloc -N6 {options} srun -N{count} -w {nodes} --fabric-check {REPORT} true"))
}

fn drain(cluster: &Native, node: &str) {
    cluster.root("n1", &format!("scontrol update NodeName={node} State=DRAIN Reason='{DEAD}'"));
}

/// `unit` holds n4 to n6. Each of them is alone there in one step, and then n2 has a fault of its own.
fn a_dead_uplink_drains_nobody_and_a_dead_rail_does(cluster: &Native, options: &str, unit: &str) {
    ["n4", "n5", "n6"].iter().for_each(|node| cluster.fault("dead-uplink", node, 1));
    for node in ["n4", "n5"] {
        let output = check_on(cluster, options, &format!("n1,n3,{node}"));
        assert_eq!(cluster.drained(), [""; 0], "{output:#?}");
        output
            .exits(69)
            .says(&format!("tried with n[1,3] outside its {unit},"))
            .says("an uplink may be at fault");
        assert_eq!(named(cluster), [format!("{node} 1 rail-unreachable fabric")]);
    }
    let comments = cluster.annotated().concat();
    assert!(comments.contains(&format!("the same on n4, so check their {unit} (job")), "{comments}");

    cluster.fault("black-hole", "n2", 1);
    check_on(cluster, options, "n1,n2,n3").exits(69).says("n2 drained");
    assert!(cluster.drained().iter().all(|line| line.starts_with("n2|FC:rail1 dead rxe1")));
}

/// n4 and n5 lose their links at once, and no other node of `unit` is in the step.
fn a_dead_unit_is_named(cluster: &Native, options: &str, unit: &str) {
    cluster.configure(KNOWN_RAILS);
    ["n4", "n5"].iter().for_each(|node| cluster.fault("port-down", node, 1));
    check_on(cluster, options, "n1,n2,n3,n4,n5")
        .exits(69)
        .says(&format!("have the {unit} that they share checked"));
    assert_eq!(named_in_groups(cluster), ["n[4-5] 1 port-down fabric"]);
    check_on(cluster, options, "n1,n2,n4").exits(69).says("the node's own switch may be off");
    assert_eq!(cluster.drained(), [""; 0]);
}

fn with_dots() -> Native {
    let switches =
        "SwitchName=ib.a Nodes=n[1-3]\nSwitchName=ib.b Nodes=n[4-6]\nSwitchName=ib.top Switches=ib.a,ib.b";
    six_nodes("topology.conf", switches, "TopologyPlugin=topology/tree")
}

#[test]
fn probes_and_wardens_give_a_switch_with_dots_its_real_name() {
    a_dead_uplink_drains_nobody_and_a_dead_rail_does(&with_dots(), "", "switch ib.b");
    a_dead_unit_is_named(&with_dots(), "", "switch ib.b");
}

#[test]
fn since_24_11_a_blocks_dead_uplink_drains_nobody_and_a_dead_rail_does() {
    a_dead_uplink_drains_nobody_and_a_dead_rail_does(&in_blocks(""), "", "block b2");
}

#[test]
fn since_24_11_a_block_that_has_lost_its_links_is_blamed_on_the_fabric() {
    a_dead_unit_is_named(&in_blocks(""), "", "block b2");
}

/// Slurm would refuse some batches that span both blocks. In the end, n3 is alone in its own.
fn is_surveyed_by_block(cluster: &Native, partition: &str) {
    cluster.root("n1", "scontrol update NodeName=n1 State=DRAIN Reason=fans");
    let output = cluster.as_root("n1", &format!("fabric-check survey {partition}"));
    output.says("batch 1 of 2, n[2-3]: checking").says("batch 2 of 2, n[4-6]: checking");
    output.prints(" among 5 nodes; 10 ports passed");

    settle(cluster);
    cluster.root("n1", "scontrol update NodeName=n2 State=DRAIN Reason=fans");
    let output = cluster.as_root("n1", &format!("fabric-check survey {partition}"));
    output.exits(75).prints("no other node of its batch or its block was idle").prints("6 ports passed");
}

#[test]
fn since_24_11_a_survey_cuts_its_batches_by_block() {
    is_surveyed_by_block(&in_blocks(""), "lab");
}

/// The nearest nodes of n3 are n2 and n4, and n1 is out, so two witnesses would span both blocks.
fn is_rechecked_within_a_block(cluster: &Native) {
    cluster.root("n1", "scontrol update NodeName=n1 State=DRAIN Reason=fans");
    drain(cluster, "n3");
    cluster.as_root("n1", "fabric-check recheck n3").exits(0).prints("n3 passes with n2, and is resumed");

    settle(cluster);
    cluster.root(
        "n1",
        "scontrol update NodeName=n4 Comment='FC:rail1 suspect rxe1: RDMA fails with n9 (job 7)'",
    );
    cluster.fault("black-hole", "n4", 1);
    cluster
        .as_root("n1", "fabric-check recheck n4")
        .exits(69)
        .prints("n4 is drained: ")
        .prints("with n[5-6]");
}

#[test]
fn since_24_11_a_recheck_takes_its_witnesses_from_the_nodes_block() {
    // Under a Prolog, the node and its witnesses must be one job.
    is_rechecked_within_a_block(&in_blocks("Prolog=/bin/true"));
}

#[test]
fn since_24_11_a_node_with_no_witness_in_its_block_is_rechecked_with_another_block() {
    let cluster = in_blocks("");
    cluster.root("n1", "scontrol update NodeName=n[1-2] State=DRAIN Reason=fans");
    drain(&cluster, "n3");
    cluster.as_root("n1", "fabric-check recheck n3").exits(0).prints("n3 passes with n[4-5], and is resumed");
}

#[test]
fn since_24_11_a_recheck_waits_in_the_queue_for_its_own_block() {
    let cluster = in_blocks("Prolog=/bin/true");
    drain(&cluster, "n3");
    let job = cluster.user("salloc --no-shell --exclusive -N2 -w n[1-2] --job-name=busy");
    job.exits(0);
    let waiting = cluster.start_as_root("n1", "fabric-check recheck n3");
    let is_pending = "[[ $(squeue --noheader --name=fabric-check --states=pending) ]]";
    cluster.root(
        "n1",
        &format!("until {is_pending}; do ((SECONDS < 60)); sleep 0.1; done; scancel --name=busy"),
    );
    waiting.finish().exits(0).prints("n3 passes with n[1-2], and is resumed");
}

#[test]
#[ignore = "needs Slurm 26.05"]
fn since_26_05_the_tree_of_the_jobs_partition_counts_though_the_default_is_flat() {
    let options = "-p other";
    a_dead_uplink_drains_nobody_and_a_dead_rail_does(
        &with_flat_default(TREE, "cables"),
        options,
        "switch ib.b",
    );
    a_dead_unit_is_named(&with_flat_default(TREE, "cables"), options, "switch ib.b");
}

#[test]
#[ignore = "needs Slurm 26.05"]
fn since_26_05_a_job_in_a_flat_partition_is_judged_by_a_topology_that_no_partition_has() {
    let cluster = with_flat_default(TREE, "none");
    cluster.configure_slurm("PrivateData=partitions,nodes");
    a_dead_uplink_drains_nobody_and_a_dead_rail_does(&cluster, "-p lab,other", "switch ib.b");
}

#[test]
#[ignore = "needs Slurm 26.05"]
fn since_26_05_a_survey_goes_by_the_blocks_of_its_own_partition() {
    let cluster = with_flat_default(RACKS, "racks");
    cluster.as_root("n1", "fabric-check survey lab").says("batch 1 of 1, n[1-6]: checking");
    settle(&cluster);
    is_surveyed_by_block(&cluster, "other");
}

#[test]
#[ignore = "needs Slurm 26.05"]
fn since_26_05_a_recheck_goes_by_the_blocks_of_its_own_partition() {
    let cluster = with_flat_default(RACKS, "racks");
    cluster.configure_slurm("Prolog=/bin/true\nPartitionName=lab Nodes=ALL Default=YES State=DOWN");
    is_rechecked_within_a_block(&cluster);
}
