//! Only a port that the job will use, or that the site expects, may refuse the job or blame a node. Others cost no time.

use serde_json::{Value, json};

use crate::support::*;
use crate::verdicts::*;

/// A pass takes the all-gathers of one round, and those of the inspections.
const ALL_GATHERS_OF_A_PASS: usize = 5;
const ONLY_FIRST_RAIL: &str = "NCCL_IB_HCA==rxe0";

/// The lab's GPU nodes, with the storage port `store` and the management port `front`.
fn with_other_ports() -> Site {
    Site::named("lab").with_nics(
        "[[nics]]\nmodel = 'soft-roce'\ndevices = ['store']\npci = ['50:00.0']\nlink = 'ethernet'\ngbps = 2.5\n\
         network = 'storage'\naddresses = ['10.2.0.{node}/24']\n\
         [[nics]]\nmodel = 'soft-roce'\ndevices = ['front']\npci = ['60:00.0']\nlink = 'ethernet'\ngbps = 2.5\n\
         network = 'front'\naddresses = ['10.1.0.{node}/24']\ndefault_route = true\n\
         [[nics]]\nmodel = 'soft-roce'\ndevices = ['spare']\npci = ['60:00.1']\nlink = 'ethernet'",
    )
}

/// The devices that have carried a check, according to the node's history.
fn devices_in_history(cluster: &Native, node: &str) -> Vec<String> {
    let history = json(&cluster.root(node, &format!("cat {STATE}/history.json")));
    let carried = history["ports"].as_array().unwrap().iter().filter(|port| port["carried"] == true);
    let mut devices: Vec<_> = carried.map(|port| port["device"].as_str().unwrap().to_owned()).collect();
    devices.sort();
    devices
}

/// The first release recorded the port `storage` just like the rails, and recorded no roles.
fn rewrite_history_as_first_release(cluster: &Native, storage: &str) {
    let edit =
        format!("del(.ports[].as_rail) | (.ports[] | select(.device == \"{storage}\") | .carried) = true");
    cluster.everywhere(&format!(
        "jq '{edit}' {STATE}/history.json >/tmp/new; cat /tmp/new >{STATE}/history.json"
    ));
}

#[track_caller]
fn assert_takes_one_round(cluster: &Native, variables: &str) {
    assert_eq!(
        Step::without_wardens(cluster, variables).is(&["0 pass"]).all_gathers(),
        ALL_GATHERS_OF_A_PASS
    );
}

#[test]
fn a_silent_storage_or_second_front_end_port_refuses_nothing() {
    let list = format!("NCCL_IB_HCA=={}", DGX_RAILS.join(","));
    for (site, rails, device, list) in [
        ("dgx-h100", "8 rails", "mlx5_7", list.as_str()),
        ("hgx-h100", "8 rails", "mlx5_7", "NCCL_IB_HCA=^=mlx5_1,mlx5_7"),
        ("gb200", "4 rails", "mlx5_3", "UCX_NET_DEVICES=mlx5_[0-1]:1,mlx5_[4-5]:1"),
    ] {
        let cluster = healthy(3, Site::named(site), rails);
        cluster.port("n2", device).black_hole();
        Step::run(&cluster, "").passes(rails);
        Step::run(&cluster, list).passes(rails);
        assert_eq!(cluster.port("n2", device).count("cable/sent_packets"), 0);
    }
}

#[test]
fn a_storage_port_that_is_down_after_it_has_carried_a_check_refuses_nothing() {
    let cluster = healthy(3, Site::named("dgx-h100"), "8 rails");
    Step::run(&cluster, "NCCL_IB_HCA=mlx5").passes("8 rails and 3 selected ports");
    assert_eq!(devices_in_history(&cluster, "n2").len(), 8);
    cluster.port("n2", "mlx5_7").take_down();
    Step::run(&cluster, "").passes("8 rails");

    rewrite_history_as_first_release(&cluster, "mlx5_7");
    Step::run(&cluster, "").passes("8 rails");
    cluster.as_root("n2", "fabric-check inspect").exits(0).prints(": pass");
    assert_eq!(devices_in_history(&cluster, "n1").len(), 8);
    Step::run(&cluster, "NCCL_IB_HCA==mlx5_0,mlx5_7").is(&[
        "69 fail",
        "fail port-down unknown: n2 mlx5_7",
        "annotated: n2",
    ]);
}

#[test]
fn by_the_first_releases_history_a_lost_rail_drains_and_a_lost_storage_card_does_not() {
    let cluster = start(3, "", with_other_ports());
    cluster.learn_rails();
    rewrite_history_as_first_release(&cluster, "store");
    cluster.port("n2", "store").remove();
    cluster.as_root("n2", "fabric-check inspect").exits(0).prints(": pass");
    Step::run(&cluster, "").passes("2 rails");

    rewrite_history_as_first_release(&cluster, "store");
    cluster.port("n3", "rxe1").remove();
    cluster.user("srun -N3 --fabric-check true").exits(69);
    cluster.assert_only_drained("n3|FC:rail1 NIC gone");
}

#[test]
fn by_the_first_releases_history_a_lost_card_with_half_of_the_rails_drains() {
    let cluster = start(3, "", Site::named("multi-plane-roce"));
    Step::run(&cluster, "").passes("8 rails");
    rewrite_history_as_first_release(&cluster, "none");
    cluster.port("n2", "roce_r1:3").remove();
    cluster.user("srun -N3 --fabric-check true").exits(69);
    cluster.assert_only_drained("n2|FC:rail4 NIC gone");
}

#[test]
fn a_survey_takes_storage_ports_out_of_the_first_releases_histories() {
    let cluster = start(3, "", with_other_ports());
    cluster.learn_rails();
    rewrite_history_as_first_release(&cluster, "store");
    assert_eq!(devices_in_history(&cluster, "n2"), ["rxe0", "rxe1", "store"]);
    cluster.user("fabric-check survey lab").exits(0);
    assert_eq!(NODES.map(|node| devices_in_history(&cluster, node)), [["rxe0", "rxe1"]; 3]);
}

#[test]
fn a_front_end_nic_of_the_rails_model_is_for_management() {
    let mut site = Site::named("one-subnet-roce");
    site.virtual_machine = true;
    site.nics[1].gbps = 400.0;
    site.nics[1].model = site.nics[0].model.clone();
    let cluster = healthy(3, site, "4 rails");
    cluster.port("n2", "mlx5_4").black_hole();
    let step = Step::run(&cluster, "");
    assert_eq!(step.passes("4 rails").report["nodes"][1]["other_ports"][0]["role"], "management");
}

#[test]
fn an_hca_is_the_rail_beside_two_ethernet_ports_as_fast() {
    let mut site = Site::named("cpu-cluster");
    site.nics[0].gbps = 100.0;
    let ethernet = &mut site.nics[1];
    ethernet.devices = vec!["eth_{nic}".into()];
    ethernet.default_route = false;
    ethernet.pci = vec!["29:00.0".into(), "a9:00.0".into()];
    ethernet.addresses = vec!["10.1.{nic}.{node}/24".into()];
    let mut with_management = Site::named("cpu-cluster");
    with_management.nics[1].pci = vec!["c9:00.0".into()];
    with_management.nics[1].addresses = vec!["10.3.0.{node}/24".into()];
    with_management.nics.splice(..1, site.nics.clone());
    assert_eq!(Step::run(&start(3, "", with_management), "").passes("1 rail").tested(), ["mlx5_0"]);

    let cluster = healthy(3, site, "1 rail");
    cluster.port("n2", "eth_1").black_hole();
    assert_eq!(Step::run(&cluster, "").passes("1 rail").tested(), ["mlx5_0"]);

    forget_history(&cluster);
    cluster.ports("mlx5_0").for_each(|port| port.black_hole());
    Step::run(&cluster, "").is(&[
        "69 fail",
        "fail rail-unreachable fabric: n[1-3] mlx5_0",
        "annotated: n1,n2,n3",
    ]);
}

#[test]
fn nccls_gid_applies_only_to_the_ports_that_nccl_selects() {
    let cluster = start(3, "", with_other_ports());
    Step::run(&cluster, "NCCL_IB_HCA=rxe UCX_NET_DEVICES=store:1").passes("2 rails and 1 selected port");
    for (rail, device) in ["rxe0", "rxe1"].into_iter().enumerate() {
        for (port, node) in cluster.ports(device).zip(1..) {
            port.add_address(&format!("10.79.{rail}.{node}/24"), None);
        }
    }
    let steps = || {
        Step::run(&cluster, "NCCL_IB_GID_INDEX=2").passes("2 rails");
        Step::run(&cluster, "NCCL_IB_GID_INDEX=2 NCCL_IB_HCA=^store,front").passes("2 rails");
        Step::run(&cluster, "NCCL_IB_GID_INDEX=2 NCCL_IB_HCA=rxe UCX_NET_DEVICES=store:1")
            .passes("2 rails and 1 selected port");
    };
    steps();
    Step::run(&cluster, "NCCL_IB_GID_INDEX=2 NCCL_IB_HCA=rxe,store")
        .is(&["0 warn", "warn address-setting job: n1,n2,n3 store"]);

    // This fills the storage port's GID slot with an address that reaches no other node.
    for (port, node) in cluster.ports("store").zip(1..) {
        port.add_address(&format!("10.8{node}.0.1/24"), Some(100 + node));
    }
    steps();
}

#[test]
fn nccls_partition_applies_only_to_the_ports_that_nccl_selects() {
    let mut site = Site::named("dgx-h100");
    site.nics[0].pkeys = vec![0xffff, 0x8001];
    let cluster = start(3, "", site);
    Step::run(&cluster, "NCCL_IB_PKEY=1").passes("8 rails");
    Step::run(&cluster, "NCCL_IB_PKEY=1 NCCL_IB_HCA==mlx5_0 UCX_NET_DEVICES=mlx5_7:1")
        .passes("1 rail and 1 selected port");
    Step::run(&cluster, "NCCL_IB_PKEY=1 NCCL_IB_HCA==mlx5_0,mlx5_7")
        .is(&["0 warn", "warn address-setting job: n1,n2,n3 mlx5_7"]);
}

#[test]
fn a_nic_that_refuses_a_queue_pair_is_a_note_at_most() {
    let cluster = start(3, "", Site::named("azure-mana"));
    for errno in [libc::EINVAL, libc::EOPNOTSUPP] {
        cluster.ports("mana_0").for_each(|port| _ = port.set("cable/create_qp_errno", errno));
        Step::run(&cluster, "").passes("4 rails");
        Step::run(&cluster, "NCCL_IB_HCA=^mlx5_ib3")
            .is(&["0 pass", "info port-unsupported unknown: n1,n2,n3 mana_0"]);
    }
}

#[test]
fn an_active_port_that_leads_nowhere_adds_no_round() {
    for nodes in [3, 8] {
        let cluster = start(nodes, "", with_other_ports());
        assert_takes_one_round(&cluster, "");
        cluster.ports("store").chain(cluster.ports("front")).for_each(|port| port.black_hole());
        assert_takes_one_round(&cluster, "");
        assert!(cluster.ports("store").all(|port| port.count("cable/sent_packets") == 0));
        assert!(
            Step::without_wardens(&cluster, "NCCL_IB_HCA=rxe,store").all_gathers() > ALL_GATHERS_OF_A_PASS
        );
    }
}

#[test]
fn with_switchdev_the_virtual_functions_are_the_rails() {
    let mut site = Site::named("sr-iov");
    site.nics[1].lacks_device_file = false;
    site.nics[1].network = Some("uplink-{node}-{nic}".into());
    let cluster = healthy(3, site, "4 rails");
    let list = "NCCL_IB_HCA==mlx5_4,mlx5_5,mlx5_6,mlx5_7";
    for variables in ["", list] {
        assert_takes_one_round(&cluster, variables);
    }
    let step = Step::with_options(&cluster, list, "--gres=gpu:4");
    assert_eq!(
        step.passes("4 rails").says("GPU memory via").tested(),
        ["mlx5_4", "mlx5_5", "mlx5_6", "mlx5_7"]
    );
    cluster.port("n2", "mlx5_6").black_hole();
    Step::run(&cluster, list).is(&["69 fail", "fail rail-unreachable node: n2 mlx5_6", "drained: n2"]);
}

#[test]
fn device_files_that_a_container_lacks_are_blamed_on_the_job() {
    let cluster = healthy(3, with_other_ports(), "2 rails");
    let withhold =
        |node, device| cluster.root(node, &format!("rm {}", cluster.port(node, device).device_file()));
    withhold("n1", "store");
    Step::without_wardens(&cluster, "").passes("2 rails");

    withhold("n1", "rxe1");
    let fewer = ["0 warn", "warn device-unusable job: n1 rxe1"];
    Step::without_wardens(&cluster, "").is(&fewer).says("give the job's container this file");
    Step::run(&cluster, "").is(&fewer);
    Step::without_wardens(&cluster, ONLY_FIRST_RAIL).passes("1 rail");

    withhold("n2", "rxe1");
    withhold("n3", "rxe1");
    Step::without_wardens(&cluster, "").is(&["0 pass", "info device-unusable job: n1,n2,n3 rxe1"]);
    Step::without_wardens(&cluster, "NCCL_IB_HCA=rxe0,rxe1")
        .is(&["0 warn", "warn device-unusable job: n1,n2,n3 rxe1"]);
}

#[test]
fn a_dead_rail_that_the_job_leaves_out_refuses_it_only_if_the_site_expects_the_rail() {
    let cluster = three_nodes();
    cluster.learn_rails();
    cluster.port("n2", "rxe1").black_hole();
    cluster.everywhere("echo NCCL_IB_HCA=^rxe1 >/tmp/layer/nccl.conf");
    for list in [
        ONLY_FIRST_RAIL,
        "NCCL_CONF_FILE=/tmp/layer/nccl.conf",
        "UCX_NET_DEVICES=rxe0:1",
        "NVSHMEM_HCA_LIST=^rxe1:1 NVSHMEM_ENABLE_NIC_PE_MAPPING=1",
        "MORI_RDMA_DEVICES=rxe0",
    ] {
        let step = Step::run(&cluster, list);
        step.passes("1 rail").says("not tested: 1 rail that the job does not select");
        assert_eq!(
            step.report["nodes"][1]["other_ports"],
            json!([{"device": "rxe1", "port": 1, "role": "rail", "reason": "the job does not select it"}])
        );
    }
    assert_takes_one_round(&cluster, ONLY_FIRST_RAIL);

    cluster.configure(KNOWN_RAILS);
    Step::run(&cluster, ONLY_FIRST_RAIL).is(&[
        "69 fail",
        "fail rail-unreachable node: n2 rxe1",
        "drained: n2",
    ]);
}

#[test]
fn a_rail_keeps_its_number_whatever_the_job_selects() {
    let cluster = start(3, "", with_other_ports());
    let list = "NCCL_IB_HCA==rxe1,store";
    let step = Step::with_options(&cluster, list, "--fabric-check=full");
    assert_eq!(rails(&step.is(&["0 pass"]).report, &["/rail", "/device"])[..2], ["1 rxe1", "2 store"]);
    cluster.port("n2", "rxe1").black_hole();
    Step::run(&cluster, list).says("n2 rail 1 (rxe1): ");
    assert_eq!(rails(&cluster.report(), &["/rail", "/host/status"])[2..4], ["1 fail", "2 pass"]);
    cluster.assert_only_drained("n2|FC:rail1 dead rxe1: ");
}

#[test]
fn one_librarys_list_does_not_hide_a_dead_rail_from_another_that_the_job_uses() {
    let cluster = start(3, "", with_other_ports());
    cluster.configure("drain.action = 'report'");
    let with_gpus = |variables| Step::with_options(&cluster, variables, "--gres=gpu:2");
    let lists = ["UCX_NET_DEVICES=rxe0:1 NCCL_DEBUG=WARN", "UCX_NET_DEVICES=front:1"];
    lists.iter().for_each(|list| _ = with_gpus(list).is(&["0 pass"]));
    cluster.port("n2", "rxe1").black_hole();
    lists.iter().for_each(|list| _ = with_gpus(list).is(&["69 fail", "fail rail-unreachable node: n2 rxe1"]));
    with_gpus("NCCL_IB_HCA=rxe0 UCX_TLS=rc").passes("1 rail").says("GPU memory via");
}

#[test]
fn a_job_whose_gpu_is_beside_a_rail_that_it_leaves_out_passes_in_host_memory() {
    let cluster = three_nodes();
    let lines = ["NCCL_IB_HCA=rxe0", "NCCL_IB_HCA=rxe1"].map(|list| {
        Step::with_options(&cluster, list, "--gres=gpu:1").passes("1 rail").output.stderr.clone()
    });
    // Slurm chooses the GPU.
    assert_eq!(lines.iter().filter(|line| line.contains("host memory only")).count(), 1, "{lines:#?}");
}

#[test]
fn no_selection_gets_a_node_drained_for_a_port_that_is_no_rail() {
    let cluster = start(3, "", with_other_ports());
    for device in ["store", "front"] {
        let list = format!("NCCL_IB_HCA=={device}");
        Step::run(&cluster, &list).passes("1 selected port");
        let port = cluster.port("n2", device);
        port.black_hole();
        Step::run(&cluster, &list)
            .is(&["69 fail", &format!("fail rail-unreachable node: n2 {device}"), "annotated: n2"])
            .says("not drained: the port is not one of the node's rails");
        port.take_down();
        Step::run(&cluster, &list).is(&[
            "69 fail",
            &format!("fail port-down unknown: n2 {device}"),
            "annotated: n2",
        ]);
        // Few jobs would ever test that port again, so its link is enough to clear the comment.
        port.bring_up();
        Step::run(&cluster, "").passes("2 rails");
    }
    assert_eq!(devices_in_history(&cluster, "n2"), ["rxe0", "rxe1"]);
    Step::run(&cluster, "NCCL_IB_HCA=spare").is(&[
        "69 fail",
        "fail no-working-port unknown: n1,n2,n3",
        "warn port-down fabric: n[1-3] spare",
    ]);
}

#[test]
fn a_comment_on_a_rail_outlasts_a_job_that_leaves_the_rail_out() {
    let cluster = healthy(3, Site::named("lab"), "2 rails");
    cluster.port("n2", "rxe1").take_down();
    Step::run(&cluster, "").is(&["69 fail", "fail port-down unknown: n2 rxe1", "annotated: n2"]);
    Step::run(&cluster, ONLY_FIRST_RAIL).is(&["0 pass", "annotated: n2"]);
    cluster.port("n2", "rxe1").bring_up();
    Step::run(&cluster, "").passes("2 rails");
}

#[test]
fn a_pass_is_not_reused_once_nccls_file_selects_other_ports() {
    let cluster = three_nodes();
    let job = cluster.allocate();
    let step = |list: &str| {
        cluster.everywhere(&format!("echo NCCL_IB_HCA={list} >/etc/nccl.conf"));
        Step::with_options(&cluster, "", &format!("--jobid={job}"))
    };
    cluster.port("n2", "rxe1").black_hole();
    assert_eq!(step("rxe0").passes("1 rail").report["reused"], Value::Null);
    step("rxe0").passes("1 rail").says("reusing the check").says("not tested: 1 rail");
    step("rxe").is(&["69 fail", "fail rail-unreachable node: n2 rxe1", "drained: n2"]);
}

#[test]
fn recheck_tests_every_rail_and_a_survey_says_when_it_has_not() {
    let cluster = start(3, "", without_gpus());
    cluster.everywhere("echo NCCL_IB_HCA=rxe0 >/etc/nccl.conf");
    cluster.user("fabric-check survey lab").exits(0).says("another list of devices left rails out");
    cluster
        .root("n1", "scontrol update NodeName=n2 State=DRAIN Reason='FC:rail1 dead rxe1: no answer (job 7)'");
    cluster.port("n2", "rxe1").black_hole();
    cluster.as_root("n1", "fabric-check recheck n2").exits(69).prints("rxe1: the port is ACTIVE");
    cluster.port("n2", "rxe1").repair();
    cluster.as_root("n1", "fabric-check recheck n2").exits(0).prints("and is resumed");
}

#[test]
fn degrade_keeps_within_what_was_selected_and_tested() {
    let cluster = start(3, "", with_other_ports());
    cluster.port("n2", "rxe1").black_hole();
    let show = "printenv NCCL_IB_HCA MORI_RDMA_DEVICES";
    let output = cluster.user(&format!("MORI_RDMA_DEVICES=rxe1,rxe0 srun -N3 --fabric-check=degrade {show}"));
    assert_eq!(output.exits(0).sorted_lines(), [["=rxe0:1"; 3], ["rxe0"; 3]].concat());
}
