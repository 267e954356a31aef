//! A check passes only if every node has proven its compute rails. Each cluster first passes while it is healthy.

use crate::harness::Port;
use crate::harness::site::Link;
use crate::support::*;
use crate::verdicts::*;

const B200_RAILS: [&str; 8] =
    ["mlx5_4", "mlx5_5", "mlx5_6", "mlx5_7", "mlx5_8", "mlx5_9", "mlx5_10", "mlx5_11"];
const NOTHING_TESTED: &str = "warn not-checked unknown: n1,n2,n3";
const ALL_ANNOTATED: &str = "annotated: n1,n2,n3";

fn cpu_cluster(nodes: usize) -> Native {
    healthy(nodes, Site::named("cpu-cluster"), "1 rail")
}

fn dgx(nodes: usize) -> Native {
    healthy(nodes, Site::named("dgx-h100"), "8 rails")
}

fn on_every_node(cluster: &Native, devices: &[&str], fault: fn(&Port<'_>)) {
    devices.iter().flat_map(|device| cluster.ports(device)).for_each(|port| fault(&port));
}

#[test]
fn the_management_port_does_not_stand_in_for_hcas_that_are_all_down() {
    let cluster = cpu_cluster(3);
    on_every_node(&cluster, &["mlx5_0"], |port| port.take_down());
    let step = Step::run(&cluster, "");
    step.is(&["0 inconclusive", NOTHING_TESTED, "warn port-down fabric: n[1-3] mlx5_0"]);
    assert!(step.tested() == ["mlx5_0"] && !step.output.stderr.contains(" ok"), "{:#?}", step.output);
    Step::with_options(&cluster, "", "--fabric-check=strict").output.exits(69);

    // A job that selects only these HCAs has nothing to fall back on.
    Step::run(&cluster, "UCX_NET_DEVICES=mlx5_0:1").is(&[
        "69 fail",
        "fail no-working-port unknown: n1,n2,n3",
        "warn port-down fabric: n[1-3] mlx5_0",
    ]);
}

#[test]
fn a_cpu_cluster_without_a_subnet_manager_fails() {
    let cluster = cpu_cluster(3);
    on_every_node(&cluster, &["mlx5_0"], |port| port.lose_subnet_manager());
    Step::run(&cluster, "").is(&["69 fail", "fail port-inactive fabric: n[1-3] mlx5_0", ALL_ANNOTATED]);
}

#[test]
fn a_dgx_without_a_subnet_manager_fails() {
    let cluster = dgx(3);
    on_every_node(&cluster, &DGX_RAILS, |port| port.lose_subnet_manager());
    let finding = format!("fail port-inactive fabric: n[1-3] {}", DGX_RAILS.join(","));
    Step::run(&cluster, "").is(&["69 fail", &finding, ALL_ANNOTATED]);
}

#[test]
fn storage_ports_do_not_stand_in_for_rails_that_are_all_down() {
    for site in ["dgx-h100", "hgx-h100"] {
        let cluster = healthy(3, Site::named(site), "8 rails");
        on_every_node(&cluster, &DGX_RAILS, |port| port.take_down());
        let finding = format!("warn port-down fabric: n[1-3] {}", DGX_RAILS.join(","));
        let step = Step::run(&cluster, "");
        assert_eq!(step.is(&["0 inconclusive", NOTHING_TESTED, &finding]).tested(), DGX_RAILS);
        // The storage ports do not stand in even if the job's prefix selects them too.
        Step::run(&cluster, "NCCL_IB_HCA=mlx5").is(&["0 inconclusive", NOTHING_TESTED, &finding]);
    }
}

#[test]
fn rails_that_are_all_active_and_silent_fail() {
    let cluster = dgx(3);
    on_every_node(&cluster, &DGX_RAILS, |port| port.black_hole());
    let finding = format!("fail rail-unreachable fabric: n[1-3] {}", DGX_RAILS.join(","));
    Step::run(&cluster, "").is(&["69 fail", &finding, ALL_ANNOTATED]);
}

#[test]
fn one_rail_that_is_silent_on_every_node_fails() {
    let cluster = dgx(3);
    on_every_node(&cluster, &["mlx5_5"], |port| port.black_hole());
    Step::run(&cluster, "").is(&["69 fail", "fail rail-unreachable fabric: n[1-3] mlx5_5", ALL_ANNOTATED]);
}

#[test]
fn one_rail_that_is_down_on_every_node_warns() {
    let cluster = dgx(3);
    on_every_node(&cluster, &["mlx5_5"], |port| port.take_down());
    Step::run(&cluster, "").is(&["0 warn", "warn port-down fabric: n[1-3] mlx5_5"]).says(" x 7 rails ok");
}

#[test]
fn half_the_rails_down_on_every_node_warn_though_every_gpu_keeps_one() {
    for (site, devices) in [("gb200", ["mlx5_1", "mlx5_5"]), ("azure-mana", ["mlx5_ib2", "mlx5_ib3"])] {
        let cluster = healthy(3, Site::named(site), "4 rails");
        on_every_node(&cluster, &devices, |port| port.take_down());
        let finding = format!("warn port-down fabric: n[1-3] {}", devices.join(","));
        Step::run(&cluster, "").is(&["0 warn", &finding]).says(" x 2 rails ok");
    }
}

#[test]
fn a_device_that_the_job_names_warns_if_it_is_down_on_every_node() {
    let cluster = healthy(3, without_gpus(), "2 rails");
    on_every_node(&cluster, &["rxe1"], |port| port.take_down());
    Step::run(&cluster, "").passes("1 rail");
    Step::run(&cluster, "NCCL_IB_HCA==rxe0,rxe1").is(&["0 warn", "warn port-down fabric: n[1-3] rxe1"]);
}

#[test]
fn management_ports_do_not_stand_in_for_hcas_that_are_gone() {
    let cluster = cpu_cluster(4);
    ["n2", "n3"].iter().for_each(|node| _ = cluster.port(node, "mlx5_0").remove());
    Step::run(&cluster, "")
        .is(&["0 inconclusive", "warn not-checked unknown:"])
        .says("n[1,4] and n[2-3] have no rail in common");
}

#[test]
fn a_storage_port_does_not_stand_in_for_a_rails_card_that_is_gone() {
    let cluster = dgx(3);
    cluster.port("n2", "mlx5_5").remove();
    Step::run(&cluster, "").is(&["0 warn", "warn port-missing unknown: n2"]).says(" x 7-8 rails ok");
    cluster.configure("rails.at_least = 8");
    cluster.as_root("n1", "fabric-check inspect").exits(0);
    cluster.as_root("n2", "fabric-check inspect").exits(69);
}

#[test]
fn a_selected_card_that_is_gone_is_found_missing_though_another_has_its_name() {
    let cluster = three_nodes();
    Step::run(&cluster, "NCCL_IB_HCA=rxe").passes("2 rails");
    swap_names(&cluster, "n2");
    cluster.port("n2", "rxe1").remove();
    Step::run(&cluster, "NCCL_IB_HCA=rxe").is(&[
        "69 fail",
        "fail port-missing node: n2 0000:2d:00.0",
        "drained: n2",
    ]);
}

#[test]
fn the_sites_minimum_counts_only_rails_that_work() {
    for (site, rails, device) in [("dgx-h100", 8, "mlx5_5"), ("cpu-cluster", 1, "mlx5_0")] {
        let cluster = start(3, "", Site::named(site));
        cluster.configure(&format!("rails.at_least = {rails}"));
        Step::run(&cluster, "").is(&["0 pass"]);
        forget_history(&cluster);
        on_every_node(&cluster, &[device], |port| port.take_down());
        let finding = format!("fail port-down fabric: n[1-3] {device}");
        Step::run(&cluster, "").is(&["69 fail", &finding, ALL_ANNOTATED]);
        cluster.user("fabric-check inspect").exits(69).prints(&format!("fail: {device}: the link is down"));
    }
}

#[test]
fn nvlink_ports_are_never_tested_though_all_rails_are_down() {
    let cluster = healthy(3, Site::named("hgx-b200"), "8 rails");
    // This prefix selects the NVLink ports too.
    assert_eq!(Step::run(&cluster, "NCCL_IB_HCA=mlx5").passes("8 rails").tested(), B200_RAILS);
    forget_history(&cluster);
    on_every_node(&cluster, &B200_RAILS, |port| port.take_down());
    let rails = B200_RAILS.join(",");
    let step = Step::run(&cluster, "");
    let finding = format!("warn port-down fabric: n[1-3] {rails}");
    assert_eq!(
        step.is(&["69 fail", "fail no-working-port unknown: n1,n2,n3", &finding]).tested(),
        B200_RAILS
    );

    let finding = format!("warn port-down unknown: n1 {rails}");
    Step::with_options(&cluster, "", "-N1 -w n1").is(&[
        "69 fail",
        "fail no-working-port unknown: n1",
        &finding,
    ]);
    assert_eq!(cluster.port("n1", "mlx5_0").count("cable/sent_packets"), 0);
}

#[test]
fn a_node_whose_only_hca_is_down_is_named() {
    let cluster = cpu_cluster(3);
    cluster.port("n2", "mlx5_0").take_down();
    Step::run(&cluster, "").is(&["69 fail", "fail port-down unknown: n2 mlx5_0", "annotated: n2"]);
}

#[test]
fn smi_ports_that_go_down_with_a_rail_count_for_nothing() {
    let cluster = healthy(3, Site::named("xdr"), "4 rails");
    cluster.port("n2", "mlx5_1").take_down();
    Step::run(&cluster, "").is(&["69 fail", "fail port-down unknown: n2 mlx5_1", "annotated: n2"]);
}

#[test]
fn a_virtual_function_is_treated_like_any_rail() {
    let cluster = healthy(3, Site::named("sr-iov"), "4 rails");
    on_every_node(&cluster, &["mlx5_5"], |port| port.take_down());
    Step::run(&cluster, "").is(&["0 warn", "warn port-down fabric: n[1-3] mlx5_5"]);

    ["n1", "n3"].iter().for_each(|node| cluster.port(node, "mlx5_5").bring_up());
    Step::run(&cluster, "").is(&["69 fail", "fail port-down unknown: n2 mlx5_5", "annotated: n2"]);

    cluster.port("n2", "mlx5_5").bring_up();
    Step::run(&cluster, "").passes("4 rails");
    cluster.port("n2", "mlx5_5").take_down();
    Step::run(&cluster, "").is(&["69 fail", "fail port-down node: n2 mlx5_5", "drained: n2"]);
}

#[test]
fn a_physical_function_that_a_pod_cannot_open_does_not_stand_in_for_its_virtual_one() {
    let mut site = Site::named("sr-iov");
    for nics in &mut site.nics {
        nics.link = Link::InfiniBand;
        nics.addresses = Vec::new();
    }
    let cluster = healthy(3, site, "4 rails");
    on_every_node(&cluster, &["mlx5_5"], |port| port.take_down());
    Step::run(&cluster, "").is(&["0 warn", "warn port-down fabric: n[1-3] mlx5_5"]);
}

#[test]
fn a_virtual_function_that_works_on_nodes_with_the_same_hardware_is_not_idle() {
    // The physical functions are rails too, so nothing on n2 itself shows that it has lost one.
    let mut site = Site::named("sr-iov");
    site.nics[1].lacks_device_file = false;
    site.nics[1].addresses = vec!["10.101.{nic}.{node}/24".into()];
    let cluster = healthy(3, site, "8 rails");
    cluster.port("n2", "mlx5_5").take_down();
    Step::run(&cluster, "").is(&["69 fail", "fail port-down unknown: n2 mlx5_5", "annotated: n2"]);
}

#[test]
fn of_two_nodes_the_one_whose_rail_is_down_is_named() {
    // On the first site a GPU is beside each NIC. On the second, nothing on the node shows that the port is a rail.
    for site in [Site::named("lab"), without_gpus()] {
        let cluster = healthy(2, site, "2 rails");
        cluster.port("n2", "rxe1").take_down();
        Step::run(&cluster, "").is(&["69 fail", "fail port-down unknown: n2 rxe1", "annotated: n2"]);
    }
}

#[test]
fn a_roce_cluster_whose_only_nic_has_the_default_route_and_an_uncabled_port_passes() {
    for second in ["ethernet", "infiniband"] {
        let mut site = Site::named("cpu-cluster");
        site.nics.remove(0);
        let nic = format!(
            "nics = [{{ model = 'connectx-6-dx', devices = ['mlx5_2'], pci = ['29:00.1'], link = '{second}' }}]"
        );
        let cluster = healthy(3, site.with_nics(&nic), "1 rail");
        cluster.port("n2", "mlx5_1").black_hole();
        Step::run(&cluster, "").is(&["69 fail", "fail rail-unreachable node: n2 mlx5_1", "drained: n2"]);
    }
}
