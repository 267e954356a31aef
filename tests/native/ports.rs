//! What a port's own state, events and settings show.

use crate::support::*;

#[test]
fn a_node_with_no_device_is_blamed_on_the_job_unless_the_site_sets_a_minimum_of_rails() {
    let cluster = four_nodes();
    ["rxe0", "rxe1"].iter().for_each(|port| _ = cluster.port("n3", port).remove());
    cluster.user(&check("quick")).exits(0).says("starting the job anyway: n3: no RDMA port, unlike n[1-2,4]");
    assert_eq!(named_in_groups(&cluster), ["n3 null no-rdma-device job"]);
    cluster.assert_nodes_untouched();

    cluster.configure("[rails]\nat_least = 2");
    cluster.user(&check("quick")).exits(69).says("n3 rails 0,1: has 0 RDMA ports, and the site expects 2");
    assert_eq!(named_in_groups(&cluster), ["n3 0 port-missing node", "n3 1 port-missing node"]);
    cluster.assert_only_drained("n3|FC:rail0 NIC gone: 0 of the 2 ports");
}

#[test]
fn a_device_file_is_the_nodes_fault_only_if_root_lacks_it_too() {
    let cluster = four_nodes();
    let file = cluster.port("n2", "rxe1").device_file();
    cluster.root("n2", &format!("rm {file}"));
    cluster.root("n3", &format!("chmod 600 {file}"));
    cluster.configure(KNOWN_RAILS);
    cluster.user(&check("quick")).exits(69).says("its file is missing from /dev/infiniband");
    assert_eq!(named_in_groups(&cluster), ["n2 1 device-unusable node", "n3 1 device-unusable job"]);
    cluster.assert_only_drained("n2|FC:rail1 no device");
}

#[test]
fn an_unused_port_is_healthy_and_a_gid_slot_that_one_node_lacks_is_blamed_on_the_job() {
    let cluster = four_nodes();
    cluster.ports("rxe1").for_each(|port| port.take_down());
    cluster.user(&check("strict")).exits(0).says("4 nodes x 1 rail ok");
    assert_eq!(named_in_groups(&cluster), [""; 0]);

    for (port, node) in cluster.ports("rxe0").zip(1..4) {
        port.add_address(&format!("10.79.0.{node}/24"), None);
    }
    cluster.user(&format!("NCCL_IB_GID_INDEX=2 {}", check("quick"))).exits(69).says("an empty GID slot");
    assert_eq!(named_in_groups(&cluster), ["n4 0 address-setting job"]);
    cluster.assert_nodes_untouched();
}

#[test]
fn an_odd_mtu_warns_and_annotates_until_it_is_put_right() {
    let cluster = four_nodes();
    cluster.set_mtu("n3", 1, 1500);
    cluster
        .user(&check("strict"))
        .exits(0)
        .says("its RDMA MTU is 1024, and that of others on this rail is 4096");
    assert_eq!(named_in_groups(&cluster), ["n3 1 mtu-mismatch node"]);
    assert_eq!(
        (cluster.drained(), as_shown(cluster.annotated())),
        (vec![], vec!["n3|FC:rail1 MTU rxe1: i".into()])
    );

    cluster.set_mtu("n3", 1, 9000);
    cluster.user(&check("strict")).exits(0);
    cluster.assert_nodes_untouched();
}

#[test]
fn arp_flux_in_one_subnet_is_blamed_on_the_site() {
    let cluster = start(4, "", in_one_subnet(without_gpus()));
    cluster.root("n2", "echo 0 | tee /proc/sys/net/ipv4/conf/rail[01]/arp_ignore");
    cluster.user(&check("quick")).exits(0).says("arp_ignore=1");
    assert_eq!(named_in_groups(&cluster), ["n2 0 shared-subnet site", "n2 1 shared-subnet site"]);
    assert_eq!((cluster.drained().len(), cluster.annotated().len()), (0, 1));
}

#[test]
fn a_node_that_loses_every_rail_fails_and_crashes_nothing() {
    let cluster = four_nodes();
    cut_under_load(&cluster, &[0, 1]).exits(69).says("FAILED, job not started");
    assert_eq!(named_in_groups(&cluster), ["n2 0 rail-unreachable node", "n2 1 rail-unreachable node"]);
    cluster.assert_nothing_left();
}
