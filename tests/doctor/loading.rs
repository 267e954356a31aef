//! The loader's view of a program, and what cannot be known of one.

use std::fs;
use std::os::unix::fs::symlink;

use crate::sandbox::{NOT_INSPECTED, PASS, Sandbox};

#[test]
fn a_missing_library_is_certain_and_one_that_only_the_programs_own_path_finds_is_not_missing() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/libown.so.1", "", "").application("libown.so.1");
    sandbox.doctor("./app").assert_verdict(PASS).assert_contains("lib/libown.so.1");
    sandbox
        .doctor("LD_LIBRARY_PATH= ./app")
        .assert_verdict("69 fail: library-missing")
        .assert_contains("app needs libown.so.1");

    sandbox.program("", "-l:libown.so.1 -Wl,-rpath,$ORIGIN/lib");
    symlink("../app", sandbox.path("bin/linked")).unwrap();
    sandbox.doctor("LD_LIBRARY_PATH= PATH=bin linked").assert_verdict(PASS);
    sandbox.files.write("lib/libown.so.1", "no library");
    sandbox.doctor("./app").assert_verdict("69 fail: library-missing").assert_contains("cannot be loaded");
}

#[test]
fn a_missing_symbol_fails_if_the_program_cannot_start_without_it() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.files.write("new.map", "OWN_2 { global: *; };");
    sandbox.files.write("old.map", "OWN_1 { global: *; };");
    let build = |source, options| sandbox.library("lib/libown.so.1", source, options);
    let both = "int datum; void call(void) {}";
    let uses_data = "extern int datum; int get(void) { return datum; }";

    build(both, "-Wl,--version-script=new.map").program(uses_data, "-l:libown.so.1");
    build(both, "-Wl,--version-script=old.map")
        .doctor("./app")
        .assert_verdict("69 fail: symbol-missing")
        .assert_contains("needs OWN_2");
    build(both, "").program(uses_data, "-l:libown.so.1");
    build("", "")
        .doctor("./app")
        .assert_verdict("69 fail: symbol-missing")
        .assert_contains("the symbol datum");
}

/// The case of <https://github.com/NVIDIA/nccl/issues/1784>.
#[test]
fn a_function_that_an_older_nccl_lacks_fails_if_it_is_bound_at_the_start_and_otherwise_warns() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/libnccl.so.2", "void ncclCommWindowRegister(void) {}", "");
    sandbox.library("old/libnccl.so.2", "const char *text = \"NCCL version 2.23.4+cuda12.6\";", "");
    let calls = "void ncclCommWindowRegister(void); void rare(void) { ncclCommWindowRegister(); }";
    for (binding, verdict) in [("now", "69 fail: symbol-missing"), ("lazy", "0 warn: symbol-missing")] {
        sandbox
            .program(calls, &format!("-l:libnccl.so.2 -Wl,-z,{binding}"))
            .doctor("./app")
            .assert_verdict(PASS);
        let output = sandbox.doctor("LD_LIBRARY_PATH=old:lib ./app");
        output
            .assert_verdict(verdict)
            .assert_contains("ncclCommWindowRegister")
            .assert_contains("(release 2.23.4) lacks");
        output.assert_contains("take old out of LD_LIBRARY_PATH");
        sandbox.doctor("LD_LIBRARY_PATH=old ./app").assert_contains("a newer libnccl.so.2 before old in");
    }
    sandbox.doctor("LD_BIND_NOW=1 LD_LIBRARY_PATH=old ./app").assert_verdict("69 fail: symbol-missing");
}

#[test]
fn a_function_that_is_bound_late_counts_for_the_program_but_not_for_any_library() {
    let sandbox = Sandbox::with_infiniband();
    let calls = "void hook(void); void rare(void) { hook(); }";
    sandbox.library("lib/libown.so.1", "void hook(void) {}", "").program(calls, "-l:libown.so.1 -Wl,-z,lazy");
    sandbox.library("lib/libown.so.1", "", "").doctor("./app").assert_verdict("0 warn: symbol-missing");
    sandbox
        .application("libown.so.1")
        .library("lib/libown.so.1", calls, "-Wl,-z,lazy")
        .doctor("./app")
        .assert_verdict(PASS);
}

#[test]
fn two_installations_and_two_releases_warn() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/libucs.so.0", "", "").library("other/libucp.so.0", "", "-l:libucs.so.0");
    sandbox
        .library("lib/libmiddle.so", "", "-Lother -l:libucp.so.0")
        .program("", "-l:libmiddle.so -Wl,-rpath-link=other");
    sandbox
        .doctor("SLURM_JOB_ID=1 LD_LIBRARY_PATH=other:lib ./app")
        .assert_verdict("0 warn: libraries-mixed")
        .assert_contains("UCX comes from both");
    sandbox
        .library("lib/libmpi.so.12", "", "")
        .library("lib/libmpi.so.40", "", "")
        .application("libmpi.so.12 libmpi.so.40");
    sandbox
        .doctor("./app")
        .assert_verdict("0 warn: libraries-mixed")
        .assert_contains("both libmpi.so.12 and libmpi.so.40");
}

#[test]
fn what_cannot_be_known_is_noted_and_never_run() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.script("script", "#!/bin/sh\ntouch ran");
    let unknown = NOT_INSPECTED;
    sandbox.doctor("./script").assert_verdict(unknown).assert_contains("script is a script");
    sandbox.doctor("sh ./script").assert_verdict(unknown).assert_contains("sh is an interpreter");
    sandbox.program("", "-static").doctor("./app").assert_verdict(unknown).assert_contains("statically");
    // Any other loader would ignore the request to list, and run.
    fs::rename(sandbox.path("app"), sandbox.path("ld-linux.so.2")).unwrap();
    sandbox.program("", &format!("-Wl,--dynamic-linker={}", sandbox.path("ld-linux.so.2").display()));
    sandbox.doctor("./app").assert_verdict(unknown).assert_contains("another loader");
    sandbox.doctor("./absent").assert_verdict("69 fail: command-not-found");
    sandbox.doctor("./config.toml").assert_verdict("69 fail: command-not-found");
}

#[test]
fn a_healthy_machine_with_the_real_libraries_has_no_findings() {
    let sandbox = Sandbox::on(crate::tree::Tree::new());
    sandbox
        .doctor("")
        .assert_verdict(PASS)
        .assert_contains("lists the providers")
        .assert_contains("handles host");
    sandbox.application("libmpi.so.40 libfabric.so.1 libucp.so.0").doctor("./app").assert_verdict(PASS);
    Sandbox::with_slingshot().doctor("FI_PROVIDER=cxi UCX_TLS=none true").assert_verdict(PASS);
}
