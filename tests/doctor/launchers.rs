//! Commands that reach their program through launchers and `#!` lines.

use crate::sandbox::{NOT_INSPECTED, PASS, Sandbox};

const MISSING: &str = "69 fail: library-missing";

/// `./app` needs a library that is in `lib`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with_infiniband();
    sandbox.library("lib/libown.so.1", "", "").application("libown.so.1");
    sandbox
}

#[test]
fn a_program_behind_launchers_is_judged_as_it_is_alone() {
    let sandbox = sandbox();
    for launchers in
        ["env", "taskset -c 0", "setsid -w", "prlimit --nofile=64", "flock lock", "nice timeout 5 env A=b"]
    {
        sandbox.doctor(&format!("{launchers} ./app")).assert_verdict(PASS).assert_contains("lib/libown.so.1");
        sandbox.doctor(&format!("LD_LIBRARY_PATH= {launchers} ./app")).assert_verdict(MISSING);
        sandbox.doctor(&format!("{launchers} ./absent")).assert_verdict("69 fail: command-not-found");
    }
    sandbox
        .doctor("PATH=/nowhere numactl -l ./app")
        .assert_verdict("69 fail: command-not-found")
        .assert_contains("numactl");
}

#[test]
fn envs_changes_reach_the_loader_the_search_for_the_command_and_the_rules() {
    let sandbox = sandbox();
    sandbox.doctor("LD_LIBRARY_PATH= env LD_LIBRARY_PATH=lib ./app").assert_verdict(PASS);
    sandbox.doctor("env -u LD_LIBRARY_PATH ./app").assert_verdict(MISSING);
    sandbox.doctor("env -i ./app").assert_verdict(MISSING);
    sandbox.doctor("env PATH=. app").assert_verdict(PASS);
    sandbox.doctor("env -C lib LD_LIBRARY_PATH=. ../app").assert_verdict(PASS);

    sandbox.doctor("env NCCL_IB_HCA=rdma0 ./app").assert_verdict("0 warn: device-selection");
    sandbox.doctor("NCCL_IB_HCA=rdma0 env -u NCCL_IB_HCA ./app").assert_verdict(PASS);
    sandbox.files.write("nccl.conf", "NCCL_IB_HCA=rdma0\n");
    sandbox.doctor("env NCCL_CONF_FILE=nccl.conf ./app").assert_verdict("0 warn: device-selection");
}

#[test]
fn a_script_is_followed_to_its_interpreter() {
    let sandbox = sandbox();
    sandbox.script("by-path", &format!("#! {} -x\n", sandbox.path("app").display()));
    sandbox.script("by-env", "#!/usr/bin/env -S LD_LIBRARY_PATH= ./app -x\n");
    sandbox.doctor("./by-path").assert_verdict(NOT_INSPECTED).assert_contains("lib/libown.so.1");
    sandbox.doctor("./by-env").assert_verdict("69 fail: not-inspected: library-missing");

    sandbox.script("gone", "#!/opt/gone/bin/python\n");
    sandbox
        .doctor("./gone")
        .assert_verdict("69 fail: command-not-found")
        .assert_contains("the interpreter of gone");
    sandbox
        .script("gone", "#!/usr/bin/env gone\n")
        .doctor("./gone")
        .assert_verdict("69 fail: command-not-found");
    sandbox.script("dos", "#!/bin/sh\r\ntouch ran\r\n");
    sandbox
        .doctor("./dos")
        .assert_verdict("69 fail: command-not-found")
        .assert_contains("Windows line endings");
    sandbox.script("loop", "#!./loop\n").doctor("./loop").assert_verdict(NOT_INSPECTED);
}

#[test]
fn one_command_of_a_shell_is_inspected_but_never_refused() {
    let sandbox = sandbox();
    let of_shell = |line| sandbox.doctor_of_words(&["sh", "-c", line]);
    of_shell("LD_LIBRARY_PATH= ./app --rank $SLURM_PROCID 2>&1 | tee log")
        .assert_verdict("0 warn: not-inspected: library-missing");
    of_shell("exec ./app").assert_verdict(NOT_INSPECTED).assert_contains("lib/libown.so.1");
    of_shell("ulimit -l").assert_verdict(NOT_INSPECTED);
    of_shell("touch ran; LD_LIBRARY_PATH= ./app").assert_verdict(NOT_INSPECTED);
}

#[test]
fn an_unknown_launcher_is_never_a_pass() {
    let sandbox = sandbox();
    sandbox.doctor("xargs -n1 ./app").assert_verdict(NOT_INSPECTED).assert_contains("xargs may start app");
    sandbox.doctor("taskset --unknown 1 ./app").assert_verdict(NOT_INSPECTED);
    sandbox.doctor_of_words(&["xargs", "./app --fast"]).assert_verdict(NOT_INSPECTED);
    // These find their command in an environment of their own.
    for tool in ["micromamba", "pixi"] {
        std::fs::copy("/usr/bin/true", sandbox.path(tool)).unwrap();
        sandbox.doctor(&format!("./{tool} run train")).assert_verdict(NOT_INSPECTED);
    }
    sandbox.doctor("xargs -n1 config.toml").assert_verdict(PASS);
    // This program communicates, so its arguments are its own.
    sandbox
        .library("lib/libmpi.so.12", "", "")
        .application("libmpi.so.12")
        .doctor("./app true")
        .assert_verdict(PASS);
}

#[test]
fn a_container_that_cannot_be_entered_is_not_judged_by_this_nodes_libraries() {
    let sandbox = sandbox();
    for runtime in ["podman", "apptainer"] {
        sandbox.script(&format!("bin/{runtime}"), "#!/bin/sh\ntouch ran\n");
    }
    let variables = "PATH=bin LD_LIBRARY_PATH= NCCL_NET_PLUGIN=absent";
    for (command, reason) in [
        ("podman run image", "a container was not inspected"),
        ("apptainer exec --unknown a.sif", "a container was not inspected"),
        ("apptainer exec docker://image", "apptainer pull"),
        ("apptainer exec docker-archive:a.tar", "apptainer pull"),
        ("apptainer exec instance://a", "running instance"),
        ("apptainer exec --fusemount x a.sif", "--fusemount"),
    ] {
        sandbox
            .doctor(&format!("{variables} {command} ./app"))
            .assert_verdict(NOT_INSPECTED)
            .assert_contains(reason);
    }
    sandbox.script("bin/apptainer", "#!/bin/sh\necho 'FATAL: could not open image' >&2\nexit 255\n");
    let output = sandbox.doctor(&format!("{variables} apptainer exec a.sif ./app"));
    output.assert_verdict(NOT_INSPECTED).assert_contains("could not open image");
    sandbox.files.write("config.toml", "doctor.patience = '100ms'");
    sandbox.script("bin/apptainer", "#!/bin/sh\nexec /bin/sleep 600\n");
    let output = sandbox.doctor(&format!("{variables} apptainer exec a.sif ./app"));
    output.assert_verdict(NOT_INSPECTED).assert_contains("did not answer in time");
}

#[test]
fn a_container_that_a_script_or_an_unknown_launcher_starts_is_not_judged_by_this_nodes_libraries() {
    let sandbox = sandbox();
    sandbox.script("tools/apptainer", "#!/bin/sh\ntouch ran\n");
    sandbox.script("job.sh", "#!/bin/sh\ncd run\nexec singularity exec --nv a.sif python train.py\n");
    sandbox.script("on-host.sh", "#!/bin/sh\n# We no longer use enroot here.\npython train.py\n");
    let doctor = |words: &[&str]| sandbox.doctor_of_words(&[&["NCCL_NET_PLUGIN=absent"], words].concat());
    for words in [
        &["./job.sh"][..],
        &["bash", "-e", "job.sh"],
        &["sh", "-c", "cd run&&apptainer exec a.sif ./app"],
        &["xargs", "tools/apptainer", "exec", "a.sif", "./app"],
        &["tools/apptainer", "exec", "a.sif", "./app"],
    ] {
        doctor(words).assert_verdict(NOT_INSPECTED).assert_contains("the software of a container");
    }
    doctor(&["./on-host.sh"]).assert_contains("NCCL_NET_PLUGIN=absent");
}

#[test]
fn a_topology_file_is_looked_for_where_the_job_will_look() {
    let sandbox = sandbox();
    sandbox.doctor("env NCCL_TOPO_FILE=/absent.xml ./app").assert_verdict("0 warn: topology-setting");
    sandbox.doctor("NCCL_TOPO_FILE=/absent.xml env -u NCCL_TOPO_FILE ./app").assert_verdict(PASS);
}
