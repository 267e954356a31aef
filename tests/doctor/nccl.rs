//! The network plugins of NCCL and RCCL.

use crate::sandbox::{PASS, Sandbox};

#[test]
fn no_plugin_is_normal_on_infiniband_and_a_loss_on_efa() {
    let with_nccl = |sandbox: Sandbox, command_line| {
        sandbox.library("lib/libnccl.so.2", "", "").application("libnccl.so.2").doctor(command_line)
    };
    with_nccl(Sandbox::with_infiniband(), "./app").assert_verdict(PASS);
    with_nccl(Sandbox::with_efa(), "./app")
        .assert_verdict("0 warn: plugin-missing")
        .assert_contains("will use TCP");
    with_nccl(Sandbox::with_efa(), "NCCL_NET_PLUGIN=none ./app").assert_verdict("0 warn: tcp-fallback");
    with_nccl(Sandbox::with_efa(), "NCCL_NET=OFI ./app").assert_verdict("69 fail: plugin-missing");
}

#[test]
fn a_program_that_could_choose_another_library_is_refused_only_if_it_cannot_load() {
    let sandbox = Sandbox::with_efa();
    sandbox.library("lib/libnccl.so.2", "", "").library("lib/libmpich.so.12", "", "");
    sandbox.application("libnccl.so.2 libmpich.so.12");
    sandbox.doctor("NCCL_NET=OFI ./app").assert_verdict("0 warn: plugin-missing");
    sandbox.library("lib/libneeded.so", "", "").library("lib/libmpich.so.12", "", "-l:libneeded.so");
    sandbox.remove("lib/libneeded.so");
    sandbox.doctor("./app").assert_verdict("69 fail: library-missing: plugin-missing");
}

#[test]
fn a_plugin_is_sought_by_its_short_name_and_by_its_owners_path_and_must_load() {
    let sandbox = Sandbox::with_infiniband();
    sandbox
        .library("lib/librccl.so.1", "", "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plugins")
        .application("librccl.so.1");
    let doctor = || sandbox.doctor("NCCL_NET_PLUGIN=anp ./app");
    doctor().assert_verdict("0 warn: plugin-missing");
    sandbox.library("lib/libneeded.so", "", "").library(
        "lib/plugins/librccl-net-anp.so",
        "",
        "-l:libneeded.so",
    );
    doctor().assert_verdict(PASS).assert_contains("plugins/librccl-net-anp.so");
    sandbox.remove("lib/libneeded.so");
    doctor().assert_verdict("0 warn: plugin-broken").assert_contains("needs libneeded.so");
    sandbox.library("lib/plugins/librccl-net-anp.so", "void absent(void); void call(void) { absent(); }", "");
    doctor().assert_verdict("0 warn: plugin-broken").assert_contains("the symbol absent");
}

#[test]
fn a_plugin_may_lean_on_what_the_program_has_loaded_or_be_loaded_already() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/own/libdeep.so", "", "").library(
        "lib/libnccl-net.so",
        "",
        "-Llib/own -l:libdeep.so",
    );
    sandbox.library(
        "lib/libnccl.so.2",
        "",
        "-Llib/own -l:libdeep.so -Wl,--enable-new-dtags,-rpath,$ORIGIN/own",
    );
    sandbox.application("libnccl.so.2").doctor("NCCL_NET=OFI ./app").assert_verdict(PASS);

    sandbox.library("lib/libother.so", "", "").remove("lib/libnccl-net.so");
    std::os::unix::fs::symlink("libother.so", sandbox.path("lib/libnccl-net.so")).unwrap();
    sandbox
        .doctor("NCCL_NET=OFI LD_PRELOAD=libother.so ./app")
        .assert_verdict("0 inconclusive: not-inspected");
}

#[test]
fn a_search_that_gets_no_answer_has_not_found_the_plugin_missing() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.files.write("config.toml", "doctor.patience = '2s'");
    assert!(
        std::process::Command::new("mkfifo")
            .arg(sandbox.path("lib/libnccl-net.so"))
            .status()
            .unwrap()
            .success()
    );
    sandbox.library("lib/libnccl.so.2", "", "").application("libnccl.so.2");
    sandbox.doctor("NCCL_NET=OFI ./app").assert_verdict("0 inconclusive: not-inspected");
}
