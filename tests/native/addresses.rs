//! A test uses the address that the job's library will, and a warden that knows none of the job's settings drains no
//! healthy node.

use crate::support::*;
use crate::verdicts::*;

/// Each of these chooses an address on VLAN 100.
const ON_VLAN: [&str; 7] = [
    "NCCL_IB_GID_INDEX=2",
    "NCCL_IB_ADDR_RANGE=10.79.0.0/16",
    "NCCL_IB_ADDR_FAMILY=AF_INET6",
    "UCX_IB_GID_INDEX=2",
    "NVSHMEM_IB_GID_INDEX=2",
    "NVSHMEM_IB_ADDR_RANGE=10.79.0.0/16",
    "MORI_IB_GID_INDEX=2",
];

fn with_a_vlan() -> Native {
    let cluster = start(3, "", without_gpus());
    for rail in 0..2 {
        for (port, node) in cluster.ports(&format!("rxe{rail}")).zip(1..) {
            port.add_address(&format!("10.79.{rail}.{node}/24"), Some(100));
            port.add_address(&format!("fd00:{rail}::{node}/64"), Some(100));
        }
    }
    cluster
}

#[test]
fn a_vlan_that_is_dead_on_one_node_refuses_the_jobs_that_choose_it() {
    let cluster = with_a_vlan();
    cluster.configure("traffic.give_up_after = '100ms'");
    cluster.port("n2", "rxe1").set("cable/gbps.vlan100", 0);
    Step::run(&cluster, "").passes("2 rails");
    for variables in ON_VLAN {
        Step::run(&cluster, variables).is(&["69 fail", "fail rail-unreachable job: n2 rxe1"]);
    }
}

#[test]
fn a_job_on_a_vlan_starts_although_the_first_address_is_closed() {
    let cluster = with_a_vlan();
    cluster.ports("rxe0").chain(cluster.ports("rxe1")).for_each(|port| _ = port.set("cable/gbps.vlan0", 0));
    for variables in ON_VLAN {
        Step::run(&cluster, variables).passes("2 rails");
    }

    // The wardens use the closed address, on which the witnesses fail too.
    cluster.port("n2", "rxe1").set("cable/gbps.vlan100", 0);
    Step::run(&cluster, ON_VLAN[1]).output.exits(69);
    assert_eq!(cluster.drained(), [""; 0]);
}

#[test]
fn roce_v1_passes_on_a_flat_network_and_crosses_no_router() {
    let v1 = "NCCL_IB_ROCE_VERSION_NUM=1";
    let step = Step::run(&start(3, "", Site::named("one-subnet-roce")), v1);
    step.passes("4 rails");
    let paths = &step.report["paths"][0];
    assert!(paths["coverage"].is_null() && paths["reason"].as_str().unwrap().contains("RoCE v1"), "{paths}");
    let cluster = healthy(3, Site::named("routed-roce"), "8 rails");
    Step::run(&cluster, &format!("{v1} NCCL_IB_HCA=mlx5_0"))
        .is(&["69 fail", "fail rail-unreachable job: n1,n2,n3 mlx5_0"]);
}

#[test]
fn on_ipv6_only_rails_a_job_that_may_use_nccl_is_told_to_set_the_family() {
    let mut site = Site::named("ipv6-roce");
    site.job.clear();
    let cluster = healthy(3, site, "4 rails");
    let with_gpus = |variables| Step::with_options(&cluster, variables, "--gres=gpu:4 --fabric-check");
    let warned = ["0 warn", "warn address-setting job: n[1-3] mlx5_0,mlx5_1,mlx5_2,mlx5_3"];
    with_gpus("").is(&warned).says("NCCL_IB_ADDR_FAMILY=AF_INET6");
    Step::without_wardens(&cluster, "NCCL_DEBUG=WARN").is(&warned);
    with_gpus("NCCL_IB_ADDR_FAMILY=AF_INET6").passes("4 rails");
    with_gpus("NCCL_IB_GID_INDEX=3").passes("4 rails");
}

#[test]
fn a_stray_ipv4_address_on_an_ipv6_rail_drains_nobody() {
    let mut site = Site::named("ipv6-roce");
    site.nodes_per_leaf = Some(3);
    let cluster = start(3, "", site);
    cluster.port("n2", "mlx5_1").add_address("169.254.7.7/16", None);
    Step::run(&cluster, "").passes("4 rails");
    Step::run(&cluster, "NCCL_IB_ADDR_FAMILY=")
        .says("n2 rail 1 (mlx5_1): one end has an IPv4 address")
        .output
        .exits(69);
    assert_eq!(cluster.drained(), [""; 0]);
}

#[test]
fn a_rail_that_has_lost_its_address_on_every_node_warns() {
    let cluster = healthy(3, without_gpus(), "2 rails");
    cluster.ports("rxe1").for_each(|port| port.remove_addresses());
    Step::run(&cluster, "").is(&["0 warn", "warn address-missing site: n[1-3] rxe1"]);
    cluster
        .as_root("n2", "fabric-check inspect")
        .exits(0)
        .prints("rxe1: the port has only a link-local address");

    // A fabric may have no addresses at all.
    cluster.ports("rxe0").for_each(|port| port.remove_addresses());
    Step::run(&cluster, "").passes("2 rails");
}

#[test]
fn infiniband_routers_are_crossed_by_flid_with_or_without_the_jobs_settings() {
    let cluster = start(4, "", Site::named("infiniband-routers"));
    Step::with_options(&cluster, "", "--gres=gpu:2 --fabric-check=full").passes("2 rails");
    // This slot has no FLID, so the job's packets stay in their subnet, and the wardens' do not.
    Step::run(&cluster, "NCCL_IB_ROUTABLE_FLID_GID_INDEX=2").output.exits(69);
    cluster.assert_nodes_untouched();
}

#[test]
fn address_resolution_is_tried_again_before_it_is_judged() {
    let cluster = healthy(3, without_gpus(), "2 rails");
    cluster.port("n2", "rxe1").set("cable/resolution_timeouts", 3);
    Step::run(&cluster, "").passes("2 rails");
    cluster.port("n2", "rxe1").set("cable/resolution_timeouts", 1_000_000);
    Step::run(&cluster, "")
        .is(&["69 fail", "fail rail-unreachable node: n2 rxe1", "drained: n2"])
        .says("no route or ARP/neighbour entry");
}

#[test]
fn a_default_route_outside_the_main_table_marks_the_management_port() {
    let mut site = Site::named("one-subnet-roce");
    site.virtual_machine = true;
    site.nics[1].gbps = 400.0;
    site.nics[1].model = site.nics[0].model.clone();
    let cluster = start(3, "", site);
    cluster.everywhere("ip route flush exact 0/0; ip route add default dev eth4 table 1001");
    cluster.port("n2", "mlx5_4").black_hole();
    let step = Step::run(&cluster, "");
    assert_eq!(step.passes("4 rails").report["nodes"][1]["other_ports"][0]["role"], "management");
}
