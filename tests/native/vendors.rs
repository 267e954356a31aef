//! What sets one vendor's NIC or GPU apart: its counters, its retry timer, and its paths to GPU memory.

use std::fs::{self, File, FileTimes};
use std::time::SystemTime;

use crate::support::*;
use crate::verdicts::*;

/// The lab's two rails, with another NIC.
fn rails_of(model: &str) -> Site {
    let mut site = without_gpus();
    site.nics[0].model = model.into();
    site
}

fn with_all_gpus(cluster: &Native, variables: &str) -> Step {
    let gpus = cluster.site.gpus.as_ref().unwrap().pci.len();
    Step::with_options(cluster, variables, &format!("--gres=gpu:{gpus} --fabric-check"))
}

#[test]
fn each_vendors_counters_of_errors_and_loss_warn() {
    let lossy = ("rail-lossy fabric", "packets of all jobs on this port");
    let errors = ("port-errors node", "error counters grew");
    for (model, counters) in [
        ("pollara", [("req_rx_pkt_seq_err", lossy), ("resp_rx_outouf_seq", lossy)]),
        ("thor-2", [("rx_roce_errors", errors), ("rx_roce_discards", lossy)]),
        ("connectx-7", [("rx_icrc_encapsulated", errors), ("roce_adp_retrans", lossy)]),
    ] {
        let cluster = start(3, "", rails_of(model));
        for (counter, (finding, text)) in counters {
            let file = format!("hw_counters/{counter}");
            let port = cluster.port("n2", "rxe1");
            port.count_every_packet_in(&file);
            Step::run(&cluster, "")
                .is(&["0 warn", &format!("warn {finding}: n2 rxe1"), "annotated: n2"])
                .says(text);
            port.set(&file, 999_999);
            Step::run(&cluster, "").passes("2 rails");
        }
    }
}

#[test]
fn a_slow_port_drains_only_if_a_counter_that_sees_rdma_rules_out_other_traffic() {
    for (model, counter) in [("pollara", "rdma_ucast_bytes"), ("thor-2", "bytes")] {
        let cluster = start(3, "", rails_of(model));
        cluster.configure("drain.slow = true");
        cluster.limit_rate("n2", 1, 250);
        let counters = "/sys/class/infiniband/rxe1/ports/1/hw_counters";
        let check = "srun -N3 --fabric-check true";

        cluster.root("n2", &format!("mv {counters}/?x_{counter} /tmp"));
        cluster.user(check).says("n2 annotated");
        assert_eq!(cluster.drained(), [""; 0]);

        cluster.root("n2", &format!("mv /tmp/?x_{counter} {counters}"));
        cluster.user(check).says("n2 drained");
    }
}

#[test]
fn the_counters_of_nvlink_ports_are_never_read() {
    let cluster = start(3, "", Site::named("hgx-b200"));
    let files = ["mlx5_0", "mlx5_4"]
        .map(|device| cluster.port("n2", device).device_folder().join("ports/1/counters/link_downed"));
    let long_ago = SystemTime::UNIX_EPOCH;
    for file in &files {
        File::open(file).unwrap().set_times(FileTimes::new().set_accessed(long_ago)).unwrap();
    }
    Step::run(&cluster, "").passes("8 rails");
    assert_eq!(files.map(|file| fs::metadata(file).unwrap().accessed().unwrap() > long_ago), [false, true]);
}

#[test]
fn a_silent_rail_fails_although_the_nic_retries_for_longer_than_it_is_asked() {
    let cluster = start(3, "", rails_of("connectx-7"));
    cluster.configure("traffic.give_up_after = '100ms'");
    cluster.ports("rxe1").for_each(|port| _ = port.set("cable/shortest_timeout_ms", 537));
    cluster.port("n2", "rxe1").black_hole();
    Step::run(&cluster, "").is(&["69 fail", "fail rail-unreachable node: n2 rxe1", "drained: n2"]);
}

#[test]
fn an_amd_dmabuf_that_may_lie_in_host_memory_is_no_proof_of_gpudirect() {
    let cluster = three_nodes();
    cluster.turn_on("n2", "dmabuf-in-host");
    cluster.turn_on("n3", "no-fdinfo");
    with_all_gpus(&cluster, "").passes("2 rails");
    let paths = rails(&cluster.report(), &["/gpu/path"]);
    assert_eq!(paths, ["dmabuf", "dmabuf", "peermem", "peermem", "peermem", "peermem"]);

    // GPUDirect is now in each node's history, and still no node is blamed.
    cluster.everywhere(": >/tmp/layer/no-peermem");
    with_all_gpus(&cluster, "")
        .is(&["0 warn", "warn gpudirect-unavailable site: n2,n3 rxe0,rxe1"])
        .says("on 2 of 6 ports")
        .says("amdgpu moved the buffer to host memory")
        .says("amdgpu does not show whether the buffer stayed in the GPU");

    forget_history(&cluster);
    with_all_gpus(&cluster, "");
    let worked = |node| {
        cluster.root(node, &format!("cat {STATE}/history.json")).replace(' ', "").contains("\"worked\":true")
    };
    assert_eq!(NODES.map(worked), [true, false, false]);
}

#[test]
fn an_outdated_library_is_named_and_is_the_jobs_even_where_gpudirect_is_expected() {
    let cluster = three_nodes();
    cluster.configure("gpu.direct = 'expected'");
    cluster.turn_on("n2", "no-peermem");
    for (call, text) in [
        ("ibv_reg_dmabuf_mr", "this libibverbs is too old"),
        ("hsa_amd_portable_export_dmabuf", "this ROCm is too old"),
    ] {
        cluster.root("n2", &format!("rm -f /tmp/layer/lacks.*; : >/tmp/layer/lacks.{call}"));
        with_all_gpus(&cluster, "")
            .is(&["0 warn", "warn gpudirect-unavailable job: n2 rxe0,rxe1"])
            .says(text);
        assert_eq!(rails(&cluster.report(), &["/gpu/status"])[2..4], ["skipped"; 2]);
    }
}

fn gpus_and_paths(cluster: &Native) -> Vec<String> {
    rails(&cluster.report(), &["/gpu/pci", "/gpu/path"])[..2].to_vec()
}

#[test]
fn data_direct_is_paired_and_registered_as_nccl_does_it() {
    let cluster = start(3, "", Site::named("gb300"));
    with_all_gpus(&cluster, "").passes("4 rails").says("GPU memory via data direct,");
    assert_eq!(gpus_and_paths(&cluster), ["0009:01:00.0 data-direct", "0008:01:00.0 data-direct"]);
    with_all_gpus(&cluster, "NCCL_IB_DATA_DIRECT=0").passes("4 rails");
    assert_eq!(gpus_and_paths(&cluster), ["0008:01:00.0 dmabuf", "0009:01:00.0 dmabuf"]);

    cluster.fault("gpu-dead", "n2", 1);
    with_all_gpus(&cluster, "").is(&["69 fail", "fail gpudirect-failed node: n2 mlx5_0", "drained: n2"]);
}

#[test]
fn data_direct_that_is_refused_or_cannot_be_tested_is_shown() {
    let cluster = start(3, "", Site::named("gb300"));
    cluster.fault("no-data-direct", "n2", 1);
    with_all_gpus(&cluster, "").is(&["0 warn", "warn gpudirect-path-broken unknown: n2 mlx5_0"]);
    assert_eq!(rails(&cluster.report(), &["/gpu/paths/data-direct", "/gpu/paths/dmabuf"])[4], "fail pass");

    cluster.everywhere(": >/tmp/layer/lacks.mlx5dv_reg_dmabuf_mr");
    with_all_gpus(&cluster, "")
        .is(&["0 pass", "info data-direct-skipped unknown: n1,n2,n3"])
        .says("not tested: data direct, NCCL's path to GPU memory (libmlx5: the library is too old");
    Step::run(&cluster, "").passes("4 rails");
}
