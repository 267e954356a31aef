//! NICs that lack an operation or get it wrong, and the jobs that need it.

use crate::support::*;

const NCCL_APP: &str = "/cluster/2.28.7/app";
const OLDER_NCCL_APP: &str = "/cluster/2.28.3/app";
const NVSHMEM_APP: &str = "/cluster/nvshmem/app";

/// A cluster with NVIDIA's GPUs, and programs that link two releases of NCCL, and NVSHMEM.
fn with_programs() -> Native {
    let cluster = start(3, "", site_with("cuda"));
    let nccl = |release| (release, "libnccl.so.2", format!("NCCL version {release}+cuda12.9"));
    let nvshmem = ("nvshmem", "libnvshmem_host.so.3", "NVSHMEM v3.4.5".into());
    for (folder, library, text) in [nccl("2.28.7"), nccl("2.28.3"), nvshmem] {
        cluster.build_library(
            &format!("/cluster/{folder}/{library}"),
            &format!("const char text[] = \"{text}\";"),
            "",
        );
        cluster.build_program(
            &format!("/cluster/{folder}/app"),
            &format!("-l:{library} -Wl,-rpath,/cluster/{folder}"),
        );
    }
    cluster
}

fn on_every_port(cluster: &Native, file: &str, content: &str) {
    cluster.ports("rxe0").chain(cluster.ports("rxe1")).for_each(|port| _ = port.set(file, content));
}

/// Runs a step with GPUs. Gives its exit status, and the severities of its findings about operations.
fn step(cluster: &Native, variables: &str, program: &str) -> String {
    let output =
        cluster.user(&format!("{variables} srun -N3 --gres=gpu:2 --fabric-check {REPORT} {program}"));
    let found = findings(&cluster.report(), &["code", "severity"]);
    let mut severities: Vec<_> = found.iter().filter_map(|it| it.strip_prefix("operation-failed ")).collect();
    severities.dedup();
    format!("{} {}", output.status, severities.join(" ")).trim_end().into()
}

#[test]
fn gpu_memory_without_atomic_access_refuses_only_a_job_that_must_have_it() {
    let cluster = with_programs();
    cluster.configure("gpu.direct = \"expected\"");
    assert_eq!(step(&cluster, "", NCCL_APP), "0");
    cluster.user("fabric-check report /tmp/layer/report.json").prints("operations in GPU memory: all passed");
    cluster.everywhere(": >/tmp/layer/gpu-no-atomic-access");

    assert_eq!(step(&cluster, "", "true"), "0");
    assert_eq!(rails(&cluster.report(), &["/gpu/status"]), ["pass"; 6]);
    assert_eq!(operations(&cluster.report(), "gpu"), ["fail pass pass skipped"; 6]);
    assert_eq!(operations(&cluster.report(), "host"), [ALL_PASS; 6]);
    assert_eq!(step(&cluster, "", OLDER_NCCL_APP), "0");
    assert_eq!(step(&cluster, "NCCL_NET_GDR_LEVEL=LOC", NCCL_APP), "0");
    assert_eq!(step(&cluster, "NCCL_DMABUF_ENABLE=0", NCCL_APP), "0 warn");
    assert_eq!(step(&cluster, "NCCL_DEBUG=WARN", "sh /dev/null"), "0 warn");
    assert_eq!(step(&cluster, "", NVSHMEM_APP), "0 warn", "NVSHMEM would also try the other path");

    cluster
        .user(&format!("srun -N3 --gres=gpu:2 --fabric-check=degrade {REPORT} {NCCL_APP}"))
        .exits(69)
        .says("registration with atomic access fails in GPU memory: the driver refuses it: Invalid argument")
        .says("NCCL 2.28.7 needs it")
        .says("set NCCL_NET_GDR_LEVEL=LOC");
    assert_eq!(findings(&cluster.report(), &["code", "owner", "nodes"]), ["operation-failed site n[1-3]"]);
    assert_fits_the_schema(&cluster.report());
    cluster.everywhere(": >/tmp/layer/no-peermem");
    assert_eq!(step(&cluster, "", NVSHMEM_APP), "69 fail");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_nic_without_atomics_concerns_only_jobs_that_may_send_them() {
    let cluster = with_programs();
    on_every_port(&cluster, "cable/atomic_cap", "0");
    assert_eq!(step(&cluster, "", NCCL_APP), "0");
    assert_eq!(
        rails(&cluster.report(), &["/host/status", "/host/operations/fetch_and_add/reason"]),
        ["pass the NIC has no atomics"; 6]
    );
    cluster
        .user("fabric-check report /tmp/layer/report.json")
        .prints("fetch-and-add in GPU memory: failed on 6 of 6 ports; the NIC has no atomics");
    assert_eq!(step(&cluster, "NCCL_GIN_TYPE=2", NCCL_APP), "0 warn");
    assert_eq!(step(&cluster, "", NVSHMEM_APP), "0 warn");
    assert_eq!(step(&cluster, "MORI_RDMA_DEVICES=rxe0", "sh /dev/null"), "0 warn");
    cluster.assert_nodes_untouched();
}

#[test]
fn one_port_without_atomic_access_refuses_only_a_job_that_has_no_other() {
    let cluster = with_programs();
    cluster.port("n2", "rxe1").set("cable/no_atomic_access", 1);
    assert_eq!(step(&cluster, "", "true"), "0 warn", "its like nodes have it");
    assert_eq!(named(&cluster), ["n2 1 operation-failed site"]);
    assert_eq!(step(&cluster, "", NCCL_APP), "0 warn");
    assert_eq!(step(&cluster, "NCCL_IB_HCA==rxe0", NCCL_APP), "0");
    assert_eq!(step(&cluster, "NCCL_IB_HCA==rxe1", NCCL_APP), "69 fail");
    cluster.configure("doctor.action = \"warn\"");
    assert_eq!(step(&cluster, "NCCL_IB_HCA==rxe1", NCCL_APP), "0 warn");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_job_that_is_not_certain_to_need_atomic_access_is_at_most_warned() {
    let cluster = with_programs();
    on_every_port(&cluster, "cable/no_atomic_access", "1");
    assert_eq!(step(&cluster, "", NCCL_APP), "69 fail");
    for options in ["-N3", "-N1 --gres=gpu:2"] {
        cluster.user(&format!("srun {options} --fabric-check {NCCL_APP}")).exits(0);
    }
    assert_eq!(step(&cluster, "NCCL_IB_DISABLE=1", NCCL_APP), "0");

    let others = [
        ("librccl.so.1", r#"const char text[] = "RCCL version 2.27.7";"#, "", "0"),
        ("librccl.so.1", r#"const char text[] = "RCCL version 2.29.2";"#, "", "0 warn"),
        ("libnccl.so.2", "", "", "0 warn"),
        ("libucp.so.0", "", "", "0 warn"),
        // PyTorch loads NVSHMEM through a library of its own.
        ("libtorch_nvshmem.so", "", "-l:libnvshmem_host.so.3 -Wl,-rpath,/cluster/nvshmem", "0"),
    ];
    for (index, (library, source, options, expected)) in others.into_iter().enumerate() {
        let folder = format!("/cluster/other{}", index);
        cluster.build_library(&format!("{folder}/{library}"), source, options);
        cluster.build_program(&format!("{folder}/app"), &format!("-l:{library} -Wl,-rpath,{folder}"));
        assert_eq!(step(&cluster, "", &format!("{folder}/app")), expected, "{library} {source}");
    }

    // A plugin registers memory in its own way.
    cluster.build_library("/cluster/plugin/libnccl-net.so", "int ncclNetPlugin_v10;", "");
    assert_eq!(step(&cluster, "LD_LIBRARY_PATH=/cluster/plugin", NCCL_APP), "0 warn");
}

#[test]
fn a_step_that_reuses_its_jobs_pass_is_judged_by_its_own_needs() {
    let cluster = with_programs();
    on_every_port(&cluster, "cable/no_atomic_access", "1");
    let steps = format!("srun {OLDER_NCCL_APP}; echo older $?; srun {REPORT} {NCCL_APP}; echo newer $?");
    let output = cluster.batch("--fabric-check --gres=gpu:2", &steps);
    assert_eq!(output.sorted_lines(), ["newer 69", "older 0"], "{output:#?}");
    assert_eq!(output.stderr.matches("[operation-failed]").count(), 1, "{output:#?}");
    assert_eq!(cluster.report()["reused"]["whole_job"], true);
}

#[test]
fn a_lost_send_or_immediate_is_told_to_every_job_and_refuses_nccl() {
    let cluster = with_programs();
    on_every_port(&cluster, "cable/drops", "send");
    assert_eq!(step(&cluster, "", NCCL_APP), "0 warn");
    assert_eq!(operations(&cluster.report(), "gpu"), ["pass pass fail pass"; 6]);
    on_every_port(&cluster, "cable/drops", "none");
    on_every_port(&cluster, "cable/never_completes", "immediate");
    assert_eq!(step(&cluster, "", "true"), "0 warn");
    assert_eq!(operations(&cluster.report(), "host"), ["pass fail pass pass"; 6]);
    assert_eq!(step(&cluster, "", OLDER_NCCL_APP), "69 fail");
    cluster.assert_nodes_untouched();
}

#[test]
fn wrong_data_is_caught_in_every_operation_and_drains_nobody() {
    let cluster = three_nodes();
    let port = cluster.port("n2", "rxe1");
    for fault in ["cable/garbles", "cable/garbles_header"] {
        port.set(fault, "immediate send atomic");
        cluster
            .user(&check_with_gpus("quick"))
            .exits(69)
            .says("send and receive fails in host memory: data arrives changed");
        for memory in ["host", "gpu"] {
            assert_eq!(operations(&cluster.report(), memory)[3], "pass fail fail fail", "{fault}");
        }
        let corrupt = "n2 1 payload-corrupt unknown";
        assert_eq!(named(&cluster), [corrupt, corrupt, "n2 1 operation-failed site"]);
        port.set(fault, "none");
    }
    port.set("cable/big_endian_replies", 1);
    cluster.user(&check_with_gpus("strict")).exits(0);
    assert_eq!(operations(&cluster.report(), "host"), [ALL_PASS; 6]);
    cluster.assert_nodes_untouched();
}

#[test]
fn failed_operations_neither_hide_a_dead_port_nor_spoil_its_witnesses() {
    let cluster = three_nodes();
    on_every_port(&cluster, "cable/no_atomic_access", "1");
    on_every_port(&cluster, "cable/drops", "send");
    cluster.fault("black-hole", "n2", 1);
    cluster.user(&format!("srun -N3 --fabric-check {REPORT} true")).exits(69);
    cluster.assert_only_drained("n2|FC:rail1 dead");
    assert_eq!(cluster.annotated(), [""; 0]);
}
