//! The path sweep on Soft-RoCE, through two Linux routers with 16 equal-cost uplinks. n1 and n2 are under leaf 0, and n3
//! is under leaf 1.

use serde_json::{Value, json};

use crate::cluster::{APP, Cluster, REPORT, findings};
use crate::support::{Lab, three_nodes};

const DEAD_UPLINK: &str = "up5";

/// Only the routed rail is tested, since a second would take half the CPU.
fn with_a_routed_rail(settings: &str) -> Lab {
    let lab = three_nodes();
    lab.configure(&format!(
        "rails.ignore = [\"rxe0\"]\n{settings}\n[speed]\nfraction = 0.05\nsample = \"1ms\""
    ));
    lab.fault_of_fabric("routed 1");
    lab
}

fn leaf_of(end: &Value) -> usize {
    usize::from(end["node"] == "n3")
}

/// Asks the sender's router which uplink it gives these packets.
fn takes_the_dead_uplink(lab: &Lab, [from, to]: [&Value; 2], udp_port: &Value) -> bool {
    let flow = format!("{} from {} ipproto udp sport {udp_port} dport 4791", to["address"], from["address"]);
    lab.in_router(leaf_of(from), &format!("ip route get {flow} iif nodes"))
        .contains(&format!(" dev {DEAD_UPLINK} "))
}

/// The addresses and the UDP source port of the RoCE packets that the routers have dropped.
fn dropped_on_the_wire(lab: &Lab) -> Vec<Value> {
    let of_leaf = |leaf| {
        let listing = crate::cluster::json(&lab.in_router(leaf, "nft --json list set inet faults dropped"));
        listing["nftables"][1]["set"]["elem"].as_array().cloned().unwrap_or_default()
    };
    (0..2).flat_map(of_leaf).map(|element| element["concat"].clone()).collect()
}

/// The check is `full`, whose flows all miss the uplink less than once in a million. Those of the default would miss it
/// too often for a test, since only one node is under leaf 1.
#[test]
fn a_routed_rail_passes_and_its_dead_uplink_is_found_with_the_true_udp_ports_and_last_hop() {
    let lab = with_a_routed_rail("");
    lab.user(&format!("srun -N3 --fabric-check {REPORT} true")).exits(0).says("3 nodes x 1 rail ok");
    let report = lab.report();
    assert_eq!([&report["verdict"], &report["paths"][0]["status"]], ["pass"; 2], "{report:#}");

    lab.fault_of_fabric(&format!("dead-path {}", &DEAD_UPLINK[2..]));
    let output = lab.user(&format!("srun -N3 --fabric-check=full {REPORT} {APP}"));
    output.exits(69).says("[path-dead]").says("on UDP source port");
    let report = lab.report();
    let mut failures = findings(&report, &["severity", "code", "owner"]);
    failures.retain(|finding| finding.starts_with("fail "));
    assert_eq!(failures, ["fail path-dead fabric"], "{output:#?}");
    assert_eq!((lab.started(), lab.drained()), (0, Vec::new()));

    let dropped = dropped_on_the_wire(&lab);
    let mut traces_that_stop = 0;
    for flow in report["paths"][0]["dead_flows"].as_array().unwrap() {
        let (from, to, udp_port) = (&flow["from"], &flow["to"], &flow["udp_source_port"]);
        let ways = [[from, to], [to, from]].map(|ends| (ends, takes_the_dead_uplink(&lab, ends, udp_port)));
        // The way back carries nothing if the way there is dead.
        let ([sender, receiver], _) =
            ways.iter().find(|(_, is_dead)| *is_dead).expect("the flow is not dead");
        assert!(
            dropped.contains(&json!([sender["address"], receiver["address"], udp_port])),
            "{flow} {dropped:?}"
        );

        for ([end, _], is_dead) in ways {
            let Some(hop) = end["last_hop"].as_str() else { continue };
            let own_leaf = format!("10.78.10{}.254", leaf_of(end));
            // The far leaf answers from its end of an uplink.
            let is_far_leaf = hop.starts_with("10.80.") && hop.ends_with(&format!(".{}", 2 - leaf_of(end)));
            assert!(if is_dead { hop == own_leaf } else { is_far_leaf }, "{flow}");
            traces_that_stop += usize::from(is_dead);
        }
    }
    assert!(traces_that_stop > 0, "{:#}", report["paths"]);
    output.says("the last hop that answers a trace from n").says(".254");
}

#[test]
fn random_loss_on_the_uplinks_warns_and_no_coverage_is_claimed() {
    // The sample sends hundreds of packets, so that some are lost.
    let lab = with_a_routed_rail("traffic.sample = \"1s\"");
    lab.fault_of_fabric("lossy-paths");
    let output = lab.user(&format!("srun -N3 --fabric-check=warn {REPORT} true"));
    output.exits(0).says("packets are lost");
    let paths = &lab.report()["paths"][0];
    assert_eq!([&paths["status"], &paths["coverage"]], [&json!("skipped"), &Value::Null], "{output:#?}");
    assert!(paths["reason"].as_str().unwrap().contains("spraying"), "{paths}");
    assert_eq!(lab.drained(), [""; 0]);
}
