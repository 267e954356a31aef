//! These tests run both on Soft-RoCE and on the stand-in libibverbs, so that the stand-in cannot drift from real verbs.

use serde_json::json;

use super::*;
use crate::support::three_nodes;

#[test]
fn verbs_keep_the_rules_of_reliable_connections() {
    let cluster = three_nodes();
    let output = cluster.user("/usr/local/lib/lab-verbs-rules rxe0");
    // A line has each completion's work request id and status: 4 is a local protection error, 5 a flush, 10 a remote
    // access error, and 12 retries exceeded.
    let expected = [
        "write: 2=0 copied",
        "read: 2=0 copied",
        "wrong remote key: 1=10 2=5 not copied",
        "wrong local key: 1=4 2=5 not copied",
        "read past the end: 1=10 2=5 not copied",
        "region without remote write: 1=10 2=5 not copied",
        "partner not ready: 1=12 2=5 not copied",
        "partner answers another: 1=12 2=5 not copied",
        "again after a reset: 1=12 2=5 not copied 2=0 copied",
        "sender not ready: posting fails",
        "empty GID slot: connecting gives ENODATA",
        "no global header: connecting gives EINVAL",
    ];
    // Soft-RoCE calls a request with a local protection error flushed. The stand-in does as hardware does.
    let printed = output.exits(0).stdout.replace("wrong local key: 1=5", "wrong local key: 1=4");
    assert_eq!(printed.lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_healthy_check_is_one_line_and_moves_real_packets() {
    let cluster = three_nodes();
    let counters = || {
        let counters =
            cluster.everywhere("cat /sys/class/infiniband/rxe[01]/ports/1/hw_counters/{sent,rcvd}_pkts");
        counters
            .iter()
            .flat_map(|node| node.lines())
            .map(|count| count.parse().unwrap())
            .collect::<Vec<u64>>()
    };
    let before = counters();
    let output = cluster.user(&format!("srun -N3 --fabric-check {REPORT} hostname"));
    assert_eq!(output.exits(0).sorted_lines(), NODES);
    assert!(output.stderr.starts_with(PASS) && output.stderr.lines().count() == 1, "{output:#?}");

    // The payload alone is eight packets each way.
    let moved: Vec<_> = counters().iter().zip(before).map(|(after, before)| after - before).collect();
    assert!(moved.len() == 12 && moved.iter().all(|&packets| packets >= 16), "{moved:?}");

    let report = cluster.report();
    assert_eq!((&report["schema"], &report["verdict"]), (&1.into(), &"pass".into()));
    for (node, rail) in (0..3).flat_map(|node| [(node, 0), (node, 1)]) {
        let entry = &report["nodes"][node]["rails"][rail];
        assert_eq!(report["nodes"][node]["name"], NODES[node]);
        assert_eq!(
            (&entry["device"], &entry["host"]["status"]),
            (&format!("rxe{rail}").into(), &"pass".into())
        );
        assert!(entry["host"]["gbps"].as_f64().unwrap() > 0.0 && entry["gpu"]["status"] == "skipped");
    }
    assert_eq!(cluster.root("n1", "stat -c %U /tmp/layer/report.json"), "user");
    cluster.assert_nodes_untouched();
    cluster.assert_nothing_left();
}

#[test]
fn every_operation_passes_in_host_and_gpu_memory() {
    let cluster = three_nodes();
    let output = cluster.user(&check_with_gpus("strict"));
    assert_eq!(output.exits(0).says(PASS).stderr.lines().count(), 1, "{output:#?}");
    for memory in ["host", "gpu"] {
        assert_eq!(operations(&cluster.report(), memory), [ALL_PASS; 6]);
    }
    assert_fits_the_schema(&cluster.report());
}

#[test]
fn a_port_whose_atomics_are_dropped_is_named_and_its_rail_still_passes() {
    let cluster = three_nodes();
    cluster.fault("drops-atomics", "n2", 1);
    cluster
        .user(&format!("srun -N3 --fabric-check=strict {REPORT} true"))
        .exits(0)
        .says(PASS)
        .says("fetch-and-add fails in host memory: it gets no answer, although writes do; it passes on n1");
    let report = cluster.report();
    assert_eq!(
        findings(&report, &["code", "severity", "owner", "node", "rail"]),
        ["operation-failed warn site n2 1"]
    );
    let on_rail_1: Vec<_> = operations(&report, "host").into_iter().skip(1).step_by(2).collect();
    assert_eq!(on_rail_1, [ALL_PASS, "pass pass pass fail", "pass pass pass skipped"]);
    cluster.assert_nodes_untouched();
}

#[test]
fn atomics_that_fail_only_in_gpu_memory_leave_gpudirect_proven() {
    let cluster = three_nodes();
    NODES.iter().for_each(|node| cluster.fault_all("gpu-atomics-dead", node));
    cluster.user(&check_with_gpus("strict")).exits(0).says(PASS);
    let report = cluster.report();
    assert_eq!(findings(&report, &["code"]), [""; 0]);
    assert_eq!(operations(&report, "host"), [ALL_PASS; 6]);
    assert_eq!(operations(&report, "gpu"), ["pass pass pass fail"; 6]);
    for gpu in rails(&report, &["/gpu/status", "/gpu/operations/fetch_and_add/reason"]) {
        assert!(gpu.starts_with("pass RDMA ends with IBV_WC_REM_ACCESS_ERR"), "{gpu}");
    }
}

#[test]
fn a_black_hole_refuses_the_step_and_drains_that_node_alone() {
    let cluster = three_nodes();
    cluster.fault("black-hole", "n2", 1);
    assert_eq!(cluster.root("n2", "cat /sys/class/infiniband/rxe1/ports/1/state"), "4: ACTIVE");

    let steps = format!(
        "srun --fabric-check {REPORT} {APP}; echo first $?; srun printenv SLURMD_NODENAME; echo second $?"
    );
    let output = cluster.batch("", &steps);
    assert_eq!(output.sorted_lines(), ["first 69", "n1", "n2", "n3", "second 0"], "{output:#?}");
    output
        .says("fabric-check: FAILED, step not started\n")
        .says("n2 rail 1 (rxe1")
        .says("): the port is ACTIVE")
        .says("done  n2 drained");
    assert_eq!(cluster.started(), 0);

    cluster.assert_only_drained("n2|FC:rail1 dead rxe1: ");
    assert!(cluster.root("n1", "sinfo -R").contains("FC:rail1 dead rxe1"));
    assert_eq!(cluster.annotated(), [""; 0]);
    let report = cluster.report();
    let fields = ["code", "severity", "owner", "node", "rail", "device"];
    assert_eq!(findings(&report, &fields), ["rail-unreachable fail node n2 1 rxe1"]);
    assert_eq!(report["actions"], json!([{"node": "n2", "action": "drain"}]));
    cluster.assert_nothing_left();
}

#[test]
fn a_small_mtu_in_the_path_is_blamed_on_the_fabric() {
    let cluster = three_nodes();
    cluster.fault("small-mtu", "n2", 0);
    cluster
        .user(&format!("srun -N3 --fabric-check {REPORT} true"))
        .exits(69)
        .says("larger than the MTU are lost");
    assert_eq!(findings(&cluster.report(), &["code", "owner", "node"]), ["path-mtu fabric n2"]);
    assert!(cluster.drained().is_empty() && cluster.annotated()[0].starts_with("n2|FC:rail0 path MTU"));
}

#[test]
fn roce_uses_the_jobs_gid_and_class_and_the_smaller_mtu() {
    let cluster = three_nodes();
    cluster.set_mtu("n2", 1, 1500);
    let traffic = "[traffic]\ntraffic_class = 32\nservice_level = 2\nqueue_pairs = 5";
    let connections = |environment: &str| {
        cluster.turn_on("n1", "trace");
        cluster.user(&format!("{LAYER} {environment} {RUN}")).exits(0).says(PASS);
        cluster.root("n1", "sort /tmp/layer/trace | uniq -c | xargs")
    };
    // The path sweep's queue pairs have the same settings, and their number varies.
    cluster.configure(traffic);
    let with_flows = connections("");
    assert!(with_flows.split(' ').next().unwrap().parse::<usize>().unwrap() > 10, "{with_flows}");
    assert_eq!(
        cluster.root("n1", "sort -u /tmp/layer/trace | xargs"),
        "rail=0 gid=1 class=32 level=2 mtu=4096 rail=1 gid=1 class=32 level=2 mtu=1024 rail=1 gid=1 class=32 level=2 mtu=4096"
    );
    cluster.configure(&format!("{traffic}\nsweep_paths = false"));
    assert_eq!(
        connections(""),
        "10 rail=0 gid=1 class=32 level=2 mtu=4096 5 rail=1 gid=1 class=32 level=2 mtu=1024 5 rail=1 gid=1 class=32 level=2 mtu=4096"
    );
    assert!(connections("NCCL_IB_TC=104 NCCL_IB_SL=3").starts_with("10 rail=0 gid=1 class=104 level=3"));

    let output = cluster.user(&format!("NCCL_IB_GID_INDEX=5 {RUN}"));
    output.exits(69).says("NCCL_IB_GID_INDEX is 5, an empty GID slot; 1 would work here");
}

#[test]
fn a_slow_rail_passes_with_its_true_rate() {
    let cluster = three_nodes();
    cluster.configure(SHAPED);
    cluster.limit_rate("n2", 1, 8);
    let report = json(&cluster.user(RUN).exits(0).stdout);
    // A burst takes a quarter of a message past the shaper. An unshaped rail is ten times as fast.
    assert!(report["nodes"][1]["rails"][0]["host"]["gbps"].as_f64().unwrap() < 0.012, "{report}");
}

#[test]
fn a_low_memlock_limit_is_blamed_on_the_job() {
    let cluster = three_nodes();
    let output = cluster.user(&format!("ulimit -l 64; srun -N3 --fabric-check {REPORT} {APP}"));
    output.exits(69).says("(memlock) is 64 KiB").says("ulimit -l unlimited").says("--propagate=NONE");
    assert_eq!(findings(&cluster.report(), &["code", "owner"]), ["memlock-limit job"; 6]);
    assert_eq!(cluster.started(), 0);
    cluster.assert_nodes_untouched();

    cluster.user("ulimit -l 64; srun -N3 --propagate=NONE --fabric-check true").exits(0).says(PASS);
}

#[test]
fn a_port_that_flaps_during_the_test_is_drained_though_it_reads_active() {
    let cluster = three_nodes();
    cluster.configure(KNOWN_RAILS);
    let paused = cluster.when_paused("n2", ":");
    let srun = cluster.start(&format!("{LAYER} srun -N3 --fabric-check {REPORT} true"));
    paused.finish().exits(0);
    for _ in 0..2 {
        cluster.fault("port-down", "n2", 1);
        cluster.bring_up("n2", 1);
    }
    cluster.root("n2", "rm /tmp/layer/pause");
    let output = srun.finish();
    output.exits(69).says("n2 rail 1 (rxe1").says("): the link went down during the test; 2 times");
    assert_eq!(named(&cluster), ["n2 1 port-flapping node"]);
    assert_eq!(rails(&cluster.report(), &["/strain/link_drops"])[3], "2");
    cluster.assert_only_drained("n2|FC:rail1 flapping rxe1");
}

/// Cuts n2's `cut` rails early in a long bandwidth sample, once n2 has sent far more than the verified payload.
pub fn cut_under_load(cluster: &impl Cluster, cut: &[u8]) -> Output {
    // Full queues delay an emulated NIC's answers by more than the default time between retransmissions.
    cluster.configure("[traffic]\nsample = \"3s\"\ngive_up_after = \"4s\"\n[drain]\naction = \"report\"");
    let program = cluster.mute_command(0).program;
    let commands: String = cut.iter().map(|&rail| cluster.mute_command(rail).input_line + "\n").collect();
    let reading = |rail| {
        format!(
            "read -r now </sys/class/infiniband/rxe{rail}/ports/1/hw_counters/sent_pkts; sent[{rail}]=$now; "
        )
    };
    let read: String = cut.iter().map(reading).collect();
    let is_loaded: Vec<_> = cut.iter().map(|rail| format!("sent[{rail}] > before[{rail}] + 400")).collect();
    // A busy guest takes seconds to start a program, by which time the sample is over. So the program that cuts the
    // rails is already waiting, at a high priority unless a user namespace forbids that.
    let cutter = cluster.start_as_root(
        "n2",
        &format!(
            "renice -n -20 $$ &>/dev/null || :; exec 3> >(exec {program}); {read} for rail in ${{!sent[@]}}; do before[rail]=${{sent[rail]}}; done; \
             until {read} (({})); do ((SECONDS < 120)); read -rt 0.02 || :; done; printf %s '{commands}' >&3; exec 3>&-; wait $!",
            is_loaded.join(" && ")
        ),
    );
    let output = cluster.user(&format!("srun -N{} --fabric-check {REPORT} true", cluster.nodes().len()));
    cutter.finish_without_input().exits(0);
    output
}

#[test]
fn the_requests_of_a_rail_that_is_cut_are_accounted_for_and_the_other_rail_finishes() {
    let cluster = three_nodes();
    cut_under_load(&cluster, &[1]).exits(69);
    assert_eq!(named(&cluster), ["n2 1 rail-unreachable node"]);
    let results =
        rails(&cluster.report(), &["/host/status", "/strain/missing_requests", "/strain/flushed_requests"]);
    assert!(results.iter().step_by(2).all(|rail_0| rail_0.starts_with("pass")), "{results:?}");
    // A link that is cut loses at least one request on each of its four queue pairs.
    let flushed = results[3].strip_prefix("fail 0 ").and_then(|count| count.parse::<u32>().ok());
    assert!(flushed >= Some(4), "{results:?}");
    cluster.assert_nothing_left();
}

#[test]
fn a_signal_to_srun_alone_starts_nothing_and_leaves_nothing() {
    let cluster = three_nodes();
    for (signal, status) in [("TERM", 69), ("KILL", 137)] {
        let paused = cluster.await_ports_in_use("n2");
        let record_pid = "sh -c 'echo $$ >/tmp/layer/pid; exec \"$@\"' -";
        let srun =
            cluster.start(&format!("{LAYER} {record_pid} srun -N3 --fabric-check {REPORT} {APP}; exit $?"));
        paused.finish().exits(0);
        cluster.root("n1", &format!("rm -f /tmp/layer/report.json; kill -{signal} $(cat /tmp/layer/pid)"));
        srun.finish().exits(status);
        cluster.assert_nothing_left();
        assert_eq!(findings(&cluster.report(), &["code"]), ["interrupted"]);
        assert_eq!(cluster.started(), 0);
    }
}
