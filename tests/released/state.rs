//! A node's history, journal and baseline. The program ignores a history or a baseline that it cannot read,
//! so these tests look for each file's effect, and not only for a lack of errors.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::UNIX_EPOCH;

use fabric_check_core::inspect::baseline::Baseline;
use fabric_check_core::model::history::History;
use fabric_check_core::warden::journal::Journal;
use serde_json::{Value, json};

use crate::support::{
    PROGRAM, assert_nothing_lost, elements, fabric_check, printed_by, read_json, released, round_trip,
};
use crate::tree::{CONNECTX_7, NDR, Tree};

fn state_file(name: &str) -> Value {
    read_json(&released("state").join(name))
}

/// Builds a node with the ports that the history names, except `absent`, and gives it the released state.
fn node_without(absent: &[&str]) -> Tree {
    let tree = Tree::new();
    for port in elements(&state_file("history.json")["ports"]) {
        let device = port["device"].as_str().unwrap();
        if !absent.contains(&device) {
            tree.rdma(&tree.on_root_bus(port["pci"].as_str().unwrap(), CONNECTX_7, 0), device, &[NDR]);
        }
    }
    tree.write("proc/sys/kernel/hostname", "n2");
    for name in ["history.json", "journal.json", "baseline.json"] {
        fs::copy(released("state").join(name), tree.prepare(&format!("var/lib/fabric-check/{name}")))
            .unwrap();
    }
    tree
}

fn inspect(tree: &Tree) -> Command {
    let mut command = fabric_check(&["inspect", "--json"]);
    command.arg("--root").arg(tree.root()).arg("--config").arg(released("configuration/fabric-check.toml"));
    command
}

/// Lists each finding of `inspect` as its code and device.
fn findings(tree: &Tree) -> Value {
    let inspection: Value = serde_json::from_str(&printed_by(&mut inspect(tree))).unwrap();
    elements(&inspection["findings"])
        .iter()
        .map(|finding| json!([finding["code"], finding["device"]]))
        .collect()
}

#[test]
fn each_file_is_read_whole() {
    round_trip::<History>(&state_file("history.json"));
    round_trip::<Journal>(&state_file("journal.json"));
    round_trip::<Baseline>(&state_file("baseline.json"));
}

#[test]
fn inspect_misses_a_rail_that_the_history_knows() {
    assert_eq!(findings(&node_without(&[])), json!([]));
    assert_eq!(findings(&node_without(&["mlx5_4"])), json!([["port-missing", "mlx5_4"]]));
}

#[test]
fn inspect_counts_from_the_baseline() {
    let tree = node_without(&[]);
    let mut baseline = state_file("baseline.json");
    // The growth that is allowed rises with a baseline's age, so the copy is dated today.
    baseline["at"] = UNIX_EPOCH.elapsed().unwrap().as_secs().into();
    tree.write("var/lib/fabric-check/baseline.json", &baseline);
    tree.write("proc/sys/kernel/random/boot_id", baseline["boot"].as_str().unwrap());

    // The baseline has 2, and two more are allowed.
    let link_drops = "sys/class/infiniband/mlx5_4/ports/1/counters/link_downed";
    tree.write(link_drops, 4);
    assert_eq!(findings(&tree), json!([]));
    tree.write(link_drops, 5);
    assert_eq!(findings(&tree), json!([["port-flapping", "mlx5_4"]]));
}

#[test]
fn the_first_write_moves_every_file_to_the_nodes_own_folder_though_an_earlier_move_was_cut_short() {
    let tree = node_without(&["mlx5_4"]);
    tree.write("var/lib/fabric-check/nodes/n2.new/history.json", "{");
    assert_eq!(findings(&tree), json!([["port-missing", "mlx5_4"]]));
    printed_by(inspect(&tree).arg("--save-baseline"));
    let folder = tree.root().join("var/lib/fabric-check");
    for name in ["history.json", "journal.json"] {
        let moved = fs::read(folder.join("nodes/n2").join(name)).unwrap();
        assert_eq!(moved, fs::read(released("state").join(name)).unwrap());
        assert!(!folder.join(name).exists());
    }
    assert_eq!(findings(&tree), json!([["port-missing", "mlx5_4"]]));

    // The manual has a site delete this file, and no older one may take its place.
    fs::remove_file(folder.join("nodes/n2/history.json")).unwrap();
    assert_eq!(findings(&tree), json!([]));
}

#[test]
fn the_metrics_have_the_time_of_each_action_in_the_journal() {
    let tree = node_without(&[]);
    let path = tree.prepare("metrics.prom");
    printed_by(inspect(&tree).arg("--prometheus").arg(&path));
    let metrics = fs::read_to_string(path).unwrap();
    let journal = state_file("journal.json");
    for action in ["drained", "annotated", "noted", "cleared", "resumed"] {
        let latest = elements(&journal["events"]).iter().rfind(|event| event["action"] == action).unwrap();
        let sample = format!("last_event_timestamp_seconds{{action=\"{action}\"}} {}\n", latest["time"]);
        assert!(metrics.contains(&sample), "no {sample} in {metrics}");
    }
}

/// `history` reads a fixed path, so it runs with a `/var/lib` of its own. It starts from the program's folder,
/// which that mount could otherwise hide.
fn history_command(option: &str) -> String {
    let script = "mount -t tmpfs state /var/lib; mkdir /var/lib/fabric-check; \
                  cat >/var/lib/fabric-check/journal.json; exec ./fabric-check history $1";
    let mut unshare = Command::new("unshare");
    if !nix::unistd::geteuid().is_root() {
        unshare.arg("--map-root-user");
    }
    unshare.args(["--mount", "sh", "-ec", script, "sh", option]);
    unshare.current_dir(Path::new(PROGRAM).parent().unwrap());
    printed_by(unshare.stdin(File::open(released("state/journal.json")).unwrap()))
}

#[test]
#[cfg_attr(not(feature = "lab"), ignore = "needs a mount namespace, as the native cluster does")]
fn the_history_command_shows_the_whole_journal() {
    let journal = state_file("journal.json");
    assert_nothing_lost(&journal, &serde_json::from_str(&history_command("--json")).unwrap());
    let text = history_command("--all");
    for event in elements(&journal["events"]) {
        for field in ["reason", "evidence", "restraint"] {
            assert!(
                event[field].as_str().is_none_or(|value| text.contains(value)),
                "{field} of {event}: {text}"
            );
        }
    }
}
