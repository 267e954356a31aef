//! Sound nodes stay in service when jobs of one or two nodes meet a faulty switch, or a faulty partner.

use crate::support::*;

fn check_on(cluster: &Native, nodes: &str) -> Output {
    cluster.user(&format!("srun -N{} -w {nodes} --fabric-check {REPORT} true", nodes.split(',').count()))
}

#[test]
fn one_node_jobs_drain_nobody_for_a_switch_that_is_off() {
    let cluster = four_nodes();
    cluster.user(&check("quick")).exits(0);
    cluster.ports("rxe1").for_each(|port| port.take_down());
    cluster.user(&check("quick")).exits(69).says("n[1-4] annotated");
    for node in cluster.nodes() {
        check_on(&cluster, node)
            .exits(69)
            .says("annotated, not drained: no other node of the step has shown");
    }
    assert_eq!(cluster.drained(), [""; 0]);
}

/// Eight nodes whose caps would allow four drains. Rail 1 of the first four is behind a leaf that is off.
fn half_behind_a_dead_leaf(nodes_per_leaf: Option<usize>) -> Native {
    let cluster = start(8, "", Site { nodes_per_leaf, ..without_gpus() });
    cluster.configure(&format!("{KNOWN_RAILS}\n[drain]\nmax_share = 1"));
    cluster.nodes()[..4].iter().for_each(|node| cluster.fault("port-down", node, 1));
    cluster
}

#[test]
fn with_no_topology_a_dead_leaf_drains_two_nodes_and_then_reads_as_a_switch() {
    let cluster = half_behind_a_dead_leaf(None);
    for node in ["n1", "n2"] {
        check_on(&cluster, &format!("{node},n7,n8")).exits(69).says(&format!("{node} drained"));
    }
    for node in ["n3", "n4"] {
        check_on(&cluster, &format!("{node},n7,n8")).exits(69).says("so it is probably a switch's");
    }
    let [drained, annotated] = [cluster.drained(), cluster.annotated()];
    assert_eq!((drained.len(), annotated.len()), (2, 2));
    assert!(drained[1].contains("the same on n1, so check their switch"), "{drained:?}");
    assert!(annotated[1].contains("the same on n[1-3], so check their switch"), "{annotated:?}");
}

#[test]
fn with_a_topology_a_dead_leaf_drains_nobody_and_a_dead_cable_still_does() {
    let cluster = half_behind_a_dead_leaf(Some(4));
    for node in &cluster.nodes()[..4] {
        check_on(&cluster, &format!("{node},n7,n8")).exits(69).says("the node's own switch may be off");
    }
    assert!(cluster.annotated()[3].contains("the same on n[1-3], so check their switch"));
    cluster.fault("port-down", "n7", 1);
    check_on(&cluster, "n7,n8").exits(69);
    cluster.assert_only_drained("n7|FC:rail1 link down rxe1: port state DOWN at ");
}

#[test]
fn three_partners_settle_which_node_of_a_pair_is_at_fault() {
    let cluster = four_nodes();
    cluster.fault("black-hole", "n2", 1);
    check_on(&cluster, "n1,n2").exits(69);
    check_on(&cluster, "n2,n3").exits(69);
    let comments: Vec<_> =
        cluster.annotated().iter().map(|line| line.split(';').next().unwrap().to_owned()).collect();
    let suspect = |node, partners| format!("{node}|FC:rail1 suspect rxe1: RDMA fails with {partners}");
    assert_eq!(comments, [suspect("n1", "n2"), suspect("n2", "n1,n3"), suspect("n3", "n2")]);
    assert_eq!(cluster.drained(), [""; 0]);

    check_on(&cluster, "n2,n4").exits(69).says("n2 drained");
    cluster.assert_only_drained("n2|FC:rail1 dead rxe1: RDMA fails in three jobs; confirmed with n[1,3-4]");
    assert_eq!(cluster.annotated(), [""; 0]);
}

#[test]
fn pairs_settle_nothing_once_a_pair_without_the_node_has_failed_too() {
    let cluster = four_nodes();
    cluster.ports("rxe1").for_each(|port| port.black_hole());
    for pair in ["n3,n4", "n1,n2", "n2,n3", "n2,n4"] {
        check_on(&cluster, pair).exits(69);
    }
    assert_eq!((cluster.drained().len(), cluster.annotated().len()), (0, 4));
}

#[test]
fn a_small_partition_is_not_drained_away() {
    let cluster = start(4, "PartitionName=small Nodes=n[1-2] State=UP", without_gpus());
    cluster.configure(KNOWN_RAILS);
    cluster.fault("port-down", "n1", 0);
    check_on(&cluster, "n1,n3").exits(69).says("n1 drained");
    cluster.fault("port-down", "n2", 1);
    check_on(&cluster, "n2,n3").exits(69).says("n2 annotated, not drained: the partition's cap");
    cluster.fault("port-down", "n4", 1);
    check_on(&cluster, "n3,n4").exits(69).says("n4 drained");
}

#[test]
fn arp_flux_is_the_sites_and_blames_no_node() {
    let mut site = in_one_subnet(without_gpus());
    site.sysctls.clear();
    let cluster = start(3, "", site);
    cluster.fault("black-hole", "n2", 1);
    check_on(&cluster, "n1,n2,n3").exits(69).says("arp_ignore=1");
    assert!(named(&cluster).contains(&"n2 1 rail-unreachable site".into()), "{:?}", named(&cluster));
    assert_eq!(cluster.drained(), [""; 0]);

    cluster.everywhere("echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore");
    check_on(&cluster, "n1,n2,n3").exits(69);
    cluster.assert_only_drained("n2|FC:rail1 dead");
}

#[test]
fn a_flood_of_rdma_or_ip_packets_only_annotates() {
    let cluster = four_nodes();
    cluster.fault("black-hole", "n2", 1);
    let interface = "/sys/class/net/$(</sys/class/infiniband/rxe1/parent)";
    cluster.root("n2", &format!("cd {interface}; rm -r statistics; mkdir statistics"));
    for counter in [
        "/sys/class/infiniband/rxe1/ports/1/counters/port_rcv_packets",
        &format!("{interface}/statistics/rx_packets"),
    ] {
        let grow = format!("echo $((count += 1000000)) >{counter}.new; mv {counter}.new {counter}");
        cluster.root("n2", &format!("{grow}; : >/tmp/layer/flood"));
        let flood = cluster
            .start_as_root("n2", &format!("while [ -e /tmp/layer/flood ]; do {grow}; sleep 0.02; done"));
        check_on(&cluster, "n1,n2,n3").exits(69).says("n2 annotated, not drained: the port received a flood");
        cluster.root("n2", "rm /tmp/layer/flood");
        flood.finish().exits(0);
    }
    check_on(&cluster, "n1,n2,n3").exits(69).says("n2 drained");
}

#[test]
fn a_retests_own_traffic_at_400_gbps_is_no_flood() {
    let cluster = start(3, "", Site::named("dgx-h100"));
    cluster.fault("gpu-dead", "n2", 0);
    cluster.user("srun -N3 --gres=gpu:8 --fabric-check true").exits(69).says("n2 drained");
}

#[test]
fn one_node_jobs_stop_draining_for_gpudirect_that_is_broken_everywhere() {
    let cluster = start(5, "", Site::named("lab"));
    cluster.configure("[gpu]\ndirect = \"expected\"\n[drain]\nmax_share = 1");
    let check_gpus = |nodes: &str| cluster.user(&format!("srun -w {nodes} --gres=gpu:2 --fabric-check true"));
    ["n1", "n2", "n3"].into_iter().for_each(|node| cluster.fault_all("no-gpudirect", node));
    check_gpus("n1").exits(69).says("n1 drained");
    check_gpus("n2").exits(69).says("n2 drained");
    check_gpus("n3").exits(69).says("n3 annotated, not drained: the cause may be a driver");
    // Two nodes on which it works show that the drivers are sound.
    check_gpus("n[3-5]").exits(69).says("n3 drained");
}
