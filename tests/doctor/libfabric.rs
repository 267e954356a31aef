//! libfabric, by itself and under NVSHMEM.

use crate::sandbox::{PASS, Sandbox};

const STAND_IN: &str = include_str!("programs/libfabric.c");
const OVER_LIBFABRIC: &str = "NVSHMEM_REMOTE_TRANSPORT=libfabric";

/// Builds stand-ins for NVSHMEM's files, which hold nothing but their names and needs.
fn with_nvshmem(sandbox: &Sandbox) -> &Sandbox {
    sandbox.library("lib/libnvshmem_host.so.3", "char name[] = \"nvshmem_transport_%s\";", "");
    sandbox
        .library("lib/nvshmem_transport_libfabric.so.3", "", "-l:libfabric.so.1")
        .application("libnvshmem_host.so.3")
}

#[test]
fn nvshmem_on_slingshot_with_debians_libfabric_is_told_both_causes_in_two_lines() {
    let sandbox = Sandbox::with_slingshot();
    let (status, output) = with_nvshmem(&sandbox).run(&format!("{OVER_LIBFABRIC} ./app"), &[]);
    let lines: Vec<_> = output.lines().filter(|line| line.starts_with("  ")).collect();
    let [provider, memory] = lines[..] else { panic!("{output}") };
    assert_eq!(status, 69);
    assert!(
        provider.contains("built without the cxi provider; NVSHMEM needs it for this node's Slingshot NICs"),
        "{output}"
    );
    assert!(
        memory.contains("built without CUDA support") && memory.starts_with("  fail: libfabric "),
        "{output}"
    );

    let only_warns = "0 warn: libfabric-provider-missing: libfabric-no-gpu-memory";
    sandbox
        .doctor(&format!("{OVER_LIBFABRIC} sh job.sh"))
        .assert_verdict(&only_warns.replace("warn", "warn: not-inspected"));
    sandbox.doctor(&format!("{OVER_LIBFABRIC} SLURM_JOB_NUM_NODES=1 ./app")).assert_verdict(PASS);
    sandbox.doctor(&format!("{OVER_LIBFABRIC} true")).assert_verdict(PASS);
    sandbox
        .doctor("./app")
        .assert_verdict("0 warn: device-selection")
        .assert_contains("set NVSHMEM_REMOTE_TRANSPORT=libfabric");
    sandbox.library("lib/libframework.so", "", "-l:libnvshmem_host.so.3").application("libframework.so");
    sandbox.doctor(&format!("{OVER_LIBFABRIC} ./app")).assert_verdict(only_warns);
}

#[test]
fn each_way_in_which_a_libfabric_with_the_provider_fails_nvshmem_is_told_apart() {
    let sandbox = Sandbox::with_slingshot();
    let doctor = |command_line| sandbox.doctor(&format!("{OVER_LIBFABRIC} {command_line} ./app"));
    with_nvshmem(sandbox.library("lib/libfabric.so.1", STAND_IN, ""));
    doctor("").assert_verdict("69 fail: libfabric-no-gpu-memory").assert_contains("built without CUDA");
    sandbox.library("lib/libfabric.so.1", STAND_IN, "-DWITH_CUDA");
    doctor("").assert_verdict(PASS);
    doctor("FAULT=no-device")
        .assert_verdict("69 fail: libfabric-provider-unusable")
        .assert_contains("finds no usable device");
    doctor("FAULT=no-device FI_PROVIDER=tcp")
        .assert_verdict("69 fail: libfabric-provider-unusable")
        .assert_contains("FI_PROVIDER=tcp rules out cxi");
    doctor("FAULT=no-hmem").assert_verdict("69 fail: libfabric-no-gpu-memory").assert_contains("FI_HMEM");
    doctor("FAULT=small-inject")
        .assert_verdict("69 fail: libfabric-provider-unusable")
        .assert_contains("nothing that NVSHMEM asks for");
    doctor("FAULT=old").assert_verdict("69 fail: libfabric-too-old");
    doctor("FAULT=crash")
        .assert_verdict("0 warn: library-crashed")
        .assert_contains("lib/libfabric.so.1 crashed")
        .assert_contains("SIGSEGV");
    sandbox.node.write("dev/nvidia-caps-imex-channels/channel0", "");
    doctor("FAULT=no-device").assert_verdict("0 warn: libfabric-provider-unusable");
    sandbox.remove("lib/nvshmem_transport_libfabric.so.3");
    doctor("").assert_verdict("0 warn: plugin-missing");
}

#[test]
fn a_library_that_hangs_is_named() {
    let sandbox = Sandbox::with_slingshot();
    sandbox.files.write("config.toml", "doctor.patience = '2s'");
    sandbox.library("lib/libfabric.so.1", STAND_IN, "").application("libfabric.so.1");
    sandbox
        .doctor("FAULT=hang ./app")
        .assert_verdict("0 warn: library-hung")
        .assert_contains("lib/libfabric.so.1 hung");
}

#[test]
fn debians_libfabric_refuses_only_a_program_that_insists_on_what_it_lacks() {
    let sandbox = Sandbox::with_slingshot();
    let doctor = |command_line| sandbox.doctor(&format!("SLURM_JOB_ID=1 {command_line} ./app"));
    sandbox.application("libfabric.so.1");
    doctor("FI_PROVIDER=cxi").assert_verdict("0 warn: libfabric-provider-missing");
    sandbox.program("void fi_getinfo(void); void start(void) { fi_getinfo(); }", "-l:libfabric.so.1");
    doctor("FI_PROVIDER=cxi SLURM_JOB_NUM_NODES=1").assert_verdict("0 warn: libfabric-provider-missing");
    doctor("").assert_verdict("0 warn: libfabric-provider-missing").assert_contains("Slingshot NICs need it");
    doctor("FI_PROVIDER=verbs FI_VERBS_IFACE=absent FI_VERBS_DEVICE_NAME=absent")
        .assert_verdict("69 fail: libfabric-provider-unusable");
    doctor("FI_PROVIDER=cxi").assert_verdict("69 fail: libfabric-provider-missing");
    doctor("FI_PROVIDER=cxi,TCP;ofi_rxm")
        .assert_verdict("0 warn: tcp-fallback")
        .assert_contains("FI_PROVIDER=cxi,");
}

#[test]
fn a_program_or_a_plugin_that_was_built_against_a_later_libfabric_is_told_which() {
    let sandbox = Sandbox::with_efa();
    sandbox.files.write("new.map", "FABRIC_1.99 { global: *; };");
    let caller = "void fi_getinfo(void); void call(void) { fi_getinfo(); }";
    sandbox.library("lib/libfabric.so.1", "void fi_getinfo(void) {}", "-Wl,--version-script=new.map");
    sandbox.library("lib/libnccl-net.so", caller, "-l:libfabric.so.1").program(caller, "-l:libfabric.so.1");
    sandbox.remove("lib/libfabric.so.1");
    sandbox
        .doctor("FI_PROVIDER=tcp SLURM_JOB_NUM_NODES=1 ./app")
        .assert_verdict("69 fail: libfabric-too-old")
        .assert_contains("app needs a newer libfabric (FABRIC_1.99)");
    sandbox.library("lib/libnccl.so.2", "", "").application("libnccl.so.2");
    sandbox
        .doctor("./app")
        .assert_verdict("0 warn: libfabric-too-old")
        .assert_contains("libnccl-net.so needs")
        .assert_contains("NCCL will use TCP");
}
