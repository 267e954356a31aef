//! A node's own files, where nodes share `/var/lib`, where a release has left its files, and where each boot loses them.

use crate::support::*;

const CHECK: &str = "srun -N3 --fabric-check true";
const TICK: &str = "fabric-check recheck --if-due";
const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/0.1.0/state");
const NO_FAULT: &str = "no fault has been confirmed on this node";
/// This is what a boot does to a diskless node's files.
const LOSE_FILES: &str = "rm -rf /run/fabric-check /var/lib/fabric-check/*";

fn three_nodes_without_gpus() -> Native {
    start(3, "", without_gpus())
}

fn sharing_var_lib() -> Native {
    let cluster = three_nodes_without_gpus();
    cluster.everywhere("mkdir -p /cluster/shared; mount --bind /cluster/shared /var/lib/fabric-check");
    cluster.nodes().iter().for_each(|node| cluster.turn_on(node, "nfs"));
    cluster
}

fn settle(cluster: &Native) {
    cluster.root("n1", "while [[ $(squeue --noheader) ]]; do ((SECONDS < 120)); sleep 0.1; done");
}

/// Leaves the node as version 0.1.0 would: its history has the node's rails, and a third at the address `ff:00.0`
/// if `with_third_rail`. The journal and the baseline are the release's own.
fn give_released_files(cluster: &Native, node: &str, with_third_rail: bool) {
    let third = r#"+ [{device: "rxe2", port: 1, pci: "0000:ff:00.0", carried: true}]"#;
    let history = format!(
        "{{schema: 1, ports: ([.ports[] | {{device, port, pci, carried}}] {})}}",
        if with_third_rail { third } else { "" }
    );
    cluster.learn_rails();
    cluster.root(
        node,
        &format!("cd /var/lib/fabric-check; jq '{history}' {STATE}/history.json >history.json; rm -r nodes"),
    );
    for name in ["journal.json", "baseline.json"] {
        let mut copy = cluster.start_as_root(node, &format!("cat >/var/lib/fabric-check/{name}"));
        copy.type_in(&std::fs::read_to_string(format!("{RELEASED}/{name}")).unwrap());
        copy.finish().exits(0);
    }
}

fn events(cluster: &Native, node: &str) -> Vec<serde_json::Value> {
    json(&cluster.root(node, "fabric-check history --json"))["events"].as_array().unwrap().clone()
}

#[test]
fn nodes_that_share_var_lib_keep_their_histories_and_journals_apart() {
    let cluster = sharing_var_lib();
    // n3 was built without the second card, and must not be held to the history of the others.
    cluster.port("n3", "rxe1").remove();
    for _ in 0..2 {
        cluster.user(CHECK).exits(0);
    }
    cluster.assert_nodes_untouched();
    let ports = cluster.root("n1", "cd /var/lib/fabric-check/nodes; for node in *; do echo $node $(jq '.ports | length' $node/history.json); done");
    assert_eq!(ports, "n1 2\nn2 2\nn3 1");

    cluster.fault("black-hole", "n2", 0);
    cluster.user(CHECK).exits(69).says("n2 drained");
    cluster.as_root("n2", "fabric-check history").exits(0).prints("drained: FC:rail0 dead");
    cluster.user("fabric-check history").exits(0).says_nothing().prints(NO_FAULT);
    cluster.as_root("n3", "fabric-check history").exits(0).prints(NO_FAULT);

    cluster.port("n2", "rxe0").repair();
    settle(&cluster);
    cluster.as_root("n1", "fabric-check recheck n2").exits(0).prints("and is resumed");
    cluster.as_root("n2", "fabric-check history").prints("resumed");
    cluster.as_root("n1", "fabric-check history").prints(NO_FAULT);
}

#[test]
fn the_releases_files_on_a_nodes_own_disk_count_at_once_and_move_whole() {
    let cluster = three_nodes_without_gpus();
    give_released_files(&cluster, "n2", false);
    let released = events(&cluster, "n2");
    assert!(released.len() > 4, "{released:?}");

    // Only a rail that is in the history drains its node for a link.
    cluster.fault("port-down", "n2", 1);
    cluster.user(CHECK).exits(69).says("n2 drained");
    let after = events(&cluster, "n2");
    assert_eq!(
        (&after[..after.len() - 1], &after[after.len() - 1]["action"]),
        (&released[..], &"drained".into())
    );
    assert_eq!(
        cluster.root("n2", "cd /var/lib/fabric-check; find . -name '*.json' | sort | xargs"),
        "./nodes/n2/baseline.json ./nodes/n2/cables.json ./nodes/n2/history.json ./nodes/n2/journal.json"
    );
}

#[test]
fn the_releases_files_on_a_shared_var_lib_are_kept_and_are_no_nodes_own() {
    let cluster = sharing_var_lib();
    give_released_files(&cluster, "n1", true);
    let digests = || cluster.root("n1", "cksum /var/lib/fabric-check/*.json");
    let before = digests();
    cluster.user(CHECK).exits(0).says(PASS);
    cluster.assert_nodes_untouched();
    let history = cluster.as_root("n2", "fabric-check history");
    history.exits(0).prints(NO_FAULT).says("/var/lib/fabric-check/journal.json is left out");
    assert_eq!(digests(), before);

    // The manual says how a node takes files that are its own after all.
    cluster.root("n2", &format!("mv /var/lib/fabric-check/*.json {STATE}"));
    assert!(events(&cluster, "n2").len() > 4);
    cluster.user(CHECK).exits(69).says("the device worked in an earlier check and is gone");
}

#[test]
fn a_diskless_node_is_refused_for_a_fault_and_drained_only_for_one_that_needs_no_history() {
    let cluster = three_nodes_without_gpus();
    cluster.learn_rails();
    cluster.everywhere(LOSE_FILES);
    cluster.user(&format!("srun -N3 --fabric-check=strict {REPORT} true")).exits(0).says(PASS);
    assert_eq!(cluster.report()["verdict"], "pass");

    cluster.fault("port-down", "n2", 1);
    cluster.everywhere(LOSE_FILES);
    cluster.user(CHECK).exits(69).says("n2 annotated");
    assert_eq!(cluster.drained(), [""; 0]);
    cluster.bring_up("n2", 1);

    cluster.fault("black-hole", "n3", 0);
    cluster.everywhere(LOSE_FILES);
    cluster.user(CHECK).exits(69).says("n3 drained");
    cluster.assert_only_drained("n3|FC:rail0 dead");
}

#[test]
fn a_diskless_node_that_boots_without_a_card_never_passes_in_silence() {
    let cluster = three_nodes_without_gpus();
    cluster.learn_rails();
    cluster.port("n2", "rxe1").remove();
    cluster.everywhere(LOSE_FILES);
    // By the second step, n2 has a new history without the card.
    for (nodes, count) in [("n[1-3]", 1), ("n[1-2]", 2), ("n[1-3]", 1)] {
        cluster.user(&format!("srun -w {nodes} --fabric-check {REPORT} true")).exits(0);
        assert_eq!(cluster.report()["verdict"], "warn");
        assert_eq!(named(&cluster), ["n2 1 port-missing unknown", "n1 1 port-unproven unknown"][..count]);
    }
    cluster.assert_nodes_untouched();

    cluster.configure("rails.at_least = 2");
    cluster.everywhere(LOSE_FILES);
    cluster.user(CHECK).exits(69).says("n2 drained");
}

#[test]
fn a_drained_diskless_node_is_not_resumed_because_a_boot_has_made_it_forget() {
    let cluster = three_nodes_without_gpus();
    cluster.learn_rails();
    cluster.fault("port-down", "n2", 0);
    cluster.user(CHECK).exits(69).says("n2 drained");
    settle(&cluster);
    cluster.root("n2", LOSE_FILES);
    cluster.as_root("n2", TICK).exits(69).prints("its link is still down");

    // The card is gone after the next boot, and the kernel gives its name to the sound one.
    swap_names(&cluster, "n2");
    let card = cluster.port("n2", "rxe0").remove();
    cluster.root("n2", LOSE_FILES);
    cluster.as_root("n2", TICK).exits(69).prints("has no port on this rail");
    settle(&cluster);
    cluster.as_root("n1", "fabric-check recheck n2 --with n3").exits(69).prints("has no port on this rail");
    cluster.assert_only_drained("n2|FC:rail0 link down rxe0");

    card.put_back();
    cluster.bring_up("n2", 0);
    settle(&cluster);
    cluster.root("n2", LOSE_FILES);
    cluster.as_root("n2", TICK).exits(0).prints("and is resumed");
}

#[test]
fn a_diskless_node_clears_its_comment_though_a_job_has_run_before_its_first_tick() {
    let cluster = three_nodes_without_gpus();
    cluster.fault("port-down", "n2", 1);
    cluster.user(CHECK).exits(69).says("n2 annotated");
    cluster.bring_up("n2", 1);
    cluster.root("n2", LOSE_FILES);
    cluster.learn_rails();
    assert_eq!(cluster.annotated().len(), 1);
    settle(&cluster);
    cluster.as_root("n2", TICK).exits(0).prints("its comment is cleared");
    cluster.assert_nodes_untouched();
}
