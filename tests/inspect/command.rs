//! Output, exit statuses, settings and bad input.

use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use crate::outcome::run;
use crate::tree::*;

#[test]
fn the_tables_show_each_port_and_each_gpu() {
    let tree = Tree::with_rails(&[NDR, NDR_DOWN]);
    tree.write("proc/sys/kernel/hostname", "gpu017");
    let (status, output, _) = run(tree.root(), "", &[], &[]);
    let expected = "\
PORT    STATE   LAYER       Gb/s  GID  PCI           NUMA  ROLE  GPU           DISTANCE  WHY
mlx5_0  active  infiniband  400   0    0000:14:00.0  0     rail  0000:13:00.0  switch    shares a PCIe switch with a GPU
mlx5_1  down    infiniband  -     0    0000:24:00.0  0     rail  0000:23:00.0  switch    no link, but a GPU's nearest NIC

GPU           VENDOR  MODEL      NUMA  FILES  PORTS
0000:13:00.0  nvidia  10de:2330  0     -      mlx5_0 (switch)
0000:23:00.0  nvidia  10de:2330  0     -      mlx5_1 (switch)

gpu017: 2 rails, 2 GPUs: warn
  warn: mlx5_1: the link is down; have the cable";
    assert!(status == 0 && output.starts_with(expected), "{output}");
}

#[test]
fn the_json_has_the_published_fields() {
    let found = Tree::with_rails(&[NDR]).inspect();
    assert_eq!(json!(["schema", "verdict", "findings"].map(|key| &found.json[key])), json!([1, "pass", []]));
    let fields = ["device", "port", "role", "gpu", "gid_index"].map(|key| &found.json["ports"][0][key]);
    assert_eq!(json!(fields), json!(["mlx5_0", 1, "rail", "0000:13:00.0", 0]));
}

#[test]
fn the_status_follows_the_verdict() {
    let tree = Tree::with_rails(&[NDR, NDR_DOWN]);
    let verdict = |config| tree.inspect_with(config, &[]).verdict();
    assert_eq!(verdict("rails.expect = ['mlx5_1']"), "69 fail: port-down mlx5_1");
    assert_eq!(verdict("rails.ignore = ['mlx5_1']"), "0 pass");
    assert_eq!(verdict("rails.ignore = ['mlx5_0']"), "69 fail: port-down mlx5_1: no-working-port");
    assert_eq!(verdict("rails.ignore = ['mlx5_0', 'mlx5_1']"), "75 inconclusive: no-rdma-device");
    assert_eq!(verdict("rails.ignor = []"), "78 inconclusive: bad-configuration");
    assert_eq!(Tree::new().inspect().verdict(), "75 inconclusive: no-rdma-device");

    for root in ["nowhere", "sys/class/infiniband/mlx5_0/ports/1/state"] {
        let (status, _, error) = run(&tree.root().join(root), "", &[], &[]);
        assert!(status == 2 && error.contains("not a directory"), "{error}");
    }
}

#[test]
fn a_group_sets_roles_and_pairs_on_its_own_nodes() {
    let tree = Tree::with_rails(&[NDR; 4]);
    let config = "[[group]]\nnodes = 'gpu[001-064]'\n[group.rails]\nstorage = ['mlx5_2']\nmanagement = ['mlx5_3']\n\
                  pairs = { mlx5_0 = ['23:00.0', '33:00.0'], mlx5_1 = '0000:13:00.0' }";
    tree.write("proc/sys/kernel/hostname", "gpu017");
    let found = tree.inspect_with(config, &[]);
    assert_eq!(found.roles(), "rail: mlx5_0 mlx5_1; storage: mlx5_2; management: mlx5_3");
    assert_eq!(found.pairs(), "13>mlx5_1 23>mlx5_0 33>mlx5_0 43>mlx5_1");
    assert_eq!(found.port("mlx5_0")["gpu"], "0000:23:00.0");

    tree.write("proc/sys/kernel/hostname", "gpu065");
    assert_eq!(tree.inspect_with(config, &[]).pairs(), "13>mlx5_0 23>mlx5_1 33>mlx5_2 43>mlx5_3");
}

#[test]
fn a_pair_with_an_absent_gpu_warns_and_falls_back() {
    let found = Tree::with_rails(&[NDR]).inspect_with("rails.pairs.mlx5_0 = 'AA:00.0'", &[]);
    assert_eq!(
        (found.verdict(), found.pairs()),
        ("0 warn: topology-setting mlx5_0".into(), "13>mlx5_0".into())
    );
}

#[test]
fn the_gid_index_is_the_one_that_the_job_would_use() {
    let tree = Tree::with_rails(&[ROCE]);
    assert_eq!(tree.inspect().port("mlx5_0")["gid_index"], json!(null));
    let (local, routed) =
        ("fe80:0000:0000:0000:0200:00ff:fe00:0001", "0000:0000:0000:0000:0000:ffff:0a00:0001");
    let empty = "0000:0000:0000:0000:0000:0000:0000:0000";
    for (slot, gid) in [local, local, routed, routed, empty].iter().enumerate() {
        let port = "sys/class/infiniband/mlx5_0/ports/1";
        tree.write(&format!("{port}/gids/{slot}"), gid);
        tree.write(&format!("{port}/gid_attrs/types/{slot}"), ["IB/RoCE v1", "RoCE v2"][slot % 2]);
    }
    let with = |index| {
        let found = tree.inspect_with("", &[("NCCL_IB_GID_INDEX", index)]);
        (found.port("mlx5_0")["gid_index"].as_u64(), found.verdict())
    };
    assert_eq!(with(""), (Some(3), "0 pass".into()));
    assert_eq!(with("1"), (Some(1), "0 pass".into()));
    assert_eq!(with("4"), (None, "0 warn: address-setting mlx5_0".into()));
}

#[test]
fn a_topology_file_that_cannot_be_used_warns_and_changes_nothing() {
    let tree = Tree::with_rails(&[NDR]);
    assert!(Command::new("mkfifo").arg(tree.place("pipe")).status().unwrap().success());
    tree.write("cut", "<system><cpu>");
    tree.write("deep", "<pci>".repeat(100_000));
    tree.write("huge", " ".repeat(2 << 20));
    tree.write("hwloc", "<topology/>");
    tree.write("other", "<system><pci busid='0000:99:00.0'/></system>");
    for (file, cause) in [
        ("/absent", "No such file"),
        ("/pipe", "not a regular file"),
        ("/cut", "is not XML"),
        ("/deep", "is not XML"),
        ("/huge", "larger than"),
        ("/hwloc", "starts with <system>"),
        ("/other", "lists none"),
    ] {
        let found = tree.inspect_with("", &[("NCCL_TOPO_FILE", file)]);
        assert_eq!(
            (found.verdict(), found.distances()),
            ("0 warn: topology-setting".into(), "switch".into())
        );
        assert!(found.json["findings"][0]["message"].as_str().unwrap().contains(cause), "{}", found.json);
    }
}

#[test]
fn links_resolve_inside_the_root() {
    let (tree, other) = (Tree::with_rails(&[NDR]), Tree::with_rails(&[NDR]));
    let device = "/sys/bus/pci/devices/0000:14:00.0/infiniband/mlx5_0";
    let outside = format!("{}{device}", other.root().display());
    for (name, target) in [
        ("absolute", device),
        ("climbing", &format!("{}{device}", "../".repeat(20))),
        ("outside", &outside),
        ("outside_by_climbing", &format!("{}{outside}", "../".repeat(20))),
        ("looping", "looping"),
    ] {
        symlink(target, tree.place(&format!("sys/class/infiniband/{name}"))).unwrap();
    }
    assert_eq!(tree.inspect().roles(), "rail: absolute climbing mlx5_0");
}

#[test]
fn values_that_no_kernel_prints_are_unknown() {
    let tree = Tree::with_rails(&[["99: FUTURE", "\u{1b}[2J", "NaN Gb/sec"]]);
    let card = "sys/bus/pci/devices/0000:14:00.0";
    tree.pcie(card, &["current", "max"], "inf GT/s", "255");
    for file in ["vendor", "numa_node"] {
        tree.write(&format!("{card}/{file}"), "0xffffffffff");
    }
    let found = tree.inspect();
    assert_eq!(
        (found.verdict(), found.pairs()),
        ("75 inconclusive: not-checked mlx5_0".into(), "13>mlx5_0".into())
    );
    let fields = ["state", "link_layer", "rate_gbps", "model", "numa"].map(|key| &found.port("mlx5_0")[key]);
    assert_eq!(json!(fields), json!(["unknown", "unknown", null, null, null]));
}
