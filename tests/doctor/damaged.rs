//! Programs and libraries that a full disk or an interrupted copy has cut short.

use std::fs;
use std::process::Command;

use crate::sandbox::{PASS, Sandbox};

const DAMAGED: &str = "69 fail: file-damaged";
/// The data spans many pages, so that the loader is killed where it touches those that are lost.
const LARGE: &str = "char data[1 << 18] = {1}; char *last = data;";

/// Cuts the file to each length in turn, and then makes it whole again.
fn with_lengths(sandbox: &Sandbox, file: &str, lengths: &[usize], check: impl Fn()) {
    let whole = fs::read(sandbox.path(file)).unwrap();
    for &length in lengths {
        fs::write(sandbox.path(file), &whole[..length]).unwrap();
        check();
    }
    fs::write(sandbox.path(file), whole).unwrap();
}

#[test]
fn a_program_or_a_library_that_is_cut_anywhere_in_its_code_is_damaged() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/libown.so.1", LARGE, "").program(LARGE, "-l:libown.so.1");
    for file in ["app", "lib/libown.so.1"] {
        with_lengths(&sandbox, file, &[0, 3, 40, 100, 1000, 5000, 20_000, 200_000], || {
            sandbox
                .doctor("env ./app")
                .assert_verdict(DAMAGED)
                .assert_contains(&format!("{file} is damaged"));
        });
        sandbox.doctor("env ./app").assert_verdict(PASS);
    }
}

#[test]
fn a_program_that_has_lost_only_its_tables_for_debuggers_is_not_refused() {
    let sandbox = Sandbox::with_infiniband();
    let length = sandbox.program("", "").path("app").metadata().unwrap().len();
    with_lengths(&sandbox, "app", &[usize::try_from(length).unwrap() - 100], || {
        sandbox.doctor("./app").assert_verdict("0 warn: file-damaged");
    });
}

#[test]
fn a_damaged_preload_refuses_only_the_job_that_it_stops() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/libown.so.1", LARGE, "").program("", "");
    for preload in ["lib/libown.so.1", "libown.so.1"] {
        let command = format!("env LD_PRELOAD={preload} ./app");
        sandbox.doctor(&command).assert_verdict(PASS);
        for (length, runs) in [(0, true), (100, true), (20_000, false)] {
            with_lengths(&sandbox, "lib/libown.so.1", &[length], || {
                let mut real = Command::new("/usr/bin/true");
                real.current_dir(sandbox.files.root())
                    .env("LD_LIBRARY_PATH", "lib")
                    .env("LD_PRELOAD", preload);
                assert_eq!(real.output().unwrap().status.success(), runs);
                sandbox.doctor(&command).assert_verdict(if runs { "0 warn: file-damaged" } else { DAMAGED });
            });
        }
    }
}

#[test]
fn a_damaged_plugin_is_not_called_missing() {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/libnccl.so.2", "", "").application("libnccl.so.2");
    sandbox.library("lib/libnccl-net.so", &format!("int ncclNetPlugin_v8; {LARGE}"), "");
    sandbox.doctor("./app").assert_verdict(PASS);
    with_lengths(&sandbox, "lib/libnccl-net.so", &[10, 20_000], || {
        sandbox
            .doctor("./app")
            .assert_verdict("0 warn: file-damaged")
            .assert_contains("libnccl-net.so is damaged");
    });
}
