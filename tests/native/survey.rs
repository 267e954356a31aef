//! `fabric-check survey` with a host list, and its list of cables to replace.

use crate::cables::{infiniband, inspect_everywhere, plug};
use crate::support::*;

fn wait_for_idle_nodes(cluster: &Native) {
    cluster.root("n1", "while [[ $(squeue --all --noheader) ]]; do ((SECONDS < 120)); sleep 0.1; done");
}

#[test]
fn only_the_named_nodes_are_checked_however_they_are_named() {
    let cluster = start(4, "", without_gpus());
    cluster.fault("black-hole", "n1", 0);
    for target in ["'n[2-4]'", "lab n4,n2,n3,n2", "$'n2\\r\\nn3\\r\\nn4\\n' --batch 3 -- -p lab"] {
        let output = cluster.user(&format!("fabric-check survey {target}"));
        output.exits(0).says("batch 1 of 1, n[2-4]: pass");
        assert_eq!(
            output.stdout,
            "0 suspects among 3 nodes; 6 ports passed, 0 of them in GPU memory too\nno cable to replace\n"
        );
    }
    cluster.assert_nodes_untouched();
}

#[test]
fn a_wrong_name_stops_the_survey_before_it_takes_a_node() {
    let cluster = start(3, "", without_gpus());
    cluster.root("n1", "scontrol create PartitionName=small Nodes=n[1-2]");
    for (target, error) in [
        ("'n[1-5]'", "n[4-5]: no partition has such a node"),
        ("'n[3-1]'", "`n[3-1]` is not a host list"),
        ("''", "is not a host list"),
        ("'n[1-99999999999]'", "names more than 65536 nodes"),
        ("n1", "a survey takes two idle nodes, and the list has 1"),
        ("n1 n2", "there is no partition `n1`, or it has no nodes; join nodes with commas"),
        ("small 'n[1-3]'", "n3: not in the partition `small`"),
        ("'n[1-3]' -- --partition=small", "n3: not in the partition `small`"),
    ] {
        let output = cluster.user(&format!("fabric-check survey {target}"));
        assert_eq!(output.exits(75).says(error).stdout, "");
    }
    assert_eq!(cluster.root("n1", "squeue --noheader --states=all"), "");
}

#[test]
fn a_named_node_that_is_busy_or_drained_is_unchecked_and_keeps_its_state() {
    let cluster = start(4, "", without_gpus());
    cluster.root("n1", "scontrol update NodeName=n4 State=DRAIN Reason=fans");
    cluster.user("salloc -w n3 --no-shell").exits(0);
    let output = cluster.user("fabric-check survey 'n[1-4]' --json");
    output
        .exits(75)
        .says("n4: not checked: it is drained, not idle; `sinfo -R` says why")
        .says("n[1-2]: pass");
    output.says("n3: not checked: it is ").says("survey it when it has no job");
    let survey = json(&output.stdout);
    assert_eq!(survey["left_out"], json(r#"["n3", "n4"]"#));
    assert_eq!([&survey["suspects"][0]["suspicion"], &survey["suspects"][1]["suspicion"]], ["unchecked"; 2]);
    cluster.user("fabric-check survey 'n[2-4]'").exits(75).says("it is drained").says("the list has 1");
    cluster.assert_only_drained("n4|fans");
    assert_eq!(cluster.root("n1", "squeue --noheader --jobs=1 --format=%T"), "RUNNING");
    // A partition's survey does not ask for those two.
    cluster.user("fabric-check survey lab").exits(0).prints("not idle, and left out: n[3-4]");
}

#[test]
fn named_nodes_are_checked_in_their_own_partitions_and_their_reservation() {
    let cluster = start(4, "", without_gpus());
    cluster.root("n1", "scontrol update PartitionName=lab Nodes=n[1-2]; scontrol create PartitionName=b Nodes=n[3-4] Hidden=YES");
    let output = cluster.user("fabric-check survey 'n[1-4]' --reports /tmp/layer/kept");
    output.exits(0).says("batch 1 of 2, n[1-2]: pass").says("batch 2 of 2, n[3-4]: pass");
    cluster
        .user("fabric-check report /tmp/layer/kept/*")
        .exits(0)
        .prints("cluster lab, 2 reports: 2 pass")
        .prints("n[1-4]     4 ");

    wait_for_idle_nodes(&cluster);
    cluster.root("n1", "scontrol create ReservationName=repair Nodes=n[1-2] Users=user Flags=maint StartTime=now Duration=10");
    cluster
        .root("n1", "until [[ $(sinfo -h -n n2 -o %T) == maint* ]]; do ((SECONDS < 120)); sleep 0.2; done");
    cluster.user("fabric-check survey n1,n2").exits(75).says("give its reservation");
    cluster
        .user("fabric-check survey 'n[1-3]' -- --reservation=repair")
        .exits(75)
        .says("n3: not in the reservation");
    cluster.user("fabric-check survey n1,n2 -- --reservation=repair").exits(0).prints("4 ports passed");
}

/// The words of each line, since the width of a column is of no interest.
fn words(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn a_survey_ends_with_the_switch_to_check_and_the_one_cable_to_replace() {
    let cluster = infiniband("777888");
    cluster.configure("drain.action = \"report\"\nrails.link_wait = \"1s\"");
    inspect_everywhere(&cluster);
    let healthy = json(&cluster.user("fabric-check survey lab --json").exits(0).stdout);
    for list in ["cables_to_replace", "cables_to_move", "switches_to_check", "dead_paths"] {
        assert_eq!(healthy[list], json("[]"), "{list}");
    }

    for (node, port) in [("n1", "mlx5_1"), ("n2", "mlx5_1"), ("n5", "mlx5_0")] {
        cluster.port(node, port).take_down();
    }
    let output = cluster.user("fabric-check survey 'n[1-6]' --reports /tmp/layer/kept");
    let expected = [
        "1 switch to check:",
        "SWITCH FAILED SWITCH PORTS WHY",
        "leaf7-1 (0x0000000000000701) n[1-2] rail 1 [11-12] port-down",
        "",
        "1 cable to replace:",
        "NODE RAIL PORT SWITCH SWITCH PORT SERIAL WHY",
        "n5 0 mlx5_0 leaf8-0 (0x0000000000000800) 15 - port-down",
    ];
    assert!(words(&output.exits(69).stdout).ends_with(&expected.map(String::from)), "{output:#?}");
    cluster
        .user("fabric-check report --html /tmp/layer/kept/batch-1.json")
        .prints("<h3>leaf8-1 ")
        .prints("cable to leaf7-1 port 12, last seen ");

    let survey = json(&cluster.user("fabric-check survey 'n[4-6]' --json").exits(69).stdout);
    let cable = r#"{"node": "n5", "rail": 0, "device": "mlx5_0", "port": 1, "switch": "leaf8-0",
        "switch_id": "0x0000000000000800", "switch_port": "15", "serial": null, "codes": ["port-down"]}"#;
    assert_eq!(survey["cables_to_replace"], json(&format!("[{cable}]")));
}

#[test]
fn swapped_cables_are_to_be_moved_and_not_replaced() {
    let cluster = infiniband("7777");
    (0..2).for_each(|nic| plug(&cluster, 2, nic, '7', 1 - nic));
    inspect_everywhere(&cluster);
    let output = cluster.user("fabric-check survey lab");
    let expected = [
        "2 cables to move to the right switch:",
        "NODE RAIL PORT SWITCH SWITCH PORT SERIAL WHY",
        "n2 0 mlx5_0 leaf7-1 (0x0000000000000701) 12 - rail-crossed",
        "n2 1 mlx5_1 leaf7-0 (0x0000000000000700) 12 - rail-crossed",
        "",
        "no cable to replace",
    ];
    assert!(words(&output.exits(0).stdout).ends_with(&expected.map(String::from)), "{output:#?}");
}

/// The hundreds of flows of a full check all miss one dead uplink of 16 less than once in a million runs.
#[test]
fn a_dead_path_fails_a_survey_and_blames_no_node_and_no_cable() {
    let mut site = without_gpus();
    site.nodes_per_leaf = Some(2);
    let cluster = start(4, "", site);
    for (index, port) in cluster.ports("rxe1").enumerate() {
        port.set("cable/leaf", index / 2).set("cable/dead_uplinks", u8::from(index < 2));
    }
    let output = cluster.user("fabric-check survey lab --reports /tmp/layer/kept");
    output.exits(69).prints("1 dead path between switches:\n  paths of rail 1: a path is dead at ");
    output.prints("UDP SOURCE PORT").prints("10.78.1.");
    assert!(
        output.stdout.ends_with("no cable to replace\n") && !output.stdout.contains(" failed  "),
        "{output:#?}"
    );
    cluster
        .user("fabric-check report /tmp/layer/kept/batch-1.json")
        .prints(" PATH\n")
        .prints("paths of rail 0: ");
    cluster.user("fabric-check report --html /tmp/layer/kept/batch-1.json").prints("X dead path on rail 1");
    assert_eq!(cluster.drained(), [""; 0]);
}
