//! Checks in a job that is short of memory, may write no file, or has files that do not answer.
//!
//! The nodes have no cgroups, so plain files stand in for a job's. The QEMU lab has the real ones.

use crate::support::*;

const NO_ROOM: &str = "the job's memory limit of 256 MiB leaves no room for the check";

/// A script for a node whose processes share a limit of 256 MiB, in either version of cgroups.
fn use_memory(mebibytes: u64, in_page_cache: u64) -> String {
    let (used, cache) = (mebibytes << 20, in_page_cache << 20);
    format!(
        "mkdir -p /sys/fs/cgroup/memory; cd /sys/fs/cgroup
         printf '%s {cache}\\n' inactive_file total_inactive_file | tee memory.stat >memory/memory.stat
         echo {used} | tee memory.current >memory/memory.usage_in_bytes
         echo $((256 << 20)) | tee memory.max >memory/memory.limit_in_bytes"
    )
}

#[test]
fn a_check_with_no_room_says_so_and_is_inconclusive() {
    let cluster = three_nodes();
    cluster.root("n2", &use_memory(251, 0));
    let output = cluster.user(&format!("srun -N3 --fabric-check {APP}"));
    output.exits(0).says(&format!("inconclusive, starting the job anyway: n2: {NO_ROOM}"));
    assert_eq!((output.stderr.lines().count(), cluster.started()), (1, 3), "{output:#?}");
    cluster.user("srun -N3 --fabric-check=strict true").exits(69).says(NO_ROOM);
    cluster.user("srun -w n2 fabric-check run").exits(75).says(NO_ROOM);

    cluster.root("n2", &use_memory(256, 100));
    cluster.user("srun -N3 --fabric-check=strict true").exits(0).says(PASS);

    cluster.root("n1", &use_memory(251, 0));
    cluster.batch("", "srun --fabric-check true").says(&format!("on n1, where srun runs, {NO_ROOM}"));
    cluster.assert_nodes_untouched();
    cluster.assert_nothing_left();
}

#[test]
fn beside_a_running_step_that_fills_the_job_no_probe_is_started() {
    let cluster = three_nodes();
    let srun = format!("srun --jobid={} -N3 --overlap", cluster.allocate());
    cluster.root("n3", &use_memory(251, 0));
    let output = cluster.user(&format!(
        "mkfifo out; {srun} bash -c 'echo; sleep 300' >out & exec 3<out; read <&3
         FABRIC_CHECK_LOG=debug {srun} --fabric-check true; kill $!"
    ));
    assert!(!output.says(&format!("n3: {NO_ROOM}")).stderr.contains("--mpi=pmi"), "{output:#?}");
}

#[test]
fn a_check_gives_way_when_the_job_fills_its_memory_meanwhile() {
    let cluster = three_nodes();
    cluster.root("n2", &use_memory(100, 0));
    let filler = cluster.when_paused("n2", &use_memory(251, 0));
    let output = cluster.user(&format!("{LAYER} srun -N3 --fabric-check {APP}"));
    filler.finish().exits(0);
    output.exits(0).says(&format!("inconclusive, starting the job anyway: n2: {NO_ROOM}"));
    assert_eq!(cluster.started(), 3);
    cluster.assert_nodes_untouched();
    cluster.assert_nothing_left();
}

/// Gives the `oom_score_adj` of each kind of our processes on n1, and what the application has there.
fn kill_order(cluster: &Native) -> (String, Output) {
    let list = "pgrep --list-full --exact fabric-check | while read -r id _ kind _; do \
                echo $kind $(</proc/$id/oom_score_adj); done | grep -E '^(launch|probe|warden|worker)' | sort -u";
    let listing = cluster.when_paused("n1", &format!("{list}; rm /tmp/layer/pause"));
    let output = cluster.user(&format!("{LAYER} srun -N3 --fabric-check cat /proc/self/oom_score_adj"));
    (listing.finish().exits(0).stdout.clone(), output)
}

#[test]
fn the_kernel_would_kill_the_check_first_and_the_application_inherits_none_of_that() {
    let cluster = three_nodes();
    let unchecked = cluster.user("srun -N3 cat /proc/self/oom_score_adj");
    let (ours, application) = kill_order(&cluster);
    assert_eq!(ours, "launch 1000\nprobe 1000\nwarden 1000\nworker 1000\n");
    assert_eq!(application.exits(0).says(PASS).stdout, unchecked.stdout);

    // With OOMKillStep, killing the launcher would kill the script that it runs in.
    cluster.root("n1", "mkdir -p /sys/fs/cgroup; echo 1 >/sys/fs/cgroup/memory.oom.group");
    let (ours, _) = kill_order(&cluster);
    assert!(
        !ours.contains("launch 1000") && ours.contains("probe 1000\n") && ours.contains("worker 1000\n"),
        "{ours}"
    );
}

#[test]
fn a_job_that_may_write_no_file_still_gets_its_verdict() {
    let cluster = three_nodes();
    let step = format!("ulimit -f 0; srun -N3 --fabric-check=strict {REPORT} {APP}");
    let output = cluster.user(&step);
    output.exits(0).says(PASS).says("this pass cannot be kept for later steps: File too large");
    output.says("cannot write the report to /tmp/layer/report.json: File too large");
    assert_eq!(cluster.started(), 3);
    // Here, not even our own lines can be written.
    cluster.user(&format!("{step} 2>/tmp/layer/errors")).exits(0);
    cluster.configure("[steps]\ndefault = \"quick\"\nallow_off = false");
    cluster.user(&format!("ulimit -f 0; srun -N3 --fabric-check=off {APP} 2>/tmp/layer/errors")).exits(0);
    assert_eq!(cluster.started(), 3);

    cluster.fault("black-hole", "n2", 1);
    cluster.user(&step.replace("=strict", "")).exits(69).says("FAILED, job not started").says("n2 drained");
    assert_eq!(cluster.started(), 0);
    assert_eq!(cluster.root("n1", "ls /tmp/layer | grep -c report || true"), "0");
}

#[test]
fn a_task_does_not_wait_for_ever_for_nccls_file() {
    let cluster = three_nodes();
    cluster.fault("black-hole", "n2", 1);
    // Opening a file waits while another process has a lease on it. A task that waited until the kernel broke the
    // lease would read this selection, and keep no rail.
    let hold = r#"$SIG{IO} = "IGNORE"; open F, ">", "/tmp/layer/nccl.conf"; syswrite F, "NCCL_IB_HCA=rxe1";
                  fcntl(F, 1024, 1) or die; open R, ">", "/tmp/layer/held"; <STDIN>"#;
    let holder = cluster.start_as_root("n3", &format!("perl -e '{hold}'"));
    cluster.root("n3", "until [ -e /tmp/layer/held ]; do ((SECONDS < 60)); sleep 0.1; done");
    let export = "--export=ALL,NCCL_CONF_FILE=/tmp/layer/nccl.conf";
    let output = cluster.user(&format!("srun -N3 --fabric-check=degrade {export} printenv NCCL_IB_HCA"));
    assert_eq!(output.exits(0).sorted_lines(), ["=rxe0:1"; 3]);
    holder.finish().exits(0);
}

#[test]
fn pipes_in_place_of_a_nodes_files_hang_neither_a_check_nor_history() {
    let cluster = three_nodes();
    cluster
        .everywhere(&format!("mkdir -p {STATE}; cd {STATE}; mkfifo {{history,journal,baseline}}.json lock"));
    cluster.as_root("n2", "fabric-check history").exits(65).says("not a regular file");
    cluster.user("srun -N3 --fabric-check=strict true").exits(0).says(PASS);
    cluster.fault("black-hole", "n2", 1);
    cluster.user("srun -N3 --fabric-check true").exits(69).says("n2 drained");
    cluster.as_root("n2", "fabric-check history").exits(0).prints("drained: FC:rail1 dead");
}
