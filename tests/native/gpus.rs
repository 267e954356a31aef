//! GPUDirect, through the stand-in runtimes.

use crate::cluster::gpus::peer_memory_passes_on_each_rails_own_gpu;
use crate::support::*;

/// Runs the command that follows it. System call 9 is `mmap`, here with PROT_READ and MAP_PRIVATE.
const WHILE_RAIL_0S_GPU_IS_MAPPED: &str = r#"perl -e '
    open my $gpu, "<", shift or die;
    syscall(9, 0, 4096, 1, 2, fileno $gpu, 0) != -1 or die;
    exit(system(@ARGV) != 0)' "$(awk '{ print $2; exit }' /run/lab-gpus/inventory)""#;

fn with_gpus(vendor: &str) -> Native {
    start(3, "", site_with(vendor))
}

fn peer_memory_passes_with_a_management_nic_and_swapped_names(vendor: &str) {
    let management = r#"[[nics]]
        model = "soft-roce"
        devices = ["mgmt0"]
        pci = ["05:00.0"]
        only_on = [1]
        link = "ethernet"
        gbps = 2.5
        network = "nowhere"
        addresses = ["10.79.0.1/24"]
        default_route = true"#;
    let cluster = start(3, "", site_with(vendor).with_nics(management));
    swap_names(&cluster, "n2");
    peer_memory_passes_on_each_rails_own_gpu(&cluster);
}

fn dmabuf_passes_on_every_gpu_of_a_job_with_one_a_task(vendor: &str) {
    let cluster = with_gpus(vendor);
    cluster.everywhere(": >/tmp/layer/no-peermem");
    cluster
        .user(&format!("{ONE_GPU_A_TASK} --fabric-check=strict {REPORT} true"))
        .exits(0)
        .says(&format!("{PASS}, GPU memory via dma-buf, "));
    assert_eq!(rails(&cluster.report(), &["/gpu/status", "/gpu/path"]), ["pass dmabuf"; 6]);
}

fn nodes_with_different_paths_pass_and_gpus_that_are_not_free_are_skipped(vendor: &str) {
    let cluster = with_gpus(vendor);
    cluster.fault("no-peermem", "n2", 1);
    cluster.fault_all("no-dmabuf", "n3");
    cluster.fault("gpu-full", "n2", 0);
    cluster.fault("gpu-exclusive", "n3", 0);
    cluster
        .user(&format!("NCCL_DMABUF_ENABLE=0 {WHILE_RAIL_0S_GPU_IS_MAPPED} {}", check_with_gpus("strict")))
        .exits(0)
        .says("GPU memory via peer memory and dma-buf on 3 of 6 ports")
        .says("works only via dma-buf, which NCCL_DMABUF_ENABLE=0 rules out");
    let results = rails(&cluster.report(), &["/gpu/status", "/gpu/path", "/gpu/reason"]);
    let expected = [("busy", "peermem"), ("full", "dmabuf"), ("exclusive", "peermem")];
    for (node, (reason, path)) in results.chunks(2).zip(expected) {
        assert!(node[0].starts_with("skipped") && node[0].contains(reason), "{results:?}");
        assert_eq!(node[1], format!("pass {path} null"));
    }

    // With this fault, only the runtime's own error shows that the GPU is busy.
    cluster.fault("gpu-busy", "n1", 1);
    cluster.user(&format!("srun -w n1 --gres=gpu:2 --fabric-check=strict {REPORT} true")).exits(0);
    assert_eq!(
        rails(&cluster.report(), &["/gpu/status", "/gpu/reason"]),
        ["pass null", "skipped GPU memory not tested: the GPU is busy: another process is using it"]
    );
    cluster.assert_nodes_untouched();
}

/// nvidia-smi opens a GPU's file, and does not map it.
fn a_gpu_that_is_only_monitored_is_tested(vendor: &str) {
    let monitor = "read -r _ file </run/lab-gpus/inventory; exec 9<$file";
    with_gpus(vendor)
        .user(&format!("{monitor}; {} 9<&-; exit $?", check_with_gpus("strict")))
        .exits(0)
        .says(&format!("{PASS}, GPU memory via dma-buf, "));
}

fn a_node_with_neither_gpudirect_path_is_drained(vendor: &str) {
    let cluster = with_gpus(vendor);
    cluster.fault_all("no-gpudirect", "n2");
    cluster
        .user(&check_with_gpus("quick"))
        .exits(69)
        .says("host memory passes, and GPU memory cannot be registered")
        .says("n2 drained");
    assert_eq!(named(&cluster), ["n2 0 gpudirect-unavailable node", "n2 1 gpudirect-unavailable node"]);
    assert_eq!(cluster.started(), 0);
    cluster.assert_only_drained("n2|FC:rail0 GPUDirect rxe0: GPU 0000:");
}

fn a_wrong_byte_in_gpu_memory_is_a_gpudirect_fault_and_a_dead_rail_is_not(vendor: &str) {
    let cluster = with_gpus(vendor);
    cluster.fault("gpu-corrupt", "n3", 0);
    cluster.fault("black-hole", "n2", 1);
    cluster.user(&check_with_gpus("quick")).exits(69).says("data arrives changed");
    assert_eq!(named(&cluster), ["n3 0 gpu-payload-corrupt node", "n2 1 rail-unreachable node"]);
    let results = rails(&cluster.report(), &["/host/status", "/gpu/status"]);
    assert_eq!(results, ["pass pass", "pass pass", "pass pass", "fail skipped", "pass fail", "pass pass"]);
    let mut drained = cluster.drained();
    drained.sort();
    assert!(
        matches!(&drained[..], [n2, n3] if n2.starts_with("n2|FC:rail1 dead") && n3.starts_with("n3|FC:rail0 GPUDirect")),
        "{drained:?}"
    );
}

fn a_runtime_that_crashes_or_hangs_is_inconclusive(vendor: &str) {
    let cluster = with_gpus(vendor);
    cluster.configure("timeout = \"60s\"");
    cluster.fault("gpu-crash", "n2", 0);
    cluster.fault("gpu-hang", "n3", 1);
    cluster.user(&check_with_gpus("quick")).exits(0).says("inconclusive, starting the job anyway");
    let found = findings(&cluster.report(), &["node", "rail", "code", "message"]);
    assert_eq!(found.len(), 2, "{found:?}");
    assert!(found[0].starts_with("n2 0 not-checked") && found[0].contains("SIGSEGV"), "{found:?}");
    assert!(found[1].starts_with("n3 1 not-checked") && found[1].contains("hung"), "{found:?}");
    assert_eq!((rails(&cluster.report(), &["/host/status"]), cluster.started()), (vec!["pass".into(); 6], 3));
    cluster.assert_nodes_untouched();
    cluster.assert_nothing_left();
}

#[test]
fn a_fabric_manager_that_is_not_running_is_named() {
    let cluster = with_gpus("cuda");
    cluster.fault_all("gpu-not-ready", "n2");
    cluster
        .user(&check_with_gpus("strict"))
        .exits(69)
        .says("n2 rail")
        .says("see that nvidia-fabricmanager is running");
    cluster.assert_nodes_untouched();
}

#[test]
fn a_warden_leaves_alone_a_gpu_that_another_user_has_mapped() {
    let cluster = with_gpus("cuda");
    cluster.fault("gpu-corrupt", "n2", 0);
    let other_user = "setpriv --reuid=2000 --regid=2000 --clear-groups";
    let wait = "sh -c ': >/tmp/mapped; until [ -e /tmp/done ]; do sleep 0.1; done'";
    let other_job =
        cluster.start_as_root("n2", &format!("{other_user} {WHILE_RAIL_0S_GPU_IS_MAPPED} {wait}"));
    cluster.root("n2", "until [ -e /tmp/mapped ]; do sleep 0.1; done");
    cluster.user(&check_with_gpus("quick")).exits(69).says("the GPU is busy");
    assert_eq!(cluster.drained(), [""; 0]);

    cluster.root("n2", ": >/tmp/done");
    other_job.finish().exits(0);
    cluster.user(&check_with_gpus("quick")).exits(69).says("n2 drained");
}

/// CUDA's error is the same for a full GPU, and for too little address space.
#[test]
fn a_limit_on_address_space_is_named_beside_a_full_gpu() {
    let cluster = with_gpus("cuda");
    cluster.fault_all("gpu-full", "n2");
    let check = check_with_gpus("strict");
    cluster.user(&check).exits(0).says("the GPU's memory is full; ");
    cluster
        .user(&format!("ulimit -v 60000000; {check}"))
        .exits(0)
        .says("the GPU's memory is full, or `ulimit -v` is too low for its runtime; ");
}

macro_rules! for_both_vendors {
    ($($test:ident)*) => {
        mod cuda { $(#[test] fn $test() { super::$test("cuda") })* }
        mod hip { $(#[test] fn $test() { super::$test("hip") })* }
    };
}

for_both_vendors! {
    peer_memory_passes_with_a_management_nic_and_swapped_names
    dmabuf_passes_on_every_gpu_of_a_job_with_one_a_task
    nodes_with_different_paths_pass_and_gpus_that_are_not_free_are_skipped
    a_gpu_that_is_only_monitored_is_tested
    a_node_with_neither_gpudirect_path_is_drained
    a_wrong_byte_in_gpu_memory_is_a_gpudirect_fault_and_a_dead_rail_is_not
    a_runtime_that_crashes_or_hangs_is_inconclusive
}

#[test]
fn memory_that_registers_and_carries_nothing_is_blamed_on_its_own_end() {
    let cluster = with_gpus("hip");
    cluster.fault("gpu-dead", "n2", 1);
    cluster.fault("dmabuf-dead", "n3", 0);
    cluster.user(&check_with_gpus("quick")).exits(69).says("to and from a partner's host memory");
    assert_eq!(named(&cluster), ["n3 0 gpudirect-path-broken unknown", "n2 1 gpudirect-failed node"]);
    cluster.assert_only_drained("n2|FC:rail1 GPUDirect");
}

#[test]
fn missing_gpudirect_warns_until_it_has_worked_on_the_node() {
    let cluster = with_gpus("hip");
    let alone = "srun -w n2 --gres=gpu:2 --fabric-check true";
    cluster.fault("no-gpudirect", "n2", 1);
    cluster.user(alone).exits(0).says("on 1 of 2 ports").says("warning: n2 rail 1 (rxe1, GPU 0000:");
    cluster.assert_nodes_untouched();
    cluster.fault("no-gpudirect", "n2", 0);
    cluster.user(alone).exits(69).says("n2 drained");
    cluster.assert_only_drained("n2|FC:rail0 GPUDirect");
}

#[test]
fn the_site_can_turn_gpudirect_off_or_require_it() {
    let cluster = with_gpus("hip");
    cluster.everywhere(": >/tmp/layer/no-gpudirect");
    cluster.configure("[gpu]\ndirect = \"none\"");
    cluster.user("fabric-check run").exits(0).says("host memory only (the site has no GPUDirect)");
    cluster.configure("[gpu]\ndirect = \"expected\"");
    cluster.user(&check_with_gpus("quick")).exits(69);
    assert_eq!(findings(&cluster.report(), &["code", "owner"]), ["gpudirect-unavailable site"; 6]);
    assert_eq!((cluster.drained().len(), cluster.annotated().len()), (0, 3));
}
