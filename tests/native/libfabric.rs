//! The second transport, on the suite's own libfabric: its tcp provider, as it is and disguised as cxi and efa.

use crate::cluster::libfabric::{assert_passed, blames_a_black_hole, passes_over_the_rails};
use crate::support::*;

/// The check must detect Slingshot by itself, so no transport is configured.
fn slingshot() -> Native {
    let cluster = start(3, "", Site::named("slingshot"));
    disguise_tcp(&cluster, "cxi", "cxi");
    cluster
}

fn efa() -> Native {
    let cluster = start(3, "", site_with("cuda"));
    cluster.configure("transport = \"libfabric:efa\"");
    disguise_tcp(&cluster, "efa", "rxe");
    cluster
}

/// Any user can flood a TCP port from outside the job, so this evidence never drains.
#[test]
fn tcp_passes_and_then_only_annotates_a_black_hole() {
    let cluster = three_nodes();
    limit_sockets(&cluster, "rxe");
    passes_over_the_rails(&cluster, "libfabric:tcp");
    blames_a_black_hole(&cluster, "n2 annotated, not drained: the retest ran over sockets");
    assert!(cluster.drained().is_empty() && cluster.annotated()[0].starts_with("n2|FC:rail1 dead rxe1: "));
}

#[test]
fn slingshot_is_found_and_its_modes_are_honoured_in_gpu_memory() {
    let cluster = slingshot();
    cluster.user(&check_with_gpus("strict")).exits(0).says(&format!("{PASS}, GPU memory via libfabric, "));
    assert_passed(&cluster, "libfabric:cxi", "pass libfabric");
    assert_eq!(rails(&cluster.report(), &["/device"])[..2], ["cxi0", "cxi1"]);

    cluster.port("n3", "cxi1").take_down();
    cluster.user(&check_with_gpus("quick")).exits(69);
    assert_eq!(named(&cluster), ["n3 1 port-down node"]);
    cluster.assert_only_drained("n3|FC:rail1 link down cxi1: ");
}

#[test]
fn a_warden_that_slingshot_shuts_out_annotates_and_a_pass_clears_that() {
    let cluster = slingshot();
    cluster.configure("drain.one_fabric = true");
    cluster.everywhere(": >/tmp/layer/no-service; : >/tmp/layer/gives-up");
    cluster.port("n2", "cxi1").mute();
    cluster
        .user(&format!("srun -N3 --fabric-check {REPORT} true"))
        .exits(69)
        .says("the test cannot be repeated outside the job");
    assert_eq!(named(&cluster), ["n2 1 rail-unreachable node"]);
    let annotated = cluster.annotated();
    assert!(annotated.len() == 1 && annotated[0].starts_with("n2|FC:rail1 suspect cxi1: "), "{annotated:?}");
    assert_eq!(cluster.drained(), [""; 0]);

    cluster.port("n2", "cxi1").repair();
    let output = cluster.user("srun -N3 --fabric-check true");
    assert_eq!(output.exits(0).says(PASS).stderr.lines().count(), 1, "{output:#?}");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_short_silence_on_slingshot_is_inconclusive_and_every_endpoint_is_closed_after_one_round() {
    let cluster = slingshot();
    cluster.configure("timeout = '30s'");
    cluster.everywhere("install -m 666 /dev/null /tmp/layer/endpoints");
    cluster.port("n2", "cxi1").mute();
    cluster
        .user(&format!("srun -N3 --fabric-check {REPORT} true"))
        .exits(0)
        .says("for which Slingshot retries");
    assert_eq!(cluster.report()["verdict"], "inconclusive");
    assert_eq!(named(&cluster), ["n2 1 not-checked unknown"]);
    cluster.assert_nodes_untouched();
    for events in cluster.everywhere("sort /tmp/layer/endpoints") {
        assert_eq!(events.lines().collect::<Vec<_>>(), ["closed", "closed", "enabled", "enabled"]);
    }
}

#[test]
fn a_silence_that_outlasts_slingshots_retries_fails() {
    let cluster = slingshot();
    cluster.configure("drain.action = 'report'");
    cluster.port("n2", "cxi1").mute();
    cluster.user(&format!("srun -N3 --fabric-check {REPORT} true")).exits(69);
    assert_eq!(named(&cluster), ["n2 1 rail-unreachable node"]);
}

#[test]
fn efas_modes_are_honoured_in_gpu_memory_with_rma_and_with_messages() {
    let cluster = efa();
    let passes = format!("{PASS}, GPU memory via libfabric, ");
    cluster.user(&check_with_gpus("strict")).exits(0).says(&passes);
    assert_passed(&cluster, "libfabric:efa", "pass libfabric");

    cluster.everywhere(": >/tmp/layer/no-rma");
    cluster.user(&check_with_gpus("strict")).exits(0).says(&passes);
    assert_passed(&cluster, "libfabric:efa", "pass libfabric");

    cluster.fault("gpu-corrupt", "n2", 0);
    cluster.user(&check_with_gpus("quick")).exits(69);
    assert_eq!(named(&cluster), ["n2 0 gpu-payload-corrupt node"]);
}

#[test]
fn a_provider_without_gpu_memory_blames_the_job_and_one_without_p2p_blames_the_node() {
    let cluster = efa();
    cluster.turn_on("n1", "no-hmem");
    cluster.user(&check_with_gpus("quick")).exits(0).says("support for this provider");
    assert_eq!(named(&cluster), ["n1 0 libfabric-no-gpu-memory job", "n1 1 libfabric-no-gpu-memory job"]);
    cluster.assert_nodes_untouched();

    cluster.root("n1", "mv /tmp/layer/no-hmem /tmp/layer/no-p2p");
    cluster.user(&check_with_gpus("quick")).exits(69).says("FI_HMEM_P2P_REQUIRED");
    assert_eq!(named(&cluster), ["n1 0 gpudirect-unavailable node", "n1 1 gpudirect-unavailable node"]);
}

#[test]
fn slingshots_refusal_of_gpu_memory_may_come_from_the_library_and_drains_nothing() {
    let cluster = slingshot();
    cluster.turn_on("n1", "no-hmem");
    cluster.user(&check_with_gpus("quick")).exits(0).says("may have no ROCm support for this provider");
    assert_eq!(named(&cluster), ["n1 0 libfabric-no-gpu-memory job", "n1 1 libfabric-no-gpu-memory job"]);
    cluster.assert_nodes_untouched();
}

#[test]
fn efa_that_cannot_work_for_reasons_of_its_own_is_no_dead_rail() {
    let cluster = efa();
    let check = format!("srun -N3 --fabric-check {REPORT} true");
    cluster
        .user(&format!("ulimit -Sl 4096; {check}"))
        .exits(0)
        .says("(memlock) is 4 MiB, and EFA needs 128 MiB");
    assert_eq!(cluster.report()["verdict"], "inconclusive");

    cluster.turn_on("n2", "breakdown");
    cluster.fault("black-hole", "n2", 1);
    cluster.user(&check).exits(0);
    let report = cluster.report();
    assert!(report["verdict"] == "inconclusive" && !report.to_string().contains("died"), "{report:#}");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_libfabric_without_the_provider_is_blamed_on_the_job_and_nothing_passes() {
    let cluster = slingshot();
    cluster.everywhere("rm /tmp/layer/cxi");
    cluster.user(&check_with_gpus("quick")).exits(0).says("was built without the cxi provider");
    let report = cluster.report();
    let found = findings(&report, &["code", "owner"]);
    assert!(!found.is_empty() && found.iter().all(|finding| finding == "transport-missing job"), "{found:?}");
    assert_eq!((&report["verdict"], cluster.started()), (&"inconclusive".into(), 3));
    assert_eq!(rails(&report, &["/host/status"]), ["skipped"; 6]);
    cluster.assert_nodes_untouched();
}

#[test]
fn a_fabric_that_the_transport_cannot_drive_is_not_probed() {
    let cluster = three_nodes();
    cluster.configure("transport = \"libfabric:shm\"");
    cluster.user(&check_with_gpus("quick")).exits(0).says("not tested: ");
    let report = cluster.report();
    assert_eq!((&report["verdict"], cluster.started()), (&"inconclusive".into(), 3));
    assert_eq!(rails(&report, &["/host/status"]), ["skipped"; 6]);
    cluster.assert_nodes_untouched();
}
