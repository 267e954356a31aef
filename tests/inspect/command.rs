//! Output, exit statuses, settings and bad input.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::outcome::{Printed, run};
use crate::tree::*;

#[test]
fn the_tables_show_each_port_and_each_gpu() {
    let tree = Tree::with_rails(&[NDR, NDR_DOWN]);
    tree.write("proc/sys/kernel/hostname", "gpu017");
    let Printed { status, output, .. } = run(tree.root(), "", &[], &[]);
    let expected = "\
PORT    STATE   LAYER       Gb/s  GID  PCI           NUMA  ROLE  GPU           DISTANCE  WHY
mlx5_0  active  infiniband  400   0    0000:14:00.0  0     rail  0000:13:00.0  switch    shares a PCIe switch with a GPU
mlx5_1  down    infiniband  -     0    0000:24:00.0  0     rail  0000:23:00.0  switch    no link, but a GPU's nearest NIC

GPU           VENDOR  MODEL      NUMA  FILES  PORTS
0000:13:00.0  nvidia  10de:2330  0     -      mlx5_0 (switch)
0000:23:00.0  nvidia  10de:2330  0     -      mlx5_1 (switch)

not inspected: the counters' growth, for lack of a baseline since this boot
not inspected: ACS on 4 bridges, which could not be read (that takes root)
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
    assert_eq!(verdict("rails.at_least = 2"), "69 fail: port-down mlx5_1");
    assert_eq!(verdict("rails.at_least = 1"), "0 warn: port-down mlx5_1");
    assert_eq!(verdict("rails.ignore = ['mlx5_1']"), "0 pass");
    assert_eq!(verdict("rails.ignore = ['mlx5_0']"), "69 fail: port-down mlx5_1: no-working-port");
    assert_eq!(verdict("rails.ignore = ['mlx5_0', 'mlx5_1']"), "75 inconclusive: no-rdma-device");
    assert_eq!(verdict("rails.ignor = []"), "78 inconclusive: bad-configuration");
    assert_eq!(Tree::new().inspect().verdict(), "75 inconclusive: no-rdma-device");

    for root in ["nowhere", "sys/class/infiniband/mlx5_0/ports/1/state"] {
        let Printed { status, error, .. } = run(&tree.root().join(root), "", &[], &[]);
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
fn the_configuration_makes_a_rail_of_any_port() {
    let tree = Tree::with_rails(&[NDR]);
    tree.rdma(&tree.on_root_bus("0000:50:00.0", CONNECTX_6, 0), "far", &[ROCE, ROCE]);
    assert_eq!(tree.inspect().roles(), "rail: mlx5_0; storage: far far:2");
    for config in ["rails.expect = ['far:2']", "rails.pairs.'far:2' = '13:00.0'"] {
        let found = tree.inspect_with(config, &[]);
        assert_eq!(found.port("far:2")["reason"], "the configuration says so");
        assert_eq!(
            (found.port("mlx5_0")["role"].as_str(), found.pairs()),
            (Some("rail"), "13>mlx5_0,far:2".into())
        );
        assert_eq!(found.port("far")["role"], "storage");
    }
}

#[test]
fn a_configured_rail_does_not_displace_the_others() {
    let tree = Tree::new();
    tree.rdma(&tree.on_root_bus("0000:10:00.0", CONNECTX_7, 0), "fast", &[NDR]);
    tree.rdma(&tree.on_root_bus("0000:20:00.0", CONNECTX_6, 0), "slow", &[ROCE]);
    assert_eq!(tree.inspect_with("rails.expect = ['slow']", &[]).roles(), "rail: fast slow");
    assert_eq!(tree.inspect_with("rails.storage = ['fast']", &[]).roles(), "rail: slow; storage: fast");
}

#[test]
fn a_bad_override_is_refused_with_its_cause_even_for_other_nodes() {
    let tree = Tree::with_rails(&[NDR]);
    tree.write("proc/sys/kernel/hostname", "cpu1");
    for (group, cause) in [
        ("nodes = 'gpu[1-'", "line 2 (nodes = 'gpu[1-'): `gpu[1-` is not a host list"),
        ("nodes = 'gpu1'\nrails.pairs.mlx5_0 = 0", "give a GPU's PCI address"),
        ("nodes = 'gpu1'\nrails.storage = ['mlx5_*']", "`mlx5_*` is not a port"),
        ("nodes = 'gpu1'\nrails = { expect = ['a'], storage = ['a:1'] }", "[[group]] 1: `a` is under both"),
    ] {
        let Printed { status, output, error } = run(tree.root(), &format!("[[group]]\n{group}"), &[], &[]);
        assert!(status == 78 && output.is_empty() && error.contains(cause), "{error}");
    }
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
    let local = "fe80:0000:0000:0000:0200:00ff:fe00:0001";
    let routed = "0000:0000:0000:0000:0000:ffff:0a00:0001";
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
    assert!(Command::new("mkfifo").arg(tree.prepare("pipe")).status().unwrap().success());
    tree.write("cut", "<system><cpu>");
    tree.write("deep", "<pci>".repeat(100_000));
    let bridges = "<pci busid='ffff:ff:01.0'>".repeat(4000);
    tree.write(
        "nested",
        format!("<system>{bridges}<pci busid='0000:13:00.0'/>{}</system>", "</pci>".repeat(4000)),
    );
    tree.write("huge", " ".repeat(2 << 20));
    tree.write("hwloc", "<topology/>");
    tree.write("other", "<system><pci busid='0000:99:00.0'/></system>");
    for (file, cause) in [
        ("/absent", "No such file"),
        ("/pipe", "not a regular file"),
        ("/cut", "is not XML"),
        ("/deep", "is not XML"),
        ("/nested", "nested deeper"),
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
    let tree = Tree::with_rails(&[NDR]);
    let other = Tree::with_rails(&[NDR]);
    let device = "/sys/bus/pci/devices/0000:14:00.0/infiniband/mlx5_0";
    let outside = format!("{}{device}", other.root().display());
    for (name, target) in [
        ("absolute", device),
        ("climbing", &format!("{}{device}", "../".repeat(20))),
        ("outside", &outside),
        ("outside_by_climbing", &format!("{}{outside}", "../".repeat(20))),
        ("looping", "looping"),
    ] {
        symlink(target, tree.prepare(&format!("sys/class/infiniband/{name}"))).unwrap();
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

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = |path: PathBuf| if path.is_dir() { files_under(&path) } else { vec![path] };
    entries.filter(|path| !path.is_symlink()).flat_map(files).collect()
}

#[test]
fn no_damaged_file_hides_a_port_or_fails_the_node() {
    let tree = Tree::with_rails(&[ROCE]);
    let card = "sys/bus/pci/devices/0000:14:00.0";
    tree.pcie(card, &["current", "max"], "32.0 GT/s PCIe", "16");
    tree.interface(card, "eth0");
    tree.default_routes(&[("eth0", 0)]);
    for (file, content) in [
        ("proc/sys/kernel/hostname", "gpu017"),
        ("proc/driver/nvidia/gpus/0000:13:00.0/information", "Device Minor: 0"),
        ("sys/class/infiniband/mlx5_0/ports/1/gids/0", "::ffff:10.0.0.1"),
        ("sys/class/infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0", "eth0"),
        ("sys/class/kfd/kfd/topology/nodes/1/properties", "location_id 4864\ndrm_render_minor 128"),
        ("sys/devices/system/node/node0/distance", "10"),
    ] {
        tree.write(file, content);
    }
    let files = files_under(tree.root());
    assert!(files.len() > 30);
    for file in files {
        let original = fs::read(&file).unwrap();
        for damage in [&b""[..], b"\xff\0\x1b[2J", b"-99999999999999999999"] {
            fs::write(&file, damage).unwrap();
            let Printed { status, output, error } = run(tree.root(), "", &[], &[]);
            let shown = output.contains(": 1 rail, ") && !output.contains(['\0', '\x1b']);
            assert!([0, 75].contains(&status) && shown, "{}: {output}{error}", file.display());
        }
        fs::write(&file, original).unwrap();
    }
}
