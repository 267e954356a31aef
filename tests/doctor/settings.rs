//! The job's variables and limits, against the node.

use std::os::unix::fs::symlink;

use crate::sandbox::{PASS, Sandbox};
use crate::tree::*;

const PORT: &str = "sys/class/infiniband/mlx5_0/ports/1";

fn linking(node: Tree, library: &str) -> Sandbox {
    let sandbox = Sandbox::on(node);
    sandbox.library(&format!("lib/{library}"), "", "").application(library);
    sandbox
}

fn nvshmem(node: Tree, version: &str) -> Sandbox {
    let sandbox = linking(node, "libnvshmem_host.so.3");
    let file = format!("libnvshmem_host.so.{version}");
    std::fs::rename(sandbox.path("lib/libnvshmem_host.so.3"), sandbox.path(&format!("lib/{file}"))).unwrap();
    symlink(file, sandbox.path("lib/libnvshmem_host.so.3")).unwrap();
    sandbox
}

#[test]
fn a_list_of_devices_is_read_as_its_library_reads_it_and_a_working_one_is_given() {
    let node = Tree::with_rails(&[NDR; 2]);
    node.rdma(&node.on_root_bus("0000:90:00.0", CONNECTX_6, 0), "mlx5_10", &[ROCE]);
    node.write("sys/class/net/eth0/mtu", 1500);
    let sandbox = linking(node, "libnccl.so.2");
    for (variable, mistake, remedy) in [
        ("NCCL_IB_HCA=mlx5_1", "also selects mlx5_10", "NCCL_IB_HCA==mlx5_1:1\""),
        ("NCCL_IB_HCA==mlx5", "selects no active port", "NCCL_IB_HCA==mlx5_0:1,mlx5_1:1"),
        ("NCCL_IB_HCA=^", "selects no active port", "mlx5_0:1,mlx5_1:1"),
        ("NCCL_IB_HCA==mlx5_0,mlx5_10", "mixes InfiniBand and RoCE", "NCCL_IB_HCA==mlx5_0:1\""),
        ("UCX_NET_DEVICES=mlx5_0:1,mlx5_7:1", "names mlx5_7:1", "UCX_NET_DEVICES=mlx5_0:1\""),
        ("NVSHMEM_HCA_LIST=mlx5_0:2", "selects no active port", "NVSHMEM_HCA_LIST=mlx5_0:1,mlx5_1:1"),
    ] {
        sandbox
            .doctor(&format!("{variable} ./app"))
            .assert_verdict("0 warn: device-selection")
            .assert_contains(mistake)
            .assert_contains(remedy);
    }
    for variables in
        ["NCCL_IB_HCA==mlx5_1", "NCCL_IB_HCA=^mlx5_10", "NCCL_IB_HCA=mlx5_0,absent", "UCX_NET_DEVICES=eth0"]
    {
        sandbox.doctor(&format!("{variables} ./app")).assert_verdict(PASS);
    }
    sandbox.doctor("NCCL_IB_HCA=x NCCL_IB_DISABLE=1 ./app").assert_verdict("0 warn: tcp-fallback");
    sandbox.doctor("NCCL_IB_HCA=x NCCL_NET=IB ./app").assert_verdict("69 fail: device-selection");
    sandbox.doctor("NCCL_IB_HCA=x NCCL_NET=IB true").assert_verdict("0 warn: device-selection");
    sandbox.files.write("nccl.conf", "NCCL_IB_HCA=x");
    sandbox.doctor("NCCL_CONF_FILE=nccl.conf ./app").assert_verdict("0 warn: device-selection");
    sandbox.files.write("config.toml", "findings.silence = ['device-selection']");
    sandbox.doctor("NCCL_IB_HCA=x ./app").assert_verdict(PASS);
    sandbox.doctor("NCCL_IB_HCA=x NCCL_NET=IB ./app").assert_verdict("69 fail: device-selection");
}

#[test]
fn a_search_that_ends_on_a_link_local_gid_warns() {
    let node = Tree::with_rails(&[ROCE]);
    for (slot, gid) in ["fe80::1", "fd00::1"].iter().enumerate() {
        node.write(&format!("{PORT}/gids/{slot}"), gid);
        node.write(&format!("{PORT}/gid_attrs/types/{slot}"), "RoCE v2");
    }
    let sandbox = linking(node, "libnccl.so.2");
    let warns = |command: &str, text| {
        _ = sandbox.doctor(command).assert_verdict("0 warn: address-setting").assert_contains(text)
    };
    let ipv6 = "NCCL_IB_ADDR_FAMILY=AF_INET6";
    warns("./app", ipv6);
    warns(&format!("{ipv6} NCCL_IB_ADDR_RANGE=fd01::/16 ./app"), "NCCL_IB_ADDR_RANGE");
    warns(&format!("{ipv6} NVSHMEM_DEBUG=WARN ./app"), "NVSHMEM_IB_ADDR_FAMILY=AF_INET6");
    for variables in [ipv6, "NCCL_IB_GID_INDEX=1"] {
        sandbox.doctor(&format!("{variables} ./app")).assert_verdict(PASS);
    }
    sandbox.doctor("NCCL_IB_DISABLE=1 ./app").assert_verdict("0 warn: tcp-fallback");
}

#[test]
fn a_pinned_gid_must_exist_and_should_be_routable() {
    let node = Tree::with_rails(&[ROCE]);
    let table = [
        (0, "fe80::1", "RoCE v2"),
        (2, "::ffff:10.0.0.1", "IB/RoCE v1"),
        (3, "::ffff:10.0.0.1", "RoCE v2"),
        (99, "::ffff:10.0.0.2", "RoCE v2"),
    ];
    for (slot, gid, kind) in table {
        node.write(&format!("{PORT}/gids/{slot}"), gid);
        node.write(&format!("{PORT}/gid_attrs/types/{slot}"), kind);
    }
    let sandbox = linking(node, "libnccl.so.2");
    sandbox
        .doctor("NCCL_IB_GID_INDEX=1 ./app")
        .assert_verdict("69 fail: address-setting")
        .assert_contains("set NCCL_IB_GID_INDEX=3");
    sandbox
        .doctor("NVSHMEM_IB_GID_INDEX=1 ./app")
        .assert_verdict("0 warn: address-setting")
        .assert_contains("an empty GID slot");
    sandbox
        .doctor("UCX_IB_GID_INDEX=0 ./app")
        .assert_verdict("0 warn: address-setting")
        .assert_contains("link-local");
    sandbox
        .doctor("NCCL_IB_GID_INDEX=2 ./app")
        .assert_verdict("0 warn: address-setting")
        .assert_contains("RoCE v1");
    sandbox
        .doctor(
            "NCCL_NET=Socket NCCL_IB_GID_INDEX=1 NVSHMEM_REMOTE_TRANSPORT=none NVSHMEM_IB_GID_INDEX=1 ./app",
        )
        .assert_verdict("0 warn: tcp-fallback");
    sandbox.doctor("NCCL_IB_GID_INDEX=99 UCX_IB_GID_INDEX=auto ./app").assert_verdict(PASS);
}

#[test]
fn a_partition_that_is_not_the_tables_first_must_be_set_in_a_variable() {
    let node = || {
        let node = Tree::with_rails(&[NDR]);
        node.write(&format!("{PORT}/pkeys/0"), "0x7fff");
        node.write(&format!("{PORT}/pkeys/1"), "0x8001");
        node
    };
    let sandbox = linking(node(), "libnccl.so.2");
    sandbox.doctor("./app").assert_verdict("0 warn: address-setting").assert_contains("set NCCL_IB_PKEY=1");
    sandbox.doctor("NCCL_IB_PKEY=1 UCX_IB_PKEY=0x1 NCCL_IB_GID_INDEX=9 ./app").assert_verdict(PASS);
    sandbox
        .doctor("UCX_IB_PKEY=0x5 true")
        .assert_verdict("0 warn: address-setting")
        .assert_contains("set UCX_IB_PKEY=0x0001");
    nvshmem(node(), "3.4.5").doctor("./app").assert_verdict("0 warn: address-setting").assert_contains("3.7");
    nvshmem(node(), "3.7.0").doctor("./app").assert_verdict(PASS);
}

#[test]
fn ibgda_needs_the_drivers_option_only_where_the_cpu_cannot_step_in() {
    let doctor = |version, option: &str, command_line| {
        let sandbox = nvshmem(Tree::with_rails(&[NDR]), version);
        sandbox.node.write("proc/driver/nvidia/params", format!("RegistryDwords: \"{option}\""));
        sandbox.doctor(&format!("NVSHMEM_IB_ENABLE_IBGDA=1 {command_line} ./app"))
    };
    doctor("3.4.5", "", "").assert_verdict(PASS);
    doctor("3.2.5", "", "").assert_verdict("0 warn: ibgda-unready").assert_contains("PeerMappingOverride");
    doctor("3.4.5", "", "NVSHMEM_IBGDA_NIC_HANDLER=gpu").assert_verdict("0 warn: ibgda-unready");
    doctor("3.2.5", "PeerMappingOverride=1;", "").assert_verdict(PASS);
    doctor("3.2.5", "", "NVSHMEM_IB_ENABLE_IBGDA=0").assert_verdict(PASS);

    let sandbox = nvshmem(Tree::with_rails(&[ROCE]), "3.4.5");
    sandbox.node.write("sys/bus/pci/drivers/bnxt_en/bind", "");
    symlink("/sys/bus/pci/drivers/bnxt_en", sandbox.node.prepare("sys/bus/pci/devices/0000:14:00.0/driver"))
        .unwrap();
    sandbox
        .doctor("NVSHMEM_IB_ENABLE_IBGDA=true ./app")
        .assert_verdict("0 warn: ibgda-unready")
        .assert_contains("no mlx5 rail");
}

#[test]
fn nvshmems_heap_must_fit_the_gpus_bar_and_its_bootstrap_the_steps_pmi() {
    let sandbox = nvshmem(Tree::with_rails(&[NDR]), "3.4.5");
    let step = |command_line| sandbox.doctor(&format!("SLURM_STEP_NUM_TASKS=2 {command_line} ./app"));
    step("").assert_verdict("0 warn: pmi-mismatch").assert_contains("--mpi=pmi2");
    step("PMI_FD=9").assert_verdict(PASS);
    step("PMIX_RANK=0")
        .assert_verdict("0 warn: pmi-mismatch")
        .assert_contains("set NVSHMEM_BOOTSTRAP_PMI=PMIX");
    step("PMIX_RANK=0 NVSHMEM_BOOTSTRAP_PMI=pmix").assert_verdict(PASS);
    step("NVSHMEM_BOOTSTRAP=UID").assert_verdict(PASS);

    sandbox
        .node
        .write("sys/bus/pci/devices/0000:13:00.0/resource", "0x0 0xffffff 0x0\n0x10000000 0x1fffffff 0x0");
    sandbox
        .doctor("./app")
        .assert_verdict("0 warn: gpu-bar-small")
        .assert_contains("NVSHMEM_SYMMETRIC_SIZE=128M");
    sandbox.doctor("NVSHMEM_SYMMETRIC_SIZE=0.125g ./app").assert_verdict(PASS);
}

#[test]
fn a_low_memlock_limit_warns_a_job_that_would_meet_it() {
    let sandbox = linking(Tree::with_rails(&[NDR]), "libnccl.so.2");
    sandbox.node.write("proc/self/limits", "Max locked memory         8388608      unlimited    bytes");
    sandbox.doctor("./app").assert_verdict("0 warn: memlock-limit").assert_contains("8 MiB");
    sandbox.doctor("true").assert_verdict(PASS);
    sandbox.node.write("proc/self/status", "CapEff:\t0000000000004000");
    sandbox.doctor("./app").assert_verdict(PASS);
}
