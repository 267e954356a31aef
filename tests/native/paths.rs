//! The sweep of the paths between leaf switches.
//!
//! A RoCE flow crosses one uplink each way, and the labels are random. Each test of those says how often all its flows
//! would miss the dead uplinks.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::Link;
use crate::support::*;
use crate::verdicts::*;

/// The two rails of the lab, on ConnectX cards. Slurm knows the leaves only if the cluster `has_topology`.
fn fabric(link: Link, leaves: usize, per_leaf: usize, has_topology: bool) -> Native {
    let mut site = without_gpus();
    site.nodes_per_leaf = has_topology.then_some(per_leaf);
    let nics = &mut site.nics[0];
    (nics.model, nics.link) = ("connectx-7".into(), link);
    if link == Link::InfiniBand {
        (nics.interface, nics.addresses) = (None, Vec::new());
    }
    let cluster = start(leaves * per_leaf, "", site);
    for (index, port) in cluster.ports("rxe1").enumerate() {
        // As a subnet manager does on a fat tree, each of a leaf's ports gets an uplink of its own.
        port.set("cable/leaf", index / per_leaf).set("cable/uplink", index % per_leaf);
        for counter in ["packet_seq_err", "out_of_sequence", "roce_adp_retrans"] {
            let file = format!("hw_counters/{counter}");
            let path = port.set(&file, 0).device_folder().join("ports/1").join(file);
            fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
        }
    }
    cluster
}

/// Kills uplinks of the leaf that has these nodes, on rail 1.
fn kill_uplinks(cluster: &Native, nodes: std::ops::RangeInclusive<usize>, mask: u64) {
    nodes.for_each(|node| _ = cluster.port(&format!("n{node}"), "rxe1").set("cable/dead_uplinks", mask));
}

fn statuses(step: &Step) -> Vec<&str> {
    step.report["paths"].as_array().unwrap().iter().map(|rail| rail["status"].as_str().unwrap()).collect()
}

fn dead_flows(step: &Step) -> &[Value] {
    let flows = step.report["paths"][1]["dead_flows"].as_array().unwrap();
    assert!(!flows.is_empty(), "{:#}", step.report["paths"]);
    flows
}

fn node_number(end: &Value) -> usize {
    end["node"].as_str().unwrap()[1..].parse().unwrap()
}

/// The step is refused for rail 1's paths and nothing else, and no node is drained.
#[track_caller]
fn assert_only_a_path_is_blamed(cluster: &Native, step: &Step) {
    step.output.exits(69);
    assert_eq!(
        findings(&step.report, &["rail", "code", "owner"]),
        ["1 path-dead fabric"],
        "{:#?}",
        step.output
    );
    assert_eq!((statuses(step), cluster.drained()), (vec!["pass", "fail"], Vec::new()));
}

#[track_caller]
fn assert_roce_flows_cross_the_leaves(step: &Step, per_leaf: usize) {
    for flow in dead_flows(step) {
        let [from, to] = [&flow["from"], &flow["to"]].map(|end| {
            assert_eq!(end["address"], format!("10.78.1.{}", node_number(end)));
            (node_number(end) - 1) / per_leaf
        });
        assert!(from != to && flow["udp_source_port"].as_u64().unwrap() > 0xc000, "{flow}");
    }
    let first = &dead_flows(step)[0];
    let text = |value: &Value| value.to_string().replace('"', "");
    step.says(&format!("({})", text(&first["from"]["address"])))
        .says(&format!("({}) on UDP source port", text(&first["to"]["address"])))
        .says(&text(&first["udp_source_port"]));
}

#[test]
fn a_healthy_fabric_is_covered_in_the_same_all_gathers_as_without_the_sweep() {
    for (link, has_topology) in
        [(Link::Ethernet, true), (Link::Ethernet, false), (Link::InfiniBand, true), (Link::InfiniBand, false)]
    {
        let cluster = fabric(link, 2, 4, has_topology);
        let step = Step::run(&cluster, "");
        step.passes("2 rails");
        assert_eq!(statuses(&step), ["pass"; 2]);
        let coverage = &step.report["paths"][1]["coverage"];
        assert_eq!(coverage["leaves"], json!(has_topology.then_some(2)));
        assert_eq!(coverage["every_pair"], link == Link::InfiniBand);
        assert!(coverage["confidence"].as_f64().unwrap() >= 0.99 && coverage["paths"] == 16, "{coverage}");

        let with_sweep = Step::without_wardens(&cluster, "");
        cluster.configure("traffic.sweep_paths = false");
        let without = Step::without_wardens(&cluster, "");
        assert_eq!([statuses(&with_sweep), statuses(&without)], [["pass"; 2], ["skipped"; 2]]);
        assert_eq!([with_sweep.all_gathers(), without.all_gathers()], [5, 5]);
    }
}

/// The 96 flows miss four times in a million.
#[test]
fn one_dead_uplink_of_16_is_refused_with_its_leaves_addresses_and_udp_ports() {
    let cluster = fabric(Link::Ethernet, 2, 6, true);
    kill_uplinks(&cluster, 7..=12, 1 << 5);
    let step = Step::run(&cluster, "");
    assert_only_a_path_is_blamed(&cluster, &step);
    assert_roce_flows_cross_the_leaves(&step, 6);
    step.says("rail 1").says("between leaves leaf0 and leaf1 is dead");
    assert_eq!(step.report["paths"][1]["dead_at"], json!(["leaf0", "leaf1"]));
}

/// The 96 flows miss four times in a million.
#[test]
fn a_dead_uplink_is_found_by_nics_that_cannot_reset_a_queue_pair() {
    let cluster = fabric(Link::Ethernet, 2, 6, true);
    cluster.ports("rxe1").for_each(|port| _ = port.set("cable/cannot_reset", 1));
    kill_uplinks(&cluster, 7..=12, 1 << 5);
    assert_only_a_path_is_blamed(&cluster, &Step::run(&cluster, ""));
}

/// About 73 flows cross between the leaves, and miss less than once in a million.
#[test]
fn with_no_topology_random_partners_find_dead_uplinks_and_degrade_withdraws_the_rail() {
    let cluster = fabric(Link::Ethernet, 2, 4, false);
    kill_uplinks(&cluster, 5..=8, 0b101);
    let step = Step::run(&cluster, "");
    assert_only_a_path_is_blamed(&cluster, &step);
    assert_roce_flows_cross_the_leaves(&step, 4);
    assert_eq!(step.report["paths"][1]["dead_at"], json!([]));

    let output = cluster.user(&format!("srun -N8 --fabric-check=degrade {REPORT} printenv NCCL_IB_HCA"));
    output.exits(0).says("starting the job without rail 1");
    assert_eq!(output.sorted_lines(), ["=rxe0:1"; 8]);
    assert_eq!((cluster.report()["withdrawn_rails"].clone(), cluster.drained()), (json!([1]), Vec::new()));
}

/// The 384 flows miss six times in a million.
#[test]
fn a_full_check_finds_one_dead_uplink_of_64() {
    let cluster = fabric(Link::Ethernet, 2, 4, true);
    cluster.configure("speed.sample = \"20ms\"");
    cluster.ports("rxe1").for_each(|port| _ = port.set("cable/uplinks", 64));
    let healthy = Step::with_options(&cluster, "", "--fabric-check=full");
    assert_eq!(statuses(&healthy), ["pass"; 2], "{:#}\n{:#?}", healthy.report["paths"], healthy.output);
    let coverage = &healthy.report["paths"][1]["coverage"];
    assert!(coverage["confidence"].as_f64().unwrap() >= 0.99 && coverage["paths"] == 64, "{coverage}");
    healthy.output.exits(0);

    kill_uplinks(&cluster, 5..=8, 1 << 63);
    let step = Step::with_options(&cluster, "", "--fabric-check=full");
    step.output.exits(69).says("[path-dead]");
    assert_eq!((statuses(&step), cluster.drained()), (vec!["pass", "fail"], Vec::new()));
    assert_roce_flows_cross_the_leaves(&step, 4);
}

/// Uplink 1 leads to the middle node of each leaf, and no link of the ring takes it.
fn infiniband_with_a_dead_uplink(has_topology: bool) -> Native {
    let cluster = fabric(Link::InfiniBand, 3, 3, has_topology);
    kill_uplinks(&cluster, 4..=6, 1 << 1);
    cluster
}

fn retransmissions(cluster: &Native) -> u64 {
    cluster.ports("rxe1").map(|port| port.count("hw_counters/roce_adp_retrans")).sum()
}

#[test]
fn on_infiniband_a_dead_uplink_that_the_ring_misses_is_named_with_its_lids() {
    for has_topology in [true, false] {
        let cluster = infiniband_with_a_dead_uplink(has_topology);
        let step = Step::run(&cluster, "");
        assert_only_a_path_is_blamed(&cluster, &step);
        let pair = |flow: &Value| {
            assert!(flow["udp_source_port"].is_null(), "{flow}");
            let ends = [&flow["from"], &flow["to"]];
            ends.iter().for_each(|end| assert_eq!(end["lid"], 32 * node_number(end) + 1));
            let [one, other] = ends.map(node_number);
            (one.min(other), one.max(other))
        };
        let mut pairs: Vec<_> = dead_flows(&step).iter().map(pair).collect();
        pairs.sort_unstable();
        assert_eq!(pairs, [(1, 5), (2, 4), (2, 5), (2, 6), (3, 5), (4, 8), (5, 7), (5, 8), (5, 9), (6, 8)]);
        assert_eq!(
            step.report["paths"][1]["dead_at"],
            if has_topology { json!(["leaf1"]) } else { json!([]) }
        );
        step.says(" (LID ");

        // The NICs have counted the dead flows' retries, which are no errors of their ports.
        assert_eq!(retransmissions(&cluster), 10 * 2 * 6);
        assert_eq!(rails(&step.report, &["/strain"]), ["null"; 18]);

        cluster.configure("traffic.sweep_paths = false");
        Step::run(&cluster, "").output.exits(0).says("2 rails ok");
    }
}

#[test]
fn flows_that_their_nics_are_still_retrying_leave_the_check_inconclusive() {
    let cluster = infiniband_with_a_dead_uplink(true);
    cluster.ports("rxe1").for_each(|port| _ = port.set("cable/shortest_timeout_ms", 60_000));
    let step = Step::run(&cluster, "");
    step.output.exits(0).says("their second try gave no result");
    assert_eq!(findings(&step.report, &["rail", "code"]), ["1 not-checked"]);
    assert_eq!((statuses(&step), cluster.drained()), (vec!["pass", "skipped"], Vec::new()));
}

#[test]
fn a_nic_that_is_slow_to_give_up_is_waited_for_only_at_the_second_try() {
    let cluster = infiniband_with_a_dead_uplink(true);
    cluster.ports("rxe1").for_each(|port| _ = port.set("cable/shortest_timeout_ms", 537));
    let step = Step::run(&cluster, "");
    assert_only_a_path_is_blamed(&cluster, &step);
    // The stand-in counts a flow's six retries when it gives up.
    assert_eq!((dead_flows(&step).len(), retransmissions(&cluster)), (10, 10 * 6));
}

#[test]
fn flows_that_pass_at_their_second_try_only_warn() {
    let cluster = infiniband_with_a_dead_uplink(true);
    // The uplink comes back while the second try lasts.
    cluster.configure("traffic.give_up_after = \"6s\"");
    let running = cluster.start(&format!("srun -N9 --fabric-check {REPORT} true"));
    let deadline = Instant::now() + Duration::from_secs(120);
    while retransmissions(&cluster) == 0 {
        assert!(Instant::now() < deadline, "no flow has failed");
        thread::sleep(Duration::from_millis(20));
    }
    kill_uplinks(&cluster, 4..=6, 0);
    running.finish().exits(0).says("[path-lossy]");
    let paths = &cluster.report()["paths"][1];
    assert_eq!(
        [&paths["status"], &paths["flows_dead"], &paths["coverage"]],
        [&json!("skipped"), &json!(0), &Value::Null]
    );
    assert_eq!(cluster.drained(), [""; 0]);
}

#[test]
fn under_spraying_a_dead_uplink_warns_and_no_coverage_is_claimed() {
    let cluster = fabric(Link::Ethernet, 2, 4, true);
    cluster.ports("rxe1").for_each(|port| _ = port.set("cable/spraying", 1));
    Step::run(&cluster, "").passes("2 rails");

    kill_uplinks(&cluster, 5..=8, 1 << 5);
    let step = Step::run(&cluster, "");
    step.output.exits(0).says("warning").says("packets are lost");
    assert_eq!((statuses(&step), cluster.drained()), (vec!["pass", "skipped"], Vec::new()));
    let paths = &step.report["paths"][1];
    assert!(paths["coverage"].is_null() && paths["reason"].as_str().unwrap().contains("spraying"), "{paths}");
}

#[test]
fn a_dead_port_is_still_drained_and_is_no_dead_path() {
    for link in [Link::Ethernet, Link::InfiniBand] {
        let cluster = fabric(link, 2, 4, true);
        cluster.port("n6", "rxe1").black_hole();
        let step = Step::run(&cluster, "");
        step.is(&["69 fail", "fail rail-unreachable node: n6 rxe1", "drained: n6"]);
        assert_eq!(statuses(&step), ["pass", "skipped"]);
    }
}

/// How many flows passed on rail 1.
fn flows_passed(report: &Value) -> u64 {
    report["paths"][1]["flows_passed"].as_u64().unwrap()
}

#[test]
fn a_memlock_limit_that_fits_only_the_links_costs_flows_and_not_the_job() {
    let cluster = start(2, "", without_gpus());
    cluster.configure("[findings]\nsilence = [\"memlock-limit\"]");
    let check = |kib: usize| cluster.user(&format!("ulimit -l {kib}; srun -N2 --fabric-check {REPORT} true"));
    let least = (256..1024).step_by(4).find(|&kib| check(kib).status == 0).unwrap();
    // Each flow pins one packet of 4 KiB.
    for (spare_kib, flows, status) in [(0, 0, "skipped"), (40, 8, "pass"), (128, 32, "pass")] {
        check(least + spare_kib).exits(0).says("2 nodes x 2 rails ok");
        let report = cluster.report();
        assert_eq!((flows_passed(&report), &report["paths"][1]["status"]), (flows, &json!(status)));
        assert_eq!(report["verdict"], "pass");
    }
    cluster.assert_nodes_untouched();
}

#[test]
fn a_nic_that_is_short_of_queue_pairs_still_proves_its_links_and_gpus() {
    let cluster = start(2, "", Site::named("lab"));
    let check = || {
        let step = Step::with_options(&cluster, "", "--gres=gpu:2 --fabric-check");
        step.passes("2 rails");
        assert_eq!(rails(&step.report, &["/gpu/status"]), ["pass"; 4]);
        flows_passed(&step.report)
    };
    assert_eq!(check(), 32);
    // Two links in each kind of memory have four queue pairs each, and the GPU's flush has one.
    let of_links = 2 * 2 * 4 + 1;
    // A NIC that runs out gets half of its flows back.
    for (spare, flows) in [(0, 0), (10, 5), (31, 15), (32, 32)] {
        cluster.port("n2", "rxe1").set("cable/max_qp", of_links + spare);
        assert_eq!(check(), flows, "with {spare} to spare");
    }
}
