//! The ports that each library will choose, on a node with four rails. `tests/libraries/` shows that the real
//! libraries read these settings in the same way.

use std::fs;

use crate::sandbox::{DoctorOutput, PASS, Sandbox};
use crate::tree::*;

const WARNS: &str = "0 warn: device-selection";
const FAILS: &str = "69 fail: device-selection";
const ALL_RAILS: &str = "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1";

fn four_rails() -> Tree {
    Tree::with_rails(&[NDR; 4])
}

/// The application links a library whose file has this text.
fn linking(node: Tree, library: &str, text: &str) -> Sandbox {
    let sandbox = Sandbox::on(node);
    sandbox
        .library(&format!("lib/{library}"), &format!("const char text[] = \"{text}\";"), "")
        .application(library);
    sandbox
}

fn nccl(node: Tree, release: &str) -> Sandbox {
    linking(node, "libnccl.so.2", &format!("NCCL version {release}"))
}

fn nvshmem(node: Tree, release: &str) -> Sandbox {
    linking(node, "libnvshmem_host.so.3", &format!("NVSHMEM v{release}"))
}

fn ucx(minor: u32) -> Sandbox {
    let source = format!(
        "void ucp_get_version(int *major, int *minor, int *release) {{ *major = 1, *minor = {minor}, *release = 0; }}
         char ucp_init_version() {{ return 0; }}
         char ucp_context_query() {{ return 0; }}
         char *ucs_status_string() {{ return 0; }}"
    );
    let sandbox = Sandbox::on(four_rails());
    sandbox.library("lib/libucp.so.0", &source, "").application("libucp.so.0");
    sandbox
}

/// Runs the doctor with these bytes as the node's `/etc/nccl.conf`.
fn with_file(sandbox: &Sandbox, bytes: impl AsRef<[u8]>, variables: &str) -> DoctorOutput {
    fs::write(sandbox.node.prepare("etc/nccl.conf"), bytes).unwrap();
    sandbox.doctor(&format!("{variables} ./app"))
}

#[test]
fn a_comment_after_a_port_costs_nothing_and_one_after_a_name_costs_the_rail() {
    let sandbox = nccl(four_rails(), "2.32.7");
    with_file(&sandbox, "NCCL_IB_HCA=mlx5_0:1 # comment", "NCCL_NET=IB").assert_verdict(PASS);
    with_file(&sandbox, "NCCL_IB_HCA=mlx5_0 # comment", "NCCL_NET=IB")
        .assert_verdict(FAILS)
        .assert_contains("set NCCL_IB_HCA==mlx5_0:1 in ");
}

#[test]
fn a_latin_1_comment_hides_no_other_line() {
    let node = Tree::with_rails(&[ROCE]);
    node.write("sys/class/infiniband/mlx5_0/ports/1/gids/3", "::ffff:10.0.0.1");
    node.write("sys/class/infiniband/mlx5_0/ports/1/gid_attrs/types/3", "RoCE v2");
    let sandbox = nccl(node, "2.32.7");
    with_file(&sandbox, b"# caf\xe9\nNCCL_IB_GID_INDEX=5", "").assert_verdict("69 fail: address-setting");
    with_file(&sandbox, b"# caf\xe9\nNCCL_IB_GID_INDEX=03 # RoCE v2", "").assert_verdict(PASS);
    // A word is zero, and that slot is empty here.
    sandbox.doctor("NCCL_IB_GID_INDEX=auto ./app").assert_verdict("69 fail: address-setting");
}

#[test]
fn a_slip_that_costs_a_rail_is_named_with_the_list_that_was_meant() {
    let sandbox = nccl(four_rails(), "2.32.7");
    for (slip, clean, fault, remedy) in [
        ("mlx5_0, mlx5_2", "mlx5_0,mlx5_2", "does not select mlx5_2", "mlx5_0:1,mlx5_2:1 "),
        ("mlx5_0:1 mlx5_2:1", "mlx5_0:1", "does not select mlx5_2", "mlx5_0:1,mlx5_2:1 "),
        (" mlx5_0", "mlx5_0", "selects no active port", "mlx5_0:1 "),
        ("mlx5_0 ", "mlx5_0,", "selects no active port", "mlx5_0:1 "),
        (
            "\"mlx5_0,mlx5_1,mlx5_2\"",
            "mlx5_0,mlx5_1,mlx5_2",
            "select mlx5_0, mlx5_2",
            "mlx5_0:1,mlx5_1:1,mlx5_2:1 ",
        ),
        ("=mlx5_0,=mlx5_1", "=mlx5_0,mlx5_1", "does not select mlx5_1", "mlx5_0:1,mlx5_1:1 "),
        ("^mlx5_0,^mlx5_1", "^mlx5_0,mlx5_1", "does not leave out mlx5_1", "mlx5_2:1,mlx5_3:1 "),
        ("mlx5_0:1,mlx5_1:2", "mlx5_0:1,mlx5_9:2", "names mlx5_1:2", "mlx5_0:1,mlx5_1:1 "),
        ("mlx5_*", "mlx5_", "selects no active port", ALL_RAILS),
        ("mlx5_0,mlx5_[1-3]", "mlx5", "has the pattern mlx5_[1-3]", ALL_RAILS),
        ("rdma0", "mlx5_0,rdma0", "selects no active port", ALL_RAILS),
    ] {
        with_file(&sandbox, format!("NCCL_IB_HCA={slip}\n"), "")
            .assert_verdict(WARNS)
            .assert_contains(fault)
            .assert_contains(&format!("set NCCL_IB_HCA=={remedy}"));
        with_file(&sandbox, format!("NCCL_IB_HCA={clean}\n"), "").assert_verdict(PASS);
    }
    sandbox.doctor("NCCL_IB_HCA=mlx5_* NCCL_NET=IB ./app").assert_verdict(FAILS);
}

#[test]
fn a_line_that_nccl_takes_for_another_variable_is_named() {
    let sandbox = nccl(four_rails(), "2.32.7");
    for line in ["export NCCL_IB_HCA=mlx5_0", "NCCL_IB_HCA = mlx5_0", "\u{feff}NCCL_IB_HCA=mlx5_0"] {
        with_file(&sandbox, line, "")
            .assert_verdict(WARNS)
            .assert_contains("make the line NCCL_IB_HCA=mlx5_0,");
        sandbox.doctor("NCCL_IB_HCA=mlx5_0 ./app").assert_verdict(PASS);
    }
    with_file(&sandbox, " # NCCL_IB_HCA=mlx5_0", "").assert_verdict(PASS);
}

#[test]
fn the_environment_outranks_nccls_files_even_with_an_empty_value() {
    let sandbox = nccl(four_rails(), "2.32.7");
    with_file(&sandbox, "NCCL_IB_HCA=absent", "").assert_verdict(WARNS).assert_contains("etc/nccl.conf)");
    sandbox.doctor("NCCL_IB_HCA= ./app").assert_verdict(PASS);
    sandbox.files.write(".nccl.conf", "NCCL_IB_HCA=mlx5_0");
    sandbox.doctor("HOME=. ./app").assert_verdict(PASS);
    sandbox.doctor("HOME=. NCCL_CONF_FILE=absent ./app").assert_verdict(WARNS);
}

#[test]
fn a_link_in_a_copy_of_a_node_leads_to_the_copys_file_and_never_to_the_hosts() {
    let sandbox = nccl(four_rails(), "2.32.7");
    sandbox.files.write("site.conf", "NCCL_IB_HCA=absent");
    let target = sandbox.path("site.conf");
    std::os::unix::fs::symlink(&target, sandbox.node.prepare("etc/nccl.conf")).unwrap();
    sandbox.doctor("./app").assert_verdict(PASS);
    sandbox.node.write(target.to_str().unwrap().trim_start_matches('/'), "NCCL_IB_HCA=copied");
    sandbox.doctor("./app").assert_verdict(WARNS).assert_contains("NCCL_IB_HCA=copied");
}

#[test]
fn a_carriage_return_spoils_the_list_only_for_an_nccl_that_is_known_to_be_old() {
    for (release, verdict) in [("2.27.7", FAILS), ("2.32.7", PASS), ("", PASS)] {
        with_file(&nccl(four_rails(), release), "NCCL_IB_HCA=mlx5_0\r\n", "NCCL_NET=IB")
            .assert_verdict(verdict);
    }
}

#[test]
fn a_word_in_nccls_switch_leaves_rdma_on() {
    let sandbox = nccl(four_rails(), "2.32.7");
    sandbox.doctor("NCCL_IB_DISABLE=false NCCL_IB_HCA=absent ./app").assert_verdict(WARNS);
    sandbox.doctor("NCCL_IB_DISABLE=false NCCL_IB_HCA=mlx5_0 ./app").assert_verdict(PASS);
}

#[test]
fn a_file_that_cannot_be_read_is_named_and_refuses_nothing() {
    let sandbox = nccl(four_rails(), "2.32.7");
    sandbox.node.write("etc/nccl.conf", "NCCL_IB_HCA=absent");
    fs::File::create(sandbox.path("huge")).unwrap().set_len(1 << 32).unwrap();
    for (file, reason) in [("huge", "larger than 1 MiB"), ("/dev/zero", "not a regular file")] {
        let output = sandbox.doctor(&format!("NCCL_CONF_FILE={file} NCCL_NET=IB ./app"));
        output.assert_contains(&format!("{file} was not inspected: it is {reason}"));
        assert!(!output.json.to_string().contains("\"fail\""), "{:#}", output.json);
    }
}

#[test]
fn gpus_whose_nearest_ports_differ_in_link_layer_need_a_list() {
    let mixed = || Tree::with_rails(&[NDR, NDR, NDR, ROCE]);
    let sandbox = nccl(mixed(), "2.32.7");
    sandbox
        .doctor("./app")
        .assert_verdict(WARNS)
        .assert_contains("NCCL will mix InfiniBand and RoCE")
        .assert_contains("set NCCL_IB_HCA==mlx5_0:1,mlx5_1:1,mlx5_2:1\"");
    sandbox.doctor("NCCL_IB_HCA==mlx5_0:1,mlx5_1:1,mlx5_2:1 ./app").assert_verdict(PASS);
    nvshmem(mixed(), "3.7.2").doctor("./app").assert_verdict(WARNS).assert_contains("NVSHMEM will mix");
    nvshmem(mixed(), "3.8.0").doctor("./app").assert_verdict(PASS);
}

#[test]
fn ethernet_with_the_default_route_beside_infiniband_rails_is_no_mistake() {
    let node = four_rails();
    let function = node.on_root_bus("0000:90:00.0", CONNECTX_6, 0);
    node.rdma(&function, "mlx5_an0", &[ROCE]);
    node.interface(&function, "eth0");
    node.default_routes(&[("eth0", 100)]);
    let sandbox = nccl(node, "2.32.7");
    sandbox.doctor("./app").assert_verdict(PASS);
    sandbox.doctor("NCCL_IB_HCA=mlx5 ./app").assert_verdict(WARNS).assert_contains("also selects mlx5_an0");
}

#[test]
fn one_cable_that_shows_as_two_roce_devices_is_no_mistake() {
    let node = Tree::new();
    node.on_root_bus("000f:01:00.0", H100, 0);
    for (domain, name) in [("0000", "rocep1s0"), ("0002", "roceP2p1s0")] {
        for (function, link) in [ROCE_DOWN, ROCE].into_iter().enumerate() {
            let folder = node.on_root_bus(&format!("{domain}:01:00.{function}"), CONNECTX_7, 0);
            node.rdma(&folder, &format!("{name}f{function}"), &[link]);
        }
    }
    let sandbox = nccl(node, "2.32.7");
    for list in ["", "NCCL_IB_HCA=rocep1s0f1,roceP2p1s0f1", "NCCL_IB_HCA=rocep1s0f1"] {
        sandbox.doctor(&format!("{list} ./app")).assert_verdict(PASS);
    }
    sandbox.doctor("NCCL_IB_HCA=rocep1s0f0 ./app").assert_verdict(WARNS);
}

#[test]
fn ucx_is_judged_by_the_grammar_of_its_own_release() {
    let [old, middle, new] = [20, 21, 22].map(ucx);
    for (list, first_good) in
        [("mlx5_0:1,mlx5_1:1", 0), ("mlx5_0,mlx5_1", 1), ("^mlx5_0:1", 1), ("mlx5_[0-1]:1", 2)]
    {
        for (index, sandbox) in [&old, &middle, &new].into_iter().enumerate() {
            let verdict = if index < first_good { WARNS } else { PASS };
            sandbox.doctor(&format!("UCX_NET_DEVICES={list} ./app")).assert_verdict(verdict);
        }
    }
    old.doctor("UCX_NET_DEVICES=mlx5_0,mlx5_1 ./app")
        .assert_contains("selects no active port in UCX 1.20")
        .assert_contains("set UCX_NET_DEVICES=mlx5_0:1,mlx5_1:1\"");
    for list in ["mlx5_*", "mlx5", "mlx5_[4-7]:1"] {
        new.doctor(&format!("UCX_NET_DEVICES={list} ./app")).assert_verdict(WARNS).assert_contains(ALL_RAILS);
    }
}

#[test]
fn ucxs_later_files_win_and_the_environment_wins_over_all() {
    let sandbox = ucx(22);
    sandbox.node.write("etc/ucx/ucx.conf", "UCX_NET_DEVICES=mlx5_0:1");
    sandbox.doctor("./app").assert_verdict(PASS);
    sandbox.files.write("ucx.conf", "UCX_NET_DEVICES=mlx5_0:1, mlx5_1:1");
    sandbox.doctor("./app").assert_verdict(WARNS).assert_contains("does not select mlx5_1");
    sandbox.doctor("UCX_NET_DEVICES=all ./app").assert_verdict(PASS);
}

#[test]
fn nvshmems_list_has_no_effect_from_3_8_without_its_switch() {
    let [old, new, unknown] = ["3.7.2", "3.8.0", ""].map(|release| nvshmem(four_rails(), release));
    for list in ["NVSHMEM_HCA_LIST=mlx5_0", "NVSHMEM_HCA_PE_MAPPING=mlx5_0:1:4"] {
        let command = format!("{list} ./app");
        new.doctor(&command).assert_verdict(WARNS).assert_contains("set NVSHMEM_ENABLE_NIC_PE_MAPPING=1");
        new.doctor(&format!("NVSHMEM_ENABLE_NIC_PE_MAPPING=1 {command}")).assert_verdict(PASS);
        old.doctor(&command).assert_verdict(PASS);
        unknown.doctor(&command).assert_verdict(PASS);
    }
    old.doctor("NVSHMEM_HCA_LIST=mlx5_0 NVSHMEM_HCA_PE_MAPPING=mlx5_1:1:4 ./app")
        .assert_verdict(WARNS)
        .assert_contains("unset NVSHMEM_HCA_LIST");
    old.doctor("NVSHMEM_HCA_LIST==mlx5_0,mlx5_1 ./app")
        .assert_verdict(WARNS)
        .assert_contains("not select mlx5_0");
}

#[test]
fn nvshmems_files_outrank_the_environment_in_the_releases_that_read_them() {
    for (release, verdict) in [("3.5.21", PASS), ("3.7.2", WARNS)] {
        let sandbox = nvshmem(four_rails(), release);
        sandbox.node.write("etc/nvshmem.conf", " NVSHMEM_HCA_LIST = mlx5_1 # the site's");
        sandbox.doctor("./app").assert_verdict(PASS);
        sandbox.doctor("NVSHMEM_HCA_LIST=mlx5_0 ./app").assert_verdict(verdict);
        sandbox.files.write("own.conf", "NVSHMEM_HCA_LIST=mlx5_0");
        sandbox.doctor("NVSHMEM_HCA_LIST=mlx5_0 NVSHMEM_CONF_FILE=own.conf ./app").assert_verdict(PASS);
    }
}

#[test]
fn a_transport_of_nvshmem_that_filters_out_the_rails_is_named() {
    let renamed = || {
        let node = Tree::new();
        for number in 0..2 {
            node.rdma(
                &node.on_root_bus(&format!("0000:1{number}:00.0"), CONNECTX_7, 0),
                &format!("ibp{number}"),
                &[NDR],
            );
        }
        node
    };
    let [old, new] = ["3.4.5", "3.8.0"].map(|release| nvshmem(renamed(), release));
    let ibgda = "NVSHMEM_IB_ENABLE_IBGDA=1 ./app";
    old.doctor(ibgda)
        .assert_verdict(WARNS)
        .assert_contains("ibgda passes over ibp0, ibp1")
        .assert_contains("set NVSHMEM_HCA_PREFIX=ibp\"");
    old.doctor(&format!("NVSHMEM_HCA_PREFIX=ibp {ibgda}")).assert_verdict(PASS);
    old.doctor("./app").assert_verdict(PASS);
    new.doctor(ibgda).assert_verdict(PASS);
    new.doctor("NVSHMEM_HCA_PREFIX=mlx5 ./app").assert_verdict(WARNS).assert_contains("ibrc passes over");
}

#[test]
fn nvshmem_that_would_keep_to_the_storage_ports_link_layer_is_given_a_list() {
    let with_storage = |count| {
        let node = Tree::with_rails(&[NDR]);
        for number in 0..count {
            let function = node.on_root_bus(&format!("0000:9{number}:00.0"), CONNECTX_6, 1);
            node.rdma(&function, &format!("mlx5_1{number}"), &[ROCE]);
        }
        nvshmem(node, "3.8.0").doctor("./app")
    };
    with_storage(1).assert_verdict(PASS);
    with_storage(2)
        .assert_verdict(WARNS)
        .assert_contains("set NVSHMEM_HCA_LIST=mlx5_0:1 and NVSHMEM_ENABLE_NIC_PE_MAPPING=1");
}
